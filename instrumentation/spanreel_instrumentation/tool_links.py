"""Links a tool's run to the model's tool call that asked for it."""

import json
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import Json, Part, tool_calls_in
from spanreel_instrumentation.span import Attributes
from spanreel_instrumentation.tracing import OpenSpan


@dataclass(slots=True)
class _Offer:
    run: object
    scope_ids: list[str]
    reply: str | weakref.ref[OpenSpan] | None
    """The output messages, or the call while they are unread."""
    calls: list[Part] | None = None
    used: set[int] = field(default_factory=set)
    """Places among the calls."""
    so_far: weakref.WeakMethod[Callable[[], list[Part]]] | None = None
    """Gives the calls of a reply that is still arriving."""

    def read(self) -> list[Part]:
        if self.so_far:
            return read() if (read := self.so_far()) else []
        if self.calls is None:
            self.calls = tool_calls_in(json.loads(_messages_of(self.reply) or "[]"))
        return self.calls


_recent: deque[_Offer] = deque(maxlen=256)
_arriving: dict[str, _Offer] = {}


def _run_of(span: OpenSpan) -> object:
    if span.session:
        return span.session.root.span_id
    return span.trace_id if span.parent_span_id and not span.covering else None


def _scope_ids(span: OpenSpan) -> list[str]:
    if span.scope is None or span.scope.category == "session":
        return []
    return [scope.span_id for scope in span.scope.scopes()]


def offer_early(call: OpenSpan, so_far: Callable[[], list[Part]]) -> None:
    """Some frameworks start a tool before the stream that asks for it ends."""
    if (run := _run_of(call)) is not None:  # or each tool would read every open stream in the process
        span_id = call.span_id
        reader = weakref.WeakMethod(so_far, lambda _: _arriving.pop(span_id, None))
        _arriving[span_id] = _Offer(run, _scope_ids(call), None, so_far=reader)


def offer(call: OpenSpan, known: Attributes | None = None) -> None:
    """Remembers a reply that may hold tool calls. One not yet `known` is read later, from its session."""
    if known is not None:
        reply = known.get(attr.TOOL_NAMES) and known.get(attr.OUTPUT_MESSAGES)
    else:
        reply = call.session and weakref.ref(call)
    if reply:
        early = _arriving.get(call.span_id)
        _recent.append(_Offer(_run_of(call), _scope_ids(call), reply, used=early.used if early else set()))
    _arriving.pop(call.span_id, None)  # only now, as a tool on another thread may be looking


def _messages_of(reply: str | weakref.ref[OpenSpan] | None) -> str | None:
    if not isinstance(reply, weakref.ref):
        return reply
    return call.described.get(attr.OUTPUT_MESSAGES) if (call := reply()) else None


def _names(call: Part, tool: str) -> bool:
    """A framework may put a group's name in front, as Semantic Kernel does with a plugin's."""
    return call["name"] == tool or str(call["name"]).endswith((f"-{tool}", f".{tool}", f"__{tool}"))


def take_call_id(tool: OpenSpan, name: str, arguments: dict[str, Json]) -> str | None:
    """The latest unused call of this name whose arguments are all among the tool's.

    Agents side by side may ask for the same, so those of the tool's own agent or step come first.
    """
    run, around = _run_of(tool), set(_scope_ids(tool))
    offers = [*_arriving.copy().values(), *_recent.copy()]  # the last is tried first
    for offered in sorted(offers, key=lambda each: len(around.intersection(each.scope_ids)))[::-1]:
        if offered.run is not None and offered.run != run:
            continue
        for place, part in sorted(enumerate(offered.read()), key=lambda each: each[1]["name"] != name):
            asked = part.get("arguments") or {}
            fits = _names(part, name) and isinstance(asked, dict) and asked.items() <= arguments.items()
            if fits and place not in offered.used:
                offered.used.add(place)
                return part.get("id")
    return None
