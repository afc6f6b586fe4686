"""Where an exporter's spans end up: a folder of trace files, or one file, and the spools beside them."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from spanreel_exporter.files import private_folder
from spanreel_exporter.spool import spools_in
from spanreel_exporter.tracefile import SUFFIXES
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.ids import new_id
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.timing import now_s

_TIME_FORMAT = "%Y%m%dT%H%M%SZ"
_SEGMENT_NAME = re.compile(r"(\d{8}T\d{6}Z)-(\d+)-[0-9a-f]{8}\.duckdb")


@dataclass(frozen=True)
class Limits:
    batch_bytes: int = 32 << 20
    """The most JSON text in one spool, or in one file of a folder. It bounds compaction's memory."""
    spool_seconds: float = 60
    file_seconds: float = 86400
    waiting_bytes: int = 1 << 30
    """Of spools that could not be compacted. Past it, spans wait in memory."""
    memory_bytes: int = 16 << 20
    """Of spans that could not be spooled. Past it, they are lost."""
    payload_bytes: int = 10 << 30
    """The size at which a store with no `max_store_size` stops storing payloads."""


@dataclass(frozen=True)
class Segment:
    """One of a folder store's own files. Other files in the folder are never merged or deleted."""

    path: Path
    started: float
    text_bytes: int


class Store:
    def __init__(self, options: Options, limits: Limits | None = None) -> None:
        self.options = options
        self.limits = limits or Limits()
        self.path = options.traces.resolve()  # the application may change its folder later
        url = options.auto_push or ""
        # `Path.expanduser` raises where there is no home, and a bad lake must not stop the application.
        is_path = url and not re.match(r"\w\w+:", url)  # one letter is a drive
        self.lake_url = str(Path(os.path.expanduser(url)).absolute()) if is_path else url  # noqa: PTH111
        self.is_folder = self.path.suffix not in SUFFIXES
        if self.is_folder and self.path.is_file():
            raise SpanreelError(f"{self.path} is a file. Traces go to a folder, a .duckdb or a .jsonl file.")
        if not self.is_folder and self.path.is_dir():
            raise SpanreelError(f"{self.path} is a folder, though its name is that of a trace file.")
        self.spool_folder = spool_folder(self.path)
        # Whole files are deleted, so each must be a small part of what is kept.
        self.batch_bytes = min(self.limits.batch_bytes, (options.max_store_size or 1 << 62) // 4)
        self.file_seconds = min(self.limits.file_seconds, (options.retention or 1 << 62) / 10)

    def create(self) -> None:
        private_folder(self.spool_folder.parent)
        private_folder(self.spool_folder)

    def spools(self) -> list[Path]:
        return spools_in(self.spool_folder)

    def files(self) -> list[Path]:
        if self.is_folder:
            return [segment.path for segment in self.segments()]
        return [self.path] if self.path.exists() else []

    def segments(self) -> list[Segment]:
        """Oldest first."""
        segments = []
        for path in self.path.glob("*.duckdb"):
            if name := _SEGMENT_NAME.fullmatch(path.name):
                segments.append(Segment(path, datetime.fromisoformat(name[1]).timestamp(), int(name[2])))
        return sorted(segments, key=lambda segment: modified(segment.path))

    def segment_path(self, started: float, text_bytes: int) -> Path:
        when = datetime.fromtimestamp(started, UTC).strftime(_TIME_FORMAT)
        return self.path / f"{when}-{text_bytes}-{new_id(32)}.duckdb"

    def surplus(self) -> list[Path]:
        """The files that `retention` and `max_store_size` don't allow. The newest may have any size.

        Spools don't count: they shrink many times over once they are compacted.
        """
        retention, max_size = self.options.retention, self.options.max_store_size
        paths = [segment.path for segment in self.segments()]
        size, surplus = total_size(paths), []
        for path in paths:
            expired = retention is not None and modified(path) < now_s() - retention
            if expired or (max_size is not None and size > max_size and path != paths[-1]):
                size -= total_size([path])
                surplus.append(path)
        return surplus


def spool_folder(store: Path) -> Path:
    return store.with_name(f".{store.name}.spool") if store.suffix in SUFFIXES else store / "spool"


def idle_spools(folder: Path, seconds: float) -> list[Path]:
    since = now_s() - seconds
    return [spool for spool in spools_in(folder) if modified(spool) < since]


def total_size(paths: Iterable[Path]) -> int:
    size = 0
    for path in paths:
        with suppress(FileNotFoundError):  # another process has just compacted it
            size += path.stat().st_size
    return size


def modified(path: Path) -> float:
    """0 for a file that is not there."""
    with suppress(FileNotFoundError):
        return path.stat().st_mtime
    return 0


def sync_folder(folder: Path) -> None:
    """Makes a new name in `folder` survive a power cut. Windows neither needs nor allows it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
