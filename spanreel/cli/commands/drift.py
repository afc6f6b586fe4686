from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanreel.cli import reading
from spanreel.cli.output import Format, FormatOption, print_rows, print_sql, print_text, progress
from spanreel_analytics import units
from spanreel_analytics.findings import CHECKS, MIN_CALLS, Finding, Verdict
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.wording import plural

if TYPE_CHECKING:
    from spanreel_analytics.drift import DriftReport
    from spanreel_analytics.selection import Window

app = typer.Typer()
_COLUMNS = (
    *("group", "check", "subject", "verdict", "unit", "baseline", "candidate", "change"),
    *("effect_size", "p_value", "baseline_calls", "candidate_calls"),
)
_WRITERS = {"share": units.percent, "tokens": units.count, "usd": units.money, "ms": units.duration}


@app.command()
def drift(
    paths: reading.Paths = None,
    baseline: Annotated[list[str] | None, typer.Option(help="Traces to compare PATH with.")] = None,
    split: Annotated[str | None, typer.Option(help="Compare before this time with after it.")] = None,
    since: reading.Since = None,
    until: reading.Until = None,
    baseline_since: Annotated[str | None, typer.Option(help="The start of the baseline's window.")] = None,
    baseline_until: Annotated[str | None, typer.Option(help="The end of the baseline's window.")] = None,
    by: Annotated[str | None, typer.Option(help="Compare within each model, agent or attribute.")] = None,
    fail_on: Annotated[
        list[str] | None, typer.Option(help=f"Exit with 1 on: any, {', '.join(CHECKS)} or too-few.")
    ] = None,
    alpha: Annotated[float, typer.Option(min=0, max=1, help="The chance of any false alarm.")] = 0.05,
    min_change: Annotated[float, typer.Option(min=0, help="The least change in a mean that counts.")] = 0.05,
    show_payloads: reading.ShowPayloads = False,
    prices: reading.PricesOption = None,
    show_sql: reading.ShowSql = False,
    engine: reading.EngineOption = reading.EngineName.duckdb,
    master: reading.Master = None,
    format: FormatOption = Format.table,
) -> None:
    """Show what changed between two sets of traces (OLD NEW), or two time windows (--split TIME)."""
    from spanreel_analytics.drift import Side, check_gate, drift_queries, drift_report
    from spanreel_analytics.selection import Window
    from spanreel_exporter.lake import is_lake

    gate = reading.listed(fail_on)
    check_gate(gate)
    old_window, new_window = Window.parse(baseline_since, baseline_until), Window.parse(since, until)
    has_own_window = bool(baseline_since or baseline_until)
    if split and has_own_window:
        raise SpanreelError("Give --split or the baseline's own window, not both.")
    if paths and len(paths) == 2 and not (baseline or split):
        baseline, paths = paths[:1], paths[1:]
    if split:
        old_window, new_window = new_window.split(split)
    elif baseline:
        old_window = old_window if has_own_window else new_window
    elif since or baseline_until:
        old_window, new_window = _one_after_the_other(old_window, new_window)
    elif not show_sql:
        raise SpanreelError("Say what to compare: two paths (OLD NEW), --baseline PATH, or --split TIME.")
    if show_sql:
        print_sql(
            *dict.fromkeys(
                sql for each in (old_window, new_window) for sql in drift_queries(each, by).values()
            )
        )
        return
    old, new = reading.sources_of(baseline or paths), reading.sources_of(paths)
    # Payloads are nearly all of a lake's bytes.
    payloads = bool(
        show_payloads or {"any", "prompt", "answers"} & {*gate} or not any(map(is_lake, old + new))
    )
    with ExitStack() as stack:
        sides = []
        for sources, window in (old, old_window), (new, new_window):
            read = window.to_read([by] if by else [])
            opened = reading.opened(sources, read, prices, engine, master, payloads=payloads)
            sides.append(Side(stack.enter_context(opened), window))
        with progress("Comparing"):
            report = drift_report(sides[0], sides[1], by, alpha, min_change)
        if format == Format.table:
            _print_report(report, show_payloads)
        else:
            columns = [*_COLUMNS, *["word_diff"] * show_payloads]
            print_rows(
                columns, ([getattr(each, name) for name in columns] for each in report.findings), format
            )
        if not payloads:
            note = (
                "A lake's prompts and answers are compared only with --show-payloads, or --fail-on for them."
            )
            print_text(note, err=format != Format.table, wrap=True)
    if unchecked := report.unchecked(gate):
        print_text(f"Not checked, as the traces hold nothing to compare: {', '.join(unchecked)}.", err=True)
    if failed := [each.check for each in report.failures(gate)] + unchecked * ("too-few" in gate):
        print_text(f"Failed on: {', '.join(dict.fromkeys(failed))}.", err=True)
        raise typer.Exit(1)


def _one_after_the_other(old: "Window", new: "Window") -> tuple["Window", "Window"]:
    """A window with an open end stops where the other begins."""
    from dataclasses import replace

    return replace(old, until=old.until or new.since), replace(new, since=new.since or old.until)


def _print_report(report: "DriftReport", show_payloads: bool) -> None:
    print_text(f"{plural(report.baseline_calls, 'call')} before, {report.candidate_calls:,} after.")
    for group in dict.fromkeys(each.group for each in report.findings):
        findings = [each for each in report.findings if each.group == group]
        print_text(f"\n{group}" if group else "")
        print_rows(["", "before", "after", "change", "effect", "p", "calls", "verdict"], map(_row, findings))
        for each in findings:
            if each.word_diff and show_payloads:
                print_text(f"\n{each.subject}:\n{each.word_diff}")
    notes = [f"{report.headline}."]
    if any(each.p_value is not None for each in report.findings):
        notes += ["p is corrected for the number of comparisons."]
    if too_few := sum(each.verdict == Verdict.too_few for each in report.findings):
        notes += [f"There are too few calls for {plural(too_few, 'comparison')}: a side needs {MIN_CALLS}."]
    if not show_payloads and any(each.word_diff for each in report.findings):
        notes += ["For word diffs, add --show-payloads."]
    print_text()
    print_text(" ".join(notes), wrap=True)


def _row(finding: Finding) -> list[Any]:
    change, p_value = finding.change, finding.p_value
    return [
        finding.subject,
        *map(_WRITERS[finding.unit], (finding.baseline, finding.candidate)),
        None if change is None else f"{change * 100:+z,.0f}{'pt' if finding.unit == 'share' else '%'}",
        None if finding.effect_size is None else f"{finding.effect_size:+z.2f}",
        None if p_value is None else "<.001" if p_value < 0.001 else f"{p_value:.3f}".strip("0").rstrip("."),
        f"{units.brief(finding.baseline_calls)}/{units.brief(finding.candidate_calls)}",
        "" if finding.verdict == Verdict.same else finding.verdict.value,
    ]
