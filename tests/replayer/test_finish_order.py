"""Fan-out and fan-in: the order in which calls finish goes into the next prompt."""

import asyncio
import multiprocessing
import time
from concurrent import futures
from functools import partial

import httpx
import openai
import pytest

import spanreel
from spanreel.scripted import echo
from spanreel_instrumentation.dialects import DIALECTS
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_replayer import finish_order
from spanreel_replayer import recorded as recorded_module
from tests.instrumentation.sdks import NO_TRUST, openai_client

SECONDS = {"a": 0.45, "b": 0.15, "c": 0.3}


@pytest.fixture(autouse=True)
def slow_provider(chat, monkeypatch):
    monkeypatch.setattr(finish_order, "_HEAD_START_S", 0.08)  # a test machine may be busy

    def script(prompt):
        time.sleep(SECONDS.get(prompt.messages[-1]["parts"][0]["content"], 0))
        return echo(prompt)

    def other(request):
        time.sleep(SECONDS[request.url[-1]])
        return json_response(request.url[-1])

    chat.script, chat.other = script, other


@spanreel.tool
def search(word):
    time.sleep(SECONDS[word])
    return word


@spanreel.tool
async def search_async(word):
    await asyncio.sleep(SECONDS[word])
    return word


@spanreel.tool
def pages(word):
    time.sleep(SECONDS[word])
    yield word


@spanreel.tool
async def pages_async(word):
    await asyncio.sleep(SECONDS[word])
    yield word


def in_threads(chat, work):
    with futures.ThreadPoolExecutor(3) as pool:
        done = futures.as_completed([pool.submit(work, word) for word in SECONDS])
        return chat.ask(" ".join(each.result()[-1] for each in done))


async def in_tasks(chat, work):
    done = asyncio.as_completed([asyncio.ensure_future(work(word)) for word in SECONDS])
    return chat.ask(" ".join([(await each)[-1] for each in done]))


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


@pytest.mark.parametrize(
    "kind", ["model", "stream", "tool", "generator", "http", "model in a tool", "in a tool that runs"]
)
def test_threads(chat, kind):
    work = {
        "model": chat.ask,
        "stream": lambda word: text_of(chat.create(word, stream=True)),
        "tool": search,
        "generator": lambda word: list(pages(word)),
        "http": lambda word: httpx.get(f"{chat.url}/{word}", verify=NO_TRUST).json(),
        "model in a tool": spanreel.tool(name="helper")(lambda word: chat.ask(word)),
        "in a tool that runs": spanreel.tool(name="helper", replay=False)(lambda word: chat.ask(word)),
    }[kind]
    with chat.record(allow_hosts=[]):
        recorded = in_threads(chat, work)
    with chat.replay(allow_hosts=[], finish_order=True):
        assert in_threads(chat, work) == recorded != "echo: a b c"


@pytest.mark.parametrize("kind", ["model", "stream", "tool", "generator"])
async def test_tasks(chat, kind):
    client = chat.new_client(openai.AsyncOpenAI)

    async def model(word):
        return (await chat.create(word, client=client)).choices[0].message.content

    async def stream(word):
        return text_of([chunk async for chunk in await chat.create(word, client=client, stream=True)])

    async def generator(word):
        return [page async for page in pages_async(word)]

    work = {"model": model, "stream": stream, "tool": search_async, "generator": generator}[kind]
    with chat.record(recording_format="duckdb"):
        recorded = await in_tasks(chat, work)
    with chat.replay(finish_order=True, freeze_time=True):
        began = time.time()
        assert (await in_tasks(chat, work), time.time()) == (recorded, began)
    with pytest.raises(spanreel.ReplayMismatch, match="set finish_order=True"), chat.replay():
        await in_tasks(chat, work)


def ask_at(url, word):
    messages = [{"role": "user", "content": word}]
    return openai_client(url).chat.completions.create(model="m", messages=messages).choices[0].message.content


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes(chat):
    def agent():
        with multiprocessing.get_context("fork").Pool(3) as pool:
            return chat.ask(" ".join(pool.imap_unordered(partial(ask_at, chat.url), SECONDS)))

    with chat.record():
        recorded = agent()
    with chat.replay(finish_order=True):
        assert agent() == recorded


async def test_the_same_tool_wins_a_race(chat):
    async def fastest():
        tasks = [asyncio.ensure_future(search_async(word)) for word in SECONDS]
        [first], others = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in others:
            task.cancel()
        await asyncio.wait(others)
        return first.result()

    for session in (chat.record(), chat.replay(finish_order=True)):
        with session:
            assert await fastest() == "b"


