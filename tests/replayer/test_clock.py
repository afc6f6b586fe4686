import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from time import monotonic, sleep

import anyio
import pytest
import time_machine

from spanreel_instrumentation import timing
from spanreel_instrumentation.errors import SpanreelError
from spanreel_replayer import clock
from spanreel_replayer.clock import freeze_time, frozen_at, real_time, skip_sleep
from tests.support.systems import posix_only, run_on_uvloop

pytestmark = pytest.mark.timeout(30)
WHEN = "2001-11-07 10:00:00 UTC"
START = datetime(2001, 11, 7, 10, tzinfo=UTC)


def elapsed():
    return (datetime.now(UTC) - START).total_seconds()


@pytest.fixture(autouse=True)
def everything_is_restored():
    def patched():
        loop_time = asyncio.BaseEventLoop.time
        return time.sleep, time.monotonic, time.perf_counter, asyncio.sleep, sleep, monotonic, loop_time

    before = patched()
    yield
    assert patched() == before
    assert frozen_at() is None
    assert not time_machine.escape_hatch.is_travelling()


@pytest.mark.parametrize(
    "when",
    [
        *(WHEN, "2001-11-07T10:00Z", " 2001-11-07 10:00 utc ", "2001-11-07 11:00:00 +01:00"),
        *("2001-11-07 11:00 Europe/Paris", START, START.astimezone().replace(tzinfo=None)),
    ],
)
def test_the_clock_stands_still(when):
    with freeze_time(when):
        clock.real_sleep(0.001)
        assert datetime.now(UTC) == frozen_at() == START
        assert time.time() == START.timestamp()


@pytest.mark.parametrize("when", ["2001-11-07", date(2001, 11, 7)])
def test_a_date_is_local_midnight(when):
    with freeze_time(when):
        assert datetime.now() == datetime(2001, 11, 7)


@pytest.mark.parametrize("when", ["", "soon", "2001-13-01", "2001-11-07 10:00 Mars/Base", True])
def test_a_bad_time_is_named(when):
    with pytest.raises(SpanreelError, match=f"can't read {when!r}"):
        freeze_time(when)


async def test_decorates_and_nests():
    frozen = freeze_time(WHEN)

    @frozen
    def nested(depth):
        time.sleep(1)
        return nested(depth - 1) if depth else elapsed()

    @frozen
    async def later():
        return await asyncio.sleep(5, "result"), elapsed()

    assert nested(2) == 1
    assert await later() == ("result", 5)
    async with frozen:
        with freeze_time("1999-01-01"):
            assert date.today().year == 1999
        assert elapsed() == 0


@pytest.mark.parametrize("read", ["time.monotonic()", "time.perf_counter()", "time.time()", "monotonic()"])
@pytest.mark.parametrize("block", [skip_sleep, freeze_time])
def test_a_deadline_loop_ends(block, read):
    with block():
        deadline, turns = eval(read) + 3599, 0
        while eval(read) < deadline:
            sleep(60)
            turns += 1
    assert turns == 60


def test_sleep_can_stay_real():
    with freeze_time(WHEN, skip_sleep=False):
        start = time.perf_counter()
        time.sleep(0.02)
        assert time.perf_counter() - start >= 0.02
        assert elapsed() == 0


def test_other_threads_see_the_time_and_sleep_for_real():
    def other():
        start = timing.counter_ns()
        time.sleep(0.02)
        return timing.elapsed_ms(start) >= 20, elapsed()

    with freeze_time(WHEN), ThreadPoolExecutor() as pool:
        time.sleep(7)
        assert pool.submit(other).result() == (True, 7)


def test_waiting_for_a_process_moves_no_clock():
    with freeze_time(WHEN):
        subprocess.run([sys.executable, "-S", "-c", "pass"], timeout=20, check=True)
        assert elapsed() == 0


async def in_task_group(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work())


async def in_anyio_group(work):
    async with anyio.create_task_group() as group:
        group.start_soon(work)


async def awaited_later(work):
    task = asyncio.create_task(work())
    await asyncio.sleep(0)
    await task


async def in_as_completed(work):
    for each in asyncio.as_completed([work()]):
        await each


