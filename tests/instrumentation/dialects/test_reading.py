"""Small cases for each dialect, and shapes that are rare in real traffic."""

import base64
import json

import pytest

from spanreel_instrumentation.dialects import DIALECTS, find_dialect
from spanreel_instrumentation.dialects.framing import events_of
from spanreel_instrumentation.model import Usage, text_part, tool_call_part
from tests.instrumentation.dialects.helpers import BASE_URL, aws_event, prompt_at, reply_in, sse

HI = [{"role": "user", "content": "hi"}]
CHAT = {"model": "m", "messages": HI}
CLAUDE = {"anthropic_version": "1", "max_tokens": 5, "messages": HI}
CONTENT = {"parts": [{"text": "hi"}]}


@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        ("/gateway/v1/chat/completions?x=1", CHAT, "openai_chat"),
        ("/openai/deployments/m/chat/completions?api-version=1", {"messages": HI}, "openai_chat"),
        ("/v1/responses", {"model": "m", "input": "hi"}, "openai_responses"),
        ("/v1/completions", {"model": "m", "prompt": "hi"}, "openai_completions"),
        ("/v1/messages?beta=true", {**CHAT, "max_tokens": 5}, "anthropic"),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/m:streamRawPredict", CLAUDE, "anthropic"),
        ("/v1beta/models/m:generateContent?key=k", {"contents": [CONTENT]}, "gemini"),
        ("/api/chat", CHAT, "ollama_chat"),
        ("/api/generate", {"model": "m", "prompt": "hi"}, "ollama_generate"),
        ("/v2/chat", CHAT, "cohere"),
        (
            "/model/m/converse",
            {"messages": [{"role": "user", "content": [{"text": "hi"}]}]},
            "bedrock_converse",
        ),
        ("/model/m/invoke-with-response-stream", CLAUDE, "bedrock_anthropic"),
        ("/api/v1/embeddings", {"model": "m", "input": ["hi"]}, "openai_embeddings"),
        ("/api/embed", {"model": "m", "input": "hi"}, "ollama_embeddings"),
        ("/v2/embed", {"model": "m", "texts": ["hi"]}, "cohere_embeddings"),
        ("/model/m-embed%3A0/invoke", {"inputText": "hi"}, "bedrock_embeddings"),
        (
            "/v1beta/models/m-embedding:batchEmbedContents",
            {"requests": [{"content": CONTENT}]},
            "gemini_embeddings",
        ),
        ("/v1/models/m-embedding:predict", {"instances": [{"content": "hi"}]}, "gemini_embeddings"),
    ],
)
def test_each_api_is_found_and_read(path, body, name):
    assert find_dialect("POST", BASE_URL + path, json.dumps(body).encode()).name == name
    assert find_dialect("GET", BASE_URL + path, json.dumps(body).encode()) is None
    prompt = prompt_at(path, body)
    assert prompt.model in ("m", "m-embed:0", "m-embedding")
    assert prompt.messages == [{"role": "user", "parts": [text_part("hi")]}]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"messages": HI}),
        ("/v1/messages", {"to": "sam", "text": 'the "model" has "messages" and "max_tokens"'}),
        ("/surveys/1/responses", {"input": "yes"}),
        ("/v1/messages/count_tokens", {**CHAT, "max_tokens": 5}),
        ("/v1/publishers/anthropic/models/count-tokens:rawPredict", CLAUDE),
        ("/v1/models/imagen:predict", {"instances": []}),
        ("/model/amazon.titan-text/invoke", {"inputText": "hi"}),
        ("/search?next=/v1/chat/completions", CHAT),
    ],
)
def test_lookalikes_have_no_dialect(path, body):
    assert find_dialect("POST", BASE_URL + path, json.dumps(body).encode()) is None


def chat_with_call(content, arguments, **fields):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
    messages = [{"role": "user", "content": content}, {"role": "assistant", "tool_calls": [call]}]
    return prompt_at("/chat/completions", {"model": "m", "messages": messages, **fields})


def test_respellings_read_equal():
    assert chat_with_call(
        "hi", '{"a": 1}', max_tokens=5, stop="x", user=None, stream=False
    ) == chat_with_call([{"type": "text", "text": "hi"}], '{"a":1}', max_completion_tokens=5, stop=["x"])


def test_arguments_that_are_not_a_json_value_stay_text():
    for arguments in ('{"a": NaN}', '"quoted"', "{"):
        assert chat_with_call("hi", arguments).messages[1]["parts"][0]["arguments"] == arguments


def test_unknown_parts_and_fields_are_kept():
    prompt = chat_with_call([{"type": "hologram", "depth": 3}, {"type": "blob"}], "{}", verbosity="low")
    assert prompt.messages[0]["parts"] == [
        {"type": "hologram", "depth": 3},
        {"type": "unknown", "value": {"type": "blob"}},
    ]
    assert prompt.extra == {"verbosity": "low"}