def test_a_retried_attempt_holds_nobody_up(chat):
    refusal, slow = DIALECTS["openai_chat"].write_error("rate_limit", "Not now"), chat.script
    refusal.headers.append(("retry-after-ms", "20"))
    refusals = [refusal]
    chat.script = lambda prompt: (
        refusals.pop() if refusals and "'c'" in str(prompt.messages) else slow(prompt)
    )
    work = partial(chat.ask, client=chat.new_client(max_retries=1))
    with chat.record():
        recorded = in_threads(chat, work)
    with chat.replay(finish_order=True) as run:
        assert in_threads(chat, work) == recorded
    assert len(run.calls) == 5


def test_a_run_that_is_less_concurrent_waits_once(chat, monkeypatch):
    monkeypatch.setattr(finish_order, "PATIENCE_S", 0)
    with chat.record(), futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(search, SECONDS))
    with chat.replay(finish_order=True):
        assert search("a") == "a"
        monkeypatch.setattr(finish_order, "PATIENCE_S", 3600)
        assert [search("c"), search("b")] == ["c", "b"]


def test_a_mismatch_ends_the_wait(chat, monkeypatch):
    monkeypatch.setattr(finish_order, "PATIENCE_S", 3600)
    with chat.record():
        in_threads(chat, chat.ask)
    changed = partial(in_threads, chat, lambda word: chat.ask(word.replace("b", "x")))
    assert "changed" in chat.miss(changed, finish_order=True)


def test_it_lets_no_other_prompt_pass(chat):
    def backwards():
        with futures.ThreadPoolExecutor(3) as pool:
            list(pool.map(search, SECONDS))
        chat.ask("a c b")

    with chat.record():
        in_threads(chat, search)
    assert "finish_order" not in chat.miss(backwards, finish_order=True)


def test_it_is_not_advised_where_nothing_overlapped(chat):
    helper = spanreel.tool(name="helper")(lambda: chat.ask("inner"))
    with chat.record():
        helper(), chat.ask("x y")
    assert "Fix: if this order comes from a set, sort it" in chat.miss(lambda: (helper(), chat.ask("y x")))


@pytest.mark.parametrize("stored", ["jsonl", "large"])
@pytest.mark.parametrize("loser", ["model", "tool"])
async def test_a_call_that_lost_a_race_gets_to_start_with_no_option(chat, loser, stored, monkeypatch):
    client = chat.new_client(openai.AsyncOpenAI)
    monkeypatch.setattr(recorded_module, "_LARGE_FILE_BYTES", 0)
    monkeypatch.setitem(SECONDS, "a", 2)

    async def late():
        await asyncio.sleep(0.05)
        await (chat.create("a", client=client) if loser == "model" else search_async("a"))

    for session in (chat.record(recording_format="jsonl" if stored == "jsonl" else "duckdb"), chat.replay()):
        with session as run:
            task = asyncio.ensure_future(late())
            await chat.create("c", client=client)
            task.cancel()
            await asyncio.wait([task])
        assert {call.error_type for call in run.calls} == {None, "CancelledError"}


@pytest.mark.parametrize("kind", ["async", "generator", "thread"])
async def test_a_tool_that_timed_out_does_so_again(chat, kind, monkeypatch):
    monkeypatch.setitem(SECONDS, "a", 1)
    work = {
        "async": lambda: search_async("a"),
        "generator": lambda: anext(pages_async("a")),
        "thread": lambda: asyncio.wrap_future(pool.submit(search, "a")),
    }[kind]
    for session in (chat.record(), chat.replay(finish_order=kind == "thread")):
        with session, futures.ThreadPoolExecutor() as pool:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(work(), 0.1)
            chat.ask("It timed out.")
    if kind == "thread":
        assert "gave up waiting for the tool search" in chat.miss(lambda: chat.ask(search("a")))
        assert "gave up" not in chat.miss(lambda: chat.ask("Another question."))


async def test_one_that_is_not_cancelled_again_is_a_mismatch(chat, monkeypatch):
    monkeypatch.setattr("spanreel_instrumentation.waiting._CANCEL_WAIT_S", 0)
    with chat.record(), pytest.raises(TimeoutError):
        await asyncio.wait_for(search_async("a"), 0.05)
    with pytest.raises(spanreel.ReplayMismatch, match="stopped search_async"), chat.replay():
        await search_async("a")
