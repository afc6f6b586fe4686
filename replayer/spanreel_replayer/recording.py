"""A recording in memory."""

import json
from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.numbering import counted_steps
from spanreel_instrumentation.span import CALL_CATEGORIES, Span
from spanreel_instrumentation.waiting import CANCELLATIONS
from spanreel_replayer.read_ahead import entries_of
from spanreel_replayer.recorded import Recorded


class Recording:
    def __init__(self, path: Path | None) -> None:
        self.entries = entries_of(path) if path else []
        self._run = next((entry.attributes for entry in self.entries if entry.category == "session"), {})
        if attr.ORDER in self._run:
            self.entries = sorted(self.entries, key=attrgetter("span.order_ns"))
        self.calls = self._calls()
        for position, entry in enumerate(self.calls):
            entry.position = position

    def _calls(self) -> list[Recorded]:
        """Where two tools traced one call, the fuller span stands for it."""
        calls = [entry for entry in self.entries if entry.category in CALL_CATEGORIES]
        if not any(map(attrgetter("source_name"), calls)):
            return calls
        from spanreel_replayer.duplicates import duplicates

        twice = duplicates(entry.span for entry in calls)
        return [entry for entry in calls if entry.span_id not in twice]

    @cached_property
    def steps(self) -> dict[Recorded, int]:
        """Of the model and tool calls. Those from outside a session have none stored."""
        calls = [entry for entry in self.calls if entry.category != "http"]
        steps = {entry: entry.step for entry in calls if entry.step is not None}
        if len(steps) == len(calls):
            return steps
        return dict(zip(calls, counted_steps(entry.span for entry in calls), strict=True)) | steps

    @cached_property
    def _by_id(self) -> dict[str, Recorded]:
        return {entry.span_id: entry for entry in self.entries}

    def ancestors(self, entry: Recorded) -> Iterator[Recorded]:
        for _ in self.entries:  # bounded, since a damaged file may hold a loop
            outer = self._by_id.get(entry.parent_span_id or "") or self._by_id.get(entry.scope_span_id or "")
            if outer is None:
                return
            yield (entry := outer)

    @cached_property
    def inside(self) -> dict[str, list[Recorded]]:
        """For each tool's span id, the calls that were made while it ran."""
        found = defaultdict(list)
        for entry in self.calls:
            for outer in self.ancestors(entry):
                if outer.category == "tool":
                    found[outer.span_id].append(entry)
        return dict(found)

    @cached_property
    def cancelled(self) -> list[Recorded]:
        return [entry for entry in self.calls if entry.error_type in CANCELLATIONS]

    @cached_property
    def by_caller(self) -> dict[int | None, set[Recorded]]:
        found = defaultdict(set)
        for entry in self.calls:
            found[entry.caller].add(entry)
        return dict(found)

    @cached_property
    def callers_overlapped(self) -> bool:
        return any(
            earlier.caller != later.caller and later.times.start_ns < earlier.times.end_ns
            for earlier, later in pairwise(self.calls)
        )

    @cached_property
    def foreign_tools(self) -> dict[str | None, list[Recorded]]:
        """By name, the tool runs that another tracer recorded."""
        found = defaultdict(list)
        for entry in self.calls:
            if entry.category == "tool" and entry.source_name:
                found[entry.tool_name].append(entry)
        return dict(found)

    def is_optional(self, entry: Recorded, claims: Container[int]) -> bool:
        """Another tracer's record of a cache's hit, or of a function that may be no `@spanreel.tool`."""
        if not entry.source_name:
            return False
        if entry.category != "tool":
            return attr.CACHE_HIT in entry.attributes
        return not any(other.position in claims for other in self.foreign_tools[entry.tool_name])

    @cached_property
    def session(self) -> Span | None:
        return next((entry.span for entry in self.entries if entry.category == "session"), None)

    @property
    def teardown_ns(self) -> int | None:
        """When the recorded test's own code ended. Every test asks, so this fetches no whole span."""
        return self._run.get(attr.RUN_TEARDOWN)

    @property
    def start_ns(self) -> int | None:
        return (self.session or self.entries[0].span).start_ns if self.entries else None

    @property
    def oldest_ns(self) -> int | None:
        """A branch is as old as the answers that it took over."""
        if not self.start_ns or attr.PARENT_RECORDING not in self._run:
            return self.start_ns
        return min([self.start_ns, *(entry.times.start_ns for entry in self.calls)])

    @property
    def clock_ns(self) -> int | None:
        """What the recorded run's clock showed when it began."""
        return (self.session and self.session.attributes.get(attr.RUN_CLOCK)) or self.start_ns

    @property
    def spans(self) -> list[Span]:
        return [entry.span for entry in self.entries]

    def first_input(self) -> list[Any]:
        """What the launcher gave, or the outermost agent or step noted, as a list of one, or of none."""
        groups = [entry.attributes for entry in self.entries if entry.category in ("agent", "step")]
        if self.session and attr.RUN_EXIT_CODE in self.session.attributes:
            groups.insert(0, self.session.attributes)
        return next(([json.loads(noted[attr.INPUT])] for noted in groups if attr.INPUT in noted), [])
