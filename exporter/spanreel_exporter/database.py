"""Trace files in DuckDB's format. A file in place is never opened for writing, so readers never wait."""

import ctypes
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

import duckdb

from spanreel_exporter.forks import no_fork
from spanreel_exporter.lines import raw_lines
from spanreel_exporter.schema import (
    COLUMNS,
    FORMAT_MARK,
    FULLEST_FIRST,
    LINE_COLUMNS,
    NAMES_A_TIER,
    TIERS_MARK,
    check_format,
    quote,
)
from spanreel_instrumentation.errors import BusyFile, TraceFileError
from spanreel_instrumentation.ids import new_id

Connection = duckdb.DuckDBPyConnection
_SMALL_FILE_BYTES = 64 << 20
_VACUUMED_FILE_BYTES = 2 << 20
_USUAL_SPAN_BYTES = 1 << 16
_DEFINITION = f"CREATE TABLE spans({', '.join(map(' '.join, COLUMNS.items()))});"
_NEW_COLUMNS = ", ".join(
    f"{column} {kind}{' USING COMPRESSION zstd' if column in ('attributes', 'payloads') else ''}"
    for column, kind in COLUMNS.items()
)

# Planning this takes longer than running it, and a test suite opens a file for each test.
_PREPARE_CHECK = """PREPARE spans_table AS SELECT comment, sql FROM duckdb_tables()
    WHERE database_name = $1 AND schema_name = 'main' AND table_name = 'spans'"""

_instances: dict[int, Connection] = {}  # a forked child must neither use nor close its parent's
_connections: WeakSet[Connection] = WeakSet()


def new_connection(**settings: Any) -> Connection:
    """An in-memory instance that never downloads an extension."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, **settings})
    with suppress(duckdb.InvalidInputException):  # in a notebook with no ipywidgets it is off for good
        connection.execute("SET enable_progress_bar = false")
    connection.execute(_PREPARE_CHECK)
    _connections.add(connection)
    return connection


def _never_free_inherited() -> None:
    """Freeing one joins threads that the child lacks, and crashes it. Any variable is cleared at exit."""
    for connection in _connections:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_free_inherited)


@contextmanager
def shared_connection() -> Iterator[Connection]:
    """The process's own instance, one user at a time. Connecting costs ten times as much as attaching."""
    with no_fork:
        if os.getpid() not in _instances:
            # No worker threads: a forked child could not join them.
            connection = new_connection(threads=1, async_threads=0, temp_directory="")
            connection.execute("SET enable_optimizer = false")  # on plain scans it costs more than it saves
            _instances[os.getpid()] = connection
        yield _instances[os.getpid()]


def select_from(path: Path, columns: str, where: str = "") -> list[tuple[Any, ...]]:
    """Reads one trace file. Each has the same alias in turn, so that a query is parsed once for them all."""
    with shared_connection() as shared:
        try:
            attach(shared, path, "selected")
            query = f"SELECT {columns} FROM selected.main.spans"
            with reading(path):
                if where:
                    return _filtered(shared, f"{query} WHERE {where}")
                return shared.execute(_parsed(shared, query)).fetchall()
        finally:
            shared.execute(_parsed(shared, "DETACH DATABASE IF EXISTS selected"))


def _filtered(connection: Connection, query: str) -> list[tuple[Any, ...]]:
    """With the optimizer on, a scan skips the rows that the query does not want."""
    connection.execute("SET enable_optimizer = true")
    try:
        return connection.execute(query).fetchall()
    finally:
        if connection is _instances.get(os.getpid()):
            connection.execute("SET enable_optimizer = false")


@lru_cache
def _parsed(shared: Connection, query: str) -> duckdb.Statement:
    return shared.extract_statements(query)[0]


