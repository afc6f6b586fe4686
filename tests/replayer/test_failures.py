"""Failures replay as they happened."""

import time
from dataclasses import replace

import openai
import pytest

import spanreel
from spanreel_instrumentation.dialects.framing import json_response, sse_response
from spanreel_instrumentation.exchange import Failure
from spanreel_replayer import sleeping
from tests.instrumentation import sdks

WORDS = sse_response({"choices": [{"index": 0, "delta": {"content": word}}]} for word in "abcd")


def words_of(stream, limit=None):
    words = []
    try:
        for chunk in stream:
            words.append(chunk.choices[0].delta.content)
            if len(words) == limit:
                stream.close()
                break
    except Exception as error:
        words.append(type(error))
    return words


def test_a_connection_error(chat):
    chat.provider.stop()
    for session in (chat.record(record_errors=True), chat.replay()):
        with session, pytest.raises(openai.APIConnectionError):
            chat.ask()


def test_a_timeout(chat):
    chat.answer_with(replace(json_response({}), chunk_times_ms=[60_000]))
    for session in (chat.record(record_errors=True), chat.replay()):
        with session, pytest.raises(openai.APITimeoutError):
            chat.ask(timeout=0.1)


def test_a_stream_that_was_cut_gives_the_chunks_before_the_cut(chat):
    chat.answer_with(replace(WORDS, chunks=WORDS.chunks[:2], failure=Failure("broken")))
    with chat.record(record_errors=True):
        recorded = words_of(chat.create(stream=True))
    with chat.replay():
        assert words_of(chat.create(stream=True)) == recorded
    assert recorded[:2] == ["a", "b"] and issubclass(recorded[2], Exception)


def test_an_abandoned_stream_replays_as_far_as_it_was_read(chat):
    chat.answer_with(replace(WORDS, chunk_times_ms=[0, 0, 60_000, 60_000]))
    for session in (chat.record(), chat.replay()):
        with session as run:
            assert words_of(chat.create(stream=True), limit=2) == ["a", "b"]
        assert [call.complete for call in run.calls] == [False]
    assert "read past the point" in chat.miss(lambda: words_of(chat.create(stream=True)))


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
async def test_a_rate_limit_and_its_retry_share_a_step_and_do_not_sleep(chat, kind, monkeypatch):
    limited = json_response({"error": {"message": "slow down"}}, 429)
    limited.headers.append(("retry-after-ms", "7"))
    chat.answer_with(limited, "done")
    client = chat.new_client(kind, max_retries=1)

    async def ask():
        reply = chat.create(client=client)
        return (await reply if kind is openai.AsyncOpenAI else reply).choices[0].message.content

    with chat.record() as run:
        await ask()
    # A wait that no test would sit through.
    monkeypatch.setattr(kind, "_calculate_retry_timeout", lambda *args, **kwargs: 3600)
    with chat.replay() as run:
        assert await ask() == "done"
    assert [(call.step, call.attempt, call.status_code) for call in run.calls] == [(0, 0, 429), (0, 1, 200)]
    assert time.sleep is sleeping.real_sleep


def test_simulate_latency_restores_each_chunks_time(chat):
    chat.answer_with(replace(WORDS, chunk_times_ms=[100, 100, 400, 400]))
    with chat.record() as run:
        words_of(chat.create(stream=True))
    times = run.calls[0].span.attributes["spanreel.response.chunk_times_ms"]
    with chat.replay(simulate_latency=True, skip_sleep=True):  # skipped sleeps still move the clock
        start = time.monotonic()
        arrivals = [(time.monotonic() - start) * 1000 for _ in chat.create(stream=True)]
    assert round(arrivals[0], 3) >= times[0] >= 100 and round(arrivals[3], 3) >= times[-1] >= 400


def test_an_outage_that_gemini_sends_as_bare_json_in_a_stream_is_not_saved(chat):
    stream = sse_response([{"candidates": [{"content": {"parts": [{"text": "a"}]}}]}])
    stream.chunks.append(b'{\n  "error": {"code": 503, "message": "Busy", "status": "UNAVAILABLE"}\n}\n')
    chat.answer_with(stream)
    client = sdks.gemini_client(chat.url)
    with (
        pytest.warns(spanreel.SpanreelWarning, match="UNAVAILABLE, so it was not saved"),
        chat.record(),
        pytest.raises(Exception, match="503 UNAVAILABLE"),
    ):
        list(client.models.generate_content_stream(model="m", contents="Hi"))
