"""Replays every run that a SQL condition selects, and says what changed."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from spanreel.cohort_changes import are_comparable, other_replies
from spanreel.cohorts import Cohort, Member, Status, Use
from spanreel.scenarios.runs import ROLE
from spanreel_analytics.traces import QueryError, Traces
from spanreel_exporter.extract import extract
from spanreel_exporter.schema import quote
from spanreel_exporter.tracefile import write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError, logger
from spanreel_instrumentation.options import Options, load_options
from spanreel_instrumentation.prices import cost_of
from spanreel_instrumentation.span import Span
from spanreel_instrumentation.wording import plural
from spanreel_replayer.launcher.commands import Command
from spanreel_replayer.launcher.pool import Pool
from spanreel_replayer.launcher.process import Launch, calls_live, check, passing_signals
from spanreel_replayer.launcher.reports import ReplayReport
from spanreel_replayer.launcher.runs import replay_command
from spanreel_replayer.recording import Recording

_VIEWS = ("runs", "llm_calls", "tool_calls", "http_calls", "spans")
_IS_A_JUDGE_OR_A_TRIAL = (
    f"""coalesce(CASE WHEN category = 'session' THEN (attributes ->> '$."{ROLE}"') <> 'run' END, false)"""
)


def replay_cohort(
    sources: Sequence[str],
    where: str | None,
    arguments: Sequence[str],
    flags: Mapping[str, Any] | None = None,
    launch: Launch | None = None,
    *,
    jobs: int | None = None,
    limit: int | None = None,
    service: str | None = None,
    show_payloads: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Cohort:
    """When calls go live, max_cost_usd and max_tokens hold for the whole cohort."""
    flags, launch = dict(flags or {}), replace(launch or Launch(), output="capture")
    options, command = load_options(flags=flags), Command(list(arguments))
    if not arguments:
        raise SpanreelError("A cohort needs the command that makes one run: ... -- COMMAND")
    if options.fork_name or options.mode == "extend":
        raise SpanreelError("A cohort changes no recording, so it can't take fork_name or mode extend.")
    if calls_live(options) and options.max_cost_usd is None and options.max_tokens is None:
        logger.warning(
            "These runs call live with no budget. --max-cost-usd or --max-tokens sets one for them all."
        )
    check(command, launch, options)
    cohort = Cohort(list(sources), where or "true", datetime.now(UTC), launch.sandbox, [])
    with tempfile.TemporaryDirectory(prefix="spanreel-cohort-") as folder:
        paths = _cut_out(cohort, options, limit, service, Path(folder))
        pool = Pool.create(Path(folder, "budget.log"), options) if calls_live(options) else None
        launch = replace(launch, variables={**launch.variables, **(pool.variables if pool else {})})

        def replay_one(run_id: str) -> Member:
            if received or (pool and pool.breach()):
                return Member(run_id, "skipped", "interrupted" if received else "the budget is used up")
            return _replay_member(run_id, paths[run_id], command, flags, launch, options)

        on_progress(0, len(paths))
        with passing_signals() as received, ThreadPoolExecutor(jobs or os.cpu_count()) as workers:
            for member in workers.map(replay_one, paths):
                cohort.members.append(member)
                on_progress(len(cohort.members), len(paths))
    causes = {each.cause for each in cohort.members}
    if len(causes) == 1 and all(each.status == "failed" and not each.report for each in cohort.members):
        raise SpanreelError(*causes)  # none could start, so the options are at fault
    cohort.save(show_payloads)
    return cohort


def _cut_out(
    cohort: Cohort, options: Options, limit: int | None, service: str | None, folder: Path
) -> dict[str, Path]:
    """One recording for each run that matches and made a call, newest first."""
    without_input = 0
    with Traces(cohort.sources, prices=options.prices) as traces:
        cohort.warnings = [f"Skipped: {skipped.reason}" for skipped in traces.skipped]
        cohort.unread_files = len(traces.skipped)
        ids = _select(traces, cohort.where, service)[:limit]
        if not ids:
            place = f"of the service {service!r} " * bool(service) + f"in {', '.join(cohort.sources)}"
            raise SpanreelError(f"No run with a live call {place} matches: {cohort.where}")
        # Read the store once, not once for each run.
        chosen = "FROM stored_spans WHERE coalesce(session_id, trace_id) IN (SELECT unnest($1))"
        traces.connection.execute(f"CREATE TABLE chosen AS {chosen}", [ids])
        traces.connection.execute("CREATE OR REPLACE VIEW stored_spans AS FROM chosen")
        paths = {run_id: folder / f"{number}.jsonl" for number, run_id in enumerate(ids)}
        for run_id, path in paths.items():
            write_spans(path, spans := extract(traces.connection, run_id, service=service))
            without_input += not any(attr.INPUT in span.attributes for span in spans)
    if without_input:
        cohort.warnings.append(
            f"No input is noted in {plural(without_input, 'run')}, so run_input() gave its default. "
            "spanreel.agent(name, input=...) notes one, unless payloads are left out."
        )
    return paths


def _select(traces: Traces, where: str, service: str | None) -> list[str]:
    """The condition is about the first view that has its columns. Earlier replays are left out."""
    refusals, of_service = [], f"service = {quote(service)}" if service else "true"
    for view in _VIEWS:
        try:
            # In a subquery, a column that the view lacks would be taken from the outer query.
            rows = traces.query(
                f"""WITH matching AS (SELECT run_id FROM {view} WHERE (\n{where}\n))
                SELECT run_id FROM spans SEMI JOIN matching USING (run_id) WHERE {of_service}
                GROUP BY run_id HAVING bool_or(category IN ('llm', 'tool', 'http') AND replayed IS NOT TRUE)
                    AND NOT bool_or({_IS_A_JUDGE_OR_A_TRIAL})
                ORDER BY min(start_ns) DESC, run_id"""
            )
        except QueryError as refusal:
            refusals.append(refusal)
        else:
            return [run_id for (run_id,) in rows]
    raise QueryError(f"--where is no condition on one of {', '.join(_VIEWS)}. {refusals[0]}")


def _replay_member(
    run_id: str, path: Path, command: Command, flags: dict[str, Any], launch: Launch, options: Options
) -> Member:
    name = f"run-{run_id[:12]}"
    try:
        report, spans = replay_command(
            str(path), command, flags, launch, again="spanreel record NAME -- COMMAND"
        )
    except SpanreelError as error:
        return Member(run_id, "failed", str(error).replace(str(path), "the recording"))
    report.name, report.recording = name, Path(name)
    for call in report.problems:
        assert call.miss
        call.miss.summary = call.miss.summary.replace(str(path), name)
    recording = Recording(path)
    old = [entry.span for entry in recording.calls if entry.category == "llm"]
    new = [span for span in spans if span.category == "llm"]
    ran_through = not report.error and all(call.outcome == "missing" for call in report.problems)
    status, cause = _judge(report)
    other_answer = "the agent noted another answer" * report.answer_changed
    if status == "unchanged" and (cause := other_replies(old, new) or other_answer):
        status = "diverged"
    elif status == "unchanged" and not are_comparable(old, new):
        status, cause = "failed", "its replies are not stored, so they can't be compared"
    has_crashed = report.ending.failed and not report.ended_as_recorded
    at_ns = recording.start_ns or 0  # one moment for both, since prices change
    after = _use(new, at_ns, options) if ran_through and not has_crashed else None
    return Member(run_id, status, cause, _use(old, at_ns, options), after, report)


def _judge(report: ReplayReport) -> tuple[Status, str]:
    if report.ok:
        return "unchanged", ""
    for call in report.problems[:1]:
        assert call.miss
        if report.verdict == "diverged" or call.outcome != "missing":
            step = "" if call.step is None else f"step {call.step}, "
            name = call.name if call.category == "tool" else call.category
            where = f"{call.miss.path} " if call.miss.reason == "changed" and call.miss.path else ""
            cause = f"{step}{name}: {where}{call.miss.reason}"
            return "diverged" if report.verdict == "diverged" else "failed", cause
    if report.error:
        return "failed", report.error.partition("\n")[0]
    if not report.ending.failed:
        return "diverged", f"no longer ends with {report.recorded_ending}"
    return "failed", f"ends with {report.ending}"


def _use(calls: list[Span], at_ns: int, options: Options) -> Use:
    billed = [span for span in calls if span.status != "error" or attr.INPUT_TOKENS in span.attributes]
    costs = [cost_of(span.attributes, at_ns, options.prices) for span in billed]
    latency_ms = sum(span.attributes.get(attr.RECORDED_DURATION, span.duration_ms) for span in calls)
    return Use(None if None in costs else sum(filter(None, costs)), latency_ms)
