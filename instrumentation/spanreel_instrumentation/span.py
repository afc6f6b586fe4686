"""A finished span as plain data: the one shape that sessions, spools and trace files share."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pydantic_core

from spanreel_instrumentation import attributes as attr

Attributes = dict[str, Any]

CALL_CATEGORIES = ("llm", "tool", "http")
_DIGESTED = (
    *(attr.REQUEST_BODY, attr.HTTP_STATUS, attr.RESPONSE_BODY),
    *(attr.TOOL_NAME, attr.TOOL_ARGUMENTS, attr.TOOL_RESULT, attr.TOOL_OUTCOME),
)
_MESSAGES = (attr.SYSTEM_INSTRUCTIONS, attr.INPUT_MESSAGES, attr.OUTPUT_MESSAGES)
_SHA256 = hashlib.sha256()


def sha256_hex(data: bytes) -> str:
    hashed = _SHA256.copy()  # for a new one, OpenSSL would look the algorithm up again
    hashed.update(data)
    return hashed.hexdigest()


def json_writer(*, sort_keys: bool) -> Callable[[Any], str]:
    """A compact `json.dumps` that keeps its C encoder: making one takes longer than writing a short chat."""
    make, refuse = json.encoder.c_make_encoder, json.JSONEncoder().default  # type: ignore[attr-defined]
    encode = make(None, refuse, json.encoder.encode_basestring, None, ":", ",", sort_keys, False, True)
    return lambda value: "".join(encode(value, 0))


to_json = json_writer(sort_keys=False)


def json_bytes(value: Any) -> bytes:
    """Several times quicker than `to_json`. A lone surrogate becomes "?", as DuckDB and OTLP take none."""
    try:
        return pydantic_core.to_json(value)
    except ValueError:
        return to_json(value).encode("utf-8", "replace")


@dataclass(slots=True)
class Span:
    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    start_ns: int
    end_ns: int
    attributes: Attributes
    kind: str = "internal"
    """internal, server, client, producer or consumer."""
    status: str = "unset"
    """unset, ok or error."""
    status_message: str | None = None
    events: list[dict[str, Any]] = field(default_factory=list)
    """Each has `name`, `time_ns` and `attributes`."""
    links: list[dict[str, Any]] = field(default_factory=list)
    """Each has `trace_id`, `span_id` and `attributes`."""
    resource: Attributes = field(default_factory=dict)
    scope: dict[str, Any] = field(default_factory=dict)
    """The instrumentation scope's `name` and `version`."""

    @property
    def category(self) -> str | None:
        return self.attributes.get(attr.CATEGORY)

    @property
    def is_chat(self) -> bool:
        """A model call that has a reply to read, which an embedding has not."""
        return self.category == "llm" and self.attributes.get(attr.OPERATION) != "embeddings"

    @property
    def run_id(self) -> str:
        return self.attributes.get(attr.RUN_ID) or self.trace_id

    @property
    def duration_ms(self) -> float:
        return (self.end_ns - self.start_ns) / 1e6

    @property
    def order_ns(self) -> int:
        """Sorts a run's spans as its code makes them, which mostly is as they started."""
        placed = self.attributes.get(attr.ORDER)
        return placed if isinstance(placed, int) else self.start_ns

    @property
    def is_untimed(self) -> bool:
        """A model call from a cassette, or its replay."""
        return self.category == "llm" and not self.attributes.get(attr.RECORDED_DURATION, self.duration_ms)

    def named(self) -> "Span":
        """Takes its status, and a model call its name, from the attributes."""
        self.name = call_name(self.attributes) or self.name
        if attr.ERROR_TYPE in self.attributes:
            self.status = "error"
        return self

    def without_payloads(self) -> "Span":
        return replace(self, attributes=without(self.attributes, attr.PAYLOADS))


def call_name(attributes: Attributes) -> str | None:
    """The convention's name for a model call's span."""
    if (
        attr.REQUEST_MODEL in attributes
        and attr.OPERATION in attributes
        and attributes.get(attr.CATEGORY) == "llm"
    ):
        return f"{attributes[attr.OPERATION]} {attributes[attr.REQUEST_MODEL]}"
    return None


def without(attributes: Attributes, names: frozenset[str]) -> Attributes:
    kept = attributes.copy()
    for name in names.intersection(attributes):
        del kept[name]
    return kept


def payload_digest(attributes: Mapping[str, Any]) -> str:
    """SHA-256 of a call's request and reply as stored. It shows a payload that was cut or altered."""
    is_known_by_messages = attr.SOURCE in attributes and attr.REQUEST_BODY not in attributes
    parts: list[bytes] = []
    for name in _DIGESTED + _MESSAGES if is_known_by_messages else _DIGESTED:
        if name in attributes:
            value = str(attributes[name]).encode("utf-8", "replace")
            parts += b"%d:" % len(value), value
        else:
            parts.append(b"0:")
    return sha256_hex(b"".join(parts))


def run_digest(spans: Iterable[Span]) -> str:
    return sum_digests(str(span.attributes[attr.DIGEST]) for span in spans if attr.DIGEST in span.attributes)


def sum_digests(digests: Iterable[str]) -> str:
    """SHA-256 of the calls' own digests, sorted and joined, so SQL can compute it without payloads."""
    return sha256_hex("".join(sorted(digests)).encode())
