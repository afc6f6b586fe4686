"""A lake: Parquet files with the trace file's columns, under `date=YYYY-MM-DD`, in a folder or on S3."""

import glob
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import duckdb

from spanreel_exporter.database import Connection, reason_of
from spanreel_exporter.files import replacing
from spanreel_exporter.schema import COLUMNS, FORMAT_KEY, check_format, quote, tier_sql
from spanreel_instrumentation.dates import from_ns, to_ns
from spanreel_instrumentation.errors import SpanreelError, TraceFileError, needs_extra

_PARTITION = re.compile(r"date=\d{4}-\d\d-\d\d")
_PART_NAME = re.compile(r"(\d+)-(\d+)-[0-9a-f]{16}(?:-tiers)?\.parquet")
_TIERS_ENDING = "-tiers.parquet"
_SECOND = 10**9
_NEVER = 2**63
_PUT_SECONDS, _SLOWEST_BYTES_A_SECOND = 120, 20_000


def part_name(first_ns: int, last_ns: int, sha256: str, has_tiers: bool) -> str:
    """The name gives the seconds in which the spans start, so a listing is enough to prune."""
    day: date = from_ns(first_ns).date()
    ending = _TIERS_ENDING if has_tiers else ".parquet"
    return f"date={day}/{first_ns // _SECOND}-{last_ns // _SECOND}-{sha256[:16]}{ending}"


def tier_sql_for(parts: Sequence[str]) -> str:
    return tier_sql(any(name.endswith(_TIERS_ENDING) for name in parts))


