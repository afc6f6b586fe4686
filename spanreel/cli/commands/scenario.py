"""scenario init, run, check, fuzz, minrepro, mine and attribute."""

import gc
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanreel.cli import scenario_flags as flags
from spanreel.cli import scenario_output as show
from spanreel.cli.output import Format, FormatOption, print_json, print_text
from spanreel.cli.scenario_flags import ResultFormat
from spanreel_instrumentation.errors import SpanreelError

if TYPE_CHECKING:
    from spanreel.scenarios.results import RunResult
    from spanreel.scenarios.runner import Runner, Settings

app = typer.Typer()
scenario_app = typer.Typer(no_args_is_help=True)
app.add_typer(
    scenario_app,
    name="scenario",
    help="Run an agent many times, then fuzz, shrink, mine and explain its failures.",
)


@scenario_app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="A folder, or a .yaml file for just one.")] = Path(
        "scenarios"
    ),
    model: Annotated[str, typer.Option(help="The model that they use.")] = "llama3.2",
) -> None:
    """Write example scenarios. A file that exists is left as it is."""
    from importlib.resources import files

    starters = files("spanreel.scenarios").joinpath("starters")
    wanted = {folder / starter.name: starter for starter in sorted(starters.iterdir(), key=str)}
    if folder.suffix in (".yaml", ".yml"):
        wanted = {folder: starters.joinpath("stock_agent.yaml")}
    for path, starter in wanted.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            print_text(f"Kept {path}, which exists.")
        else:
            path.write_text(starter.read_text("utf-8").replace("llama3.2", json.dumps(model)), "utf-8")
            print_text(f"Wrote {path}")
    print_text(f"Next: spanreel scenario run {folder} --runs 5")


@scenario_app.command()
def schema() -> None:
    """Print the JSON Schema of a scenario file."""
    from spanreel.scenarios.model import json_schema

    print_json(json_schema())


@scenario_app.command()
@flags.calls_a_model(flags.CONCURRENCY | flags.AGENT)
def run(
    ctx: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Scenario files or folders.")],
    runs: Annotated[int | None, typer.Option("--runs", "-n", min=1, max=10**6, help="Runs of each.")] = None,
    min_pass_rate: flags.MinPassRate = None,
    format: flags.ResultFormatOption = ResultFormat.table,
    output: flags.Output = None,
    html: flags.Html = None,
    show_payloads: flags.ShowPayloads = False,
) -> None:
    """Run scenarios, and report pass rate, consistency, latency and cost."""
    from spanreel.scenarios.files import scenario_files
    from spanreel.scenarios.runner import Runner
    from spanreel.scenarios.source import Source

    sources = [Source.of_file(path, flags.agent_overrides(ctx)) for path in scenario_files(paths)]
    with flags.live(ctx) as settings:
        runners = [Runner(source, settings) for source in sources]
        results = [runner.run_many(runs or runner.source.scenario.runs, min_pass_rate) for runner in runners]
    show.report_results(results, len(paths) > 1 or paths[0].is_dir(), format, output, html, show_payloads)
    flags.finish(settings.account, not all(result.ok for result in results))


@scenario_app.command()
def check(
    trace: flags.Trace = None,
    edited: Annotated[
        Path | None, typer.Argument(metavar="[SCENARIO]", help="The same as --scenario.")
    ] = None,
    scenario: flags.ScenarioFile = None,
    min_pass_rate: flags.MinPassRate = None,
    format: flags.ResultFormatOption = ResultFormat.table,
    output: flags.Output = None,
    html: flags.Html = None,
    show_payloads: flags.ShowPayloads = False,
) -> None:
    """Hold stored runs against the expectations as they are now, without running the agent."""
    from spanreel.scenarios.stored import Stored
    from spanreel.scenarios.unreadable import first_of
    from spanreel_instrumentation.options import load_options

    gc.freeze()  # reading many runs starts a collection, which need not search all that was imported
    stored = Stored.of(trace, scenario or edited, load_options())
    left_out = stored.leave_out_unreadable()
    if not stored.runs:
        raise SpanreelError(first_of(left_out))
    result = stored.check()
    if left_out:
        result.stopped = f"Left out: {first_of(left_out)}"
    if stored.current is None:
        print_text("The scenario's file is gone, so these are the expectations that the runs hold.", err=True)
    if min_pass_rate is not None:
        result.min_pass_rate = min_pass_rate
    show.report_results([result], False, format, output, html, show_payloads)
    raise typer.Exit(2 if left_out else 0 if result.ok else 1)


def _taken_up(
    ctx: typer.Context, settings: "Settings", trace: str | None, scenario: Path | None, *, failing: bool
) -> tuple["Runner", "RunResult"]:
    """A runner for stored runs' scenario, and the first of them that failed, or that passed."""
    from spanreel.scenarios.runner import Runner
    from spanreel.scenarios.stored import Stored

    stored = Stored.of(trace, scenario, settings.options)
    source = stored.source(flags.agent_overrides(ctx))
    results = stored.check(source.scenario).runs
    chosen = next((result for result in results if result.passed != failing), results[0])
    if ctx.info_name != "attribute" and chosen.passed == failing:
        need = "a run that failed" if failing else "a run that passed"
        raise SpanreelError(f"{ctx.info_name} needs {need}, and {trace or stored.path} has none.")
    return Runner(source, settings, str(ctx.info_name)), chosen


