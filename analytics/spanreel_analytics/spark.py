"""The views and reports on Spark, over a lake. Spark reads the files; only results come back."""

import os
import re
import socket
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Self
from urllib.parse import urlsplit

from spanreel_analytics.pricing import price_tables, priced_sql, values_sql
from spanreel_analytics.rows import Model, Rows, sql_file
from spanreel_analytics.traces import HELPER_VIEWS, MODELS, QueryError, base_views
from spanreel_analytics.translation import to_spark
from spanreel_exporter.database import new_connection
from spanreel_exporter.lake import is_lake, lake_sql, open_lake, tier_sql_for
from spanreel_exporter.listing import Source
from spanreel_exporter.schema import COLUMNS
from spanreel_exporter.sources import Skipped, superseded_sql
from spanreel_instrumentation.dates import parse_time, to_ns
from spanreel_instrumentation.errors import SpanreelError, TraceFileError, needs_extra
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.prices import PriceBook, Prices

VIEWS = ("llm_calls", "tool_calls", "http_calls", "runs")
_TYPES = {"VARCHAR": "STRING", "JSON": "STRING", "VARCHAR[]": "ARRAY<STRING>"}
_PORTS = {"spark": 7077, "sc": 15002}
_LATEST_NS = 2**63 - 1
_BROADCAST_GUESSED = "spark.sql.autoBroadcastJoinThreshold"
_BROADCAST_MEASURED = "spark.sql.adaptive.autoBroadcastJoinThreshold"


