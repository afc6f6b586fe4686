import json
import shutil
import sys
import threading
from pathlib import Path

import pytest

from spanreel.scripted import ScriptedProvider, echo
from spanreel.web.rendering import run_url
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_replayer.launcher import runs, sandbox
from tests.support.spans import llm, save, session
from tests.web.conftest import ORIGIN
from tests.web.pages import MARKUP

AGENT = """
import os, pathlib, httpx2, spanreel

@spanreel.tool
def refund():
    with open("refunds.txt", "a") as log:
        log.write("x")

def ask(text):
    system = pathlib.Path("prompt.txt").read_text()
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    tools = [{"type": "function", "function": {"name": "refund", "description": "Pays\\r\\nback."}}]
    body = {"model": "gpt-4o", "messages": messages, "tools": tools, "temperature": 0, "seed": 7}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return httpx2.post(url, json=body, verify=False, timeout=None).json()

order = spanreel.run_input({"id": 1})
with spanreel.agent("support", input=order):
    ask(f"Order {order['id']}")
    refund()
    print(ask("Say goodbye")["choices"][0]["message"]["content"])
"""
RECORDING = Path(".spanreel/recordings/run.jsonl")


@pytest.fixture
def provider(monkeypatch):
    with ScriptedProvider(lambda prompt: provider.script(prompt)) as provider:
        provider.script = echo
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
        monkeypatch.setenv("SPANREEL_RECORDING_FORMAT", "jsonl")
        yield provider


@pytest.fixture
def url(provider):
    """Of a run that has just been recorded."""
    Path("agent.py").write_text(AGENT)
    Path("prompt.txt").write_text(f"You are helpful. {MARKUP}")
    assert runs.record("run", [sys.executable, "agent.py"]).saved_to
    provider.requests.clear()
    return run_url(read_spans(RECORDING)[0].run_id)


def sent(provider):
    return [json.loads(request.body) for request in provider.requests]


def test_replays_lead_with_the_verdict_and_show_up_everywhere(tab, url, provider):
    assert "Next: replay it" in tab.get(f"{url}/replays").text
    passed = tab.finish(f"{url}/replays", sandbox="on")
    assert "Replay passed 3 replayed" in passed.text and "spanreel generate-test run" in passed.text
    assert ("not sandboxed" in passed.text) == bool(sandbox.unavailable())

    Path("prompt.txt").write_text(f"You are terse. {MARKUP}")
    diverged = tab.finish(f"{url}/replays")
    assert "Replay diverged" in diverged.text
    assert (diverged.marked("del"), diverged.marked("ins")) == (["helpful"], ["terse"])
    assert "is worse" in tab.get(f"{diverged.url}/against/{passed.url.rpartition('/')[2]}").text
    assert not provider.requests and Path("refunds.txt").read_text() == "x"

    start = tab.get("/")
    assert "Latest failed replay" in start.text and len(start.find("section")) == 1
    assert "diverged" in tab.get("/runs", replay="failed").text
    assert "No run matches" in tab.get("/runs", replay="passed").text

    assert "was not confirmed" in tab.post(f"{url}/record", 400).text
    again = tab.finish(f"{url}/record", confirmed="yes")
    assert again.url != url and "You are terse" in again.text and "Not replayed yet" in again.text
    assert tab.get(f"{again.url}/replays").text.count("earlier recording") == 2
    assert "Latest failed replay" not in tab.get("/").text


def test_a_generated_test_is_run_and_replaces_no_edit_unasked(tab, url):
    Path("tests").mkdir()
    Path("tests/test_run.py").write_text("# mine")
    assert "Replace the file" in tab.finish(f"{url}/test").text
    assert Path("tests/test_run.py").read_text() == "# mine"
    page = tab.finish(f"{url}/test", force="on")
    assert all(part in page.text for part in ("The test passes", "1 passed", "test_run.py", "runs-on:"))


def test_an_experiment_sends_only_the_edits_and_only_once_confirmed(tab, url, provider):
    original = RECORDING.read_bytes()
    form = tab.get(f"{url}/experiment", step=1)
    assert (form.fields["model"], form.fields["temperature"]) == ("gpt-4o", "0")
    assert form.fields["user_message"] == "Say goodbye" and MARKUP in form.fields["system"]
    assert "input" not in form.fields and "Fork from step 0 to change it" in form.text
    assert "Nothing is changed" in tab.post(f"{url}/experiment/preview", **form.fields).text
    assert (
        "Bad temperature"
        in tab.post(f"{url}/experiment/preview", **form.fields | {"temperature": "hot"}).text
    )

    edits = {
        "user_message": "Say hello",
        "tool:refund": "Never.",
        "label": MARKUP,
        "hypothesis": "It greets.",
    }
    preview = tab.post(f"{url}/experiment/preview", **form.fields | edits)
    assert "This makes live calls" in preview.text
    tab.post(f"{url}/experiments", 400, **preview.fields)
    assert not provider.requests

    result = tab.finish(f"{url}/experiments", **preview.fields, confirmed="yes")
    [request] = sent(provider)
    assert request["tools"][0]["function"]["description"] == "Never." and request["temperature"] == 0
    assert all(part in result.text for part in (MARKUP, "It greets.", "echo: Say goodbye", "echo: Say hello"))
    assert "It greets." in tab.get(f"{url}/experiments").text and "Not replayed yet" in result.text
    assert RECORDING.read_bytes() == original and Path("refunds.txt").read_text() == "x"


