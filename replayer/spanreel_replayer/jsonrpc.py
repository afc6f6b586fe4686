"""JSON-RPC over HTTP, as MCP uses it: what differs from run to run in a request that is the same."""

import json

from spanreel_instrumentation.canonical import body_form
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.payloads import request_of
from spanreel_instrumentation.span import Attributes
from spanreel_instrumentation.splice import NUMBER, Edit, Path, splice, with_chunks

_TRACE_CONTEXT = ("traceparent", "tracestate", "baggage")
_PROGRESS = "progressToken"


def drop_run_details(message: Json) -> None:
    """Ids count up in the order that tasks happen to run. Trace context is there while a provider is set."""
    if not _is_request(message):
        return
    meta = _meta_of(message)
    for holder, name in ((message, "id"), (meta, _PROGRESS)):
        if name in holder:
            holder[name] = "<text>" if isinstance(holder[name], str) else NUMBER
    for name in _TRACE_CONTEXT:
        meta.pop(name, None)
    for holder, name in ((message.get("params"), "_meta"), (message, "params")):
        if isinstance(holder, dict) and holder.get(name) == {}:
            del holder[name]


def are_equal(recorded: str, asked: str) -> bool:
    try:
        old, new = json.loads(recorded), json.loads(asked)
    except (ValueError, RecursionError):
        return recorded == asked
    drop_run_details(old)
    drop_run_details(new)
    return bool(old == new)


def readdressed(response: Response, call: Attributes, request: Request) -> Response:
    """The reply of the recorded `call`, with the ids of `request`."""
    if b'"jsonrpc"' not in request.body:  # which saves parsing all other plain HTTP
        return response
    recorded, asked = body_form(request_of(call)), body_form(request)
    if not (_is_request(recorded) and _is_request(asked)):
        return response
    ids: dict[Path, tuple[Json, Json]] = {
        ("id",): (recorded.get("id"), asked.get("id")),
        ("params", _PROGRESS): (_meta_of(recorded).get(_PROGRESS), _meta_of(asked).get(_PROGRESS)),
    }
    if all(old == new for old, new in ids.values()):
        return response

    def find(text: str, path: Path) -> list[Edit]:
        old, new = ids.get(path[:-1] if path[-1:] == (NUMBER,) else path, (None, None))
        return [(0, len(text), str(new))] if old is not None and text == str(old) else []

    return with_chunks(response, splice(response.chunks, find, deltas=False))


def _is_request(message: Json) -> bool:
    return isinstance(message, dict) and "jsonrpc" in message and "method" in message


def _meta_of(request: Json) -> dict[str, Json]:
    match request:
        case {"params": {"_meta": dict(meta)}}:
            return meta
    return {}
