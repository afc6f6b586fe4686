"""What becomes of a session's spans: a recording, or an unsaved run in the private store."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spanreel_exporter.files import make_private, taking_turns
from spanreel_exporter.lines import HEADER
from spanreel_exporter.spool import spools_in
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import TraceFileError
from spanreel_instrumentation.span import CALL_CATEGORIES, Span, run_digest, sha256_hex, without
from spanreel_replayer.failures import call_of, passing_failures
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


def is_unrecorded(span: Span) -> bool:
    """A call that the recording did not have. A tool that ran may have matched all the same."""
    is_known = attr.REPLAYED in span.attributes or attr.RECORDED_SPAN_ID in span.attributes
    return span.category in CALL_CATEGORIES and not is_known


def extend(path: Path, run: list[Span], record_errors: bool, block_failed: bool) -> bool:
    """Adds this run's successful live calls to a recording. Returns whether there were any."""
    failed = {} if record_errors else passing_failures(run)

    def is_new(span: Span) -> bool:
        is_sound = span.status != "error" and span.attributes.get(attr.COMPLETE)
        # A tool that raised in a failed block may be the bug, and has to run again.
        may_be_the_bug = block_failed and not is_sound and span.category == "tool"
        return is_unrecorded(span) and call_of(span) not in failed and not may_be_the_bug

    added = {span.span_id for span in run if is_new(span)}
    if not added:
        return False
    for span in reversed(run):
        if span.span_id in added and span.category != "session":
            added.add(span.attributes.get(attr.SCOPE_SPAN_ID, ""))
    added -= {span.span_id for span in run if span.category == "tool" and not is_new(span)}
    with taking_turns(path):  # read again, as another process may have added calls meanwhile
        save(path, _merged(read_spans(path) if path.exists() else [], run, added))
    return True


def _merged(old: list[Span], run: list[Span], added: set[str]) -> list[Span]:
    root = next(span for span in run if span.category == "session")
    old_root = next((span for span in old if span.category == "session"), root)
    steps = {span.attributes.get(attr.RECORDED_SPAN_ID): span.attributes.get(attr.STEP) for span in run}
    merged, new_tools = [old_root], _new_tools_around(run, added)
    for span in old:
        if span.span_id in new_tools:
            span.parent_span_id = span.attributes[attr.SCOPE_SPAN_ID] = new_tools[span.span_id]
        if steps.get(span.span_id) is not None:
            span.attributes[attr.STEP] = steps[span.span_id]
        merged += [span] * (span is not old_root)
    for span in run:
        if span.span_id in added and span is not root:
            span.attributes[attr.RUN_ID] = old_root.run_id
            if span.attributes.get(attr.SCOPE_SPAN_ID) == root.span_id:
                span.attributes[attr.SCOPE_SPAN_ID] = old_root.span_id
            merged.append(span)
    return merged


def _new_tools_around(run: list[Span], added: set[str]) -> dict[str, str]:
    """By span id, for recorded calls of a function that has since become a tool. They replay with it."""
    nearest_tool: dict[str | None, str | None] = {}
    found = {}
    for span in run:
        outer = nearest_tool.get(span.attributes.get(attr.SCOPE_SPAN_ID))
        nearest_tool[span.span_id] = span.span_id if span.category == "tool" else outer
        if outer in added and attr.RECORDED_SPAN_ID in span.attributes:
            found[span.attributes[attr.RECORDED_SPAN_ID]] = outer
    return found


def requests_digest(spans: Iterable[Span]) -> str:
    """Equal for runs that asked the same, whatever they were told."""
    names = attr.REQUEST_HASH, attr.TOOL_NAME, attr.TOOL_ARGUMENTS
    calls = (span for span in spans if span.category in CALL_CATEGORIES)
    return sha256_hex(ascii(sorted(ascii(list(map(span.attributes.get, names))) for span in calls)).encode())


def save(path: Path, spans: list[Span]) -> None:
    for span in spans:
        if span.category == "session":
            span.attributes[attr.RUN_DIGEST] = run_digest(spans)
    write_spans(path, spans)


def keep_unsaved(folder: Path, spans: list[Span]) -> Path | None:
    """Returns the file, or if that can't be written, the folder with the spools, if they hold anything."""
    path = folder.with_name(f"{folder.name}.duckdb")
    with suppress(TraceFileError):
        save(path, spans)
        make_private(path)
        return path
    return folder if any(spool.stat().st_size > len(HEADER) for spool in spools_in(folder)) else None
