"""Moves finished spools into a store's files. A kill at any point leaves each span in a spool or a file."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from spanreel_exporter.autopush import awaits_push
from spanreel_exporter.files import make_private, put_in_place
from spanreel_exporter.forks import no_fork
from spanreel_exporter.lines import HEADER, encode, raw_lines, read_lines
from spanreel_exporter.schema import rows_sql
from spanreel_exporter.store import Segment, Store, sync_folder, total_size
from spanreel_instrumentation.attributes import PAYLOADS
from spanreel_instrumentation.errors import TraceFileError, logger
from spanreel_instrumentation.span import Span
from spanreel_instrumentation.timing import now_s

_TINY_BYTES = 1 << 20
_sound_files: dict[Path, tuple[int, int]] = {}


def spool_lock(spool: Path) -> FileLock:
    """Its writer takes this before it makes the spool, and the system releases it if the writer dies."""
    return FileLock(spool.with_suffix(".lock"), timeout=0, thread_local=False)


def compact(store: Store, timeout: float) -> None:
    """Raises `filelock.Timeout` if another compaction takes longer than `timeout` seconds."""
    with FileLock(store.spool_folder / "compaction.lock", timeout=timeout):
        trim(store)  # first, as it may free a full disk
        for batch in _batches(store):
            if store.path.suffix == ".jsonl":
                damaged = _add_to_text(store, batch)
            else:
                damaged = _add_to_database(store, batch)
            for spool in batch:
                if spool in damaged:
                    kept = spool.replace(spool.with_suffix(".damaged"))
                    logger.warning("Spanreel could not read every line of a spool. It is kept as %s.", kept)
                else:
                    spool.unlink()
            trim(store)


def trim(store: Store) -> None:
    """A file that has yet to be pushed stays for the next try."""
    for path in store.surplus():
        if not awaits_push(store, path):
            path.unlink(missing_ok=True)


def check_target(store: Store) -> None:
    """Raises unless spans can be added to a single-file store. An empty file counts as none."""
    path = store.path
    if store.is_folder or not total_size([path]):
        return
    if path.suffix == ".jsonl":
        for _ in read_lines(path):
            pass
        return
    with no_fork:
        from spanreel_exporter.database import attached, check_passive, read_through, shared_connection

    with shared_connection() as connection, attached(connection, path) as table:
        if _sound_files.get(path) != _version(path):  # a file that we wrote is spared these slow checks
            check_passive(connection, table, path)
            read_through(connection, table, path)


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _batches(store: Store) -> Iterator[list[Path]]:
    batch: list[Path] = []
    size = 0
    for spool in sorted(filter(_is_ready, store.spools()), key=_version):
        own_size = total_size([spool])
        if batch and size + own_size > store.batch_bytes:
            yield batch
            batch, size = [], 0
        batch.append(spool)
        size += own_size
    if batch:
        yield batch


def _is_ready(spool: Path) -> bool:
    lock = spool_lock(spool)
    try:
        with lock:
            pass
    except Timeout:
        return False
    with suppress(OSError):
        Path(lock.lock_file).unlink()
    with spool.open("rb") as lines:
        start = lines.read(len(HEADER) + 1)
    if HEADER.startswith(start):  # its writer died before the first span
        spool.unlink()
        return False
    return start.startswith(HEADER)  # another version's spool is left for that version


@contextmanager
def _drafting(store: Store, target: Path) -> Iterator[Path]:
    """Like `files.replacing`, but a draft that a killed process left is cleared by the next."""

    def clear() -> None:
        for leftover in store.spool_folder.glob("draft.tmp*"):
            leftover.unlink()

    draft = store.spool_folder / "draft.tmp"
    clear()
    try:
        yield draft
        if draft.exists():
            make_private(draft)
            put_in_place(draft, target)
            sync_folder(target.parent)
    finally:
        clear()


def _add_to_text(store: Store, spools: Sequence[Path]) -> list[Path]:
    """Returns the spools that have a damaged line."""
    new: dict[tuple[str, str], Span] = {}
    damaged = []

    def fullness(span: Span) -> tuple[int, int]:
        return sum(len(str(span.attributes.get(name, ""))) for name in PAYLOADS), span.end_ns

    for spool in spools:
        try:
            for span in read_lines(spool):
                key = span.trace_id, span.span_id
                new[key] = max(span, new.get(key, span), key=fullness)
        except TraceFileError:
            damaged.append(spool)
    if new:
        with _drafting(store, store.path) as draft, draft.open("wb") as lines:
            lines.write(HEADER)
            for old in read_lines(store.path) if total_size([store.path]) else ():
                lines.write(encode(max(new.pop((old.trace_id, old.span_id), old), old, key=fullness)))
            lines.writelines(map(encode, new.values()))
    return damaged


def _add_to_database(store: Store, spools: Sequence[Path]) -> list[Path]:
    """Returns the spools that have a damaged line."""
    with no_fork:
        import duckdb

        from spanreel_exporter.database import lines_sql, shared_connection

    check_target(store)
    try:
        with shared_connection() as connection:
            rows = rows_sql(lines_sql(spools, skip_torn=True))
            added = (_write_segment if store.is_folder else _extend_file)(store, rows, total_size(spools))
            if added >= sum(map(_whole_lines, spools)):
                return []
            count = "SELECT 1 FROM {} WHERE span_id IS NOT NULL"
            return [
                spool
                for spool in spools
                if len(connection.sql(count.format(lines_sql([spool], skip_torn=True)))) < _whole_lines(spool)
            ]
    except duckdb.Error as error:
        raise TraceFileError(f"Can't write to {store.path}: {str(error).splitlines()[0]}") from None


def _whole_lines(spool: Path) -> int:
    return sum(line.endswith(b"\n") for line in raw_lines(spool)) - 1


def _extend_file(store: Store, rows: str, text_bytes: int) -> int:
    from spanreel_exporter.database import shared_connection, write_table

    with shared_connection() as connection, _drafting(store, store.path) as draft:
        if total_size([store.path]):
            shutil.copyfile(store.path, draft)
        added = write_table(connection, draft, rows, text_bytes)
    _sound_files[store.path] = _version(store.path)
    return added


def _write_segment(store: Store, rows: str, text_bytes: int) -> int:
    """Writes a new file that also takes in the small ones before it. Returns how many of `rows` it read."""
    from spanreel_exporter.database import attached, read_through, shared_connection, write_table

    with shared_connection() as connection, ExitStack() as attachments:
        started, merged, old_rows = now_s(), [], 0
        for segment in _mergeable(store, text_bytes):
            with suppress(TraceFileError):  # damaged or in use: it stays as it is
                table = attachments.enter_context(attached(connection, segment.path))
                old_rows += read_through(connection, table, segment.path)
                rows += f" UNION ALL FROM {table}"
                started, text_bytes = min(started, segment.started), text_bytes + segment.text_bytes
                merged.append(segment.path)
        with _drafting(store, store.segment_path(started, text_bytes)) as draft:
            added = write_table(connection, draft, rows, text_bytes)
            if not added:
                draft.unlink()
    for path in merged:
        with suppress(OSError):  # Windows keeps a file that a reader has open; its rows are read once anyway
            path.unlink()
    return added - old_rows


def _mergeable(store: Store, text_bytes: int) -> Iterator[Segment]:
    """Sizes double, so a span is rewritten a few times at most and a day leaves a few small files."""
    for segment in reversed(store.segments()):
        if (
            segment.started < now_s() - store.file_seconds
            or segment.text_bytes > max(_TINY_BYTES, 2 * text_bytes)
            or segment.text_bytes + text_bytes > store.batch_bytes
        ):
            return
        text_bytes += segment.text_bytes
        yield segment
