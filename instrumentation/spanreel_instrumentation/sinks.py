"""Local exporters, which get each call's full span directly: the host pipeline would cut or drop it."""

from typing import TYPE_CHECKING, Protocol

from spanreel_instrumentation.span import Span

if TYPE_CHECKING:
    from spanreel_instrumentation.redaction import Redactor

SCOPE_NAME = "spanreel"


class Sink(Protocol):
    def store(self, span: Span, scrubbed_by: "Redactor") -> None:
        """Others may hold the span too."""


sinks: set[Sink] = set()
