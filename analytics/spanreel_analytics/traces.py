"""A DuckDB connection with Spanreel's views."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import duckdb

from spanreel_analytics.pricing import price_tables, priced_sql, values_sql
from spanreel_analytics.rows import Engine, Model, Rows, sql_file
from spanreel_exporter.database import Connection, new_connection
from spanreel_exporter.listing import Source, has_traces
from spanreel_exporter.sources import mount
from spanreel_exporter.tracefile import write_spans
from spanreel_instrumentation.errors import SpanreelError, logger
from spanreel_instrumentation.ids import new_id
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.prices import PriceBook, Prices
from spanreel_instrumentation.span import Span

Parameters = Sequence[Any] | Mapping[str, Any] | None

VIEWS = ("llm_calls", "tool_calls", "http_calls", "messages", "runs", "evaluations")
HELPER_VIEWS = ("failed_runs", "prices", "estimates")
MODELS = """SELECT first(provider), first(request_model), first(response_model), first(service_tier)
FROM (
    SELECT provider, request_model, response_model, service_tier,
        hash(service_tier, provider, request_model, response_model) AS batch
    FROM stored_spans WHERE category = 'llm'
)
GROUP BY batch ORDER BY 1, 2, 3, 4"""
_FOREIGN = (
    "SELECT 1 FROM stored_spans WHERE source IS NOT NULL AND category IN ('llm', 'tool', 'agent') LIMIT 1"
)
_READ_ERRORS = ("Corrupt database", "IO Error", "Serialization Error", "Invalid Error")


class QueryError(SpanreelError):
    """The engine refused a query. The message is its own."""


class Traces:
    """A snapshot of trace files, and the engine that reports run on.

    Without `payloads` that column is NULL, and without `priced` every cost is, until `load_prices`.
    Views take time to make, so `views` may name just those that will be queried.
    """

    def __init__(
        self,
        paths: Iterable[Source],
        *,
        prices: Prices = None,
        since: datetime | None = None,
        until: datetime | None = None,
        payloads: bool = True,
        priced: bool = True,
        views: Sequence[str] = VIEWS,
    ) -> None:
        self.book = PriceBook(prices if prices is not None else load_options().prices)
        spill = Path(tempfile.gettempdir(), f"spanreel-{new_id()}")  # made only if memory runs short
        self.connection = new_connection(temp_directory=str(spill), python_enable_replacements=False)
        self._statements: dict[str, str] = {}
        self._is_priced = priced
        try:
            self.mounted = mount(self.connection, paths, since=since, until=until, payloads=payloads)
            self.skipped = self.mounted.skipped
            self._create_views(views)
        except BaseException:
            self.connection.close()
            raise

    def _create_views(self, views: Sequence[str]) -> None:
        self.query("SET GLOBAL TimeZone = 'UTC'")
        for name, sql, keep in base_views(self):
            self._define(name, sql, "TABLE" if keep else "VIEW")
        self._define_prices()
        if views:
            self._define("priced_calls", priced_sql())
            self._define_views(*HELPER_VIEWS, *views)

    def _define(self, name: str, sql: str, kind: str = "VIEW") -> None:
        self._statements[name] = f"CREATE OR REPLACE {kind} {name} AS\n{sql}"
        # Checking a view's query here would repeat the work of its first use. Older shells lack the option.
        options = " WITH (defer_binding)" if kind == "VIEW" else ""
        self.query(f"CREATE OR REPLACE {kind} {name}{options} AS\n{sql}")

    def _define_views(self, *names: str) -> None:
        for name in names:
            self._define(name, sql_file(f"views/{name}"))

    def _define_prices(self) -> None:
        for name, sql in price_tables(self.query, self.book, self.models if self._is_priced else []).items():
            self._define(name, sql)

    def load_prices(self) -> None:
        if not self._is_priced:
            self._is_priced = True
            self._define_prices()

    def query(self, sql: str, params: Parameters = None, limit: int | None = None) -> Rows:
        try:
            return query(self.connection, sql, params, limit)
        except QueryError as error:
            if not (str(error).startswith(_READ_ERRORS) and self.mounted.skip_damaged()):
                raise
        return query(self.connection, sql, params, limit)

    @cached_property
    def models(self) -> list[Model]:
        return list(self.query(MODELS))

    def script(self) -> str:
        """What a plain DuckDB shell needs to get the same views, over the files as they are now."""
        return ";\n\n".join(["SET TimeZone = 'UTC'", *self.mounted.script, *self._statements.values()]) + ";"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()


def base_views(engine: Engine) -> Iterator[tuple[str, str, bool]]:
    """The name and query of each view up to `llm_usage`, and whether its rows are worth keeping."""
    yield "spans", sql_file("views/spans"), False
    if engine.query(_FOREIGN):
        yield "duplicate_calls", sql_file("views/duplicate_calls"), True
        yield "outer_agents", sql_file("views/outer_agents"), True
        yield "counted_spans", sql_file("views/counted_spans"), False
    else:
        yield "duplicate_calls", values_sql({"trace_id": "VARCHAR", "span_id": "VARCHAR"}, []), False
        yield "counted_spans", "SELECT * FROM spans", False
    yield "llm_usage", sql_file("views/llm_usage"), False


def default_paths() -> list[Path]:
    """The configured `traces` and `dir`, if they exist."""
    options = load_options()
    return [path for path in (options.traces, options.dir) if has_traces(path)]


def connect(*paths: Source, prices: Prices = None) -> Connection:
    """A DuckDB connection with the views, over files, globs, folders and lakes. Damaged files are logged."""
    traces = Traces(paths or default_paths(), prices=prices)
    for skipped in traces.skipped:
        logger.warning("Skipped: %s", skipped.reason)
    return traces.connection


def connect_spans(spans: Sequence[Span], prices: Prices = None, *, priced: bool = True) -> Connection:
    """The views over spans in memory."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spans.jsonl")
        write_spans(path, spans)
        return Traces([path], prices=prices, priced=priced).connection


def query(connection: Connection, sql: str, params: Parameters = None, limit: int | None = None) -> Rows:
    """The rows of the last statement, which is the one that takes `params`."""
    try:
        result = connection.execute(sql, params)
        if result is None:
            raise QueryError("The query is empty.")
        columns = [column[0] for column in result.description or ()]
        return Rows(columns, result.fetchall() if limit is None else result.fetchmany(limit))
    except duckdb.Error as error:
        raise QueryError(str(error)) from None
