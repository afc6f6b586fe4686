"""The session of one scenario run. It adds mock results, a turn limit, and a budget for all runs."""

import copy
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spanreel.scenarios.model import RAISE
from spanreel.scenarios.numbering import CallNumbers
from spanreel.scenarios.shapes import as_returned_by, shaped_like
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import tool_links, typed_values
from spanreel_instrumentation.call import Call
from spanreel_instrumentation.errors import Halt, SpanreelError
from spanreel_instrumentation.hooks import Plan
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import Attributes, Span
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_instrumentation.tools import Tool
from spanreel_instrumentation.tracing import OpenSpan
from spanreel_replayer.budget import LIMITS, Budget
from spanreel_replayer.director import Brief, Director
from spanreel_replayer.hosted import HostedSession
from spanreel_replayer.journal import Journal
from spanreel_replayer.late_secrets import without_late_secrets
from spanreel_replayer.ledger import Ledger

_TOO_MANY_TURNS = "The step has no answer after {} model calls (max_turns)."


class TurnLimit(Halt):
    """A step took too many model calls."""


class Stopped(Halt):
    """The whole command is ending."""


class ToolError(Exception):
    """A tool's failure, made up by a mock or an experiment."""


class RefusedCall(Tool):
    """Stands for a call that no tool can take. No mock answers for it."""


class Account:
    """What all the runs of one command have used, and whether they have to stop."""

    def __init__(self, limits: Mapping[str, Any], options: Options) -> None:
        self.made, self.saved = 0, 0
        """Model calls that were sent, and those that were replayed."""
        self.unanswered = 0
        self.stopped: str | None = None
        self.error: BaseException | None = None
        """What stopped the runs, where that was no budget."""
        self.was_answered = False
        self._lock = threading.Lock()
        given = {name: limits.get(name) for name in LIMITS}
        has_limit = any(limit is not None for limit in given.values())
        self._budget = Budget(options.model_copy(update=given), Ledger()) if has_limit else None

    def stop(self, error: BaseException) -> None:
        with self._lock:
            self.error = self.error or error
            self.stopped = self.stopped or str(error) or "Interrupted."

    def spend(self, span: Span) -> None:
        with self._lock:
            if attr.REPLAYED in span.attributes:
                self.saved += 1
                return
            self.made += 1
            self.unanswered += span.status == "error" and span.attributes.get(attr.HTTP_STATUS) != 400
            self.was_answered |= span.status != "error"
            if self._budget:
                self._budget.spend(span)
                if breach := self._budget.breach():
                    reason = " ".join(str(breach).split())
                    self.stopped = self.stopped or reason.replace(
                        "The run passed", "The runs together passed"
                    )


@dataclass(frozen=True)
class MadeUp:
    """What a tool gives in place of running."""

    result: Json
    real: Json = None
    """The stored outcome that it is an edited copy of, if that has types which JSON lacks."""


@dataclass
class Script:
    """What one run is given."""

    account: Account
    max_turns: int | None = None
    mocks: Mapping[str, list[Json]] = field(default_factory=dict)
    changes: Mapping[tuple[str, int], MadeUp] = field(default_factory=dict)
    """By a tool's name and the call's number: what that one call gives."""
    turns: int = 0
    """Model calls so far in the current step."""


