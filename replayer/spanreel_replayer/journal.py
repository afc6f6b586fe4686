"""A session's spans, from all its processes. What was paid for is on disk before the call returns."""

import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from spanreel_exporter.files import LOCAL_STORE, private_folder
from spanreel_exporter.lines import DRAFTS_SUFFIX, encode, read_lines
from spanreel_exporter.spool import Spool, new_spool_path, spools_in
from spanreel_instrumentation.errors import TraceFileError
from spanreel_instrumentation.ids import new_id
from spanreel_instrumentation.span import CALL_CATEGORIES, Span
from spanreel_replayer.bulk import in_bulk

UNSAVED = LOCAL_STORE / "unsaved"
_pid = os.getpid()  # asking is a system call, too slow for every span


def _after_fork() -> None:
    global _pid
    _pid = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Ended(Protocol):
    category: str

    @property
    def span(self) -> Span: ...

    @property
    def draft(self) -> Span: ...


class Journal:
    def __init__(self, name: str, durable: bool, folder: Path | None = None) -> None:
        """A child process gives the `folder` that its parent shared."""
        self._name, self._durable, self._folder = name, durable, folder
        self._unsaved = UNSAVED.absolute()
        self._owner = None if folder else _pid
        self._ended: list[Ended] = []
        self._spools: dict[int, Spool] = {}
        self._of_children: list[Span] | None = None
        self._making = threading.RLock()

    @property
    def is_owner(self) -> bool:
        return _pid == self._owner

    @property
    def folder(self) -> Path:
        """Made when first needed. It is also where child processes find the session."""
        if self._folder is None:
            with self._making:
                self._folder = self._folder or self._make_folder()
        return self._folder

    def _make_folder(self) -> Path:
        if self._durable:
            stem = re.sub(r"[^\w.-]+", "_", Path(self._name).name)[:40]
            with suppress(OSError):  # a read-only checkout
                folder = (
                    private_folder(self._unsaved) / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{new_id(24)}"
                )
                folder.mkdir(0o700)
                return folder
        return Path(tempfile.mkdtemp(prefix="spanreel-"))

    def add(self, ended: Ended) -> None:
        if is_owner := _pid == self._owner:
            self._ended.append(ended)
        is_worth_a_spool = ended.category in CALL_CATEGORIES or (self._spools and ended.category != "session")
        if (self._durable and is_worth_a_spool) or not is_owner:
            line = encode(ended.draft if is_owner else ended.span, is_draft=is_owner)
            try:
                if _pid not in self._spools:
                    # The owner's is read only if it dies, so drafts will do.
                    path = new_spool_path(self.folder)
                    self._spools.setdefault(
                        _pid, Spool(path.with_suffix(DRAFTS_SUFFIX) if is_owner else path)
                    )
                self._spools[_pid].append(line)
            except OSError as error:
                # The owner has the span in memory if the disk is full. A child may have outlived the session.
                if not (is_owner or isinstance(error, FileNotFoundError)):
                    raise

    def spans(self) -> list[Span]:
        """In start order."""
        with in_bulk():
            own = [ended.span for ended in self._ended[:]]
        return sorted(own + self.of_children(), key=lambda span: span.start_ns)

    def of_children(self) -> list[Span]:
        if self._of_children is not None or self._folder is None:
            return self._of_children or []
        paths = spools_in(self._folder)
        theirs = (path for path in paths if not path.name.startswith(f"{self._owner}-"))
        spans = (span for path in theirs for span in read_lines(path))
        return list({(span.span_id, span.start_ns): span for span in spans}.values())

    def amend(self, change: Callable[[list[Span]], list[Span]]) -> None:
        """In a child. Each span that `change` replaces is written again, and the later line counts."""
        if spool := self._spools.get(_pid):
            with suppress(OSError, TraceFileError):  # the session has ended, or its owner will say so
                spans = sorted(read_lines(spool.path), key=lambda span: span.start_ns)
                for old, new in zip(spans, change(spans), strict=True):
                    if new is not old:
                        spool.append(encode(new))

    def close(self) -> None:
        self._of_children = self.of_children()
        self._durable = False
        for spool in self._spools.values():
            spool.close()

    def remove(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
