"""Other tools' GenAI spans, given Spanreel's attribute names, and back."""

import json
from contextlib import suppress
from dataclasses import replace

from spanreel_exporter.foreign.content import content_names, holds_content
from spanreel_exporter.foreign.conversation import conversation_attributes
from spanreel_exporter.foreign.metadata import (
    MARKERS,
    category_of,
    error_attributes,
    llm_attributes,
    source_of,
    without_route,
)
from spanreel_exporter.foreign.non_calls import asked_no_model, is_a_cache_hit
from spanreel_exporter.foreign.tools import tool_attributes
from spanreel_exporter.foreign.values import ODD_DATA, first_of
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import logger
from spanreel_instrumentation.span import Attributes, Span, payload_digest, to_json

__all__ = ["normalise", "restore"]

_AGENT_NAMES = (attr.AGENT_NAME, "agent.name", "agent_name", "traceloop.entity.name", "gen_ai.workflow.name")


def normalise(span: Span) -> Span:
    """Adds Spanreel's names, and moves content that has the tool's own names into one payload.

    Spanreel's spans, spans that were here before and spans that are not about GenAI come back as they are.
    """
    given = span.attributes
    if attr.CATEGORY in given or attr.SOURCE in given:
        return span
    content = content_names(span)
    if not content and MARKERS.isdisjoint(given):
        return span
    events = [{**event, "attributes": {}} if holds_content(event) else event for event in span.events]
    added = _derive(span)
    attributes = given | added
    saved = {name: attributes.pop(name) for name in content}
    saved |= {name: given[name] for name, value in added.items() if given.get(name, value) != value}
    for name in (name for name, value in added.items() if value is None):  # what is unknown is absent
        attributes.pop(name, None)
    if content or events != span.events or not attr.PAYLOADS.isdisjoint(saved):
        original = {
            "attributes": saved,
            "added": [*sorted(added.keys() - given.keys()), attr.DIGEST],
            "events": span.events if events != span.events else None,
        }
        attributes[attr.SOURCE_CONTENT] = to_json(original)
    if added.get(attr.CATEGORY) in ("llm", "tool") and not attr.MESSAGE_CONTENT.isdisjoint(attributes):
        attributes[attr.DIGEST] = payload_digest(attributes)
    return replace(span, attributes=attributes, events=events)


def restore(span: Span) -> Span:
    """A span whose content `normalise` moved, as its tool made it."""
    with suppress(*ODD_DATA):
        original = json.loads(span.attributes[attr.SOURCE_CONTENT])
        added = {*original["added"], attr.SOURCE_CONTENT}
        kept = {name: value for name, value in span.attributes.items() if name not in added}
        return replace(
            span, attributes=kept | original["attributes"], events=original["events"] or span.events
        )
    return span


def _derive(span: Span) -> Attributes:
    """Odd data costs only the attributes that depend on it."""
    source, category = source_of(span), category_of(span.attributes)
    added: Attributes = {attr.SOURCE: source}
    if attr.UNSENT in span.attributes or (category == "llm" and asked_no_model(span)):
        category = None
    if category:
        added[attr.CATEGORY] = category
    if category == "llm" and is_a_cache_hit(span):
        added[attr.REPLAYED] = added[attr.CACHE_HIT] = True
    if category == "agent":
        added[attr.AGENT_NAME] = str(first_of(span.attributes, _AGENT_NAMES) or span.name)
    readers = {"llm": (conversation_attributes, llm_attributes), "tool": (tool_attributes,)}
    for read in (*readers.get(category or "", ()), error_attributes):
        try:
            added |= read(span, source)
        except ODD_DATA:
            logger.debug("Span %s is not in the shape that %s gives it.", span.span_id, source, exc_info=True)
    if str(span.scope.get("name")).endswith(".instrumentation.litellm"):
        added |= without_route(added)
    return added