def attach(connection: Connection, path: Path, alias: str = "") -> tuple[str, str]:
    """Attaches a trace file read-only, and returns its alias and mark. Only `spans` is safe to read."""
    alias, location = alias or f"file_{new_id()}", _location(path, never="\\")
    before, mark, after = str(path.absolute()).partition("?")  # DuckDB takes the rest for a URL's query
    if Path(f"{before}.wal{mark}{after}").exists():  # attaching would run the statements in it
        raise BusyFile(
            f"{path} has another program's unsaved changes. Close that program, or open and close the file "
            "with DuckDB."
        )
    with reading(path):
        connection.execute(f"ATTACH {location} AS {alias} (TYPE duckdb, READ_ONLY)")
    try:
        with reading(path):
            return alias, _checked_mark(connection, alias, path)
    except TraceFileError:
        connection.execute(f"DETACH {alias}")
        raise


def _location(path: Path, never: str) -> str:
    """DuckDB would take a path with one of the characters in `never` for that of another file."""
    if found := set(never).intersection((whole := path.absolute()).as_posix()):
        raise TraceFileError(
            f"DuckDB can't use a path that holds {min(found)}, as in {path.parent}. Rename it, or use .jsonl."
        )
    return quote(whole)


def _checked_mark(connection: Connection, alias: str, path: Path) -> str:
    tables = connection.execute(f"EXECUTE spans_table('{alias}')").fetchall()
    mark, definition = tables[0] if tables else (None, "")
    check_format(mark, path)
    # Comparing the whole definition also rules out generated columns, which would run the file's own SQL.
    if re.sub(r'"| USING COMPRESSION \w+', "", definition) != _DEFINITION:
        raise TraceFileError(f"{path} is damaged: its spans table has other columns than its format defines.")
    return str(mark)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in an error from DuckDB."""
    try:
        yield
    except (MemoryError, duckdb.OutOfMemoryException):
        raise TraceFileError(f"{path} holds more than fits in memory.") from None
    except (duckdb.Error, UnicodeError) as error:
        reason = str(error).splitlines()[0]
        if "not a valid DuckDB" in reason:
            raise TraceFileError(
                f"{path} is not a Spanreel trace file, or its start is cut or damaged."
            ) from None
        if "Could not set lock" in reason or "File is already open" in str(error):  # the second on Windows
            raise BusyFile(f"{path} is open for writing in another program. {reason}") from None
        if "Unique file handle conflict" in reason:
            raise BusyFile(f"{path} is open in another DuckDB connection of this program.") from None
        if "Cannot open file" in reason:
            raise TraceFileError(f"{path} can't be opened. {reason}") from None
        raise TraceFileError(f"{path} is cut or damaged. {reason}") from None


@contextmanager
def attached(connection: Connection, path: Path) -> Iterator[str]:
    """Yields the qualified name of a trace file's table."""
    alias, _ = attach(connection, path)
    try:
        yield f"{alias}.main.spans"
    finally:
        connection.execute(f"DETACH {alias}")


def lines_sql(paths: Sequence[Path], *, skip_torn: bool) -> str:
    """A relation with LINE_COLUMNS over JSON Lines files. Headers and torn lines give rows of NULL."""
    files = ", ".join(quote(re.sub(r"[*?\[]", r"[\g<0>]", str(path.absolute()))) for path in paths)
    columns = ", ".join(f"{column}: '{kind}'" for column, kind in LINE_COLUMNS.items())
    # DuckDB allocates twice this size up front.
    longest = max(_USUAL_SPAN_BYTES, *(max(map(len, raw_lines(path)), default=0) for path in paths))
    return (
        f"read_json([{files}], format = 'newline_delimited', columns = {{{columns}}}, "
        "hive_partitioning = false, compression = 'uncompressed', "
        f"ignore_errors = {skip_torn}, maximum_object_size = {longest})"
    )


