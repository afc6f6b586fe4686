"""The pytest plugin. Every pytest run loads this file, so anything heavy waits until a test uses it."""

from __future__ import annotations  # older versions of pytest lack some of these types

import inspect
import os
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pytest

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.project import project_settings
from spanreel_replayer import ambient
from spanreel_replayer.pytest_names import folder_beside
from spanreel_replayer.pytest_summary import Summary

if TYPE_CHECKING:
    from spanreel.sessions import Session
    from spanreel_replayer.pytest_runs import Runs

# Reading these from the options' model would import pydantic. A test keeps the two in step.
_VALUES = """dir recording_format ttl traces retention max_store_size auto_push payloads prices match
    semantic_threshold fork_at_step fork_at_tool fork_name max_cost_usd max_tokens max_latency_ms"""
_LISTS = """redact redact_keys providers match_headers ignore_fields volatile allow_hosts placeholder_keys
    faults live override"""
_SWITCHES = """record_errors match_parameters strict_order allow_unused allow_repeats skip_sleep
    finish_order simulate_latency allow_lossy"""
_SWITCHES_WITH_VALUE = "semantic freeze_time"
OPTIONS = f"mode {_VALUES} {_LISTS} {_SWITCHES} {_SWITCHES_WITH_VALUE}".split()

_PROVISIONAL = pytest.StashKey[ExitStack]()
_SUMMARY = pytest.StashKey[Summary]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("spanreel", "Spanreel: record and replay. Each session option has a flag")

    def add(name: str, prefix: str = "", **how: Any) -> None:
        group.addoption(f"--spanreel-{prefix}{name.replace('_', '-')}", dest=f"spanreel_{name}", **how)

    add("mode", metavar="MODE", help="auto, record, replay, extend or passthrough.")
    add("prune", action="store_true", help="After a whole run, delete the recordings that no test uses.")
    add("sweep", action="store_true", help="Rerun each test with each kind of fault at each step.")
    for name in _VALUES.split():
        add(name, metavar="VALUE")
    for name in _LISTS.split():
        add(name, action="append", metavar="ITEM")
    for name in _SWITCHES.split():
        add(name, action="store_const", const=True)
        add(name, "no-", action="store_const", const=False)
    for name in _SWITCHES_WITH_VALUE.split():
        add(name, nargs="?", const=True, metavar="VALUE")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This early, because a conftest.py may build a client, which needs a key."""
    config, arguments = early_config, early_config.known_args_namespace
    given = {name: getattr(arguments, f"spanreel_{name}", None) for name in OPTIONS}
    flags = {name: _one_or_all(value) for name, value in given.items() if value is not None}
    if "dir" in flags:
        flags["dir"] = Path(flags["dir"]).expanduser().absolute()
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    config.stash[_SUMMARY] = summary = Summary(config)
    runner = ambient.Runner()
    runner.flags, runner.defaults = flags, {"mode": "replay" if in_ci else None}
    runner.project, runner.on_conclusion = config.rootpath, summary.note_session
    runner.on_cache = summary.note_recording
    runner.interrupts_stalls, runner.record_switch = True, "pytest TESTS --spanreel-mode=record"
    outer, ambient.runner = ambient.runner, runner
    config.add_cleanup(lambda: setattr(ambient, "runner", outer))
    keys: tuple[str, ...] = ("default",)
    try:
        project = project_settings(config.rootpath)
        mode = flags.get("mode") or os.environ.get("SPANREEL_MODE") or project.get("mode")
        if flags or mode or "placeholder_keys" in project or "SPANREEL_PLACEHOLDER_KEYS" in os.environ:
            from spanreel_instrumentation.options import load_options

            keys = load_options(flags=flags, project=config.rootpath).placeholder_keys
    except SpanreelError as error:
        raise pytest.UsageError(str(error)) from None
    _tell_child_processes(config, flags.get("mode"), prunes=getattr(arguments, "spanreel_prune", False))
    if (mode or runner.defaults["mode"]) == "replay":
        from spanreel_replayer.keys import placeholder_keys

        held = ExitStack()
        held.enter_context(placeholder_keys(keys))
        config.add_cleanup(held.close)
        if mode:
            _close_gate(held)
        else:  # CI alone says so, and this project may not use Spanreel at all
            config.stash[_PROVISIONAL] = held


def _tell_child_processes(config: pytest.Config, mode: str | None, *, prunes: bool) -> None:
    """They may open sessions and caches of their own."""
    variables = pytest.MonkeyPatch()
    config.add_cleanup(variables.undo)
    if mode == "replay":
        variables.setenv("SPANREEL_MODE", mode)
    if prunes and ambient.USE_LOG not in os.environ:  # an xdist worker has the controller's
        config.add_cleanup((folder := TemporaryDirectory(prefix="spanreel-")).cleanup)
        (log := Path(folder.name, "used")).touch()
        variables.setenv(ambient.USE_LOG, str(log))


def _one_or_all(value: Any) -> Any:
    """A flag that is given once may hold a list with commas."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _close_gate(held: ExitStack) -> None:
    from spanreel_replayer.pytest_gate import gate

    held.enter_context(gate())


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "spanreel(name=None, **options): record or replay this test's calls.")
    if _SUMMARY not in config.stash:  # loaded by a conftest.py
        config.known_args_namespace = config.option
        pytest_load_initial_conftests(config)
    config.pluginmanager.register(config.stash[_SUMMARY], "spanreel-summary")
    if config.getoption("spanreel_sweep"):
        from spanreel_replayer.pytest_sweep import Sweep

        config.pluginmanager.register(Sweep(config), "spanreel-sweep")


