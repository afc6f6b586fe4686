"""The series behind the dashboards' charts. Their tables are the reports of the command line."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import Any

from spanreel.web import charts
from spanreel_analytics.cost import cost_report
from spanreel_analytics.rows import Engine
from spanreel_analytics.selection import GROUPS, Window

_LIVE = "NOT replayed AND fault IS NULL"
_BUCKET_RATIO = 10**0.1
_OTHERS = "Others"


def name_of(group: Any) -> str:
    return "(none)" if group is None else str(group)


def colours_of(groups: Sequence[Any]) -> dict[str, str]:
    """The leading groups have a colour each, and the rest share the last."""
    names = sorted(name_of(group) for group in groups[: len(charts.PALETTE) - 1])
    return dict(zip(names, charts.PALETTE, strict=False)) | {_OTHERS: charts.PALETTE[-1]}


def cost_chart(engine: Engine, by: str, window: Window, colours: dict[str, str]) -> charts.Chart | None:
    [(length,)] = engine.query(f"SELECT max(started_at) - min(started_at) FROM llm_calls WHERE {window.sql}")
    days = length.days if length else 0
    period, hours = ("hour", 1) if days < 3 else ("day", 24) if days < 120 else ("week", 168)
    series: dict[str, dict[datetime, float]] = {name: defaultdict(float) for name in colours}
    for row in cost_report(engine, [period, by], window).rows.dicts():
        if row["cost_usd"]:
            moment = row[period] if period == "hour" else datetime.combine(row[period], time())
            series.get(name_of(row[by]), series[_OTHERS])[moment] += row["cost_usd"]
    series = {name: costs for name, costs in series.items() if costs}
    return charts.cost_over_time(series, timedelta(hours=hours), colours) if series else None


def latency_chart(engine: Engine, by: str, window: Window, colours: dict[str, str]) -> charts.Chart | None:
    buckets = engine.query(
        f"""SELECT {GROUPS[by]}, floor(log({_BUCKET_RATIO}, greatest(duration_ms, 0.1)))::INTEGER, count(*)
        FROM llm_calls
        WHERE {_LIVE} AND NOT failed AND coalesce(complete, true) AND duration_ms > 0 AND {window.sql}
        GROUP BY ALL"""
    )
    series: dict[str, Counter[int]] = {name: Counter() for name in colours}
    for group, bucket, calls in buckets:
        series.get(name_of(group), series[_OTHERS])[bucket] += calls
    series = {name: calls for name, calls in series.items() if calls}
    return charts.latency_distribution(series, _BUCKET_RATIO, colours) if series else None


def midpoint(engine: Engine, window: Window) -> datetime | None:
    """The time that has half of the live calls on each side, in UTC."""
    query = f"SELECT date_trunc('second', median(started_at)) FROM llm_calls WHERE {_LIVE} AND {window.sql}"
    found: datetime | None = engine.query(query)[0][0]
    return found
