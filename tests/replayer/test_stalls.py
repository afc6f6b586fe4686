"""A mismatch in a worker that hands on only `Exception`, while the program waits for that worker."""

import asyncio
import io
import multiprocessing
import pdb
import queue
import signal
import socket
import threading
import time
from concurrent.futures import Future
from functools import partial

import pytest

import spanreel
from spanreel_replayer import ambient, stalls
from tests.support.child import ask

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
with_signals = pytest.mark.skipif(not hasattr(signal, "SIGURG"), reason="Only a signal ends a wait.")
PATIENCE_S = 0.1


@pytest.fixture(autouse=True)
def recorded(chat, monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE_S", PATIENCE_S)
    monkeypatch.setattr(ambient.runner, "interrupts_stalls", True)
    with spanreel.session("r"):
        ask(chat.url, "hello")


def work(url, text, result):
    try:
        result.set_result(ask(url, text))
    except Exception as error:
        result.set_exception(error)


def through_a_thread(url, text, timeout=30):
    threading.Thread(target=work, args=(url, text, result := Future())).start()
    return result.result(timeout)


def through_a_task(url, text, timeout=30):
    async def worker(result):
        work(url, text, result)

    async def wait():
        task = asyncio.create_task(worker(result := asyncio.Future()))
        task.add_done_callback(asyncio.Task.exception)
        return await asyncio.wait_for(result, timeout)

    return asyncio.run(wait())


def by_polling(url, text, timeout=30):
    """As a tracer's flush does, beside a thread of its own that polls too."""

    def poll():
        while not result.done() and time.monotonic() < end:
            time.sleep(0.02)

    result, end = Future(), time.monotonic() + timeout
    threading.Thread(target=work, args=(url, text, result), daemon=True).start()
    threading.Thread(target=poll, daemon=True).start()
    try:
        poll()
        return result.result(0)
    finally:
        result.cancel()


def beside_a_socket(url, text, timeout=30):
    """As Gradio's client does, whose own thread reads an event stream meanwhile."""
    near, far = socket.socketpair()
    with near, far:
        threading.Thread(target=near.recv, args=(1,), daemon=True).start()
        return through_a_thread(url, text, timeout)


def in_compiled_code(url, text):
    answers = queue.SimpleQueue()
    threading.Thread(target=put_answer, args=(url, text, answers)).start()
    return answers.get(timeout=30)


def put_answer(url, text, answers):
    answers.put(ask(url, text))


def through_a_process(url, text, method):
    context = multiprocessing.get_context(method)
    context.Process(target=put_answer, args=(url, text, answers := context.Queue())).start()
    return answers.get(timeout=30)


each_worker = pytest.mark.parametrize("through", [through_a_thread, through_a_task, by_polling])


@with_signals
@each_worker
def test_the_wait_ends_with_the_mismatch(chat, through):
    with pytest.raises(spanreel.ReplayMismatch), spanreel.session("r"), pytest.raises(BaseException) as wait:
        through(chat.url, "goodbye")
    assert wait.type is spanreel.ReplayMismatch and "goodbye" in str(wait.value)
    assert len(chat.provider.requests) == 1


@with_signals
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize(
    "through",
    [
        beside_a_socket,
        in_compiled_code,
        *(partial(through_a_process, method=method) for method in ("fork", "spawn")),
    ],
    ids=["socket", "compiled", "fork", "spawn"],
)
def test_so_does_a_wait_that_may_yet_be_answered(chat, through):
    test_the_wait_ends_with_the_mismatch(chat, through)


def answers_of_a_slow_thread(url, delay):
    """It asks what was recorded, after another thread has asked something else."""

    def slow_worker():
        delay()
        work(url, "hello", result)

    result, answers = Future(), []
    with pytest.raises(spanreel.ReplayMismatch), spanreel.session("r"):
        threading.Thread(target=slow_worker).start()
        threading.Thread(target=work, args=(url, "goodbye", Future())).start()
        answers.append(result.result(30))
    return answers


@with_signals
def test_a_thread_that_computes_is_waited_for_however_long(chat):
    def compute():
        end = time.thread_time() + 2 * stalls.TIMES_AS_LONG_IN_DOUBT * PATIENCE_S
        while time.thread_time() < end:
            pass

    assert len(answers_of_a_slow_thread(chat.url, compute)) == 1


@with_signals
def test_so_is_someone_in_a_debugger(chat):
    class Slow(io.StringIO):
        def readline(self):
            time.sleep(0 if typed else 3 * stalls.TIMES_AS_LONG_IN_DOUBT * PATIENCE_S)
            typed.append("continue")
            return "continue"

    typed, debugger = [], pdb.Pdb(stdin=Slow(), stdout=io.StringIO(), nosigint=True, readrc=False)
    with pytest.raises(spanreel.ReplayMismatch), spanreel.session("r"):
        threading.Thread(target=work, args=(chat.url, "goodbye", Future())).start()
        debugger.runcall(lambda: None)
    assert typed


@with_signals
def test_a_passed_budget_ends_it_too(chat):
    with (
        pytest.raises(spanreel.BudgetExceeded),
        spanreel.session("b", max_tokens=1),
        pytest.raises(BaseException) as wait,
    ):
        ask(chat.url, "hello")
        through_a_thread(chat.url, "again")
    assert wait.type is spanreel.BudgetExceeded


@each_worker
def test_outside_a_test_runner_it_is_logged_once_and_the_wait_goes_on(chat, through, caplog, monkeypatch):
    monkeypatch.setattr(ambient.runner, "interrupts_stalls", False)
    with pytest.raises(spanreel.ReplayMismatch), spanreel.session("r"), pytest.raises(TimeoutError):
        through(chat.url, "goodbye", timeout=15 * PATIENCE_S)
    assert ["goodbye" in message for message in caplog.messages] == [True]


def test_the_session_stays_open_for_a_thread_that_is_still_at_work(chat, monkeypatch):
    monkeypatch.setattr(stalls, "TIMES_AS_LONG_IN_DOUBT", 300)
    answers = answers_of_a_slow_thread(chat.url, lambda: time.sleep(8 * PATIENCE_S))
    assert len(answers) == len(chat.provider.requests) == 1


def test_no_wait_is_ended_without_a_halt_or_after_the_session(chat):
    with pytest.raises(spanreel.ReplayMismatch), spanreel.session("r"):
        ask(chat.url, "goodbye")
    with spanreel.session("r"):
        if hasattr(signal, "SIGURG"):
            signal.raise_signal(signal.SIGURG)  # as Go's runtime does
        assert not threading.Event().wait(10 * PATIENCE_S)
        ask(chat.url, "hello")
