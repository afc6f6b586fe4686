"""What changed between two sets of calls. Each side returns only sums, and may be on its own engine."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from spanreel_analytics.findings import CHECKS, MIN_CALLS, Finding, Verdict
from spanreel_analytics.rows import Engine, sql_file
from spanreel_analytics.selection import ALL_TIME, GROUPS, Window, attempts, grouping, unknown_group
from spanreel_analytics.significance import Sample, compare_means, compare_shares, holm
from spanreel_analytics.text_drift import VARYING, answer_findings, prompt_findings
from spanreel_instrumentation.errors import SpanreelError, did_you_mean
from spanreel_instrumentation.wording import plural

Row = dict[str, Any]
Profile = dict[str, dict[str, list[Row]]]
"""Each group's rows of each query."""

# Check, subject, unit and weight. Token growth is the commonest drift, so it gets most of the level.
_MEASURES = {
    "input_tokens": ("tokens", "input tokens", "tokens", 8),
    "output_tokens": ("tokens", "output tokens", "tokens", 3),
    "total_tokens": ("tokens", "all tokens", "tokens", 5),
    "cost_usd": ("cost", "cost", "usd", 1),
    "duration_ms": ("latency", "duration", "ms", 1),
    "ttft_ms": ("latency", "first chunk", "ms", 1),
    "refusals": ("refusals", "refusals", "share", 1),
    "errors": ("errors", "errors", "share", 1),
}
# Check and subject.
_MIXES = {
    "tools": ("tools", "tool {item}"),
    "finish": ("finish", "finish {item}"),
    "requested": ("model", "requested {item}"),
    "model": ("model", "{among} served by {item}"),
}
_NEED_DATA = ("prompt", "tokens", "cost", "answers")
_PARTS = ("measures", "mixes", "prompts", "answers")
_NO_GROUP = "(none)"


@dataclass(frozen=True)
class Side:
    engine: Engine
    window: Window = ALL_TIME


@dataclass
class DriftReport:
    baseline_calls: int
    candidate_calls: int
    findings: list[Finding]

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_alarm]

    @property
    def headline(self) -> str:
        if self.alarms:
            return f"{plural(len(self.alarms), 'change')} found"
        is_untested = all(finding.p_value is None for finding in self.findings)
        has_too_few = any(finding.verdict == Verdict.too_few for finding in self.findings)
        return "Too few calls to tell" if is_untested and has_too_few else "No change found"

    def unchecked(self, fail_on: Collection[str]) -> list[str]:
        """The named checks that the traces give nothing for, as they hold no payloads, usage or prices."""
        made = {finding.check for finding in self.findings}
        return [check for check in _NEED_DATA if check in fail_on and check not in made]

    def failures(self, fail_on: Collection[str]) -> list[Finding]:
        """What stops a gate on these checks, `any` or `too-few`. A fall in cost or errors never does."""
        check_gate(fail_on)
        return [
            finding
            for finding in self.findings
            if (finding.verdict in (Verdict.higher, Verdict.changed) and {"any", finding.check} & {*fail_on})
            or (finding.verdict == Verdict.differs and finding.check in fail_on)
            or (finding.verdict == Verdict.too_few and "too-few" in fail_on)
        ]


def check_gate(fail_on: Collection[str]) -> None:
    known = ("any", *CHECKS, "too-few")
    for name in fail_on:
        if name not in known:
            hint = did_you_mean(name, known) or f" Choose from {', '.join(known)}."
            raise SpanreelError(f"There is no drift check {name!r}.{hint}")


def drift_queries(window: Window = ALL_TIME, by: str | None = None) -> dict[str, str]:
    """The SQL that one side runs."""
    keys = [by] if by else []
    expressions, calls = grouping(keys, attempts(keys, window))
    group = f"coalesce(CAST({expressions[0]} AS VARCHAR), '{_NO_GROUP}')" if by else "''"
    live = sql_file("reports/drift_calls", group=group, calls=calls, window=window.sql)
    return {part: sql_file(f"reports/drift_{part}", live=live, varying=VARYING) for part in _PARTS}


