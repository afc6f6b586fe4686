"""One session covers its tasks, threads and child processes, and concurrent sessions stay apart."""

import asyncio
import multiprocessing
import os
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import joblib
import multiprocess
import openai
import pytest

import spanreel
from tests.exporter.stores import run_python
from tests.support.child import ask
from tests.support.systems import IS_POSIX, posix_only

CHILD = Path(__file__).parents[1] / "support" / "child.py"
PROMPTS = [f"prompt {number}" for number in range(20)]


def test_twenty_prompts_on_eight_threads_in_another_order(chat):
    with ThreadPoolExecutor(8) as pool:
        with chat.record() as run:
            list(pool.map(chat.ask, PROMPTS))
        with chat.replay():
            assert list(pool.map(chat.ask, PROMPTS[::-1])) == [f"echo: {text}" for text in PROMPTS[::-1]]
    assert sorted(call.step for call in run.calls) == list(range(20))


def test_a_plain_thread_joins_the_only_session(chat):
    for session in (chat.record(), chat.replay()):
        with session as run:
            in_thread(chat.ask)
        assert len(run.calls) == 1


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def in_pool(function):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function).result()


@pytest.mark.parametrize(
    "within",
    [lambda ask: ask(), in_thread, in_pool, lambda ask: asyncio.run(asyncio.to_thread(ask))],
    ids=["itself", "a thread", "a pool", "a loop"],
)
def test_what_a_tools_plain_thread_asks_is_replayed_with_the_tool(chat, within):
    @spanreel.tool
    def research():
        in_thread(lambda: within(chat.ask))

    for session in (chat.record(), chat.replay()):
        with session as run:
            research()
        assert [call.category for call in run.calls] == ["tool", "llm"]


def test_a_worker_that_a_tool_started_is_not_the_tools_once_that_has_ended(chat):
    def work(wanted):
        wanted.wait()
        chat.ask()

    @spanreel.tool
    def start_early():
        worker.start()

    for session, is_replay in ((chat.record(), False), (chat.replay(), True)):
        worker = threading.Thread(target=work, args=[wanted := threading.Event()])
        with session as run, spanreel.agent("planner"):
            start_early()
            if is_replay:
                worker.start()
            wanted.set()
            worker.join()
        assert run.sql("select agent from llm_calls") == [("planner",)]
    with pytest.raises(spanreel.ReplayMismatch, match="never asked for"), chat.replay():
        start_early()


async def test_a_tool_that_hands_its_call_to_a_running_worker_is_told_to_run_in_replay(chat):
    async def agent(ask=chat.ask, **how):
        async def work():
            await wanted.wait()
            ask()

        @spanreel.tool(**how)
        async def research():
            wanted.set()
            await worker

        wanted, worker = asyncio.Event(), asyncio.create_task(work())
        await research()
        worker.cancel()

    with chat.record():
        await agent()
    with (
        pytest.raises(spanreel.ReplayMismatch, match=r"If research had a worker .*replay=False"),
        chat.replay(),
    ):
        await agent()
    with chat.replay():
        await agent(replay=False)
    with pytest.raises(spanreel.ReplayMismatch, match=r"record COMMAND`\)\.$"), chat.replay():
        await agent(ask=str, replay=False)


def test_with_several_sessions_a_call_without_context_is_never_live(chat):
    errors = []

    def lost():
        with pytest.raises((spanreel.SpanreelError, openai.APIConnectionError)) as raised:
            chat.ask()
        errors.append(raised.value.__cause__ or raised.value)

    with chat.record("one"), chat.record("two"):
        in_thread(lost)
    assert "2 sessions are open" in str(errors[0])
    assert chat.provider.requests == []


async def test_sessions_in_concurrent_tasks_stay_apart(chat):
    client, both = chat.new_client(openai.AsyncOpenAI), asyncio.Barrier(2)

    async def agent(name, mode):
        async with spanreel.session(f"{name}.jsonl", mode) as run:
            await both.wait()
            await asyncio.gather(*(chat.create(f"{name} {n}", client=client) for n in range(3)))
            await asyncio.to_thread(chat.ask, f"{name} 3")
            await both.wait()
        return sorted(call.output_text for call in run.calls)

    for mode in ("record", "replay"):
        answers = await asyncio.gather(agent("a", mode), agent("b", mode))
        assert answers == [[f"echo: {name} {n}" for n in range(4)] for name in "ab"]
    assert len(chat.provider.requests) == 8


BARE = {name: os.environ.get(name, "") for name in ("SYSTEMROOT", "PATH")}
"""What a program on Windows can't do without."""


def by_subprocess(url, text):
    return subprocess.run([sys.executable, CHILD, url, text], capture_output=True, text=True).stdout.strip()


def by_subprocess_with_own_environment(url, text):
    command = [sys.executable, CHILD, url, text]
    return subprocess.run(command, capture_output=True, text=True, env=BARE).stdout.strip()


def by_shell(url, text):
    join = shlex.join if IS_POSIX else subprocess.list2cmdline
    os.system(join([sys.executable, str(CHILD), url, text]) + " > answer 2> errors")
    return Path("answer").read_text().strip()


def by_program(name, start):
    """`start` runs a command to its end."""

    def run(url, text):
        start(["/bin/sh", "-c", shlex.join([sys.executable, str(CHILD), url, text]) + " > answer 2> errors"])
        return Path("answer").read_text().strip()

    return pytest.param(run, id=name, marks=posix_only)


def fork_and_exec(command):
    """As pexpect does it."""
    if (child := os.fork()) == 0:
        try:
            os.closerange(3, 1024)
            os.execvp("sh", command)
        finally:
            os._exit(1)
    os.waitpid(child, 0)


