"""Tools that take a real framework's run context. The provider is scripted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.real.components import venv_with
from tests.real.framework_agents import NO_TELEMETRY

APP = Path(__file__).with_name("contexts_app.py")
INSTALLED = {
    "pydantic_ai": "ctx.deps",
    "agents": "ctx.context",
    "langgraph": "runtime.context",
    "langchain": "config",
}
APART = {
    "adk": "tool_context.actions",
    "agno": "run_context.session_state",
    "agent_framework": "ctx.session.state",
    "strands": "tool_context.agent.state",
}


@pytest.mark.parametrize(("framework", "state"), [*INSTALLED.items(), *APART.items()])
def test_the_tool_replays_and_its_change_is_named_or_made(framework, state):
    python = sys.executable
    if framework in APART:
        python = venv_with("contexts", "google-adk", "agno", "agent-framework-openai", "strands-agents")
    else:
        pytest.importorskip(framework)
    keys = dict.fromkeys(("OPENAI_API_KEY", "GOOGLE_API_KEY"), "dummy")
    variables = os.environ | NO_TELEMETRY | keys | {"AWS_EC2_METADATA_DISABLED": "true"}
    done = subprocess.run(
        [python, APP, framework], env=variables, capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert ("config.configurable.user" in found.pop("another customer", "")) == (framework == "langchain")
    assert found == {"recorded": [7], "skipped": [], "run": [7]}
    assert done.stderr.count(f"'{state}' changed while the tool") == 2
