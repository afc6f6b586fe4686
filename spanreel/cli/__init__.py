"""The `spanreel` command. Exit status: 0 fine, 1 a finding, 2 bad usage or input."""

import atexit
import gc
import os
import re
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Annotated, TextIO

import typer

from spanreel_instrumentation.errors import Halt, SpanreelError
from spanreel_instrumentation.loading import loaded

# For each heading of the help: the modules in `commands`, and the commands that each one holds.
_COMMANDS = {
    "Record and replay": {
        "demo": "demo",
        "launch": "record replay generate-test",
        "report": "report",
        "preview": "preview",
        "scenario": "scenario",
    },
    "Look at runs": {
        "ui": "ui",
        "html": "html",
        "show": "show diff",
        "recordings": "list verify clear stats",
    },
    "Analyse": {"sql": "sql", "cost": "cost", "latency": "latency", "drift": "drift"},
    "Move traces": {"transfer": "import export extract", "collect": "collect", "push": "push"},
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"spanreel {version('spanreel')}")
        raise typer.Exit


def _spanreel(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Record LLM calls as OpenTelemetry spans, replay them offline, query them in SQL."""


def build_app(command: str = "") -> typer.Typer:
    """Building commands is slow, so a known one is built without the rest."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_spanreel)
    homes = [(heading, *home) for heading, modules in _COMMANDS.items() for home in modules.items()]
    for heading, module, _ in [home for home in homes if command in home[2].split()] or homes:
        part = import_module(f"spanreel.cli.commands.{module}").app
        for each in (*part.registered_commands, *part.registered_groups):
            each.rich_help_panel = heading
        app.add_typer(part)
    return app


def _printable(message: object) -> str:
    """It may quote a trace."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", str(message))


def _skip_the_last_collection() -> None:
    """Unless a user's module has run: that collection is what closes the files that it left open."""
    if not loaded:
        gc.freeze()


def _unless_closed(stream: TextIO | None) -> TextIO:
    """As by `2>&-`. The null device also takes its descriptor, which would go to the next file."""
    return stream or Path(os.devnull).open("w", encoding="utf-8")


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # a process of its own: imports make few cycles
        gc.set_threshold(100_000)
        atexit.register(_skip_the_last_collection)
        warnings.formatwarning = lambda message, *_, **__: f"Warning: {_printable(message)}\n"
        sys.stdout, sys.stderr = _unless_closed(sys.stdout), _unless_closed(sys.stderr)
        arguments = sys.argv[1:]
    try:
        build_app(*arguments[:1])(arguments, prog_name="spanreel")
    except (SpanreelError, OSError, Halt) as error:
        print(f"Error: {_printable(error)}", file=sys.stderr)
        sys.exit(1 if isinstance(error, Halt) else 2)
