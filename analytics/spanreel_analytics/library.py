"""Looks at recordings: what there is, whether it is intact, and what replay has saved."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from spanreel_analytics.rows import Engine, Rows, sql_file
from spanreel_analytics.traces import Traces
from spanreel_analytics.tree import Node, span_tree
from spanreel_exporter.extract import is_an_extracts_session
from spanreel_exporter.files import LOCAL_STORE
from spanreel_exporter.listing import Source, has_traces
from spanreel_exporter.mending import mended
from spanreel_exporter.recordings import find_recording, name_of, recording_path
from spanreel_exporter.schema import COLUMNS, LINE_COLUMNS, quote, rows_sql
from spanreel_exporter.tracefile import SPAN_COLUMNS, read_mended, read_rows, span_from_row
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dates import from_ns
from spanreel_instrumentation.errors import SpanreelError, TraceFileError, did_you_mean, logger
from spanreel_instrumentation.ids import spellings
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import Span, payload_digest, run_digest
from spanreel_instrumentation.timing import now_s


@dataclass
class Totals:
    llm_calls: int
    tool_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    unpriced_calls: int
    duration_ms: float

    @property
    def tokens(self) -> int | None:
        known = [count for count in (self.input_tokens, self.output_tokens) if count is not None]
        return sum(known) if known else None

    @classmethod
    def of(cls, roots: Sequence[Node]) -> "Totals":
        nodes = [node for root in roots for node in root.walk() if not node.is_duplicate]
        names = ("input_tokens", "output_tokens", "cost_usd")
        sums = Rows(names, (tuple(getattr(root, name) for name in names) for root in roots))
        return cls(
            sum(root.llm_calls for root in roots),
            sum(node.kind == "tool" for node in nodes),
            sums.total("input_tokens"),
            sums.total("output_tokens"),
            sums.total("cost_usd"),
            sum(root.unpriced_calls for root in roots),
            sum(root.span.duration_ms for root in roots),
        )


@dataclass
class Recording:
    name: str
    path: Path
    digest: str
    recorded_at: datetime | None
    expired: bool
    totals: Totals


def describe(path: Path, options: Options) -> Recording:
    spans = _outline(path)
    recorded_at = _recorded_at(spans)
    totals = Totals.of(span_tree(spans, options.prices))
    return Recording(
        name_of(path, options), path, run_digest(spans), recorded_at, _is_old(recorded_at, options), totals
    )


def is_expired(path: Path, options: Options) -> bool:
    return _is_old(_recorded_at(_outline(path)), options)


def _outline(path: Path) -> list[Span]:
    """The spans, without reading payloads where the format allows."""
    if path.suffix == ".jsonl":
        return read_mended(path)
    rows = read_rows(path, SPAN_COLUMNS.replace("payloads", "NULL"))
    return [mended(span_from_row(row, path)) for row in rows]


def _recorded_at(spans: Sequence[Span]) -> datetime | None:
    return from_ns(min(span.start_ns for span in spans)) if spans else None


def _is_old(recorded_at: datetime | None, options: Options) -> bool:
    return bool(options.ttl and recorded_at and now_s() - recorded_at.timestamp() > options.ttl)


def load_run(name: str, options: Options, stores: Sequence[Source] = ()) -> list[Span]:
    """A recording by name, path or digest, or else a run in `stores` by a prefix of its id or digest."""
    if not stores and (path := recording_path(name, options)).exists():
        return read_mended(path)
    if re.fullmatch(r"[0-9a-f]{6,64}", spellings(name)[1]):
        usual = [path for path in (options.traces, options.dir, LOCAL_STORE / "unsaved") if has_traces(path)]
        with Traces(stores or usual) as traces:
            spans = run_spans(traces, name)
        for skipped in traces.skipped:  # it may hold a part of the run
            logger.warning("Skipped: %s", skipped.reason)
        if spans:
            return spans
    if stores:
        raise SpanreelError(
            f"No run in {', '.join(map(str, stores))} has an id or digest that starts with {name!r}."
        )
    return read_mended(find_recording(name, options))


def run_spans(traces: Traces, prefix: str) -> list[Span]:
    """The run whose id, trace id or digest starts with `prefix`, in start order. Empty if there is none."""
    matches = traces.query(
        """SELECT run_id FROM spans
        WHERE starts_with(run_id, $1) OR starts_with(run_id, $2) OR starts_with(trace_id, $2)
        UNION SELECT min(run_id) FROM runs WHERE starts_with(digest, $2) GROUP BY digest""",
        spellings(prefix.lower()),
    )
    if len(matches) > 1:
        raise SpanreelError(
            f"{len(matches)} runs have an id or digest that starts with {prefix}. Give more of it."
        )
    select = f"SELECT {SPAN_COLUMNS} FROM spans WHERE run_id = ? ORDER BY start_ns"
    return [mended(span_from_row(row)) for match in matches for row in traces.query(select, match)]


@dataclass
class Verification:
    digest: str
    checked_calls: int = 0
    unchecked_calls: int = 0
    """Those stored without payloads or without a digest."""
    problems: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        if self.problems:
            return "altered"
        if not self.checked_calls:
            return "unchecked"
        return "partly checked" if self.unchecked_calls else "intact"


def verify(path: Path) -> Verification:
    """Computes each call's digest and each run's again. It finds edits, not a forger who updates both."""
    spans = read_mended(path)
    result = Verification(run_digest(spans))
    for span in spans:
        stored = span.attributes.get(attr.DIGEST)
        if stored and stored == payload_digest(span.attributes):
            result.checked_calls += 1
        elif stored and not attr.PAYLOADS.isdisjoint(span.attributes):
            step = span.attributes.get(attr.STEP)
            where = f"span {span.span_id}" if step is None else f"step {step}"
            result.problems.append(f"the request or reply of {where} ({span.name}) was altered")
        elif stored or span.category in ("llm", "tool"):
            result.unchecked_calls += 1
    runs: dict[str, list[Span]] = {}
    for span in spans:
        runs.setdefault(span.run_id, []).append(span)
    for span in spans:
        if span.attributes.get(attr.RUN_DIGEST) not in (None, result.digest, *_own_digests(span, runs)):
            result.problems.append(f"calls of {span.name} were added, removed or replaced")
    if path.suffix == ".duckdb" and (rows := _rows_at_odds(path)):
        result.problems.append(f"the columns of {rows} span(s) disagree with their attributes")
    return result


def _own_digests(span: Span, runs: dict[str, list[Span]]) -> Iterable[str]:
    """A file may hold several runs, and the rest of a trace beside one service's session or extract."""
    if attr.RUN_DIGEST not in span.attributes:
        return []
    run, service = runs[span.run_id], span.resource.get(attr.SERVICE_NAME)
    is_extract = is_an_extracts_session(span)

    def is_own(each: Span) -> bool:
        was_in_the_session = attr.RUN_ID in each.attributes and not is_extract
        return was_in_the_session or each.resource.get(attr.SERVICE_NAME) == service

    return map(run_digest, (run, filter(is_own, run)))


