"""The command behind each recording. It stays in the local store, since a trace file is only data."""

import hashlib
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from spanreel_exporter.files import LOCAL_STORE, private_folder, replacing
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.inputs import read_small

COMMANDS = LOCAL_STORE / "commands"
LASTING_OPTIONS = (
    *("redact", "redact_keys", "providers", "match", "match_parameters", "ignore_fields", "volatile"),
    *("strict_order", "allow_unused", "allow_repeats", "allow_hosts", "semantic", "semantic_threshold"),
    *("freeze_time", "skip_sleep", "finish_order", "match_headers", "placeholder_keys"),
)
"""Options that say how to read a recording, and so hold for every later run of its command."""


@dataclass
class Command:
    arguments: list[str]
    folder: Path = field(default_factory=Path.cwd)
    flags: dict[str, Any] = field(default_factory=dict)
    """The lasting options that it was given."""
    made_the_recording: bool = False

    def __str__(self) -> str:
        return shlex.join(self.arguments)


def key_of(recording: Path, project: Path = Path()) -> str:
    """A file name for what the store keeps about a recording. It survives a move of the project."""
    path, project = recording.resolve(), project.resolve()
    place = path.relative_to(project) if path.is_relative_to(project) else path
    return hashlib.sha256(os.fsencode(place.as_posix())).hexdigest()[:16]


def remember(recording: Path, command: Command) -> None:
    """Best effort, so that replay works in a read-only checkout."""
    stored = asdict(command) | {"folder": os.path.relpath(command.folder)}
    with suppress(OSError), replacing(private_folder(COMMANDS) / f"{key_of(recording)}.json") as draft:
        draft.touch(0o600)
        draft.write_text(json.dumps(stored | {"inode": draft.stat().st_ino}, indent=2, default=str))


def remembered(recording: Path) -> Command | None:
    """Looks in this folder's store, then in those of the folders around the recording.

    Only the very file that this user wrote counts. A clone, a download or a copy has another inode.
    """
    for project in (Path.cwd(), *recording.resolve().parents):
        path = project / COMMANDS / f"{key_of(recording, project)}.json"
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError, SpanreelError):
            stored, found = json.loads(read_small(path, "a command")), path.stat()
            if (found.st_ino, found.st_uid) == (stored["inode"], _user_id()):
                folder = (project / stored["folder"]).resolve()
                return Command(stored["arguments"], folder, stored["flags"], stored["made_the_recording"])
    return None


def command_for(recording: Path, arguments: Sequence[str], flags: Mapping[str, Any], usage: str) -> Command:
    """The given command, or else the remembered one. `usage` is how to give one."""
    known = remembered(recording)
    lasting = (known.flags if known else {}) | {
        name: value for name, value in flags.items() if name in LASTING_OPTIONS and value is not None
    }
    if arguments:
        return Command(list(arguments), flags=lasting)
    if known is None:
        raise SpanreelError(f"No command is remembered here for {recording}. Give one: {usage} -- COMMAND")
    return Command(known.arguments, known.folder, lasting, known.made_the_recording)


def _user_id() -> int:
    return os.getuid() if hasattr(os, "getuid") else 0  # as `stat` has it on Windows