def pytest_collectstart(collector: pytest.Collector) -> None:
    ambient.runner.defaults["dir"] = folder_beside(collector.path)


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    is_used = any(
        "spanreel" in item.keywords or "spanreel_session" in getattr(item, "fixturenames", ())
        for item in session.items
    )
    if held := config.stash.get(_PROVISIONAL, None):
        _close_gate(held) if is_used or _is_imported_by_tests(session) else held.close()
    if is_used:
        _runs(config)


def _is_imported_by_tests(session: pytest.Session) -> bool:
    import spanreel

    modules = {module for item in session.items if (module := getattr(item, "module", None))}
    return any(spanreel is value for module in modules for value in vars(module).values())


def _runs(config: pytest.Config) -> Runs:
    from spanreel.sessions import Session
    from spanreel_replayer.pytest_runs import Runs

    if (runs := config.pluginmanager.get_plugin("spanreel-runs")) is None:
        config.pluginmanager.register(runs := Runs(Session, config.stash[_SUMMARY]), "spanreel-runs")
    return runs


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    ambient.runner.defaults["dir"] = folder_beside(item.path)
    # After any other BaseException in a fixture, pytest leaves the remaining fixtures open.
    ambient.runner.catches = pytest.fail.Exception


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    __tracebackhide__ = True
    ambient.runner.catches = None
    if item.get_closest_marker("spanreel") and not _runs(item.config).has_session:
        raise SpanreelError(
            "The spanreel marker was added after the test's setup had begun, so it has no session.\n"
            'Fix: after adding it in a fixture, call request.getfixturevalue("spanreel_session").'
        )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown() -> None:
    ambient.runner.catches = pytest.fail.Exception


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
    """A fixture that many modules share keeps its recordings beside its own file, whichever test is first."""
    __tracebackhide__ = True
    is_shared = fixturedef.scope in ("session", "package")
    module = getattr(inspect.unwrap(fixturedef.func), "__globals__", {}) if is_shared else {}
    runner = ambient.runner
    outer = runner.defaults.get("dir"), runner.fixture_scope
    if "__file__" in module:  # a partial has no module either
        runner.defaults["dir"] = folder_beside(Path(module["__file__"]))
    runner.fixture_scope = fixturedef.scope
    try:
        return (yield)
    finally:
        runner.defaults["dir"], runner.fixture_scope = outer


def pytest_keyboard_interrupt() -> None:
    ambient.runner.failures += 1


@pytest.fixture
def spanreel_session(request: pytest.FixtureRequest) -> Session:
    """The test's Spanreel session, with `calls`, `report`, `flow()` and `sql()`."""
    __tracebackhide__ = True
    return _runs(request.config).session_for(request.node)  # type: ignore[return-value]
