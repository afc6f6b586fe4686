"""Which trace files and spools a path, a glob or a folder stands for."""

import glob
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from spanreel_exporter.lake import open_lake
from spanreel_exporter.lines import SPOOL_SUFFIX
from spanreel_exporter.store import spool_folder
from spanreel_exporter.tracefile import SUFFIXES

Source = str | os.PathLike[str]

FILE_SUFFIXES = (*SUFFIXES, ".parquet")
_OTHERS_OWN = ("lost+found", ".*.spool")
"""Closed even where the traces are shared: a volume's own folder, and the spools beside a single file."""


def has_traces(path: Path) -> bool:
    """Whether `path` can be mounted: it exists, or is a single-file store that has only spools so far."""
    return path.exists() or spool_folder(path).is_dir()


def local_or_url(path: Source) -> str:
    source = os.path.expanduser(path)  # noqa: PTH111
    return open_lake(source).root if source.lower().startswith("file://") else source


def matches(source: str) -> list[Path]:
    """What a path or a glob stands for, with the spool folders of single-file stores."""
    pattern = Path(glob.escape(source) if has_traces(Path(source)) else source)
    patterns = (pattern.parent / f".{pattern.name}.spool", pattern)
    return [Path(found) for each in patterns for found in glob.glob(str(each), recursive=True)]  # noqa: PTH207


def list_files(sources: Sequence[str], suffixes: tuple[str, ...]) -> dict[Path, Path]:
    """Files by their real path, so that none is read twice."""
    found: list[Path] = []
    for source in sources:
        for match in matches(source):
            if match.is_dir():
                found += (path for path in _walk(match) if path.suffix in suffixes)
            elif match.suffix in suffixes or (
                match == Path(source) and match.suffix != SPOOL_SUFFIX and SPOOL_SUFFIX not in suffixes
            ):
                found.append(match)
    return {path.resolve(): path for path in sorted(found)}


def _walk(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def unreadable_folders(sources: Sequence[str]) -> list[tuple[Path, str]]:
    """Each with the reason. A store is owner-only, so another user's would else seem empty."""
    errors: list[OSError] = []
    for match in (match for source in sources for match in matches(source) if match.is_dir()):
        deque(os.walk(match, onerror=errors.append), maxlen=0)
    refused = [(Path(error.filename), error) for error in errors if isinstance(error, PermissionError)]
    return [
        (folder, f"Can't read {folder}: {error.strerror}")
        for folder, error in refused
        if not any(map(folder.match, _OTHERS_OWN))
    ]


def has_files_beside_parts(lake: Path) -> bool:
    return any(
        path.suffix in (*FILE_SUFFIXES, SPOOL_SUFFIX) and not path.relative_to(lake).match("date=*/*.parquet")
        for path in _walk(lake)
    )
