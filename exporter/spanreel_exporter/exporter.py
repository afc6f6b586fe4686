"""The OpenTelemetry span exporter."""

import atexit
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import format_span_id, format_trace_id

from spanreel_exporter.intake import Intake, from_sdk
from spanreel_exporter.store import Store
from spanreel_exporter.writer import Writer
from spanreel_instrumentation.errors import internal_fault
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.sinks import SCOPE_NAME, sinks
from spanreel_instrumentation.span import Span

_TWIN_BYTES = 16 << 20


class DuckDBSpanExporter(SpanExporter):
    """Stores any span in a folder, a `.duckdb` file or a `.jsonl` file. Many processes may share one path.

    `path` defaults to the option `traces`. The other options that apply are `payloads`, `redact`,
    `redact_keys`, `retention`, `max_store_size` and `auto_push`.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, **options: Any) -> None:
        self.options = load_options({"traces": path, **options})
        self._store = Store(self.options)
        self.path = self._store.path
        self._intake = Intake(self.options)
        # A forked child gets its own, and keeps its parent's alive so that it closes nothing of theirs.
        self._processes: dict[int, tuple[Writer, _Twins]] = {}
        self._is_shut_down = False
        sinks.add(self)
        atexit.register(self._finish)

    @property
    def lost_spans(self) -> int:
        """How many spans this process had to drop for lack of room."""
        return self._own()[0].lost

    def store(self, span: Span) -> None:
        """Takes a call's full, scrubbed span straight from the instrumentation."""
        writer, twins = self._own()
        if self.options.payloads == "none":
            span = span.without_payloads()
        line = writer.encode(span)
        writer.add(line)
        twins.remember(span, len(line))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self._is_shut_down:
            return SpanExportResult.FAILURE
        writer, twins = self._own()
        lost = writer.lost
        for readable in spans:
            try:
                scope, ids = readable.instrumentation_scope, readable.context
                is_own = scope and scope.name == SCOPE_NAME
                twin = (
                    twins.take(format_trace_id(ids.trace_id), format_span_id(ids.span_id)) if is_own else None
                )
                if twin is None:
                    writer.add(writer.encode(self._intake.prepare(from_sdk(readable))))
                elif _adds_to(twin, readable):
                    writer.add(writer.encode(_joined(twin, self._intake.prepare(from_sdk(readable)))))
            except Exception:
                writer.lost += 1
                internal_fault("storing a span")
        return SpanExportResult.SUCCESS if writer.lost == lost else SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self._own()[0].flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        if not self._is_shut_down:
            self._is_shut_down = True
            sinks.discard(self)
            atexit.unregister(self._finish)
            self._finish()

    def _finish(self) -> None:
        """Still takes spans afterwards: at exit, a tracer provider may have its turn later."""
        self._own()[0].close()

    def _own(self) -> tuple[Writer, "_Twins"]:
        pid = os.getpid()
        return self._processes.get(pid) or self._processes.setdefault(pid, (Writer(self._store), _Twins()))


class _Twins:
    """The latest full spans, until the host's copy of each comes by. A late copy is a spare row."""

    def __init__(self) -> None:
        self._spans: OrderedDict[tuple[str, str], tuple[Span, int]] = OrderedDict()
        self._size = 0
        self._lock = threading.RLock()

    def remember(self, span: Span, size: int) -> None:
        with self._lock:
            self.take(span.trace_id, span.span_id)
            self._spans[span.trace_id, span.span_id] = span, size
            self._size += size
            while self._size > _TWIN_BYTES and self._spans:
                self._size -= self._spans.popitem(last=False)[1][1]

    def take(self, trace_id: str, span_id: str) -> Span | None:
        with self._lock:
            span, size = self._spans.pop((trace_id, span_id), (None, 0))
            self._size -= size
        return span


def _adds_to(twin: Span, copy: ReadableSpan) -> bool:
    return bool(
        set(copy.attributes or ()).difference(twin.attributes)
        or set(copy.resource.attributes).difference(twin.resource)
        or {event.name for event in copy.events}.difference(event["name"] for event in twin.events)
        or (copy.links and not twin.links)
    )


def _joined(twin: Span, copy: Span) -> Span:
    """The twin, with what the host's span processors added to its copy."""
    known_events = {event["name"] for event in twin.events}
    return replace(
        twin,
        attributes=copy.attributes | twin.attributes,
        resource=copy.resource | twin.resource,
        events=twin.events + [event for event in copy.events if event["name"] not in known_events],
        links=twin.links or copy.links,
    )
