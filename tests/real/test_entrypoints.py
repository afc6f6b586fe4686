"""A scenario's entrypoint may return a real framework's result as it is. The provider is scripted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from spanreel.scripted import ScriptedProvider, tool_call
from tests.real.framework_agents import NO_TELEMETRY

AGENTS = '''
def count_items(item: str) -> int:
    """Counts an item."""
    return 17

async def pydantic_ai(message):
    from pydantic_ai import Agent
    return await Agent("openai:gpt-4o", tools=[count_items]).run(message)

async def openai_agents(message):
    from agents import Agent, Runner, function_tool
    return await Runner.run(Agent(name="Clerk", model="gpt-4o", tools=[function_tool(count_items)]), message)

def graph():
    from langchain.agents import create_agent
    return create_agent("openai:gpt-4o", tools=[count_items])

def state(message):
    return graph().invoke({"messages": [message]})

def events(message):
    return graph().stream({"messages": [message]}, stream_mode="values")

def last_message(message):
    return state(message)["messages"][-1]

def own_state(message):
    return state(message) | {"mood": "calm"}

def structured(message):
    return state(message) | {"structured_response": {"count": 0}}
'''


@pytest.mark.parametrize(
    ("function", "response"),
    [
        *((name, "No idea.") for name in ("pydantic_ai", "openai_agents", "state", "events", "last_message")),
        ("own_state", '{"messages": "No idea.", "mood": "calm"}'),
        ("structured", '{"count": 0}'),
    ],
)
def test_only_the_answer_is_the_response(function, response):
    def script(prompt):
        return "No idea." if prompt.messages[-1]["role"] == "tool" else tool_call("count_items", item="lamp")

    Path("clerk.py").write_text(AGENTS)
    expected = [{"response_contains": response}, {"response_length": {"exactly": len(response)}}]
    steps = [{"user_message": "How many lamps?", "expectations": [*expected, {"response_contains": "17"}]}]
    Path("s.yaml").write_text(json.dumps({"agent": {"entrypoint": f"clerk:{function}"}, "steps": steps}))
    # In a process of its own, as frameworks keep their connections.
    with ScriptedProvider(script) as provider:
        variables = NO_TELEMETRY | {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "dummy"}
        command = [sys.executable, "-m", "spanreel", "scenario", "run", "s.yaml", "--format", "json"]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    [run] = json.loads(done.stdout)["runs"]
    assert run["failures"] == ['step 1: response_contains "17": the response lacks "17"']
