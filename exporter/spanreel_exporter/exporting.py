"""Writes stored spans as OTLP, JSON Lines or Parquet."""

import gzip
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from spanreel_exporter.database import Connection, new_connection, reason_of
from spanreel_exporter.files import replacing
from spanreel_exporter.foreign import restore
from spanreel_exporter.lines import SPOOL_SUFFIX
from spanreel_exporter.listing import FILE_SUFFIXES, Source, list_files, local_or_url
from spanreel_exporter.otlp import encode_request
from spanreel_exporter.schema import COLUMNS, quote
from spanreel_exporter.sources import mount
from spanreel_exporter.tracefile import SPAN_COLUMNS, span_from_row, spare_a_database, write_spans
from spanreel_instrumentation.errors import SpanreelError, TraceFileError
from spanreel_instrumentation.span import Span

_OTLP = {
    ".pb": "protobuf",
    ".binpb": "protobuf",
    ".otlp": "protobuf",
    ".json": "json",
    ".otlp.jsonl": "lines",
}
_BATCH_SPANS = 128
_JSON_START, _JSON_END = b'{"resourceSpans":[', b"]}"


@contextmanager
def mounted(paths: Iterable[Source], **selection: Any) -> Iterator[Connection]:
    """A connection with `stored_spans`, as `mount` selects them.

    A damaged file is an error, so that no copy is quietly partial.
    """
    with tempfile.TemporaryDirectory() as spill, new_connection(temp_directory=spill) as connection:
        if skipped := mount(connection, paths, **selection).skipped:
            raise TraceFileError(skipped[0].reason)
        try:
            yield connection
        except duckdb.Error as error:
            raise TraceFileError(f"Can't copy the spans: {reason_of(error)}") from None


def stored_spans(has_payloads: bool) -> str:
    """For a copy. One that claimed the size of payloads it lacks would outrank the full span."""
    return (
        "stored_spans"
        if has_payloads
        else "(SELECT * REPLACE (0::BIGINT AS payload_bytes) FROM stored_spans)"
    )


def count_rows(connection: Connection, rows: str = "stored_spans") -> int:
    return int(connection.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0])


def spans_in(connection: Connection, rows: str = "stored_spans", by: Sequence[str] = ()) -> Iterator[Span]:
    """In start order within the columns `by`, a few at a time."""
    order = ", ".join([*by, "start_ns", "span_id"])
    cursor = connection.execute(f"SELECT {SPAN_COLUMNS} FROM {rows} ORDER BY {order}")
    while batch := cursor.fetchmany(_BATCH_SPANS):
        yield from map(span_from_row, batch)


def export(paths: Sequence[Source], target: Path, **selection: Any) -> int:
    """Replaces `target` atomically, in the format that its name ends in. Returns how many spans it holds."""
    name = target.name.lower()
    form = next((form for suffix, form in _OTLP.items() if name.removesuffix(".gz").endswith(suffix)), None)
    if not form and target.suffix not in (".jsonl", ".duckdb", ".parquet"):
        raise SpanreelError(
            f"Can't tell a format from the name {target.name}. End it in .pb, .json or .otlp.jsonl for OTLP "
            "(add .gz to compress), or in .jsonl, .duckdb or .parquet."
        )
    if target.exists() and any(Path(path).exists() and target.samefile(path) for path in paths):
        raise SpanreelError(f"{target} is one of the files to read. Write to another.")
    spare_a_database(target)
    is_partial = selection.get("since") or selection.get("until") or not selection.get("payloads", True)
    if is_partial and target.exists() and _has_the_only_copy(target, paths):
        raise SpanreelError(f"{target} is among the files to read, and would lose spans. Write to another.")
    with mounted(paths, **selection) as connection:
        count = count_rows(connection)
        if form:
            with replacing(target) as draft:
                _write_otlp(draft, map(restore, spans_in(connection)), form, name.endswith(".gz"))
        elif target.suffix == ".parquet":
            spans = stored_spans(selection.get("payloads", True))
            rows = f"SELECT {', '.join(COLUMNS)} FROM {spans} ORDER BY trace_id, start_ns"
            with replacing(target) as draft:
                connection.execute(
                    f"COPY ({rows}) TO {quote(draft.absolute())} (FORMAT parquet, COMPRESSION zstd)"
                )
        else:
            write_spans(target, spans_in(connection))
    return count


def _has_the_only_copy(file: Path, paths: Sequence[Source]) -> bool:
    """An earlier export in the folder that is read has nothing of its own."""
    sources = [source for source in map(local_or_url, paths) if "://" not in source]
    files = list_files(sources, (*FILE_SUFFIXES, SPOOL_SUFFIX))

    def amount() -> object:
        with mounted(files.values(), payloads=False) as connection:
            return connection.execute("SELECT count(*), sum(payload_bytes) FROM stored_spans").fetchall()

    if file.resolve() not in files:
        return False
    with_it = amount()
    del files[file.resolve()]
    return amount() != with_it


def _write_otlp(path: Path, spans: Iterator[Span], form: str, compress: bool) -> None:
    batches = iter(lambda: list(islice(spans, _BATCH_SPANS)), [])
    requests = (encode_request(batch, is_json=form != "protobuf") for batch in batches)
    with (
        path.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) if compress else nullcontext(file) as out,
    ):
        if form != "json":
            out.writelines(request + b"\n" * (form == "lines") for request in requests)
            return
        out.write(_JSON_START)
        for index, request in enumerate(requests):
            out.write(b"," * bool(index) + request[len(_JSON_START) : -len(_JSON_END)])
        out.write(_JSON_END + b"\n")
