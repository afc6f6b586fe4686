"""Cuts one run out of a store, as a recording."""

import hashlib
from dataclasses import replace

from spanreel_exporter.database import Connection
from spanreel_exporter.exporting import spans_in
from spanreel_exporter.schema import quote
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.ids import spellings
from spanreel_instrumentation.sinks import SCOPE_NAME
from spanreel_instrumentation.span import CALL_CATEGORIES, Span, run_digest

_MAX_LISTED = 5


def extract(
    connection: Connection, id: str, name: str | None = None, service: str | None = None
) -> list[Span]:
    """The spans of a trace or a run, with a session span, as a recording called `name` would hold them.

    `connection` has `stored_spans`. `id` may be the start of an id, if only one starts so.
    With `service`, only that part of a trace which crosses several.
    """
    found = quote(resolve_id(connection, id))
    rows = f"stored_spans WHERE (trace_id = {found} OR session_id = {found})"
    # A plain range is what lets a scan skip the payloads of other files and row groups.
    bounds = "SELECT min(start_ns), max(start_ns), min(trace_id), max(trace_id)"
    [(first, last, low, high)] = connection.execute(f"{bounds} FROM {rows}").fetchall()
    rows += f" AND start_ns BETWEEN {first} AND {last} AND trace_id BETWEEN {quote(low)} AND {quote(high)}"
    spans = list(spans_in(connection, rows))
    # An earlier extract's session may be around just a part of the run.
    spans = [span for span in spans if not is_an_extracts_session(span)] or spans
    if service:
        known = ", ".join(services_of(spans)) or "none"
        spans = [span for span in spans if span.resource.get(attr.SERVICE_NAME) == service]
        if not spans:
            raise SpanreelError(f"The run has no span of the service {service!r}. Those with calls: {known}.")
    session = next((span for span in spans if span.category == "session"), None) or _session_around(spans)
    named = {attr.RECORDING: name} if name else {}
    own = replace(session, attributes=session.attributes | named | {attr.RUN_DIGEST: run_digest(spans)})
    return [own, *(span for span in spans if span is not session)]


def is_an_extracts_session(span: Span) -> bool:
    return span.span_id == _session_id(span)


def services_of(spans: list[Span]) -> list[str]:
    """Those that made calls."""
    names = (span.resource.get(attr.SERVICE_NAME) for span in spans if span.category in CALL_CATEGORIES)
    return sorted({str(name) for name in names if name})


def resolve_id(connection: Connection, id: str) -> str:
    if not id.strip():
        raise SpanreelError("Give a trace id, a run id, or the start of one.")
    query = f"""
        SELECT DISTINCT id FROM (SELECT unnest([trace_id, session_id]) AS id FROM stored_spans)
        WHERE starts_with(id, $1) OR starts_with(id, $2)
        ORDER BY id NOT IN ($1, $2), id LIMIT {_MAX_LISTED}"""
    ids: list[str] = [found for (found,) in connection.execute(query, spellings(id)).fetchall()]
    if not ids:
        raise SpanreelError(f"No trace or run has an id that starts with {id!r}.")
    if len(ids) > 1 and ids[0] not in spellings(id):
        raise SpanreelError(f"Several ids start with {id!r}, such as {', '.join(ids)}. Give more of it.")
    return ids[0]


def _session_around(spans: list[Span]) -> Span:
    first = spans[0]
    attributes = {attr.CATEGORY: "session", attr.RUN_ID: first.run_id}
    end_ns = max(span.end_ns for span in spans)
    span = Span(first.trace_id, _session_id(first), None, "session", first.start_ns, end_ns, attributes)
    return replace(span, resource=first.resource, scope={"name": SCOPE_NAME})


def _session_id(member: Span) -> str:
    return hashlib.sha256(f"session {member.run_id}".encode()).hexdigest()[:16]
