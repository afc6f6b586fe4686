"""The calls that a tool made count as replayed with it. Call these while holding the ledger."""

from collections.abc import Iterator
from functools import partial

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.aliases import with_aliases
from spanreel_instrumentation.span import Attributes
from spanreel_instrumentation.tracing import OpenSpan
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.matching import Matcher
from spanreel_replayer.player import of_the_call, replay_marks
from spanreel_replayer.recorded import Recorded


def settle(matcher: Matcher, ledger: Ledger, tool: Recorded) -> Iterator[Recorded]:
    """Other code may have had the answer of one. An equal call from outside the tool then takes its place.

    Yields the tool's calls for which there is none.
    """
    claims, inside = ledger.claims, matcher.recording.inside[tool.span_id]
    for entry in () if tool.position in claims else inside:
        if entry.position in claims and entry.content is not None:
            free = (twin for twin in matcher.twins_of(entry) if twin.position not in claims)
            if spare := next((twin for twin in free if twin not in inside), None):
                ledger.claim(spare.position, claims[entry.position])
            elif not matcher.options.allow_repeats:
                yield entry


def replay(matcher: Matcher, ledger: Ledger, tool: Recorded, run: OpenSpan) -> None:
    """Each gets a span and a step, which keeps later steps at their numbers."""
    steps: dict[int | None, int | None] = {None: None}
    copies, is_kept = {tool: run}, run.session and run.session.keeps_tools
    for entry in matcher.recording.inside[tool.span_id]:
        if (recorded_step := matcher.recording.steps.get(entry)) not in steps:
            steps[recorded_step] = ledger.count("steps")
        ledger.claim(entry.position, step := steps[recorded_step])
        marks = replay_marks(entry)
        if step is not None:
            marks |= {attr.STEP: step, attr.ATTEMPT: entry.attributes.get(attr.ATTEMPT, 0)}
        aliases = matcher.volatile.aliases_of_a_copy(entry.aliases) if is_kept else {}
        copy = OpenSpan(
            entry.span.name, entry.category or "", run.settings, run.session, marks, for_host=False
        )
        nearest_tool = next(outer for outer in matcher.recording.ancestors(entry) if outer.category == "tool")
        copy.scope = scope = copies.get(nearest_tool, run)
        copy.trace_id, copy.parent_span_id, copies[entry] = run.trace_id, scope.span_id, copy
        copy.end(partial(_copy_of, entry, aliases))


def _copy_of(entry: Recorded, aliases: dict[str, str]) -> Attributes:
    return with_aliases(of_the_call(entry), aliases)
