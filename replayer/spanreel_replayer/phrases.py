"""How messages name a call, a file and a setting."""

import json
from contextlib import suppress
from pathlib import Path

from spanreel_instrumentation.options import Options

UNTIMED = "leaves out model calls that were never timed, as in a cassette. Record them again."
_NOUNS = {"llm": "model call", "tool": "tool call", "http": "HTTP call"}


def shown(path: Path) -> str:
    with suppress(ValueError, OSError):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def called(category: str, label: str, step: int | None) -> str:
    return f"The {_NOUNS[category]} {label}" if step is None else f"Step {step} ({_NOUNS[category]} {label})"


def allowing(host: str, options: Options) -> str:
    """The setting that adds a host. A list replaces the one that is set."""
    return f"allow_hosts={json.dumps([*options.allow_hosts, host], ensure_ascii=False)}"
