"""Uploads one run with its page, behind a link that expires."""

import hashlib
import tempfile
from collections.abc import Collection, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb

from spanreel_exporter.database import Connection, new_connection, reason_of
from spanreel_exporter.lake import open_lake
from spanreel_exporter.listing import Source
from spanreel_exporter.outgoing import Outgoing, Report, sha256_of, without_content
from spanreel_exporter.sources import mount
from spanreel_exporter.tracefile import SPAN_COLUMNS, span_from_row, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError, TraceFileError, logger
from spanreel_instrumentation.ids import spellings
from spanreel_instrumentation.span import Span
from spanreel_instrumentation.wording import plural

MAX_LINK_SECONDS = 7 * 86400  # S3's own limit
_RUN = "coalesce(session_id, trace_id)"


def find_run(paths: Sequence[Source], run: str | None = None) -> list[Span]:
    """The run whose id, or one of whose trace ids, starts with `run`. Without it, the only run."""
    with closing(new_connection()) as connection:
        for skipped in mount(connection, paths).skipped:
            logger.warning("Skipped: %s", skipped.reason)
        try:
            return _spans_of(connection, run)
        except duckdb.Error as error:
            raise TraceFileError(f"Can't read the traces: {reason_of(error)}") from None


def _spans_of(connection: Connection, run: str | None) -> list[Span]:
    found = connection.execute(
        f"""SELECT {_RUN} FROM stored_spans
        WHERE starts_with(session_id, $1) OR starts_with(session_id, $2) OR starts_with(trace_id, $2)
        GROUP BY ALL ORDER BY max(start_ns) DESC""",
        spellings(run or ""),
    )
    runs = [name for (name,) in found.fetchall()]
    if not runs:
        raise SpanreelError(f"No run has an id that starts with {run}." if run else "There is no run.")
    exact = [name for name in runs if name in spellings(run or "")]
    if len(runs) > 1 and not exact:
        raise SpanreelError(
            f"There are {len(runs):,} runs. Pick one with --run. The latest: {', '.join(runs[:3])}"
        )
    # A trace may have sessions inside it.
    rows = f"stored_spans WHERE $1 IN ({_RUN}, trace_id) ORDER BY start_ns, span_id"
    cursor = connection.execute(f"SELECT {SPAN_COLUMNS} FROM {rows}", (exact or runs)[:1])
    return list(map(span_from_row, cursor.fetchall()))


def share(
    spans: Sequence[Span],
    page: str,
    url: str | None,
    *,
    payloads: bool = False,
    seconds: float = 86400,
    preview: bool = False,
    approved: Collection[str] | None = None,
) -> Report:
    """Uploads `page` as it is, and the spans as a trace file. `approved` are a preview's hashes."""
    if not 1 <= seconds <= MAX_LINK_SECONDS:
        raise SpanreelError("A link lasts from 1 second to 7 days.")
    report = Report(url, not preview)
    with_payloads = sum(not attr.PAYLOADS.isdisjoint(span.attributes) for span in spans)
    if not payloads:
        report.stays_local += [f"The payloads of {plural(with_payloads, 'span')}."] * bool(with_payloads)
        report.stays_local.append("Error messages, query strings and custom attributes.")
        spans, with_payloads = list(map(without_content, spans)), 0
    report.stays_local.append("Every other run.")
    redactions = sum(count for span in spans if type(count := span.attributes.get(attr.REDACTIONS)) is int)
    with tempfile.TemporaryDirectory(prefix="spanreel-") as scratch:
        files = [Path(scratch, "run.jsonl"), Path(scratch, "run.html")]
        write_spans(files[0], spans)
        files[1].write_bytes(page.encode(errors="replace"))
        hashes = [sha256_of(file) for file in files]
        # Readers of a lake, Spark among them, pass over a folder whose name starts with an underscore.
        folder = f"_shared/{hashlib.sha256(''.join(hashes).encode()).hexdigest()[:32]}"
        report.files = [
            Outgoing(
                f"{folder}/{file.name}", file.stat().st_size, sha256, len(spans), with_payloads, redactions
            )
            for file, sha256 in zip(files, hashes, strict=True)
        ]
        if preview:
            report.inspect(spans)
            return report
        if approved is not None and not set(hashes) <= set(approved):
            raise SpanreelError("The run has changed since the preview. Preview again.")
        lake = open_lake(url or ".")
        # Signed first, so that nothing is uploaded where no link can be made.
        report.trace_link, report.link = (lake.link(sent.name, int(seconds)) for sent in report.files)
        report.expires_at = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat(timespec="seconds")
        for file, sent in zip(files, report.files, strict=True):
            lake.put(file, sent.name)
    return report
