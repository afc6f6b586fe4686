"""Adds a run's new calls to a recording, as if the recorded run had made them."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from spanreel_exporter.files import taking_turns
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import CALL_CATEGORIES, Span, payload_digest, without
from spanreel_replayer.director import Director
from spanreel_replayer.failures import call_of, passing_failures
from spanreel_replayer.late_secrets import without_late_secrets
from spanreel_replayer.rewriting import rewritten
from spanreel_replayer.saving import is_unrecorded, request_key, save

_GROUPS = ("agent", "step")
_OUTCOME = frozenset(
    {attr.ERROR_TYPE, attr.RUN_EXIT_CODE, attr.RUN_CRASH, attr.DECISION, attr.ANSWER}
    | {attr.TOOL_RESULT, attr.TOOL_OUTCOME, attr.COMPLETE, attr.REDACTIONS}
)
_ROOM_NS = 10**9


def extend(path: Path, run: list[Span], director: Director, block_failed: bool) -> bool:
    """Adds this run's successful live calls to a recording. Returns whether there were any."""
    if not (new := _worth_adding(run, director.brief.options.record_errors, block_failed)):
        return False
    assert director.player
    with director.ledger:
        values = director.player.matcher.volatile.restorations()
    run = [replace(span, attributes=rewritten(span.attributes, values)) for span in run]
    with taking_turns(path):  # read again, as another process may have added calls meanwhile
        merge = _Merge(read_spans(path) if path.exists() else [], run)
        merge.pair_calls(new, {entry.span_id for entry in director.player.recording.entries})
        merge.pair_groups()
        added = merge.with_scopes(new)
        merge.place(added)
        if not block_failed:
            merge.take_outcomes(new)
        save(path, without_late_secrets(merge.joined(added), director.settings.redactor))
    return True


def _worth_adding(run: list[Span], record_errors: bool, block_failed: bool) -> set[str]:
    failed = {} if record_errors else passing_failures(run)

    def is_new(span: Span) -> bool:
        is_sound = span.status != "error" and span.attributes.get(attr.COMPLETE)
        # A tool that raised in a failed block may be the bug, and has to run again.
        may_be_the_bug = block_failed and not is_sound and span.category == "tool"
        return is_unrecorded(span) and call_of(span) not in failed and not may_be_the_bug

    return {span.span_id for span in run if is_new(span)}


def _scope_of(span: Span) -> str:
    return span.attributes.get(attr.SCOPE_SPAN_ID, "")  # type: ignore[no-any-return]


