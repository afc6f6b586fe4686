"""Copies local spans to a lake. The lake itself says what it has, so there is no state to lose."""

import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import duckdb

from spanreel_exporter.database import Connection, new_connection, reason_of
from spanreel_exporter.exporting import stored_spans
from spanreel_exporter.lake import Lake, may_hold, open_lake, parquet_sql, part_name
from spanreel_exporter.lines import SPOOL_SUFFIX
from spanreel_exporter.listing import Source, unreadable_folders
from spanreel_exporter.outgoing import Outgoing, Report, sha256_of
from spanreel_exporter.schema import COLUMNS, EVENTS_SIZE, FORMAT_KEY, FORMAT_VERSION, NAMES_A_TIER, quote
from spanreel_exporter.sources import mount
from spanreel_exporter.tracefile import SPAN_COLUMNS, SUFFIXES, span_from_row
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError, TraceFileError
from spanreel_instrumentation.wording import plural

PART_BYTES = 64 << 20
"""Of text, before compression."""
_FILES_AT_ONCE = 32
_DAY_NS = 86400 * 10**9
_START = "greatest(start_ns, 0)"


def preview(paths: Sequence[Source], url: str | None, *, payloads: bool = True) -> Report:
    """Builds and describes the files that `push` would upload, and uploads nothing.

    It reads the lake's span ids. Without a URL, it is as if the lake were empty.
    """
    return _Push(url, payloads, uploads=False).run(paths)


def push(
    paths: Sequence[Source], url: str, *, payloads: bool = True, approved: Collection[str] | None = None
) -> Report:
    """Uploads the spans that the lake lacks, or holds with less payload or fewer events.

    `approved` are the hashes of a preview's files. It stops before any other file.
    """
    return _Push(url, payloads, uploads=True, approved=approved).run(paths)


def push_found(files: list[Path], url: str) -> dict[Path, str]:
    """Files that no user named, so one may have been merged away. Returns why any could not be read."""
    pushing = _Push(url, payloads=True, uploads=True)
    pushing.run((), found=files)
    return pushing.unread


