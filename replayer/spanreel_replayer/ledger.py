"""What the threads and processes of one session agree on: claims, counters and notes.

It lives in memory until a child process starts. From then on each change also goes through a locked log.
"""

import json
import os
import threading
import weakref
from collections import defaultdict
from pathlib import Path
from typing import Any

_ledgers: weakref.WeakSet["Ledger"] = weakref.WeakSet()


class Ledger:
    """Use it inside `with ledger:`, which makes looking and changing one step."""

    def __init__(self, log: Path | None = None) -> None:
        self.claims: dict[int, int | None] = {}
        """For each recorded call that was served, by its position: the step that got it."""
        self.counters: dict[str, int] = defaultdict(int)
        self.notes: dict[str, list[Any]] = defaultdict(list)
        self._log, self._offset = log, 0
        self._reset_locks()
        _ledgers.add(self)

    def _reset_locks(self) -> None:
        self.lock = threading.RLock()
        """This process's part of `with ledger:`."""
        self._depth = 0
        self._file_lock: Any = None
        self._file_lock_pid: int | None = None
        self._holds_file = False
        self._is_in_between = False
        """While the file is being taken or given back. A finalizer may end a span just then."""

    def __enter__(self) -> "Ledger":
        self.lock.acquire()
        self._depth += 1
        if self._log and self._depth == 1:
            self._is_in_between = True
            try:
                self._catch_up(self._log)
            except BaseException:
                self.__exit__()
                raise
            finally:
                self._is_in_between = False
        return self

    def __exit__(self, *_: object) -> None:
        if self._holds_file and self._depth == 1:
            self._holds_file, self._is_in_between = False, True
            self._file_lock.release()
            self._is_in_between = False
        self._depth -= 1
        self.lock.release()

    def claim(self, position: int, step: int | None) -> None:
        if self._log:
            self._write(self._log, "claims", position, step)
        self.claims[position] = step

    def count(self, name: str, by: int = 1) -> int:
        """Returns the value before."""
        before = self.counters[name]
        if self._log:
            self._write(self._log, "counters", name, before + by)
        self.counters[name] = before + by
        return before

    def note(self, topic: str, item: Any) -> None:
        if self._log:
            self._write(self._log, "notes", topic, item)
        self.notes[topic].append(item)

    @property
    def is_shared(self) -> bool:
        return self._log is not None

    def share(self, log: Path) -> None:
        with self.lock:
            if self._log is None:
                changes = [
                    *(("claims", *item) for item in self.claims.items()),
                    *(("counters", *item) for item in self.counters.items()),
                    *(("notes", topic, item) for topic, items in self.notes.items() for item in items),
                ]
                self._offset = log.write_bytes(b"".join(map(_line, changes)))
                self._log = log

    def stop_sharing(self) -> None:
        with self:
            self._log = None

    def _write(self, path: Path, *change: Any) -> None:
        with path.open("ab") as log:
            size = log.write(_line(change))
        if not self._is_in_between:  # or else other processes' lines may lie before this one, unread
            self._offset += size

    def _apply(self, table: str, key: Any, value: Any) -> None:
        if table == "notes":
            self.notes[key].append(value)
        else:
            getattr(self, table)[key] = value

    def _catch_up(self, path: Path) -> None:
        from filelock import FileLock

        if not path.exists():  # the session has ended, and this process outlived it
            self._log = None
            return
        if self._file_lock_pid != os.getpid():  # uWSGI forks without running any hook
            self._file_lock, self._file_lock_pid = FileLock(f"{path}.lock", thread_local=False), os.getpid()
        self._file_lock.acquire(poll_interval=0.001)
        self._holds_file = True
        with path.open("r+b") as log:
            log.seek(self._offset)
            for line in log.readlines():
                if not line.endswith(b"\n"):  # its writer was killed
                    log.truncate(self._offset)
                    break
                self._apply(*json.loads(line))
                self._offset += len(line)


def _line(change: tuple[Any, ...]) -> bytes:
    return json.dumps(change).encode() + b"\n"


def _after_fork() -> None:
    for ledger in _ledgers:
        if ledger._depth and ledger._log:  # another thread was amid a change, so the log is read again
            ledger._offset = 0
            for table in (ledger.claims, ledger.counters, ledger.notes):
                table.clear()
        ledger._reset_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
