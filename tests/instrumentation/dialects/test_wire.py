"""Real traffic from the providers."""

import json
from dataclasses import asdict
from functools import cache

import pytest
from jsonschema import Draft7Validator, Draft202012Validator

from spanreel_instrumentation.dialects import find_dialect
from spanreel_instrumentation.dialects.conversion import losses
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.model import Prompt
from tests.instrumentation.dialects.helpers import BASE_URL, WRITERS, read_back
from tests.support.data import DATA, WIRE_FILES, conversations, needs_data, request_of, response_of

pytestmark = [needs_data, pytest.mark.parametrize("wire_file", WIRE_FILES)]


def is_plain_http(exchange):
    url = exchange["request"]["url"]
    return exchange["api"] in ("other", "count_tokens") or url.endswith(("/v1/chat", "/v1/complete"))


@cache
def calls(wire_file):
    """Each LLM call: where it is, its dialect, prompt and reply, and the exchange."""
    found = []
    for conversation in conversations(wire_file):
        for exchange in conversation["exchanges"]:
            request = request_of(exchange)
            if not is_plain_http(exchange):
                dialect = find_dialect(request.method, request.url, request.body)
                assert dialect, (conversation["id"], request.url)
                body = json.loads(request.body)
                prompt = dialect.read_request(request.url, body)
                assert body == json.loads(request.body)
                reply = dialect.read_response(response_of(exchange))
                found.append((conversation["id"], dialect, prompt, reply, exchange))
    return found


def test_other_endpoints_have_no_dialect(wire_file):
    exchanges = [
        exchange for conversation in conversations(wire_file) for exchange in conversation["exchanges"]
    ]
    requests = map(request_of, filter(is_plain_http, exchanges))
    assert [sent.url for sent in requests if find_dialect(sent.method, sent.url, sent.body)] == []


def test_replies_give_the_expected_values(wire_file):
    wrong = []
    for place, _, _, reply, exchange in calls(wire_file):
        values = {
            **asdict(reply.usage),
            "response_model": reply.model,
            "finish_reasons": reply.finish_reasons,
            "tool_calls": [call["name"] for call in reply.tool_calls],
            "text": reply.text,
        }
        for key, expected in exchange["expect"].items():
            if key == "finish_reasons" and expected:
                expected = list(map(str, expected))  # Vertex AI may send numbers
            if values[key] != expected and (values[key], expected) != ([], None):
                wrong.append((place, key, values[key], expected))
        if exchange["response"]["status"] >= 400:
            assert reply.error_type and reply.error_message, place
    assert wrong == []


@cache
def validator(file, definition=None):
    schema = json.loads((DATA / "semconv" / f"gen-ai-{file}.json").read_text(encoding="utf-8"))
    return Draft202012Validator(
        {"$defs": schema["$defs"], **schema["$defs"][definition]} if definition else schema
    )


DEFINITIONS = {
    "text": "TextPart",
    "reasoning": "ReasoningPart",
    "tool_call": "ToolCallRequestPart",
    "tool_call_response": "ToolCallResponsePart",
    "blob": "BlobPart",
    "uri": "UriPart",
    "file": "FilePart",
}


def test_messages_and_tools_follow_the_convention(wire_file):
    schemas = {}
    for place, _, prompt, reply, _ in calls(wire_file):
        # Parts are checked one by one, because a list of parts may fall back on GenericPart.
        validator("input-messages").validate([{**message, "parts": []} for message in prompt.messages])
        validator("output-messages").validate([{**message, "parts": []} for message in reply.messages])
        for message in [{"role": "system", "parts": prompt.system}, *prompt.messages, *reply.messages]:
            for part in message["parts"]:
                validator("input-messages", DEFINITIONS.get(part["type"], "GenericPart")).validate(part)
                assert part["type"] != "tool_call_response" or message["role"] == "tool", place
        for tool in prompt.tools:
            definition = "FunctionToolDefinition" if tool["type"] == "function" else "GenericToolDefinition"
            validator("tool-definitions", definition).validate({**tool, "parameters": None})
            schemas[json.dumps(tool.get("parameters"))] = tool.get("parameters", {})
    for schema in schemas.values():
        Draft7Validator.check_schema(schema)


def changed_bodies(value):
    """Copies of a body with one string or number changed, skipping all but the ends of long lists."""
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else sorted({0, len(value) - 1} if value else ())
        for key in keys:
            for path, inner in changed_bodies(value[key]):
                copy = value.copy()
                copy[key] = inner
                yield (key, *path), copy
    elif isinstance(value, str):
        yield (), value + "x"
    elif value is not None:
        yield (), not value if isinstance(value, bool) else value + 1


def test_a_changed_request_never_reads_the_same(wire_file):
    says_nothing = {"type", "role", "index", "closed", "model"}  # where they repeat the structure or the URL
    unnoticed = set()
    for _, dialect, prompt, _, exchange in calls(wire_file):
        request = request_of(exchange)
        for path, body in changed_bodies(json.loads(request.body)):
            if path[-1] not in says_nothing and dialect.read_request(request.url, body) == prompt:
                unnoticed.add((dialect.name, *path))
    assert unnoticed == set()


def test_a_cut_stream_gives_the_start_of_the_text(wire_file):
    for place, dialect, prompt, reply, exchange in calls(wire_file):
        whole = response_of(exchange)
        if prompt.stream and whole.status == 200:
            has_no_marker = dialect.name == "openai_chat" and b"[DONE]" not in whole.body
            assert dialect.stream_ended(whole) or has_no_marker, place
            for fifths in (1, 3):
                cut = Response(200, [], [whole.body[: len(whole.body) * fifths // 5]])
                assert (reply.text or "").startswith(dialect.read_response(cut).text or ""), place


def test_every_call_converts_to_every_writing_dialect(wire_file):
    for place, dialect, prompt, reply, _ in calls(wire_file):
        if dialect.operation == "embeddings" or reply.error_type:
            continue
        for target in WRITERS:
            lost = losses(prompt, target)
            assert not [loss for loss in lost if loss.startswith(("text in", "call of"))], (
                place,
                target.name,
            )
            request = target.write_request(Prompt("m", stream=prompt.stream), BASE_URL)
            converted = read_back(target, reply, request)
            assert [call["name"] for call in converted.tool_calls] == [
                call["name"] for call in reply.tool_calls
            ]
            assert (converted.text or "").startswith(reply.text or ""), (place, target.name)
            if not (target.name == "gemini_interactions" and converted.error_type == "safety"):
                assert converted.usage.output_tokens == reply.usage.output_tokens, (place, target.name)
