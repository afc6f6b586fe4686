"""Two reports side by side."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from spanreel_replayer.launcher.diagnosis import diagnose
from spanreel_replayer.launcher.reports import FORMAT_VERSION, ReplayReport
from spanreel_replayer.report import CallResult


@dataclass
class CallChange:
    old: CallResult | None
    new: CallResult | None

    @property
    def call(self) -> CallResult:
        call = self.new or self.old
        assert call
        return call

    def __str__(self) -> str:
        call = self.call
        step = "" if call.step is None else f"step {call.step}, "
        return f"{step}{call.category} {call.name}: {_state(self.old)} -> {_state(self.new)}"


@dataclass
class ReportDiff:
    old: ReplayReport
    new: ReplayReport
    result: Literal["worse", "better", "same", "different"]
    reasons: list[str]
    changes: list[CallChange]

    @property
    def is_worse(self) -> bool:
        return self.result == "worse"

    @property
    def headline(self) -> str:
        return f"{self.result.upper()}: {'; '.join(self.reasons)}."

    def text(self, show_payloads: bool = False) -> str:
        old, new = diagnose(self.old), diagnose(self.new, show_payloads)
        lead = [self.headline, f"Old: {old.headline}", f"New: {new.headline}"]
        if self.old.digest != self.new.digest:
            lead.append("The two replayed different recordings.")
        changes = "\n".join(f"  {change}" for change in self.changes)
        return "\n\n".join(filter(None, ["\n".join(lead), changes, *new.details[:1]]))

    def to_json(self, show_payloads: bool = False) -> dict[str, Any]:
        changes = [
            {"step": each.call.step, "category": each.call.category, "name": each.call.name}
            | {"old": each.old and each.old.outcome, "new": each.new and each.new.outcome}
            for each in self.changes
        ]
        return {
            **{"format_version": FORMAT_VERSION, "kind": "diff"},
            **{"result": self.result, "reasons": self.reasons, "changes": changes},
            **{"old": self.old.to_json(show_payloads), "new": self.new.to_json(show_payloads)},
        }


def compare(old: ReplayReport, new: ReplayReport) -> ReportDiff:
    """Anything that got worse makes the whole worse, whatever else got better."""
    before, after = _by_place(old), _by_place(new)
    pairs = [CallChange(before.get(place), after.get(place)) for place in before | after]
    changes = [pair for pair in pairs if _state(pair.old) != _state(pair.new)]
    if reasons := _losses(old, new, [(each.old, each.new) for each in changes]):
        return ReportDiff(old, new, "worse", reasons, changes)
    if _losses(new, old, [(each.new, each.old) for each in changes]):
        reason = "it passes now" if new.ok else "it gets further, and nothing got worse"
        return ReportDiff(old, new, "better", [reason], changes)
    if changes or str(old.ending) != str(new.ending):
        return ReportDiff(old, new, "different", ["it is neither better nor worse"], changes)
    return ReportDiff(old, new, "same", ["every call has the same outcome"], changes)


def _losses(
    old: ReplayReport, new: ReplayReport, changes: list[tuple[CallResult | None, CallResult | None]]
) -> list[str]:
    if new.ok:
        return []
    if old.ok:
        return [f"it passed, and has now {new.verdict}"]
    if broken := sum(bool(was and not was.miss and now and now.miss) for was, now in changes):
        return [f"{broken} of the calls that replayed no longer do{'es' * (broken == 1)}"]
    if new.counts["replayed"] > old.counts["replayed"]:  # getting further may bring more to light
        return []
    if len(new.problems) > len(old.problems):
        return [f"calls with a problem went from {len(old.problems)} to {len(new.problems)}"]
    if len(new.problems) == len(old.problems) and old.ended_as_recorded and not new.ended_as_recorded:
        return ["it no longer ends as the recorded run did"]
    return []


def _by_place(report: ReplayReport) -> dict[tuple[object, ...], CallResult]:
    """By step, so that the reports of two takes of a recording line up too."""
    seen = Counter[object]()
    places: dict[tuple[object, ...], CallResult] = {}
    for call in report.calls:
        place = call.category, call.name if call.step is None else call.step
        seen[place] += 1
        places[(*place, seen[place])] = call
    return places


def _state(call: CallResult | None) -> str:
    if call is None:
        return "absent"
    return call.outcome + (f" at {call.miss.path}" if call.miss and call.miss.path else "")
