"""The shortcut and large recordings give just what the plain way gives."""

import uuid
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import duckdb
import openai
import pytest

import spanreel
from spanreel.scripted import tool_call
from spanreel_exporter.tracefile import read_spans
from spanreel_replayer.shortcut import Shortcut
from spanreel_replayer.volatile import Volatile

FILE = Path(".spanreel/recordings/run.duckdb")


@pytest.fixture
def large(monkeypatch):
    """Any recording counts as large, in pages of three rows."""
    monkeypatch.setattr("spanreel_replayer.recorded._LARGE_FILE_BYTES", 0)
    monkeypatch.setattr("spanreel_replayer.matching._READ_AHEAD", 2)
    monkeypatch.setattr("spanreel_exporter.pages._PAGE_ROWS", 3)


@spanreel.tool
def weather(city):
    return f"Rain in {city}"


def record(chat, texts):
    with spanreel.session("run", "record"):
        return [chat.ask(text) for text in texts]


def comparable(run):
    places = {span.span_id: f"span {place}" for place, span in enumerate(run.spans)} | {
        run.spans[0].run_id: "run"
    }
    return [
        (
            *(span.name, span.kind, span.status, places.get(span.parent_span_id)),
            {name: places.get(str(value), value) for name, value in span.attributes.items()},
        )
        for span in run.spans[1:]
    ]


async def test_the_shortcut_leaves_the_same_spans(chat, monkeypatch):
    async_client = chat.new_client(openai.AsyncOpenAI)

    async def agent():
        with spanreel.agent("forecaster"), spanreel.step("look"):
            chat.create("Oslo?")
            weather("Oslo")
        streamed = [chunk.to_dict() for chunk in chat.create("Bergen?", stream=True)]
        return streamed, (await chat.create("Thanks", client=async_client)).to_dict()

    chat.answer_with(tool_call("weather", city="Oslo"), "Rain again.", "Welcome.")
    with chat.record():
        recorded = await agent()
    with monkeypatch.context() as patch, chat.replay() as quick:
        patch.setattr("spanreel_replayer.director.Director.plan", None)
        assert await agent() == recorded
    monkeypatch.setattr(Shortcut, "answer", lambda *_: None)
    with chat.replay() as plain:
        assert await agent() == recorded
    assert comparable(quick) == comparable(plain)
    assert quick.report.calls == plain.report.calls
    assert next(span for span in quick.spans if span.category == "tool").attributes["gen_ai.tool.call.id"]


def test_a_large_recording_is_read_as_needed_in_any_order(chat, large):
    for session, order in ((spanreel.session("run"), range(8)), (chat.replay(), [5, 0, 1, 2, 3, 7, 6, 4])):
        with session:
            answers = [(chat.ask(str(n)), weather(n)) for n in order]
        assert answers == [(f"echo: {n}", f"Rain in {n}") for n in order]


def test_identical_calls_on_different_pages_keep_their_order(chat, large):
    texts = ["again", "a", "b", "c", "again", "d", "e", "f", "again"]
    chat.answer_with(*"123456789")
    record(chat, texts)
    with chat.replay():
        assert [chat.ask(text) for text in [*"defabc", *["again"] * 3]] == [*"678234", *"159"]


@pytest.mark.parametrize(
    "change",
    [lambda: FILE.unlink(), lambda: FILE.write_bytes(b"x"), lambda: Path("new.duckdb").replace(FILE)],
)
@pytest.mark.parametrize("is_large", [True, False])
def test_a_recording_stays_as_it_was_when_opened(chat, request, change, is_large):
    if is_large:
        request.getfixturevalue("large")
    with spanreel.session("new.duckdb", "record"):
        chat.ask("other")
    answers = record(chat, "abcdefgh")
    stored = [span for span in read_spans(FILE) if span.category == "llm"]
    with chat.replay() as run:
        assert chat.ask("a") == answers[0]
        change()
        assert [chat.ask(text) for text in "bcdefgh"] == answers[1:]
    assert [call.recorded.span for call in run.calls] == stored


def test_misses_in_a_large_recording_read_as_in_a_small_one(chat, request):
    with spanreel.session("run", "record"):
        answers = [(chat.ask(f"Where is order {n}?"), weather(n)) for n in range(4)]

    def messages():
        actions = [lambda: chat.ask("Where is order 2 now?"), lambda: weather(9), lambda: weather(0)]
        return [chat.miss(action) for action in actions]

    small = messages()
    request.getfixturevalue("large")
    assert messages() == small
    assert ["changed" in message for message in small] == [True, True, False]
    assert f"{2 * len(answers) - 1} recorded calls were never asked for" in small[2]


@pytest.mark.parametrize("category", ["llm", "tool"])
def test_a_damaged_span_in_a_large_recording_fails_the_session(chat, large, category):
    with spanreel.session("run", "record"):
        chat.ask(), weather("Oslo")
    with duckdb.connect(FILE) as connection:
        connection.execute("UPDATE spans SET attributes = '[1]' WHERE category = ?", [category])
    failing = pytest.raises(spanreel.SpanreelError, match="damaged span")
    with failing, chat.replay(allow_unused=True), suppress(Exception):  # as an agent's loop would
        chat.ask(), weather("Oslo")


def test_a_call_that_was_served_is_not_compared_again(chat, monkeypatch):
    def poll():
        return [chat.ask(f"Is job {uuid.uuid4()} done?") for _ in range(30)]

    with chat.record():
        poll()
    compared = Mock(wraps=Volatile.pairs)
    monkeypatch.setattr(Volatile, "pairs", lambda *arguments: compared(*arguments))
    with chat.replay(volatile=["uuid"]):
        assert len(set(poll())) == 30
    assert compared.call_count == 30
