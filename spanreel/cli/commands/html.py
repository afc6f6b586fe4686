from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanreel.cli.output import print_text
from spanreel_instrumentation.errors import SpanreelError

if TYPE_CHECKING:
    from spanreel_instrumentation.options import Options

app = typer.Typer()


@app.command()
def html(
    subject: Annotated[
        str | None,
        typer.Argument(
            help="A recording, a run's id, a report (FILE.json or NAME~0), or a scenario's name or result. "
            "By default, the latest report."
        ),
    ] = None,
    new: Annotated[str | None, typer.Argument(help="A newer report, to compare with the first.")] = None,
    report: Annotated[bool, typer.Option("--report", help="The recording's latest replay report.")] = False,
    sources: Annotated[list[str] | None, typer.Option("--from", help="Traces to find the run in.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path(
        "spanreel.html"
    ),
    show_payloads: Annotated[
        bool, typer.Option("--show-payloads", help="Include prompts and replies.")
    ] = False,
    dir: Annotated[Path | None, typer.Option("--dir", help="The folder of named recordings.")] = None,
) -> None:
    """Write one page that opens offline: a run, a report, two reports compared, a cohort or a scenario.

    It exits as `report show`, `report diff` or `scenario run` does, and with 0 for a run.
    """
    from spanreel.web import export
    from spanreel_instrumentation.options import load_options

    options = load_options(flags={"dir": dir})
    if output.suffix.lower() not in (".html", ".htm"):
        raise SpanreelError(
            f"The page's name ends in .html, so that it replaces no trace or report: not {output}."
        )
    if new or report or subject is None or _names_a_report(subject):
        page, ok = _report_page(subject, new, options, show_payloads)
    else:
        page, ok = _trace_page(subject, sources or [], options, show_payloads)
    export.write_page(page, output)
    print_text(f"Wrote {output}")
    raise typer.Exit(not ok)


def _names_a_report(subject: str) -> bool:
    return subject.endswith(".json") or ("~" in subject and subject.rpartition("~")[2].isdecimal())


def _report_page(
    old: str | None, new: str | None, options: "Options", show_payloads: bool
) -> tuple[str, bool]:
    from spanreel import cohorts
    from spanreel.web import export
    from spanreel_replayer.launcher import comparison, reports

    path = reports.locate(old, options)
    if new:
        diff = comparison.compare(reports.load(path), reports.load(reports.locate(new, options)))
        return export.diff_page(diff, show_payloads), not diff.is_worse
    if reports.read(path).get("kind") == "cohort":
        cohort = cohorts.load(path)
        return export.cohort_page(cohort, show_payloads), cohort.ok
    report = reports.load(path)
    return export.report_page(report, show_payloads), report.ok


def _trace_page(
    subject: str, sources: list[str], options: "Options", show_payloads: bool
) -> tuple[str, bool]:
    from spanreel.scenarios import SCENARIO_SUFFIXES, store
    from spanreel.scenarios.runs import SCENARIO
    from spanreel.web import export
    from spanreel_analytics.library import load_run
    from spanreel_exporter.recordings import recording_path
    from spanreel_exporter.tracefile import read_mended

    is_recording = sources or (
        not subject.endswith(SCENARIO_SUFFIXES) and recording_path(subject, options).exists()
    )
    path = recording_path(subject, options) if is_recording else store.find_file(subject, options)
    spans = read_mended(path) if path and not sources else load_run(subject, options, sources)
    if path and not sources and any(SCENARIO in span.attributes for span in spans):
        result = store.read_result(path, options)
        return export.scenario_page([result], show_payloads), result.ok
    if (runs := len({span.run_id for span in spans})) > 1:
        raise SpanreelError(f"{subject} holds {runs:,} runs. Pick one: spanreel html RUN_ID --from {subject}")
    return export.run_page(spans, show_payloads), True
