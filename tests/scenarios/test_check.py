import itertools
import json
import shutil
from pathlib import Path

import pytest

import spanreel
from spanreel_exporter.foreign import normalise
from tests.scenarios.planted import faulty, said, sound, step, tool, write
from tests.scenarios.test_expectations import agent
from tests.support.foreign import foreign_call
from tests.support.spans import save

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
