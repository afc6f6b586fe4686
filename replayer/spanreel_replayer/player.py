"""Answers calls from a recording, or says why it can't."""

from collections.abc import Callable, Container
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import timing
from spanreel_instrumentation.call import Call
from spanreel_instrumentation.canonical import canonical_text, llm_route
from spanreel_instrumentation.dialects.base import WritingDialect
from spanreel_instrumentation.hooks import Plan
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.payloads import request_of, response_of
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.settings import Settings
from spanreel_instrumentation.span import Attributes, to_json
from spanreel_instrumentation.splice import replace_in_response, replaced
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_instrumentation.tools import RECEIVERS
from spanreel_instrumentation.waiting import Pauses
from spanreel_replayer import jsonrpc
from spanreel_replayer.callers import Callers
from spanreel_replayer.finish_order import FinishOrder
from spanreel_replayer.forms import Asked
from spanreel_replayer.headers import upload_types
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.matching import Match, Matcher
from spanreel_replayer.phrases import called, shown
from spanreel_replayer.recorded import Recorded
from spanreel_replayer.recording import Recording
from spanreel_replayer.report import CallResult, Drift
from spanreel_replayer.volatile import links_in

if TYPE_CHECKING:
    from spanreel_replayer.misses import Explainer

_CHARACTERS_PER_TOKEN = 4
_LIVE_NAMES = {"tool": "tools", "llm": "llm"}
# Attributes of the recorded run that say nothing about this one.
_OF_THAT_RUN = (
    *(attr.STEP, attr.ATTEMPT, attr.SCOPE_SPAN_ID, attr.COVERED_BY, attr.CALLER),
    *(attr.AGENT_NAME, attr.ADDED_TOKENS, attr.RECONSTRUCTED, attr.ORDER, attr.ALIASES),
)
_AS_BILLED = (
    *(attr.PROVIDER, attr.REQUEST_MODEL, attr.RESPONSE_MODEL, attr.SERVER_ADDRESS, attr.SERVER_PORT),
    *("gen_ai.usage.", attr.OVERRIDDEN, attr.TIER, attr.CHARGE, *attr.RARE_COUNTS.values()),
)


