"""The flags that scenario commands share, and the run of a command that calls a model."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from spanreel.cli.output import progress

if TYPE_CHECKING:
    from spanreel.scenarios.runner import Settings
    from spanreel.scenarios.stage import Account

_INTERRUPTED = 130
_TRACE = "A run's digest, a trace file, or a scenario's name or file for its latest runs."


class ResultFormat(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    junit = "junit"


Trace = Annotated[
    str | None, typer.Argument(metavar="[TRACE]", help=f"{_TRACE} By default, the latest runs.")
]
ScenarioFile = Annotated[
    Path | None, typer.Option("--scenario", "-s", help="The scenario file, if not the one that was run.")
]
ResultFormatOption = Annotated[ResultFormat, typer.Option("--format", help="How to print the result.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Also write it as .xml (JUnit), .csv or .json."),
]
Html = Annotated[Path | None, typer.Option("--html", help="Write the result as a page too.")]
ShowPayloads = Annotated[bool, typer.Option("--show-payloads", help="Show messages and tool results.")]
MinPassRate = Annotated[float | None, typer.Option(min=0, max=1, help="The share of runs that has to pass.")]
Alpha = Annotated[float, typer.Option(min=0, max=1, help="The accepted chance of any false finding.")]

# Flags that `live` and `agent_overrides` read for a command.
_FILE = "In place of the scenario's."
_STOP = "Stop when all runs together pass"
SERVER = {"base_url": Annotated[str | None, typer.Option(help=_FILE)]}
AGENT = {
    "model": Annotated[str | None, typer.Option(help=_FILE)],
    "provider": Annotated[str | None, typer.Option(help=_FILE)],
    **SERVER,
    "max_turns": Annotated[int | None, typer.Option(min=1, help="The most model calls in one step.")],
}
CONCURRENCY = {
    "concurrency": Annotated[
        int | None, typer.Option("--concurrency", "-j", min=1, max=256, help="Runs at a time. By default, 1.")
    ]
}
_BUDGET = {
    "max_cost_usd": Annotated[float | None, typer.Option(min=0, help=f"{_STOP} this cost.")],
    "max_tokens": Annotated[int | None, typer.Option(min=0, help=f"{_STOP} this many tokens.")],
    "max_latency_ms": Annotated[float | None, typer.Option(min=0, help=f"{_STOP} this model time.")],
}
Command = Callable[..., None]


def calls_a_model(shared: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Gives a command these flags and the budget's. Their values are in `ctx.params`."""
    added = {**shared, **_BUDGET}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(**given: Any) -> None:
            command(**{name: value for name, value in given.items() if name not in added})

        more = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=added[name]) for name in added
        ]
        with_flags.__signature__ = Signature([*signature(command).parameters.values(), *more])  # type: ignore[attr-defined]
        with_flags.__annotations__ = command.__annotations__ | added
        return with_flags

    return decorate


def agent_overrides(ctx: typer.Context) -> dict[str, Any]:
    given = {name: value for name in AGENT if (value := ctx.params.get(name)) is not None}
    # Another provider's key is not for the address that the file has.
    return {"base_url": None, "api_key_env": None, **given} if "provider" in given else given


@contextmanager
def _anchored() -> Iterator[None]:
    """The agent may change the working folder. The options and the command's own paths stay with this one."""
    from spanreel_replayer.ambient import runner

    outer, runner.project = runner.project, Path.cwd()
    try:
        with chdir(runner.project):
            yield
    finally:
        runner.project = outer


@contextmanager
def live(ctx: typer.Context) -> Iterator["Settings"]:
    """Shows progress. What an agent prints goes to stderr, so that the result stays clean."""
    from spanreel.scenarios.runner import Settings
    from spanreel.scenarios.stage import Account
    from spanreel_instrumentation.options import load_options

    options = load_options()
    options = options.model_copy(update={"traces": options.traces.absolute()})
    settings = Settings(options, Account(ctx.params, options), ctx.params.get("concurrency") or 1)
    with redirect_stdout(sys.stderr), _anchored(), ExitStack() as bar:

        def show(total: int | None) -> None:
            bar.close()
            settings.on_run = bar.enter_context(progress("Running", total))

        settings.on_plan = show
        show(None)
        yield settings
    if isinstance(settings.account.error, Exception) and not settings.account.was_answered:
        raise settings.account.error  # nothing ran, so there is nothing to report


def finish(account: "Account", is_finding: bool) -> NoReturn:
    if isinstance(account.error, KeyboardInterrupt):
        raise typer.Exit(_INTERRUPTED)
    if account.error:
        raise account.error
    raise typer.Exit(1 if is_finding or account.stopped else 0)
