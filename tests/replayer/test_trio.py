"""The async SDKs also run on trio, where replay has no asyncio loop to wait in."""

from dataclasses import replace

import trio

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.dialects.framing import sse_response
from tests.instrumentation.sdks import MESSAGES, openai_client

STREAM = sse_response({"choices": [{"index": 0, "delta": {"content": word}}]} for word in "abc")


@spanreel.tool
async def double(number):
    await trio.sleep(0.001)
    return 2 * number


@spanreel.tool
async def count_to(last):
    for number in range(last):
        yield number + 1


async def words(url, cancel_after=None):
    seen = []
    async with openai_client(url, is_async=True) as client:
        with trio.CancelScope() as scope:
            async for chunk in await client.chat.completions.create(
                model="m", messages=MESSAGES, stream=True
            ):
                seen.append(chunk.choices[0].delta.content)
                if len(seen) == cancel_after:
                    scope.relative_deadline = 0.05
    return "".join(seen)


def test_replay_at_the_recorded_pace():
    async def application():
        return await words(provider.url), await double(2), [number async for number in count_to(2)]

    with ScriptedProvider([replace(STREAM, chunk_times_ms=[1, 5, 10])]) as provider:
        for mode in ("record", "replay"):
            with spanreel.session("r", mode, simulate_latency=True):
                assert trio.run(application) == ("abc", 4, [1, 2])


def test_a_stream_that_was_cancelled_is_cancelled_again():
    with ScriptedProvider([replace(STREAM, chunk_times_ms=[0, 0, 60_000])]) as provider:
        for mode in ("record", "replay"):
            with spanreel.session("r", mode):
                assert trio.run(words, provider.url, 2) == "ab"
