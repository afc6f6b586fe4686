"""The traces that the app shows, mounted again whenever their files change."""

import glob
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path

from spanreel.web.explorer import Waterfall
from spanreel_analytics.traces import Traces
from spanreel_exporter.listing import has_traces
from spanreel_exporter.mending import mended
from spanreel_exporter.store import spool_folder
from spanreel_exporter.tracefile import SPAN_COLUMNS, span_from_row
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.span import Span


class NotFound(SpanreelError):
    """An address names something that is not there, or no longer."""


class Snapshot(Traces):
    def __init__(self, sources: Sequence[str]) -> None:
        super().__init__(sources)
        self.waterfall = lru_cache(maxsize=8)(self._waterfall)
        self.file_of = lru_cache(maxsize=8)(self._file_of)

    @cached_property
    def run_list(self) -> str:
        """The name of a table of runs, made once so that paging and filtering don't add them up again."""
        self.query(
            """CREATE TABLE run_list AS SELECT
                run_id, coalesce(recording, name) AS name, service, models, started_at, duration_ms,
                llm_calls, tool_calls, input_tokens + coalesce(output_tokens, 0) AS tokens, cost_usd,
                unpriced_calls, errors, failed, parent_recording, file
            FROM runs"""
        )
        return "run_list"

    @cached_property
    def files_with_copies(self) -> list[Path]:
        """Those with a span that is shown from another file."""
        if not self.query("FROM duckdb_tables() WHERE table_name = 'superseded_spans'"):
            return []
        return [Path(file) for (file,) in self.query("SELECT DISTINCT file FROM superseded_spans ORDER BY 1")]

    def spans(self, run_id: str, *, payloads: bool = True) -> list[Span]:
        columns = SPAN_COLUMNS if payloads else SPAN_COLUMNS.replace("payloads", "NULL")
        rows = self.query(
            f"SELECT {columns} FROM spans WHERE run_id = ? ORDER BY start_ns, span_id", [run_id]
        )
        if not rows:
            raise NotFound("There is no such run. Was it recorded again?")
        return [mended(span_from_row(row)) for row in rows]

    def with_payloads(self, span: Span) -> Span:
        """Its start lets DuckDB skip most of the store."""
        query = f"SELECT {SPAN_COLUMNS} FROM stored_spans WHERE start_ns = ? AND span_id = ? AND trace_id = ?"
        return mended(span_from_row(self.query(query, [span.start_ns, span.span_id, span.trace_id])[0]))

    def holds(self, run_id: str) -> bool:
        return bool(self.query("SELECT 1 FROM spans WHERE run_id = ? LIMIT 1", [run_id]))

    def _file_of(self, run_id: str) -> tuple[Path, int]:
        """The file that has the run's session, or else its first, and how many runs that file has."""
        [(file,)] = self.query(
            "SELECT file FROM spans WHERE run_id = ? ORDER BY category = 'session' DESC, file LIMIT 1",
            [run_id],
        )
        [(runs,)] = self.query("SELECT count(DISTINCT run_id) FROM spans WHERE file = ?", [file])
        return Path(file), runs

    def _waterfall(self, run_id: str) -> Waterfall:
        return Waterfall(self.spans(run_id, payloads=False), load_options().prices)


class Library:
    """`paths` were asked for, and must exist. `usual` ones count from when they appear."""

    def __init__(self, paths: Sequence[str], usual: Sequence[Path]) -> None:
        self._paths, self._usual = list(paths), usual
        self._lock = threading.RLock()
        self._snapshot: Snapshot | None = None
        self._state: object = None

    def sources(self) -> list[str]:
        return [*self._paths, *(str(path) for path in self._usual if has_traces(path))]

    @contextmanager
    def open(self, *, refresh: bool = True) -> Iterator[Snapshot]:
        """One user at a time, as a DuckDB connection needs."""
        with self._lock:
            if refresh or self._snapshot is None:
                sources, prices = self.sources(), load_options().prices
                state = prices, state_of([*sources, str(prices)] if isinstance(prices, Path) else sources)
                if self._snapshot is None or state != self._state:
                    self.close()
                    self._snapshot, self._state = Snapshot(sources), state
            yield self._snapshot

    def close(self) -> None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot:
            snapshot.connection.close()


def state_of(sources: Sequence[str]) -> dict[Path, tuple[int, int]]:
    """Differs once any file has been added, changed or removed."""
    state = {}
    for source in sources:
        path = Path(source).expanduser()
        for match in {path, spool_folder(path), *map(Path, glob.glob(str(path), recursive=True))}:  # noqa: PTH207
            with suppress(OSError):
                for file in match.rglob("*") if match.is_dir() else [match]:
                    with suppress(OSError):
                        state[file] = (stat := file.stat()).st_mtime_ns, stat.st_size
    return state
