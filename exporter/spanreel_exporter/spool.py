"""An append-only file of spans, written by one process. It is the recovery log."""

import errno
import io
import os
import threading
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from spanreel_exporter.lines import HEADER, SPOOL_SUFFIX
from spanreel_instrumentation.ids import new_id
from spanreel_instrumentation.timing import counter_ns

_BETWEEN_LOOKS_NS = 10_000_000


def new_spool_path(folder: Path) -> Path:
    return folder / f"{os.getpid()}-{new_id()}{SPOOL_SUFFIX}"


def spools_in(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"*{SPOOL_SUFFIX}"))


class Spool:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.size, self._pid, self._next_look_ns = 0, os.getpid(), 0
        self._lock = threading.RLock()  # a finalizer may end a span while its thread writes another
        # Not the built-in `open`, which the test that is being recorded may have mocked.
        self._file = io.open(path, "ab", buffering=0, opener=partial(os.open, mode=0o600))  # noqa: SIM115, UP020
        try:
            self._links = os.fstat(self._file.fileno()).st_nlink  # some mounts count none
            self.append(HEADER)
        except OSError:
            self.close()
            path.unlink()
            raise

    def append(self, lines: bytes | bytearray) -> None:
        """Writes all or nothing. What is written survives the process; after `sync`, the machine too."""
        with self._lock:
            if self._file.closed:
                raise OSError(errno.EBADF, "The spool is closed", str(self.path))
            try:
                written = self._file.write(lines)
                while written < len(lines):
                    written += self._file.write(lines[written:])
            except OSError:
                self._file.truncate(self.size)
                raise
            self.size += written

    @property
    def is_deleted(self) -> bool:
        """It may be 10 ms late to say so: in a burst of spans, asking for each would slow the calls."""
        if (now_ns := counter_ns()) < self._next_look_ns:
            return False
        self._next_look_ns = now_ns + _BETWEEN_LOOKS_NS
        return os.fstat(self._file.fileno()).st_nlink < self._links

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Waits for a write, which would else land in whichever file gets this one's descriptor next."""
        with self._lock if self._pid == os.getpid() else nullcontext():  # a forked child has no writer
            self._file.close()
