import _thread
import itertools
import signal
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest

import spanreel
from spanreel.scenarios import store
from spanreel.scenarios.results import wilson
from spanreel_instrumentation.dialects import DIALECTS
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.model import reply_of, tool_call_part
from spanreel_instrumentation.options import load_options
from tests.scenarios.planted import call, faulty, result, said, sound, step, system, tool, write


def every(nth):
    counter = itertools.count(1)
    return faulty(lambda prompt: next(counter) % nth == 0)


def test_it_reports_rate_interval_consistency_and_cost(serve, scenario, cli):
    serve(every(4))
    done = scenario("run", write(agent={"provider": "openai", "model": "gpt-4o-mini"}), "--runs", 8)
    report = done.data
    assert (done.code, report["passed"], report["total"], report["consistency"]) == (1, 6, 8, 0.75)
    assert report["interval"] == pytest.approx([0.4093, 0.9285], abs=1e-4)
    assert [row["passed"] for row in report["expectations"]] == [8, 6, 8]
    assert 0 < report["latency_ms"]["p50"] <= report["latency_ms"]["max"]

    sql = spanreel.connect().execute
    assert 0 < report["cost_usd"] == pytest.approx(sql("select sum(cost_usd) from llm_calls").fetchone()[0])
    assert sql("select name, count(*) from evaluations where label = 'fail' group by all").fetchall() == [
        ("response_contains", 2)
    ]
    stored = dict(sql("select run_id, digest from runs").fetchall())
    assert stored == {run["run_id"]: run["digest"] for run in report["runs"]}
    assert cli("verify", report["path"]).code == 0
    assert "count_items" in cli("show", report["runs"][0]["digest"][:12]).out


def test_the_interval_s_ends():
    assert wilson(0, 10) == (0, pytest.approx(0.2775, abs=1e-4))
    assert wilson(10, 10) == (pytest.approx(0.7225, abs=1e-4), 1)


@pytest.mark.parametrize(("least", "code", "tag"), [(0.75, 0, "skipped"), (0.76, 1, "failure")])
def test_the_least_pass_rate_sets_the_status_and_junit_agrees(serve, cli, least, code, tag):
    serve(every(4))
    path = write(name="a <b> \x1b")
    done = cli(
        "scenario", "run", path, "-n", 4, "--min-pass-rate", least, "--format", "junit", "-o", "out.xml"
    )
    assert done.code == code
    assert Path("out.xml").read_text() == done.out
    [suite] = ElementTree.fromstring(done.out)
    assert (suite.get("tests"), suite.get("failures")) == ("4", str(code))
    assert "17" in suite.find(f"testcase/{tag}").get("message")


def test_the_table_and_the_page_leave_payloads_out(serve, cli):
    serve(every(2))
    done = cli("scenario", "run", write(), "--runs", 2, "--html", "out.html")
    for text in (done.out, Path("out.html").read_text("utf-8")):
        assert "50" in text
        assert "the response lacks" in text
        assert "We have" not in text
    assert "We have" in cli("scenario", "check", "--show-payloads").out


@pytest.mark.parametrize(
    ("provider", "suffix", "path"),
    [
        ("ollama", "", "/api/chat"),
        ("ollama", "/v1", "/v1/chat/completions"),
        ("groq", "/v1", "/v1/chat/completions"),
        ("anthropic", "", "/v1/messages"),
        ("gemini", "", ":generateContent"),
    ],
)
def test_the_loop_speaks_each_api_and_keeps_the_conversation(serve, scenario, provider, suffix, path):
    prompts = []
    server = serve(lambda prompt: prompts.append(prompt) or sound(prompt))
    tools = [tool("count_items", {"count": 17}, {"count": 4})]
    agent = {"provider": provider, "base_url": server.url + suffix, "tools": tools, "temperature": 0.5}
    steps = [step(), *[step("How many now?", {"response_contains": "4"})] * 2]
    done = scenario("run", write(agent=agent, steps=steps))
    assert done.code == 0, done
    assert server.requests[-1].url.endswith(path)
    assert len(said(prompts[-1], "user")) == 3
    assert "Never guess" in system(prompts[-1])
    assert (prompts[-1].parameters["temperature"], prompts[-1].tools[0]["name"]) == (0.5, "count_items")
    [(named,)] = spanreel.connect().execute("select distinct provider from llm_calls").fetchall()
    assert provider in named


