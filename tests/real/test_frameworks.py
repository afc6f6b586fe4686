"""Agents in real frameworks record and replay. The provider is scripted."""

import asyncio
import time
from itertools import count
from types import SimpleNamespace

import httpx2
import pytest
import requests
from requests.adapters import BaseAdapter

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.model import reply_of, tool_call_part
from spanreel_replayer.pytest_gate import gate
from tests.instrumentation.sdks import CHAT, KEY, in_memory_openai, openai_client
from tests.real import framework_agents as agents
from tests.real.framework_agents import NO_TELEMETRY
from tests.support.recording import RECORDING, recorded_and_replayed

pytestmark = pytest.mark.asyncio(loop_scope="module")  # frameworks keep their connections

ANSWER = "It is clear in Oslo."


def script(prompt):
    has_result = prompt.messages[-1]["role"] == "tool"
    return ANSWER if has_result else reply_of(tool_call_part("weather", {"city": "Oslo"}, "call_1"))


class Unhurried(ScriptedProvider):
    """Each event arrives alone, so a framework that hangs up early always misses the rest."""

    def _answer(self, request):
        response = super()._answer(request)
        if "gemini" in request.url:  # which gives its tool calls no ids
            response.chunks = [chunk.replace(b'"id":"call_1",', b"") for chunk in response.chunks]
        if len(response.chunks) > 1:
            response.chunk_times_ms = [30 * number for number in range(len(response.chunks))]
        return response


@pytest.fixture(scope="module")
def server():
    """One address for all tests, as frameworks keep their clients."""
    with Unhurried(script) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "stream"])
@pytest.mark.parametrize(
    ("package", "agent"),
    [
        ("pydantic_ai", agents.pydantic_ai),
        ("langchain_openai", agents.langchain),
        ("langchain_openai", agents.langgraph),
        ("agents", agents.openai_agents),
        ("litellm", agents.litellm),
        ("litellm", agents.litellm_to_anthropic),
        ("pydantic_ai", agents.pydantic_ai_to_gemini),
        ("pydantic_ai", agents.pydantic_ai_to_interactions),
        ("litellm", agents.litellm_to_gemini),
    ],
)
async def test_a_tool_using_agent(package, agent, stream, server, monkeypatch):
    addresses = {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url}
    addresses |= {"GOOGLE_GEMINI_BASE_URL": server.url, "GEMINI_API_BASE": f"{server.url}/v1beta"}
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY)
    for name, value in (NO_TELEMETRY | addresses | keys).items():
        monkeypatch.setenv(name, value)
    pytest.importorskip(package)
    ran = []

    @spanreel.tool
    def weather(city: str) -> str:
        """Today's weather."""
        ran.append(city)
        return "Clear"

    server.start()
    with spanreel.session(RECORDING, "record") as run:
        assert await agent(weather, stream) == ANSWER
    server.stop()
    assert [span.category for span in run.spans] == ["session", "llm", "tool", "llm"]
    _, first, tool, last = (span.attributes for span in run.spans)
    call_id = None if "gemini" in agent.__name__ else "call_1"
    assert (tool.get(attr.TOOL_CALL_ID), last[attr.OUTPUT_TEXT]) == (call_id, ANSWER)
    assert first[attr.COMPLETE] and last[attr.COMPLETE] and last[attr.STREAM] == stream

    for name in keys:
        monkeypatch.delenv(name)
    with spanreel.session(RECORDING, "replay") as replay:
        assert await agent(weather, stream) == ANSWER
    assert (len(replay.calls), ran) == (3, ["Oslo"])

    monkeypatch.setattr(agents, "QUESTION", "What is the weather in Lima?")
    with pytest.raises(spanreel.ReplayMismatch, match="Lima"), spanreel.session(RECORDING, "replay"):
        await agent(weather, stream)


@pytest.fixture(
    params=[("pydantic_ai", "pydantic_ai"), ("langchain_openai", "langgraph"), ("agents", "openai_agents")],
    ids=lambda each: each[1],
)
def openai_agent(request, server, monkeypatch):
    for name, value in (
        NO_TELEMETRY | {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": KEY}
    ).items():
        monkeypatch.setenv(name, value)
    package, agent = request.param
    pytest.importorskip(package)
    return getattr(agents, agent)


async def test_a_named_field_is_scrubbed_however_the_framework_prints_it(openai_agent, server):
    @spanreel.tool
    def weather(city: str) -> dict:
        """Today's weather."""
        return {"sky": "clear", "dueño": "O'Brien", "pin": 90210777}

    server.start()
    for mode in ("record", "replay"):
        with spanreel.session(RECORDING, mode, redact_keys=["dueño", "pin"]) as run:
            assert await openai_agent(weather, False) == ANSWER
        server.stop()
        stored = repr(run.spans)
        assert "sky" in stored and "Brien" not in stored and "90210777" not in stored


async def test_the_agents_sdks_own_trace_uploads_are_not_recorded_and_replay_sends_none():
    uploader = pytest.importorskip("agents.tracing.processors").BackendSpanExporter
    with ScriptedProvider(other=lambda request: Response(204)) as server:
        exporter = uploader(KEY, endpoint=f"{server.url}/v1/traces/ingest", max_retries=1)
        for mode in ("record", "replay"):
            with spanreel.session(RECORDING, mode, allow_hosts=[]) as run:
                openai_client(server.url).chat.completions.create(**CHAT)
                exporter.export(
                    [SimpleNamespace(export=lambda mode=mode: {"id": mode}, tracing_api_key=None)]
                )
            assert len(run.calls) == 1
    assert [b"record" in request.body for request in server.requests] == [False, True]


@pytest.fixture
def cerebras():
    return pytest.importorskip("cerebras.cloud.sdk").Cerebras


async def test_cerebras_own_sdk_replays_wherever_its_client_is_made(cerebras):
    def ask(client):
        chunks = client.chat.completions.create(**CHAT, stream=True)
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)

    with ScriptedProvider(["Yes."], other=lambda request: Response(200)) as server:
        client = cerebras(api_key=KEY, base_url=server.url)
        with spanreel.session(RECORDING, "record", allow_hosts=[]):
            assert ask(client) == "Yes."
        with spanreel.session(RECORDING, "replay", allow_hosts=[]):
            assert ask(cerebras(api_key=KEY, base_url=server.url)) == "Yes."
    assert [request.method for request in server.requests] == ["GET", "POST"]


