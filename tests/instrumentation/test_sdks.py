"""Each provider's own SDK gets the same untraced, recorded and replayed, and its call is read rightly."""

import json
from pathlib import Path

import anthropic
import openai
import pytest

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dialects import DIALECTS
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.exchange import Response
from tests.instrumentation import sdks
from tests.instrumentation.dialects.test_wire import validator
from tests.instrumentation.replies import ARGUMENTS, TEXT, every_provider
from tests.support.data import DATA
from tests.support.recording import RECORDING, call_attributes, recorded_and_replayed

BOTH, ASYNC = (False, True), (True,)
SDKS = [
    (sdks.openai_chat, "openai", BOTH),
    (sdks.openai_over_aiohttp, "openai", ASYNC),
    (sdks.openai_responses, "openai", BOTH),
    (sdks.azure, "azure.ai.openai", BOTH),
    (sdks.anthropic_messages, "anthropic", BOTH),
    (sdks.anthropic_on_vertex, "gcp.vertex_ai", BOTH),
    (sdks.anthropic_on_bedrock, "aws.bedrock", BOTH),
    (sdks.gemini, "gcp.gemini", BOTH),
    (sdks.gemini_interactions, "gcp.gemini", BOTH),
    (sdks.vertex, "gcp.vertex_ai", BOTH),
    (sdks.groq_chat, "groq", BOTH),
    (sdks.mistral, "mistral_ai", BOTH),
    (sdks.ollama_chat, "ollama", BOTH),
    (sdks.cohere_chat, "cohere", BOTH),
    (sdks.bedrock_converse, "aws.bedrock", BOTH),
    (sdks.bedrock_invoke, "aws.bedrock", BOTH),
]
SCHEMAS = {
    attr.INPUT_MESSAGES: "input-messages",
    attr.OUTPUT_MESSAGES: "output-messages",
    attr.TOOL_DEFINITIONS: "tool-definitions",
}
sync_and_async = pytest.mark.parametrize("is_async", BOTH, ids=["sync", "async"])
plain_and_streamed = pytest.mark.parametrize("stream", BOTH, ids=["plain", "stream"])


@plain_and_streamed
@pytest.mark.parametrize(
    ("ask", "provider", "is_async"), [(ask, name, way) for ask, name, ways in SDKS for way in ways]
)
async def test_a_call_with_tools(ask, provider, is_async, stream):
    server = every_provider()
    result, run = await recorded_and_replayed(server, lambda: ask(server.url, is_async, stream))
    assert "weather" in str(result)
    [call] = call_attributes(run)
    expected = {
        attr.PROVIDER: provider,
        attr.REQUEST_MODEL: "m",
        attr.STREAM: stream,
        attr.INPUT_TOKENS: 10,
        attr.OUTPUT_TOKENS: 7,
        attr.OUTPUT_TEXT: TEXT,
        attr.TOOL_NAMES: ["weather"],
        attr.COMPLETE: True,
        attr.REQUEST_BODY: server.requests[-1].body.decode(),
    }
    assert {name: call.get(name) for name in expected} == expected
    assert (attr.TIME_TO_FIRST_CHUNK in call) == stream
    assert json.loads(call[attr.INPUT_MESSAGES])[0]["parts"] == [{"type": "text", "content": "Weather?"}]
    assert json.loads(call[attr.OUTPUT_MESSAGES])[0]["parts"][1]["arguments"] == ARGUMENTS
    assert [tool["name"] for tool in json.loads(call[attr.TOOL_DEFINITIONS])] == ["weather"]
    for name, schema in SCHEMAS.items() if DATA else ():
        validator(schema).validate(json.loads(call[name]))
    stored = Path(RECORDING).read_text("utf-8")
    assert sdks.KEY not in stored and "DUMMYKEYID" not in stored


@pytest.mark.parametrize(
    ("base_url", "options", "provider"),
    [
        ("https://api.deepseek.com", {}, "deepseek"),
        ("https://openrouter.ai/api/v1", {}, "openrouter"),
        ("http://vllm.test/v1", {}, "openai"),
        ("https://gateway.test/team/a", {"providers": {"gateway.test": "acme"}}, "acme"),
    ],
)
@plain_and_streamed
@sync_and_async
async def test_compatible_hosts(base_url, options, provider, is_async, stream):
    client = sdks.in_memory_openai(base_url, is_async)
    _, run = await recorded_and_replayed(ScriptedProvider(), lambda: sdks.chat(client, stream), **options)
    [call] = call_attributes(run)
    assert (call[attr.PROVIDER], call[attr.OUTPUT_TEXT], call[attr.OUTPUT_TOKENS]) == (provider, TEXT, 7)


