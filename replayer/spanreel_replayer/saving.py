"""What becomes of a session's spans: a recording, or an unsaved run in the private store."""

import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spanreel_exporter.files import make_private
from spanreel_exporter.lines import HEADER
from spanreel_exporter.spool import spools_in
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError, TraceFileError
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.span import CALL_CATEGORIES, Span, run_digest, sha256_hex, without
from spanreel_replayer.recording import Recording
from spanreel_replayer.verdict import is_real_call

_FAULT_MARKS = frozenset({attr.FAULT, attr.FAULT_ON_LIVE, attr.FAULT_DELAY})


def without_faults(spans: Iterable[Span]) -> list[Span]:
    kept, attempts = [], Counter[int]()
    for span in spans:
        if span.category in CALL_CATEGORIES and not is_real_call(span):
            continue
        attributes = without(span.attributes, _FAULT_MARKS)
        if attr.STEP in attributes:
            attributes[attr.ATTEMPT] = attempts[attributes[attr.STEP]]
            attempts[attributes[attr.STEP]] += 1
        kept.append(replace(span, attributes=attributes))
    return kept


def by_todays_rules(spans: list[Span], redactor: Redactor) -> list[Span]:
    """A replayed call is a copy of one that may have been recorded before the user set these rules."""
    if not redactor.has_rules:
        return spans
    return [redactor.span(span) if attr.REPLAYED in span.attributes else span for span in spans]


def is_unrecorded(span: Span) -> bool:
    """A call that the recording did not have. A tool that ran may have matched all the same."""
    is_known = attr.REPLAYED in span.attributes or attr.RECORDED_SPAN_ID in span.attributes
    return span.category in CALL_CATEGORIES and not is_known


def note_recorded_starts(branch: list[Span], parent: Recording) -> None:
    starts = {entry.span_id: entry.times.start_ns for entry in parent.calls}
    for span in branch:
        if attr.REPLAYED in span.attributes and span.attributes.get(attr.RECORDED_SPAN_ID) in starts:
            span.attributes[attr.RECORDED_START] = starts[span.attributes[attr.RECORDED_SPAN_ID]]


def check_replaceable(branch: Path) -> None:
    with suppress(TraceFileError):
        if not branch.exists() or any(
            attr.PARENT_RECORDING in span.attributes for span in read_spans(branch)
        ):
            return
    raise SpanreelError(
        f"The fork would replace {branch}, which is no branch, or can't be read. "
        "Give another fork_name, or delete it."
    )


def requests_digest(spans: Iterable[Span]) -> str:
    """Equal for runs that asked the same, whatever they were told."""
    calls = (span for span in spans if span.category in CALL_CATEGORIES)
    return sha256_hex(ascii(sorted(map(request_key, calls))).encode())


def answers_digest(spans: Iterable[Span]) -> str:
    """Equal for runs that were told the same, whatever the replies' ids."""
    told = ([span.attributes.get(name) for name in (attr.OUTPUT_TEXT, attr.TOOL_RESULT)] for span in spans)
    return sha256_hex(ascii(sorted(map(ascii, told))).encode())


def request_key(call: Span) -> str:
    return ascii(list(map(call.attributes.get, (attr.REQUEST_HASH, attr.TOOL_NAME, attr.TOOL_ARGUMENTS))))


def save(path: Path, spans: list[Span]) -> None:
    for span in spans:
        if span.category == "session":
            span.attributes[attr.RUN_DIGEST] = run_digest(spans)
    write_spans(path, spans)


def keep_replaced(recording: Path, folder: Path) -> Path | None:
    """A run that a bad key, an outage or a budget ended must not cost the only copy of a trace."""
    with suppress(OSError):  # there may be no earlier recording
        copy = shutil.copyfile(recording, folder.with_name(f"{folder.name}-replaced{recording.suffix}"))
        make_private(copy)
        return copy
    return None


def keep_unsaved(folder: Path, spans: list[Span]) -> Path | None:
    """Returns the file, or if that can't be written, the folder with the spools, if they hold anything."""
    path = folder.with_name(f"{folder.name}.duckdb")
    with suppress(TraceFileError):
        save(path, spans)
        make_private(path)
        return path
    has_a_whole_span = any(b"\n" in spool.read_bytes()[len(HEADER) :] for spool in spools_in(folder))
    return folder if has_a_whole_span else None
