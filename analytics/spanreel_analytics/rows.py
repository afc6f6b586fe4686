"""A query's result, the same from every engine."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template
from typing import Any, Protocol

from spanreel_instrumentation.prices import PriceBook

Model = tuple[str | None, str | None, str | None, str | None]
"""Provider, requested model, served model and service tier."""


class Rows(list[tuple[Any, ...]]):
    """A list of tuples that knows its columns."""

    def __init__(self, columns: Sequence[str], rows: Iterable[tuple[Any, ...]] = ()) -> None:
        super().__init__(rows)
        self.columns = list(columns)

    def fetchall(self) -> list[tuple[Any, ...]]:
        return list(self)

    def fetchone(self) -> tuple[Any, ...] | None:
        """The first row."""
        return self[0] if self else None

    def dicts(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self]

    def total(self, column: str) -> Any:
        """The sum of what is known, or None if nothing is."""
        index = self.columns.index(column)
        known = [row[index] for row in self if row[index] is not None]
        return sum(known) if known else None


class Engine(Protocol):
    """All that a report needs: something that answers DuckDB SQL over the views."""

    book: PriceBook

    @property
    def models(self) -> list[Model]:
        """Those that its calls used."""

    def query(self, sql: str) -> Rows: ...


def sql_file(name: str, /, **slots: object) -> str:
    """The text of `views/NAME.sql` or `reports/NAME.sql`, with each `$slot` filled in."""
    text = files("spanreel_analytics").joinpath(f"{name}.sql").read_text("utf-8").strip()
    return Template(text).safe_substitute(slots)
