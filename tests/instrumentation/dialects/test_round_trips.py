"""What is written reads back the same."""

import json
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanreel_instrumentation.dialects import find_dialect
from spanreel_instrumentation.dialects.conversion import losses
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.model import Prompt, Usage, reply_of, text_part, tool_call_part
from tests.instrumentation.dialects.helpers import BASE_URL, WRITERS

pytestmark = pytest.mark.parametrize("dialect", WRITERS, ids=lambda dialect: dialect.name)
modest = settings(
    max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

awkward = st.sampled_from(["data: [DONE]\n\n", "a\u2028b\r\n", " é 😀 ", '"}]', "\0"])
texts = st.text(min_size=1, max_size=12) | awkward
names = st.sampled_from(["weather", "get_time", "a"])
objects = st.dictionaries(names, st.none() | st.integers() | texts | st.lists(st.booleans(), max_size=2))
counts = st.integers(0, 1000)
SCHEMA = {"type": "object", "properties": {"home_city": {"type": "string"}}}
AFTER_THE_END = (b"event: message_stop", b"event: done")
IMAGE = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "iVBOR+/="}


@st.composite
def assistant_parts(draw, turn=0):
    calls = draw(st.lists(st.tuples(names, objects), max_size=2))
    said = draw(st.lists(texts, min_size=0 if calls else 1, max_size=1))
    return [*map(text_part, said), *(tool_call_part(*call, f"c{turn}_{i}") for i, call in enumerate(calls))]


@st.composite
def prompts(draw, name):
    """Prompts within what the dialect can carry."""
    prompt = Prompt("some-model", stream=draw(st.booleans()))
    system = [text_part(text) for text in draw(st.lists(texts, max_size=1))]
    if name not in ("openai_chat", "ollama_chat"):
        prompt.system = system
    elif system:
        prompt.messages.append({"role": "system", "parts": system})
    for turn in range(draw(st.integers(1, 3))):
        image = {**IMAGE, "mime_type": None} if name == "ollama_chat" else IMAGE
        asked = [text_part(draw(texts)), *[image] * draw(st.integers(0, 1))]
        said = draw(assistant_parts(turn))
        prompt.messages += [{"role": "user", "parts": asked}, {"role": "assistant", "parts": said}]
        for call in (part for part in said if part["type"] == "tool_call"):
            result = {"type": "tool_call_response", "id": call["id"], "response": draw(texts)}
            if name in ("gemini", "gemini_interactions", "ollama_chat"):
                result["name"] = call["name"]
            prompt.messages.append({"role": "tool", "parts": [result]})
    prompt.tools = [
        {"type": "function", "name": tool, "description": draw(texts), "parameters": SCHEMA}
        for tool in draw(st.lists(names, unique=True))
    ]
    named = {"name": "answer"} if name.startswith("openai") else {}
    optional = {
        "temperature": st.floats(0, 1),
        "top_p": st.floats(0, 1),
        "response_format": st.just({"type": "json", "schema": SCHEMA, **named}),
    }
    if name != "ollama_chat":
        optional["tool_choice"] = st.sampled_from(["auto", "none", "required", {"name": "weather"}])
    if name != "openai_responses":
        optional["stop_sequences"] = st.lists(texts, min_size=1, max_size=2)
    if name not in ("openai_responses", "gemini_interactions"):
        optional["top_k"] = counts
    prompt.parameters = draw(st.fixed_dictionaries({"max_tokens": counts}, optional=optional))
    return prompt


@st.composite
def replies(draw, name):
    thoughts = [{"type": "reasoning", "content": text} for text in draw(st.lists(texts, max_size=1))]
    reply = reply_of(
        *thoughts, *draw(assistant_parts()), finish_reason=draw(st.sampled_from([None, "length"]))
    )
    usage = Usage(draw(counts) + 2000, draw(counts) + 1000)
    if name != "ollama_chat":
        reply.id = "reply-1"
        usage.cache_read_tokens, usage.reasoning_tokens = draw(st.none() | counts), draw(st.none() | counts)
        usage.cache_write_tokens = None if name.startswith("gemini") else draw(st.none() | counts)
    return replace(reply, model="some-model-1", usage=draw(st.sampled_from([usage, Usage()])))


@modest
@given(data=st.data())
def test_requests(dialect, data):
    prompt = data.draw(prompts(dialect.name))
    request = dialect.write_request(prompt, BASE_URL)
    assert find_dialect(request.method, request.url, request.body) is dialect
    read = dialect.read_request(request.url, json.loads(request.body))
    read.extra.pop("stream_options", None)
    assert read == prompt
    assert losses(prompt, dialect) == []


@modest
@given(data=st.data(), stream=st.booleans())
def test_replies_however_the_bytes_are_cut(dialect, data, stream):
    reply = data.draw(replies(dialect.name))
    written = dialect.write_response(reply, dialect.write_request(Prompt("m", stream=stream), BASE_URL))
    body = written.body
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=6)))
    recut = Response(200, [], [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)])
    read = dialect.read_response(recut)
    assert replace(read, finish_reasons=[]) == reply
    assert len(read.finish_reasons) == 1
    if stream:
        assert dialect.stream_ended(recut)
        said = [chunk for chunk in written.chunks if not chunk.startswith(AFTER_THE_END)]
        assert dialect.stream_ended(Response(200, [], said))
        assert not dialect.stream_ended(Response(200, [], said[:-1]))


def test_a_stream_that_has_ended_stays_so_as_more_bytes_come(dialect):
    request = dialect.write_request(Prompt("m", stream=True), BASE_URL)
    body = dialect.write_response(reply_of(text_part("Hi")), request).body
    ended = [dialect.stream_ended(Response(200, [], [body[:end]])) for end in range(1, len(body) + 1)]
    assert ended == sorted(ended)
    assert (ended[0], ended[-1]) == (False, True)


def test_a_stream_torn_at_any_byte_gives_the_text_so_far(dialect):
    text = "é 😀 end"
    request = dialect.write_request(Prompt("m", stream=True), BASE_URL)
    body = dialect.write_response(reply_of(text_part(text)), request).body
    seen = {dialect.read_response(Response(200, [], [body[:end]])).text for end in range(len(body))}
    assert seen == {None, "é", "é 😀", text}


@pytest.mark.parametrize("stream", [False, True])
def test_refusals(dialect, stream):
    refusal = reply_of({"type": "refusal", "content": "I can't help."}, finish_reason="content_filter")
    request = dialect.write_request(Prompt("m", stream=stream), BASE_URL)
    read = dialect.read_response(dialect.write_response(refusal, request))
    if dialect.name == "ollama_chat":
        assert read.text == "I can't help."
    else:
        assert read.messages == refusal.messages


@pytest.mark.parametrize("stream", [False, True])
def test_broken_arguments_stay_broken(dialect, stream):
    request = dialect.write_request(Prompt("m", stream=stream), BASE_URL)
    written = dialect.write_response(reply_of(tool_call_part("weather", '{"city": "Os')), request)
    [call] = dialect.read_response(written).tool_calls
    assert call["arguments"] == '{"city": "Os'
    assert call["id"]
