"""A run's spans, read as what expectations look at: turns, tool calls and verdicts."""

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from spanreel.jsontext import parsed
from spanreel.scenarios.messages import are_messages, last_user_text, refusal_in
from spanreel.scenarios.tool_calls import ToolCall, calls_in, tool_name
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.span import CALL_CATEGORIES, Span, run_digest
from spanreel_instrumentation.unread_calls import hides_a_reply

# On a session's span.
SCENARIO = "spanreel.scenario.name"
ROLE = "spanreel.scenario.role"  # run, judge, or the name of an experiment
MODEL = "spanreel.scenario.model"
STOPPED = (
    "spanreel.scenario.stopped"  # why the whole command ended during this run, which then counts for nothing
)
RUNS_ASKED = "spanreel.scenario.runs"
MIN_PASS_RATE = "spanreel.scenario.min_pass_rate"
JUDGED_RUN = "spanreel.scenario.judged_run"
QUESTION = "spanreel.scenario.question"  # a hash of what a judge was asked
# On a step's span, and on the events of its evaluations.
STEP = "spanreel.scenario.step"
POSITION = "spanreel.evaluation.position"
EXPECTS = "spanreel.evaluation.expects"

COMPLETED = "completed"
"""The evaluation that every run gets: that nothing raised and no limit was passed."""


@dataclass(slots=True)
class Evaluation:
    name: str
    passed: bool
    explanation: str
    expects: str = ""
    """The expectation in a few words."""
    step: int | None = None
    """From 0. None for the whole run."""
    position: int | None = None
    """Among the step's expectations."""

    @property
    def label(self) -> str:
        return (self.expects or self.name) if self.step is None else f"step {self.step + 1}: {self.expects}"

    def event(self, time_ns: int) -> dict[str, Any]:
        attributes = {
            attr.EVALUATION_NAME: self.name,
            attr.EVALUATION_LABEL: "pass" if self.passed else "fail",
            attr.EVALUATION_SCORE: float(self.passed),
            attr.EVALUATION_EXPLANATION: self.explanation,
            EXPECTS: self.expects,
            STEP: self.step,
            POSITION: self.position,
        }
        known = {name: value for name, value in attributes.items() if value is not None}
        return {"name": attr.EVALUATION_EVENT, "time_ns": time_ns, "attributes": known}

    @classmethod
    def of_event(cls, event: Mapping[str, Any]) -> "Evaluation":
        get = event["attributes"].get
        return cls(
            get(attr.EVALUATION_NAME, ""),
            get(attr.EVALUATION_LABEL) != "fail",
            *(get(attr.EVALUATION_EXPLANATION, ""), get(EXPECTS, ""), get(STEP), get(POSITION)),
        )


@dataclass(slots=True)
class Turn:
    """One user message and all that the agent did about it, or a whole run."""

    message: str = ""
    response: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    latency_ms: float = 0
    first_step: int = 0
    """The session's step at which it began."""
    finished: bool = True
    has_untimed_calls: bool = False

    @property
    def own_calls(self) -> list[ToolCall]:
        return [call for call in self.calls if not call.built_in]


