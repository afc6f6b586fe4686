"""Decides when a session's faults fire. Call it while holding the ledger."""

import json
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.call import Call
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.hooks import Plan
from spanreel_instrumentation.model import Prompt, parts_in
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_replayer import wire_faults
from spanreel_replayer.faults import Fault, parse_fault
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.report import FiredFault

FOR_TOOLS_TOO = ("timeout", "custom_exception", "latency_jitter")


class Injector:
    def __init__(self, faults: tuple[Any, ...], ledger: Ledger) -> None:
        self._faults = [parse_fault(fault) for fault in faults]
        self._ledger = ledger
        self._paid_for: dict[int, Response] = {}

    def never_fired(self) -> list[Fault]:
        return [fault for index, fault in enumerate(self._faults) if not self._times_fired(index)]

    def faulted_steps(self) -> set[int]:
        """Those with an attempt that a fault kept from its answer."""
        notes = self._ledger.notes
        failed = {fired["step"] for fired in notes["faults"] if fired["kind"] != "latency_jitter"}
        given_up = set(notes["delayed steps"]) - set(notes["awaited steps"])
        return failed | given_up

    def plan(self, call: Call, peek: Callable[[], Response | None], honest: Callable[[], Plan]) -> Plan:
        """`peek` gives the recorded reply without using it up, or None for a live call."""
        __tracebackhide__ = True
        prompt = _prompt_of(call)
        decide = partial(self._decide, call, prompt, peek, honest)
        if not (delay_s := self.delay_s(call, prompt)):
            return decide()
        self._ledger.note("delayed steps", call.attributes[attr.STEP])
        if (waited_s := _patience_s(call, delay_s)) < delay_s:
            return Plan(wire_faults.timed_out(), delay_s=waited_s, marks={attr.FAULT_DELAY: waited_s * 1000})
        return Plan(delay_s=delay_s, then=partial(self._after_delay, call, decide))

    def _after_delay(self, call: Call, decide: Callable[[], Plan]) -> Plan:
        __tracebackhide__ = True
        assert call.session
        with self._ledger:
            self._ledger.note("awaited steps", call.attributes[attr.STEP])
            try:
                return decide()
            except SpanreelError as error:
                raise call.session.halt(error) from None

    def _decide(
        self, call: Call, prompt: Prompt, peek: Callable[[], Response | None], honest: Callable[[], Plan]
    ) -> Plan:
        __tracebackhide__ = True
        plan = self._failure(call, prompt) or self._reply(call, prompt, peek, honest)
        if attr.FAULT in call.attributes and not (plan.response or plan.raises):
            call.attributes[attr.FAULT_ON_LIVE] = call.attributes.pop(attr.FAULT)
        return plan

    def _failure(self, call: Call, prompt: Prompt) -> Plan | None:
        for index, fault in self._due(call, prompt):
            if fault.kind == "custom_exception":
                return Plan(raises=fault.exception(), marks=self._fire(index, call))
            if response := wire_faults.made_up(fault, call):
                delay_s = _patience_s(call, fault.arguments.get("delay", 0))
                return Plan(response, delay_s=delay_s, marks=self._fire(index, call, delay_s * 1000))
        return None

    def _reply(
        self, call: Call, prompt: Prompt, peek: Callable[[], Response | None], honest: Callable[[], Plan]
    ) -> Plan:
        __tracebackhide__ = True
        held = self._paid_for.get(call.attributes[attr.STEP])
        may_damage = any(self._damaging(call, prompt))
        if may_damage and (real := held or peek()) and (damage := self._damage(call, prompt, real)):
            return damage
        plan = Plan(held, marks={attr.REPLAYED: True}) if held else honest()
        if may_damage and plan.response is None:
            plan.disturb = partial(self._disturb, call, prompt)
        return plan

    def _damaging(self, call: Call, prompt: Prompt) -> Iterator[tuple[int, Fault]]:
        for index, fault in self._due(call, prompt):
            if fault.kind in wire_faults.DAMAGING and (prompt.stream or fault.kind != "cut_stream"):
                yield index, fault

    def _damage(self, call: Call, prompt: Prompt, real: Response) -> Plan | None:
        for index, fault in self._damaging(call, prompt):
            if response := wire_faults.damaged(fault, call, real, prompt.stream):
                return Plan(response, marks=self._fire(index, call))
        return None

    def _disturb(self, call: Call, prompt: Prompt, live: Response) -> Response:
        with self._ledger:
            damage = self._damage(call, prompt, live)
        if not (damage and damage.response):
            return live
        call.plan.marks[attr.FAULT_ON_LIVE] = damage.marks[attr.FAULT]
        self._paid_for[call.attributes[attr.STEP]] = live  # the retry gets it, so it is paid for once
        return damage.response

    def tool_failure(self, run: ToolRun) -> BaseException | None:
        for index, fault in self._due(run, None):
            if fault.kind != "latency_jitter":
                run.attributes[attr.FAULT_DELAY] = run.attributes.get(attr.FAULT_DELAY, 0)
                run.attributes |= self._fire(index, run, fault.arguments.get("delay", 0) * 1000)
                is_timeout = fault.kind == "timeout"
                return TimeoutError(f"{run.tool.name} timed out.") if is_timeout else fault.exception()
        return None

    def delay_s(self, call: Call | ToolRun, prompt: Prompt | None = None) -> float:
        for index, fault in self._due(call, prompt):
            if fault.kind == "latency_jitter":
                dice, given = _dice(f"delay {index}", fault, call), fault.arguments
                call.attributes |= self._fire(index, call, dice.uniform(given["min_ms"], given["max_ms"]))
        return float(call.attributes.get(attr.FAULT_DELAY, 0)) / 1000

    def _due(self, call: Call | ToolRun, prompt: Prompt | None) -> Iterator[tuple[int, Fault]]:
        step = call.attributes[attr.STEP]
        for index, fault in enumerate(self._faults):
            if (
                self._times_fired(index) < fault.times
                and fault.aim.get("step", step) == step
                and (_hits_model_call(fault, call, prompt) if prompt else _hits_tool(fault, call))
                and _dice(f"fire {index}", fault, call).random() < fault.aim.get("probability", 1)
            ):
                yield index, fault

    def _times_fired(self, index: int) -> int:
        return self._ledger.counters[f"fault {index}"]

    def _fire(self, index: int, call: Call | ToolRun, delay_ms: float = 0) -> dict[str, Any]:
        """Returns the marks for the call's span."""
        kind = self._faults[index].kind
        self._ledger.count(f"fault {index}")
        self._ledger.note("faults", asdict(FiredFault(kind, call.attributes[attr.STEP])))
        in_all_ms = call.attributes.get(attr.FAULT_DELAY, 0.0) + delay_ms
        return {attr.FAULT: kind} | ({attr.FAULT_DELAY: in_all_ms} if delay_ms else {})