def test_gemini_spellings_and_numbered_enums_read_equal():
    def read(tools, **body):
        return prompt_at("/models/m:generateContent", {"contents": [CONTENT], "tools": tools, **body})

    numbered = {"type_": 6, "properties": {"home_city": {"type": 1, "max_length": "3"}}}
    named = {"type": "object", "properties": {"home_city": {"type": "string", "maxLength": 3}}}
    assert read(
        {"function_declarations": [{"name": "f", "parameters": numbered}]},
        generation_config={"top_k": 2, "thinking_config": {"thinking_budget": 0}},
        tool_config={"function_calling_config": {"mode": 2}},
    ) == read(
        [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": named}]}],
        generationConfig={"topK": 2, "thinkingConfig": {"thinkingBudget": 0}},
        toolConfig={"functionCallingConfig": {"mode": "ANY"}},
    )


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


def test_server_sent_events_in_all_their_forms():
    body = (
        b'\xef\xbb\xbf: ping\r\n\r\nid: 1\r\ndata:{"choices":\r\ndata: [{"delta":{"content":"a"}}]}\r\n\r\n'
    )
    assert reply_in("openai_chat", body + b"data: keep-alive\n\n" + sse(delta(content="b"))).text == "ab"


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_streamed_calls_are_told_apart_by_id_where_indexes_fail(index):
    pieces = [
        {"id": "1", "function": {"name": "f", "arguments": '{"a"'}},
        {"function": {"arguments": ":1}"}},
        {"id": "2", "function": {"name": "f", "arguments": "{}"}},
    ]
    body = sse(delta(content="ok"), *(delta(tool_calls=[piece | index]) for piece in pieces))
    assert reply_in("openai_chat", body).tool_calls == [
        tool_call_part("f", {"a": 1}, "1"),
        tool_call_part("f", {}, "2"),
    ]


@pytest.mark.parametrize(
    ("name", "body", "status", "code"),
    [
        (
            "openai_chat",
            {"error": {"code": 500, "type": "server_error", "message": "No"}},
            500,
            "server_error",
        ),
        ("openai_chat", {"code": "invalid-argument", "error": "No"}, 400, "invalid-argument"),
        ("openai_chat", {"detail": "No"}, 401, "401"),
        ("openai_chat", b"No", 502, "502"),
        ("openai_chat", sse(delta(content="a"), {"error": {"code": 429, "message": "No"}}), 200, "429"),
        ("openai_responses", sse({"type": "error", "code": "busy", "message": "No"}), 200, "busy"),
        (
            "openai_responses",
            sse({"type": "response.failed", "response": {"error": {"code": "busy", "message": "No"}}}),
            200,
            "busy",
        ),
        ("anthropic", sse({"type": "error", "error": {"type": "busy", "message": "No"}}), 200, "busy"),
        ("gemini", [{"error": {"code": 503, "status": "UNAVAILABLE", "message": "No"}}], 503, "UNAVAILABLE"),
        ("ollama_chat", b'{"message":{"content":"a"}}\n{"error":"No"}\n', 200, "error"),
        (
            "cohere",
            sse({"type": "message-end", "delta": {"finish_reason": "ERROR", "error": "No"}}),
            200,
            "ERROR",
        ),
    ],
)
def test_errors(name, body, status, code):
    reply = reply_in(name, body, status)
    assert (reply.error_type, reply.error_message) == (code, "No")


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize("body", [b"", b"<html>", b'{"choices": [{"mess', b"[1]", b'{"ok": true}'])
def test_a_foreign_body_reads_as_nothing_known(name, body):
    reply = reply_in(name, body)
    assert (reply.parts, reply.usage, reply.finish_reasons) == ([], Usage(), [])


def test_a_blocked_gemini_prompt_is_a_refusal():
    [choice] = reply_in("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}).messages
    assert (choice["finish_reason"], choice["parts"][0]["type"]) == ("content_filter", "refusal")


def test_a_gemini_call_whose_arguments_are_streamed_is_one_call():
    piece = {"jsonPath": "$.city", "stringValue": "Oslo"}
    calls = [{"name": "f", "willContinue": True}, {"partialArgs": [piece], "willContinue": True}, {}]
    events = [{"candidates": [{"content": {"parts": [{"functionCall": call}]}}]} for call in calls]
    [call] = reply_in("gemini", sse(*events)).parts
    assert (call["name"], call["partialArgs"]) == ("f", [piece])


def test_a_cohere_stream():
    call = {"id": "c", "function": {"name": "f", "arguments": ""}}
    reply = reply_in(
        "cohere",
        sse(
            {"type": "content-delta", "delta": {"message": {"content": {"text": "a"}}}},
            {"type": "tool-call-start", "delta": {"message": {"tool_calls": call}}},
            {
                "type": "tool-call-delta",
                "delta": {"message": {"tool_calls": {"function": {"arguments": "{}"}}}},
            },
            {
                "type": "message-end",
                "delta": {"finish_reason": "TOOL_CALL", "usage": {"tokens": {"input_tokens": 3.0}}},
            },
        ),
    )
    assert (reply.parts, reply.usage) == ([text_part("a"), tool_call_part("f", {}, "c")], Usage(3))
    assert reply.messages[0]["finish_reason"] == "tool_call"


def test_a_converse_stream():
    deltas = [{"reasoningContent": {"text": "h"}}, {"reasoningContent": {"text": "m", "signature": "s"}}]
    body = b"".join(
        aws_event("contentBlockDelta", {"contentBlockIndex": 0, "delta": each}) for each in deltas
    )
    body += aws_event("contentBlockDelta", {"contentBlockIndex": 1, "delta": {"text": "a"}})
    whole = reply_in(
        "bedrock_converse",
        body + aws_event("metadata", {"usage": {"inputTokens": 1, "cacheReadInputTokens": 9}}),
    )
    assert whole.parts == [{"type": "reasoning", "content": "hm", "signature": "s"}, text_part("a")]
    assert whole.usage == Usage(10, cache_read_tokens=9)
    assert reply_in("bedrock_converse", body[:-3]).parts == whole.parts[:1]
    failure = aws_event("throttlingException", {"message": "No"}, b":exception-type")
    assert reply_in("bedrock_converse", body + failure).error_type == "throttlingException"


@pytest.mark.parametrize("odd", [7, {"bytes": "a"}, {"bytes": None}, {"bytes": "bm8="}])
def test_an_odd_aws_event_costs_only_itself(odd):
    said = aws_event("contentBlockDelta", {"delta": {"text": "a"}})
    assert reply_in("bedrock_converse", said + aws_event("chunk", odd) + said).text == "aa"


@pytest.mark.parametrize("body", [b'\0\0\0\0\0\0\0\0e"\xdfi', b"[" * 5000], ids=["empty message", "deep"])
def test_a_body_that_only_starts_like_a_stream_has_no_events(body):
    assert events_of(body) == []


def test_anthropic_inside_bedrock():
    event = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "a"}}
    body = aws_event("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})
    assert reply_in("bedrock_anthropic", body).text == "a"
    headers = [("x-amzn-errortype", "ValidationException:more")]
    assert reply_in("bedrock_anthropic", {"message": "No"}, 400, headers).error_type == "ValidationException"


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("openai_completions", {"choices": [{"text": "a"}], "usage": {"prompt_tokens": 4}}),
        ("ollama_generate", {"response": "a", "done": True, "prompt_eval_count": 4}),
        ("openai_embeddings", {"data": [], "usage": {"prompt_tokens": 4}}),
        ("ollama_embeddings", {"prompt_eval_count": 4}),
        ("cohere_embeddings", {"meta": {"billed_units": {"input_tokens": 4}}}),
        ("bedrock_embeddings", {"inputTextTokenCount": 4}),
        ("gemini_embeddings", {"predictions": [{"embeddings": {"statistics": {"token_count": 2}}}] * 2}),
    ],
)
def test_completions_and_embeddings(name, body):
    reply = reply_in(name, body)
    assert (reply.usage, reply.text) == (Usage(4), None if name.endswith("embeddings") else "a")


