"""Cassettes of vcrpy, Ruby's VCR and cassetter, as the spans that recording them would have made."""

import base64
import hashlib
import re
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any

from spanreel_exporter.bodies import Bodies
from spanreel_exporter.foreign.values import ODD_DATA
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dates import parse_time, to_ns
from spanreel_instrumentation.describe import exchange_span
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.span import Span, to_json

_LISTS = ("interactions", "http_interactions")
_TRANSPORT_HEADERS = ("content-encoding", "content-length", "transfer-encoding")
_BETWEEN_CALLS_NS = 1000


def cassette_spans(document: Any, redactor: Redactor, undated_ns: int) -> list[Span]:
    """One trace, whose ids follow from its content. Cassettes hold no durations, so calls take no time."""
    lists = [document[key] for key in _LISTS if key in document] if isinstance(document, dict) else []
    if not lists or not isinstance(lists[0], list):
        raise SpanreelError(
            "It is neither OTLP traces nor a cassette: it has no resourceSpans or interactions."
        )
    bodies = Bodies()
    calls = [_read(number, each, redactor, bodies) for number, each in enumerate(lists[0], start=1)]
    if calls and _is_cut(lists[0][-1], is_ruby="http_interactions" in document):
        raise SpanreelError(f"Interaction {len(calls)} is cut or damaged: it has no 'recorded_at'.")
    if all("recorded_at" in interaction for interaction in lists[0]):  # cassetter sorts its file by URL
        calls.sort(key=lambda call: call.start_ns)
    identity = [(call.start_ns, call.attributes[attr.URL], call.attributes[attr.DIGEST]) for call in calls]
    trace_id = _hash(identity)[:32]
    spans, start_ns = [], 0
    first_ns = next((call.start_ns for call in calls if call.start_ns), undated_ns)
    for index, call in enumerate(calls):
        # Dates are in whole seconds, and replay goes by start order.
        start_ns = max(call.start_ns or first_ns, start_ns + _BETWEEN_CALLS_NS)
        span_id = _hash([trace_id, index])[:16]
        spans.append(replace(call, trace_id=trace_id, span_id=span_id, start_ns=start_ns, end_ns=start_ns))
    return spans


def _is_cut(last: dict[str, Any], is_ruby: bool) -> bool:
    """Half a body is still YAML. vcrpy writes the status after the body, and the others write a date."""
    body = last["response"].get("body")
    return (is_ruby or (isinstance(body, dict) and "type" in body)) and "recorded_at" not in last


def _hash(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _read(number: int, interaction: Any, redactor: Redactor, bodies: Bodies) -> Span:
    try:
        sent, received = interaction["request"], interaction["response"]
        headers, body = _message(sent, bodies)
        joined = {name: ", ".join(value for key, value in headers if key == name) for name, _ in headers}
        request = Request(sent["method"].upper(), _text(sent["uri"]), joined, body)
        if not re.fullmatch("[A-Z-]+", request.method):
            raise ValueError(f"{request.method!r} is no HTTP method.")
        status = received["status_code"] if "status_code" in received else received["status"]
        headers, body = _message(received, bodies, is_head=request.method == "HEAD")
        response = Response(int(status["code"] if isinstance(status, dict) else status), headers, [body])
        if isinstance(status, dict) and (response.status or 0) >= 300 and status.get("message") is not None:
            response.reason = _text(status["message"])
        when = _time_ns(interaction.get("recorded_at") or response.header("date"))
        return exchange_span(
            request, response, start_ns=when, end_ns=when, trace_id="", span_id="", redactor=redactor
        )
    except KeyError as error:
        raise SpanreelError(f"Interaction {number} is cut or damaged: it has no {error}.") from None
    except (*ODD_DATA, SpanreelError) as error:
        raise SpanreelError(f"Interaction {number} can't be read: {error}") from None


def _time_ns(text: str) -> int:
    """0 if unknown: cassettes often have their dates scrubbed."""
    with suppress(*ODD_DATA, SpanreelError):
        moment = parse_time(text if text[:4].isdigit() else parsedate_to_datetime(text))
        return to_ns(moment) if 1970 < moment.year < 2262 else 0
    return 0


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _message(
    message: dict[str, Any], bodies: Bodies, is_head: bool = False
) -> tuple[list[tuple[str, str]], bytes]:
    headers = [
        (_text(name).lower(), _text(value))
        for name, values in (message.get("headers") or {}).items()
        for value in (values if isinstance(values, list) else [values])
    ]
    if is_head:  # its length is what was asked for
        return headers, b""
    body = bodies.unpacked(_stored_body(message), dict(headers))
    return [(name, value) for name, value in headers if name not in _TRANSPORT_HEADERS], body


def _stored_body(message: dict[str, Any]) -> bytes:
    if "parsed_body" in message:
        return _bytes(to_json(message["parsed_body"]))
    if "content" in message:
        return _bytes(message["content"])
    match body := message["body"]:
        case {"base64_string": text}:
            return base64.b64decode(text)
        case {"string": text}:
            return _bytes(text)
        case {"type": "none"}:
            return b""
        case {"type": "json", "content": content}:
            return _bytes(to_json(content))
        case {"type": "binary", "content": digits}:
            return bytes.fromhex(str(digits))
        case {"type": "text", "content": text}:
            return _bytes(text)
        case {"type": _} if body.keys() <= {"type", "content"}:
            raise KeyError("content")
    return _bytes(body)


def _bytes(body: Any) -> bytes:
    """vcrpy keeps what aiohttp was given as `json=` parsed."""
    if body is None or isinstance(body, bytes):
        return body or b""
    return (body if isinstance(body, str) else to_json(body)).encode(errors="replace")
