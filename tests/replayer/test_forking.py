"""A process may fork while its other threads make calls."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from spanreel_replayer.ledger import Ledger
from tests.support.systems import posix_only

pytestmark = [posix_only, pytest.mark.filterwarnings("ignore:.*fork")]

# A hang ends in SIGALRM. The provider is a mock transport.
FORKS_AMID_CALLS = """
import itertools, os, signal, sys, threading, httpx2, spanreel
from contextlib import nullcontext
from opentelemetry.sdk.trace import TracerProvider

transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json={"choices": []}))
numbers = itertools.count()

def call():
    key = {"authorization": f"Bearer tenant-key-{next(numbers) % 500:020}"}
    client = httpx2.Client(transport=transport)  # a shared one has a lock of its own
    client.post("http://127.0.0.1:9/v1/chat/completions", json={"model": "m", "messages": []}, headers=key)

spanreel.session("run.jsonl", "record")(call)()
work, around = call, nullcontext()
match sys.argv[1]:
    case "traced":
        spanreel.instrument(tracer_provider=TracerProvider(), payloads="export")
    case "record" | "replay" as mode:
        around = spanreel.session("run.jsonl", mode, allow_repeats=True)
    case "a session for each call":
        def work():
            with spanreel.session("run.jsonl", "replay", freeze_time=True):
                call()

signal.alarm(120)
done, calls = threading.Event(), 0

def keep_busy():
    global calls
    while not done.is_set():
        work()
        calls += 1

with around as run:
    work()  # no child could finish an import that the thread had begun
    (thread := threading.Thread(target=keep_busy, daemon=True)).start()
    for _ in range(6):
        for _ in range(5):  # in a row, as a pool does
            if not os.fork():
                signal.alarm(30)
                work()
                os._exit(0)
        assert [os.wait()[1] for _ in range(5)] == [0] * 5
    done.set()
    thread.join()
assert calls
if run:
    assert sorted(each.step for each in run.calls) == list(range(1 + calls + 30))
"""
FORKS_AMID_NESTED_LOCKS = """
import os, signal, sys, threading, time
from spanreel_instrumentation.locks import fork_safe_lock

locks, started, steps = [fork_safe_lock(), fork_safe_lock()], threading.Event(), []
outer = locks.pop(sys.argv[1] == "older")

def nest():
    with outer:
        started.set()
        time.sleep(0.2)  # for the fork to begin
        with fork_safe_lock() if sys.argv[1] == "made meanwhile" else locks[0]:
            steps.append("inner")

signal.alarm(30)
threading.Thread(target=nest).start()
started.wait()
if not os.fork():
    os._exit(steps != ["inner"] or not outer.acquire(blocking=False))
assert os.wait()[1] == 0
(thread := threading.Thread(target=nest)).start()
thread.join()
"""


def ending_of(script, argument):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, argument]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, done.stderr


@pytest.mark.parametrize("setup", ["traced", "record", "replay", "a session for each call"])
def test_neither_side_hangs_and_no_call_is_lost(setup):
    assert ending_of(FORKS_AMID_CALLS, setup) == (0, "")


@pytest.mark.parametrize("inner", ["older", "newer", "made meanwhile"])
def test_a_fork_waits_for_a_thread_that_takes_one_lock_inside_another(inner):
    assert ending_of(FORKS_AMID_NESTED_LOCKS, inner) == (0, "")


def test_a_child_gets_the_change_that_another_thread_was_making():
    ledger, written, forked = Ledger(), threading.Event(), threading.Event()
    ledger.note("errors", "earlier")
    ledger.share(Path("ledger.log"))

    def claim_slowly():
        with ledger:
            ledger._write(Path("ledger.log"), "claims", 3, 0)
            written.set()
            forked.wait()

    (thread := threading.Thread(target=claim_slowly)).start()
    written.wait()
    if not (child := os.fork()):
        with ledger:
            os._exit((ledger.claims, ledger.notes["errors"]) != ({3: 0}, ["earlier"]))
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_child_leaves_its_parent_the_ledgers_lock():
    import fcntl

    (ledger := Ledger()).share(Path("ledger.log"))
    with ledger, Path("ledger.log.lock").open("rb") as lock:
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
