"""The OpenTelemetry span exporter."""

import atexit
import os
from collections.abc import Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from spanreel_exporter.forks import warn_of_a_fork_without_hooks
from spanreel_exporter.intake import Intake, from_sdk
from spanreel_exporter.store import Store
from spanreel_exporter.twins import Twins
from spanreel_exporter.writer import Writer
from spanreel_instrumentation import unfinished
from spanreel_instrumentation.errors import internal_fault
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.sinks import SCOPE_NAME, sinks
from spanreel_instrumentation.span import Span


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
        self._processes: dict[int, tuple[Writer, Twins]] = {}
        self._is_shut_down = False
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true":
            sinks.add(self)
        atexit.register(self._finish)

    @property
    def lost_spans(self) -> int:
        """How many spans this process had to drop for lack of room."""
        return self._own()[0].lost

    def store(self, span: Span, scrubbed_by: Redactor | None = None) -> None:
        """Takes a call's full, scrubbed span straight from the instrumentation."""
        writer, twins = self._own()
        span = self._intake.prepare_own(span, scrubbed_by)
        line = writer.encode(span)
        writer.add(line)
        twins.remember(span, line)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self._is_shut_down:
            return SpanExportResult.FAILURE
        writer, twins = self._own()
        lost = writer.lost
        for readable in spans:
            try:
                scope = readable.instrumentation_scope
                twin = twins.take(readable) if scope and scope.name == SCOPE_NAME else None
                if twin is None:
                    writer.add(writer.encode(self._intake.prepare(from_sdk(readable))))
                elif twin.lacks_part_of(readable):
                    writer.add(writer.encode(twin.joined_with(self._intake.prepare(from_sdk(readable)))))
            except Exception:
                writer.lost += 1
                internal_fault("storing a span")
        return SpanExportResult.SUCCESS if writer.lost == lost else SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self._own()[0].flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        if not self._is_shut_down:
            self._is_shut_down = True
            if sinks == {self}:  # at exit, there would be none to take them
                unfinished.end_streams_of_this_thread()
            sinks.discard(self)
            atexit.unregister(self._finish)
            self._finish()

    def _finish(self) -> None:
        """Still takes spans afterwards: at exit, a tracer provider may have its turn later."""
        self._own()[0].close()

    def _own(self) -> tuple[Writer, Twins]:
        if (pid := os.getpid()) not in self._processes:
            self._processes.setdefault(pid, (Writer(self._store), Twins()))
            warn_of_a_fork_without_hooks()
            self._processes[pid][0].catch_up()
        return self._processes[pid]
