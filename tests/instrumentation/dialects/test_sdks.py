"""The providers' own SDKs parse what the writers write, served by the scripted provider."""

import json

import anthropic
import groq
import httpx
import ollama
import openai
import pytest
from google import genai
from google.genai import errors as genai_errors
from mistralai.client import errors as mistral_errors

from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.dialects import DIALECTS
from spanreel_instrumentation.model import Prompt, Usage, reply_of, text_part, tool_call_part
from tests.instrumentation.dialects.helpers import BASE_URL
from tests.instrumentation.replies import ARGUMENTS, TEXT
from tests.instrumentation.sdks import MESSAGES, NO_TRUST, anthropic_client, mistral_client, openai_client


def from_completion(completion):
    message = completion.choices[0].message
    calls = [json.loads(call.function.arguments) for call in message.tool_calls or ()]
    return message.content, calls, completion.usage.completion_tokens


def from_chunks(chunks):
    deltas = [chunk.choices[0].delta for chunk in chunks]
    calls = [json.loads(call.function.arguments) for delta in deltas for call in delta.tool_calls or ()]
    return "".join(delta.content or "" for delta in deltas), calls, chunks[-1].usage.completion_tokens


def ask_chat(url, stream):
    completions = openai_client(url).chat.completions
    if not stream:
        return from_completion(completions.create(model="m", messages=MESSAGES))
    with completions.stream(model="m", messages=MESSAGES, stream_options={"include_usage": True}) as events:
        return from_completion(events.get_final_completion())


def ask_responses(url, stream):
    responses = openai_client(url).responses
    if stream:
        with responses.stream(model="m", input="Weather?") as events:
            text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
            response = events.get_final_response()
    else:
        response = responses.create(model="m", input="Weather?")
        text = response.output_text
    calls = [json.loads(item.arguments) for item in response.output if item.type == "function_call"]
    return text, calls, response.usage.output_tokens


def ask_anthropic(url, stream):
    messages = anthropic_client(url).messages
    if stream:
        with messages.stream(model="m", max_tokens=9, messages=MESSAGES) as events:
            message = events.get_final_message()
    else:
        message = messages.create(model="m", max_tokens=9, messages=MESSAGES)
    text = "".join(block.text for block in message.content if block.type == "text")
    return (
        text,
        [block.input for block in message.content if block.type == "tool_use"],
        message.usage.output_tokens,
    )


def ask_gemini(url, stream):
    trust = {"verify": NO_TRUST}
    options = {"base_url": url, "client_args": trust, "async_client_args": {**trust, "ssl": NO_TRUST}}
    with genai.Client(api_key="x", vertexai=False, http_options=options) as client:
        ask = (
            client.models.generate_content_stream
            if stream
            else lambda **kw: [client.models.generate_content(**kw)]
        )
        chunks = list(ask(model="m", contents="Weather?"))
    parts = [part for chunk in chunks for part in chunk.parts]
    text = "".join(part.text or "" for part in parts if not part.thought)
    calls = [part.function_call.args for part in parts if part.function_call]
    return text, calls, chunks[-1].usage_metadata.candidates_token_count


def ask_groq(url, stream):
    client = groq.Groq(base_url=url, api_key="x", max_retries=0, http_client=httpx.Client(verify=NO_TRUST))
    result = client.chat.completions.create(model="m", messages=MESSAGES, stream=stream)
    return from_chunks(list(result)) if stream else from_completion(result)


def ask_mistral(url, stream):
    client = mistral_client(url)
    if stream:
        return from_chunks([event.data for event in client.chat.stream(model="m", messages=MESSAGES)])
    return from_completion(client.chat.complete(model="m", messages=MESSAGES))


def ask_ollama(url, stream):
    result = ollama.Client(url, verify=NO_TRUST).chat("m", MESSAGES, stream=stream)
    chunks = list(result) if stream else [result]
    calls = [call.function.arguments for chunk in chunks for call in chunk.message.tool_calls or ()]
    return "".join(chunk.message.content for chunk in chunks), calls, chunks[-1].eval_count


