from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanreel.cli import reading
from spanreel.cli.output import Format, FormatOption, print_rows, print_text
from spanreel_analytics import units

if TYPE_CHECKING:
    from spanreel_analytics.comparison import RunDiff, StepDiff
    from spanreel_analytics.tree import Node

app = typer.Typer()
Run = Annotated[str, typer.Argument(help="A recording's name or file, or the start of a digest or run id.")]
Stores = Annotated[
    list[str] | None, typer.Argument(metavar="PATH", help="Traces in which to look for an id or digest.")
]
_TOTALS = ("input_tokens", "output_tokens", "cost_usd")


@app.command()
def show(
    name: Run,
    paths: Stores = None,
    show_payloads: reading.ShowPayloads = False,
    dir: reading.Dir = None,
    prices: reading.PricesOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Print a run as a tree of agents, steps, model calls and tools."""
    from spanreel_analytics.library import load_run
    from spanreel_analytics.texts import call_fields
    from spanreel_analytics.tree import flow, span_tree
    from spanreel_instrumentation.span import run_digest

    options = reading.options_of(dir=dir, prices=prices)
    spans = load_run(name, options, paths or ())
    if format == Format.table:
        print_text(flow(spans, options.prices, show_payloads) or "There are no spans.")
        print_text(f"digest {run_digest(spans)}")
        return
    nodes = [node for root in span_tree(spans, options.prices) for node in root.walk()]
    parents = {id(child): node.span.span_id for node in nodes for child in node.children}
    columns = ["span_id", "parent", "kind", "name", "step", *_TOTALS, "duration_ms", "error"]
    rows = (
        [
            *(node.span.span_id, parents.get(id(node)), node.kind, node.label, node.step),
            *(getattr(node, total) for total in _TOTALS),
            *(node.span.duration_ms, node.error),
            *([call_fields(node.span)] if show_payloads else []),
        ]
        for node in nodes
    )
    print_rows(columns + ["payloads"] * show_payloads, rows, format)


@app.command()
def diff(
    first: Run,
    second: Run,
    paths: Stores = None,
    show_payloads: reading.ShowPayloads = False,
    dir: reading.Dir = None,
    prices: reading.PricesOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Compare two runs step by step. Exits with 1 if they differ."""
    from spanreel_analytics.comparison import compare_runs
    from spanreel_analytics.library import load_run

    options = reading.options_of(dir=dir, prices=prices)
    old, new = (load_run(name, options, paths or ()) for name in (first, second))
    result = compare_runs(old, new, options.prices)
    if format == Format.table:
        _print_diff(result, show_payloads)
    else:
        columns = ["first_step", "second_step", "status", "kind", "name", "fields"]
        columns += ["first_cost_usd", "second_cost_usd", *["word_diffs"] * show_payloads]
        rows = (
            [
                *(_step(step.first), _step(step.second), step.status, step.node.kind, step.node.label),
                list(step.changes),
                *(node and node.cost_usd for node in (step.first, step.second)),
                *[step.changes] * show_payloads,
            ]
            for step in result.steps
        )
        print_rows(columns, rows, format)
    raise typer.Exit(1 if result.divergence else 0)


def _step(node: "Node | None") -> Any:
    return node and node.step


def _title(step: "StepDiff") -> str:
    where = "" if _step(step.node) is None else f"step {_step(step.node)}, "
    return f"{where}{step.node.kind} {step.node.label}"


def _print_diff(result: "RunDiff", show_payloads: bool) -> None:
    print_rows(
        ["A", "B", "call", "status", "what differs"],
        (
            [
                _step(each.first),
                _step(each.second),
                f"{each.node.kind} {each.node.label}",
                each.status,
                ", ".join(each.changes),
            ]
            for each in result.steps
        ),
    )
    divergence = result.divergence
    print_text(
        f"\nFirst divergence: {_title(divergence)} ({divergence.status})."
        if divergence
        else "\nThe runs are the same."
    )
    if show_payloads:
        for line in _word_diffs(result):
            print_text(line)
    elif any(step.changes for step in result.steps):
        print_text("For word diffs, add --show-payloads.")
    totals = {
        "model calls": ("llm_calls", units.count),
        "tool calls": ("tool_calls", units.count),
        "input tokens": ("input_tokens", units.count),
        "output tokens": ("output_tokens", units.count),
        "cost": ("cost_usd", units.money),
        "time": ("duration_ms", units.duration),
    }
    if result.first.unpriced_calls or result.second.unpriced_calls:
        totals["unpriced calls"] = ("unpriced_calls", units.count)
    rows = []
    for label, (total, written) in totals.items():
        old, new = getattr(result.first, total), getattr(result.second, total)
        change = None if None in (old, new) or old == new else "+-"[new < old] + written(abs(new - old))
        rows.append([label, written(old), written(new), change])
    print_text()
    print_rows(["", "A", "B", "change"], rows)
    if result.has_replayed_calls:
        print_text("Replayed calls count with their tokens and cost, but took no time.")


def _word_diffs(result: "RunDiff") -> Iterator[str]:
    """A changed message is sent again with each later call, and shown once."""
    seen: set[tuple[str, str]] = set()
    for step in result.steps:
        if fresh := [change for change in step.changes.items() if change not in seen]:
            seen.update(fresh)
            yield f"\n{_title(step)}"
            yield from (f"  {field}: {words}" for field, words in fresh)
