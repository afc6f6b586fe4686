"""Converted requests, against each provider's own rules. They are only planned: nothing is sent."""

import json

import pytest
from google.genai.types import GenerateContentResponse
from jsonschema import Draft202012Validator
from mistralai.client.models import ChatCompletionRequest

from spanreel import SpanreelError
from spanreel_instrumentation.dialects import find_dialect
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.exchange import Request
from spanreel_replayer.override import Override

CHAT, MESSAGES, GEMINI = "/v1/chat/completions", "/v1/messages", "/v1beta/models/m:generateContent"
URL = "http://127.0.0.1:9"
HI = [{"role": "user", "content": "Hi"}]
TOWN = {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]}
CLOSED = {"additionalProperties": False}


def plan(path, body, provider=None, allow_lossy=False, **changes):
    usual = (
        {"contents": [{"parts": [{"text": "Hi"}]}]} if path == GEMINI else {"max_tokens": 9, "messages": HI}
    )
    request = Request("POST", URL + path, {}, json.dumps({"model": "m", **usual, **body}).encode())
    target = {"provider": provider, "base_url": URL} if provider else {}
    return Override(target | changes, allow_lossy).plan(
        request, find_dialect("POST", request.url, request.body)
    )


def sent(*arguments, **changes):
    return json.loads(plan(*arguments, **changes).request.body)


def of_openai(schema, **fields):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": schema, **fields}}
    }


def of_anthropic(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def test_a_schema_that_was_enforced_stays_so_at_openai():
    strict = {"name": "response", "schema": TOWN | CLOSED, "strict": True}
    assert sent(MESSAGES, of_anthropic(TOWN), "openai")["response_format"]["json_schema"] == strict
    replaced = sent(CHAT, of_openai({"type": "object"}, strict=True), response_format=TOWN)
    assert replaced["response_format"]["json_schema"] == strict
    assert "strict" not in sent(CHAT, of_openai(TOWN), response_format=TOWN)["response_format"]["json_schema"]


@pytest.mark.parametrize(
    "schema",
    [
        TOWN | {"required": []},
        TOWN | {"additionalProperties": {"type": "string"}},
        TOWN | {"properties": {"town": {"type": "object"}}},
        TOWN | {"properties": {"town": {}}},
        TOWN | {"properties": {"town": {"type": "array"}}},
        TOWN | {"properties": {"town": {"allOf": [{"type": "string"}]}}},
        TOWN | {"properties": {"town": {"type": ["object", "null"]}}},
        TOWN | {"properties": {"town": {"type": ["array", "null"]}}},
        TOWN | {"properties": {"town": {"type": "string", "required": True}}},
        TOWN | {"anyOf": [TOWN]},
        {"type": "array", "items": TOWN},
    ],
)
def test_a_schema_that_strict_mode_would_refuse_goes_as_it_is(schema):
    written = sent(MESSAGES, of_anthropic(schema), "openai")["response_format"]["json_schema"]
    assert written == {"name": "response", "schema": schema}


def test_anthropic_gets_closed_objects_and_no_bounds():
    def towns(town, **bounds):
        fields = {"maxItems": {"type": "array", "items": town, "minItems": 1, **bounds}}
        return {"type": "object", "properties": fields}

    expected = of_anthropic(towns(TOWN | CLOSED) | CLOSED).items()
    assert sent(CHAT, of_openai(towns(TOWN)), "anthropic").items() >= expected
    assert sent(MESSAGES, {}, response_format=towns(TOWN)).items() >= expected
    bounded = of_openai(towns(TOWN, maxItems=3))
    assert sent(CHAT, bounded, "anthropic", allow_lossy=True).items() >= expected
    with pytest.raises(SpanreelError, match=r"lose: 'maxItems' in the response format\."):
        plan(CHAT, bounded, "anthropic")
    with pytest.raises(SpanreelError, match="'additionalProperties' in the response format"):
        plan(CHAT, of_openai({"type": "object"}), "anthropic")


def test_what_is_nullable_at_google_may_be_null_elsewhere():
    fields = {"age": {"type": "INTEGER", "nullable": True}, "name": {"type": "STRING"}}
    schema = {"type": "OBJECT", "properties": fields, "propertyOrdering": ["name", "age"]}
    config = {"responseMimeType": "application/json", "responseSchema": schema}
    tools = [{"functionDeclarations": [{"name": "f", "parameters": schema}]}]
    body = sent(GEMINI, {"generationConfig": config, "tools": tools}, "ollama")
    for written in (body["format"], body["tools"][0]["function"]["parameters"]):
        assert list(written) == ["type", "properties"] and list(written["properties"]) == ["name", "age"]
        assert Draft202012Validator(written).is_valid({"age": None})
        assert not Draft202012Validator(written).is_valid({"name": None})


def test_mistral_gets_what_its_sdk_would_send_also_through_a_gateway():
    call = {"id": "call_of_another", "type": "function", "function": {"name": "f", "arguments": ""}}
    loop = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "1"},
    ]
    messages = [{"role": "developer", "content": "Be brief."}, *HI, *loop]
    body = {"messages": messages, "tools": [{"type": "function", "function": {"name": "f"}}], "seed": 7}
    request = plan(CHAT, body, "mistral").request
    parsed = ChatCompletionRequest.model_validate_json(request.body)
    assert (request.url, parsed.random_seed) == (f"{URL}/chat/completions", 7)
    assert [message.role for message in parsed.messages] == ["system", "user", "assistant", "tool"]
    assert len(parsed.messages[-1].tool_call_id) == 9