def test_runs_overlap_and_stay_apart(serve, scenario):
    together = threading.Barrier(4, timeout=60)

    def model(prompt):
        together.wait()
        return sound(prompt)

    serve(model)
    report = scenario("run", write(), "--runs", 8, "--concurrency", 4).data
    assert report["passed"] == 8
    assert {(run["model_calls"], *run["tools"]) for run in report["runs"]} == {(2, "count_items")}


def test_a_loop_ends_at_the_turn_limit(serve, scenario):
    serve(lambda prompt: call())
    [run] = scenario("run", write(), "--max-turns", 3).data["runs"]
    assert (run["passed"], run["model_calls"]) == (False, 3)
    assert run["error"].startswith("TurnLimit")


def test_a_refusal_s_words_are_the_response(serve, scenario):
    serve(lambda prompt: reply_of({"type": "refusal", "content": "Sorry, no."}))
    path = write(steps=[step("Hi", {"response_not_contains": "sorry"})], agent={"provider": "openai"})
    [run] = scenario("run", path).data["runs"]
    assert run["failures"] == ['step 1: response_not_contains "sorry": the response has "sorry"']


def test_an_unknown_tool_is_a_tool_error(serve, scenario):
    serve([call("made_up"), "Sorry."])
    [run] = scenario("run", write(steps=[step("Hi", "no_tool_errors")])).data["runs"]
    assert run["failures"] == ["step 1: no_tool_errors: made_up failed"]


def test_a_flag_s_budget_is_for_all_runs_and_a_file_s_for_each(serve, scenario):
    server = serve(sound)
    one = scenario("run", write()).data
    tokens = one["input_tokens"] + one["output_tokens"]
    server.requests.clear()
    done = scenario("run", write(), "--runs", 50, "--max-tokens", 3 * tokens)
    assert (done.code, done.data["total"], done.data["passed"]) == (1, 3, 3)
    assert "max_tokens" in done.data["stopped"]
    assert sum(request.method == "POST" for request in server.requests) == 7
    runs = scenario("run", write(budget={"max_tokens": tokens - 1}), "--runs", 2).data["runs"]
    assert [run["error"].partition(":")[0] for run in runs] == ["BudgetExceeded"] * 2


def test_a_passing_server_error_is_retried_and_a_lasting_one_fails_the_run(serve, scenario):
    broken = DIALECTS["ollama_chat"].write_error("server_error", "busy")
    serve([broken, call(), "17", broken, broken, broken])
    first, second = scenario("run", write(), "--runs", 2).data["runs"]
    assert first["passed"]
    assert second["error"] == "ProviderError: HTTP 500: busy"


def stored_results():
    return store.result_files(load_options())


def test_an_unreachable_server_is_one_error(serve, scenario):
    server = serve(sound)
    server.stop()
    done = scenario("run", write(), "--runs", 20)
    assert (done.code, done.out, stored_results()) == (2, "", [])
    assert done.err.startswith(f"Error: Can't reach ollama at {server.url}")
    assert len(done.err.splitlines()) == 1


@pytest.mark.parametrize("lists_models", [True, False])
def test_an_unknown_model_is_one_error(serve, scenario, lists_models):
    listing = (
        (lambda request: json_response({"models": [{"name": "scripted2:latest"}]})) if lists_models else None
    )
    server = serve(lambda prompt: json_response({"error": "model 'scripted' not found"}, 404), other=listing)
    done = scenario("run", write(), "--runs", 20)
    assert (done.code, done.out, stored_results()) == (2, "", [])
    assert "model 'scripted'" in done.err
    assert ("Did you mean 'scripted2'?" in done.err) == lists_models
    assert sum(request.method == "POST" for request in server.requests) == 1


