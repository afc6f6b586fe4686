import itertools
import json
import shutil
from pathlib import Path

import httpx2
import pytest

import spanreel
from spanreel_exporter.foreign import normalise
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import tool_call_part
from tests.scenarios.planted import faulty, said, sound, step, tool, write
from tests.scenarios.test_expectations import agent
from tests.support.foreign import foreign_call, foreign_tool
from tests.support.spans import llm, save, span
from tests.support.spans import tool as tool_span

QUESTION = "How many lamps do we have?"


@pytest.fixture
def ran(serve, scenario):
    """Four runs, of which the second and fourth fail. The server is then gone."""
    counter = itertools.count()
    server = serve(faulty(lambda prompt: next(counter) % 2))
    report = scenario("run", write(), "--runs", 4).data
    server.stop()
    return report


def test_edited_expectations_need_no_model_and_change_no_trace(ran, scenario):
    before = Path(ran["path"]).read_bytes()
    for trace in ([], ["stock"], ["stock.yaml"], [ran["path"]], [ran["id"]]):
        assert scenario("check", *trace).data["runs"] == ran["runs"]
    write(steps=[step(QUESTION, {"response_contains": "we have"}, {"tool_call_count": 1})])
    done = scenario("check")
    assert (done.code, done.data["passed"]) == (0, 4)
    assert Path(ran["path"]).read_bytes() == before


def test_a_run_is_addressed_by_its_digest(ran, scenario):
    passed, failed = (run["digest"] for run in ran["runs"][:2])
    assert (scenario("check", passed[:8]).code, scenario("check", failed).code) == (0, 1)
    assert scenario("check", ran["runs"][1]["run_id"]).data["total"] == 1
    assert scenario("check", "0" * 12).code == 2
    assert "Did you mean 'stock'?" in scenario("check", "stok").err


def test_a_removed_step_does_not_answer_for_the_whole_run(serve, scenario):
    serve(sound)
    hello, whole = {"user_message": "Hello."}, [{"response_contains": "17"}]
    assert scenario("run", write(steps=[hello, step()], expectations=whole)).code == 0
    write(steps=[hello], expectations=whole)
    assert "the number of steps" in scenario("check").err


def test_sql_text_is_read_for_what_it_says(ran, scenario):
    flag = """select '{"ok": %s}' ->> 'ok'"""
    counted = {"type": "sql", "query": "select result ->> 'count' from tool_calls", "equals": 17}
    write(steps=[step(QUESTION, {"sql": flag % "false"}, {"sql": flag % "true"}, counted)])
    assert [row["passed"] for row in scenario("check").data["expectations"]] == [0, 4, 4, 4]


def test_stored_runs_serve_sql_pages_and_files(ran, scenario, cli):
    query = "select distinct step, name from evaluations order by all"
    steps = spanreel.connect(ran["path"]).execute(query).fetchall()
    assert steps == [(1, "response_contains"), (1, "tool_called"), (None, "completed")]
    assert cli("html", "stock.yaml").code == 1
    assert "2 of 4 runs passed" in Path("spanreel.html").read_text("utf-8")
    scenario("check", "-o", "result.xml")
    assert "<testsuite" in Path("result.xml").read_text("utf-8")


@pytest.mark.parametrize(
    "condition", ["true; copy runs to 'x.csv'", "true), false)); copy runs to 'x.csv'; select ((true"]
)
def test_the_condition_for_mining_can_only_read(ran, scenario, condition):
    assert scenario("mine", "--failing", condition).code == 2
    assert not Path("x.csv").exists()


