"""Reads and writes one whole trace file, in either form. DuckDB is loaded only for its own files."""

import json
import mmap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

from spanreel_exporter.files import replacing
from spanreel_exporter.forks import no_fork
from spanreel_exporter.lines import HEADER, MAX_LINE_BYTES, SPOOL_SUFFIX, decode, encode, read_lines
from spanreel_exporter.mending import mended
from spanreel_exporter.schema import FORMAT_KEY, LINE_COLUMNS, rows_sql
from spanreel_instrumentation.errors import BusyFile, ForeignFile, TraceFileError
from spanreel_instrumentation.span import Span

SUFFIXES = (".duckdb", ".jsonl")
SPAN_COLUMNS = ", ".join(LINE_COLUMNS)
"""Select these to get rows for `span_from_row`."""


def read_spans(path: Path) -> list[Span]:
    """In start order."""
    if path.suffix in (".jsonl", SPOOL_SUFFIX):
        with opening(path):
            return sorted(read_lines(path), key=lambda span: span.start_ns)
    return [span_from_row(row, path) for row in read_rows(path, SPAN_COLUMNS)]


def read_mended(path: Path) -> list[Span]:
    return list(map(mended, read_spans(path)))


def read_rows(path: Path, columns: str, where: str = "") -> list[tuple[Any, ...]]:
    """Selects from a `.duckdb` file, in start order."""
    rows = read_unsorted(path, f"coalesce(start_ns, 0), {columns}", where)
    rows.sort(key=itemgetter(0))  # here, which spares DuckDB a copy of every payload
    return [row[1:] for row in rows]


def read_unsorted(path: Path, columns: str, where: str = "") -> list[tuple[Any, ...]]:
    with no_fork:
        from spanreel_exporter.database import select_from

    with opening(path):
        return select_from(path, columns, where)


def span_from_row(row: Iterable[Any], origin: object = "A trace file") -> Span:
    try:
        return decode(
            {
                column: json.loads(value) if kind == "JSON" and value else value
                for (column, kind), value in zip(LINE_COLUMNS.items(), row, strict=False)
            }
        )
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise TraceFileError(f"{origin} holds a damaged span: {error}") from None


def is_foreign(path: Path) -> bool:
    """A missing or damaged file is not."""
    if path.suffix == ".duckdb" and _bears_the_mark(path):
        return False
    try:
        read_spans(path)
    except TraceFileError as error:
        return isinstance(error, ForeignFile | BusyFile)
    return False


def _bears_the_mark(path: Path) -> bool:
    """By its bytes, as DuckDB opens no file that another program is writing to."""
    with (
        suppress(OSError, ValueError),  # the second for an empty file
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return data.find(f'{{"{FORMAT_KEY}": '.encode()) >= 0
    return False


def spare_a_database(path: Path) -> None:
    """To be called before any work whose result would replace `path`."""
    if path.suffix == ".duckdb" and path.is_file() and is_foreign(path):
        raise ForeignFile(f"{path} is a database that Spanreel did not make. Use another name, or delete it.")


def write_spans(path: Path, spans: Iterable[Span]) -> None:
    """Replaces `path` atomically. On any failure the old file stays."""
    try:
        with replacing(path) as draft:
            if path.suffix == ".jsonl":
                _write_lines(draft, spans)
            else:
                _write_database(draft, spans)
        Path(f"{path}.wal").unlink(missing_ok=True)  # another program's changes to the old file
    except OSError as error:
        raise TraceFileError(f"Can't write {path}: {str(error.strerror or error).rstrip('.')}.") from error


def _write_lines(path: Path, spans: Iterable[Span]) -> None:
    with path.open("wb") as lines:
        lines.write(HEADER)
        for line in map(encode, spans):
            if len(line) > MAX_LINE_BYTES:
                raise OSError(f"A span is over {MAX_LINE_BYTES >> 20} MiB, which is the limit.")
            lines.write(line)


def _write_database(path: Path, spans: Iterable[Span]) -> None:
    with no_fork:
        import duckdb

        from spanreel_exporter.database import lines_sql, shared_connection, write_table

    text = path.with_suffix(".lines.tmp")
    try:
        _write_lines(text, spans)
        with shared_connection() as connection:
            write_table(connection, path, rows_sql(lines_sql([text], skip_torn=False)), text.stat().st_size)
    except duckdb.Error as error:
        raise OSError(str(error).splitlines()[0]) from error
    finally:
        text.unlink(missing_ok=True)


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Gives a clear error for a file that can't be read."""
    try:
        if path.is_dir():
            raise TraceFileError(f"{path} is a folder, not a trace file.")
        if (size := path.stat().st_size) == 0 and path.suffix != SPOOL_SUFFIX:
            raise TraceFileError(f"{path} is empty.")
        if 0 < size < 1024 and path.read_bytes().startswith(b"version https://git-lfs."):
            raise TraceFileError(f"{path} is only a Git LFS pointer. Run `git lfs pull`.")
        yield
    except FileNotFoundError:
        raise TraceFileError(f"{path} does not exist.") from None
    except OSError as error:
        raise TraceFileError(f"Can't read {path}: {error.strerror}") from None