class Run:
    def __init__(self, spans: Sequence[Span], originals: Mapping[str, str] | None = None) -> None:
        """`originals` has the real values behind placeholders, where known."""
        self.spans, self.originals = sorted(spans, key=attrgetter("order_ns")), originals or {}
        self.root = next((span for span in spans if span.category == "session"), spans[0])
        self.id = self.root.run_id

    @property
    def role(self) -> str | None:
        return self.root.attributes.get(ROLE)

    @property
    def counts(self) -> bool:
        """A store also holds traces of other work, such as a health check."""
        is_an_agents = any(span.category for span in self.spans)
        return is_an_agents and self.role != "judge" and STOPPED not in self.root.attributes

    @cached_property
    def digest(self) -> str:
        return run_digest(self.spans)

    @cached_property
    def _single_spans(self) -> Sequence[Span]:
        """Where two tools traced one call, only the fuller span."""
        if self.role or not any(attr.SOURCE in span.attributes for span in self.spans):
            return self.spans
        from spanreel_replayer.duplicates import duplicates  # slow to load

        twice = duplicates(self.spans)
        return [span for span in self.spans if span.span_id not in twice]

    @cached_property
    def model_calls(self) -> list[Span]:
        return [span for span in self._single_spans if span.category == "llm"]

    @property
    def chat_calls(self) -> list[Span]:
        return [span for span in self.model_calls if span.is_chat]

    @cached_property
    def evaluations(self) -> list[Evaluation]:
        """As stored."""
        events = (event for span in self.spans for event in span.events)
        return [Evaluation.of_event(event) for event in events if event["name"] == attr.EVALUATION_EVENT]

    @property
    def error(self) -> str | None:
        """What ended the run early. A first call that failed did not, if others followed."""
        root = self.root
        is_around_all = root.category not in CALL_CATEGORIES or len(self.spans) == 1
        if is_around_all and (kind := root.attributes.get(attr.ERROR_TYPE)):
            return ": ".join(filter(None, (kind, root.status_message)))
        if attr.RUN_MODE in root.attributes:  # a session saw how it ended
            return None
        from spanreel_replayer.launcher.endings import ending_of

        return f"it ended with {ending}" if (ending := ending_of(self.spans)).failed else None

    @cached_property
    def lacks_payloads(self) -> bool:
        """Also if a length limit cut a reply, which would then seem to hold no text and ask for no tool."""
        answered = (span for span in self.chat_calls if span.status != "error")
        return not all(map(self._has_reply, answered))

    @cached_property
    def unread_urls(self) -> list[str]:
        """Where a model answered in a form that no dialect reads."""
        urls = (span.attributes.get(attr.URL, span.name) for span in self.spans if hides_a_reply(span))
        return list(dict.fromkeys(url.partition("?")[0] for url in urls))

    @property
    def has_noted_answer(self) -> bool:
        return any(attr.ANSWER in span.attributes for span in self.spans)

    def _has_reply(self, span: Span) -> bool:
        if (text := span.attributes.get(attr.OUTPUT_MESSAGES)) is None:
            return attr.REQUEST_BODY in span.attributes
        is_own_and_whole = attr.SOURCE not in span.attributes and str(text).endswith("}]")
        return is_own_and_whole or are_messages(parsed(text))

    def messages(self, span: Span, name: str) -> list[Json]:
        messages = self.noted(span, name)
        return messages if are_messages(messages) else []

    @cached_property
    def step_spans(self) -> list[Span]:
        steps = [span for span in self.spans if STEP in span.attributes]
        return sorted(steps, key=lambda span: span.attributes[STEP])

    @cached_property
    def turns(self) -> list[Turn]:
        """A run that no scenario made is one turn."""
        if not self.step_spans:
            return [self._turn(self._single_spans, None)] if self.role is None else []
        inside = {step.span_id: [step] for step in self.step_spans}
        scopes = {span.span_id: span.attributes.get(attr.SCOPE_SPAN_ID) for span in self.spans}
        latest = self.step_spans[0].span_id  # for calls in threads that know of no step
        for span in self.spans:
            if span.span_id in inside:
                latest = span.span_id
            elif span.category in CALL_CATEGORIES:
                inside[_enclosing(span.span_id, scopes, inside) or latest].append(span)
        turns, next_step = [], 0
        for spans in inside.values():
            turns.append(self._turn(spans, spans[0]))
            turns[-1].first_step = next_step
            next_step = max(next_step, *(span.attributes.get(attr.STEP, -1) + 1 for span in spans))
        return turns

    @property
    def shown_turns(self) -> list[Turn]:
        """Scrubbed, as they are stored. Output and pages get passed on."""
        return (Run(self.spans) if self.originals else self).turns

    @cached_property
    def whole(self) -> Turn:
        """Every call, and the last answer."""
        turns = self.turns or [Turn()]
        calls = [call for turn in turns for call in turn.calls]
        whole = Turn(turns[-1].message, turns[-1].response, calls, sum(turn.latency_ms for turn in turns))
        whole.has_untimed_calls = any(turn.has_untimed_calls for turn in turns)
        return whole

    def noted(self, span: Span, name: str, default: Json = None) -> Json:
        """A payload that is JSON text, or was plain text in another tool's span."""
        if (text := span.attributes.get(name)) is None:
            return default
        return parsed(self.restored(text, escaped=True))

    def restored(self, text: str, *, escaped: bool = False) -> str:
        if not self.originals:
            return text
        from spanreel_instrumentation.secrets import PLACEHOLDER  # slow to load

        def original(found: Any) -> str:
            value = self.originals.get(found[0], found[0])
            return json.dumps(value)[1:-1] if escaped else str(value)

        return PLACEHOLDER.sub(original, text)

    def _turn(self, spans: Sequence[Span], step: Span | None) -> Turn:
        calls = [span for span in spans if span.category in CALL_CATEGORIES]
        timed = [step] if step else [span for span in calls if span.end_ns > span.start_ns]
        elapsed_ns = max((s.end_ns for s in timed), default=0) - min(map(_asked_ns, timed), default=0)
        turn = Turn(calls=calls_in(self, calls), latency_ms=elapsed_ns / 1e6 + _saved_by_replay_ms(calls))
        turn.has_untimed_calls = any(span.is_untimed for span in calls)
        # By their ends, as an agent outlasts those that it asks.
        groups = (
            [step] if step else sorted((s for s in spans if s.category == "agent"), key=lambda s: s.end_ns)
        )
        if groups:
            turn.message = as_text(self.noted(groups[-1], attr.INPUT, ""))
            turn.finished = not (step and step.status == "error")
        answered = [span for span in groups if attr.ANSWER in span.attributes]
        replies = [span for span in calls if span.is_chat]
        if answered and (step or not replies or replies[-1].start_ns <= answered[-1].end_ns):
            turn.response = as_text(self.noted(answered[-1], attr.ANSWER))
        elif replies:
            turn.response = self.restored(replies[-1].attributes.get(attr.OUTPUT_TEXT, ""))
            turn.response = turn.response or refusal_in(self.messages(replies[-1], attr.OUTPUT_MESSAGES))
            turn.message = turn.message or last_user_text(self.messages(replies[-1], attr.INPUT_MESSAGES))
        return turn

    @property
    def known_tools(self) -> set[str]:
        """Those that a model was offered, and those that ran."""
        lists = (self.noted(span, attr.TOOL_DEFINITIONS) for span in self.model_calls)
        offered = (tool for each in lists if isinstance(each, list) for tool in each)
        return self.traced_tools | {str(tool.get("name")) for tool in offered if isinstance(tool, dict)}

    @cached_property
    def traced_tools(self) -> set[str]:
        return {tool_name(span) for span in self.spans if span.category == "tool"}


