"""Builders of spans, for tests that need no SDK."""

import json
from itertools import count
from pathlib import Path

from spanreel_exporter.schema import TYPED_COLUMNS
from spanreel_exporter.tracefile import write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dates import parse_time, to_ns
from spanreel_instrumentation.span import CALL_CATEGORIES, Span, payload_digest, run_digest

START = "2026-12-01 12:00"
_ids = count(1)


def span(
    category=None, name=None, *, day=START, at=0, ms=100, parent=None, trace=None, extra=None, **columns
):
    """`at` is seconds after `day`. `columns` are attributes under their column names, `extra` any others."""
    number, start = next(_ids), to_ns(parse_time(day)) + round(at * 1e9)
    service, status = columns.pop("service", None), columns.pop("status", "unset")
    inherited = {key: parent.attributes.get(key) for key in (attr.RUN_ID, attr.RECORDING)} if parent else {}
    named = {TYPED_COLUMNS[column][0]: value for column, value in {"category": category, **columns}.items()}
    attributes = {
        key: value for key, value in (inherited | named | (extra or {})).items() if value is not None
    }
    if category in CALL_CATEGORIES and attr.SOURCE not in attributes:
        attributes[attr.DIGEST] = payload_digest(attributes)
    return Span(
        trace or (parent.trace_id if parent else f"{number:032x}"),
        f"{number:016x}",
        parent and parent.span_id,
        name or category or "work",
        start,
        start + round(ms * 1e6),
        attributes,
        status=status,
        resource={attr.SERVICE_NAME: service} if service else {},
    )


def llm(model="gpt-4o", tokens=(100, 10), *, prompt=None, answer=None, system=None, extra=None, **columns):
    payloads = {}
    if prompt is not None:
        payloads[attr.INPUT_MESSAGES] = json.dumps([_message("user", prompt)])
        payloads[attr.REQUEST_BODY] = json.dumps({"model": model, "system": system, "prompt": prompt})
    if system is not None:
        payloads[attr.SYSTEM_INSTRUCTIONS] = json.dumps(_message("system", system)["parts"])
    if answer is not None:
        payloads[attr.OUTPUT_MESSAGES] = json.dumps([_message("assistant", answer)])
        payloads[attr.OUTPUT_TEXT] = payloads[attr.RESPONSE_BODY] = answer
    usage = dict(zip(("input_tokens", "output_tokens"), tokens or (), strict=False))
    usual = {"provider": "openai", "operation": "chat", "request_model": model, "response_model": model}
    return span("llm", f"chat {model}", extra=payloads | (extra or {}), **(usual | usage | columns))


def asked_with(*messages, **columns):
    """A model call whose messages are these pairs of role and text."""
    return llm(extra={attr.INPUT_MESSAGES: json.dumps([_message(*each) for each in messages])}, **columns)


def tool(name="lookup", arguments=None, result=None, **columns):
    payloads = {attr.TOOL_ARGUMENTS: json.dumps(arguments or {}), attr.TOOL_RESULT: json.dumps(result)}
    return span("tool", f"execute_tool {name}", tool_name=name, extra=payloads, **columns)


def session(name, *spans, **columns):
    """A session's span around `spans`, then those spans, with their calls numbered."""
    root = span("session", name, recording=name, session_id=f"run-{next(_ids)}", **columns)
    steps = count()
    for each in spans:
        each.trace_id, each.parent_span_id = root.trace_id, each.parent_span_id or root.span_id
        each.attributes |= {attr.RECORDING: name, attr.RUN_ID: root.run_id}
        if each.category in ("llm", "tool") and attr.STEP not in each.attributes:
            each.attributes[attr.STEP] = next(steps)
        root.start_ns, root.end_ns = min(root.start_ns, each.start_ns), max(root.end_ns, each.end_ns)
    root.attributes[attr.RUN_DIGEST] = run_digest(spans)
    return [root, *spans]


def save(path, spans):
    """Writes a `.duckdb`, `.jsonl` or `.spool` file."""
    path = Path(path)
    written = path.with_suffix(".jsonl") if path.suffix == ".spool" else path
    write_spans(written, spans)
    return written.replace(path)


def _message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}
