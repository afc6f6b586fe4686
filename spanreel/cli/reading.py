"""The arguments that commands over traces share, and the engine that they open."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanreel.cli.output import print_text, progress
from spanreel_instrumentation.errors import SpanreelError

if TYPE_CHECKING:
    from spanreel_analytics.selection import Window
    from spanreel_analytics.spark import SparkTraces
    from spanreel_analytics.traces import Traces
    from spanreel_exporter.listing import Source
    from spanreel_instrumentation.options import Options


class EngineName(StrEnum):
    duckdb = "duckdb"
    spark = "spark"


Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="PATH",
        help="Files, folders, globs, lake URLs or recordings' names. Default: this project's traces.",
    ),
]
Since = Annotated[str | None, typer.Option(help="From this time, such as 2026-12-01 or 7d.")]
Until = Annotated[str | None, typer.Option(help="Up to this time. A day is included.")]
PricesOption = Annotated[
    str | None, typer.Option("--prices", help="A TOML file of prices, or module:function.")
]
Dir = Annotated[Path | None, typer.Option(help="The folder of named recordings.")]
By = Annotated[
    list[str] | None,
    typer.Option(help="model (default), provider, day, recording, agent, service or any attribute."),
]
ShowSql = Annotated[bool, typer.Option("--show-sql", help="Print the SQL instead of running it.")]
ShowPayloads = Annotated[bool, typer.Option("--show-payloads", help="Include prompts and replies.")]
EngineOption = Annotated[EngineName, typer.Option("--engine", help="What runs the SQL.")]
Master = Annotated[
    str | None, typer.Option("--master", "--remote", help="Spark's URL: spark://…, sc://… or local[*].")
]


def listed(values: Sequence[str] | None) -> list[str]:
    """An option may be repeated, or hold several values between commas."""
    items = (item.strip() for value in values or () for item in value.split(","))
    return list(dict.fromkeys(filter(None, items)))


def options_of(**flags: object) -> "Options":
    from spanreel_instrumentation.options import load_options

    return load_options(flags=flags)


def sources_of(paths: Sequence[str] | None) -> list["Source"]:
    from spanreel_analytics.traces import default_paths

    if found := [*map(_source_of, paths or ())] or [*default_paths()]:
        return found
    options = options_of()
    raise SpanreelError(f"There are no traces in {options.traces} or {options.dir}. Give a path.")


def _source_of(path: str) -> "Source":
    from spanreel_exporter.listing import has_traces
    from spanreel_exporter.recordings import find_recording, recording_path

    given = Path(path).expanduser()
    if "://" in path or given.anchor or ".." in given.parts or (path and has_traces(given)):
        return path
    looks_like_path = glob.has_magic(path) or given.suffix or len(given.parts) > 1
    if looks_like_path and not recording_path(path, options_of()).exists():
        return path
    return find_recording(path, options_of())


@contextmanager
def opened(
    sources: Sequence["Source"],
    window: "Window",
    prices: str | None,
    engine: EngineName = EngineName.duckdb,
    master: str | None = None,
    *,
    payloads: bool = False,
    priced: bool = True,
    views: Sequence[str] | None = None,
) -> Iterator["Traces | SparkTraces"]:
    """Names each damaged file that was skipped, and then ends the command with status 2."""
    from spanreel_analytics.traces import VIEWS, Traces

    if master and engine != EngineName.spark:
        raise SpanreelError("--master goes with --engine spark.")
    traces: Traces | SparkTraces
    with progress("Reading traces"):
        if engine == EngineName.spark:
            from spanreel_analytics import spark

            traces = spark.SparkTraces(
                sources, master, prices=prices, since=window.since, until=window.until, payloads=payloads
            )
        else:
            traces = Traces(
                sources,
                prices=prices,
                since=window.since,
                until=window.until,
                payloads=payloads,
                priced=priced,
                views=VIEWS if views is None else views,
            )
    with traces:
        try:
            yield traces
        finally:  # a query may find more damage
            for skipped in traces.skipped:
                print_text(f"Skipped: {skipped.reason}", err=True)
    if traces.skipped:
        raise typer.Exit(2)