SDKS = [ask_chat, ask_responses, ask_anthropic, ask_gemini, ask_groq, ask_mistral, ask_ollama]
both_forms = pytest.mark.parametrize("stream", [False, True], ids=["plain", "stream"])


@both_forms
@pytest.mark.parametrize("ask", SDKS)
def test_text_tool_calls_and_usage(ask, stream):
    thought = [] if ask is ask_mistral else [{"type": "reasoning", "content": "Two calls, then."}]
    reply = reply_of(
        *thought, text_part(TEXT), tool_call_part("weather", ARGUMENTS), tool_call_part("time", {})
    )
    reply.usage = Usage(10, 7, cache_read_tokens=4)
    with ScriptedProvider([reply]) as provider:
        assert ask(provider.url, stream) == (TEXT, [ARGUMENTS, {}], 7)


@both_forms
def test_a_custom_tools_call_has_its_own_shape(stream):
    approval = {
        "type": "mcp_approval_request",
        "id": "a",
        "name": "pay",
        "arguments": "{}",
        "server_label": "b",
    }
    reply = reply_of(tool_call_part("sql", "select 1"), tool_call_part("time", {}), approval)
    with ScriptedProvider([reply, reply]) as provider:
        client, asked = openai_client(provider.url), {"model": "m", "stream": stream}
        response = client.responses.create(**asked, input="Hi", tools=[{"type": "custom", "name": "sql"}])
        if stream:
            *events, last = response
            deltas = [event.delta for event in events if event.type.endswith("custom_tool_call_input.delta")]
            assert "".join(deltas) == "select 1"
            response = last.response
        tools = [{"type": "custom", "custom": {"name": "sql"}}]
        [choice] = client.chat.completions.create(model="m", messages=MESSAGES, tools=tools).choices
    assert [item.type for item in response.output] == ["custom_tool_call", "function_call", approval["type"]]
    assert [call.type for call in choice.message.tool_calls] == ["custom", "function"]
    assert response.output[0].input == choice.message.tool_calls[0].custom.input == "select 1"


@both_forms
def test_responses_own_items_and_each_phase_stay_apart(stream):
    found = {"type": "tool_search_output", "id": "a", "tools": []}
    said = [text_part(phase) | {"phase": phase} for phase in ("commentary", "final_answer")]
    with ScriptedProvider(
        [reply_of(found, {"type": "compaction", "content": "Claude's"}, *said)]
    ) as provider:
        response = openai_client(provider.url).responses.create(model="m", input="Hi", stream=stream)
        search, *messages = (list(response)[-1].response if stream else response).output
    assert search.type == found["type"]
    assert [each.phase for each in messages] == [each.content[0].text for each in messages]
    assert len(messages) == 2


def test_mistral_gets_reasoning_in_its_own_shape():
    with ScriptedProvider([reply_of({"type": "reasoning", "content": "Hm."}, text_part("Yes."))]) as provider:
        (thinking, text), _, _ = ask_mistral(provider.url, stream=False)
    assert (thinking.thinking[0].text, text.text) == ("Hm.", "Yes.")


@both_forms
def test_anthropic_takes_a_reply_without_usage(stream):
    dialect = DIALECTS["anthropic"]
    request = dialect.write_request(Prompt("m", stream=stream), BASE_URL)
    with ScriptedProvider([dialect.write_response(reply_of(text_part(TEXT)), request)]) as provider:
        assert ask_anthropic(provider.url, stream) == (TEXT, [], None)


def test_a_chat_stream_has_usage_only_when_asked():
    with ScriptedProvider() as provider:
        chunks = openai_client(provider.url).chat.completions.create(
            model="m", messages=MESSAGES, stream=True
        )
        assert {chunk.usage for chunk in chunks} == {None}


