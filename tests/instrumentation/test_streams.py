"""A stream's life, and what tracing must not change or lose, through the openai SDK."""

import asyncio
import gc
import json
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pydantic
import pytest
import requests
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dialects.framing import DONE, json_response, sse_response
from spanreel_instrumentation.exchange import Response
from tests.exporter.stores import run_python
from tests.instrumentation import sdks
from tests.instrumentation.sdks import MESSAGES, done, items, openai_client
from tests.instrumentation.test_sdks import plain_and_streamed, sync_and_async
from tests.support.recording import RECORDING, call_attributes, recorded_and_replayed

WORDS = ["é😀 ", *(f"w{number} " for number in range(1, 10))]
TEN = sse_response({"choices": [{"index": 0, "delta": {"content": word}}]} for word in WORDS)
TEN.chunks.append(DONE)
STALLS_AFTER_TWO = replace(TEN, chunk_times_ms=[0, 0, 60_000])
ASK = {"model": "m", "messages": MESSAGES}


async def read_two(stream, then=lambda: None):
    seen = []
    if hasattr(stream, "__aiter__"):
        async for chunk in stream:
            seen.append(chunk.choices[0].delta.content)
            if len(seen) == 2:
                then()
                break
    else:
        for chunk in stream:
            seen.append(chunk.choices[0].delta.content)
            if len(seen) == 2:
                then()
                break
    return seen


@sync_and_async
@pytest.mark.parametrize("way", ["break", "close", "exception", "drop"])
async def test_leaving_early_gives_one_incomplete_span(way, is_async):
    server = ScriptedProvider(lambda prompt: STALLS_AFTER_TWO)
    kept = []

    async def leave():
        stream = await done(openai_client(server.url, is_async).chat.completions.create(**ASK, stream=True))
        with suppress(ZeroDivisionError):
            await read_two(stream, lambda: way == "exception" and 1 / 0)
        if way == "close":
            await done(stream.close())
        if way != "drop":
            kept.append(stream)

    _, run = await recorded_and_replayed(server, leave)
    [call] = call_attributes(run)
    assert (call[attr.OUTPUT_TEXT], call[attr.COMPLETE]) == ("".join(WORDS[:2]), False)
    assert attr.ERROR_TYPE not in call


@sync_and_async
async def test_a_dropped_stream_ends_its_span_when_it_is_collected(is_async):
    with ScriptedProvider([STALLS_AFTER_TWO]) as server, spanreel.session(RECORDING) as run:
        api = openai_client(server.url, is_async).chat.completions
        await read_two(await done(api.create(**ASK, stream=True)))
        for _ in range(5):  # the loop closes one layer of async generators at a time
            if not run.calls:
                gc.collect()
                await asyncio.sleep(0.01)
        assert [call[attr.COMPLETE] for call in call_attributes(run)] == [False]


def test_a_stream_that_is_open_at_exit_reaches_the_store_and_the_host():
    program = """
        import openai, spanreel
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        spanreel.instrument(tracer_provider=(provider := TracerProvider()))
        for exporter in (DuckDBSpanExporter("traces.jsonl"), ConsoleSpanExporter()):
            provider.add_span_processor(BatchSpanProcessor(exporter))
        api = openai.OpenAI(base_url=sys.argv[1], api_key="dummy").chat.completions
        stream = api.create(model="m", messages=[], stream=True)
        next(stream), next(stream)
        if hasattr(os, "fork") and not os.fork():  # a child leaves its parent's calls alone
            sys.exit()
    """
    with ScriptedProvider([STALLS_AFTER_TWO]) as server:
        printed, _ = run_python(program, f"{server.url}/v1")
    [call] = [span.attributes for span in read_spans(Path("traces.jsonl"))]
    assert (call[attr.OUTPUT_TEXT], call[attr.COMPLETE]) == ("".join(WORDS[:2]), False)
    assert printed.count('"name": "chat m"') == 1


async def test_a_stream_that_is_never_read():
    server, kept = ScriptedProvider(lambda prompt: TEN), []
    _, run = await recorded_and_replayed(
        server, lambda: kept.append(openai_client(server.url).chat.completions.create(**ASK, stream=True))
    )
    assert run.sql(
        "select request_model, input_tokens, output_tokens, cost_usd, complete from llm_calls"
    ) == [("m", None, None, None, False)]


async def test_a_cancelled_call_is_cancelled_in_replay_too():
    server = ScriptedProvider(lambda prompt: STALLS_AFTER_TWO)

    async def give_up():
        stream = await openai_client(server.url, True).chat.completions.create(**ASK, stream=True)
        await anext(stream), await anext(stream)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.02)

    _, run = await recorded_and_replayed(server, give_up)
    assert [call[attr.COMPLETE] for call in call_attributes(run)] == [False]


@pytest.mark.parametrize("allow_hosts", [["default"], []], ids=["passed through", "recorded"])
def test_an_endless_event_stream_stays_open_beside_a_call(allow_hosts):
    endless = replace(sse_response([{"n": 1}, {"n": 2}]), chunk_times_ms=[0, 600_000])
    with ScriptedProvider(other=lambda request: endless) as server:
        with spanreel.session(RECORDING, allow_hosts=allow_hosts) as run:
            events = requests.get(server.url + "/events", stream=True).iter_lines()
            assert next(events) == b'data: {"n":1}'
            openai_client(server.url).chat.completions.create(**ASK)
        assert run.report.saved_to
    assert call_attributes(run)[-1][attr.OUTPUT_TEXT] == "echo: Weather?"