def test_a_document_is_a_loss_at_a_host_that_takes_none():
    blocks = [
        {"type": "text", "text": "Hi"},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBER"}},
    ]
    body = {"messages": [{"role": "user", "content": blocks}]}
    with pytest.raises(SpanreelError, match="document in user message"):
        plan(CHAT, body, "groq")
    assert sent(CHAT, body, "groq", allow_lossy=True)["messages"] == HI


def test_audio_has_the_name_of_its_format_that_openai_knows():
    body = {"contents": [{"parts": [{"inlineData": {"mimeType": "audio/x-wav", "data": "UklG"}}]}]}
    assert sent(GEMINI, body, "openai")["messages"][0]["content"][0]["input_audio"]["format"] == "wav"


def test_no_choice_is_left_among_tools_that_were_all_lost():
    body = {"tools": [{"type": "web_search_20250305", "name": "web_search"}], "tool_choice": {"type": "any"}}
    assert sent(MESSAGES, body, "openai", allow_lossy=True).keys().isdisjoint(("tools", "tool_choice"))


@pytest.mark.parametrize(("path", "provider"), [(CHAT, "anthropic"), (MESSAGES, "openai")])
def test_a_final_assistant_message_means_something_else_to_anthropic(path, provider):
    with pytest.raises(SpanreelError, match="final assistant message"):
        plan(path, {"messages": [*HI, {"role": "assistant", "content": "Well,"}]}, provider)


def test_a_host_that_continues_a_final_assistant_message_gets_it():
    messages = [*HI, {"role": "assistant", "content": "Well,"}]
    assert sent(MESSAGES, {"messages": messages}, "openrouter")["messages"] == messages


def test_a_gateway_to_gemini_keeps_the_version_in_its_address():
    request = plan(CHAT, {}, "gemini", base_url=f"{URL}/google/v1").request
    assert request.url == f"{URL}/google/v1/models/m:generateContent"


def test_a_new_system_prompt_has_none_of_the_old_ones_name():
    body = {"messages": [{"role": "system", "name": "rules", "content": "Old."}, *HI]}
    assert sent(CHAT, body, "anthropic", system="New.")["system"] == [{"type": "text", "text": "New."}]


@pytest.mark.parametrize(("provider", "key"), [("anthropic", "messages"), ("gemini", "contents")])
def test_a_lone_system_message_becomes_the_conversation(provider, key):
    body = {"messages": [{"role": "system", "content": "Tell a joke."}]}
    with pytest.raises(SpanreelError, match="no conversation"):
        plan(CHAT, body, provider)
    [turn] = sent(CHAT, body, provider, allow_lossy=True)[key]
    assert turn["role"] == "user" and "Tell a joke." in str(turn)


def converted(planned, **message):
    return json.loads(planned.convert(json_response({"choices": [{"message": message}]})).body)


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ({"tools": [{"name": "f", "input_schema": {"properties": {"reasoning": {}}}}]}, ["text"]),
        ({"thinking": {"type": "disabled"}}, ["text"]),
        ({"thinking": {"type": "adaptive"}}, ["thinking", "text"]),
    ],
)
def test_reasoning_comes_back_only_if_a_setting_asks_for_it(body, kinds):
    reply = converted(plan(MESSAGES, body, "groq", allow_lossy=True), content="Paris", reasoning="Hm.")
    assert [block["type"] for block in reply["content"]] == kinds


def test_empty_arguments_come_back_as_an_empty_object():
    calls = [{"id": "1", "function": {"name": "today", "arguments": ""}}]
    reply = GenerateContentResponse.model_validate(converted(plan(GEMINI, {}, "openai"), tool_calls=calls))
    assert reply.function_calls[0].args == {}