def test_a_stream_that_falls_back_is_the_second_models_and_drops_what_was_cut():
    def block(content, *deltas, **ending):
        yield {"type": "content_block_start", "index": 0, "content_block": content}
        yield from ({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": 0, **ending}

    call = {"type": "tool_use", "id": "1", "name": "refund", "input": {}}
    fallback = {"type": "fallback", "from": {"model": "first"}, "to": {"model": "second"}}
    reply = reply_in(
        "anthropic",
        sse(
            {"type": "message_start", "message": {"model": "first", "content": []}},
            *block(call, {"type": "input_json_delta", "partial_json": '{"or'}, incomplete=True),
            *block(fallback, incomplete=False),
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        ),
    )
    assert reply == reply_in(
        "anthropic", {"model": "second", "content": [fallback], "stop_reason": "end_turn"}
    )
    assert (reply.model, reply.tool_calls) == ("second", [])


@pytest.mark.parametrize(
    ("first", "last", "whole"),
    [
        ({"input_tokens": 9}, {"input_tokens": 0}, 9),
        ({"input_tokens": 0}, {"input_tokens": 9}, 9),
        ({"input_tokens": 9}, {"input_tokens": 0, "cache_read_input_tokens": 8}, 8),
        ({}, {"input_tokens": 0}, 0),
    ],
)
def test_a_streams_last_input_count_holds_unless_it_is_all_zeros(first, last, whole):
    start = {"type": "message_start", "message": {"content": [], "usage": first}}
    end = {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": {**last, "output_tokens": 2},
    }
    usage = reply_in("anthropic", sse(start, end)).usage
    assert (usage.input_tokens, usage.output_tokens) == (whole, 2)
