"""Adds a run's new calls to a recording, as if the recorded run had made them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable
from operator import attrgetter
from pathlib import Path

from spanreel_exporter.files import taking_turns
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.aliases import with_aliases
from spanreel_instrumentation.span import CALL_CATEGORIES, Span, without
from spanreel_replayer.director import Director
from spanreel_replayer.failures import call_of, passing_failures
from spanreel_replayer.late_secrets import without_late_secrets
from spanreel_replayer.saving import is_unrecorded, request_key, save
from spanreel_replayer.volatile import Pairs, Volatile

_GROUPS = ("agent", "step")
_OUTCOME = frozenset(
    {attr.ERROR_TYPE, attr.RUN_EXIT_CODE, attr.RUN_CRASH, attr.DECISION, attr.ANSWER}
    | {attr.TOOL_ARGUMENTS, attr.TOOL_RESULT, attr.TOOL_OUTCOME, attr.COMPLETE}
    | {attr.REDACTIONS, attr.DIGEST}
)
_ROOM_NS = 10**9


def extend(path: Path, run: list[Span], director: Director, block_failed: bool) -> bool:
    """Adds this run's successful live calls to a recording. Returns whether there were any."""
    assert director.player
    new = _worth_adding(run, director.brief.options.record_errors, block_failed)
    if not (new := new | _borrowers(run, director.ledger.notes["borrowed"])):
        return False
    volatile, known = director.player.matcher.volatile, director.player.recording.entries
    aliases = volatile.aliases_of_new_calls()
    with taking_turns(path):  # read again, as another process may have added calls meanwhile
        merge = _Merge(read_spans(path) if path.exists() else [], run, volatile)
        merge.pair_calls(new, {entry.span_id for entry in known})
        merge.pair_groups()
        added = merge.with_scopes(new)
        merge.place(added)
        if not block_failed:
            merge.take_outcomes(new, aliases)
        save(path, without_late_secrets(merge.joined(added, aliases), director.settings.redactor))
    return True


def _borrowers(run: list[Span], borrowed: Iterable[str]) -> set[str]:
    """Calls that got the answer of one inside a later tool. Each keeps a copy of it."""
    firsts = {span.attributes.get(attr.RECORDED_SPAN_ID): span.span_id for span in reversed(run)}
    return {firsts[each] for each in borrowed if each in firsts}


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

    def __init__(self, old: list[Span], run: list[Span], volatile: Volatile) -> None:
        self._volatile = volatile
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
            if span.span_id in new:
                self._pair(span, meanwhile[request_key(span)])
            elif recorded := self._old.get(span.attributes.get(attr.RECORDED_SPAN_ID, "")):
                self._same[span.span_id] = recorded

    def _pair(self, span: Span, twins: list[Span]) -> None:
        if twins:
            self._same[span.span_id] = twins.pop(0)

    def _task(self, group: Span) -> tuple[str, str]:
        return group.name, self._input(group)

    def _input(self, span: Span) -> str:
        return self._volatile.split(str(span.attributes.get(attr.INPUT)))[0]

    def pair_groups(self) -> None:
        """An agent or a step with the same name and input is known by a shared call, or else by its place."""
        free = {key: span for key, span in self._old.items() if span.category in _GROUPS}
        for key, recorded in list(self._same.items()):
            span = self._run[key]
            while (scope := _scope_of(span)) not in self._same and _scope_of(recorded) in free:
                recorded = free[_scope_of(recorded)]
                if scope not in self._run or self._task(span := self._run[scope]) != self._task(recorded):
                    break
                self._same[scope] = free.pop(recorded.span_id)
        alike = defaultdict[object, list[Span]](list)
        for span in free.values():
            alike[_scope_of(span), self._task(span)].append(span)
        for key, span in self._run.items():
            outer = self._same.get(_scope_of(span))
            if outer and span.category in _GROUPS and key not in self._same:
                self._pair(span, alike[outer.span_id, self._task(span)])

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
        pairs = ((self._run[key], old) for key, old in self._same.items() if old is not self._old_root)
        anchors = [(span.start_ns, old.order_ns) for span, old in pairs]  # in this run, and in that
        now, then = self._root.attributes, self._old_root.attributes
        if attr.RUN_TEARDOWN in now and attr.RUN_TEARDOWN in then and now is not then:
            anchors.append((now[attr.RUN_TEARDOWN], then[attr.RUN_TEARDOWN]))
        waiting = [span for key, span in self._run.items() if key in added]
        first_ns = earlier_ns = min((span.order_ns for span in self._old.values()), default=0) - _ROOM_NS
        for now_ns, later_ns in sorted(anchors):
            if later_ns > earlier_ns:
                count = bisect_left(waiting, now_ns, key=attrgetter("start_ns"))
                for number, span in enumerate(waiting[:count], 1):
                    span.attributes[attr.ORDER] = earlier_ns + number * (later_ns - earlier_ns) // (count + 1)
                    self._old_root.attributes[attr.ORDER] = first_ns
                waiting, earlier_ns = waiting[count:], later_ns

    def take_outcomes(self, new: set[str], aliases: Pairs) -> None:
        """How the program, its agents, and the tools that have new calls in them end from now on."""
        around_new = self._around(new - self._same.keys())
        for key, recorded in self._same.items():
            span = self._run[key]
            is_tool = span.category == "tool" and key in around_new
            is_command = attr.RUN_EXIT_CODE in span.attributes and self._input(span) == self._input(recorded)
            if (is_tool or is_command or span.category in _GROUPS) and attr.SOURCE not in recorded.attributes:
                outcome = {name: span.attributes[name] for name in _OUTCOME & span.attributes.keys()}
                outcome = without(recorded.attributes, _OUTCOME) | outcome
                recorded.attributes = with_aliases(outcome, aliases if is_tool else {})
                recorded.status, recorded.status_message = span.status, span.status_message

    def joined(self, added: Container[str], aliases: Pairs) -> list[Span]:
        nearest_tool: dict[str, str | None] = {}
        for key, span in self._run.items():
            outer = nearest_tool.get(_scope_of(span))
            nearest_tool[key] = key if span.category == "tool" else outer
            if key in added:
                span.attributes[attr.RUN_ID] = self._old_root.run_id
                span.attributes = with_aliases(
                    span.attributes, aliases if span.category not in _GROUPS else {}
                )
                if scope := self._same.get(_scope_of(span)):
                    span.attributes[attr.SCOPE_SPAN_ID] = scope.span_id
            elif span.category in CALL_CATEGORIES and (recorded := self._same.get(key)):
                if outer in added:  # a function has become a tool, and its calls replay with it
                    recorded.parent_span_id = recorded.attributes[attr.SCOPE_SPAN_ID] = outer
                if attr.STEP in span.attributes:
                    recorded.attributes[attr.STEP] = span.attributes[attr.STEP]
        others = [span for span in self._old.values() if span is not self._old_root]
        return [self._old_root, *others, *(span for key, span in self._run.items() if key in added)]