@scenario_app.command()
@flags.calls_a_model(flags.CONCURRENCY | flags.AGENT)
def fuzz(
    ctx: typer.Context,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A scenario file, or a passing run's digest.")],
    runs: Annotated[int, typer.Option("--runs", "-n", min=1, max=10**4, help="Runs of each mutation.")] = 5,
    seed: Annotated[int, typer.Option(help="Chooses the mutations.")] = 0,
    mutations: Annotated[list[str] | None, typer.Option("--mutations", help="Only these kinds.")] = None,
    max_cases: Annotated[int, typer.Option(min=1, help="The most mutations to try.")] = 30,
    alpha: flags.Alpha = 0.01,
    format: FormatOption = Format.table,
    scenario: flags.ScenarioFile = None,
) -> None:
    """Mutate tool results, and rank what breaks the agent against an unmutated control."""
    from spanreel.cli.reading import listed
    from spanreel.scenarios import SCENARIO_SUFFIXES, fuzzing
    from spanreel.scenarios.mutations import kinds_named
    from spanreel.scenarios.runner import Runner
    from spanreel.scenarios.source import Source

    kinds, base = kinds_named(listed(mutations)), None
    with flags.live(ctx) as settings:
        if path.endswith(SCENARIO_SUFFIXES):
            runner = Runner(Source.of_file(Path(path), flags.agent_overrides(ctx)), settings, "fuzz")
        else:
            runner, base = _taken_up(ctx, settings, path, scenario, failing=False)
        report = fuzzing.fuzz(
            runner, base, runs=runs, seed=seed, kinds=kinds, max_cases=max_cases, alpha=alpha
        )
    show.print_report(report, report["cases"], format, show.print_fuzz)
    flags.finish(settings.account, report["breaks"] or report["inconclusive"] or not report["cases"])


@scenario_app.command()
@flags.calls_a_model(flags.SERVER)
def minrepro(
    ctx: typer.Context,
    trace: flags.Trace = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, NAME.min.yaml.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Tries that a candidate gets to fail in.")] = 1,
    format: FormatOption = Format.table,
    scenario: flags.ScenarioFile = None,
) -> None:
    """Shrink a failed run's steps, prompt and tools to the least that fails the same way."""
    from spanreel.scenarios import shrinking
    from spanreel.scenarios.files import write_yaml
    from spanreel.scenarios.store import slug

    with flags.live(ctx) as settings:
        runner, original = _taken_up(ctx, settings, trace, scenario, failing=True)
        report, smallest = shrinking.minrepro(runner, original, repeats=repeats)
    if smallest:
        # An entrypoint's module may be beside the scenario.
        folder = runner.source.path.parent if smallest.agent.entrypoint and runner.source.path else Path()
        output = output or folder / f"{slug(report['name'])}.min.yaml"
        write_yaml(output, smallest.as_data(), f"The least that fails as run {report['base'][:12]} did.")
    report["output"] = smallest and str(output)
    show.print_report(report, report["culprits"], format, show.print_minrepro)
    flags.finish(settings.account, smallest is None)


@scenario_app.command()
@flags.calls_a_model(flags.CONCURRENCY | flags.SERVER)
def attribute(
    ctx: typer.Context,
    trace: flags.Trace = None,
    runs: Annotated[int, typer.Option("--runs", "-n", min=1, max=10**4, help="Runs of each change.")] = 10,
    alpha: flags.Alpha = 0.01,
    format: FormatOption = Format.table,
    scenario: flags.ScenarioFile = None,
) -> None:
    """Change one thing at a time, and report how often each flips the outcome against a control."""
    from spanreel.scenarios import attribution

    with flags.live(ctx) as settings:
        runner, original = _taken_up(ctx, settings, trace, scenario, failing=True)
        report = attribution.attribute(runner, original, runs=runs, alpha=alpha)
    show.print_report(report, report["factors"], format, show.print_attribution)
    flags.finish(settings.account, False)


@scenario_app.command()
def mine(
    traces: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TRACE]...", help="Any traces, or a scenario. By default, the latest runs."),
    ] = None,
    failing: Annotated[str | None, typer.Option(help="Which runs failed, as SQL on the view runs.")] = None,
    scenario: Annotated[
        Path | None, typer.Option("--scenario", "-s", help="Which runs failed, by this file's expectations.")
    ] = None,
    emit: Annotated[Path | None, typer.Option(help="Write the rules to this file as expectations.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many rules to show and emit.")] = 20,
    alpha: flags.Alpha = 0.01,
    format: FormatOption = Format.table,
) -> None:
    """Find rules that hold in every passing run, ranked by how well they separate the failing ones."""
    from spanreel.scenarios import mining
    from spanreel_instrumentation.options import load_options

    options = load_options()
    sources = mining.sources_for(traces or [], options)
    mined, skipped = mining.mine_sources(sources, options, failing, scenario, alpha)
    if emit:
        from spanreel.scenarios.files import write_yaml

        data = mining.emit(mined, top, sources, scenario, options)
        write_yaml(emit, data, f"With rules that held in {mined.passing} passing runs.")
    report = mining.report_of(mined, top)
    report["output"] = emit and str(emit)
    show.print_report(report, report["rules"], format, show.print_mined)
    if skipped:
        raise SpanreelError("\n".join(f"Skipped: {reason}" for reason in skipped))
