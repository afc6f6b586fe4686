import asyncio
import os
import time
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
