"""How messages name a call, a file and a setting."""

from contextlib import suppress
from pathlib import Path

UNTIMED = "leaves out model calls that were never timed, as in a cassette. Record them again."
_NOUNS = {"llm": "model call", "tool": "tool call", "http": "HTTP call"}


def shown(path: Path) -> str:
    with suppress(ValueError, OSError):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def called(category: str, label: str, step: int | None) -> str:
    return f"The {_NOUNS[category]} {label}" if step is None else f"Step {step} ({_NOUNS[category]} {label})"


def allowing(host: str) -> str:
    """The setting that adds a host. A list without `default` would replace the usual ones."""
    return f'allow_hosts=["default", "{host}"]'
