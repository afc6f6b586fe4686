"""What a test runner sets for every session in the process. Importing this loads nothing heavy."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanreel_instrumentation.errors import Halt

if TYPE_CHECKING:
    from spanreel_instrumentation.options import Options
    from spanreel_replayer.session import Session

USE_LOG = "SPANREEL_USE_LOG"
"""Names a file while a run is to prune, so that it hears of its child processes' recordings too."""


class Runner:
    project: Path | None = None
    """Where to look for pyproject.toml, if not in the working folder."""
    on_conclusion: "Callable[[Session], None] | None" = None
    on_cache: Callable[[Path], None] | None = None
    """Hears of each file that `@spanreel.cached` uses."""
    catches: type[BaseException] | None = None
    """The only errors that the runner can clean up after, at this point."""
    interrupts_stalls = False
    record_switch = "SPANREEL_MODE=record COMMAND"
    """What makes the sessions in the user's own code record again."""
    fixture_scope: str | None = None
    """Of the fixture that is being set up."""
    failures = 0
    """Of tests so far. An interruption is one too."""
    skips = 0
    """Of tests that had begun. An expected failure is one too."""

    def __init__(self) -> None:
        self.flags: dict[str, Any] = {}
        self.defaults: dict[str, Any] = {}

    def options(
        self,
        arguments: Mapping[str, Any] | None,
        flags: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> "Options":
        from spanreel_instrumentation.options import load_options

        flags, defaults = {**self.flags, **(flags or {})}, {**self.defaults, **(defaults or {})}
        return load_options(arguments, flags, defaults, self.project)

    def setbacks(self, fixture_scope: str | None) -> int:
        """A wider fixture's session goes on past a skip, which may well happen in every run."""
        if fixture_scope is None:
            return 0
        return self.failures + (self.skips if fixture_scope == "function" else 0)

    def catchable(self, error: BaseException) -> BaseException:
        if self.catches and isinstance(error, Halt) and not isinstance(error, self.catches):
            kinds: Any = type(error), self.catches
            return _both(*kinds)(str(error))
        return error


@cache
def _both(halt: type[Halt], caught: type[BaseException]) -> type[BaseException]:
    members = {"__module__": halt.__module__, "__reduce__": lambda error: (halt, (str(error),))}
    return type(halt.__name__, (halt, caught), members)


def log_use(*recordings: Path) -> None:
    if log := os.environ.get(USE_LOG):
        with suppress(OSError), Path(log).open("ab") as file:  # a child may outlive the run
            file.write(b"".join(os.fsencode(path.absolute()) + b"\0" for path in recordings))


runner = Runner()
