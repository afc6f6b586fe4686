"""`spanreel.agent()` and `spanreel.step()`: spans that group the calls inside them."""

from types import TracebackType
from typing import Any, Self

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import hooks, values
from spanreel_instrumentation.blocks import Block
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.settings import process_settings
from spanreel_instrumentation.span import to_json
from spanreel_instrumentation.tracing import OpenSpan


class Group(Block):
    def __init__(self, category: str, name: str, **notes: Any) -> None:
        self._category, self._name, self._given = category, name, notes

    def _for_one_call(self) -> Self:
        return type(self)(self._category, self._name, **self._given)

    def __enter__(self) -> Self:
        try:
            session = hooks.current_session()
        except SpanreelError:  # a group is no call, so it need not belong to a session
            session = None
        settings = session.settings if session else process_settings()
        name, known = settings.redactor.text(str(self._name)), {}
        if self._category == "agent":
            name, known = f"invoke_agent {name}", {attr.OPERATION: "invoke_agent", attr.AGENT_NAME: name}
        self._span = OpenSpan(name, self._category, settings, session, known).__enter__()
        self._notes: dict[str, str] = {}
        self.note(**self._given)
        return self

    def note(self, *, input: Any = None, decision: Any = None, answer: Any = None) -> None:
        """Notes what this was asked, what it decided, or what it answered. The flow shows them."""
        for name, value in ((attr.INPUT, input), (attr.DECISION, decision), (attr.ANSWER, answer)):
            if value is not None:
                redactor = self._span.settings.redactor
                self._notes[name] = redactor.json_text(to_json(values.plain(value, redactor.keys)))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._span.__exit__()
        if kind and kind is not GeneratorExit:
            self._span.attributes[attr.ERROR_TYPE] = kind.__name__
        self._span.end(self._notes.copy)


def agent(name: str, *, input: Any = None) -> Group:
    """Groups one run of an agent. `spanreel.run_input()` gives `input` back in replay."""
    return Group("agent", name, input=input)


def step(name: str, *, input: Any = None, decision: Any = None) -> Group:
    """Groups one part of an agent's work."""
    return Group("step", name, input=input, decision=decision)