def on_uvloop(create, *command):
    import uvloop

    async def run():
        await (await create(*command)).wait()

    uvloop.run(run())


def by_pool(method, library=multiprocessing):
    def run(url, text):
        with library.get_context(method).Pool(1) as pool:
            return pool.apply(ask, (url, text))

    marks = () if method == "spawn" else posix_only
    return pytest.param(run, id=f"{library.__name__} {method} pool", marks=marks)


def by_executor(url, text):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork" if IS_POSIX else "spawn")) as pool:
        return pool.submit(ask, url, text).result()


def by_joblib(url, text):
    """Its workers are started without `subprocess`, and outlive the session that started them."""
    return joblib.Parallel(2)([joblib.delayed(ask)(url, text)])[0]


def by_thread_pool(url, text):
    with ThreadPool(1) as pool:
        return pool.map(lambda text: ask(url, text), [text])[0]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize(
    "in_child",
    [
        *(by_subprocess_with_own_environment, by_shell, by_executor, by_joblib, by_thread_pool),
        *map(by_pool, ["fork", "spawn", "forkserver"]),
        by_pool("spawn", multiprocess),
        by_program("exec", fork_and_exec),
        by_program("execve", lambda command: os.spawnve(os.P_WAIT, command[0], command, BARE)),
        by_program("posix_spawn", lambda command: os.waitpid(os.posix_spawnp("sh", command, BARE), 0)),
        by_program("uvloop", lambda command: on_uvloop(asyncio.create_subprocess_exec, *command)),
        by_program("uvloop's shell", lambda command: on_uvloop(asyncio.create_subprocess_shell, command[2])),
    ],
)
def test_a_child_is_recorded_and_replayed_and_its_miss_fails_the_session(chat, in_child):
    for session in (chat.record(), chat.replay()):
        with session as run:
            assert chat.ask("before") == "echo: before"
            assert in_child(chat.url, "child") == "echo: child"
        assert [call.step for call in run.calls] == [0, 1]
    assert "{+changed+}" in chat.miss(lambda: (chat.ask("before"), in_child(chat.url, "changed")))


@posix_only
def test_shell_commands_run_side_by_side_and_give_their_own_status(chat):
    def meet(mine, theirs):
        return os.system(f"touch {mine}; for _ in $(seq 300); do [ -e {theirs} ] && exit 3; sleep .1; done")

    with chat.record(), ThreadPoolExecutor(2) as pool:
        assert list(map(os.waitstatus_to_exitcode, pool.map(meet, "ab", "ba"))) == [3, 3]
        assert os.system(command=b"") == 0


@posix_only
def test_a_shell_command_gets_the_search_path_as_text(chat, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", odd := "it's $(touch ran); a \\ `folder`\n")
    with chat.record():
        os.system('printf %s "$PYTHONPATH" > seen')
    assert Path("seen").read_text().endswith(f":{odd}")
    assert not Path("ran").exists()


def test_waiting_for_a_worker_does_not_move_a_frozen_clock(chat):
    with spanreel.freeze_time("2020-01-01"):
        before = time.time()
        by_joblib(chat.url, "child")
        assert time.time() == before


@posix_only
def test_a_session_stays_in_memory_when_an_sdk_asks_for_the_platform(chat):
    with chat.replay() as run:
        subprocess.run(["uname", "-p"], capture_output=True, check=True)
        assert run.director.ledger._log is None


def test_a_recorded_call_is_claimed_once_across_processes(chat):
    chat.answer_with("A", "B")
    with chat.record():
        ask(chat.url, "same"), ask(chat.url, "same")
    with chat.replay():
        assert (by_subprocess(chat.url, "same"), ask(chat.url, "same")) == ("A", "B")


def test_a_pool_that_is_older_than_its_sessions_serves_each_in_turn(chat):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for name in ("one", "two"):
            for session in (chat.record(name), chat.replay(name)):
                with session as run:
                    assert pool.apply(ask, (chat.url, name)) == f"echo: {name}"
                assert len(run.calls) == 1


def test_a_pool_that_outlives_its_session_serves_the_next(chat):
    with chat.record("one") as first:
        pool = multiprocessing.get_context("spawn").Pool(1)
        pool.apply(ask, (chat.url, "one"))
    with pool:
        with chat.record("two") as second:
            pool.apply(ask, (chat.url, "two"))
        assert pool.apply(ask, (chat.url, "outside")) == "echo: outside"
    assert [len(run.calls) for run in (first, second)] == [1, 1]


FORKS_AFTER_SQL = """
import gc, spanreel

gc.disable()
kept, dropped = spanreel.connect(), [spanreel.connect()]
dropped.append(dropped)
del dropped
if not os.fork():
    gc.collect()
    sys.exit()
print(os.wait()[1], kept.sql("select count(*) from llm_calls").fetchall())
"""


@posix_only
def test_a_forked_child_outlives_the_connections_that_its_parent_left_open():
    assert run_python(FORKS_AFTER_SQL)[0] == "0 [(0,)]\n"


FORKS_FIRST = """
import multiprocessing, sys, spanreel
from tests.support.child import ask

with spanreel.session("forks"), multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.apply(ask, (sys.argv[1], "child")))
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_fresh_program_forks_without_a_word_on_stderr(chat):
    """A library that is first imported during a fork gets its hook for afterwards alone, and complains."""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    for _ in ("record", "replay"):
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKS_FIRST, chat.url]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        assert (done.stdout, done.stderr) == ("echo: child\n", "")
    assert len(chat.provider.requests) == 1