def test_sql_sees_one_run_at_a_time(ran, scenario):
    counted = {"type": "sql", "query": "select count(*) from llm_calls", "equals": 2}
    has_17 = {"sql": "select 1 from llm_calls where output_text like '%17%';"}
    write(steps=[step(QUESTION, counted, has_17)])
    assert [row["passed"] for row in scenario("check").data["expectations"]] == [4, 2, 4]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"steps": [step("How many chairs?")]}, "the user_message of step 1"),
        ({"steps": [step(), step()]}, "the user_message of step 2"),
        ({"agent": {"system_prompt": "Other."}}, "agent.system_prompt"),
        ({"agent": {"model": "other"}}, "agent.model"),
        ({"budget": {"max_tokens": 1}}, "budget"),
        ({"max_turns": 1}, "max_turns"),
        ({"agent": {"tools": [tool("count_items", {"count": 18})]}}, "agent.tools"),
    ],
)
def test_a_changed_input_is_never_judged_by_old_replies(ran, scenario, changes, named):
    write(**changes)
    done = scenario("check")
    assert done.code == 2
    assert f"differs from the stored runs in {named}" in done.err


def test_a_verdict_is_replayed_unless_its_question_changed(serve, scenario):
    def judge(prompt):
        return json.dumps(
            {"pass": "count" in said(prompt, "user")[0][:30], "score": 0.7, "reason": "Because."}
        )

    judging = serve(judge)
    serve(sound)

    def written(**fields):
        return write(
            steps=[step(QUESTION, {"llm_judge": fields})], judge={"model": "j", "base_url": judging.url}
        )

    report = scenario("run", written(criteria="Gives a count."), "--runs", 2).data
    assert (report["passed"], report["judge_calls"], report["runs"][0]["model_calls"]) == (2, {"made": 2}, 2)
    judging.stop()
    assert scenario("check").data["judge_calls"] == {"replayed": 2}
    assert scenario("check", report["runs"][0]["digest"]).data["judge_calls"] == {"replayed": 2}
    assert scenario("check", "stock", written(criteria="Gives a count.", threshold=0.8)).data["passed"] == 0

    written(criteria="Is a poem.")
    assert "gave no verdict" in scenario("check").err
    judging.start()
    changed = scenario("check").data
    assert (changed["passed"], changed["judge_calls"]) == (0, {"made": 2})
    assert "Because." in changed["runs"][0]["failures"][0]
    judging.stop()
    assert scenario("check").data["judge_calls"] == {"replayed": 2}


def test_any_recording_can_be_checked(serve, scenario):
    serve(sound)
    with spanreel.session("plain"):
        agent()
    assert "--scenario" in scenario("check", "plain").err
    Path("rules.yaml").write_text("expectations: {tool_called: count_items, response_contains: '18'}")
    report = scenario("check", "plain", "rules.yaml").data
    assert [row["passed"] for row in report["expectations"]] == [1, 0, 1]


def test_a_trace_from_elsewhere_does_not_choose_what_to_run(ran, scenario, serve):
    shutil.copy(ran["path"], "theirs.duckdb")
    Path("stock.yaml").unlink()
    assert scenario("check", "theirs.duckdb").data["passed"] == 2
    server = serve(sound)
    done = scenario("minrepro", "theirs.duckdb")
    assert (done.code, server.requests) == (2, [])
    assert scenario("minrepro", "theirs.duckdb", "--scenario", write()).data["trials"] == 1


@pytest.mark.parametrize("odd", ['[{"role": "user", "parts": [{"type": "te', "null", '[{"content": "Hi"}]'])
def test_another_tools_unreadable_reply_passes_nothing_and_its_prompt_stops_nothing(scenario, odd):
    Path("rules.yaml").write_text("expectations: [{response_not_contains: sorry}, tool_not_called]")
    for name in ("input", "output"):
        save(f"{name}.jsonl", [normalise(foreign_call(changes={f"gen_ai.{name}.messages": odd}))])
    assert scenario("check", "input.jsonl", "-s", "rules.yaml").code == 0
    refused = scenario("check", "output.jsonl", "-s", "rules.yaml")
    assert refused.code == 2 and "or they were cut" in refused.err


def request(number, *, answer="Sure.", at=0, **columns):
    """A production trace: a request's span around an agent and its model call."""
    root = span(name="POST /ask", at=at, ms=900, **columns)
    asked = span("agent", parent=root, at=at + 0.1, ms=500, extra={attr.INPUT: json.dumps(f"Ask {number}")})
    return [root, asked, llm(prompt=f"Ask {number}", answer=answer, parent=asked, at=at + 0.2)]


