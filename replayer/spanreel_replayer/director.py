"""Decides each call of a session. It composes the steps, budget, faults, fork, player and override."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import hooks, loading
from spanreel_instrumentation.call import Call
from spanreel_instrumentation.errors import (
    BudgetExceeded,
    Halt,
    ReplayMismatch,
    SpanreelError,
    TraceFileError,
    logger,
)
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.hooks import Plan
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.secrets import PLACEHOLDER
from spanreel_instrumentation.settings import Settings, process_settings
from spanreel_instrumentation.span import Attributes
from spanreel_instrumentation.timing import SteadyClock
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_instrumentation.tracing import OpenSpan, current_scope
from spanreel_replayer import ambient, clock, inner_calls, skipped_time
from spanreel_replayer.budget import LIMITS, Budget
from spanreel_replayer.callers import Callers
from spanreel_replayer.fork import Fork, is_fork
from spanreel_replayer.forms import Forms
from spanreel_replayer.hosts import AllowedHosts
from spanreel_replayer.journal import Journal
from spanreel_replayer.keys import refuse_placeholder
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.matching import Match
from spanreel_replayer.player import Player, replay_marks
from spanreel_replayer.report import CallResult, Miss
from spanreel_replayer.shortcut import Shortcut
from spanreel_replayer.stalls import StallWatch, tell_of_a_halt
from spanreel_replayer.steps import Steps

Activity = Literal["record", "replay", "extend", "fork", "passthrough"]
_ERRORS = {kind.__name__: kind for kind in (ReplayMismatch, BudgetExceeded)}
_MOCK_IN_A_CHILD = (
    "The tool {} was called in a child process, where a mock or an experiment can't answer for it, "
    "so it was not run. Call it in the entrypoint's own process."
)
_SESSION_IN_A_SCENARIO = (
    "The entrypoint opens the session {!r}, which would hide its calls from mocks, limits and expectations. "
    "Point the scenario at a function that opens none."
)
_RECOVERY = (
    'if this is how the code recovers from the fault, record that with mode="extend" and the same fault, '
    "then set allow_unused=True. Otherwise, without the fault: "
)
_LOST_CHANGE = (
    "%r changed while the tool %s was recorded. Replay skips the tool, and so that change. "
    "If the run depends on it, use @spanreel.tool(replay=False)."
)


@dataclass(frozen=True)
class Brief:
    """All that a process needs to take part in a session."""

    name: str
    path: Path
    activity: Activity
    """What the mode comes to, given the options and whether the recording exists."""
    options: Options
    run_id: str
    record_command: str | None = None
    branch: str | None = None
    """The name that a fork is saved under."""
    folders: list[str] = field(default_factory=loading.module_folders)
    pid: int = field(default_factory=os.getpid)
    """Of the process that opened the session."""
    mocked_tools: Sequence[str] | None = None
    """Set in a scenario. Only that process can answer for these, and no other may run them."""


class Director:
    is_trial = False
    """Whether an experiment chose the fork, which may well end before any live call."""

    def __init__(self, brief: Brief, ledger: Ledger, journal: Journal) -> None:
        self.brief, self.ledger, self.journal = brief, ledger, journal
        self.path = brief.path.absolute()  # the application may change its folder later
        loading.session_folders[:] = brief.folders
        options, inherited = brief.options, process_settings()
        self.settings = Settings(options, inherited.tracer_provider, inherited.meter_provider)
        self.hosts = AllowedHosts(options.allow_hosts)
        self.callers, self.clock = Callers(), SteadyClock()
        self.is_open = False
        self.keeps_tools = brief.activity in ("record", "extend", "fork")
        self.errors: list[BaseException] = []
        self.player = self.budget = self.injector = self.override = None
        if brief.activity not in ("record", "passthrough"):
            self.player = Player(brief.path, self.settings, ledger, self.callers, brief.record_command)
        if any(getattr(options, name) is not None for name in LIMITS):
            self.budget = Budget(options, ledger)
        if options.faults:
            from spanreel_replayer.injector import Injector

            self.injector = Injector(options.faults, ledger)
        if options.override:
            from spanreel_replayer.override import Override

            self.override = Override(options.override, options.allow_lossy, ledger)
        Forms(options)  # a bad JSON path is an error now, and not first in replay
        if options.semantic:
            from spanreel_replayer.semantic import scorer_for

            scorer_for(options.semantic)  # a model is downloaded now, before replay goes offline
        self.steps = Steps(ledger)
        self.shortcut: hooks.Shortcut | None = None
        if self.player and brief.activity == "replay" and not (self.budget or self.injector or options.live):
            looks_closer = options.strict_order or options.simulate_latency or options.ttl is not None
            self.shortcut = None if looks_closer else Shortcut(self, self.player)
        self._under_way: set[Call | ToolRun] = set()
        self._stalls: StallWatch | None = None
        name = brief.branch or brief.name
        named = {attr.RUN_ID: brief.run_id, attr.RECORDING: name, attr.RUN_MODE: brief.activity}
        self.root = OpenSpan(name, "session", self.settings, None, named, for_host=False)
        self.root.session = self

    @cached_property
    def fork(self) -> Fork | None:
        options = self.brief.options
        is_wanted = self.player and self.brief.activity != "extend" and (is_fork(options) or options.live)
        if not (self.player and is_wanted):
            return None
        fork = Fork(options, self.player.recording, self.ledger)
        self.player.past_the_fork = fork.all_past
        return fork

    @contextmanager
    def directing(self) -> Iterator[None]:
        from spanreel_replayer.session_patches import patches_for

        with ExitStack() as stack:
            for patch in patches_for(self):
                stack.enter_context(patch)
            self._stalls = stack.enter_context(
                closing(StallWatch(self._has_call_under_way, self.first_error))
            )
            self.is_open = True
            try:
                yield
            finally:
                for call in list(self._under_way):
                    call.abandon()
                self.is_open = False

    @property
    def calls_nothing_live(self) -> bool:
        return self.brief.activity == "replay" and not self.brief.options.live

    def _has_call_under_way(self) -> bool:
        return any(isinstance(each, Call) for each in list(self._under_way))

    def scope(self) -> OpenSpan:
        scope = current_scope.get() or self.callers.starting_scope()
        return scope if scope and scope.session is self else self.root

    def admit_session(self, name: str) -> None:
        """One is about to open inside this one, and will take the calls."""
        if self.brief.mocked_tools is not None:
            raise self._out_of_reach(_SESSION_IN_A_SCENARIO.format(name))

    def _out_of_reach(self, problem: str) -> BaseException:
        """It is no failure of the agent's, so the scenario stops."""
        with self.ledger:
            self.ledger.note("out of reach", problem)
        return self.halt(SpanreelError(problem))

    def exempts(self, url: str, provider: str | None) -> bool:
        return self.hosts.exempts(url, provider)

    def plan(self, call: Call) -> Plan:
        __tracebackhide__ = True
        with self.ledger:
            try:
                self._begin(call)
                if self.injector and call.dialect:
                    self._note_recorded_start(call, may_be_faulted=True)
                    plan = self.injector.plan(
                        call, partial(self._peek, call), partial(self._honest_plan, call)
                    )
                else:
                    plan = self._honest_plan(call)
            except SpanreelError as error:
                raise self.halt(error) from None
            self._under_way.add(call)
            return plan

    def _begin(self, call: Call | ToolRun) -> None:
        __tracebackhide__ = True
        clock.cancel_backoff()
        if self.budget and (breach := self.budget.breach()):
            raise self.halt(breach)
        self.steps.number(call)
        if self.keeps_tools and (caller := self.callers.current().id) is not None:
            call.attributes[attr.CALLER] = caller

    def _note_recorded_start(self, call: Call | ToolRun, *, may_be_faulted: bool) -> None:
        """Should a fault end this step, the calls that came before it are still due."""
        if self.player and (match := self.player.match(call)):
            entry = match.entry
            self.ledger.note("recorded starts", (call.attributes[attr.STEP], entry.position))
            if may_be_faulted:
                self.player.pass_over(entry)

    def _look_up(self, call: Call | ToolRun) -> Match | None:
        """None for a call that goes live."""
        __tracebackhide__ = True
        if self.player is None:
            return None
        match = self.player.match(call)
        if self.fork and self.fork.sends(call, match.entry if match else None, self.callers.current().id):
            match = None
        elif match is None and self.brief.activity != "extend":
            raise self._miss(self.player.explain(call))
        if match is None and call.category != "llm" and not self.is_trial:
            self._note_a_placeholder(call.arguments if isinstance(call, ToolRun) else call.request)
        return match

    def _note_a_placeholder(self, given_live: object) -> None:
        if found := PLACEHOLDER.search(repr(given_live)):
            self.ledger.note("placeholders", found[0])

    def _peek(self, call: Call) -> Response | None:
        if not ((match := self._look_up(call)) and self.player):
            return None
        with self.player.matcher.volatile.supposing(match.pairs):
            return self.player.plan(match, call, self._miss).response

    def _honest_plan(self, call: Call) -> Plan:
        __tracebackhide__ = True
        if (match := self._look_up(call)) and self.player:
            self.player.claim(match, call)
            return self.player.plan(match, call, self._miss)
        plan = Plan()
        if self.override and call.dialect:
            self.override.restore_placeholders(call.request, self.settings.redactor)
            plan = self.override.plan(call.request, call.dialect)
        refuse_placeholder(plan.request or call.request)
        return plan

    def plan_tool(self, run: ToolRun) -> Attributes | None:
        __tracebackhide__ = True
        with self.ledger:
            try:
                return self._plan_tool(run)
            except TraceFileError as error:  # a large recording is read as it is needed
                raise self.halt(error) from None

    def _plan_tool(self, run: ToolRun) -> Attributes | None:
        __tracebackhide__ = True
        self._begin(run)
        if self.ledger.notes["used input"]:  # which came as JSON, with its dates as text
            run.classes = run.classes._replace(matches_any_text=True)
        if self.injector:
            run.delay_s = self.injector.delay_s(run)
            try:
                failure = self.injector.tool_failure(run)
            except SpanreelError as error:  # its exception can't be made
                raise self.halt(error) from None
            self._note_recorded_start(run, may_be_faulted=failure is not None)
            if failure:
                run.injected, run.delay_s = failure, run.attributes[attr.FAULT_DELAY] / 1000
                return None
        match = self._look_up(run)
        if match and self.player and not run.tool.is_replayed:
            self.player.let_run(match, run)
            match = None
        elif match and self.player and self.fork and self.fork.falls_inside(match.entry):
            self.player.claim(match, run, is_answered=False)
            match = None
        if not (match and self.player):
            if run.tool.name in (self.brief.mocked_tools or ()) and not self.is_trial:
                raise self._out_of_reach(_MOCK_IN_A_CHILD.format(run.tool.name))
            if attr.FAULT in run.attributes:
                run.attributes[attr.FAULT_ON_LIVE] = run.attributes.pop(attr.FAULT)
            self._under_way.add(run)
            skipped_time.note_start(run)
            return None
        if has_calls := match.entry.span_id in self.player.recording.inside:
            for borrowed in inner_calls.settle(self.player.matcher, self.ledger, match.entry):
                if self.brief.activity != "extend":
                    asked, step = self.player.asked(run), run.attributes.get(attr.STEP)
                    raise self._miss(self.player.explainer.made_twice(asked, step, match.entry, borrowed))
                self.ledger.note("borrowed", borrowed.span_id)
        self.player.claim(match, run)
        run.delay_s += skipped_time.recorded_s(run, match.entry)
        run.attributes |= replay_marks(match.entry)
        if match.entry.source_name:
            run.attributes[attr.RECONSTRUCTED] = True
        if self.brief.options.simulate_latency:
            run.delay_s += run.attributes[attr.RECORDED_DURATION] / 1000
        run.turn = self.player.turn(match)
        if has_calls:
            inner_calls.replay(self.player.matcher, self.ledger, match.entry, run)
        return self.player.tool_outcome(match)

    def collect(self, span: OpenSpan) -> None:
        if isinstance(span, Call | ToolRun):
            self._under_way.discard(span)
            if self.keeps_tools and isinstance(span, ToolRun):
                skipped_time.note_end(span)
            if attr.TOOL_CHANGED in span.attributes:
                self._warn_of_change(span.attributes[attr.TOOL_NAME], span.attributes[attr.TOOL_CHANGED])
            if span.failed:
                with self.ledger:
                    self.steps.await_retry(span)
                was_served = attr.REPLAYED in span.attributes or attr.FAULT in span.attributes
                options = self.brief.options
                if was_served and not options.simulate_latency and options.skip_sleep is not False:
                    clock.expect_backoff()
        if self.budget and span.category == "llm":
            with self.ledger:
                try:
                    self.budget.spend(span.span, self.player.recording if self.player else None)
                except SpanreelError as error:
                    self.halt(error)
        elif self.budget and span.category == "http":
            with self.ledger:
                self.budget.mind(span.span)
        self.journal.add(span)

    def _warn_of_change(self, tool: str, argument: str) -> None:
        """In the log, which pytest shows beside a failure: the test may well not depend on the change."""
        with self.ledger:
            if not self.ledger.count(f"changed by {tool}"):
                logger.warning(_LOST_CHANGE, argument, tool)

    def is_offline(self) -> bool:
        if self.player is None or self.brief.activity == "extend":
            return False
        with self.ledger:
            return not (self.fork and self.fork.is_live("http", None, self.scope()))

    def block(self, target: str, fix: str | None) -> BaseException:
        summary = f"A connection to {target} was blocked: replay is offline, and this client is not recorded."
        advice = "make the call through httpx, requests or aiohttp, or inside a @spanreel.tool"
        miss = Miss("blocked", summary, f"{advice}; or {fix}." if fix else f"{advice}.")
        return self._miss(CallResult("blocked", "connection", target, miss=miss))

    def _miss(self, result: CallResult) -> BaseException:
        assert result.miss
        with self.ledger:
            if self.ledger.notes["faults"] and result.miss.reason in ("changed", "not recorded"):
                result.miss.fix = _RECOVERY + result.miss.fix
            self.ledger.note("misses", asdict(result))
        return self.halt(ReplayMismatch(result.miss.text()))

    def halt(self, error: BaseException) -> BaseException:
        self.errors.append(error := ambient.runner.catchable(error))
        with self.ledger:
            self.ledger.note("errors", (type(error).__name__, str(error)))
        if not isinstance(error, Halt):
            clock.expect_backoff()  # the SDK will retry it in vain
        elif self._stalls:
            self._stalls.start()
            if self.ledger.is_shared and not self.journal.is_owner:
                tell_of_a_halt(self.brief.pid)
        return error

    def first_error(self) -> BaseException | None:
        """What stopped a call, in this process or another, or the budget that the last call passed."""
        with self.ledger as ledger:
            if self.errors:
                return self.errors[0]
            for name, message in ledger.notes["errors"]:
                return _ERRORS.get(name, SpanreelError)(message)
            return self.budget.breach() if self.budget else None
