from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanreel.cli import reading
from spanreel.cli.output import Format, FormatOption, bar, print_rows, print_sql, print_text, progress
from spanreel_analytics import units
from spanreel_instrumentation.wording import plural

if TYPE_CHECKING:
    from spanreel_analytics.cost import CostReport

app = typer.Typer()
_NAMED_MODELS = 5


@app.command()
def cost(
    paths: reading.Paths = None,
    by: reading.By = None,
    since: reading.Since = None,
    until: reading.Until = None,
    as_model: Annotated[str | None, typer.Option(help="Also price the same tokens as this model.")] = None,
    prices: reading.PricesOption = None,
    show_sql: reading.ShowSql = False,
    engine: reading.EngineOption = reading.EngineName.duckdb,
    master: reading.Master = None,
    format: FormatOption = Format.table,
) -> None:
    """Show where the money goes."""
    from spanreel_analytics.cost import cost_report, cost_sql, higher_charges, prices_of
    from spanreel_analytics.selection import Window

    keys, window = reading.listed(by) or ["model"], Window.parse(since, until)
    if show_sql and not as_model:
        print_sql(cost_sql(keys, window))
        return
    sources = reading.sources_of(paths)
    with reading.opened(sources, window.to_read(keys), prices, engine, master, views=()) as traces:
        if show_sql and as_model:
            print_sql(cost_sql(keys, window), cost_sql(keys, window, prices_of(traces, as_model)))
            return
        with progress("Adding up"):
            report, charges = cost_report(traces, keys, window, as_model), higher_charges(traces, window)
        if format != Format.table:
            print_rows(report.rows.columns, report.rows, format)
        elif report.rows:
            _print_table(report, keys, as_model)
        for note in (*charges, *_notes(report)):
            print_text(note, err=format != Format.table, wrap=True)


def _print_table(report: "CostReport", keys: list[str], as_model: str | None) -> None:
    columns = report.rows.columns[len(keys) :]
    groups = [(row[: len(keys)], dict(zip(columns, row[len(keys) :], strict=True))) for row in report.rows]
    largest = max(sums["cost_usd"] or 0 for _, sums in groups)

    def cells(sums: dict[str, Any], largest: float | None) -> Iterator[str]:
        yield from (
            units.count(sums[name])
            for name in ("calls", "input_tokens", "cache_read_tokens", "output_tokens")
        )
        yield units.money(sums["cost_usd"])
        yield units.money(sums["as_model_usd"]) if as_model else bar(sums["cost_usd"], largest, 8)

    header = [*keys, "calls", "input", "cached", "output", "cost", f"as {as_model}" if as_model else ""]
    rows = [[*key, *cells(sums, largest)] for key, sums in groups]
    print_rows(header, [*rows, ["total", *[""] * (len(keys) - 1), *cells(report.total, None)]])
    print_text()


def _first_of(models: list[str]) -> str:
    return ", ".join(models[:_NAMED_MODELS]) + ", …" * (len(models) > _NAMED_MODELS)


def _notes(report: "CostReport") -> Iterator[str]:
    total = report.total
    if not report.rows:
        yield "There are no model calls in these traces and times."
    if unpriced := total["unpriced_calls"]:
        models = [str(model or "unknown model") for _, model, _ in report.unpriced_models]
        calls = plural(unpriced, "unpriced call")
        yield f"The total leaves out {calls} ({_first_of(models)}). Add prices with --prices."
    if report.unpriced_tiers:
        yield (
            f"The standard tier's price stands in for {_first_of(report.unpriced_tiers)}. "
            "Add a price for the service_tier with --prices."
        )
    if no_usage := total["no_usage_calls"]:
        yield (
            f"The total leaves out {plural(no_usage, 'call')} with no token counts. An OpenAI chat "
            'stream has them only with stream_options={"include_usage": True}.'
        )
    if saved := total["cache_saved_usd"]:
        if saved > 0:
            yield f"Prompt caching saved {units.money(saved)}."
        else:
            yield f"Prompt caching cost {units.money(-saved)} more than it saved."
    if replayed := total["replayed_calls"]:
        saving = f" and saved {units.money(total['replay_saved_usd'])}" if total["replay_saved_usd"] else ""
        yield f"{plural(replayed, 'replayed call')} cost nothing{saving}."
