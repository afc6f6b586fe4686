"""Adds the spans in OTLP files, cassettes and trace files to a trace file: all of them, or none."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import duckdb
from filelock import FileLock

from spanreel_exporter.compaction import check_target
from spanreel_exporter.database import attached, lines_sql, new_connection, write_table
from spanreel_exporter.exporting import count_rows, spans_in
from spanreel_exporter.files import put_in_place, taking_turns
from spanreel_exporter.incoming import Reader
from spanreel_exporter.lines import HEADER, encode, read_lines
from spanreel_exporter.schema import rows_sql
from spanreel_exporter.store import Store, sync_folder, total_size
from spanreel_instrumentation.errors import TraceFileError
from spanreel_instrumentation.options import Options

_BATCH_BYTES = 16 << 20


@dataclass
class Imported:
    path: Path
    read: int
    added: int
    """Spans that the file did not hold before."""


def import_files(files: Sequence[Path], target: Path, options: Options) -> Imported:
    """Adds to `target`, a `.duckdb` or `.jsonl` file that may be new. Secrets are scrubbed."""
    reader = Reader(options)
    store = Store(options.model_copy(update={"traces": target}))
    try:
        with _scratch_folder(store.path) as scratch:
            batches = _write_batches(chain.from_iterable(map(reader.lines, files)), scratch / "new")
            # An exporter may be adding to the same file.
            is_live = store.spool_folder.is_dir()
            with FileLock(store.spool_folder / "compaction.lock") if is_live else nullcontext():
                check_target(store)
                added = _merge(batches, store.path, scratch)
    except (OSError, duckdb.Error) as error:
        raise TraceFileError(f"Can't write {target}: {str(error).splitlines()[0]}") from None
    return Imported(target, reader.count, added)


@contextmanager
def _scratch_folder(target: Path) -> Iterator[Path]:
    """Imports to one file take turns, so each can clear what a killed one left."""
    folder = target.with_name(f".{target.name}.import")
    with taking_turns(target):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _write_batches(lines: Iterator[bytes], stem: Path) -> list[Path]:
    """DuckDB's memory follows the size of what it loads at once."""
    batches: list[Path] = []
    for first in lines:
        batches.append(stem.with_suffix(f".{len(batches)}.tmp"))
        with batches[-1].open("wb") as batch:
            size = batch.write(HEADER + first)
            while size < _BATCH_BYTES and (line := next(lines, None)):
                size += batch.write(line)
    return batches


def _merge(batches: list[Path], target: Path, scratch: Path) -> int:
    """Returns how many spans are new."""
    draft, is_text = scratch / "draft.tmp", target.suffix == ".jsonl"
    size = total_size(batches)
    # Vacuuming would merge the batches' row groups in memory.
    with new_connection(threads=1, max_vacuum_tasks=0, temp_directory=str(scratch / "spill")) as connection:

        def add(batches: list[Path]) -> int:
            for batch in batches:
                write_table(connection, draft, rows_sql(lines_sql([batch], skip_torn=False)), size)
                batch.unlink()
            if not draft.exists():
                return 0
            with attached(connection, draft) as table:
                return count_rows(connection, table)

        exists = bool(total_size([target]))
        if exists and not is_text:
            shutil.copyfile(target, draft)
        before = add(
            _write_batches(map(encode, read_lines(target)), scratch / "old") if exists and is_text else []
        )
        added = add(batches) - before
        if is_text:
            with attached(connection, draft) as table:
                draft = scratch / "text.tmp"
                with draft.open("wb") as text:
                    text.writelines(chain([HEADER], map(encode, spans_in(connection, table))))
    put_in_place(draft, target)
    sync_folder(target.parent)
    return added
