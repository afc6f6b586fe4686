"""A trace file whose rows are fetched when needed, and stay as they were when it was opened."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from spanreel_exporter.tracefile import opening, read_rows, read_unsorted
from spanreel_instrumentation.errors import TraceFileError

Row = tuple[Any, ...]
_PAGE_ROWS = 2048  # DuckDB unpacks this many at a time, so half as many take nearly as long


class Pages:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._rows: dict[str, dict[int, Row]] = defaultdict(dict)
        with opening(path):
            self._version, self._content = self._version_now(), path.read_bytes()
        self.size = len(self._content)

    def index(self, columns: str) -> list[Row]:
        """For every span in start order, the number for `take` and then `columns`."""
        return self._select(partial(read_rows, columns=f"rowid, {columns}"))

    def take(self, number: int, columns: str) -> Row:
        """`columns`, and then the number. The rest of its page is kept, until that is taken too."""
        if row := self._rows[columns].pop(number, None):  # in one step, as threads may want the same row
            return row
        first = number - number % _PAGE_ROWS
        where = f"rowid BETWEEN {first} AND {first + _PAGE_ROWS - 1}"
        rows = self._select(partial(read_unsorted, columns=f"{columns}, rowid", where=where))
        page = {row[-1]: row for row in rows}
        row = page.pop(number)
        self._rows[columns].update(page)
        return row

    def _select(self, read: Callable[[Path], list[Row]]) -> list[Row]:
        try:
            rows = read(self._path)
            if self._version_now() == self._version:
                return rows
        except TraceFileError:
            if self._version_now() == self._version:
                raise
        with tempfile.TemporaryDirectory(prefix="spanreel-") as folder:
            (earlier := Path(folder, self._path.name)).write_bytes(self._content)
            return read(earlier)

    def _version_now(self) -> tuple[int, ...]:
        if not self._path.exists():
            return ()
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