@plain_and_streamed
@pytest.mark.parametrize(
    ("ask", "dialect", "error"),
    [
        (sdks.openai_chat, "openai_chat", "RateLimitError"),
        (sdks.anthropic_messages, "anthropic", "RateLimitError"),
        (sdks.gemini, "gemini", "ClientError"),
        (sdks.ollama_chat, "ollama_chat", "ResponseError"),
        (sdks.cohere_chat, "openai_chat", "TooManyRequestsError"),
        (sdks.bedrock_converse, "openai_chat", "ThrottlingException"),
    ],
)
async def test_errors_are_the_sdks_own(ask, dialect, error, stream):
    refusal = DIALECTS[dialect].write_error("rate_limit", "Not now")
    refusal.headers += [("x-amzn-errortype", "ThrottlingException"), ("retry-after-ms", "1")]
    server = ScriptedProvider(lambda prompt: refusal, other=lambda request: refusal)

    async def raised():
        with pytest.raises(Exception) as caught:
            await ask(server.url, True, stream)
        return caught.typename, str(caught.value)

    (name, _), run = await recorded_and_replayed(server, raised)
    assert name == error
    assert all(call[attr.HTTP_STATUS] == 429 and call[attr.ERROR_TYPE] for call in call_attributes(run))


@sync_and_async
async def test_a_retry_is_a_span_of_its_own(is_async):
    refusal = DIALECTS["openai_chat"].write_error("rate_limit", "Not now")
    refusal.headers.append(("retry-after-ms", "1"))
    server = ScriptedProvider([refusal, "Now."] * 2)
    _, run = await recorded_and_replayed(
        server, lambda: sdks.chat(sdks.openai_client(server.url, is_async, max_retries=1), stream=True)
    )
    failed, retried = call_attributes(run)
    assert (failed[attr.HTTP_STATUS], failed[attr.ATTEMPT], retried[attr.ATTEMPT]) == (429, 0, 1)
    assert "Not now" in failed[attr.RESPONSE_BODY]


VECTOR = [0.5, 0.25]
OTHER_ENDPOINTS = {
    "/v1/embeddings": {"data": [{"embedding": VECTOR, "index": 0}], "usage": {"prompt_tokens": 3}},
    "/v1/completions": {"choices": [{"text": "Two.", "index": 0}], "usage": {"prompt_tokens": 3}},
    "/api/embed": {"embeddings": [VECTOR], "prompt_eval_count": 3},
    "/api/tags": {"models": [{"model": "m"}]},
    "/v1/messages/count_tokens": {"input_tokens": 3},
    "/v1/audio/transcriptions": {"text": "One."},
    "/v1/files": {"id": "file-1"},
}


def other_endpoints():
    def answer(request):
        path = request.url.removeprefix(server.url)
        return (
            json_response(OTHER_ENDPOINTS[path])
            if path in OTHER_ENDPOINTS
            else Response(200, [], [b"\xff\0"])
        )

    return (server := ScriptedProvider(other=answer))


@sync_and_async
async def test_other_operations_and_endpoints(is_async):
    server = other_endpoints()

    async def ask():
        gpt, llama = sdks.openai_client(server.url, is_async), sdks.ollama_client(server.url, is_async)
        claude = sdks.anthropic_client(server.url, is_async)
        return [
            await sdks.done(gpt.embeddings.create(model="m", input="One.")),
            await sdks.done(gpt.completions.create(model="m", prompt="One.")),
            await sdks.done(llama.embed("m", "One.")),
            await sdks.done(llama.generate("m", "One.")),
            await sdks.done(llama.list()),
            await sdks.done(claude.messages.count_tokens(model="m", messages=sdks.MESSAGES)),
            await sdks.done(gpt.audio.transcriptions.create(model="m", file=("a.wav", b"RIFF\0\xff"))),
            (await sdks.done(gpt.audio.speech.create(model="m", voice="v", input="One."))).content,
        ]

    _, run = await recorded_and_replayed(server, ask)
    calls = call_attributes(run)
    operations = ["embeddings", "text_completion", "embeddings", "text_completion", None, None, None, None]
    assert [call.get(attr.OPERATION) for call in calls] == operations
    assert [call[attr.INPUT_TOKENS] for call in calls[:3]] == [3, 3, 3]
    assert [call[attr.PROVIDER] for call in calls[4:]] == ["ollama", "anthropic", "openai", "openai"]


async def test_an_upload_matches_by_its_content():
    server = other_endpoints()

    def upload():
        with Path("batch.jsonl").open("rb") as file:
            return sdks.openai_client(server.url).files.create(file=file, purpose="batch")

    Path("batch.jsonl").write_text("first")
    await recorded_and_replayed(server, upload)
    assert all(b"\r\n\r\nfirst\r\n" in request.body for request in server.requests)
    Path("batch.jsonl").write_text("second")
    with pytest.raises(spanreel.ReplayMismatch), spanreel.session(RECORDING, "replay"):
        upload()


async def test_anthropics_stream_helper():
    server = every_provider()

    def ask():
        with sdks.anthropic_client(server.url).messages.stream(model="m", **sdks.CLAUDE) as events:
            return list(events.text_stream), events.get_final_message().model_dump()

    (texts, _), run = await recorded_and_replayed(server, ask)
    assert "".join(texts) == TEXT
    assert [call[attr.COMPLETE] for call in call_attributes(run)] == [True]


@pytest.mark.parametrize(
    ("ask", "error"),
    [(sdks.openai_chat, openai.APIConnectionError), (sdks.anthropic_messages, anthropic.APIConnectionError)],
)
async def test_a_dropped_connection(ask, error):
    server = ScriptedProvider(lambda prompt: Response())

    async def cause():
        with pytest.raises(error) as caught:
            await ask(server.url, False, False)
        return type(caught.value.__cause__)

    await recorded_and_replayed(server, cause)