def _rows_at_odds(path: Path) -> int:
    """Reports read the typed columns, which are copies of attributes."""
    from spanreel_exporter.database import attached, reading, shared_connection

    copies = ", ".join(["span_id", *(name for name in COLUMNS if name not in LINE_COLUMNS)])
    with shared_connection() as connection, attached(connection, path) as table, reading(path):
        derived = rows_sql(f"(SELECT {SPAN_COLUMNS} FROM {table})")
        return len(
            connection.execute(
                f"SELECT {copies} FROM {table} EXCEPT SELECT {copies} FROM ({derived})"
            ).fetchall()
        )


def stats_sql(names: Iterable[str] = ()) -> str:
    listed = ", ".join(map(quote, names))
    return sql_file("reports/stats", condition=f"recording IN ({listed})" if listed else "true")


def replay_stats(traces: Engine, name: str | None, options: Options) -> Rows:
    """One row for each recording's name, or for the one that `name` is, as a name, path or digest."""
    if name is None:
        return traces.query(stats_sql())
    if rows := traces.query(stats_sql([name])):
        return rows
    try:
        path = find_recording(name, options)
    except TraceFileError:
        known = [
            found for (found,) in traces.query("SELECT DISTINCT recording FROM spans WHERE recording <> ''")
        ]
        raise SpanreelError(f"No session named {name!r} has run here.{did_you_mean(name, known)}") from None
    stored = {span.attributes.get(attr.RECORDING) for span in _outline(path)}
    return traces.query(stats_sql([name_of(path, options), *filter(None, stored)]))
