"""Where a run's scenario came from. Each run stores this."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spanreel.scenarios.files import load_scenario
from spanreel.scenarios.model import Scenario
from spanreel_instrumentation.locks import cached_property
from spanreel_replayer import ambient


def command_folder() -> Path:
    """Where the command began. The agent may have changed the working folder since."""
    return ambient.runner.project or Path.cwd()


@dataclass
class Source:
    """A scenario as it was written, and what flags changed about its agent."""

    written: Scenario
    path: Path | None = None
    overrides: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_file(cls, path: Path, overrides: dict[str, Any]) -> "Source":
        return cls(load_scenario(path), path, overrides)

    @cached_property
    def scenario(self) -> Scenario:
        return self.written.with_agent(**self.overrides)

    @cached_property
    def text(self) -> str:
        home = command_folder()
        path = self.path and home / self.path
        if path and path.is_relative_to(home):
            path = path.relative_to(home)
        return json.dumps(
            {"scenario": self.written.as_data(), "path": path, "overrides": self.overrides}, default=str
        )