def test_a_lossy_conversion_is_previewed_and_must_be_accepted(tab, url, provider):
    edits = {"provider": "anthropic", "model": "claude-haiku-4-5", "live": "all"}
    assert "the new one is not" in tab.post(f"{url}/experiment/preview", input="{id", **edits).text
    preview = tab.post(f"{url}/experiment/preview", input='{"id": 2}', **edits)
    assert "This would not carry over" in preview.text and "seed" in preview.text
    assert "would lose" in tab.post(f"{url}/experiments", 400, **preview.fields, confirmed="yes").text
    assert not provider.requests

    result = tab.finish(f"{url}/experiments", **preview.fields, confirmed="yes", allow_lossy="on")
    assert [request.url for request in provider.requests] == [f"{provider.url}/v1/messages"] * 2
    assert "echo: Order 2" in result.text and Path("refunds.txt").read_text() == "xx"


def test_stopping_a_job_keeps_the_recording(tab, url, provider):
    original, reached, released = RECORDING.read_bytes(), threading.Event(), threading.Event()

    def hang_on_the_second_call(prompt):
        if len(provider.requests) == 2:
            reached.set()
            released.wait()
        return "late"

    provider.script = hang_on_the_second_call
    running = tab.post(f"{url}/record", confirmed="yes")
    try:
        assert reached.wait(120)
        assert tab.post(f"{url}/record", confirmed="yes").url == running.url
        assert "This run is busy" in tab.post(f"{url}/replays", 400).text
        tab.post(f"{running.url}/stop")
        tab.state.jobs[running.url.rpartition("/")[2]].thread.join()
    finally:
        released.set()
    assert "stopped" in tab.get(running.url).text
    assert RECORDING.read_bytes() == original


@pytest.mark.parametrize("action", ["replays", "record", "test", "experiments"])
def test_no_command_comes_from_a_request_or_a_trace(tab, action):
    command = [sys.executable, "-c", "open('ran', 'w')"]
    spans = session("run", llm(prompt="hi"), extra={"process.command_args": command, attr.RUN_EXIT_CODE: 0})
    save(RECORDING, spans)
    form = {"command": command, "arguments": command, "confirmed": "yes"}
    response = tab.client.post(f"{run_url(spans[0].run_id)}/{action}", data=form, headers={"origin": ORIGIN})
    assert response.status_code == 400 and "No command is remembered" in response.text
    assert not Path("ran").exists()


def test_an_experiment_on_cut_messages_says_why_it_has_no_controls(tab, url):
    spans = read_spans(RECORDING)
    for each in (span for span in spans if span.category == "llm"):
        del each.attributes[attr.REQUEST_BODY]
        each.attributes[attr.INPUT_MESSAGES] = each.attributes[attr.INPUT_MESSAGES][:30]
    save(RECORDING, spans)
    assert "messages were cut" in tab.get(f"{url}/experiment", step=1).text


def test_replay_is_free_whatever_the_project_sets(tab, url, provider):
    Path("pyproject.toml").write_text("[tool.spanreel]\nfork_at_tool = 'refund'")
    assert "makes live calls" in tab.finish(f"{url}/replays").text
    assert (provider.requests, Path("refunds.txt").read_text()) == ([], "x")
    Path("pyproject.toml").write_text("[tool.spanreel]\nfaults = ['latency_jitter(max_ms=1)']")
    assert "Replay passed" in tab.finish(f"{url}/replays").text


def test_a_copy_of_a_recording_does_not_hide_its_command(tab, url):
    shutil.copy(RECORDING, RECORDING.with_name("backup.jsonl"))
    assert "Replay passed" in tab.finish(f"{url}/replays").text


def test_everything_runs_live_whatever_the_project_sets(tab, url, provider):
    Path("pyproject.toml").write_text("[tool.spanreel]\nlive = ['tools']")
    tab.finish(f"{url}/experiments", step=1, live="all", confirmed="yes")
    assert (len(provider.requests), Path("refunds.txt").read_text()) == (1, "xx")


def test_an_experiments_controls_are_not_those_of_a_call_inside_a_tool(tab, provider):
    Path("agent.py").write_text(AGENT.replace('log.write("x")', 'ask("Inside")'))
    Path("prompt.txt").write_text("You are helpful.")
    runs.record("run", [sys.executable, "agent.py"])
    url = run_url(read_spans(RECORDING)[0].run_id)
    fields = tab.get(f"{url}/experiment", step=1).fields
    assert fields["user_message"] == "Say goodbye"
    edited = fields | {"user_message": "Say hello"}
    assert "inside a tool" in tab.post(f"{url}/experiment/preview", **edited).text


def test_an_experiment_on_a_branch_names_the_provider_that_the_application_asks(tab, url, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    other = {"override": "provider=anthropic,model=claude-haiku-4-5", "allow_lossy": True}
    branch = runs.replay("run", (), {"live": "llm", "fork_name": "branch", **other}).saved_to
    page = tab.post(f"{run_url(read_spans(branch)[0].run_id)}/experiment/preview", step=0)
    assert "live calls to openai" in page.text