def drift_report(
    baseline: Side, candidate: Side, by: str | None = None, alpha: float = 0.05, min_change: float = 0.05
) -> DriftReport:
    """`alpha` bounds the chance of any false alarm. A mean must also move by `min_change`, as a fraction."""
    before, after = profile(baseline, by, "baseline"), profile(candidate, by, "candidate")
    if by == "model":
        _name_outages(before, after)
        _name_outages(after, before)
    groups = sorted(before.keys() | after.keys())
    if by and by not in GROUPS and groups == [_NO_GROUP]:
        raise unknown_group(by)
    findings = [
        replace(finding, group=group or None)
        for group in groups
        for finding in compare_profiles(before[group], after[group], min_change)
    ]
    if by in ("model", "request_model"):
        findings[:0] = _replaced_models(before, after)
    calls = (sum(_all(parts).calls for parts in side.values()) for side in (before, after))
    return DriftReport(next(calls), next(calls), judge(findings, alpha))


def _name_outages(side: Profile, other: Profile) -> None:
    """A model that never answered is known only as it was asked for. The other side may have its version."""
    served = (
        row for parts in other.values() for row in parts["mixes"] if row["mix"] == "model" and row["item"]
    )
    for row in sorted(served, key=lambda row: (-row["total"], row["item"])):
        asked, version = row["among"], row["item"]
        if asked in side and not side[asked]["mixes"] and version not in side:
            side[version] = side.pop(asked)


def _replaced_models(*sides: Profile) -> list[Finding]:
    """No group shows that its model gave way to another. Beside models that stayed, rare ones are spared."""
    old, new = ({model: calls for model in side if (calls := _all(side[model]).calls)} for side in sides)
    least = 1 if old.keys().isdisjoint(new) else MIN_CALLS
    gone, come = (
        {model: calls for model, calls in sorted(one.items()) if model not in other and calls >= least}
        for one, other in ((old, new), (new, old))
    )
    subject = f"{', '.join(gone)} → {', '.join(come)}"
    finding = Finding("model", subject, Verdict.changed, sum(gone.values()), sum(come.values()))
    return [finding] if gone and come else []


def compare_profiles(
    before: dict[str, list[Row]], after: dict[str, list[Row]], min_change: float
) -> list[Finding]:
    """Findings with uncorrected p-values, and the verdict that each has if it proves significant."""
    findings = [
        *_measure_findings(before["measures"], after["measures"], min_change),
        *_mix_findings(before["mixes"], after["mixes"]),
        *prompt_findings(before["prompts"], after["prompts"], _all(before), _all(after)),
        *answer_findings(before["answers"], after["answers"]),
    ]
    return sorted(findings, key=lambda finding: CHECKS.index(finding.check))


def judge(findings: list[Finding], alpha: float) -> list[Finding]:
    tested = [finding for finding in findings if finding.p_value is not None]
    corrected = holm([finding.p_value or 0 for finding in tested], [finding.weight for finding in tested])
    for finding, p_value in zip(tested, corrected, strict=True):
        finding.p_value = p_value
        if p_value >= alpha:
            finding.verdict, finding.word_diff = Verdict.same, None
    return findings


def profile(side: Side, by: str | None, name: str) -> Profile:
    groups: Profile = defaultdict(lambda: defaultdict(list))
    for part, sql in drift_queries(side.window, by).items():
        for row in side.engine.query(sql).dicts():
            groups[row["grouped_by"]][part].append(row)
        if not groups:
            where = "" if side.window == ALL_TIME else f" where {side.window.sql.replace('TIMESTAMP ', '')}"
            raise SpanreelError(f"The {name} has no live model calls{where}, so there is nothing to compare.")
    return groups