class _Director(Director):
    is_trial = True

    def __init__(self, brief: Brief, script: Script) -> None:
        mocked = [name for name, mocks in script.mocks.items() if mocks]
        mocked += [name for name, _ in script.changes]
        super().__init__(replace(brief, mocked_tools=mocked), Ledger(), Journal(brief.name, durable=False))
        self.script, self.shortcut = script, None  # the script has a say in every call
        self._numbers = CallNumbers()

    def plan(self, call: Call) -> Plan:
        script = self.script
        if script.account.stopped:
            raise self.halt(Stopped(script.account.stopped))
        if call.category == "llm" and script.max_turns and script.turns >= script.max_turns:
            raise self.halt(TurnLimit(_TOO_MANY_TURNS.format(script.turns)))
        return super().plan(call)

    def plan_tool(self, run: ToolRun) -> Attributes | None:
        with self.ledger:
            recorded = super().plan_tool(run)
            name, number = run.tool.name, self._numbers.take(run.tool.name, run.arguments_text)
        mocks = self.script.mocks.get(name)
        if recorded is None and not run.injected:
            if (name, number) in self.script.changes:
                _answer(run, self.script.changes[name, number])
            elif mocks and not isinstance(run.tool, RefusedCall):
                _answer(run, MadeUp(mocks[min(number, len(mocks) - 1)]))
        return recorded

    def collect(self, span: OpenSpan) -> None:
        super().collect(span)
        if span.category == "tool" and not isinstance(span, ToolRun):  # replayed with the tool around it
            with self.ledger:
                self._numbers.take(span.described[attr.TOOL_NAME], span.described[attr.TOOL_ARGUMENTS])
        elif span.category == "http":
            _ = span.span  # scrubbing it now learns its tokens before a tool hands them on
        elif isinstance(span, Call) and span.category == "llm":
            self.script.turns += (
                not span.failed and span.dialect is not None and span.dialect.operation != "embeddings"
            )
            with self.ledger:
                self._numbers.read(span.described)
            try:
                self.script.account.spend(span.span)
            except SpanreelError as error:
                self.halt(error)


def _answer(run: ToolRun, made_up: MadeUp) -> None:
    """Ends a tool's run without running its function."""
    result = copy.deepcopy(made_up.result)  # the agent may change it
    if isinstance(result, dict) and result.keys() == {RAISE}:
        run.injected = ToolError(result[RAISE])
        return
    if call_id := tool_links.take_call_id(run, run.tool.name, run.arguments):
        run.attributes[attr.TOOL_CALL_ID] = call_id
    stored = typed_values.unmarked(made_up.real or {}).get("items" if run.tool.is_generator else "value")
    if stored is None:
        run.give(as_returned_by(run.tool, result))
    else:
        run.give(shaped_like(typed_values.load(stored, run.tool.namespace), result))


class Stage(HostedSession):
    """It saves nothing itself: the runner stores its spans with their verdicts."""

    def __init__(
        self, name: str, script: Script, options: Mapping[str, Any], base: Path | None = None
    ) -> None:
        """With `base`, the recording there is replayed up to the option `fork_at_step`."""
        mode = (
            {"mode": "auto", "fork_name": "trial", "allow_unused": True} if base else {"mode": "passthrough"}
        )
        super().__init__(base or "scenario", {**options, **mode}, lambda brief: _Director(brief, script))
        self.name, self._script, self._counted = name, script, set[str]()
        if self.options.mode == "replay":
            raise SpanreelError(
                "This needs a live model, which mode replay, set by flag or variable, forbids."
            )
        if self.options.payloads == "none":
            raise SpanreelError("Expectations read a run's payloads, so the option payloads can't be none.")

    def settle_step(self) -> None:
        """Catches up with what the script had no say in, such as a child process's calls."""
        director, script = self.director, self._script
        for span in director.journal.of_children():
            if span.category == "llm" and span.span_id not in self._counted:
                self._counted.add(span.span_id)
                script.turns += span.status != "error" and span.attributes.get(attr.OPERATION) != "embeddings"
                script.account.spend(span)
        with director.ledger as ledger:
            for problem in ledger.notes["out of reach"]:
                script.account.stop(SpanreelError(problem))
                raise director.halt(Stopped(problem))
        if script.max_turns and script.turns > script.max_turns:
            director.halt(TurnLimit(_TOO_MANY_TURNS.format(script.max_turns)))

    @property
    def clean_spans(self) -> list[Span]:
        return without_late_secrets(self.spans, self.director.settings.redactor)
