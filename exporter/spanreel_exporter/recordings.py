"""From a recording's name, path or digest to its file."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from spanreel_exporter.spool import spools_in
from spanreel_exporter.store import spool_folder
from spanreel_exporter.tracefile import SUFFIXES, read_rows, read_spans
from spanreel_instrumentation.errors import SpanreelError, TraceFileError, did_you_mean
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import run_digest, sum_digests

_MAX_NAME_BYTES = 240


def recording_path(name: str | os.PathLike[str], options: Options) -> Path:
    """Where a recording is, or would be written."""
    name = os.fspath(name)
    if name.endswith(SUFFIXES):
        return Path(name).expanduser()
    portable = PureWindowsPath(name)
    if portable.anchor or ".." in portable.parts:
        raise SpanreelError(
            f"The recording name {name!r} leads out of {options.dir}. "
            "For a path, end it in .duckdb or .jsonl."
        )
    if (
        not portable.parts
        or not name.isprintable()
        or not name.strip()
        or len(name.encode()) > _MAX_NAME_BYTES
    ):
        raise SpanreelError(
            f"A recording name is 1 to {_MAX_NAME_BYTES} bytes of printable text, not {name[:60]!r}."
        )
    if (usual := options.dir / f"{name}.{options.recording_format}").exists():
        return usual
    others = (path for suffix in SUFFIXES if (path := options.dir / f"{name}{suffix}").exists())
    return next(others, None) or _with_digest(name, options) or usual


def find_recording(name: str | os.PathLike[str], options: Options) -> Path:
    """Like `recording_path`, for a recording that must exist."""
    _refuse_a_kept_folder(Path(name))
    path = recording_path(name, options)
    if not path.exists():
        hint = did_you_mean(str(name), [name_of(other, options) for other in all_recordings(options.dir)])
        hint = spooled_hint(path) or hint
        raise TraceFileError(f"There is no recording {os.fspath(name)!r}: {path} does not exist.{hint}")
    return path


def _refuse_a_kept_folder(given: Path) -> None:
    with suppress(OSError):  # it may be too long for a path
        if len(given.parts) > 1 and spools_in(given):
            command = shlex.join(["spanreel", "export", str(given), "-o", "run.duckdb"])
            raise TraceFileError(f"{given} holds a run that was not put into a file. `{command}` does that.")


def spooled_hint(path: Path) -> str:
    """For a file that an exporter has yet to write, as its process is still running or was killed."""
    with suppress(OSError):  # the folder's name is longer than the file's, and may be too long
        if spools_in(spool_folder(path)):
            command = shlex.join(["spanreel", "export", str(path), "-o", f"{path.stem}-run{path.suffix}"])
            return f" An exporter's spans for it are still in a spool. `{command}` makes a recording of them."
    return ""


def all_recordings(folder: Path) -> Iterator[Path]:
    return (path for path in sorted(folder.rglob("*")) if path.suffix in SUFFIXES and path.is_file())


def name_of(path: Path, options: Options) -> str:
    folder, path = options.dir.absolute(), path.absolute()
    return path.relative_to(folder).with_suffix("").as_posix() if path.is_relative_to(folder) else path.stem


def digest_of(path: Path) -> str:
    if path.suffix == ".jsonl":
        return run_digest(read_spans(path))
    return sum_digests(digest for (digest,) in read_rows(path, "digest", "digest IS NOT NULL"))


def _with_digest(prefix: str, options: Options) -> Path | None:
    """A name that is about to be recorded is never taken for a digest."""
    if options.mode == "record" or not re.fullmatch(r"[0-9a-f]{6,64}", prefix):
        return None
    found: dict[str, Path] = {}
    for path in all_recordings(options.dir):
        with suppress(TraceFileError):
            if (digest := digest_of(path)).startswith(prefix):
                found.setdefault(digest, path)
    if len(found) > 1:
        raise SpanreelError(
            f"{len(found)} recordings have a digest that starts with {prefix}. Give more of it."
        )
    return next(iter(found.values()), None)
