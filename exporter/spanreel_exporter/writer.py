"""One process's way into a store: appends to its own spool, and compacts on a thread of its own."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from spanreel_exporter.autopush import awaits_push, push_new_files, was_unread
from spanreel_exporter.compaction import compact, spool_lock
from spanreel_exporter.lines import MAX_LINE_BYTES, encode
from spanreel_exporter.spool import Spool, new_spool_path
from spanreel_exporter.store import Store, idle_spools, sync_folder, total_size
from spanreel_instrumentation.errors import SpanreelError, internal_fault, logger
from spanreel_instrumentation.span import Span

_WARNING_SECONDS = 60
_RETRY_SECONDS = 1
_EXIT_SECONDS = 15
_MANY_SPOOLS = 100


class Writer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.lost = 0
        self._lock = threading.RLock()
        self._spool: Spool | None = None
        self._closing = ExitStack()
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._is_draining = False
        self._retry_at = 0.0
        self._is_full: bool | None = None
        self._warned: dict[str, float] = {}
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None
        self._pusher: threading.Thread | None = None
        self._is_closed = False
        if not store.is_folder and (store.options.retention or store.options.max_store_size):
            self._warn("retention and max_store_size need a folder, so nothing leaves %s.", store.path)

    def encode(self, span: Span) -> bytes:
        if self._is_full is None:
            self._measure()
        line = encode(span.without_payloads() if self._is_full else span)
        if len(line) > MAX_LINE_BYTES:
            self._warn("Spanreel stores a span of over %d MiB without its payloads.", MAX_LINE_BYTES >> 20)
            line = encode(span.without_payloads())
        if len(line) > MAX_LINE_BYTES:  # it would block the compaction of its whole spool
            raise SpanreelError(f"A span is over {MAX_LINE_BYTES >> 20} MiB even without its payloads.")
        return line

    def add(self, line: bytes) -> None:
        """Never fails and never waits for compaction. A span that finds no room is counted in `lost`."""
        with self._lock:
            self._waiting.append(line)
            self._waiting_bytes += len(line)
            # The spool is closed and opened in steps, between which a finalizer may end another span.
            if not self._is_draining:
                self._drain()

    def add_durably(self, lines: bytes | bytearray) -> None:
        """Returns once the lines would survive a power cut. Raises OSError if there is no room now."""
        with self._lock:
            self._append(lines, sync=True)

    def flush(self, timeout: float | None) -> bool:
        """Compacts and pushes all so far, with what dead processes left. False if some spans must wait.

        Without a `timeout`, for the background thread, it hardly waits for other processes.
        """
        done = self._compact(timeout or _RETRY_SECONDS)
        if self._waiting:  # compaction may have made room
            done = self._compact(0)
        if not ((url := self.store.options.auto_push) and self.store.spool_folder.exists()):
            return done
        if timeout is not None:
            return self._push(url, timeout) and done
        if not (self._pusher and self._pusher.is_alive()):  # a lake that stalls must not hold up compaction
            self._pusher = _started("spanreel-push", partial(self._push, url, None))
        return done

    def _push(self, url: str, timeout: float | None) -> bool:
        """The store's limits hold even if it fails."""
        overdue, is_pushed = self.store.surplus(), True
        try:
            if not push_new_files(self.store, url, timeout):
                if timeout is not None:
                    self._warn("Spanreel could not push the latest spans, as another push is under way.")
                return False
        except (OSError, SpanreelError) as error:
            self._warn("Spanreel could not push, and will try again. %s", error)
            is_pushed = False
        for path in overdue:
            with suppress(OSError):
                if (was_unread if is_pushed else awaits_push)(self.store, path):
                    logger.warning("Spanreel deletes %s, which it could not push.", path)
                path.unlink()
        return is_pushed

    def catch_up(self) -> None:
        """For a new process. Where each lives for one job and ends in `os._exit`, none would ever compact."""
        try:
            overdue = idle_spools(self.store.spool_folder, 2 * self.store.limits.spool_seconds)
            if len(overdue) >= _MANY_SPOOLS:
                self.flush(_EXIT_SECONDS)
        except Exception:  # as when blockbuster forbids file work here
            self.compact_soon()

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()
        if self._thread:
            self._thread.join(_EXIT_SECONDS)  # one that is inside DuckDB when Python exits can crash it
        if self._pusher:
            self._pusher.join(_EXIT_SECONDS)
        self.flush(_EXIT_SECONDS)
        with self._lock:
            self.lost += len(self._waiting)
            self._waiting.clear()
            self._waiting_bytes = 0
        if self.lost:
            logger.error(
                "Spanreel lost %d spans in all, which %s could not take.", self.lost, self.store.path
            )

    def compact_soon(self) -> None:
        self._start()
        self._wake.set()

    def _start(self) -> None:
        if self._thread is None and not self._is_closed:
            self._thread = _started("spanreel-compaction", self._maintain)

    def _maintain(self) -> None:
        while True:
            self._wake.wait(self.store.limits.spool_seconds)
            self._wake.clear()
            if self._is_closed:
                return
            try:
                self.flush(None)
            except Exception:
                internal_fault("compacting spans")

    def _compact(self, timeout: float) -> bool:
        with self._lock:
            self._retry_at = 0
            self._drain()
            self._seal()
        try:
            if self.store.spool_folder.exists():
                compact(self.store, timeout)
        except TimeoutError:  # another process is at it
            return False
        except (OSError, SpanreelError) as error:
            self._warn("Spans wait in %s. %s", self.store.spool_folder, error)
            return False
        self._measure()
        return not self._waiting

    def _drain(self) -> None:
        self._is_draining = True
        try:
            while self._waiting and (not self._retry_at or time.monotonic() >= self._retry_at):
                self._append(self._waiting[0])
                self._waiting_bytes -= len(self._waiting.popleft())
        except Exception as error:  # also from blockbuster, which forbids file work on an event loop
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._warn("Spanreel can't write to %s, so spans wait in memory. %s", self.store.path, error)
        finally:
            self._is_draining = False
        while self._waiting_bytes > self.store.limits.memory_bytes:
            self._waiting_bytes -= len(self._waiting.pop())
            self.lost += 1
            self._warn("Spanreel has lost %d spans so far: %s has no room.", self.lost, self.store.path)

    def _append(self, lines: bytes | bytearray, sync: bool = False) -> None:
        self._start()
        if (last := self._spool) and (last.size + len(lines) > self.store.batch_bytes or last.is_deleted):
            self._seal()
            self._wake.set()
        spool = self._spool = self._spool or self._open_spool()
        try:
            spool.append(lines)
            if sync:
                spool.sync()
        except OSError:
            self._seal()
            self._wake.set()
            raise

    def _open_spool(self) -> Spool:
        self.store.create()
        if total_size(self.store.spools()) >= self.store.limits.waiting_bytes:
            raise OSError(
                f"{self.store.limits.waiting_bytes >> 20} MiB of spools are waiting for compaction."
            )
        path = new_spool_path(self.store.spool_folder)
        lock = spool_lock(path)
        with ExitStack() as closing:
            closing.callback(os.unlink, lock.lock_file)
            closing.enter_context(lock)
            spool = Spool(path)
            closing.callback(spool.close)
            self._closing = closing.pop_all()
        sync_folder(path.parent)
        return spool

    def _seal(self) -> None:
        closing, self._spool = self._closing.pop_all(), None
        with suppress(OSError):
            closing.close()

    def _measure(self) -> None:
        store = self.store
        is_trimmed = store.is_folder and store.options.max_store_size is not None
        self._is_full = False
        with suppress(Exception):  # it is measured again after each compaction
            self._is_full = not is_trimmed and total_size(store.files()) >= store.limits.payload_bytes
        if self._is_full:
            self._warn(
                "%s has reached %.3g GiB, so new spans are stored without payloads and can't be replayed. "
                "Move files away, or use a folder and set max_store_size.",
                *(store.path, store.limits.payload_bytes / (1 << 30)),
            )

    def _warn(self, message: str, *values: object) -> None:
        now = time.monotonic()
        if now >= self._warned.get(message, now):
            self._warned[message] = now + _WARNING_SECONDS
            logger.warning(message, *values)


def _started(name: str, work: Callable[[], object]) -> threading.Thread | None:
    with suppress(RuntimeError):  # Python is exiting
        (thread := threading.Thread(target=work, name=name, daemon=True)).start()
        return thread
    return None
