"""Local exporters, which get each call's full span directly: the host pipeline would cut or drop it."""

from typing import Protocol

from spanreel_instrumentation.span import Span

SCOPE_NAME = "spanreel"


class Sink(Protocol):
    def store(self, span: Span) -> None:
        """Takes a span that is already scrubbed, and that others may hold too."""


sinks: set[Sink] = set()