def _hits_tool(fault: Fault, run: Call | ToolRun) -> bool:
    name, aim = run.attributes[attr.TOOL_NAME], fault.aim
    is_aimed_here = "tool" in aim or "step" in aim
    suits = fault.kind == "tool_error" or (fault.kind in FOR_TOOLS_TOO and is_aimed_here)
    return suits and aim.get("tool", name) == name and "model" not in aim


def _hits_model_call(fault: Fault, call: Call | ToolRun, prompt: Prompt) -> bool:
    """Aimed at a tool, a provider's fault hits model calls inside it, and the one that gets its result."""
    aim = fault.aim
    if fault.kind == "tool_error" or not fnmatchcase(prompt.model or "", aim.get("model", "*")):
        return False
    if "tool" not in aim:
        return True
    tools = [scope.attributes.get(attr.TOOL_NAME) for scope in call.scopes()]
    asked_at = max((at for at, each in enumerate(prompt.messages) if each["role"] == "assistant"), default=0)
    if any(message["role"] == "tool" for message in prompt.messages[asked_at:]):
        tools += [part.get("name") for part in parts_in(prompt.messages[asked_at:])]
    return fault.kind not in FOR_TOOLS_TOO and aim["tool"] in tools


def _patience_s(call: Call, delay_s: float) -> float:
    """How much of a delay the client waits for."""
    return min(delay_s, call.request.timeout_s or delay_s)


def _prompt_of(call: Call) -> Prompt:
    assert call.dialect
    with suppress(Exception):  # the body may be in any shape
        return call.dialect.read_request(call.request.url, json.loads(call.request.body))
    return Prompt()


def _dice(purpose: str, fault: Fault, call: Call | ToolRun) -> random.Random:
    """The same for a given seed and attempt, whatever else happens in the run."""
    step, attempt = call.attributes[attr.STEP], call.attributes[attr.ATTEMPT]
    return random.Random(f"{fault.aim.get('seed', 0)} {purpose} {step} {attempt}")
