"""A scenario's mocks, limits and scrubbing reach all that its entrypoint does, or it says why not."""

import json
from pathlib import Path

import pytest

from spanreel_instrumentation.dialects.framing import json_response
from tests.scenarios.planted import said, sound, step, system, tool, write
from tests.support.secrets import KEY, stored_text

AGENT = """
import json, os, pathlib, subprocess, sys, threading, httpx, spanreel
URL = os.environ["OPENAI_BASE_URL"]
client = httpx.Client(verify=False)

@spanreel.tool
def count_items(item):
    pathlib.Path("ran").touch()
    return eval(os.environ.get("COUNTING", "17"))

def answer(message):
    messages = [{"role": "system", "content": "Be kind. Ask ann@example.com."}]
    messages.append({"role": "user", "content": message})
    while True:
        reply = client.post(URL + "/chat/completions", json={"model": "m", "messages": messages}).json()
        messages.append(said := reply["choices"][0]["message"])
        if not said.get("tool_calls"):
            return said["content"]
        result = json.dumps(count_items("lamps"))
        messages.append({"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": result})

def in_a_session(message):
    with spanreel.session("own"):
        return answer(message)

def in_a_threads_session(message):
    (thread := threading.Thread(target=in_a_session, args=[message])).start()
    thread.join()

def in_a_childs_session(message):
    return in_a_child(message, function="in_a_session")

def in_a_child(message, function="answer"):
    code = f"import my_agent, sys; print(my_agent.{function}(sys.argv[1]))"
    return subprocess.run([sys.executable, "-c", code, message], capture_output=True, text=True).stdout
"""


def own(function, tools=(), system_prompt=None, **more):
    Path("my_agent.py").write_text(AGENT)
    agent = {"entrypoint": f"my_agent:{function}", "system_prompt": system_prompt, "tools": list(tools)}
    return write(agent=agent | {"model": None}, **more)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        *((f"in_a_{place}session", "opens the session") for place in ("", "threads_", "childs_")),
        ("in_a_child", "child"),
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_tool_that_its_mock_cannot_reach_does_not_run(scenario, serve, function, cause):
    serve(sound)
    done = scenario("run", own(function, [tool("count_items", 17)]))
    assert (done.code, cause in done.err, Path("ran").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("limit", "code", "calls"),
    [(("--max-turns", 2), 0, 4), (("--max-turns", 1), 1, 4), (("--max-tokens", 1), 1, 2)],
)
def test_a_childs_calls_count_against_the_limits(scenario, serve, limit, code, calls):
    provider = serve(sound)
    assert scenario("run", own("in_a_child"), "--runs", 2, *limit).code == code
    assert len(provider.requests) == calls


def test_a_system_prompt_keeps_the_rest_of_an_override(scenario, serve, monkeypatch):
    provider = serve(sound)
    monkeypatch.setenv("SPANREEL_OVERRIDE", "model=cheap")
    assert scenario("run", own("answer", system_prompt="Be brief.")).code == 0
    sent = json.loads(provider.requests[0].body)
    assert (sent["model"], sent["messages"][0]["content"]) == ("cheap", "Be brief.")


def test_a_scrubbed_part_of_a_prompt_makes_no_other_clause_a_cause(scenario, serve):
    serve(lambda prompt: "Yes" if "ann@example.com" in system(prompt) else "No")
    Path("pyproject.toml").write_text("[tool.spanreel]\nredact = ['email']")
    assert scenario("run", own("answer", steps=[step("Hi", {"response_contains": "Yes"})])).code == 0
    assert [row["significant"] for row in scenario("attribute").data["factors"]] == [True, False]


@pytest.mark.parametrize(
    "counting",
    [
        "client.post(URL + '/oauth/token').json()['access_token']",
        f"client.get(URL + '/me', headers={{'authorization': 'Bearer {KEY}'}}) and '{KEY}'",
    ],
)
def test_a_token_is_stored_neither_with_the_run_nor_with_its_judge(
    scenario, serve, monkeypatch, workdir, counting
):
    def model(prompt):
        return '{"pass": true, "reason": "Fine."}' if "polite" in str(said(prompt, "user")) else sound(prompt)

    provider = serve(
        model, other=lambda request: json_response({"access_token": KEY} if "oauth" in request.url else {})
    )
    monkeypatch.setenv("COUNTING", counting)
    monkeypatch.setenv("SPANREEL_ALLOW_HOSTS", "none.test")
    steps = [step("How many?", {"llm_judge": "polite"})]
    assert scenario("run", own("answer", steps=steps, judge={"provider": "openai", "model": "m"})).code == 0
    assert KEY not in stored_text(workdir)
    made = len(provider.requests)
    assert (scenario("check").code, len(provider.requests)) == (0, made)


def test_a_token_that_only_a_later_header_shows_is_not_stored(scenario, serve, monkeypatch, workdir):
    serve(sound, other=lambda request: json_response({}))
    first, later = f"'{KEY}'", f"client.get(URL + '/me', headers={{'authorization': 'Bearer {KEY}'}}) and 17"
    monkeypatch.setenv(
        "COUNTING", f"{later} if pathlib.Path('seen').exists() else open('seen', 'w').close() or {first}"
    )
    monkeypatch.setenv("SPANREEL_ALLOW_HOSTS", "none.test")
    steps = [step("How many?", {"tool_called": "count_items"})] * 2
    assert scenario("run", own("answer", steps=steps)).code == 0
    assert KEY not in stored_text(workdir)
