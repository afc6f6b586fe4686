"""Everything in surface.txt was released, and stays. To add new names to it, run this file."""

import inspect
import sys
from pathlib import Path

import typer.main

import spanreel
from spanreel import pytest_plugin, testing
from spanreel.cli import build_app
from spanreel_analytics import connect_spans

PINNED = Path(__file__).with_name("surface.txt")
VIEWS = ("spans", "llm_calls", "tool_calls", "http_calls", "messages", "runs", "evaluations")


def python_names(module):
    for name in (name for name in dir(module) if name[0].isalpha()):
        yield (whole := f"{module.__name__}.{name}")
        if inspect.ismodule(value := getattr(module, name)):
            yield from python_names(value)
        elif inspect.isfunction(value):
            yield from (f"{whole}({parameter})" for parameter in inspect.signature(value).parameters)


def command_lines(command, words):
    yield words
    for parameter in command.params:
        yield from (
            f"{words} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts) if flag[0] == "-"
        )
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{words} {name}")


def surface():
    yield from python_names(spanreel)
    for function in (testing.assert_replays, testing.assert_fails_like):  # generated tests call these
        yield from (f"testing.{function.__name__}({name})" for name in inspect.signature(function).parameters)
    yield from (
        f"Session.{name}" for name in ("calls", "report", "flow", "sql") if hasattr(spanreel.Session, name)
    )
    yield from (f"option {name}" for name in pytest_plugin.OPTIONS)
    yield from command_lines(typer.main.get_command(build_app()), "spanreel")
    with connect_spans([]) as connection:
        for view in VIEWS:
            yield from (
                f"view {view}.{name} {kind}"
                for name, kind, *_ in connection.sql(f"describe {view}").fetchall()
            )


def test_nothing_released_is_gone_and_nothing_new_is_unpinned():
    assert set(PINNED.read_text("utf-8").splitlines()) ^ set(surface()) == set()


def test_a_name_is_not_imported_again_where_modules_are_swapped(monkeypatch):
    """As in Temporal's sandbox."""
    tool = spanreel.tool
    monkeypatch.setitem(sys.modules, "spanreel_instrumentation.tools", None)
    assert spanreel.tool is tool


def test_each_command_is_found_without_building_the_others():
    for name in typer.main.get_command(build_app()).commands:
        assert name in typer.main.get_command(build_app(name)).commands
        assert len(typer.main.get_command(build_app(name)).commands) < 5


if __name__ == "__main__":
    released = PINNED.read_text("utf-8").splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*released, *surface()})), "utf-8")
