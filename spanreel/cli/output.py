"""What commands print. Text from traces stays text: no escape, markup or formula takes effect."""

import csv
import io
import json
import math
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Any, TextIO

import typer


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
"""Use as `format: FormatOption = Format.table`."""

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NARROWEST_TEXT = 12
_LONGEST_CELL = 2000
_GAP = 2


def safe_text(text: object) -> str:
    """Spells out control characters, apart from newline and tab."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def print_text(text: object = "", *, err: bool = False, wrap: bool = False) -> None:
    if wrap:
        text = "\n".join(_wrap(str(text), shutil.get_terminal_size().columns))
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(safe_text(text).encode(encoding, "replace").decode(encoding), file=stream)


def data_stream() -> TextIO:
    """Standard output as UTF-8, so that data arrives whole. A pipe on Windows has a smaller code page."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return sys.stdout


def print_sql(*statements: str) -> None:
    print_text("\n\n".join(f"{statement};" for statement in statements))


def print_json(value: Any) -> None:
    """Takes dataclasses, dates and decimals too."""
    print(json.dumps(_plain(value), indent=2))


def print_rows(columns: Sequence[str], rows: Iterable[Iterable[Any]], format: str = Format.table) -> None:
    if format == Format.json:
        names = _distinct(columns)
        print_json([dict(zip(names, row, strict=True)) for row in rows])
    elif format == Format.csv:
        writer = csv.writer(data_stream(), lineterminator="\n")
        writer.writerow(map(_csv_cell, columns))
        writer.writerows(map(_csv_cell, row) for row in rows)
    else:
        print_text(_table(columns, [tuple(row) for row in rows]))


def bar(value: float | None, largest: float | None, width: int = 10) -> str:
    eighths = round(8 * width * value / largest) if value and largest and value > 0 else 0
    return "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Shows a passing bar on a terminal's stderr. Yields a function to call after each unit of work."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    parts = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*parts, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(safe_text(description), total=total)
        yield lambda: display.advance(task)


def _distinct(columns: Sequence[str]) -> list[str]:
    names: list[str] = []
    for name in columns:
        while name in names:
            name += "_"
        names.append(name)
    return names


def _plain(value: Any) -> Any:
    """The value in JSON's own types."""
    match value:
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None
        case None | str() | int():
            return value
        case datetime():
            return value.replace(tzinfo=value.tzinfo or UTC).isoformat()
        case date():
            return value.isoformat()
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
    return _plain(asdict(value)) if is_dataclass(value) and not isinstance(value, type) else str(value)


def _csv_cell(value: Any) -> Any:
    value = _plain(value)
    if isinstance(value, bool | list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    return safe_text(f"'{value}" if re.match(r"\s*[=+\-@]|[\t\r]", value) else value)


def _table_cell(value: Any) -> str:
    match value:
        case None:
            return "-"
        case float():
            digits = 2 if abs(value) >= 100 else 4 if abs(value) >= 1 else 8
            return f"{value:.{digits}f}".rstrip("0").rstrip(".") if abs(value) >= 1e-6 else f"{value:.3g}"
        case datetime():
            return value.isoformat(" ", "seconds")
        case bool() | list() | tuple() | dict():
            value = json.dumps(_plain(value), ensure_ascii=False)
    text = str(value)
    return safe_text(text[:_LONGEST_CELL] + "…" * (len(text) > _LONGEST_CELL)).expandtabs(4)


def _table(columns: Sequence[str], rows: list[Sequence[Any]]) -> str:
    """Text wraps and numbers never do. Rows with too many columns to fit are printed one field a line."""
    from rich.cells import cell_len

    room = shutil.get_terminal_size().columns
    header = [_table_cell(name) for name in columns]
    cells = [[_table_cell(value) for value in row] for row in rows]
    numeric = [all(_is_number(row[index]) for row in rows) for index in range(len(columns))]
    widths = [
        max(1, *(cell_len(line) for cell in column for line in cell.split("\n")))
        for column in zip(header, *cells, strict=True)
    ]
    narrowest = [
        max([_NARROWEST_TEXT, *(len(row[index]) for row in cells if is_numeric)])
        for index, is_numeric in enumerate(numeric)
    ]
    while sum(widths) + _GAP * (len(widths) - 1) > room:
        wrappable = [index for index, width in enumerate(widths) if width > narrowest[index]]
        if not wrappable:
            return _records(header, cells, room)
        widths[max(wrappable, key=widths.__getitem__)] -= 1
    rule = ["─" * width for width in widths]
    return "\n".join(_row(row, widths, numeric) for row in (header, rule, *cells))


def _is_number(value: Any) -> bool:
    """Also one that a report has already written with its unit."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"-?|[-+<]?\$?[\d,.]{1,15} ?(%|pt|ms|s|[kMB]|[kMG]B)?", value))
    return value is None or (isinstance(value, int | float | Decimal) and not isinstance(value, bool))


def _records(header: list[str], cells: list[list[str]], room: int) -> str:
    label = min(max(map(len, header)), room // 3 + 1)
    widths = [label, max(room - label - _GAP, _NARROWEST_TEXT)]
    return "\n\n".join(
        "\n".join(_row(field, widths, [False, False]) for field in zip(header, row, strict=True))
        for row in cells or [[""] * len(header)]
    )


def _row(cells: Sequence[str], widths: list[int], to_the_right: list[bool]) -> str:
    from rich.cells import cell_len

    wrapped = [_wrap(cell, width) for cell, width in zip(cells, widths, strict=True)]
    lines = []
    for number in range(max(map(len, wrapped))):
        parts = []
        for pieces, width, right in zip(wrapped, widths, to_the_right, strict=True):
            piece = pieces[number] if number < len(pieces) else ""
            padding = " " * (width - cell_len(piece))
            parts.append(padding + piece if right else piece + padding)
        lines.append((" " * _GAP).join(parts).rstrip())
    return "\n".join(lines)


def _wrap(cell: str, width: int) -> list[str]:
    from textwrap import wrap

    from rich.cells import cell_len, chop_cells

    if "\n" not in cell and cell_len(cell) <= width:
        return [cell]
    lines = [piece for line in cell.split("\n") for piece in wrap(line, width) or [""]]
    return [piece for line in lines for piece in chop_cells(line, width) or [""]]
