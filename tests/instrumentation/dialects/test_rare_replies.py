"""Ways of streaming and counting that the real traffic has too few of."""

import json

import pytest

from tests.instrumentation.dialects.helpers import reply_in, sse


def piece(index=None, id=None, name=None, arguments=None):
    return {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}


def custom(**fields):
    return {"tool_calls": [{"index": 0, "custom": fields}]}


BOTH = [("1", "a", {"x": 1}), ("2", "b", {"y": 2})]
STREAMS = {
    "interleaved": (
        [
            piece(0, "1", "a", '{"x"'),
            piece(1, "2", "b", '{"y"'),
            piece(0, arguments=":1}"),
            piece(1, arguments=":2}"),
        ],
        BOTH,
    ),
    "one index for all": ([piece(0, "1", "a", '{"x":1}'), piece(0, "2", "b", '{"y":2}')], BOTH),
    "the id and the name come late": ([piece(0, arguments='{"x"'), piece(0, "1", "a", ":1}")], BOTH[:1]),
    "the name is repeated": ([piece(0, "1", "a", '{"x"'), piece(0, None, "a", ":1}")], BOTH[:1]),
    "the id is repeated, with no index": (
        [piece(None, "1", "a", '{"x"'), piece(None, "1", "a", ":1}")],
        BOTH[:1],
    ),
    "no index and no id": (
        [piece(name="a", arguments="{}"), piece(name="a", arguments="{}")],
        [(None, "a", {})] * 2,
    ),
    "a custom tool": ([custom(name="sql", input="[1"), custom(input="]")], [(None, "sql", "[1]")]),
    "the older function_call": (
        [{"function_call": {"name": "a", "arguments": '{"x"'}}, {"function_call": {"arguments": ":1}"}}],
        [(None, "a", {"x": 1})],
    ),
}


@pytest.mark.parametrize(("deltas", "calls"), STREAMS.values(), ids=STREAMS)
def test_streamed_tool_calls_are_put_together(deltas, calls):
    reply = reply_in("openai_chat", sse(*({"choices": [{"delta": delta}]} for delta in deltas)))
    assert [(call["id"], call["name"], call["arguments"]) for call in reply.tool_calls] == calls


def test_a_custom_tools_input_stays_text():
    item = {"type": "custom_tool_call", "call_id": "1", "name": "sql", "input": "[1]"}
    [call] = reply_in("openai_responses", {"status": "completed", "output": [item]}).tool_calls
    assert call["arguments"] == "[1]"


def test_geminis_candidates_stay_apart_and_a_chunk_need_not_repeat_the_model():
    def chunk(index, text, **fields):
        return {"candidates": [{"index": index, "content": {"parts": [{"text": text}]}}], **fields}

    reply = reply_in(
        "gemini", sse(chunk(0, "a", modelVersion="m", responseId="1"), chunk(1, "b"), chunk(0, "c"))
    )
    assert [choice["parts"][0]["content"] for choice in reply.messages] == ["ac", "b"]
    assert (reply.model, reply.id) == ("m", "1")


def test_a_converse_block_may_spell_out_the_kinds_that_it_is_not():
    block = {"text": None, "reasoningContent": None, "toolUse": {"name": "a", "input": {}}}
    [call] = reply_in("bedrock_converse", {"output": {"message": {"content": [block]}}}).tool_calls
    assert call["name"] == "a"


def test_counts_that_have_a_price_of_their_own():
    audio = {"prompt_tokens_details": {"audio_tokens": 3}, "completion_tokens_details": {"audio_tokens": 4}}
    counts = reply_in("openai_chat", {"choices": [], "usage": audio}).rare_counts
    assert (counts["audio_input"], counts["audio_output"]) == (3, 4)
    cached = [{"ttl": "1h", "inputTokens": 5}, {"ttl": "5m", "inputTokens": 6}]
    reply = reply_in("bedrock_converse", {"output": {}, "usage": {"cacheDetails": cached}})
    assert reply.rare_counts["cache_write_1h"] == 5


@pytest.mark.parametrize(("usage", "counted"), [({}, 7), ({"prompt_tokens": 0}, 0)])
def test_an_embeddings_total_is_its_input_where_that_has_no_count(usage, counted):
    reply = reply_in("openai_embeddings", {"data": [], "usage": {"total_tokens": 7, **usage}})
    assert reply.usage.input_tokens == counted


@pytest.mark.parametrize(
    ("dialect", "body", "error_type"),
    [
        ("openai_chat", sse({"choices": [], "x_groq": {"error": "over_capacity"}}), "over_capacity"),
        ("openai_chat", sse({"choices": [], "x_groq": {"error": None}}), None),
        ("openai_chat", sse({"choices": [{"delta": {}, "finish_reason": "error"}]}), "error"),
        ("cohere", {"message": {"content": []}, "finish_reason": "ERROR"}, "ERROR"),
        ("cohere", sse({"type": "message-end", "delta": {"finish_reason": "TIMEOUT"}}), "TIMEOUT"),
    ],
)
def test_a_generation_that_failed_in_a_200_reply_is_an_error(dialect, body, error_type):
    assert reply_in(dialect, body).error_type == error_type


def test_a_tier_in_the_usage_or_in_a_header():
    assert reply_in("openai_chat", {"choices": [], "usage": {"service_tier": "priority"}}).tier == "priority"
    header = "x-amzn-bedrock-service-tier", "flex"
    assert reply_in("bedrock_anthropic", {"content": []}, headers=[header]).tier == "flex"


def test_bedrocks_router_names_the_model_that_answered():
    router = {"invokedModelId": "arn:aws:bedrock:us-east-1:1:inference-profile/us.amazon.nova-lite-v1:0"}
    reply = reply_in("bedrock_converse", {"output": {}, "trace": {"promptRouter": router}})
    assert reply.model == "us.amazon.nova-lite-v1:0"


def test_structured_output_that_comes_parsed_is_the_replys_text():
    answer = {"type": "fruit", "name": "Äpfel"}
    reply = reply_in("openai_chat", {"choices": [{"message": {"content": answer}, "finish_reason": "stop"}]})
    assert json.loads(reply.text) == answer
