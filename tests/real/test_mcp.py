"""Agents whose tools are on a real MCP server. The provider is scripted."""

import asyncio
import sys
from pathlib import Path

import openai
import pytest
from opentelemetry.sdk.trace import TracerProvider

import spanreel
from spanreel.scripted import ScriptedProvider, tool_call
from tests.real.components import Server, free_port

agents = pytest.importorskip("agents")
SERVER = str(Path(__file__).with_name("mcp_server.py"))
CITIES = ["Oslo", "Rome"]


def script(prompt):
    [last] = prompt.messages[-1]["parts"]
    return str(last["response"]) if "response" in last else tool_call("weather", city=last["content"])


@pytest.fixture
def provider():
    with ScriptedProvider(script) as provider:
        yield provider


async def forecasts(provider, connection, cities):
    """Each city's run counts on from the last one's request id, in a trace of its own."""
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("app")
    async with connection, openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="dummy") as client:
        model = agents.OpenAIResponsesModel("gpt-4o", client)
        agent, answers = agents.Agent("guide", model=model, mcp_servers=[connection]), {}
        for city in cities:
            with tracer.start_as_current_span(city):
                result = await agents.Runner.run(
                    agent, city, run_config=agents.RunConfig(tracing_disabled=True)
                )
            answers[city] = result.final_output
        return answers


def test_a_remote_server_replays_whatever_the_order_of_the_runs(provider):
    from agents.mcp import MCPServerStreamableHttp

    def run(mode, cities):
        with spanreel.session("r", mode, allow_hosts=[]):
            return asyncio.run(
                forecasts(provider, MCPServerStreamableHttp({"url": f"{server.url}/mcp"}), cities)
            )

    with Server([sys.executable, SERVER, port := free_port()], port) as server:
        recorded = run("record", CITIES)
    assert all(f"Mild in {city}." in recorded[city] for city in CITIES)
    assert run("replay", CITIES[::-1]) == recorded
    assert len(provider.requests) == 4


def test_a_stdio_server_joins_the_session(provider):
    from agents.mcp import MCPServerStdio

    def run(mode):
        with spanreel.session("r", mode):
            connection = MCPServerStdio(
                {"command": sys.executable, "args": [SERVER]}, client_session_timeout_seconds=60
            )
            return asyncio.run(forecasts(provider, connection, ["Oslo"]))

    recorded = run("record")
    Path("ran-Oslo").unlink()
    assert run("replay") == recorded and "Mild in Oslo." in recorded["Oslo"]
    assert not Path("ran-Oslo").exists()
