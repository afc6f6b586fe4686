"""A value that a reply, a tool or a note brought in, and that only a later header showed to be a secret."""

from collections.abc import Iterable

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.span import Span
from spanreel_instrumentation.splice import needle

_MATCHED = (attr.URL, attr.REQUEST_BODY, attr.TOOL_ARGUMENTS)
_RETURNED = (attr.RESPONSE_BODY, attr.TOOL_RESULT)


def without_late_secrets(spans: list[Span], of_the_run: Redactor) -> list[Span]:
    """`spans` are in start order. One that holds no such value is not copied."""
    for credential in of_the_run.in_headers.copy():
        if _was_brought_in(mark := needle(credential).decode(), spans):
            (redactor := Redactor()).learn(credential)
            spans = [redactor.span(span) if _holds(span, span.attributes, mark) else span for span in spans]
    return spans


def _was_brought_in(mark: str, spans: list[Span]) -> bool:
    """What the application sent first, it sends in replay too, where a placeholder would not match it."""
    if not any(span.category != "llm" and _holds(span, (*_RETURNED, attr.INPUT), mark) for span in spans):
        return False
    first = next((span for span in spans if _holds(span, _MATCHED + _RETURNED, mark)), None)
    return first is None or not _holds(first, _MATCHED, mark)


def _holds(span: Span, names: Iterable[str], mark: str) -> bool:
    return any(mark in str(span.attributes.get(name, "")) for name in names)
