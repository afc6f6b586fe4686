"""One run of a tool: its span, and its outcome as stored."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from opentelemetry import trace
from pydantic import TypeAdapter

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import hooks, raised, tool_links, typed_values, values
from spanreel_instrumentation.argument_classes import classes_in
from spanreel_instrumentation.errors import ReplayMismatch, SpanreelError
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.secrets import REDACTED
from spanreel_instrumentation.settings import process_settings
from spanreel_instrumentation.span import Attributes, Span, payload_digest, to_json
from spanreel_instrumentation.splice import replaced
from spanreel_instrumentation.tracing import OpenSpan, current_scope
from spanreel_instrumentation.waiting import CANCELLATIONS, Pauses, await_cancellation, await_out

if TYPE_CHECKING:
    from spanreel_instrumentation.mutation import Watch
    from spanreel_instrumentation.tools import Tool


def _json_text(value: Json) -> str:
    """A lone surrogate, which no file takes, becomes the escape that JSON has for it."""
    return to_json(value).encode("utf-8", "backslashreplace").decode()


class ToolRun(OpenSpan):
    """Its `outcome` has any of `value`, `items`, `raised`, `abandoned` and `given`. A live run has none."""

    def __init__(self, tool: "Tool", args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        __tracebackhide__ = True
        session = hooks.current_session()
        self._keeper = None if session else tool.keeper(args, kwargs)
        self._planner = planner = session or self._keeper
        settings = planner.settings if planner else process_settings()
        given, keys = tool.arguments(args, kwargs), settings.redactor.keys
        self.tool, self.arguments = tool, {name: values.plain(value, keys) for name, value in given.items()}
        self.classes = classes_in(given, settings.redactor.text)
        known = {attr.OPERATION: "execute_tool", attr.TOOL_NAME: tool.name, attr.TOOL_TYPE: "function"}
        known |= self.classes.attributes(bool(planner and planner.keeps_tools))
        super().__init__(f"execute_tool {tool.name}", "tool", settings, session, known)
        self.arguments_text = settings.redactor.json_text(_json_text(self.arguments))
        self.outcome: dict[str, Json] | None = None
        self._items: list[tuple[Json, Json]] = []
        self._unstorable: str | None = None
        self.delay_s = 0.0
        self.turn: Pauses | None = None
        self.injected: BaseException | None = None
        self._watch: Watch | None = None
        self._paused_in: tuple[OpenSpan | None, trace.Span | None] | None = None
        try:
            recorded = planner.plan_tool(self) if planner else None
        except BaseException as error:
            self.discard(error)
            raise
        if recorded is not None:
            self._replay(recorded)
            return
        if call_id := tool_links.take_call_id(self, tool.name, self.arguments):
            self.attributes[attr.TOOL_CALL_ID] = call_id
        if planner and planner.keeps_tools and tool.is_replayed:
            self._watch = tool.watch(args, kwargs)

    def _replay(self, recorded: Attributes) -> None:
        stored = recorded.get(attr.TOOL_OUTCOME) or recorded[attr.TOOL_RESULT]
        if REDACTED in stored:  # the caller gets the values, and the span keeps their placeholders
            stored = replaced(stored, self.settings.redactor.known_values())
        if recorded.get(attr.TOOL_OUTCOME):
            self.outcome = typed_values.unmarked(json.loads(stored))
        else:  # plain JSON needs no second copy, and other tools' spans have only this
            self.outcome = {"foreign" if attr.SOURCE in recorded else "plain": stored}
        if attr.TOOL_CHANGED in recorded:
            self.attributes[attr.TOOL_CHANGED] = str(recorded[attr.TOOL_CHANGED])
        self._end_with(recorded)

    @property
    def failed(self) -> bool:
        return attr.ERROR_TYPE in self.attributes or "raised" in (self.outcome or ())

    def is_answered(self) -> bool:
        """Whether the function is not to be run. Raises an injected fault."""
        __tracebackhide__ = True
        if self.injected:
            self.fail(self.injected)
            raise self.injected
        if self.outcome is None:
            return False
        if "foreign" not in self.outcome and ("items" in self.outcome) != self.tool.is_generator:
            then = "a plain function" if self.tool.is_generator else "a generator"
            raise self._halt(
                ReplayMismatch(f"{self.tool.name} was recorded as {then}. Fix: record it again.")
            )
        return True

    def items(self) -> Iterator[Any]:
        """A generator, since callers may `send` to it."""
        return (self._load(item) for item in cast(dict[str, Json], self.outcome).get("items", ()))

    async def awaited_result(self) -> Any:
        __tracebackhide__ = True
        await await_out(self.turn)
        if "abandoned" in (self.outcome or ()) and self._details().get(attr.ERROR_TYPE) in CANCELLATIONS:
            await await_cancellation(self.attributes.get(attr.RECORDED_DURATION, 0) / 1000)
        return self.result()

    def result(self) -> Any:
        __tracebackhide__ = True
        outcome = cast(dict[str, Json], self.outcome)
        if "raised" in outcome:
            raise raised.load_exception(outcome["raised"], self.tool.namespace)
        if "abandoned" in outcome:
            problem = f"The recorded run stopped {self.tool.name} before this point."
            raise self._halt(ReplayMismatch(f"{problem}\nFix: if the change is intended, record again."))
        if "given" in outcome:
            return outcome["given"]
        if "foreign" in outcome:
            return self._as_annotated(outcome["foreign"])
        return json.loads(outcome["plain"]) if "plain" in outcome else self._load(outcome["value"])

    def _as_annotated(self, text: str) -> Any:
        """The return annotation is the only hint at what another tracer flattened."""
        value, hint = json.loads(text), self.tool.return_hint
        with suppress(Exception):
            was_text = hint is str and not isinstance(value, str)
            return text if was_text else TypeAdapter(hint).validate_python(value)
        return value

    def _load(self, stored: Json) -> Any:
        try:
            return typed_values.load(stored, self.tool.namespace)
        except (SpanreelError, ValueError, TypeError, KeyError, OverflowError) as error:
            raise self._halt(
                SpanreelError(f"Can't rebuild the result of {self.tool.name}: {error}.")
            ) from None

    def _halt(self, error: BaseException) -> BaseException:
        return self.session.halt(error) if self.session else error

    def __enter__(self) -> "ToolRun":
        """A generator goes on inside the step or span that it last yielded in."""
        paused_in, self._paused_in = self._paused_in, None
        self._make_current(*paused_in or (self, self.host))
        return self

    def __exit__(self, _: object = None, error: BaseException | None = None, *__: object) -> None:  # type: ignore[override]
        if self.tool.is_generator and not (error or self.ended):
            scope = current_scope.get()
            if (
                scope and self in scope.scopes()
            ):  # another generator, ending in here, may have put its own back
                self._paused_in = scope, self.host and trace.get_current_span()
        super().__exit__()
        if error and not (self.tool.is_generator and isinstance(error, StopIteration | StopAsyncIteration)):
            self.fail(error)

    def give(self, value: Any) -> None:
        """Ends the run with a made-up result, which for a generator is the list of its items."""
        self.outcome = {"given": value}
        if self.tool.is_generator:
            for item in value if isinstance(value, list) else [value]:
                self.produce(item)
            self.outcome = {"given": None, "items": [stored for _, stored in self._items]}
        self.finish(self.outcome["given"])

    def produce(self, item: Any) -> Any:
        self._items.append(self._capture(item))
        return item

    def finish(self, value: Any) -> Any:
        __tracebackhide__ = True
        shown, stored = self._capture(value)
        self._close({"value": stored}, shown)
        if self._unstorable and self.tool.is_replayed and self._planner and self._planner.keeps_tools:
            raise self._halt(
                SpanreelError(
                    f"The result of {self.tool.name} can't be recorded: {self._unstorable}. "
                    "Return JSON values, pydantic models, dataclasses, dates, bytes, or collections of them; "
                    "or have it run in replay too, with @spanreel.tool(replay=False)."
                )
            )
        return value

    def fail(self, error: BaseException) -> None:
        if not self.ended:
            self.attributes[attr.ERROR_TYPE] = type(error).__name__
            outcome, shown = {"abandoned": True}, type(error).__name__
            with suppress(Exception):  # its `__str__` may be broken, and the application must still get it
                shown += f": {error}"
                if isinstance(error, raised.OUTCOMES):
                    outcome = {"raised": raised.dump_exception(error)}
            self._close(outcome, shown)

    def abandon(self) -> None:
        if not self.ended:
            self._close({"abandoned": True}, None)

    def _capture(self, value: Any) -> tuple[Json, Json]:
        """At once, since the caller may change the value afterwards."""
        try:
            return values.plain(value, self.settings.redactor.keys), typed_values.dump(value)
        except Exception as error:
            self._unstorable = "it refers to itself" if isinstance(error, RecursionError) else str(error)
            return f"<{type(value).__name__}>", None

    def _close(self, outcome: dict[str, Json], shown: Json) -> None:
        if self.tool.is_generator:
            shown, outcome["items"] = [item for item, _ in self._items], [item for _, item in self._items]
        result, scrub = _json_text(shown), self.settings.redactor.json_text
        attributes: Attributes = {attr.COMPLETE: "abandoned" not in outcome and not self._unstorable}
        if not self._unstorable:
            attributes[attr.TOOL_RESULT] = scrub(result)
            if (stored := _json_text(typed_values.marked(**outcome))) != f'{{"$value":{result}}}':
                attributes[attr.TOOL_OUTCOME] = scrub(stored)
        self._paused_in = None
        watch, self._watch = self._watch, None  # a session holds this run, and need not hold its arguments
        if watch and (changed := watch.changed()):
            self.attributes[attr.TOOL_CHANGED] = changed
        self._end_with(attributes)
        if self._keeper:
            self._keeper.keep(self)

    def _for_sinks(self) -> Span:
        return self._keeper.as_traced(self.span) if self._keeper else super()._for_sinks()

    def _for_host(self) -> tuple[Attributes, frozenset[str]]:
        if self._keeper:
            return self._for_sinks().attributes, process_settings().withheld_from_host
        return super()._for_host()

    def _end_with(self, attributes: Attributes) -> None:
        self.end(partial(_with_digest, attributes, self.tool.name, self.arguments_text))


def _with_digest(attributes: Attributes, name: str, arguments: str) -> Attributes:
    attributes = {**attributes, attr.TOOL_NAME: name, attr.TOOL_ARGUMENTS: arguments}
    return attributes | {attr.DIGEST: payload_digest(attributes)}
