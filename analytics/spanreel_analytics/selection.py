"""Which calls a report covers, and how it groups them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from spanreel_analytics.rows import Engine, Rows, sql_file
from spanreel_exporter.schema import quote
from spanreel_instrumentation.attributes import TIER
from spanreel_instrumentation.dates import parse_time
from spanreel_instrumentation.errors import SpanreelError, did_you_mean

_PERIODS = {
    "hour": "date_trunc('hour', started_at)",
    "day": "CAST(started_at AS DATE)",
    "week": "CAST(date_trunc('week', started_at) AS DATE)",
    "month": "CAST(date_trunc('month', started_at) AS DATE)",
}
_LONGEST_RUN = timedelta(days=1)
_COLUMNS = ("model", "request_model", "provider", "operation", "recording", "agent", "service", "file")
GROUPS = {**{column: column for column in _COLUMNS}, "run": "run_id", **_PERIODS}


@dataclass(frozen=True)
class Window:
    """From `since`, and before `until`."""

    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def parse(cls, since: str | None, until: str | None) -> "Window":
        """A day given as `until` is included."""
        start = parse_time(since) if since else None
        end = parse_time(until, end_of_day=True) if until else None
        if start and end and start >= end:
            raise SpanreelError(f"The time window is empty: {since} is not before {until}.")
        return cls(start, end)

    def split(self, at: str) -> tuple["Window", "Window"]:
        moment = parse_time(at)
        if (self.since and moment <= self.since) or (self.until and moment >= self.until):
            raise SpanreelError(f"The split at {at} is outside the time window.")
        return Window(self.since, moment), Window(moment, self.until)

    def widened(self) -> "Window":
        """So that it holds the whole of a run that crosses an edge."""
        with suppress(OverflowError):  # at the calendar's end
            return Window(self.since and self.since - _LONGEST_RUN, self.until and self.until + _LONGEST_RUN)
        return ALL_TIME

    def to_read(self, by: Sequence[str]) -> "Window":
        """An attribute or an agent may be named only on a span that began before the call."""
        return self.widened() if any(name == "agent" or name not in GROUPS for name in by) else self

    @property
    def sql(self) -> str:
        bounds = [
            f"started_at {sign} TIMESTAMP '{moment.astimezone(UTC).replace(tzinfo=None)}'"
            for sign, moment in ((">=", self.since), ("<", self.until))
            if moment
        ]
        return " AND ".join(bounds) or "true"


ALL_TIME = Window()


def grouping(by: Sequence[str], calls: str = "llm_calls") -> tuple[list[str], str]:
    """An expression for each name in `by`, and the relation that they are read from."""
    expressions = []
    for number, name in enumerate(by, start=1):
        expressions.append(GROUPS.get(name, f"attribute_{number}"))
        if name not in GROUPS:
            path = quote(f"$.{json.dumps(name, ensure_ascii=False)}")
            calls = (
                f"(\n{sql_file('reports/with_attribute', calls=calls, path=path, name=expressions[-1])}\n)"
            )
    return expressions, calls


def attempts(by: Sequence[str], window: Window) -> str:
    """The calls for a report with error rates, which need a model's failures beside its successes."""
    return (
        f"(\n{sql_file('reports/with_usual_model', window=window.sql)}\n)" if "model" in by else "llm_calls"
    )


def group_keys(by: Sequence[str]) -> list[str]:
    """For each name in `by`, its part of a SELECT list."""
    named = zip(by, grouping(by)[0], strict=True)
    return [f"{sql} AS {name}" if name in _PERIODS else sql for name, sql in named]


def grouped_sql(report: str, by: Sequence[str], window: Window, order: str, calls: str, **slots: str) -> str:
    """A report that has one row for each group: in time order for periods, or else by `order`."""
    expressions, calls = grouping(by, calls)
    positions = [str(number) for number in range(1, len(by) + 1)]
    return sql_file(
        f"reports/{report}",
        keys=", ".join(group_keys(by)),
        names=", ".join(name if name in _PERIODS else sql for name, sql in zip(by, expressions, strict=True)),
        calls=calls,
        window=window.sql,
        positions=", ".join(positions),
        order=", ".join([*(name for name in by if name in _PERIODS), order, *positions]),
        **slots,
    )


def grouped_rows(engine: Engine, sql: str, by: Sequence[str]) -> Rows:
    rows = engine.query(sql)
    rows.columns[: len(by)] = by
    for index, name in enumerate(by):
        if name not in GROUPS and rows and all(row[index] is None for row in rows):
            raise unknown_group(name)
    return rows


def unknown_group(name: str) -> SpanreelError:
    if name in ("tier", "service_tier"):  # no group of its own, as a user's attribute may have that name
        return SpanreelError(f"No call has the attribute {name!r}. The provider's tier is {TIER}.")
    hint = did_you_mean(name, GROUPS) or f" Group by an attribute or by {', '.join(GROUPS)}."
    return SpanreelError(f"No call has the attribute {name!r}.{hint}")
