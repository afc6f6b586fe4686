from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanreel.cli import reading
from spanreel.cli.output import Format, FormatOption, print_rows, print_sql, print_text, progress
from spanreel_analytics import units

if TYPE_CHECKING:
    from spanreel_analytics.rows import Rows

app = typer.Typer()
_PERCENTILES = ("p50", "p95", "p99")
_SPLIT_WIDTH = 16


class Part(StrEnum):
    calls = "calls"
    slowest = "slowest"
    runs = "runs"


@app.command()
def latency(
    paths: reading.Paths = None,
    by: reading.By = None,
    since: reading.Since = None,
    until: reading.Until = None,
    only: Annotated[Part | None, typer.Option(help="One part alone. JSON and CSV default to calls.")] = None,
    top: Annotated[int, typer.Option(min=0, max=10**9, help="How many slow calls and runs; 0 for all.")] = 5,
    show_sql: reading.ShowSql = False,
    engine: reading.EngineOption = reading.EngineName.duckdb,
    master: reading.Master = None,
    format: FormatOption = Format.table,
) -> None:
    """Show where the time goes: percentiles, the slowest calls and the longest runs."""
    from spanreel_analytics import latency as reports
    from spanreel_analytics.selection import Window

    keys, window = reading.listed(by) or ["model"], Window.parse(since, until)
    parts = [only] if only else list(Part) if format == Format.table else [Part.calls]
    queries = {
        Part.calls: reports.latency_sql(keys, window),
        Part.slowest: reports.slowest_sql(window, top),
        Part.runs: reports.run_split_sql(window, top),
    }
    if show_sql:
        print_sql(*(queries[part] for part in parts))
        return
    sources = reading.sources_of(paths)
    with reading.opened(sources, window.to_read(keys), None, engine, master, priced=False) as traces:
        for part in parts:
            with progress("Measuring"):
                is_grouped = part == Part.calls
                rows = (
                    reports.latency_report(traces, keys, window)
                    if is_grouped
                    else traces.query(queries[part])
                )
            if format != Format.table:
                print_rows(rows.columns, rows, format)
            elif not rows and part == parts[0]:
                print_text("There are no live model calls in these traces and times.")
            elif rows:
                print_text("\n" * (part != parts[0]) + _TITLES[part])
                _PRINTERS[part](rows)


def _print_calls(rows: "Rows") -> None:
    width = len(rows.columns) - rows.columns[::-1].index("calls") - 1
    keys, groups = (
        rows.columns[:width],
        [(row[:width], found) for row, found in zip(rows, rows.dicts(), strict=True)],
    )
    print_rows(
        [*keys, "calls", *_PERCENTILES, "tok/s", "errors", "retries"],
        (
            [
                *key,
                units.count(found["calls"]),
                *(units.duration(found[f"{name}_ms"]) for name in _PERCENTILES),
                units.count(found["tokens_per_second"]),
                *(units.percent(found[name]) for name in ("error_rate", "retry_rate")),
            ]
            for key, found in groups
        ),
    )
    streamed = [
        [*key, *(units.duration(found[f"ttft_{name}_ms"]) for name in _PERCENTILES)]
        for key, found in groups
        if found["ttft_p50_ms"] is not None
    ]
    if streamed:
        print_text("\nTime to first chunk")
        print_rows([*keys, *_PERCENTILES], streamed)


def _print_slowest(rows: "Rows") -> None:
    print_rows(
        ["started (UTC)", "model", "took", "output", "run"],
        (
            [
                f"{call['started_at']:%Y-%m-%d %H:%M}",
                f"{call['model']} ({call['error_type']})" if call["error_type"] else call["model"],
                units.duration(call["duration_ms"]),
                units.count(call["output_tokens"]),
                _run_name(call),
            ]
            for call in rows.dicts()
        ),
    )


def _print_runs(rows: "Rows") -> None:
    parts = ("model_ms", "tool_ms", "other_ms")
    print_rows(
        ["run", "took", "█ model", "▒ tools", "· rest", ""],
        (
            [
                _run_name(run),
                *(units.duration(run[name]) for name in ("duration_ms", *parts)),
                _stacked([run[name] for name in parts]),
            ]
            for run in rows.dicts()
        ),
    )


def _run_name(row: dict[str, Any]) -> str:
    """What `spanreel show` takes."""
    return str(row["recording"] or row["run_id"][:12])


def _stacked(parts: Sequence[float]) -> str:
    drawn = ""
    for number, mark in enumerate("█▒·", start=1):
        drawn = drawn.ljust(round(_SPLIT_WIDTH * sum(parts[:number]) / (sum(parts) or 1)), mark)
    return drawn


_TITLES = {Part.calls: "Duration of live calls", Part.slowest: "Slowest calls", Part.runs: "Longest runs"}
_PRINTERS = {Part.calls: _print_calls, Part.slowest: _print_slowest, Part.runs: _print_runs}
