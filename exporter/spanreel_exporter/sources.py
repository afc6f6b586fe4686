"""Files, globs, folders and spools as one view, `stored_spans`, read while writers run.

A spool is deleted only once its rows are in a file, and a small file only once it is merged into
another. So spools are copied first, files are listed after that, and listed again if one vanishes.
"""

import glob
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from spanreel_exporter.database import Connection, attach, lines_sql, reading, reason_of
from spanreel_exporter.lake import is_lake, lake_sql
from spanreel_exporter.lines import DRAFTS_SUFFIX, SPOOL_SUFFIX, read_lines
from spanreel_exporter.listing import (
    FILE_SUFFIXES,
    Source,
    has_files_beside_parts,
    list_files,
    local_or_url,
    matches,
    unreadable_folders,
)
from spanreel_exporter.schema import (
    COLUMNS,
    FULLEST_FIRST,
    TIERS_MARK,
    check_format,
    quote,
    rows_sql,
    tier_sql,
)
from spanreel_exporter.tracefile import write_spans
from spanreel_instrumentation.dates import to_ns
from spanreel_instrumentation.errors import TraceFileError

_SMALL_FILE_BYTES = 256 << 10  # copied, which also reads it through and so finds any damage
_MAX_ATTACHED = 100  # each holds a file descriptor, and macOS allows 256
_TEXT_BATCH = 500
_LATEST_NS = 2**63 - 1


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str
    """A sentence that names the file."""


@dataclass
class Mounted:
    files: list[Path] = field(default_factory=list)
    """Every file and spool that was read."""
    skipped: list[Skipped] = field(default_factory=list)
    """Damaged files that a folder or a glob held, and folders that may not be read."""
    lakes: list[str] = field(default_factory=list)
    script: list[str] = field(default_factory=list)
    """The statements that make the same view in a plain DuckDB shell."""
    skip_damaged: Callable[[], bool] = bool
    """For after a query fails to read: reads the large files through, and says if one had to be left out."""


def mount(
    connection: Connection,
    paths: Iterable[Source],
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    payloads: bool = True,
) -> Mounted:
    """Creates `stored_spans`: COLUMNS, `file` and `service_tier`, with one row for each span, the fullest.

    It holds the spans that start from `since` and before `until`. Without `payloads`, that column is NULL.
    """
    mounting = _Mounting(connection, payloads, since, until)
    sources = map(local_or_url, paths)
    mounting.add_local([source for source in dict.fromkeys(sources) if not mounting.add_lake(source)])
    try:
        mounting.create_view()
    except duckdb.Error as error:
        if not mounting.skip_damaged():
            raise TraceFileError(f"Can't read the traces: {reason_of(error)}") from None
    return mounting.result


def superseded_sql(rows: str) -> str:
    """The `file` and `row_key` of each row that loses to a fuller one for the same span."""
    return f"""SELECT file, row_key FROM {rows}
WHERE hash(trace_id, span_id) IN ({_repeated_sql(rows)})
QUALIFY row_number() OVER (
    PARTITION BY trace_id, span_id ORDER BY {FULLEST_FIRST}, file, row_key DESC
) > 1"""


def _repeated_sql(rows: str) -> str:
    return f"SELECT hash(trace_id, span_id) FROM {rows} GROUP BY 1 HAVING count(*) > 1"


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


