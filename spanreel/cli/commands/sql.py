import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from spanreel.cli import reading
from spanreel.cli.output import Format, FormatOption, data_stream, print_rows, print_text, progress
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.inputs import read_small

app = typer.Typer()
TABLE_ROWS = 1000


@app.command(context_settings={"ignore_unknown_options": True})  # a query may begin with a comment
def sql(
    query: Annotated[str | None, typer.Argument(help="SQL, a .sql file, or - for standard input.")] = None,
    paths: reading.Paths = None,
    init: Annotated[
        bool, typer.Option("--init", help="Print the SQL that gives a plain DuckDB shell these views.")
    ] = False,
    since: reading.Since = None,
    until: reading.Until = None,
    prices: reading.PricesOption = None,
    engine: reading.EngineOption = reading.EngineName.duckdb,
    master: reading.Master = None,
    format: FormatOption = Format.table,
) -> None:
    """Query the views spans, llm_calls, tool_calls, http_calls, messages and runs."""
    from spanreel_analytics.selection import Window
    from spanreel_analytics.traces import default_paths

    for argument in (query or "", *(paths or ())):
        if re.fullmatch(r"-\S+", argument):
            raise SpanreelError(f"There is no option {argument}. See spanreel sql --help.")
    if init:
        paths, text = [query, *(paths or ())] if query else None, ""
    elif query is None:
        raise SpanreelError('Give a query, such as "select model, cost_usd from llm_calls", or --init.')
    else:
        text = _query_text(query)
    sources = reading.sources_of(paths) if paths or init or default_paths() else []
    if not sources:
        print_text("There are no traces here, so the views are empty. Give a path.", err=True)
    window = Window.parse(since, until)
    with reading.opened(sources, window, prices, engine, master, payloads=True) as traces:
        if init:
            data_stream().write(f"{traces.script()}\n")
            return
        limit = TABLE_ROWS if format == Format.table else None
        with progress("Running the query"):
            rows = traces.query(text, limit=limit and limit + 1)
        print_rows(rows.columns, rows[:limit], format)
        if limit and len(rows) > limit:
            print_text(f"These are the first {limit:,} rows. For all, use --format csv or json.", err=True)


def _query_text(query: str) -> str:
    is_file = query.lower().endswith(".sql") and (" " not in query or Path(query).is_file())
    if query != "-" and not is_file:
        return query
    try:
        return read_small(Path(query) if is_file else sys.stdin.buffer, "a query").decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SpanreelError(f"The query in {query if is_file else 'standard input'} is not UTF-8.") from None
