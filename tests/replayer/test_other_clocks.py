"""An application's tests may set the clock with freezegun or time-machine, and the system's may jump."""

import datetime
import itertools
import subprocess
import sys
import time
from pathlib import Path

import pytest
import time_machine
from opentelemetry.sdk.trace import TracerProvider

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation import timing
from tests.exporter import test_store as store
from tests.support.child import ask

# freezegun stays out of this process: it would visit every module of every SDK.
ROOT = Path(__file__).parents[2]
START = f"import sys; sys.path.append({str(ROOT)!r})\nimport datetime, time, freezegun, spanreel\n"
SESSIONS_IN_A_FREEZE = """
from tests.support.child import ask

def run(mode):
    with spanreel.session("r", mode) as session:
        @spanreel.tool
        def today():
            assert mode == "record"
            return {"day": datetime.date.today(), "at": datetime.datetime.now(datetime.UTC)}

        ask(sys.argv[1], f"It is {today()}.")
        result = today()
    return result, session.spans

began_ns = time.time_ns()
with freezegun.freeze_time("2020-01-02 10:00"):
    (recorded, spans), (replayed, _) = run("record"), run("replay")
assert repr(replayed) == repr(recorded) and recorded["day"] == datetime.date(2020, 1, 2)
assert all(began_ns < span.start_ns < span.end_ns for span in spans)

with spanreel.session("later", "record", freeze_time=datetime.datetime(2021, 1, 1)):
    began = time.monotonic()
    time.sleep(100)
    assert time.monotonic() - began >= 100
    assert spanreel.tool(lambda: datetime.date.today())().year == 2021
"""


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", START + code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_freezegun_imports_nothing_through_spanreel():
    python("with freezegun.freeze_time('2020-01-01'): assert not {'pydantic', 'duckdb'} & set(sys.modules)")


@pytest.mark.parametrize("first", ["", "from pydantic import BaseModel", "from spanreel import *"])
def test_sessions_inside_a_freeze_whatever_was_imported_before_it(first):
    with ScriptedProvider() as provider:
        python(first + SESSIONS_IN_A_FREEZE, provider.url)
        assert len(provider.requests) == 1


@pytest.mark.parametrize("options", [{}, {"freeze_time": True}])
def test_calls_keep_their_order_when_the_clock_is_set_back(options):
    numbers = itertools.count()
    with ScriptedProvider(lambda _: str(next(numbers))) as provider:
        for mode in ("record", "replay"):
            with spanreel.session("r", mode, **options):
                before = ask(provider.url, "Next?")
                with time_machine.travel("2020-01-01"):
                    assert (before, ask(provider.url, "Next?")) == ("0", "1")


@pytest.mark.parametrize("options", [{}, {"freeze_time": True}])
def test_replay_restores_the_time_that_the_application_had_set(options):
    with ScriptedProvider() as provider:
        with time_machine.travel("2020-06-15"), spanreel.session("r", "record", **options):
            assert "2020" in ask(provider.url, f"It is {datetime.date.today()}.")
        with spanreel.session("r", "replay", freeze_time=True):
            assert "2020" in ask(provider.url, f"It is {datetime.date.today()}.")


@pytest.mark.parametrize("set_clock", [time_machine.travel, spanreel.freeze_time])
def test_a_clock_that_is_set_ahead_expires_no_trace(set_clock):
    store.run(store.call(0))
    with set_clock(datetime.datetime.fromtimestamp(time.time() + 30 * 86400, datetime.UTC)):
        store.run(store.call(1), retention="7d")
    assert store.names("traces") == ["call 0", "call 1"]


def coarse():
    """As on Windows before Python 3.13."""
    return lambda: time.time_ns() // 15_625_000 * 15_625_000


def set_back():
    readings = itertools.count()
    return lambda: time.time_ns() - 10**9 * (next(readings) > 20)


@pytest.mark.parametrize("system_clock", [coarse, set_back])
def test_alike_calls_keep_their_order_whatever_the_systems_clock_does(monkeypatch, system_clock):
    monkeypatch.setattr(timing, "_time_ns", system_clock())
    tickets = itertools.count()
    take_ticket = spanreel.tool(lambda: next(tickets), name="take_ticket")
    spanreel.instrument(tracer_provider=TracerProvider(shutdown_on_exit=False))  # a trace for each call
    try:
        for mode in ("record", "replay"):
            with spanreel.session("queue", mode):
                assert [take_ticket() for _ in range(50)] == list(range(50))
    finally:
        spanreel.uninstrument()