def checked(scenario, spans, rules="expectations: [{response_not_contains: sorry}]"):
    Path("rules.yaml").write_text(rules)
    return scenario("check", save("production.jsonl", spans), "-s", "rules.yaml")


def test_production_runs_with_inputs_of_their_own_are_checked_and_other_traces_are_not(scenario):
    runs = [*request(1)[1:], *request(2, answer="Sorry.", at=5)[1:], span(name="GET /health")]
    report = checked(scenario, runs).data
    assert (report["total"], report["passed"]) == (2, 1)
    refused = checked(scenario, [span(name="GET /health")])
    assert refused.code == 2 and "holds no finished run" in refused.err


def test_a_step_is_not_judged_by_a_production_run_that_was_asked_something_else(scenario):
    spans = [*request(1), *request(2, at=5)]
    done = scenario("check", save("production.jsonl", spans), "-s", write(steps=[step("Ask 1")]))
    assert done.code == 2 and "the user's message" in done.err


@pytest.mark.parametrize("spans", [request(1, status="error"), [llm(status="error", error_type="500")]])
def test_a_production_run_that_failed_has_not_completed(spans, scenario, cli):
    assert checked(scenario, spans).code == 1
    assert cli("extract", spans[0].trace_id, "production.jsonl", "-o", "bug").code == 0
    [failure] = scenario("check", "bug", "-s", "rules.yaml").data["runs"][0]["failures"]
    assert failure.startswith("completed: it ended with")


def test_a_call_that_two_tools_traced_counts_once(scenario):
    root = span(name="POST /ask", ms=9000)
    their_call = normalise(foreign_call(parent=root, at=1, ms=900))
    their_tool = normalise(foreign_tool("lookup", {}, 1, parent=root, at=3, ms=900))
    own = [
        llm(prompt="Weather?", answer="Mild.", parent=their_call, at=1.1),
        tool_span("lookup", parent=their_tool, at=3.1),
    ]
    done = checked(scenario, [root, their_call, their_tool, *own], "expectations: [{tool_call_count: 1}]")
    assert (done.code, done.data["runs"][0]["model_calls"], done.data["input_tokens"]) == (0, 1, 100)


def test_a_lone_argument_that_a_tracer_stored_bare_gets_its_name(scenario):
    reply = [{"role": "assistant", "parts": [tool_call_part("weather", {"city": "Oslo"}, "1")]}]
    asking = normalise(foreign_call(changes={attr.OUTPUT_MESSAGES: json.dumps(reply)}))
    spans = [asking, normalise(foreign_tool("weather", "Oslo", "Mild.", at=1, trace=asking.trace_id))]
    for city, code in ("Oslo", 0), ("Rome", 1):
        rules = f"expectations: [{{tool_called: {{tool: weather, args: {{city: {city}}}}}}}]"
        assert checked(scenario, spans, rules).code == code


def test_whole_runs_of_a_store_or_a_lake_are_checked_and_mined(scenario, cli):
    calling, silent = request(1), request(2, at=5)
    save("store/early.jsonl", [*calling, *silent])
    save("store/late.jsonl", [tool_span("lookup", parent=calling[1], at=0.4)])
    save("store/other.jsonl", [span(name="GET /health")])
    assert cli("push", "store", "lake").code == 0
    Path("rules.yaml").write_text("expectations: [{tool_called: lookup}]")
    for source in ("store", "store/*.jsonl", "lake", Path("lake").absolute().as_uri()):
        report = scenario("mine", source, "-s", "rules.yaml").data
        assert (report["passing"], report["failing"]) == (1, 1)
        done = scenario("check", source, "rules.yaml")
        assert (done.code, done.data["total"], done.data["passed"]) == (1, 2, 1)


def test_a_damaged_file_in_a_checked_folder_is_an_error(scenario):
    save("store/whole.jsonl", request(1))
    Path("store/cut.duckdb").write_bytes(b"cut")
    Path("rules.yaml").write_text("expectations: [{response_not_contains: sorry}]")
    done = scenario("check", "store", "rules.yaml")
    assert done.code == 2 and "cut.duckdb" in done.err