class Player:
    """Call it while holding the ledger."""

    def __init__(
        self,
        path: Path,
        settings: Settings,
        ledger: Ledger,
        callers: Callers,
        record_command: str | None,
    ) -> None:
        self._path, self._settings, self._ledger = path, settings, ledger
        self._options, self._record_command = settings.options, record_command
        self._callers, self._exists = callers, path.exists()
        self._next_due = 0
        self.past_the_fork: Container[Recorded] = ()
        self._tools_that_run: set[str | None] = set()

    @cached_property
    def recording(self) -> Recording:
        return Recording(self._path if self._exists else None)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.recording, self._options, self._ledger, self._settings.redactor)

    @cached_property
    def explainer(self) -> "Explainer":
        from spanreel_replayer.misses import Explainer

        return Explainer(self.matcher, shown(self._path), self._record_command)

    @cached_property
    def holds_calls_back(self) -> bool:
        """A call that lost a race may never be asked for, should the winner answer at once."""
        return self._options.finish_order or bool(self.recording.cancelled)

    @cached_property
    def _finish_order(self) -> FinishOrder:
        return FinishOrder(self.recording, self._ledger, self._is_served, self.past_the_fork)

    @cached_property
    def overdue_age_s(self) -> float | None:
        """The recording's age, if that is past the ttl."""
        if self._options.ttl is None or (start_ns := self.recording.oldest_ns) is None:
            return None
        age_s = (timing.now_ns() - start_ns) / 1e9
        return age_s if age_s > self._options.ttl else None

    def match(self, call: Call | ToolRun) -> Match | None:
        """Claims nothing."""
        match = None if self.overdue_age_s else self._find(call)
        if match and (caller := self.overtaker(match.entry, match.identical)) is not None:
            match = self.matcher.callers_own(self.asked(call), caller) or match
        if match and self._due_before(match.entry):
            match = self._one_in_order(call)
        return match if match and self._can_serve(match.entry, call) else None

    def overtaker(self, entry: Recorded, is_identical: bool) -> int | None:
        """The present caller, if this match is another's and one of its own may be just as good."""
        caller = self._callers.current().id
        if caller is None or entry.caller in (None, caller) or self._options.strict_order:
            return None
        if is_identical and not self.matcher.has_twin(entry):
            return None
        return caller if caller in self.recording.by_caller and self.recording.callers_overlapped else None

    def explain(self, call: Call | ToolRun) -> CallResult:
        """For a call that has no match."""
        asked, step = self.asked(call), call.attributes.get(attr.STEP)
        if not self._exists:
            return self.explainer.no_recording(asked, step)
        if self.overdue_age_s:
            return self.explainer.stale(asked, step, self.overdue_age_s)
        if (match := self._find(call)) is None:
            if isinstance(call, Call) and call.is_in_background:
                return self.explainer.explain_background(asked)
            return self.explainer.explain(asked, step)
        if due := self._due_before(match.entry):
            return self.explainer.out_of_order(asked, step, match.entry, due)
        return self.explainer.unavailable(asked, step, match.entry)

    def _find(self, call: Call | ToolRun) -> Match | None:
        entry = None
        if isinstance(call, ToolRun):
            entry = self.matcher.identical(("tool", call.tool.name), call.arguments_text)
            if entry and call.classes.changes(entry.attributes):
                entry = None
        elif call.dialect:
            body = call.request.body.decode("utf-8", "surrogateescape")
            entry = self.matcher.identical(llm_route(call.dialect, call.request.url), body)
        if entry:
            return Match(entry, identical=True)
        asked = self.asked(call)
        matcher, redactor = self.matcher, self._settings.redactor
        match = matcher.find(asked) or matcher.find_tool_turn(asked) or matcher.find_scrubbed(asked)
        if match is None and isinstance(call, ToolRun):
            return self._foreign_run(call) or self._without_receivers_names(call, asked)
        match = match or next(filter(None, map(matcher.find, asked.with_dummy_credentials())), None)
        if match is None and isinstance(call, Call) and redactor.keys:
            match = matcher.find(self._scrubbed_in_turn(call))
        return match

    def _scrubbed_in_turn(self, call: Call) -> Asked:
        """As a recorded call is now, in which just a part was scrubbed of a value that a key names."""
        request = self._settings.redactor.request(Redactor(self._options.redact).request(call.request))
        return Asked.of_request(request, call.dialect, call.provider is not None)

    def _without_receivers_names(self, run: ToolRun, asked: Asked) -> Match | None:
        """An older recording holds no argument with a receiver's name, whatever it was."""
        if not (names := RECEIVERS & run.arguments.keys() & run.tool.signature.parameters.keys()):
            return None
        arguments = {name: value for name, value in asked.content.items() if name not in names}
        return self.matcher.find(Asked(asked.route, arguments=to_json(arguments), classes=asked.classes))

    def _foreign_run(self, run: ToolRun) -> Match | None:
        """Other tracers store arguments by position, or without their defaults."""
        for entry in self.recording.foreign_tools.get(run.tool.name, ()):
            from spanreel_replayer.reconstruct import same_arguments

            is_free = entry.position not in self._ledger.claims
            if is_free and entry.content and same_arguments(entry.content, run):
                return Match(entry)
        return None

    def asked(self, call: Call | ToolRun) -> Asked:
        if isinstance(call, ToolRun):
            return Asked(("tool", call.tool.name), arguments=call.arguments_text, classes=call.classes)
        request = self._settings.redactor.request(call.request)
        return Asked.of_request(request, call.dialect, call.provider is not None)

    def _can_serve(self, entry: Recorded, call: Call | ToolRun) -> bool:
        attributes = entry.attributes
        if isinstance(call, ToolRun):
            return not call.tool.is_replayed or (attr.TOOL_RESULT in attributes and entry.is_intact)
        if entry.content is None:
            return isinstance(call.dialect, WritingDialect)
        return entry.is_intact and (attr.RESPONSE_BODY in attributes or attr.FAILURE in attributes)

    def _due_before(self, entry: Recorded) -> Recorded | None:
        if not self._options.strict_order:
            return None
        calls, claims = self.recording.calls, self._ledger.claims
        if entry.category == "http" or entry.position in claims:
            return None
        if self._options.allow_unused:  # calls may be left out, but not be made late
            later = (calls[position] for position in claims if position > entry.position)
            return next(
                (each for each in later if each.category != "http" and not self._is_inner(each)), None
            )
        while self._next_due < entry.position and not self._is_awaited(calls[self._next_due]):
            self._next_due += 1
        return calls[self._next_due] if self._next_due < entry.position else None

    def _one_in_order(self, call: Call | ToolRun) -> Match | None:
        """Of equal calls, the first may be too late or too early where another is not."""
        claims = self._ledger.claims
        equal = self.matcher.equals(self.asked(call), lambda entry: not self._due_before(entry))
        usable = (each for each in equal if self._options.allow_repeats or each.entry.position not in claims)
        return min(usable, key=lambda each: each.entry.position in claims, default=None)

    def pass_over(self, faulted: Recorded) -> None:
        """The run may go on without its answer."""
        for entry in (faulted, *self.recording.inside.get(faulted.span_id, ())):
            self._ledger.count(f"passed over {entry.position}")

    def _is_awaited(self, entry: Recorded) -> bool:
        is_due = entry.position not in self._ledger.claims and entry.category != "http"
        is_excused = self._may_go_unasked(entry) or self._ledger.counters.get(f"passed over {entry.position}")
        return is_due and not is_excused

    def _may_go_unasked(self, entry: Recorded) -> bool:
        is_live = _LIVE_NAMES.get(entry.category or "") in self._options.live
        return is_live or self.recording.is_optional(entry, self._ledger.claims)

    def _is_served(self, entry: Recorded) -> bool:
        """On its own, and not with a tool that made it."""
        return self._is_answered(entry) and not self._is_inner(entry)

    def _is_inner(self, entry: Recorded) -> bool:
        tools = (outer for outer in self.recording.ancestors(entry) if outer.category == "tool")
        return any(map(self._is_answered, tools))

    def _is_answered(self, entry: Recorded) -> bool:
        return not self._may_go_unasked(entry) and entry.tool_name not in self._tools_that_run

    def turn(self, match: Match) -> Pauses | None:
        if not self.holds_calls_back:
            return None
        return self._finish_order.turn(match.entry, only_for_losers=not self._options.finish_order)

    def claim(self, match: Match, call: Call | ToolRun, *, is_answered: bool = True) -> None:
        entry, step, volatile = match.entry, call.attributes.get(attr.STEP), self.matcher.volatile
        if entry.position in self._ledger.claims:
            self._ledger.note("repeated steps", self._ledger.claims[entry.position])
        self._ledger.claim(entry.position, step)
        self.matcher.read_ahead(entry)
        volatile.bind(match.pairs)
        if isinstance(call, Call) and entry.header_changes(call.request.headers, call.dialect):
            scrubbed = self._settings.redactor.request(call.request)
            for change in entry.header_changes(scrubbed.headers, call.dialect):
                self._ledger.note("headers", (called(call.category, entry.label, step), *change))
        if isinstance(call, Call) and call.request.body.startswith(b"--"):
            types = upload_types(request_of(entry.span.attributes).body), upload_types(call.request.body)
            if types[0] != types[1]:
                self._ledger.note("upload types", (called(call.category, entry.label, step), *types))
        if volatile.is_declared and is_answered:
            volatile.pin(_brought_in_by(entry), entry.aliases)
        for where, old, new in match.reworded.changes if match.reworded else ():
            from spanreel_instrumentation.diffs import word_diff

            assert match.reworded
            self._ledger.note("drift", asdict(Drift(step, where, match.reworded.score, word_diff(old, new))))

    def let_run(self, match: Match, run: ToolRun) -> None:
        """For a tool that replay matches but does not answer for."""
        self.claim(match, run, is_answered=False)
        self._tools_that_run.add(run.tool.name)
        run.attributes[attr.RECORDED_SPAN_ID] = match.entry.span_id

    def tool_skipped_during(self, call: Recorded) -> Recorded | None:
        for entry in self.recording.calls:
            is_claimed_tool = entry.category == "tool" and entry.position in self._ledger.claims
            is_skipped = is_claimed_tool and self._is_answered(entry)
            if is_skipped and entry.span.start_ns < call.span.start_ns < entry.span.end_ns:
                return entry
        return None

    def plan(self, match: Match, call: Call, miss: Callable[[CallResult], BaseException]) -> Plan:
        entry, attributes = match.entry, match.entry.attributes
        plan = Plan(marks=replay_marks(entry), paced=self._options.simulate_latency, turn=self.turn(match))
        if entry.content is None:
            from spanreel_replayer.reconstruct import answer

            assert isinstance(call.dialect, WritingDialect)
            response = answer(attributes, call.dialect, call.request)
            plan.marks[attr.RECONSTRUCTED] = True
        else:
            response = response_of(attributes)
        if not call.dialect:
            response = jsonrpc.readdressed(response, attributes, call.request)
        if replacements := self._replacements(entry):
            response = self.matcher.volatile.with_renewed_links(response, entry.aliases)
            response = replace_in_response(response, replacements)
        elif match.identical and not entry.header_changes(call.request.headers, call.dialect):
            plan.known = of_the_call(entry)
        if not match.identical and call.dialect and entry.content is not None:
            old, new = (
                len(canonical_text(asked.content)) for asked in (Asked.of_entry(entry), self.asked(call))
            )
            if new > old:
                plan.marks[attr.ADDED_TOKENS] = -((old - new) // _CHARACTERS_PER_TOKEN)
        plan.response, plan.waited_s = response, plan.marks[attr.RECORDED_DURATION] / 1000
        if plan.paced:
            plan.delay_s = response.chunk_times_ms[0] / 1000 if response.chunk_times_ms else plan.waited_s
        if response.failure:
            step = call.attributes.get(attr.STEP)
            plan.overrun = lambda: miss(self.explainer.read_too_far(self.asked(call), step, entry))
        return plan

    def tool_outcome(self, match: Match) -> Attributes:
        attributes = of_the_call(match.entry)
        has_pairs = self._ledger.notes["volatile"]
        if has_pairs and (replacements := self.matcher.volatile.replacements(match.entry.aliases)):
            for name in attributes.keys() & {attr.TOOL_RESULT, attr.TOOL_OUTCOME}:
                attributes[name] = replaced(attributes[name], replacements)
        return attributes

    def _replacements(self, entry: Recorded) -> dict[str, str]:
        """This run's volatile values, and what this run has shown to be behind placeholders."""
        redactor = self._settings.redactor
        restored = redactor.known_values() if attr.REDACTIONS in entry.attributes else {}
        renewed = self.matcher.volatile.replacements(entry.aliases)
        return restored | {old: redactor.originals.get(new) or new for old, new in renewed.items()}


def _brought_in_by(entry: Recorded) -> str:
    get = entry.attributes.get
    if entry.category == "http":
        return f"{get(attr.RESPONSE_BODY, '')} {links_in(response_of(entry.attributes))}"
    return f"{get(attr.OUTPUT_MESSAGES, '')} {get(attr.TOOL_RESULT, '')}"


def of_the_call(entry: Recorded) -> Attributes:
    attributes = entry.attributes.copy()
    for name in _OF_THAT_RUN:
        attributes.pop(name, None)
    return attributes


def replay_marks(entry: Recorded) -> Attributes:
    marks = {
        attr.REPLAYED: True,
        attr.RECORDED_SPAN_ID: entry.span_id,
        attr.RECORDED_DURATION: entry.duration_ms,
    }
    if entry.was_overridden:  # the bytes are in the application's API, and would be priced as its model
        marks |= {name: value for name, value in entry.attributes.items() if name.startswith(_AS_BILLED)}
    return marks
