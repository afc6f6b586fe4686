"""`spanreel.agent()` and `spanreel.step()`: spans that group the calls inside them."""

import inspect
from types import TracebackType
from typing import Any, Self, overload

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import hooks, values
from spanreel_instrumentation.blocks import Block, Function
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.settings import process_settings
from spanreel_instrumentation.span import to_json
from spanreel_instrumentation.tracing import OpenSpan, current_scope

_Notes = tuple[dict[str, str], Redactor]


class Group(Block):
    """One may be open many times at once, as in a server's handlers."""

    def __init__(self, category: str, name: str, **notes: Any) -> None:
        self._category, self._name, self._given = category, name, notes
        self._open: dict[OpenSpan, _Notes] = {}
        self._latest: _Notes | None = None

    def __getstate__(self) -> dict[str, Any]:
        """cloudpickle sends this along with a function that it decorates."""
        return vars(self) | {"_open": {}, "_latest": None}

    def _callers_span(self) -> OpenSpan | None:
        """A fixture may end in another context than it began, and a thread may have none."""
        around = scope.scopes() if (scope := current_scope.get()) else ()
        own = next(filter(self._open.__contains__, around), None)
        return own or next(reversed(self._open.copy()), None)

    def __enter__(self) -> Self:
        try:
            session = hooks.current_session()
        except SpanreelError:  # a group is no call, so it need not belong to a session
            session = None
        settings = session.settings if session else process_settings()
        name, known = settings.redactor.text(str(self._name)), {}
        if self._category == "agent":
            name, known = f"invoke_agent {name}", {attr.OPERATION: "invoke_agent", attr.AGENT_NAME: name}
        span = OpenSpan(name, self._category, settings, session, known).__enter__()
        self._latest = self._open[span] = {}, settings.redactor
        self.note(**self._given)
        return self

    def note(self, *, input: Any = None, decision: Any = None, answer: Any = None) -> None:
        """Notes what this was asked, what it decided, or what it answered. The flow shows them."""
        if self._latest is None:
            raise SpanreelError(f"The {self._category} {self._name!r} has not been entered.")
        span = self._callers_span()
        notes, redactor = self._open.get(span, self._latest) if span else self._latest
        for name, value in ((attr.INPUT, input), (attr.DECISION, decision), (attr.ANSWER, answer)):
            if value is not None:
                notes[name] = redactor.json_text(to_json(values.plain(value, redactor.keys)))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        span = self._callers_span()
        assert span
        notes, _ = self._open.pop(span)
        span.__exit__()
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        if kind and not (kind is GeneratorExit or is_clean_exit):
            span.attributes[attr.ERROR_TYPE] = kind.__name__
        span.end(notes.copy)


@overload
def agent(name: str, *, input: Any = None) -> Group: ...
@overload
def agent(name: Function, /) -> Function: ...
def agent(name: Any, *, input: Any = None) -> Any:
    """Groups one run of an agent. `spanreel.run_input()` gives `input` back in replay."""
    return _group("agent", name, input=input)


@overload
def step(name: str, *, input: Any = None, decision: Any = None) -> Group: ...
@overload
def step(name: Function, /) -> Function: ...
def step(name: Any, *, input: Any = None, decision: Any = None) -> Any:
    """Groups one part of an agent's work."""
    return _group("step", name, input=input, decision=decision)


def _group(category: str, name: Any, **notes: Any) -> Any:
    if inspect.isroutine(name):  # a bare decorator, as `@spanreel.tool` is
        return Group(category, name.__name__, **notes)(name)
    return Group(category, name, **notes)