@pytest.mark.parametrize(
    "run",
    [
        *(in_task_group, in_anyio_group, awaited_later, in_as_completed),
        lambda work: asyncio.wait_for(asyncio.gather(work(), work()), 10),
        lambda work: asyncio.wait([asyncio.create_task(work())]),
        lambda work: asyncio.shield(work()),
    ],
)
@pytest.mark.parametrize("inside_the_loop", [True, False])
def test_awaited_tasks_are_covered(run, inside_the_loop):
    async def main():
        await run(lambda: anyio.sleep(3600))
        return elapsed()

    frozen = freeze_time(WHEN)
    result = asyncio.run(frozen(main)()) if inside_the_loop else frozen(lambda: asyncio.run(main()))()
    assert result == pytest.approx(3600, abs=5)


@posix_only
def test_so_are_those_of_a_uvloop_that_starts_inside_the_block():
    with freeze_time(WHEN):
        run_on_uvloop(asyncio.wait_for(in_task_group(lambda: asyncio.sleep(3600)), 10))
        assert elapsed() == 3600


async def test_concurrent_sleeps_overlap_in_order():
    woke = []

    async def sleeper(*naps):
        for nap in naps:
            await asyncio.sleep(nap)
            woke.append(elapsed())

    with freeze_time(WHEN):
        await asyncio.gather(sleeper(30), sleeper(10, 10, 20), sleeper(5))
    assert woke == [5, 10, 20, 30, 40]


async def test_background_tasks_and_timers_keep_real_time():
    ticks = []

    async def heartbeat():
        while True:
            await asyncio.sleep(20)
            ticks.append("tick")

    loop = asyncio.get_running_loop()
    timer = loop.call_later(20, ticks.append, "timer")
    with freeze_time(WHEN):
        async with asyncio.timeout(20), asyncio.TaskGroup() as group:
            tasks = [asyncio.create_task(heartbeat()), group.create_task(heartbeat())]
            tasks[0].add_done_callback(set(tasks).discard)
            await asyncio.sleep(3600)
            await clock.real_async_sleep(0.06)
            for task in tasks:
                task.cancel()
        assert elapsed() == 3600
        loop_time = loop.time()
    timer.cancel()
    assert ticks == []
    assert loop.time() >= loop_time


async def test_overlapping_tasks_have_their_own_clocks():
    async def run(year, naps):
        with freeze_time(f"{year}-01-01"):
            start = time.monotonic()
            for _ in range(naps):
                await asyncio.sleep(86400)
            return date.today(), round((time.monotonic() - start) / 86400)

    assert await asyncio.gather(run(2001, 1), run(2002, 5)) == [(date(2001, 1, 2), 1), (date(2002, 1, 6), 5)]


def test_overlapping_threads_have_their_own_clocks():
    together = threading.Barrier(4)

    def run(days):
        with freeze_time(WHEN):
            together.wait()
            time.sleep(days * 86400)
            together.wait()
            return datetime.now(UTC)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [START + timedelta(days) for days in range(4)]


def test_blocks_may_end_in_any_order():
    first, second = freeze_time("1999-01-01").__enter__(), freeze_time(WHEN).__enter__()
    first.__exit__()
    time.sleep(60)
    assert elapsed() == 60
    second.__exit__()


def test_spans_and_signing_see_real_time():
    before, start = time.time(), timing.counter_ns()
    with freeze_time(WHEN), ThreadPoolExecutor() as pool:
        time.sleep(3600)
        assert 0 <= timing.now_ns() / 1e9 - before < 30
        assert timing.elapsed_ms(start) < 30_000
        with real_time():
            assert 0 <= datetime.now(UTC).timestamp() - before < 30
            assert pool.submit(elapsed).result() == 3600


def test_skipping_keeps_the_users_own_time_travel():
    with time_machine.travel(START, tick=False), skip_sleep():
        time.sleep(5)
        assert elapsed() == 5


async def test_only_the_expected_backoff_is_skipped():
    async def slept():
        start = timing.counter_ns()
        await asyncio.sleep(0.02)
        return timing.elapsed_ms(start) > 15

    with clock.skip_backoff():
        clock.expect_backoff()
        assert await asyncio.create_task(slept())
        await anyio.sleep(0)
        await anyio.sleep(3600)
        assert await slept()
        clock.expect_backoff()
        clock.cancel_backoff()
        assert await slept()


def test_a_block_outlasts_a_loop_that_left_sleepers():
    async def race():
        racers = [asyncio.create_task(asyncio.sleep(100 + n)) for n in range(50)]
        await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)

    with freeze_time(WHEN):
        asyncio.run(race())
        asyncio.run(asyncio.sleep(3600))
        assert elapsed() == 3700