@sync_and_async
@plain_and_streamed
async def test_raw_responses(stream, is_async):
    server = ScriptedProvider()

    async def ask():
        api = openai_client(server.url, is_async).chat.completions
        raw = await done(api.with_raw_response.create(**ASK, stream=stream))
        parsed = await done(raw.parse())
        values = await items(parsed) if stream else [parsed]
        return type(raw), type(raw.http_response), dict(raw.headers), raw.status_code, type(parsed), values

    _, run = await recorded_and_replayed(server, ask)
    assert [call[attr.OUTPUT_TEXT] for call in call_attributes(run)] == ["echo: Weather?"]


@pytest.mark.parametrize(
    "odd",
    [
        json_response({"choices": "none", "usage": [1]}),
        json_response({"choices": [], "model": 5, "id": {"a": 1}, "usage": {"prompt_tokens": "many"}}),
        json_response({"choices": [{"message": {"content": "\ud83d"}}], "usage": {"prompt_tokens": 10**30}}),
        json_response([1, 2]),
        Response(200, [("content-type", "text/html")], [b"<h1>Sign in</h1>"]),
    ],
)
async def test_a_reply_of_an_unexpected_shape(odd):
    server = ScriptedProvider(lambda prompt: odd)
    _, run = await recorded_and_replayed(
        server, lambda: repr(openai_client(server.url).chat.completions.create(**ASK))
    )
    assert [call[attr.RESPONSE_BODY] for call in call_attributes(run)] == [odd.body.decode()]
    assert run.sql("select request_model, input_tokens from llm_calls") == [("m", None)]


class Forecast(pydantic.BaseModel):
    sky: str


async def test_the_helpers_of_both_apis():
    server = ScriptedProvider(lambda prompt: '{"sky": "clear"}')

    def ask():
        client = openai_client(server.url)
        chat, responses = client.chat.completions, client.responses
        chat.create(**ASK)
        responses.create(model="m", input="Weather?")
        parsed = [chat.parse(**ASK, response_format=Forecast).choices[0].message.parsed]
        parsed.append(responses.parse(model="m", input="Weather?", text_format=Forecast).output_parsed)
        with chat.stream(**ASK, response_format=Forecast) as events:
            parsed.append(events.get_final_completion().choices[0].message.parsed)
        with responses.stream(model="m", input="Weather?", text_format=Forecast) as events:
            parsed.append(events.get_final_response().output_parsed)
        return parsed

    parsed, run = await recorded_and_replayed(server, ask)
    assert parsed == [Forecast(sky="clear")] * 4
    assert [call[attr.COMPLETE] for call in call_attributes(run)] == [True] * 6


async def test_the_stored_request_is_what_the_server_received():
    server = ScriptedProvider()
    given_items = [
        {"role": "user", "content": "Weather in Zürich?"},
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city": "Zürich"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Clear"},
    ]
    _, run = await recorded_and_replayed(
        server, lambda: openai_client(server.url).responses.create(model="m", input=given_items).output_text
    )
    [call] = call_attributes(run)
    assert call[attr.REQUEST_BODY].encode() == server.requests[1].body == server.requests[0].body
    kinds = [part["type"] for message in json.loads(call[attr.INPUT_MESSAGES]) for part in message["parts"]]
    assert kinds == ["text", "tool_call", "tool_call_response"]


async def test_a_stream_that_asks_for_no_usage_is_sent_unchanged():
    server = ScriptedProvider()
    _, run = await recorded_and_replayed(
        server, lambda: list(openai_client(server.url).chat.completions.create(**ASK, stream=True))
    )
    assert server.requests[1].body == server.requests[0].body
    assert not {attr.INPUT_TOKENS, attr.OUTPUT_TOKENS} & set(call_attributes(run)[0])


@settings(
    max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    cuts=st.sets(st.integers(1, len(TEN.body) - 1), max_size=30),
    ending=st.sampled_from([b"\n", b"\r\n", b"\r"]),
)
def test_chunks_replay_as_they_were_cut(cuts, ending):
    body = TEN.body.replace(b"\n", ending)
    bounds = [0, *sorted(cuts), len(body)]
    chunks = [body[start:end] for start, end in pairwise(bounds)]
    api = sdks.in_memory_openai("http://model.test", reply=replace(TEN, chunks=chunks)).chat.completions
    for mode in ("record", "replay"):
        with (
            spanreel.session(RECORDING, mode) as run,
            api.with_streaming_response.create(**ASK, stream=True) as reply,
        ):
            assert list(reply.iter_bytes()) == chunks
        assert [call[attr.OUTPUT_TEXT] for call in call_attributes(run)] == ["".join(WORDS)]


def test_what_a_killed_session_left_is_read_like_any_recording():
    api = sdks.in_memory_openai("http://model.test").chat.completions
    with spanreel.session(RECORDING) as run:
        api.create(**ASK)
        list(api.create(**ASK, stream=True))
        [spool] = Path(".spanreel/unsaved").glob("*/*.spool")
        left = Path(shutil.copytree(spool.parent, "left"))
    assert read_spans(left / spool.name) == run.spans[1:]
    with spanreel.connect(left) as traces:
        rows = traces.sql("select streamed, tool_names from llm_calls order by step").fetchall()
    assert rows == [(False, ["weather"]), (True, ["weather"])]