def test_runs_on_an_api_with_no_dialect_are_named_and_the_others_are_judged(scenario):
    url = "http://127.0.0.1:9/model/amazon.titan-text-express-v1/invoke"
    client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={})))
    for name in ("first", "second"):
        with spanreel.session(f"store/{name}.jsonl", providers={"127.0.0.1:9": "aws.bedrock"}):
            client.post(url, json={"inputText": name})
    save("store/whole.jsonl", request(1))
    Path("rules.yaml").write_text("expectations: [{response_not_contains: sorry}]")
    done = scenario("check", "store", "rules.yaml")
    assert (done.code, done.data["ok"], done.data["total"], done.data["passed"]) == (2, False, 1, 1)
    assert url in done.data["stopped"] and "1 other run can't be judged" in done.data["stopped"]
    done = scenario("mine", "store", "-s", "rules.yaml")
    assert (done.code, done.data["passing"]) == (2, 1) and url in done.err


def reply_of(*parts):
    return json.dumps([{"role": "assistant", "parts": parts}])


@pytest.mark.parametrize(
    "reply",
    [
        '[{"role": "assistant", "pa',
        reply_of({"type": "tool_call", "name": ["lookup"]}),
        reply_of({"type": "tool_call", "name": "lookup", "id": ["1"]}),
    ],
)
def test_a_run_whose_reply_cannot_be_read_is_named_and_the_others_are_judged(reply, scenario, cli):
    unreadable = normalise(foreign_call(changes={attr.OUTPUT_MESSAGES: reply}))
    save("store/cut.jsonl", [unreadable])
    save("store/whole.jsonl", [*request(1), *request(2, answer="Sorry.", at=5)])
    Path("rules.yaml").write_text("expectations: [{response_not_contains: sorry}]")
    named = f"run {unreadable.run_id} was stored without"

    done = scenario("check", "store", "rules.yaml", "--min-pass-rate", 0)
    assert (done.code, done.data["ok"], done.data["total"], done.data["passed"]) == (2, False, 2, 1)
    assert named in done.data["stopped"]
    done = scenario("mine", "store", "-s", "rules.yaml")
    assert (done.code, done.data["passing"], done.data["failing"]) == (2, 1, 1) and named in done.err
    for command in ("check", "mine"):
        done = cli("scenario", command, "store/cut.jsonl", "-s", "rules.yaml")
        assert (done.code, done.out) == (2, "") and named in done.err

    Path("rules.yaml").write_text("expectations: [{latency_under: 1m}]")
    assert scenario("check", "store", "rules.yaml").data["passed"] == 3


def test_mining_judges_runs_that_overlap_a_few_at_a_time(scenario, monkeypatch):
    monkeypatch.setattr("spanreel.scenarios.mining._RUNS_AT_ONCE", 2)
    runs = [request(number) for number in range(1, 6)]
    calls = [tool_span("lookup", parent=run[1], at=0.4) for run in runs[:3]]
    save("runs.duckdb", [*calls, *(each for run in runs for each in run)])
    Path("rules.yaml").write_text("expectations: [{tool_called: lookup}]")
    report = scenario("mine", "runs.duckdb", "-s", "rules.yaml").data
    assert (report["passing"], report["failing"]) == (3, 2)


def test_runs_that_a_budget_cut_short_do_not_pass_as_a_whole(serve, scenario):
    serve(sound)
    one = scenario("run", write()).data
    tokens = one["input_tokens"] + one["output_tokens"]
    ran = scenario("run", write(), "--runs", 50, "--max-tokens", 3 * tokens).data
    done = scenario("check")
    assert (done.code, done.data["passed"], done.data["stopped"]) == (1, 3, ran["stopped"])
    assert scenario("check", ran["runs"][0]["run_id"]).code == 0
    assert scenario("check", ran["runs"][0]["digest"]).code == 0


def test_one_run_in_a_file_of_its_own_is_not_cut_short(ran, scenario):
    spans = [each for each in read_spans(Path(ran["path"])) if each.run_id == ran["runs"][0]["run_id"]]
    save("one.jsonl", spans)
    assert scenario("check", "one.jsonl", "stock.yaml").code == 0