def write_table(connection: Connection, path: Path, rows: str, size_hint: int = 0) -> int:
    """Adds the query `rows` (COLUMNS) to the draft at `path`, which no one else has open and may be new.

    Of two rows for one span the fuller is kept. `size_hint` is roughly the bytes of the rows as text.
    Returns how many rows the query gave.
    """
    alias, is_new = f"draft_{new_id()}", not path.exists()
    table = f"{alias}.main.spans"
    # Small blocks make a short recording a tenth of the size. Older DuckDB releases read this version.
    block_size = 16384 if size_hint < _SMALL_FILE_BYTES else 262144
    layout = f", BLOCK_SIZE {block_size}, STORAGE_VERSION 'v1.4.0'" if is_new else ""
    location = _location(path, never="?\\")
    connection.execute(f"ATTACH {location} AS {alias} (TYPE duckdb, RECOVERY_MODE no_wal_writes{layout})")
    try:
        last_old = -1
        if is_new:
            connection.execute(
                f"CREATE TABLE {table} ({_NEW_COLUMNS}); COMMENT ON TABLE {table} IS '{FORMAT_MARK}'"
            )
        else:
            # Joining a large file's row groups would load them all.
            is_small = path.stat().st_size < _VACUUMED_FILE_BYTES
            connection.execute(f"SET max_vacuum_tasks = {100 if is_small else 0}")
            [(last_old,)] = connection.execute(f"SELECT coalesce(max(rowid), -1) FROM {table}").fetchall()
        # Neighbours share most of their text, so this order is what makes a long chat compress.
        [(added,)] = connection.execute(
            f"INSERT INTO {table} SELECT {', '.join(COLUMNS)} FROM ({rows}) ORDER BY trace_id, start_ns"
        ).fetchall()
        summary = f"SELECT count(DISTINCT span_id), bool_or({NAMES_A_TIER}) FROM {table}"
        [(distinct, has_tiers)] = _filtered(connection, f"{summary} WHERE rowid > {last_old}")
        if has_tiers:
            connection.execute(f"COMMENT ON TABLE {table} IS '{TIERS_MARK}'")
        if not is_new or distinct != added:
            _drop_repeats(connection, table, added)
        connection.execute(f"CHECKPOINT {alias}")  # DETACH would swallow a failure to write
        return int(added)
    finally:
        with suppress(duckdb.Error):
            connection.execute(f"DETACH {alias}")


def _drop_repeats(connection: Connection, table: str, added: int) -> None:
    connection.execute(
        f"""DELETE FROM {table} WHERE rowid IN (
            SELECT rowid FROM {table}
            WHERE span_id IN (SELECT span_id FROM {table} ORDER BY rowid DESC LIMIT {added})
            QUALIFY row_number() OVER (
                PARTITION BY trace_id, span_id
                ORDER BY {FULLEST_FIRST}, strlen(concat(attributes, events, resource)) DESC, rowid DESC
            ) > 1)"""
    )


def read_through(connection: Connection, table: str, path: Path) -> int:
    """Counts the rows of an attached file. It reads every value, and so finds any damaged block."""
    with reading(path):
        return int(connection.execute(f"SELECT count(hash(*COLUMNS(*))) FROM {table}").fetchall()[0][0])


def check_passive(connection: Connection, table: str, path: Path) -> None:
    """Raises if adding rows to an attached file would run SQL of the file's own."""
    where = f"database_name = '{table.partition('.')[0]}'"
    queries = (f"SELECT 1 FROM duckdb_{kind}() WHERE {where}" for kind in ("triggers", "indexes"))
    if connection.execute(" UNION ALL ".join(queries)).fetchall():
        raise TraceFileError(f"{path} holds a trigger or an index, so Spanreel adds nothing to it.")


def reason_of(error: Exception) -> str:
    """In one line. DuckDB passes an error of s3fs on as a traceback."""
    lines = (line for line in str(error).splitlines() if line[:1].strip())
    return next((line for line in lines if "Traceback (most recent" not in line), type(error).__name__)
