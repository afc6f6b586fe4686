"""Mines rules from stored runs, and writes them as expectations."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from spanreel.scenarios.expectations import KINDS
from spanreel.scenarios.runs import Run
from spanreel.scenarios.store import find_file, find_runs, is_mountable
from spanreel_analytics.mining import Mined, Rule, mine, runs_where
from spanreel_analytics.traces import Traces
from spanreel_exporter.listing import Source
from spanreel_exporter.mending import mended
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.options import Options

_FIRST_FILES = "SELECT run_id, min(file) AS first_file FROM spans GROUP BY run_id"
_RUNS_AT_ONCE = 1000  # a store's payloads may not fit in memory


def sources_for(traces: Sequence[str], options: Options) -> list[Source]:
    """Folders, globs and URLs as they are; everything else as `check` takes it. None is the latest result."""
    named: Sequence[str | None] = traces
    return [
        trace if trace and is_mountable(trace) else find_file(trace, options) or find_runs(trace, options)[1]
        for trace in named or [None]
    ]


def mine_sources(
    sources: Sequence[Source], options: Options, failing: str | None, scenario: Path | None, alpha: float
) -> tuple[Mined, list[str]]:
    """Also returns why any file or run was skipped."""
    if scenario and failing:
        raise SpanreelError("Give --scenario or --failing, not both.")
    with Traces(sources, prices=options.prices, priced="usd" in (failing or "")) as traces:
        run_ids, failed_ids = None, runs_where(traces, failing) if failing else None
        left_out: list[str] = []
        if scenario:
            passed, left_out = _verdicts(traces, scenario, options)
            run_ids, failed_ids = list(passed), [run_id for run_id in passed if not passed[run_id]]
        mined = mine(traces, failed_ids=failed_ids, run_ids=run_ids, alpha=alpha)
        return mined, [skipped.reason for skipped in traces.skipped] + left_out


def _verdicts(traces: Traces, scenario: Path, options: Options) -> tuple[dict[str, bool], list[str]]:
    """Whether each run passes, and why any is left out. One may lie in several files, and is judged whole."""
    from spanreel.scenarios.stored import Stored  # slow to load, and most mining needs none of it
    from spanreel.scenarios.unreadable import first_of
    from spanreel_exporter.exporting import spans_in

    files: dict[str, str] = dict(traces.query(_FIRST_FILES))
    spans = spans_in(
        traces.connection, f"spans JOIN ({_FIRST_FILES}) USING (run_id)", ("first_file", "run_id")
    )
    runs = (Run(list(each)) for _, each in groupby(map(mended, spans), lambda span: span.run_id))
    passed, unreadable = dict[str, bool](), list[str]()
    for file, of_file in groupby((run for run in runs if run.counts), lambda run: files[run.id]):
        while batch := list(islice(of_file, _RUNS_AT_ONCE)):
            stored = Stored(batch, Path(file), scenario, options)
            unreadable += stored.leave_out_unreadable()
            if stored.runs:
                passed |= {result.run.id: result.passed for result in stored.check().runs}
    if unreadable and not passed:
        raise SpanreelError(first_of(unreadable))
    return passed, [first_of(unreadable)] if unreadable else []


def report_of(mined: Mined, top: int) -> dict[str, Any]:
    rules = [{"rule": _words(rule), **asdict(rule), "symptom": rule.is_symptom} for rule in mined.rules[:top]]
    return {
        "passing": mined.passing,
        "failing": mined.failing,
        "scenarios": mined.scenarios,
        "rules_found": len(mined.rules),
        "causes": [_words(rule) for rule in mined.rules if rule.significant and not rule.is_symptom],
        "rules": rules,
    }


def _words(rule: Rule) -> str:
    expects = KINDS[rule.expectation["type"]].model_validate(rule.expectation).expects
    return expects if rule.step is None else f"step {rule.step}: {expects}"


def emit(
    mined: Mined, top: int, sources: Sequence[Source], scenario: Path | None, options: Options
) -> dict[str, Any]:
    """The runs' scenario with the rules added, or for other traces, the rules alone."""
    from spanreel.scenarios.stored import Stored

    # Time and length vary for many reasons, so a bound on them is worth keeping only where it separates.
    rules = [r for r in mined.rules[:top] if r.significant or r.kind not in ("latency", "answer_length")]
    if not rules:
        raise SpanreelError(
            "There is no rule to write: no passing run calls a tool, and nothing separates the runs."
        )
    if all(rule.step is None for rule in rules):
        return {"expectations": [rule.expectation for rule in rules]}
    if len(mined.scenarios) != 1 or any(rule.step is None for rule in rules):
        raise SpanreelError("--emit needs the runs of one scenario. Name it, or its result's file.")
    trace = str(sources[0]) if Path(sources[0]).is_file() else mined.scenarios[0]
    data = Stored.of(trace, scenario, options).source().scenario.as_data()
    for rule in rules:
        if rule.step and rule.step <= len(data["steps"]):
            known = data["steps"][rule.step - 1].setdefault("expectations", [])
            known += [rule.expectation] * (rule.expectation not in known)
    return data
