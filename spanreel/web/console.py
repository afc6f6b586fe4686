"""The SQL console. It runs in a process of its own, which is ended when a query takes too long."""

import multiprocessing
import signal
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing.pool import Pool
from typing import Any

import duckdb

from spanreel_analytics.selects import is_one_select
from spanreel_analytics.traces import QueryError, Traces
from spanreel_exporter.database import Connection
from spanreel_exporter.lake import open_lake

MAX_ROWS = 1000
MAX_CELL_CHARACTERS = 2000
_OPENING_SECONDS = 600


@dataclass
class Result:
    columns: list[str]
    is_numeric: list[bool]
    rows: list[tuple[str | None, ...]]
    is_cut: bool
    duration_ms: float


class Console:
    def __init__(self, seconds: float = 10) -> None:
        self.seconds = seconds
        self._pool: Pool | None = None
        self._lock = threading.Lock()

    def run(self, sql: str, sources: Sequence[str], state: object) -> Result:
        """The sources are mounted again when `state` differs from the last one."""
        mount = tuple(sources), hash(repr(state))
        with self._lock:
            if self._pool is None:  # Ctrl-C is for the server, which then ends the pool
                ignore_interrupt = signal.SIGINT, signal.SIG_IGN
                self._pool = multiprocessing.get_context("spawn").Pool(1, signal.signal, ignore_interrupt)
            try:
                self._pool.apply_async(_open, mount).get(_OPENING_SECONDS)
                return self._pool.apply_async(_run, (sql, *mount)).get(self.seconds)
            except multiprocessing.TimeoutError:
                self.close()
                raise QueryError(
                    f"The query was stopped after {self.seconds:g} seconds. `spanreel sql` has no time limit."
                ) from None

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.terminate()


@lru_cache(maxsize=1)
def _confined(sources: tuple[str, ...], state: int) -> Connection:
    traces = Traces(sources)
    traces.load_prices()
    connection = traces.connection
    parquet = [str(path.absolute()) for path in traces.mounted.files if path.suffix == ".parquet"]
    for lake in map(open_lake, traces.mounted.lakes):
        parquet += [f"{lake.root}/{name}" for name in lake.parts()]
    connection.execute("SET allowed_paths = ?", [parquet])
    connection.execute(
        """SET temp_directory = ''; SET memory_limit = '2GB'; SET autoload_known_extensions = false;
        SET enable_external_access = false; SET lock_configuration = true"""
    )
    return connection


def _open(*mount: Any) -> None:
    _confined(*mount)


def _run(sql: str, *mount: Any) -> Result:
    connection, started = _confined(*mount), time.perf_counter()
    try:
        if not is_one_select(connection, sql):
            raise QueryError("The console is read-only. It runs one SELECT, DESCRIBE or SUMMARIZE at a time.")
        found = connection.sql(sql)
        cells = ", ".join(
            f"left(#{number}::VARCHAR, {MAX_CELL_CHARACTERS + 1})"
            for number in range(1, len(found.columns) + 1)
        )
        rows = found.limit(MAX_ROWS + 1).project(cells).fetchall()
    except duckdb.Error as error:
        raise QueryError(str(error)) from None
    is_numeric = [kind.id.endswith(("int", "integer", "float", "double", "decimal")) for kind in found.types]
    elapsed_ms = (time.perf_counter() - started) * 1000
    return Result(found.columns, is_numeric, rows[:MAX_ROWS], len(rows) > MAX_ROWS, elapsed_ms)
