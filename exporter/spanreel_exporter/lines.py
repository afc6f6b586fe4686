"""Spans as JSON Lines: the form of spools and of `.jsonl` trace files."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from spanreel_exporter.mending import mend_exchange
from spanreel_exporter.schema import FORMAT_MARK, check_format
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import TraceFileError
from spanreel_instrumentation.span import Span, json_bytes

HEADER = FORMAT_MARK.encode() + b"\n"
SPOOL_SUFFIX = ".spool"
DRAFTS_SUFFIX = f".drafts{SPOOL_SUFFIX}"
"""A session's own spool. Its calls hold the exchange alone, and `read_lines` works out the rest."""
MAX_LINE_BYTES = 256 << 20
_TEXT_OR_NONE = (str, type(None))
_FIELD_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("trace_id", "span_id", "name", "kind", "status"), str),
    **dict.fromkeys(("parent_span_id", "status_message"), _TEXT_OR_NONE),
    **dict.fromkeys(("start_ns", "end_ns"), int),
    **dict.fromkeys(("attributes", "resource", "scope"), dict),
    **dict.fromkeys(("events", "links"), list),
}


def encode(span: Span, *, is_draft: bool = False) -> bytes:
    """A draft is for `read_lines` alone, which does not need the payloads apart."""
    attributes, payloads = span.attributes, {}
    if not is_draft:
        attributes = attributes.copy()
        payloads = {name: attributes.pop(name) for name in sorted(attr.PAYLOADS.intersection(attributes))}
    line = {
        "name": span.name,
        "payloads": payloads or None,
        "attributes": attributes,
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": span.parent_span_id,
        "kind": span.kind,
        "start_ns": span.start_ns,
        "end_ns": span.end_ns,
        "status": span.status,
        "status_message": span.status_message,
        "events": span.events,
        "links": span.links,
        "resource": span.resource,
        "scope": span.scope,
    }
    return json_bytes(line) + b"\n"


def decode(line: dict[str, Any]) -> Span:
    """From a parsed line, which is used up."""
    payloads = line.pop("payloads", None)
    for name, value in line.items():
        if not isinstance(value, _FIELD_TYPES.get(name, ())):
            raise TypeError(f"{name!r:.40} is no field of a span, or has the wrong type")
    span = Span(**line)
    span.attributes.update(payloads or ())
    mend_exchange(span.attributes)
    return span


def raw_lines(path: Path) -> Generator[bytes]:
    """In few reads. After each, compaction waits milliseconds for a busy application to give up the GIL."""
    with path.open("rb", buffering=4 << 20) as lines:
        while line := lines.readline(MAX_LINE_BYTES + 1):
            if len(line) > MAX_LINE_BYTES:
                raise TraceFileError(
                    f"{path} has a line of over {MAX_LINE_BYTES >> 20} MiB, the limit for a span."
                )
            yield line


def read_lines(path: Path) -> Iterator[Span]:
    """A spool may end in a torn line, which is left out. Any other damage is an error."""
    with closing(raw_lines(path)) as lines:  # or an error's traceback would keep the file open
        yield from _spans_in(lines, path)


def _spans_in(lines: Iterator[bytes], path: Path) -> Iterator[Span]:
    is_spool = path.suffix == SPOOL_SUFFIX
    header = next(lines, b"")
    if is_spool and not header.endswith(b"\n"):
        return
    check_format(header[:1024], path)
    for number, line in enumerate(lines, start=2):
        if line.isspace() or (is_spool and not line.endswith(b"\n")):
            continue
        try:
            span = decode(json.loads(line))
            yield _completed(span) if attr.DRAFT in span.attributes else span
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            cause = "git's merge conflict. Take one side whole" if line.startswith(b"<<<<<<<") else error
            raise TraceFileError(f"{path} is cut or damaged at line {number}: {cause}") from None


def _completed(draft: Span) -> Span:
    from spanreel_instrumentation.describe import completed  # it loads every dialect

    return completed(draft)
