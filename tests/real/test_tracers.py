"""Beside tracers and frameworks that go their own way, against a scripted provider."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import spanreel
from spanreel.scripted import ScriptedProvider, tool_call
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation.exchange import Response
from tests.real.components import venv_with

APP = Path(__file__).with_name("tracers_app.py")
PRIVATE = "Timbuktu"
A_TEST = """
import os, pytest, tracers_app

@pytest.mark.spanreel
def test_team():
    tracers_app.autogen(os.environ["PROVIDER"], os.environ["QUESTION"])
"""


def script(prompt):
    return tool_call("weather", city=PRIVATE) if prompt.tools else f"{PRIVATE} is far."


@pytest.fixture
def run():
    apart = venv_with("tracers", "langfuse", "autogen-agentchat", "autogen-ext[openai]", "pytest")
    with ScriptedProvider(script, other=lambda _: Response(200)) as provider:

        def run(*arguments, **variables):
            python = sys.executable if "litellm" in arguments else apart
            variables |= {"OPENAI_API_KEY": "dummy", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
            variables |= os.environ | {"PROVIDER": provider.url}
            return subprocess.run(
                [python, *arguments], env=variables, capture_output=True, text=True, timeout=120, check=False
            )

        run.url = provider.url
        yield run


@pytest.mark.parametrize("tracer", ["litellm", "langfuse", "autogen"])
def test_each_call_is_one_row_and_no_content_passes_payloads_none(run, tracer):
    done = run(APP, tracer, run.url, f"How is {PRIVATE}?")
    assert done.returncode == 0, done.stderr
    theirs = [span for span in read_spans(Path("whole.jsonl")) if span.scope["name"] != "spanreel"]
    assert PRIVATE in str(theirs)
    assert PRIVATE not in Path("bare.jsonl").read_text("utf-8")
    with spanreel.connect("bare.jsonl") as traces:
        assert traces.sql("select source from llm_calls").fetchall() == [(None,)]
        assert traces.sql("select source from tool_calls").fetchall() == [(None,)] * (tracer == "autogen")


def test_a_mismatch_inside_an_autogen_team_fails_the_test(run):
    shutil.copy(APP, ".")
    Path("test_team.py").write_text(A_TEST)
    assert run("-m", "pytest", QUESTION="How is Oslo?").returncode == 0
    assert run("-m", "pytest", "--spanreel-mode=replay", QUESTION="How is Oslo?").returncode == 0
    done = run("-m", "pytest", QUESTION="How is Rome?")
    assert done.returncode == 1 and "Rome" in done.stdout and "ReplayMismatch" in done.stdout
