import asyncio
import os
import time
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest

import spanreel
from tests.support.systems import posix_only


@pytest.fixture
def zone(monkeypatch):
    def move(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield move
    monkeypatch.undo()
    time.tzset()


@posix_only
def test_replay_starts_at_the_recordings_time_and_in_its_zone(chat, zone):
    def agent():
        return chat.ask(f"It is {datetime.now()}.")

    zone("Asia/Kolkata")
    with chat.record(freeze_time=True):
        recorded = agent()
    zone("America/New_York")
    assert "freeze_time=True" in chat.miss(agent)
    with chat.replay(freeze_time=True):
        assert agent() == recorded


@posix_only
@pytest.mark.parametrize(("second_zone", "offset_s"), [("Asia/Kolkata", 19800), ("UTC", 0)])
async def test_a_session_keeps_its_zone_when_an_earlier_one_ends(chat, zone, second_zone, offset_s):
    async def replay(name, turns):
        with spanreel.session(name, "replay", freeze_time=True):
            chat.ask()
            for _ in range(turns):
                await asyncio.sleep(0)
            return time.localtime().tm_gmtoff

    for name, place in (("first", "Asia/Kolkata"), ("second", second_zone)):
        zone(place)
        spanreel.session(name, "record")(chat.ask)()
    zone("America/Lima")
    assert (await asyncio.gather(replay("first", 1), replay("second", 3)))[1] == offset_s
    assert (os.environ["TZ"], time.localtime().tm_gmtoff) == ("America/Lima", -18000)


def test_a_recording_made_without_freezing_gives_its_date(chat):
    with chat.record() as run:
        chat.ask()
    with spanreel.freeze_time("2031-01-01"), chat.replay(freeze_time=True):
        chat.ask()
        assert time.time_ns() // 1000 == run.spans[0].start_ns // 1000


async def test_sleeps_advance_a_given_time_and_spans_keep_the_true_one(chat):
    start = datetime(2020, 5, 6, 7, tzinfo=UTC)
    with chat.record(freeze_time="2020-05-06 07:00:00 UTC") as run:
        time.sleep(3600)
        await asyncio.sleep(3600)
        chat.ask()
        assert datetime.now(UTC) == start + timedelta(hours=2)
    session, call = run.spans
    assert call.start_ns > 1.7e18 and 0 < call.duration_ms < session.duration_ms < 3_600_000


@posix_only
def test_replay_has_the_name_of_the_recordings_zone(chat, zone):
    for place, session in (("Europe/London", chat.record), ("UTC", chat.replay)):
        zone(place)
        with session(freeze_time=True):
            chat.ask(f"It is {datetime.now().astimezone():%H:%M %Z}.")
    assert time.tzname[0] == "UTC"


async def test_replayed_tools_move_the_clocks_as_their_sleeps_did(chat):
    @spanreel.tool
    async def wait(seconds):
        await asyncio.sleep(seconds)

    for session in (chat.record, chat.replay):
        with session(freeze_time=True):
            started = datetime.now(), time.monotonic()
            await asyncio.gather(wait(3000), wait(1000))
            await wait(600)
            assert datetime.now() - started[0] == timedelta(hours=1)
            assert time.monotonic() - started[1] >= 3600


def test_a_replayed_tool_does_not_make_up_for_a_sleep_that_the_program_has_lost(chat):
    wait = spanreel.tool(name="wait")(lambda: time.sleep(2))
    for session, pause in ((chat.record, 60), (chat.replay, 0)):
        with session(freeze_time=True):
            started = datetime.now()
            wait()
            time.sleep(pause)
            wait()
            assert datetime.now() - started == timedelta(seconds=4 + pause)


def test_a_sleep_after_a_failure_is_kept_if_asked_for(chat, monkeypatch):
    @spanreel.tool
    def look_up():
        raise KeyError("missing")

    def run(session):
        with session, pytest.raises(KeyError):
            try:
                look_up()
            finally:
                time.sleep(0.01)

    run(chat.record())
    monkeypatch.setattr("spanreel_replayer.sleeping.real_sleep", (slept := []).append)
    run(chat.replay())
    run(chat.replay(skip_sleep=False))
    assert slept == [0, 0.01]
    assert "simulate_latency=True" in chat.miss(lambda: [run(nullcontext()) for _ in range(2)])