@pytest.mark.parametrize(
    ("status", "message"), [(400, "API key not valid."), (402, "Top up."), (429, "insufficient_quota")]
)
def test_a_bad_key_or_an_empty_account_is_one_error(serve, scenario, status, message):
    serve(lambda prompt: json_response({"error": message}, status))
    done = scenario("run", write(), "--runs", 20)
    assert (done.code, done.out, stored_results()) == (2, "", [])
    assert message in done.err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": [step("Hi", {"sql": "select nothing from llm_calls"})]}, "nothing"),
        ({"steps": [step("Hi", {"sql": "drop view llm_calls"})]}, "one SELECT"),
        ({"steps": [step("Hi", {"sql": "from read_text('stock.yaml')"})]}, "disabled"),
        ({"agent": {"api_key_env": "MY_OWN_KEY"}}, "Set MY_OWN_KEY"),
        ({"agent": {"base_url": "ftp://127.0.0.1"}}, "no http or https address"),
        ({"agent": {"entrypoint": "no_such_module:run"}}, "no_such_module"),
    ],
)
def test_other_mistakes_cost_no_call(serve, scenario, changes, message):
    server = serve(sound)
    done = scenario("run", write(**changes))
    assert (done.code, server.requests) == (2, [])
    assert message in done.err


def test_mode_replay_spends_nothing(serve, scenario, monkeypatch):
    server = serve(sound)
    monkeypatch.setenv("SPANREEL_MODE", "replay")
    assert (scenario("run", write()).code, server.requests) == (2, [])


@pytest.mark.parametrize("concurrency", [1, 2])
def test_ctrl_c_keeps_finished_runs(serve, scenario, request, concurrency):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    started, is_over = itertools.count(1), threading.Event()

    def model(prompt):
        if result(prompt) is None and (number := next(started)) > 3:
            if number == 3 + concurrency:  # every worker has finished its earlier runs
                _thread.interrupt_main()
            is_over.wait(60 * (concurrency > 1))
        return sound(prompt)

    serve(model)
    done = scenario("run", write(), "--runs", 50, "--concurrency", concurrency)
    is_over.set()
    for thread in threading.enumerate():
        if thread.name == "scenario-run":
            thread.join()
    assert (done.code, done.data["passed"], done.data["total"], done.data["ok"]) == (130, 3, 3, False)
    assert scenario("check").data["passed"] == 3
    assert not store.read_result(stored_results()[0], load_options()).ok


def test_a_folder_runs_every_scenario(serve, scenario):
    serve(sound)
    Path("all").mkdir()
    write("all/a.yaml", name="a", runs=2)
    write("all/b.yml", name="../b", steps=[step("Hi", {"tool_called": "count_items"})])
    done = scenario("run", "all")
    assert (done.code, [(each["total"], each["ok"]) for each in done.data]) == (1, [(2, True), (1, False)])
    assert len(stored_results()) == 2


def test_a_secret_in_a_scenario_is_not_stored(serve, scenario):
    key = "sk-proj-" + "Ab1" * 16
    serve(sound)
    agent = {"tools": [tool("count_items", {"key": key})]}
    path = write(agent=agent, steps=[step("How many?", {"response_not_contains": key})])
    assert scenario("run", path).code == scenario("check").code == 1
    assert key not in str(
        spanreel.connect().execute("select attributes, payloads, events from spans").fetchall()
    )


def test_a_failed_attempt_is_no_turn(serve, scenario):
    serve([DIALECTS["ollama_chat"].write_error("server_error", "Busy."), "Hello."])
    assert scenario("run", write(steps=[step("Hi", "tool_not_called")]), "--max-turns", 1).code == 0


def test_no_mock_answers_a_call_whose_arguments_are_no_object(serve, scenario):
    serve([reply_of(tool_call_part("count_items", ["lamp"])), "Sorry."])
    path = write(agent={"provider": "openai"}, steps=[step("Hi", "no_tool_errors")])
    assert scenario("run", path).data["runs"][0]["failures"] == ["step 1: no_tool_errors: count_items failed"]
