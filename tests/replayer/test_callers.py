"""Best-of-n: equal requests that are sent together reach the wire in any order."""

import asyncio
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import anyio
import openai
import pytest

import spanreel
from spanreel_instrumentation.dialects import DIALECTS
from spanreel_replayer import recorded
from tests.support.systems import posix_only, run_on_uvloop

SAMPLES = range(3)


@pytest.fixture(autouse=True)
def numbered_answers(chat):
    """Each is held until all three are under way."""
    numbers, together, chat.asked = count(), threading.Barrier(len(SAMPLES)), []

    def script(prompt):
        chat.asked.append(number := next(numbers))
        if number < len(SAMPLES):
            together.wait(30)
        return str(number)

    chat.script = script


class Arrivals:
    """Lets the callers ask in one order: while recording without waiting for an answer, in replay with."""

    def __init__(self, chat, order):
        self._chat, self.order, self._answered = chat, order, 0
        self._before = len(chat.asked)

    def _is_due(self, sample):
        return max(self._answered, len(self._chat.asked) - self._before) >= self.order.index(sample)

    def ask(self, sample, text="same"):
        while not self._is_due(sample):
            time.sleep(0.005)
        answer = self._chat.ask(text)
        self._answered += 1
        return answer

    async def ask_async(self, sample):
        while not self._is_due(sample):
            await asyncio.sleep(0.005)
        reply = await self._chat.create("same", client=self._chat.new_client(openai.AsyncOpenAI))
        self._answered += 1
        return reply.choices[0].message.content


def in_a_pool(arrivals):
    with ThreadPoolExecutor(len(SAMPLES)) as pool:
        return list(pool.map(arrivals.ask, SAMPLES))


def in_threads(arrivals):
    answers = {}
    threads = [threading.Thread(target=lambda n=n: answers.update({n: arrivals.ask(n)})) for n in SAMPLES]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [answers[n] for n in SAMPLES]


def gathered(start, run=asyncio.run):
    async def main():
        return await asyncio.gather(*map(start, SAMPLES))

    return run(main())


def in_tasks(arrivals):
    return gathered(arrivals.ask_async)


def on_uvloop(arrivals):
    return gathered(arrivals.ask_async, run_on_uvloop)


def in_tasks_threads(arrivals):
    return gathered(lambda n: asyncio.to_thread(arrivals.ask, n))


def in_anyios_threads(arrivals):
    async def sample(n):
        await anyio.to_thread.run_sync(
            time.sleep, 0.01 * arrivals.order.index(n)
        )  # it reuses the last one freed
        await asyncio.sleep(0.05)
        return await anyio.to_thread.run_sync(arrivals.ask, n)

    return gathered(sample)


WAYS = [in_a_pool, in_threads, in_tasks, in_tasks_threads, in_anyios_threads]


@pytest.mark.parametrize("sample", [*WAYS, pytest.param(on_uvloop, marks=posix_only)])
@pytest.mark.parametrize("stored", ["jsonl", "duckdb", "large"])
def test_each_caller_gets_its_own_answer(chat, sample, stored, monkeypatch):
    if stored == "large":
        monkeypatch.setattr(recorded, "_LARGE_FILE_BYTES", 0)
    with chat.record(recording_format="jsonl" if stored == "jsonl" else "duckdb"):
        answers = sample(Arrivals(chat, [1, 2, 0]))
    assert answers == ["2", "0", "1"]
    for order in ([0, 1, 2], [2, 1, 0]):
        with chat.replay():
            assert sample(Arrivals(chat, order)) == answers


def test_also_where_only_volatile_values_differ(chat):
    def sample(order):
        arrivals = Arrivals(chat, order)
        with ThreadPoolExecutor(len(SAMPLES)) as pool:
            return list(pool.map(lambda n: arrivals.ask(n, f"Run {uuid.uuid4()}"), SAMPLES))

    with chat.record():
        answers = sample([1, 2, 0])
    with chat.replay(volatile=["uuid"]):
        assert sample([0, 1, 2]) == answers


def test_what_a_tool_or_a_connection_starts_shifts_nobody(chat):
    @spanreel.tool
    async def prepare():
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep, 0)

    async def main(order):
        await prepare()
        await chat.new_client(openai.AsyncOpenAI).get("/files", cast_to=object)
        arrivals, answers = Arrivals(chat, order), {}

        async def sample(n):
            answers[n] = await arrivals.ask_async(n)

        async with anyio.create_task_group() as group:
            for n in SAMPLES:
                group.start_soon(sample, n)
        return answers

    with chat.record():
        answers = asyncio.run(main([1, 2, 0]))
    with chat.replay():
        assert asyncio.run(main([0, 1, 2])) == answers


def test_a_retry_stays_with_its_caller(chat):
    refusal, script = DIALECTS["openai_chat"].write_error("rate_limit", "Not now"), chat.script
    refusal.headers.append(("retry-after-ms", "1"))
    chat.script = lambda prompt: refusal if (answer := script(prompt)) == "1" else answer
    chat.client = chat.new_client(max_retries=1)
    with chat.record():
        answers = in_a_pool(Arrivals(chat, [1, 2, 0]))
    assert answers == ["2", "0", "3"]
    with chat.replay():
        assert in_a_pool(Arrivals(chat, [2, 0, 1])) == answers


def test_workers_that_share_a_queue_get_answers_in_recorded_order(chat):
    async def work(items, answers, client):
        for item in items:
            answers[item] = (await chat.create("same", client=client)).choices[0].message.content

    async def main():
        items, answers, client = iter(range(9)), {}, chat.new_client(openai.AsyncOpenAI)
        await client.get("/files", cast_to=object)  # the SDK's first call waits for a thread
        await asyncio.gather(*(work(items, answers, client) for _ in SAMPLES))
        return answers

    with chat.record():
        answers = asyncio.run(main())
    with chat.replay():
        assert asyncio.run(main()) == answers


def test_callers_that_took_turns_get_answers_in_recorded_order(chat):
    def in_turn(first):
        with ThreadPoolExecutor(1) as pool:
            answers = [pool.submit(lambda n: n < 0 or chat.ask(), n).result() for n in range(first, 3)]
        return answers[-3:]

    chat.answer_with("A", "B", "C")
    with chat.record():
        in_turn(0)
    with chat.replay():
        assert in_turn(-1) == ["A", "B", "C"]


def test_with_other_callers_or_strict_order_the_first_to_ask_gets_the_first_answer(chat):
    with chat.record():
        in_a_pool(Arrivals(chat, [1, 2, 0]))
    with chat.replay():
        assert in_threads(Arrivals(chat, [0, 1, 2])) == ["0", "1", "2"]
    with chat.replay(strict_order=True):
        assert in_a_pool(Arrivals(chat, [0, 1, 2])) == ["0", "1", "2"]
