"""Where the time goes. Replayed calls and injected faults are left out: their times are not a provider's."""

from collections.abc import Sequence

from spanreel_analytics.rows import Engine, Rows, sql_file
from spanreel_analytics.selection import ALL_TIME, Window, attempts, grouped_rows, grouped_sql


def latency_sql(by: Sequence[str] = ("model",), window: Window = ALL_TIME) -> str:
    return grouped_sql("latency", by, window, "calls DESC", attempts(by, window))


def slowest_sql(window: Window = ALL_TIME, limit: int | None = 5) -> str:
    return sql_file("reports/slowest_calls", window=window.sql, limit=_limit(limit))


def run_split_sql(window: Window = ALL_TIME, limit: int | None = 5) -> str:
    """The longest runs, each split into model time, tool time and the rest."""
    return sql_file("reports/run_split", window=window.sql, limit=_limit(limit))


def latency_report(engine: Engine, by: Sequence[str] = ("model",), window: Window = ALL_TIME) -> Rows:
    return grouped_rows(engine, latency_sql(by, window), by)


def slowest_calls(engine: Engine, window: Window = ALL_TIME, limit: int | None = 5) -> Rows:
    return engine.query(slowest_sql(window, limit))


def _limit(limit: int | None) -> str:
    return f"LIMIT {int(limit)}" if limit else ""
