"""A call reaches the exporter twice: in full from the instrumentation, and later as the host's copy."""

import json
import threading
from collections import OrderedDict
from dataclasses import replace
from typing import NamedTuple

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import format_span_id, format_trace_id

from spanreel_exporter.lines import decode
from spanreel_instrumentation.span import Attributes, Span

_MOST_BYTES = 16 << 20


class Twin(NamedTuple):
    """A full span as it was stored. Its line takes a third of the memory that its objects would."""

    line: bytes
    attribute_names: tuple[str, ...]
    event_names: tuple[str, ...]
    resource: Attributes

    def lacks_part_of(self, copy: ReadableSpan) -> bool:
        return bool(
            set(copy.attributes or ()).difference(self.attribute_names)
            or set(copy.resource.attributes).difference(self.resource)
            or any(event.name not in self.event_names for event in copy.events)
            or copy.links
        )

    def joined_with(self, copy: Span) -> Span:
        """The full span, with what the host's span processors added to its copy."""
        span = decode(json.loads(self.line))
        return replace(
            span,
            attributes=copy.attributes | span.attributes,
            resource=copy.resource | span.resource,
            events=span.events + [event for event in copy.events if event["name"] not in self.event_names],
            links=span.links or copy.links,
        )


class Twins:
    """The latest full spans, until the host's copy of each comes by. A late copy is a spare row."""

    def __init__(self) -> None:
        self._twins: OrderedDict[str, Twin] = OrderedDict()
        self._size = 0
        self._lock = threading.RLock()

    def remember(self, span: Span, line: bytes) -> None:
        events = tuple([event["name"] for event in span.events])
        twin = Twin(line, tuple(span.attributes), events, span.resource)
        with self._lock:
            if self._twins.setdefault(span.trace_id + span.span_id, twin) is twin:
                self._size += len(line)
            while self._size > _MOST_BYTES and self._twins:
                self._size -= len(self._twins.popitem(last=False)[1].line)

    def take(self, copy: ReadableSpan) -> Twin | None:
        ids = copy.context
        with self._lock:
            if twin := self._twins.pop(format_trace_id(ids.trace_id) + format_span_id(ids.span_id), None):
                self._size -= len(twin.line)
        return twin
