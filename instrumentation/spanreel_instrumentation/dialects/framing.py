"""JSON events in and out of bodies: one object, server-sent events, an array, NDJSON, an AWS event stream."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic_core import from_json

from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.framing import is_aws_stream
from spanreel_instrumentation.model import Json

DONE = b"data: [DONE]\n\n"
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_decoder = json.JSONDecoder()


def events_of(body: bytes) -> list[dict[str, Json]]:
    """A body's whole events; a plain reply is one. Content types are often wrong, so the bytes decide."""
    if body.startswith(b"{"):
        try:
            value, end = _decoder.raw_decode(text := body.decode())  # `decode` adds two regex matches
            if not text[end:].strip():
                return [value]
        except (ValueError, RecursionError):  # a torn value
            pass
    if is_aws_stream(body):
        values = list(_aws_events(body))
    else:
        text = body.decode("utf-8-sig", "replace").lstrip()
        if text.startswith(("{", "[")):
            values = list(_json_values(text.removeprefix("[")))
        else:
            values = _server_sent_events(text)
    return [value for value in values if isinstance(value, dict)]


def _json_values(text: str) -> Iterator[Json]:
    position = 0
    with suppress(ValueError, RecursionError):
        while (gap := _BETWEEN_VALUES.match(text, position)) and gap.end() < len(text):
            value, position = _decoder.raw_decode(text, gap.end())
            yield value


def _data_lines(text: str) -> list[str]:
    return [line[5:] for line in text.split("\n") if line.startswith("data:")]


def _server_sent_events(text: str) -> list[Json]:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = _data_lines(text)
    if lines and lines[-1].strip() == "[DONE]":
        lines.pop()
    try:
        values = list(from_json(f"[{','.join(lines)}]"))
    except ValueError:  # an event is torn, is not JSON, or takes several lines
        events = text.split("\n\n")
        values = [value for event in events for value in _json_values("\n".join(_data_lines(event)))]
    bare = text.find("\n\n{", text.rfind("\ndata:") + 1)  # as Gemini sends an error
    return values if bare < 0 else [*values, *_json_values(text[bare:])]


def _aws_events(body: bytes) -> Iterator[Json]:
    """Gives `{event type: payload}`, but the model's own event where InvokeModel wraps one."""
    from botocore.eventstream import EventStreamBuffer

    buffer = EventStreamBuffer()
    buffer.add_data(body)
    with suppress(Exception):  # the parser raises all kinds of errors at a damaged message
        for message in buffer:
            with suppress(ValueError, TypeError, RecursionError):  # an odd event costs only itself
                yield _aws_event(message.headers, json.loads(message.payload or b"{}"))


def _aws_event(headers: dict[str, Json], payload: Json) -> Json:
    if code := headers.get(":exception-type") or headers.get(":error-code"):
        return {"error": {"message": headers.get(":error-message"), **payload, "code": code}}
    if "bytes" in payload:
        return json.loads(base64.b64decode(payload["bytes"]))
    return {headers.get(":event-type"): payload}


def encode(value: Json) -> bytes:
    # A lone surrogate becomes the escape that JSON has for it.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


def json_request(base_url: str, path: str, body: Json) -> Request:
    return Request("POST", base_url.rstrip("/") + path, {"content-type": "application/json"}, encode(body))


def json_response(body: Json, status: int = 200) -> Response:
    return Response(status, [("content-type", "application/json")], [encode(body)])


def sse_response(events: Iterable[Json], *, named_by: str = "") -> Response:
    """`named_by` is the field that holds an event's name, if it has one."""
    chunks = [
        (f"event: {event[named_by]}\n".encode() if named_by else b"") + b"data: " + encode(event) + b"\n\n"
        for event in events
    ]
    return Response(200, [("content-type", "text/event-stream; charset=utf-8")], chunks)


def ndjson_response(events: Iterable[Json]) -> Response:
    return Response(200, [("content-type", "application/x-ndjson")], [encode(e) + b"\n" for e in events])


def array_response(events: Iterable[Json]) -> Response:
    chunks = [(b",\r\n" if index else b"[") + encode(event) for index, event in enumerate(events)]
    return Response(200, [("content-type", "application/json")], [*chunks, b"]"])
