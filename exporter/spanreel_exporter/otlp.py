"""OTLP trace requests, as protobuf or JSON, to spans and back."""

import base64
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.span import Attributes, Span, to_json

_KINDS = {1: "internal", 2: "server", 3: "client", 4: "producer", 5: "consumer"}
_STATUSES = {0: "unset", 1: "ok", 2: "error"}
_NUMBERS = {name: number for number, name in (*_KINDS.items(), *_STATUSES.items())}
_ID_FIELDS = frozenset({"traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id"})
_INT64 = 1 << 63


@dataclass(slots=True)
class Decoded:
    spans: list[Span] = field(default_factory=list)
    rejected: int = 0
    """How many spans were left out for an invalid id or time."""
    first_rejected: str = ""
    """Its name."""


def decode_request(body: bytes, is_json: bool) -> Decoded:
    """Spans of one resource share its dict. Bytes values become base64 text."""
    decoded = Decoded()
    for resource_spans in _parse(body, is_json).resource_spans:
        resource = _attributes(resource_spans.resource.attributes)
        for scope_spans in resource_spans.scope_spans:
            about = scope_spans.scope
            scope: dict[str, Any] = {"name": about.name, "version": about.version or None}
            if about.attributes:
                scope["attributes"] = _attributes(about.attributes)
            for message in scope_spans.spans:
                if _is_valid(message):
                    decoded.spans.append(_span(message, resource, scope))
                else:
                    decoded.rejected += 1
                    decoded.first_rejected = decoded.first_rejected or repr(message.name[:100])
    return decoded


def _parse(body: bytes, is_json: bool) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    try:
        if not is_json:
            request.ParseFromString(body)
        elif isinstance(document := json.loads(body, object_hook=_with_ids(_hex_to_base64)), dict):
            json_format.ParseDict(document, request, ignore_unknown_fields=True)
        else:
            raise ValueError("expected an object")
    except Exception as error:  # protobuf's JSON reader lets many kinds out, even SystemError
        cause = re.sub(r"(Failed to parse \w+ field: )+", "", str(error))
        raise SpanreelError(f"Not valid OTLP {'JSON' if is_json else 'protobuf'}: {cause:.300}") from None
    return request


def _with_ids(convert: Callable[[Any], str]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """OTLP's JSON is protobuf's, but with ids in hex."""

    def hook(fields: dict[str, Any]) -> dict[str, Any]:
        for name in _ID_FIELDS.intersection(fields):
            fields[name] = convert(fields[name])
        return fields

    return hook


def _hex_to_base64(text: Any) -> str:
    try:
        # Protobuf's own printer writes base64, which at an id's length ends in padding.
        raw = base64.b64decode(text) if str(text).endswith("=") else bytes.fromhex(text or "")
    except (ValueError, TypeError):
        raw = b"?"  # the wrong length for any id
    return base64.urlsafe_b64encode(raw).decode()  # the alphabet that protobuf decodes


def _is_valid(message: trace_pb2.Span) -> bool:
    trace_id, span_id = message.trace_id, message.span_id
    return (
        (len(trace_id), len(span_id)) == (16, 8)
        and any(trace_id)
        and any(span_id)
        and len(message.parent_span_id) in (0, 8)
        and max(message.start_time_unix_nano, message.end_time_unix_nano) < _INT64
    )


def _span(message: trace_pb2.Span, resource: Attributes, scope: dict[str, Any]) -> Span:
    parent, status = message.parent_span_id, message.status
    return Span(
        message.trace_id.hex(),
        message.span_id.hex(),
        parent.hex() if any(parent) else None,
        message.name,
        message.start_time_unix_nano,
        message.end_time_unix_nano,
        _attributes(message.attributes),
        _KINDS.get(message.kind, "internal"),
        _STATUSES.get(status.code, "unset"),
        status.message or None,
        [
            {"name": event.name, "time_ns": event.time_unix_nano, "attributes": _attributes(event.attributes)}
            for event in message.events
        ],
        [
            {
                "trace_id": link.trace_id.hex(),
                "span_id": link.span_id.hex(),
                "attributes": _attributes(link.attributes),
            }
            for link in message.links
        ],
        resource,
        scope,
    )


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "int_value" | "string_value" | "double_value" | "bool_value":
            return getattr(value, kind)
        case "array_value":
            return list(map(_value, value.array_value.values))
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return None


def encode_request(spans: Iterable[Span], is_json: bool) -> bytes:
    """JSON is one line. Protobuf requests joined end to end are again a request."""
    request = ExportTraceServiceRequest()
    groups: dict[str, trace_pb2.ScopeSpans] = {}
    for span in spans:
        try:
            if (origin := to_json([span.resource, span.scope])) not in groups:
                resource_spans = request.resource_spans.add()
                _put_attributes(resource_spans.resource.attributes, span.resource)
                scope = {name: span.scope.get(name) for name in ("name", "version")}
                groups[origin] = resource_spans.scope_spans.add(scope=scope)
                _put_attributes(groups[origin].scope.attributes, span.scope.get("attributes", {}))
            _put_span(groups[origin].spans.add(), span)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise SpanreelError(f"Span {span.span_id} is damaged and has no OTLP form: {error}") from None
    if not is_json:
        return request.SerializeToString()
    text = to_json(json_format.MessageToDict(request, use_integers_for_enums=True))
    return to_json(json.loads(text, object_hook=_with_ids(lambda id: base64.b64decode(id).hex()))).encode()


def _put_span(message: Any, span: Span) -> None:
    message.trace_id, message.span_id = bytes.fromhex(span.trace_id), bytes.fromhex(span.span_id)
    message.parent_span_id = bytes.fromhex(span.parent_span_id or "")
    message.name, message.kind = _utf8(span.name), _NUMBERS[span.kind]
    message.start_time_unix_nano, message.end_time_unix_nano = span.start_ns, span.end_ns
    message.status.code, message.status.message = _NUMBERS[span.status], _utf8(span.status_message or "")
    _put_attributes(message.attributes, span.attributes)
    for event in span.events:
        added = message.events.add(name=_utf8(event["name"]), time_unix_nano=event["time_ns"])
        _put_attributes(added.attributes, event["attributes"])
    for link in span.links:
        added = message.links.add(**{name: bytes.fromhex(link[name]) for name in ("trace_id", "span_id")})
        _put_attributes(added.attributes, link["attributes"])


def _put_attributes(pairs: Any, attributes: Attributes) -> None:
    for name, value in attributes.items():
        _put_value(pairs.add(key=_utf8(name)).value, value)


def _put_value(target: AnyValue, value: Any) -> None:
    match value:
        case bool():
            target.bool_value = value
        case int() if -_INT64 <= value < _INT64:
            target.int_value = value
        case float():
            target.double_value = value
        case list() | tuple():
            target.array_value.SetInParent()
            for item in value:
                _put_value(target.array_value.values.add(), item)
        case dict():
            target.kvlist_value.SetInParent()
            _put_attributes(target.kvlist_value.values, value)
        case None:
            target.SetInParent()
        case _:
            target.string_value = _utf8(str(value))


def _utf8(text: str) -> str:
    """Protobuf takes no lone surrogate."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