class _Merge:
    """Both lists are in start order. Its steps change their spans."""

    def __init__(self, old: list[Span], run: list[Span]) -> None:
        self._old, self._run = {span.span_id: span for span in old}, {span.span_id: span for span in run}
        self._root = next(span for span in run if span.category == "session")
        self._old_root = next((span for span in old if span.category == "session"), self._root)
        self._same = {self._root.span_id: self._old_root}
        """For a span of the run, by its id, the one that stands for it in the recording."""

    def pair_calls(self, new: Container[str], known: Container[str]) -> None:
        """Besides those that were replayed, a new call may be one that was added since `known` was read."""
        meanwhile = defaultdict[str, list[Span]](list)
        for span in self._old.values():
            if span.category in CALL_CATEGORIES and span.span_id not in known:
                meanwhile[request_key(span)].append(span)
        for span in self._run.values():
            if recorded := self._old.get(span.attributes.get(attr.RECORDED_SPAN_ID, "")):
                self._same[span.span_id] = recorded
            elif span.span_id in new and (twins := meanwhile[request_key(span)]):
                self._same[span.span_id] = twins.pop(0)

    def pair_groups(self) -> None:
        """An agent or a step is known by a call that it shares, or else by its place and input."""
        free = {key: span for key, span in self._old.items() if span.category in _GROUPS}
        for key, recorded in list(self._same.items()):
            span = self._run[key]
            while (scope := _scope_of(span)) not in self._same and _scope_of(recorded) in free:
                if scope not in self._run or self._run[scope].name != free[_scope_of(recorded)].name:
                    break
                span, recorded = self._run[scope], free.pop(_scope_of(recorded))
                self._same[scope] = recorded
        alike = defaultdict[object, list[Span]](list)
        for span in free.values():
            alike[_scope_of(span), span.name, span.attributes.get(attr.INPUT)].append(span)
        for key, span in self._run.items():
            outer = self._same.get(_scope_of(span))
            if outer and span.category in _GROUPS and key not in self._same:
                twins = alike[outer.span_id, span.name, span.attributes.get(attr.INPUT)]
                self._same |= {key: twins.pop(0)} if twins else {}

    def _around(self, calls: set[str]) -> set[str]:
        found = set[str]()
        for key, span in reversed(self._run.items()):
            if key in calls or key in found:
                found.add(_scope_of(span))
        return found

    def with_scopes(self, new: set[str]) -> set[str]:
        """The calls and the groups around them, but for what the recording has."""
        new = new - self._same.keys()
        groups = {key for key, span in self._run.items() if span.category in _GROUPS}
        return new | (self._around(new) & (groups - self._same.keys()))

    def place(self, added: Container[str]) -> None:
        """Spans keep their true times, so one that belongs before a recorded one is marked."""
        waiting, earlier_ns = [], min((span.order_ns for span in self._old.values()), default=0) - _ROOM_NS
        for key, span in self._run.items():
            if key in added:
                waiting.append(span)
            elif span is not self._root and key in self._same and self._same[key].order_ns > earlier_ns:
                later_ns = self._same[key].order_ns
                gap_ns = (later_ns - earlier_ns) // (len(waiting) + 1)
                for number, each in enumerate(waiting, 1):
                    each.attributes[attr.ORDER] = earlier_ns + number * gap_ns
                waiting, earlier_ns = [], later_ns

    def take_outcomes(self, new: set[str]) -> None:
        """How the program, its agents, and the tools that have new calls in them end from now on."""
        around_new = self._around(new - self._same.keys())
        for key, recorded in self._same.items():
            span = self._run[key]
            ran_anew = span.category in _GROUPS or attr.RUN_EXIT_CODE in span.attributes
            ran_anew |= span.category == "tool" and key in around_new
            if ran_anew and attr.SOURCE not in recorded.attributes:
                told = span.attributes.keys() & (_OUTCOME | {attr.INPUT})
                outcome = {name: span.attributes[name] for name in told}
                recorded.attributes = without(recorded.attributes, _OUTCOME) | outcome
                recorded.status, recorded.status_message = span.status, span.status_message
                if attr.DIGEST in recorded.attributes:
                    recorded.attributes[attr.DIGEST] = payload_digest(recorded.attributes)

    def joined(self, added: Container[str]) -> list[Span]:
        nearest_tool: dict[str, str | None] = {}
        for key, span in self._run.items():
            outer = nearest_tool.get(_scope_of(span))
            nearest_tool[key] = key if span.category == "tool" else outer
            if key in added:
                span.attributes[attr.RUN_ID] = self._old_root.run_id
                if scope := self._same.get(_scope_of(span)):
                    span.attributes[attr.SCOPE_SPAN_ID] = scope.span_id
            elif span.category in CALL_CATEGORIES and (recorded := self._same.get(key)):
                if outer in added:  # a function has become a tool, and its calls replay with it
                    recorded.parent_span_id = recorded.attributes[attr.SCOPE_SPAN_ID] = outer
                if attr.STEP in span.attributes:
                    recorded.attributes[attr.STEP] = span.attributes[attr.STEP]
        others = [span for span in self._old.values() if span is not self._old_root]
        return [self._old_root, *others, *(span for key, span in self._run.items() if key in added)]