def may_hold(name: str, first_ns: int, last_ns: int) -> bool:
    """A file that another tool wrote may hold any time of its day."""
    times = _PART_NAME.fullmatch(name.rpartition("/")[2])
    return not times or (int(times[1]) <= last_ns // _SECOND and int(times[2]) >= first_ns // _SECOND)


@dataclass
class Lake:
    """A lake in a folder. Names are relative to `root`, with forward slashes."""

    url: str
    root: str

    def parts(self, first_ns: int = 0, last_ns: int = _NEVER) -> list[str]:
        """The files that may hold a span that starts within these times."""
        first, last = (f"date={from_ns(max(0, min(ns, _NEVER))).date()}" for ns in (first_ns, last_ns))
        with self.errors():
            days = [day for day in self._list("") if _PARTITION.fullmatch(day) and first <= day <= last]
            names = [f"{day}/{name}" for day in days for name in self._list(day) if name[0] not in "._"]
        return sorted(
            name for name in names if name.endswith(".parquet") and may_hold(name, first_ns, last_ns)
        )

    def locate(self, connection: Connection, name: str) -> str:
        """What DuckDB, on this connection, calls the file."""
        return f"{self.root}/{name}"

    def put(self, file: Path, name: str) -> None:
        """The file appears whole or not at all."""
        with self.errors(), replacing(Path(self.root, name)) as draft:
            shutil.copyfile(file, draft)

    def link(self, name: str, seconds: int) -> str:
        raise SpanreelError(f"A link that expires needs an s3:// URL, and {self.url} is a folder.")

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Names the lake in an error from it."""
        try:
            yield
        except (OSError, duckdb.Error) as error:
            raise TraceFileError(f"Can't use the lake {self.url}: {reason_of(error)}") from None

    def _list(self, folder: str) -> list[str]:
        try:
            return [path.name for path in Path(self.root, folder).iterdir()]
        except FileNotFoundError:
            return []


class S3Lake(Lake):
    """Credentials, region and endpoint come from AWS's usual variables and files."""

    def __init__(self, url: str) -> None:
        with needs_extra("s3"):
            import s3fs
        super().__init__(url, "s3://" + url.partition("://")[2].rstrip("/"))
        self.bucket = urlsplit(url).netloc
        self._files = s3fs.S3FileSystem(
            skip_instance_cache=True,
            default_cache_type="none",  # reading ahead would fetch the payload columns
            config_kwargs={"signature_version": "s3v4", "retries": {"max_attempts": 1}},
        )
        self._files.retries = 2
        with self.errors():  # s3fs would report a missing bucket as an empty one
            prefix = self.root.removeprefix(f"s3://{self.bucket}").lstrip("/")
            self._files.call_s3(
                "list_objects_v2", Bucket=self.bucket, Prefix=prefix and f"{prefix}/", MaxKeys=1
            )

    def locate(self, connection: Connection, name: str) -> str:
        if not connection.filesystem_is_registered("s3"):
            connection.register_filesystem(self._files)
            # The cache fetches a file of under 2 MiB whole, payloads included.
            connection.execute("SET enable_external_file_cache = false")
        return super().locate(connection, name)

    def put(self, file: Path, name: str) -> None:
        with self.errors():  # no other timeout covers a server that takes the request and never answers
            seconds = _PUT_SECONDS + file.stat().st_size / _SLOWEST_BYTES_A_SECOND
            self._files.put_file(str(file), f"{self.root}/{name}", timeout=seconds)

    def link(self, name: str, seconds: int) -> str:
        with self.errors():
            return str(self._files.url(f"{self.root}/{name}", expires=seconds))

    @contextmanager
    def errors(self) -> Iterator[None]:
        with super().errors():
            try:
                yield
            except (SpanreelError, duckdb.Error):
                raise
            except Exception as error:  # s3fs, botocore and aiohttp share no base class
                raise OSError(self._explain(error)) from None

    def _explain(self, error: Any) -> str:
        response = getattr(error.__cause__, "response", None)
        code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
        if code == "NoSuchBucket":
            return f"the bucket {self.bucket} does not exist."
        if type(error).__name__ == "FSTimeoutError":
            return "an upload got no answer in time."
        if isinstance(error, PermissionError):
            return f"the credentials were refused ({code or error}). Check the AWS keys and their rights."
        return " ".join(str(error).split()) or type(error).__name__

    def _list(self, folder: str) -> list[str]:
        try:
            # s3fs keeps the listing, which spares DuckDB dozens of requests for each file's size and time.
            found = self._files.ls(f"{self.root}/{folder}", detail=False, refresh=True)
        except FileNotFoundError:
            return []
        return [name for path in found if (name := path.rpartition("/")[2])]


def open_lake(url: str | os.PathLike[str]) -> Lake:
    url = os.fspath(url)
    return S3Lake(url) if (folder := folder_of(url)) is None else Lake(url, folder.absolute().as_posix())


def folder_of(url: str) -> Path | None:
    """None for a lake on S3. It refuses any other URL, without a request."""
    scheme, is_url, rest = url.partition("://")
    if not (is_url or url.lower().startswith(("s3:", "s3a:"))):  # a slash may be missing
        return Path(url).expanduser()
    if scheme.lower() == "file":
        return Path(url2pathname(rest))
    if scheme.lower() not in ("s3", "s3a") or not re.match(r"[\w.-]+(/|$)", rest):
        shown = re.sub(r"(?<=://).*@", "…@", url)
        raise SpanreelError(f"A lake is a folder or s3://BUCKET/PREFIX, not {shown}.")
    return None


def is_lake(path_or_url: str | os.PathLike[str]) -> bool:
    """A URL, or a folder with date partitions."""
    text = os.fspath(path_or_url)
    return "://" in text or any(Path(text).expanduser().glob("date=????-??-??"))


def parquet_sql(locations: Sequence[str]) -> str:
    files = ", ".join(quote(glob.escape(location)) for location in locations)
    return f"read_parquet([{files}], hive_partitioning = false)"


def lake_sql(
    connection: Connection,
    url: str | os.PathLike[str],
    since: datetime | None = None,
    until: datetime | None = None,
) -> str:
    """The spans from `since` and before `until`, as a subquery: COLUMNS, `file`, `service_tier`, `row_key`.

    A span that was pushed again with more payload has two rows; `sources.mount` keeps the fuller.
    """
    lake = open_lake(url)
    first_ns, last_ns = to_ns(since) if since else -_NEVER, to_ns(until) - 1 if until else _NEVER
    locations = [lake.locate(connection, name) for name in lake.parts(first_ns, last_ns)]
    if not locations:
        if not lake.parts():
            raise TraceFileError(f"The lake {lake.url} holds no traces.")
        nulls = ", ".join(f"NULL::{kind} AS {column}" for column, kind in COLUMNS.items())
        return f"(SELECT {nulls}, '' AS file, {tier_sql(False)}, 0 AS row_key WHERE false)"
    typed = ", ".join(f"{column}::{kind} AS {column}" for column, kind in COLUMNS.items())
    where = f" WHERE start_ns BETWEEN {first_ns} AND {last_ns}" if since or until else ""
    added = f"filename AS file, {tier_sql_for(locations)}, file_row_number AS row_key"
    rows = f"(SELECT {typed}, {added} FROM {parquet_sql(locations)}{where})"
    with lake.errors():
        connection.execute("SET parquet_metadata_cache = true")
        versions = connection.execute(
            f"SELECT decode(value), any_value(file_name) FROM parquet_kv_metadata(?) "
            f"WHERE key = '{FORMAT_KEY}' GROUP BY ALL",
            [list(map(glob.escape, locations))],
        )
        for version, file in versions.fetchall():
            check_format(json.dumps({FORMAT_KEY: version}), file)
        connection.execute(f"DESCRIBE {rows}").fetchall()
    return rows