async def test_a_cerebras_client_can_be_made_outside_any_session_of_a_replay_run(cerebras):
    """The transport is a mock."""
    asked = []
    transport = httpx2.MockTransport(lambda request: asked.append(request) or httpx2.Response(200))
    with gate():
        cerebras(api_key=KEY, http_client=httpx2.Client(transport=transport))
    assert not asked
    cerebras(api_key=KEY, http_client=httpx2.Client(transport=transport))
    assert len(asked) == 1


async def test_pydantic_ais_daily_version_check_is_not_recorded_and_replay_sends_none(monkeypatch):
    """The transport is a mock."""
    check, asked = pytest.importorskip("pydantic_ai._version_check"), []
    transport = httpx2.MockTransport(lambda request: asked.append(request) or httpx2.Response(200, json={}))
    monkeypatch.setattr(httpx2, "get", httpx2.Client(transport=transport).get)
    monkeypatch.setattr(check, "_write_cache", lambda cache: None)
    for mode in ("record", "replay"):
        with spanreel.session(RECORDING, mode) as run:
            check.start_version_check({"checked_at": 0, "latest": {}}).join()
        assert (len(asked), run.calls) == (1, [])


async def test_langsmiths_uploads_are_not_recorded_and_replay_sends_none(caplog):
    """The adapter is a mock."""
    langsmith, asked = pytest.importorskip("langsmith"), []

    class Mock(BaseAdapter):
        def send(self, request, **settings):
            asked.append(request.url.rpartition("/")[2])
            response = requests.Response()
            response.status_code, response._content = 200, b"{}"
            return response

        def close(self):
            pass

    for mode in ("record", "replay"):
        (connections := requests.Session()).mount("https://api.smith.langchain.com", Mock())
        with spanreel.session(RECORDING, mode) as run:
            client = langsmith.Client("https://api.smith.langchain.com", api_key=KEY, session=connections)
            with langsmith.tracing_context(enabled=True, client=client):
                langsmith.traceable(spanreel.tool(name="one")(lambda: 1))()
            client.flush()
        assert (asked, [call.category for call in run.calls]) == (["info", "multipart"], ["tool"])
    assert not [record for record in caplog.records if "compression" not in record.message]


@pytest.mark.parametrize("api", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
async def test_the_agents_sdk_replays_as_it_talks_to_openais_own_host(api):
    """Only there does it add a random cache key. The transport is a mock."""
    sdk = pytest.importorskip("agents")
    client = in_memory_openai("https://api.openai.com/v1", is_async=True)
    agent, config = sdk.Agent("a", model=getattr(sdk, api)("m", client)), sdk.RunConfig(tracing_disabled=True)
    keys = set()
    for mode in ("record", "replay"):
        # The mock's reply calls a tool that this agent lacks, which ends the run.
        with spanreel.session(RECORDING, mode) as run, pytest.raises(sdk.ModelBehaviorError):
            await sdk.Runner.run(agent, "Hello?", run_config=config)
        keys.add(run.calls[0].request["prompt_cache_key"])
    assert (len(keys), run.report.replayed) == (2, 1)


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "stream"])
async def test_openrouters_own_sdk_takes_written_replies_and_replays_them(stream):
    sdk = pytest.importorskip("openrouter")
    server = ScriptedProvider(lambda prompt: ANSWER)

    def ask():
        client = sdk.OpenRouter(api_key=KEY, server_url=f"{server.url}/v1")
        replies = (
            client.chat.send(**CHAT, stream=stream),
            client.responses.send(model="m", input="Well?", stream=stream),
        )
        return [repr(list(reply)) for reply in replies]

    replies, run = await recorded_and_replayed(server, ask)
    assert all("Oslo" in reply for reply in replies)
    assert [call.output_text for call in run.calls] == [ANSWER] * 2


async def test_each_of_several_equal_agents_replays_its_own_run(openai_agent, server, monkeypatch):
    numbers = count()

    @spanreel.tool
    def weather(city: str) -> str:
        """Today's weather."""
        time.sleep(0.3)
        return f"{next(numbers)} degrees"

    def sampled(prompt):
        if prompt.messages[-1]["role"] == "tool":
            return f"Forecast {next(numbers)}"
        return reply_of(tool_call_part("weather", {"city": "Oslo"}, f"call_{next(numbers)}"))

    async def after(seconds):
        await asyncio.sleep(seconds)
        return await openai_agent(weather, False)

    monkeypatch.setattr(server, "_script", sampled)
    server.start()
    with spanreel.session(RECORDING, "record"):
        answers = await asyncio.gather(*map(after, (0.2, 0, 0.1)))
    server.stop()
    with spanreel.session(RECORDING, "replay"):
        assert await asyncio.gather(*map(after, (0, 0.2, 0.1))) == answers
    assert len(set(answers)) == 3
