"""Logfire brings tracer and meter providers of its own, and reports each stream in two spans."""

import json
import subprocess
from pathlib import Path

import pytest

from spanreel.scripted import ScriptedProvider
from tests.real.components import venv_with


@pytest.mark.parametrize("traces_sdks", [False, True])
def test_each_call_counts_once_and_replays(traces_sdks):
    python = venv_with("logfire", "logfire", "openai", "anthropic")
    with ScriptedProvider() as provider:
        command = [python, Path(__file__).with_name("logfire_app.py"), provider.url, str(traces_sdks)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"rows": [[None, "shop"]] * 5, "replayed": 5, "measured": True}
    assert len(provider.requests) == 10
