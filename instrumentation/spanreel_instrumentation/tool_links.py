"""Links a tool's run to the model's tool call that asked for it."""

import json
import weakref
from collections import deque
from dataclasses import dataclass

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import Json, Part, tool_calls_in
from spanreel_instrumentation.tracing import OpenSpan


@dataclass(slots=True)
class _Offer:
    run: object
    scope_ids: list[str]
    reply: str | weakref.ref[OpenSpan] | None
    """The output messages, or the call while they are unread."""
    unused: list[Part] | None = None


_recent: deque[_Offer] = deque(maxlen=256)


def _run_of(span: OpenSpan) -> object:
    if span.session:
        return span.session.root.span_id
    return span.trace_id if span.parent_span_id and not span.covering else None


def _scope_ids(span: OpenSpan) -> list[str]:
    if span.scope is None or span.scope.category == "session":
        return []
    return [scope.span_id for scope in span.scope.scopes()]


def offer(call: OpenSpan) -> None:
    """Remembers a reply that may hold tool calls. A session keeps its calls, so they can be read later."""
    if call.is_described:
        if call.described.get(attr.TOOL_NAMES):
            _recent.append(_Offer(_run_of(call), _scope_ids(call), call.described.get(attr.OUTPUT_MESSAGES)))
    elif call.session:
        _recent.append(_Offer(call.session.root.span_id, _scope_ids(call), weakref.ref(call)))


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
    for offered in sorted(_recent, key=lambda each: len(around.intersection(each.scope_ids)))[::-1]:
        if offered.run is not None and offered.run != run:
            continue
        if offered.unused is None:
            offered.unused = tool_calls_in(json.loads(_messages_of(offered.reply) or "[]"))
        for part in sorted(offered.unused, key=lambda part: part["name"] != name):
            asked = part.get("arguments") or {}
            if _names(part, name) and isinstance(asked, dict) and asked.items() <= arguments.items():
                offered.unused = [other for other in offered.unused if other is not part]
                return part.get("id")
    return None