def test_refusals_arrive_where_each_sdk_looks_for_them():
    refusal = reply_of({"type": "refusal", "content": "No."}, finish_reason="content_filter")
    with ScriptedProvider(lambda prompt: refusal) as provider:
        client = openai_client(provider.url)
        assert (
            client.chat.completions.create(model="m", messages=MESSAGES).choices[0].message.refusal == "No."
        )
        with client.responses.stream(model="m", input="Weather?") as events:
            assert events.get_final_response().output[0].content[0].refusal == "No."
        message = anthropic_client(provider.url).messages.create(model="m", max_tokens=9, messages=MESSAGES)
        assert (message.stop_reason, message.stop_details.explanation) == ("refusal", "No.")
        assert ask_groq(provider.url, False)[0] == ask_mistral(provider.url, False)[0] == "No."


ERRORS = [
    (ask_chat, "openai_chat", "rate_limit", openai.RateLimitError, "rate_limit_exceeded"),
    (ask_chat, "openai_chat", "context_length", openai.BadRequestError, "context_length_exceeded"),
    (ask_responses, "openai_responses", "authentication", openai.AuthenticationError, "invalid_api_key"),
    (ask_responses, "openai_responses", "server_error", openai.InternalServerError, "server_error"),
    (ask_anthropic, "anthropic", "rate_limit", anthropic.RateLimitError, "rate_limit_error"),
    (ask_anthropic, "anthropic", "context_length", anthropic.BadRequestError, "invalid_request_error"),
    (ask_gemini, "gemini", "rate_limit", genai_errors.ClientError, "RESOURCE_EXHAUSTED"),
    (ask_gemini, "gemini", "server_error", genai_errors.ServerError, "INTERNAL"),
    (ask_groq, "openai_chat", "rate_limit", groq.RateLimitError, "rate_limit_exceeded"),
    (ask_mistral, "openai_chat", "rate_limit", mistral_errors.SDKError, "429"),
    (ask_ollama, "ollama_chat", "server_error", ollama.ResponseError, "500"),
]


@both_forms
@pytest.mark.parametrize(("ask", "name", "kind", "exception", "code"), ERRORS)
def test_errors_raise_the_sdks_own_exceptions(ask, name, kind, exception, code, stream):
    error = DIALECTS[name].write_error(kind, "Not now")
    with ScriptedProvider([error]) as provider, pytest.raises(exception, match="Not now") as raised:
        ask(provider.url, stream)
    assert code in f"{raised.value} {getattr(raised.value, 'body', '')}"
    assert DIALECTS[name].read_response(error).error_message == "Not now"


@both_forms
def test_ollama_generate(stream):
    with ScriptedProvider() as provider:
        result = ollama.Client(provider.url, verify=NO_TRUST).generate("m", "one two", stream=stream)
        assert "".join(chunk.response for chunk in (result if stream else [result])) == "echo: one two"


@both_forms
@pytest.mark.parametrize("usage", [Usage(3, 4), Usage(3, 4, 2), Usage(9, 4, 2, 1, 1)], ids=str)
@pytest.mark.parametrize("name", ["openai_chat", "openai_responses", "anthropic"])
def test_a_reply_has_every_field_that_the_sdks_types_require(name, usage, stream):
    dialect, reply = DIALECTS[name], reply_of(text_part(TEXT), tool_call_part("weather", ARGUMENTS))
    reply.usage = usage
    written = dialect.write_response(reply, dialect.write_request(Prompt("m", stream=stream), BASE_URL))
    with ScriptedProvider([written]) as provider:
        client = (anthropic_client if name == "anthropic" else openai_client)(provider.url)
        client._strict_response_validation = True
        if name == "anthropic":
            answer = client.messages.create(model="m", max_tokens=9, messages=MESSAGES, stream=stream)
        elif name == "openai_chat":
            answer = client.chat.completions.create(model="m", messages=MESSAGES, stream=stream)
        else:
            answer = client.responses.create(model="m", input=MESSAGES, stream=stream)
        assert list(answer)
    assert dialect.read_response(written).usage == usage