class SparkTraces:
    """Answers DuckDB's SQL, as `Traces` does. `master` is a master's URL or a Spark Connect URL."""

    def __init__(
        self,
        lakes: Iterable[Source],
        master: str | None = None,
        *,
        prices: Prices = None,
        since: datetime | None = None,
        until: datetime | None = None,
        payloads: bool = True,
    ) -> None:
        self.book = PriceBook(prices if prices is not None else load_options().prices)
        self.skipped: list[Skipped] = []
        first_ns = max(0, min(to_ns(since), _LATEST_NS)) if since else 0
        last_ns = max(-1, min(to_ns(until) - 1, _LATEST_NS)) if until else _LATEST_NS
        files = sorted({file for lake in lakes for file in _files(lake, first_ns, last_ns)})
        self.session = _new_session(master)
        with _errors():
            self._mount(files, f"start_ns BETWEEN {first_ns} AND {last_ns}", payloads)
            self._create_views()

    def _mount(self, files: list[str], condition: str, payloads: bool) -> None:
        if not files:
            types = {**COLUMNS, "file": "VARCHAR", "service_tier": "VARCHAR"}
            self._define("stored_spans", values_sql(types, []).replace("JSON", "TEXT"))
            return
        schema = ", ".join(f"{name} {_TYPES.get(kind, kind)}" for name, kind in COLUMNS.items())
        found = self.session.read.schema(schema).parquet(*files).where(condition)
        place = "_metadata.file_path AS file", "_metadata.row_index AS row_key"
        columns = (name if payloads or name != "payloads" else "string(NULL) AS payloads" for name in COLUMNS)
        found.selectExpr(*columns, *place).createOrReplaceTempView("found")
        self._define("superseded_spans", superseded_sql("found"), keep=True)
        rows = "found ANTI JOIN superseded_spans USING (file, row_key)"
        if not self.query("SELECT 1 FROM superseded_spans LIMIT 1"):
            rows = "found"
        self._define("stored_spans", f"SELECT {', '.join(COLUMNS)}, file, {tier_sql_for(files)} FROM {rows}")

    def _create_views(self) -> None:
        self.models: list[Model] = list(self.query(MODELS))
        for name, sql, keep in base_views(self):
            self._define(name, sql, keep)
        for name, sql in price_tables(self.query, self.book, self.models).items():
            self._define(name, sql)
        self._define("priced_calls", priced_sql())
        for name in (*HELPER_VIEWS, *VIEWS):
            self._define(name, sql_file(f"views/{name}"))

    def _allow_large_recursion(self) -> None:
        """Spark stops one at a million rows, and guesses that it is small enough to broadcast."""
        settings = self.session.conf
        settings.set("spark.sql.cteRecursionRowLimit", "-1")
        settings.set(
            _BROADCAST_MEASURED, settings.get(_BROADCAST_MEASURED, None) or settings.get(_BROADCAST_GUESSED)
        )
        settings.set(_BROADCAST_GUESSED, "-1")

    def _define(self, name: str, sql: str, keep: bool = False) -> None:
        """With `keep` the rows are computed once, and stay on the workers."""
        if is_recursive := "WITH RECURSIVE" in sql:
            self._allow_large_recursion()
        frame = self.session.sql(*to_spark(sql))
        if keep:  # Spark never finds a recursive query in its cache again
            frame = frame.localCheckpoint() if is_recursive else frame.cache()
        frame.createOrReplaceTempView(name)

    def query(self, sql: str, *, limit: int | None = None) -> Rows:
        with _errors():
            *_, frame = map(self.session.sql, to_spark(sql))
            names = frame.columns
            # PySpark would turn a time into the machine's zone.
            frame = frame.toDF(*(f"c{number}" for number in range(len(names))))
            frame = frame.select(
                [
                    frame[name].cast("timestamp_ntz") if kind == "timestamp" else name
                    for name, kind in frame.dtypes
                ]
            )
            return Rows(names, map(tuple, (frame if limit is None else frame.limit(limit)).collect()))

    def script(self) -> str:
        raise SpanreelError("--init is for a DuckDB shell. Leave out --engine spark.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The cluster's application is the process's, and ends with it."""


def _files(url: Source, first_ns: int, last_ns: int) -> list[str]:
    if not is_lake(url):
        raise SpanreelError(f"Spark reads a lake, and {url} is not one. Make one with `spanreel push`.")
    lake = open_lake(url)
    if names := lake.parts(first_ns, last_ns):
        newest_day = parse_time(names[-1].removeprefix("date=")[:10])
        with new_connection() as connection:  # which refuses a format that is too new
            lake_sql(connection, url, newest_day, parse_time(newest_day.date(), end_of_day=True))
    elif not lake.parts():
        raise TraceFileError(f"The lake {lake.url} holds no traces.")
    root = re.sub("^s3://", "s3a://", lake.root) if "://" in lake.root else f"file:///{lake.root.lstrip('/')}"
    return [re.sub(r"[*?\[\]{}]", r"\\\g<0>", f"{root}/{name}") for name in names]


def _new_session(master: str | None) -> Any:
    """Each has views of its own, so that the two sides of a comparison don't meet."""
    master = master or os.environ.get("SPARK_REMOTE")
    if master:
        _check_reachable(master)
    warnings.filterwarnings("ignore", module=r"pyspark\.")  # about pandas, which is not used
    with needs_extra("spark"):
        from pyspark.logger import PySparkLogger
        from pyspark.sql import SparkSession
    # It would print each error again, with Java's stack.
    PySparkLogger.getLogger("SQLQueryContextLogger").disabled = True
    try:
        if master and master.startswith("sc://"):
            session = SparkSession.builder.remote(master).create()
        else:
            builder = SparkSession.builder.appName("spanreel").config("spark.log.level", "OFF")
            builder.config("spark.ui.showConsoleProgress", sys.stderr.isatty())
            with _children_print_to_stderr():
                session = (builder.master(master) if master else builder).getOrCreate().newSession()
        session.conf.set("spark.sql.session.timeZone", "UTC")
    except Exception as error:
        hint = " Is Java 17 or later installed?" * ("JAVA_GATEWAY" in str(error))
        raise SpanreelError(f"Can't start Spark: {_reason(error)}{hint}") from None
    return session


@contextmanager
def _children_print_to_stderr() -> Iterator[None]:
    """Java prints its own warnings to standard output, where they would spoil a report in JSON or CSV."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _check_reachable(master: str) -> None:
    """Spark itself would go on trying for minutes."""
    url = urlsplit(master)
    if url.scheme in _PORTS and "," not in url.netloc:
        try:
            socket.create_connection((url.hostname, url.port or _PORTS[url.scheme]), timeout=10).close()
        except (OSError, ValueError) as error:
            raise SpanreelError(f"Can't reach Spark at {url.scheme}://{url.netloc}: {error}") from None


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except SpanreelError:
        raise
    except Exception as error:  # PySpark, Py4J and gRPC share no base class
        raise QueryError(_reason(error)) from None


def _reason(error: Exception) -> str:
    """Without the query plan and Java's stack."""
    cause = getattr(error, "java_exception", None)
    return re.split(r";\n|\n\s+at |\n\nJVM stacktrace", cause.toString() if cause else str(error))[0].strip()
