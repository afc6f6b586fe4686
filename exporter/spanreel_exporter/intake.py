"""Spans made ready to store: the exporter's and the receiver's common path."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, format_span_id, format_trace_id

from spanreel_exporter.foreign import normalise
from spanreel_exporter.foreign.content import content_names, request_names
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.span import Span, without


class Intake:
    def __init__(self, options: Options) -> None:
        self._redactor = Redactor(options.redact, options.redact_keys)
        self._keeps_payloads = options.payloads != "none"

    def prepare(self, span: Span) -> Span:
        span = self._redactor.span(self._as_kept(self.normalise(span)))
        if attr.RUN_DIGEST in span.attributes and self._redactor.has_rules:
            # These rules may change its calls, which would then seem altered.
            span = replace(span, attributes=without(span.attributes, frozenset({attr.RUN_DIGEST})))
        return span

    def normalise(self, span: Span) -> Span:
        """First scrubs what goes by an attribute's name, as content is then folded into one payload."""
        given = span.attributes
        if attr.SOURCE in given:
            return span
        named = self._redactor.by_name(given, content_names(span), request_names(given))
        return normalise(replace(span, attributes=given | named) if named else span)

    def prepare_own(self, span: Span, scrubbed_by: Redactor | None) -> Span:
        """For a span from the instrumentation, which may have other options."""
        own, span = self._redactor, self._as_kept(span)
        patterns, keys = (scrubbed_by.patterns, scrubbed_by.keys) if scrubbed_by else ((), ())
        return span if own.patterns.issubset(patterns) and own.keys.issubset(keys) else own.span(span)

    def _as_kept(self, span: Span) -> Span:
        return span if self._keeps_payloads else span.without_payloads()


def from_sdk(span: ReadableSpan) -> Span:
    scope = span.instrumentation_scope
    about_scope = {"name": scope.name, "version": scope.version or None} if scope else {}
    if scope and scope.attributes:
        about_scope["attributes"] = _plain(scope.attributes)
    return Span(
        **_ids(span.context),
        parent_span_id=format_span_id(span.parent.span_id) if span.parent else None,
        name=span.name,
        start_ns=span.start_time or 0,
        end_ns=span.end_time or span.start_time or 0,
        attributes=_plain(span.attributes or {}),
        kind=span.kind.name.lower(),
        status=span.status.status_code.name.lower(),
        status_message=span.status.description,
        events=[
            {"name": event.name, "time_ns": event.timestamp, "attributes": _plain(event.attributes or {})}
            for event in span.events
        ],
        links=[{**_ids(link.context), "attributes": _plain(link.attributes or {})} for link in span.links],
        resource=_plain(span.resource.attributes),
        scope=about_scope,
    )


def _ids(context: SpanContext) -> dict[str, Any]:
    return {"trace_id": format_trace_id(context.trace_id), "span_id": format_span_id(context.span_id)}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, Sequence) else str(value)
