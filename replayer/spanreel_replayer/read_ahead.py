"""Reads the next tests' recordings in a row. Between two tests, DuckDB takes twice as long for each."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from spanreel_replayer.recorded import Recorded, read_recorded

Test = TypeVar("Test", bound=Hashable)
_MOST_AT_ONCE = 32
_SMALL_FILE_BYTES = 128 << 10
_waiting: dict[Path, tuple[bytes, list[Recorded]]] = {}


class ReadAhead(Generic[Test]):
    def __init__(self, tests: Sequence[Test], replayed_by: Callable[[Test], Path | None]) -> None:
        self._tests, self._replayed_by = tests, replayed_by
        self._places = {test: place for place, test in enumerate(tests)}
        self._expected = self._in_order_since = self._read_up_to = 0

    def starts(self, test: Test) -> None:
        """Reads no more than have run in order so far, as a worker gets only some of the tests."""
        place = self._places.get(test, 0)
        if place != self._expected:
            self._in_order_since = self._read_up_to = place
        self._expected = place + 1
        if place >= self._read_up_to:
            self._read_up_to = place + min(place - self._in_order_since, _MOST_AT_ONCE)
            _waiting.clear()
            for coming in self._tests[place : self._read_up_to]:
                with suppress(Exception):  # a bad marker or file fails its own test, when that starts
                    self._read(self._replayed_by(coming))

    def _read(self, path: Path | None) -> None:
        if path and path.suffix == ".duckdb" and path.stat().st_size <= _SMALL_FILE_BYTES:
            _waiting[path] = path.read_bytes(), read_recorded(path)


def entries_of(path: Path) -> list[Recorded]:
    """As the file is now: a test may have changed it since it was read ahead."""
    with suppress(KeyError, OSError):
        content, entries = _waiting.pop(path)
        if content == path.read_bytes():
            return entries
    return read_recorded(path)