def runs_in(spans: Iterable[Span]) -> list[Run]:
    grouped: dict[str, list[Span]] = {}
    for span in spans:
        grouped.setdefault(span.run_id, []).append(span)
    return [Run(each) for each in grouped.values()]


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _enclosing(span_id: str | None, scopes: Mapping[str, str | None], wanted: Container[str]) -> str | None:
    for _ in scopes:  # bounded, since a damaged file may hold a loop
        if span_id is None or span_id in wanted:
            return span_id
        span_id = scopes.get(span_id)
    return None


def _asked_ns(span: Span) -> int:
    """A model call's span starts after an injected delay."""
    delay_ms = span.attributes.get(attr.FAULT_DELAY) if span.category == "llm" else None
    return span.start_ns - round(delay_ms * 1e6) if isinstance(delay_ms, float) else span.start_ns


def _saved_by_replay_ms(calls: Sequence[Span]) -> float:
    """So that a replayed call takes as long as it did when recorded."""
    replayed = {span.span_id: span for span in calls if attr.RECORDED_DURATION in span.attributes}
    return sum(
        max(0.0, float(span.attributes[attr.RECORDED_DURATION]) - span.duration_ms)
        for span in replayed.values()
        if span.attributes.get(attr.SCOPE_SPAN_ID) not in replayed
    )