class _Push:
    def __init__(
        self, url: str | None, payloads: bool, uploads: bool, approved: Collection[str] | None = None
    ) -> None:
        self._url = url
        self._payloads = payloads
        self._approved = approved
        self._report = Report(url, uploads)
        self._unsent: dict[str, Path] = {}  # a preview's files, which count as if they were in the lake
        self._known = self._withheld = 0
        self.unread: dict[Path, str] = {}

    def run(self, paths: Sequence[Source], found: Sequence[Path] = ()) -> Report:
        with tempfile.TemporaryDirectory(prefix="spanreel-") as scratch:
            self._scratch = Path(scratch)
            self._lake = open_lake(self._url or self._scratch / "empty")
            if found:
                self._send_group(list(found), is_named=False)
            for path in paths:
                if "://" in os.fspath(path):
                    raise SpanreelError(f"{path} is a URL. Push takes local traces first, then the lake.")
                for group in _groups(Path(path).expanduser(), self._lake):
                    self._send_group(group, is_named=group == [Path(path).expanduser()])
        notes = self._report.stays_local
        self._report.damaged += self.unread.values()
        notes += self._report.damaged
        for folder in filter(Path.is_dir, (Path(path).expanduser() for path in paths)):
            exports = (file for file in folder.rglob("*.parquet") if not file.match("date=*/*.parquet"))
            notes += [f"{file}, as a Parquet file is pushed only if it is named." for file in sorted(exports)]
        if self._known:
            notes.append(f"{plural(self._known, 'span')} that the lake has already.")
        if self._withheld:
            notes.append(f"The payloads of {plural(self._withheld, 'span')}.")
        return self._report

    def _send_group(self, group: list[Path], is_named: bool) -> None:
        # One thread, so that a preview and the push after it write the same bytes.
        with closing(new_connection(threads=1, temp_directory=str(self._scratch / "spill"))) as connection:
            problem = self._try_to_send(connection, group)
        if problem and is_named:
            raise TraceFileError(problem)
        if problem and len(group) > 1:
            for path in group:
                self._send_group([path], is_named=False)
        elif problem and group[0].exists():  # or else it was compacted, and the next listing finds its spans
            self.unread[group[0]] = problem

    def _try_to_send(self, connection: Connection, group: list[Path]) -> str | None:
        """Returns what is wrong with the files. Trouble with the lake is raised."""
        try:
            mounted = mount(connection, group, payloads=self._payloads)
        except TraceFileError as error:
            return str(error)
        self.unread |= {skipped.path: skipped.reason for skipped in mounted.skipped}
        try:
            self._send_mounted(connection)
        except duckdb.Error as error:  # a large file's damage shows only now
            return f"Can't push {group[0]}: {reason_of(error)}"
        return None

    def _send_mounted(self, connection: Connection) -> None:
        size = "payload_bytes" if self._payloads else "0::BIGINT"
        connection.execute(
            f"""CREATE TABLE unsent AS
            SELECT trace_id, span_id, {_START} AS start, end_ns, payload_bytes > 0 AS has_payloads,
                {size} AS payload_bytes, {EVENTS_SIZE} AS events_size,
                {size} + strlen(concat(attributes, events, resource)) AS text_bytes
            FROM stored_spans"""
        )
        days = connection.execute(f"SELECT min(start), max(start) FROM unsent GROUP BY start // {_DAY_NS}")
        for first_ns, last_ns in sorted(days.fetchall()):
            self._drop_known(connection, first_ns, last_ns)
        if not self._payloads:
            self._withheld += len(connection.sql("FROM unsent WHERE has_payloads"))
        connection.execute(
            f"""CREATE TABLE planned AS SELECT trace_id, span_id, start, start // {_DAY_NS} AS day,
                sum(text_bytes) OVER (PARTITION BY day ORDER BY start, trace_id, span_id)
                    // {PART_BYTES} AS part
            FROM unsent"""
        )
        parts = connection.execute("SELECT day, part, min(start), max(start) FROM planned GROUP BY ALL")
        for day, part, first_ns, last_ns in sorted(parts.fetchall()):
            rows = f"""SELECT {", ".join(COLUMNS)}
                FROM {stored_spans(self._payloads)}
                SEMI JOIN (FROM planned WHERE day = {day} AND part = {part}) USING (trace_id, span_id)
                WHERE {f"start_ns BETWEEN {first_ns} AND {last_ns}" if first_ns else "true"}"""
            self._send_part(connection, rows, first_ns, last_ns)

    def _drop_known(self, connection: Connection, first_ns: int, last_ns: int) -> None:
        locations = [self._lake.locate(connection, name) for name in self._lake.parts(first_ns, last_ns)]
        locations += [str(file) for name, file in self._unsent.items() if may_hold(name, first_ns, last_ns)]
        if locations:
            with self._lake.errors():
                [(known,)] = connection.execute(
                    f"""DELETE FROM unsent WHERE EXISTS (
                        FROM {parquet_sql(locations)} AS sent
                        WHERE sent.trace_id = unsent.trace_id AND sent.span_id = unsent.span_id
                            AND (sent.payload_bytes, sent.end_ns, {EVENTS_SIZE})
                                >= (unsent.payload_bytes, unsent.end_ns, unsent.events_size))"""
                ).fetchall()
            self._known += known

    def _send_part(self, connection: Connection, rows: str, first_ns: int, last_ns: int) -> None:
        file = self._scratch / f"{len(self._report.files)}.parquet"
        connection.execute(
            f"""COPY ({rows} ORDER BY trace_id, start_ns, span_id) TO {quote(file)}
            (FORMAT parquet, COMPRESSION zstd, KV_METADATA {{{FORMAT_KEY}: '{FORMAT_VERSION}'}})"""
        )
        [(has_tiers, *counts)] = connection.execute(
            f"""SELECT bool_or({NAMES_A_TIER}), count(*), count(*) FILTER (payload_bytes > 0),
                coalesce(sum(try_cast(attributes ->> '$."{attr.REDACTIONS}"' AS BIGINT)), 0)
            FROM {parquet_sql([str(file)])}"""
        ).fetchall()
        sha256 = sha256_of(file)
        part = Outgoing(part_name(first_ns, last_ns, sha256, has_tiers), file.stat().st_size, sha256, *counts)
        if self._approved is not None and sha256 not in self._approved:
            raise SpanreelError("The traces or the lake have changed since the preview. Preview again.")
        if self._report.uploaded:
            self._lake.put(file, part.name)
            file.unlink()
        else:
            self._unsent[part.name] = file
            found = connection.execute(f"SELECT {SPAN_COLUMNS} FROM {parquet_sql([str(file)])}")
            while batch := found.fetchmany(500):
                self._report.inspect(map(span_from_row, batch))
        self._report.files.append(part)


def _groups(path: Path, lake: Lake) -> Iterator[list[Path]]:
    """A few files at a time, which bounds memory. Spools go first: their spans only move to files."""
    if not path.is_dir():
        yield [path]
        return
    if path.resolve() == Path(lake.root).resolve():
        raise SpanreelError(f"{path} is both the traces and the lake. Give the lake a folder of its own.")
    yield from ([folder] for folder, _ in unreadable_folders([str(path)]))  # for `mount` to name
    seen: set[Path] = set()
    for suffixes in ((SPOOL_SUFFIX,), SUFFIXES):
        while new := sorted(
            file
            for file in path.rglob("*")
            if file.suffix in suffixes and file not in seen and file.is_file()
        ):
            seen.update(new)
            yield from (new[start : start + _FILES_AT_ONCE] for start in range(0, len(new), _FILES_AT_ONCE))
            if suffixes != SUFFIXES or all(file.exists() for file in new):
                break
    if not seen and any(path.rglob("*.parquet")):
        raise SpanreelError(f"{path} is a lake already. Push takes trace files first, then the lake.")