class _Mounting:
    def __init__(
        self, connection: Connection, payloads: bool, since: datetime | None, until: datetime | None
    ) -> None:
        self.connection, self._since, self._until = connection, since, until
        self.result = Mounted(skip_damaged=self.skip_damaged)
        self._columns = ", ".join(
            "NULL::JSON AS payloads" if column == "payloads" and not payloads else column
            for column in COLUMNS
        )
        # For each lake and large file, a query for the view's columns, and a `row_key` unique in the file.
        self._parts: dict[str | Path, str] = {}
        self._named: set[Path] = set()
        self._attached = 0
        self._has_copies = False
        self._run(f"CREATE TABLE copied_spans ({', '.join(map(' '.join, COLUMNS.items()))}, file VARCHAR)")

    def add_lake(self, source: str) -> bool:
        """False if `source` is no lake, or is a folder that has to be read file by file."""
        is_folder = "://" not in source
        if not is_lake(source) or (is_folder and has_files_beside_parts(Path(source))):
            return False
        try:
            rows = lake_sql(self.connection, source, self._since, self._until)
        except TraceFileError:
            if is_folder:  # which names each damaged file
                return False
            raise
        self._parts[source] = f"SELECT {self._columns}, file, service_tier, row_key FROM {rows}"
        self.result.lakes.append(source)
        return True

    def add_local(self, sources: Sequence[str]) -> None:
        for source in sources:
            if not matches(source):
                problem = "matches no file" if glob.has_magic(source) else "does not exist"
                raise TraceFileError(f"{source} {problem}.")
        self._named = set(map(Path, sources))
        self.result.skipped += starmap(Skipped, unreadable_folders(sources))
        spools = list_files(sources, (SPOOL_SUFFIX,)).values()
        self._add_texts([path for path in spools if not path.name.endswith(DRAFTS_SUFFIX)])
        for path in spools:
            if path.name.endswith(DRAFTS_SUFFIX):
                self._attempt(self._copy_drafts, path)
        seen: set[Path] = set()
        while new := {
            real: path for real, path in list_files(sources, FILE_SUFFIXES).items() if real not in seen
        }:
            seen.update(new)
            self._add_texts([path for path in new.values() if path.suffix == ".jsonl"])
            for path in sorted(new.values(), key=_size, reverse=True):
                if path.suffix != ".jsonl":
                    self._attempt(
                        self._add_parquet if path.suffix == ".parquet" else self._add_database, path
                    )

    def create_view(self) -> None:
        parts = list(self._parts.values())
        if self._has_copies or not parts:
            parts.append(
                f"SELECT {self._columns}, file, {tier_sql(True)}, rowid AS row_key FROM copied_spans"
            )
        if self.result.lakes and (count := len(parts)) > 1:  # two paths may lead to one of a lake's files
            parts = [
                f"SELECT * REPLACE (row_key * {count} + {number} AS row_key) FROM ({part})"
                for number, part in enumerate(parts)
            ]
        rows = "(" + "\n    UNION ALL ".join(parts) + ") AS found"
        is_one_table = (
            len(parts) == len(self._parts) == self._attached == 1
        )  # whose writer has left no span in it twice
        if not is_one_table and self._find_superseded(rows):
            rows += " ANTI JOIN superseded_spans USING (file, row_key)"
        bounds = [
            f"start_ns {sign} {max(0, min(to_ns(moment), _LATEST_NS))}"
            for sign, moment in ((">=", self._since), ("<", self._until))
            if moment
        ]
        where = f" WHERE {' AND '.join(bounds)}" if bounds else ""
        self._run(f"CREATE OR REPLACE VIEW stored_spans AS SELECT * EXCLUDE (row_key) FROM {rows}{where}")

    def skip_damaged(self) -> bool:
        known = len(self._parts)
        for path in [path for path in self._parts if isinstance(path, Path)]:
            self.result.files.remove(path)
            self._attempt(self._read_through, path)
        if len(self._parts) < known:
            self.create_view()
        return len(self._parts) < known

    def _read_through(self, path: Path) -> None:
        rows = self._parts.pop(path)
        self.connection.execute(f"SELECT max(hash(COLUMNS(*))) FROM ({rows})").fetchall()
        self._parts[path] = rows

    def _find_superseded(self, rows: str) -> bool:
        """Lists the rows that lose to a fuller one, once, so that queries need not sort anything."""
        if not self.connection.execute(f"{_repeated_sql(rows)} LIMIT 1").fetchall():
            return False
        self._run(f"CREATE OR REPLACE TABLE superseded_spans AS {superseded_sql(rows)}")
        return True

    def _attempt(self, add: Callable[[Path], None], path: Path) -> None:
        try:
            size = path.stat().st_size
            if not path.is_file():
                raise TraceFileError(f"{path} is not a regular file.")
            if size == 0 and path.suffix != SPOOL_SUFFIX:
                raise TraceFileError(f"{path} is empty.")
            with reading(path):
                add(path)
            self.result.files.append(path)
        except (TraceFileError, OSError) as error:
            reason = f"Can't read {path}: {error.strerror}" if isinstance(error, OSError) else str(error)
            if path in self._named:
                raise TraceFileError(reason) from None
            if path.exists():  # or else its rows have moved to a file that the next listing finds
                self.result.skipped.append(Skipped(path, reason))

    def _add_texts(self, paths: list[Path]) -> None:
        """Many at a time, which is far faster, and one by one to find the culprit if that fails."""
        for start in range(0, len(paths), _TEXT_BATCH):
            batch = paths[start : start + _TEXT_BATCH]
            try:
                with reading(batch[0]):
                    self._copy_texts(*batch)
                self.result.files += batch
            except (TraceFileError, OSError):
                for path in batch:
                    self._attempt(self._copy_texts, path)

    def _copy_texts(self, *paths: Path) -> None:
        is_spool = paths[0].suffix == SPOOL_SUFFIX
        for path in paths:
            if not path.is_file():
                raise FileNotFoundError(path)
            with path.open("rb") as lines:
                header = lines.readline(1024)
            if header.endswith(b"\n") or not is_spool:
                check_format(header, path)
        rows = rows_sql(f"(SELECT *, filename FROM {lines_sql(paths, skip_torn=is_spool)})")
        self._copy(rows.replace("SELECT", "SELECT filename AS file,", 1))

    def _copy_drafts(self, path: Path) -> None:
        """What a running or killed session has noted. Only Python can read the calls in it."""
        with TemporaryDirectory() as folder:
            write_spans(text := Path(folder, "spans.jsonl"), read_lines(path))
            rows = rows_sql(lines_sql([text], skip_torn=False))
            self._copy(rows.replace("SELECT", f"SELECT {quote(path.absolute())} AS file,", 1))
        self.result.script[-1] = "-- An unfinished session's spool is left out: only Spanreel can read it"

    def _add_database(self, path: Path) -> None:
        alias, mark = attach(self.connection, path)
        self.result.script.append(f"ATTACH {quote(path.absolute())} AS {alias} (TYPE duckdb, READ_ONLY)")
        place = f"{quote(path.absolute())} AS file, {tier_sql(mark == TIERS_MARK)}, rowid AS row_key"
        rows = f"SELECT {self._columns}, {place} FROM {alias}.main.spans"
        if _size(path) > _SMALL_FILE_BYTES and self._attached < _MAX_ATTACHED:
            self._attached += 1
            self._parts[path] = rows
            return
        try:
            self._copy(rows)
        finally:
            self._run(f"DETACH {alias}")

    def _add_parquet(self, path: Path) -> None:
        typed = ", ".join(f"{column}::{kind} AS {column}" for column, kind in COLUMNS.items())
        reader = f"read_parquet({quote(glob.escape(str(path.absolute())))}, hive_partitioning = false)"
        if not set(COLUMNS) <= {
            name for name, *_ in self.connection.execute(f"DESCRIBE FROM {reader}").fetchall()
        }:
            check_format(None, path)
        rows = (
            f"SELECT {self._columns}, {quote(path.absolute())} AS file, {tier_sql(True)}, row_key "
            f"FROM (SELECT {typed}, file_row_number AS row_key FROM {reader})"
        )
        if _size(path) > _SMALL_FILE_BYTES:
            self._parts[path] = rows
        else:
            self._copy(rows)

    def _copy(self, rows: str) -> None:
        self._run(f"INSERT INTO copied_spans SELECT {self._columns}, file FROM ({rows})")
        self._has_copies = True

    def _run(self, statement: str) -> None:
        self.connection.execute(statement)
        self.result.script.append(statement)