def _sample(row: Row | None) -> Sample:
    return Sample(**{field.name: row[field.name] for field in fields(Sample)}) if row else Sample()


def _all(parts: dict[str, list[Row]]) -> Sample:
    return _sample(next((row for row in parts["measures"] if row["measure"] == "errors"), None))


def _measure_findings(before: list[Row], after: list[Row], min_change: float) -> Iterator[Finding]:
    sides = [{row["measure"]: row for row in rows} for rows in (before, after)]
    for measure, (check, subject, unit, weight) in _MEASURES.items():
        rows = [side.get(measure) for side in sides]
        if not any(rows):
            continue
        old, new = map(_sample, rows)
        verdict = Verdict.higher if new.mean > old.mean else Verdict.fell
        finding = Finding(check, subject, verdict, old.calls, new.calls, unit=unit, weight=weight)
        finding.baseline, finding.candidate = (row["mean"] if row else None for row in rows)
        if unit == "share":
            _test_shares(finding, old, new)
        elif min(old.calls, new.calls) < MIN_CALLS:
            finding.verdict = Verdict.too_few
        else:
            finding.p_value, finding.effect_size = compare_means(old, new)
            if abs(math.expm1(new.mean - old.mean)) < min_change:
                finding.verdict = Verdict.same
            elif verdict == Verdict.fell and check != "latency" and (finding.change or 0) >= min_change:
                finding.verdict = Verdict.changed  # most calls shrank, and a few grew by more
        yield finding


def _test_shares(finding: Finding, old: Sample, new: Sample) -> None:
    if min(old.calls, new.calls) < MIN_CALLS:
        finding.verdict = Verdict.too_few
    elif old.mean == new.mean and old.mean in (0, 1):  # nothing varies, so none of the level is spent
        finding.verdict = Verdict.same
    else:
        finding.p_value, finding.effect_size = compare_shares(old, new)


def _mix_findings(before: list[Row], after: list[Row]) -> Iterator[Finding]:
    old_mixes, new_mixes = _mixes(before), _mixes(after)
    for mix, among in sorted(old_mixes.keys() & new_mixes.keys()):
        (old_none, old_items), (new_none, new_items) = old_mixes[mix, among], new_mixes[mix, among]
        check, subject_of = _MIXES[mix]
        if check == "model" and old_items.keys().isdisjoint(new_items):  # a fact, which needs no test
            change = f"{', '.join(sorted(old_items))} → {', '.join(sorted(new_items))}"
            subject = subject_of.format(among=among, item=change)
            yield Finding(check, subject, Verdict.changed, old_none.calls, new_none.calls)
            continue
        items = sorted(old_items.keys() | new_items.keys())
        if check == "model" and len(items) == 1:
            if among:
                yield Finding(check, f"version of {among}", Verdict.same, old_none.calls, new_none.calls)
            continue
        for item in items:
            old, new = old_items.get(item, old_none), new_items.get(item, new_none)
            subject = subject_of.format(among=among, item=item)
            finding = Finding(check, subject, Verdict.changed, old.calls, new.calls, old.mean, new.mean)
            finding.weight /= len(items)
            _test_shares(finding, old, new)
            yield finding


def _mixes(rows: list[Row]) -> dict[tuple[str, str], tuple[Sample, dict[str, Sample]]]:
    """For each mix, the sample of an item that never occurs, and those of the items that do."""
    mixes: dict[tuple[str, str], tuple[Sample, dict[str, Sample]]] = {
        (row["mix"], row["among"]): (_sample(row | {"squares": 0}), {}) for row in rows if row["item"] is None
    }
    for row in rows:
        if row["item"] is not None:
            none, items = mixes[row["mix"], row["among"]]
            sums = {name: row[name] for name in ("total", "run_squares", "run_products")}
            items[row["item"]] = replace(none, squares=row["total"], **sums)
    return mixes
