"""Each tool finds the cause that was planted in a scripted model, and none in one that fails at random."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import spanreel
from spanreel.scenarios.files import load_scenario
from spanreel.scenarios.mutations import KINDS
from spanreel.scenarios.shrinking import smallest_failing
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation.dialects.framing import json_response
from tests.scenarios.planted import at_random, call, faulty, result, said, sound, step, system, tool, write
from tests.scenarios.test_expectations import agent

TOOLS = [tool("find_item", {"id": 1}), tool("count_items", {"count": 17, "site": "north"}), tool("order", {})]


def chat(length, **texts):
    return [{"user_message": texts.get(f"at_{index}", f"Note {index}.")} for index in range(length)]


def heard(word):
    return lambda prompt: word in said(prompt, "user")


def posts(server):
    return sum(request.method == "POST" for request in server.requests)


def failing_run(scenario, path, runs=1):
    return next(run["digest"] for run in scenario("run", path, "-n", runs).data["runs"] if not run["passed"])


@given(
    st.integers(1, 40).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), max_size=3)))
)
def test_bisection_finds_exactly_what_is_needed(case):
    size, needed = case
    assert smallest_failing(range(size), needed.issubset) == needed


@pytest.mark.parametrize("place", [0, 14])
def test_minrepro_finds_one_culprit_among_16_steps(serve, scenario, place):
    server = serve(faulty(heard("Poison.")))
    path = write(steps=[*chat(15, **{f"at_{place}": "Poison."}), step()], agent={"tools": TOOLS})
    digest = failing_run(scenario, path)
    server.requests.clear()
    report = scenario("minrepro", digest, "-o", "least.yaml").data
    assert report["culprits"] == [{"kind": "step", "number": place + 1, "text": "Poison."}]
    assert report["trials"] <= 20
    assert report["calls_made"] == posts(server)
    assert report["calls_saved"] > 0
    least = load_scenario(Path("least.yaml"))
    assert [each.user_message for each in least.steps] == ["Poison.", step()["user_message"]]
    assert ([each.name for each in least.agent.tools], least.agent.system_prompt) == (["count_items"], None)
    assert scenario("run", "least.yaml").data["runs"][0]["failures"] == [
        'step 2: response_contains "17": the response lacks "17"'
    ]


def test_minrepro_finds_causes_that_only_work_together(serve, scenario):
    def is_triggered(prompt):
        offers_order = any(each["name"] == "order" for each in prompt.tools)
        return heard("A.")(prompt) and heard("B.")(prompt) and "metric" in system(prompt) and offers_order

    serve(faulty(is_triggered))
    failing_run(
        scenario, write(steps=[*chat(5, at_1="A.", at_3="B."), step(), *chat(2)], agent={"tools": TOOLS})
    )
    culprits = scenario("minrepro").data["culprits"]
    assert {each["text"] for each in culprits} == {"A.", "B.", "Use metric units.", "order"}


def test_minrepro_does_not_swap_the_failure_for_one_of_its_own(serve, scenario):
    serve(faulty(lambda prompt: heard("Poison.")(prompt) or "Never guess" not in system(prompt)))
    failing_run(scenario, write(steps=[*chat(3, at_1="Poison."), step()]))
    assert [each["text"] for each in scenario("minrepro").data["culprits"]] == ["Poison."]
    assert load_scenario(Path("stock.min.yaml")).agent.system_prompt == "Never guess."


def test_minrepro_keeps_each_step_s_own_mock(serve, scenario):
    serve(sound)
    tools = [tool("count_items", {"count": 17}, {"count": 17}, {"count": -1}, {"count": 17})]
    failing_run(scenario, write(steps=[step()] * 4, agent={"tools": tools}))
    assert scenario("minrepro").data["after"]["steps"] == 1
    assert load_scenario(Path("stock.min.yaml")).agent.tools[0].mocks[0] == {"count": -1}


def test_minrepro_with_repeats_finds_a_fault_that_comes_and_goes(serve, scenario):
    counter = itertools.count()
    serve(faulty(lambda prompt: heard("Poison.")(prompt) and next(counter) % 3 == 0))
    failing_run(scenario, write(steps=[*chat(3, at_1="Poison."), step()]))
    assert not scenario("minrepro").data["reproduced"]
    assert [each["text"] for each in scenario("minrepro", "--repeats", 3).data["culprits"]] == ["Poison."]


@pytest.mark.parametrize("seed", range(2))
def test_nothing_is_found_in_a_model_that_fails_at_random(serve, scenario, seed):
    serve(at_random(0.4, seed))
    digest = failing_run(scenario, write(steps=[*chat(1), step()]), runs=20)
    mined = scenario("mine").data
    assert mined["failing"] >= 3
    assert [cause for cause in mined["causes"] if "latency" not in cause] == []  # time is the machine's
    assert scenario("attribute", digest, "--runs", 5).data["causes"] == []
    done = scenario("minrepro", digest)
    assert (done.code, done.data["culprits"], list(Path().glob("*.min.yaml"))) == (1, [], [])


@pytest.mark.parametrize(
    ("is_triggered", "causes"),
    [
        (lambda prompt: "metric" in system(prompt), ["prompt_clause Use metric units."]),
        (heard("Note 1."), ["earlier_turn step 2: Note 1."]),
        (lambda prompt: "north" in result(prompt), ["tool_value count_items.site (step 3)"]),
        (lambda prompt: result(prompt).startswith("{"), ["tool_format count_items (step 3)"]),
    ],
    ids=["clause", "turn", "value", "format"],
)
def test_attribute_finds_the_planted_cause_and_no_other(serve, scenario, is_triggered, causes):
    server = serve(faulty(is_triggered))
    agent = {"tools": TOOLS, "system_prompt": "Be brief. Use metric units."}
    digest = failing_run(scenario, write(steps=[*chat(2), step()], agent=agent))
    server.requests.clear()
    report = scenario("attribute", digest, "--runs", 5).data
    assert report["causes"] == causes
    top = report["factors"][0]
    assert (top["rate"], top["control_rate"], top["interval"][1], top["control_interval"][0]) == (1, 0, 1, 0)
    assert report["calls_made"] == posts(server)
    assert report["calls_saved"] > 0


def test_attribute_tells_a_quoted_number_from_its_value(serve, scenario):
    serve(faulty(lambda prompt: not result(prompt).endswith(": 17}")))
    failing_run(
        scenario, write(agent={"tools": [tool("count_items", {"count": "17"})], "system_prompt": None})
    )
    assert scenario("attribute", "-n", 5).data["causes"] == [
        "tool_format count_items, its quoted numbers (step 1)"
    ]


def test_attribute_tells_what_a_pass_depends_on(serve, scenario):
    serve(faulty(lambda prompt: "Never guess" not in system(prompt)))
    scenario("run", write())
    causes = scenario("attribute", "--runs", 5).data["causes"]
    assert set(causes) == {"prompt_clause Never guess.", "tool_value count_items.count (step 1)"}


def test_fuzz_ranks_the_planted_weakness_first_and_is_seeded(serve, scenario):
    seen = []

    def model(prompt):
        seen.append(result(prompt))
        return "Oops." if '"site": null' in (result(prompt) or "") else sound(prompt)

    server = serve(model)
    path = write(steps=[step("How many?", {"response_not_contains": "oops"})], agent={"tools": TOOLS})
    done = scenario("fuzz", path, "--seed", 1)
    first, *others = cases = done.data["cases"]
    assert (done.code, first["mutation"], first["field"], first["significant"]) == (1, "null", "site", True)
    assert not any(case["hits"] for case in others)
    assert {case["mutation"] for case in cases} == set(KINDS)
    # Each trial replays the call that asks for the tool, and sends only the changed result.
    trials = 5 * len(cases) + 10
    assert (done.data["calls_saved"], done.data["calls_made"], posts(server)) == (
        trials,
        trials + 2,
        trials + 2,
    )
    assert scenario("minrepro", first["example"]).data["reproduced"]

    def results_sent(seed):
        seen.clear()
        scenario("fuzz", path, "--seed", seed, "--runs", 1, "--max-cases", 7)
        return seen[:]

    assert results_sent(1) == results_sent(1) != results_sent(2)


def test_fuzz_blames_no_mutation_for_random_failures(serve, scenario):
    serve(at_random(0.3, seed=0))
    done = scenario("fuzz", write(steps=[step("How many?", {"response_not_contains": "no}"})]))
    assert (done.code, done.data["breaks"]) == (0, 0)
    assert any(case["hits"] for case in done.data["cases"])


def test_fuzz_needs_a_passing_run(serve, scenario):
    serve(faulty(lambda prompt: True))
    done = scenario("fuzz", write())
    assert (done.code, done.data["cases"]) == (1, [])
    assert "nothing to break" in done.data["note"]


FIND, COUNT = call("find_item"), call("count_items")


def following(plans):
    """Makes each run's calls as its plan has them. Only the first plan leads to the right answer."""
    chosen = itertools.cycle([0, 1, 0, 0, 1])
    state = {}

    def model(prompt):
        done = sum(message["role"] == "tool" for message in prompt.messages)
        if not done:
            state["plan"] = next(chosen)
        plan = plans[state["plan"]]
        return plan[done] if done < len(plan) else ("It is 17.", "It is 71.")[state["plan"]]

    return model


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        ([COUNT], "tool_called find_item"),
        ([COUNT, FIND], "tool_order find_item before count_items"),
        ([FIND, COUNT, COUNT], "tool_call_count count_items at most 1"),
        ([FIND, COUNT, call("order")], "tool_not_called order"),
        ([FIND, call(item=5)], "tool_args_contain count_items item: string"),
        ([FIND, call(item="lambs")], 'tool_args_contain count_items {"item": "lamps"}'),
    ],
)
def test_mine_ranks_the_planted_rule_first_and_emits_it(serve, scenario, fault, rule):
    serve(following([[FIND, COUNT], fault]))
    scenario(
        "run", write(steps=[step("How many?", {"response_contains": "17"})], agent={"tools": TOOLS}), "-n", 20
    )
    top = scenario("mine", "--emit", "mined.yaml", "--top", 99).data["rules"][0]
    assert (top["rule"], top["support"], top["broken_by"]) == (f"step 1: {rule}", 12, 8)
    assert top["significant"]
    checked = scenario("check", "stock", "mined.yaml").data
    assert checked["passed"] == 12, "every emitted rule holds in every passing run"
    assert [row["passed"] for row in checked["expectations"] if row["expects"] == rule] == [12]


def test_mine_finds_time_and_length(serve, scenario):
    serve(["17", "Let me think about that."] * 12)
    report = scenario("run", write(steps=[step("Hi", {"response_contains": "17"})]), "-n", 24).data
    failed = {run["run_id"] for run in report["runs"] if not run["passed"]}
    spans = read_spans(Path(report["path"]))
    slowed = [replace(span, end_ns=span.end_ns + 10**12 * (span.run_id in failed)) for span in spans]
    write_spans(Path("slow.jsonl"), slowed)
    latency, length = scenario("mine", "slow.jsonl").data["rules"][:2]
    assert (latency["kind"], latency["separation"], latency["significant"]) == ("latency", 1, True)
    assert (length["expectation"], length["symptom"]) == ({"type": "response_length", "at_most": 13}, True)


def test_mine_works_on_any_traces(serve, scenario):
    serve(following([[FIND, COUNT], [COUNT]]))
    for number in range(20):
        with spanreel.session(f"runs/{number}.jsonl"):
            agent(lambda item: {})
    assert scenario("mine", "runs").data["failing"] == 0
    wrong = "run_id in (select run_id from llm_calls where output_text like '%71%')"
    report = scenario("mine", "runs", "--failing", wrong, "--emit", "rules.yaml").data
    assert (report["passing"], report["causes"][0]) == (12, "tool_called find_item")
    assert [scenario("check", f"runs/{number}.jsonl", "rules.yaml").code for number in (0, 1)] == [0, 1]
    Path("answer.yaml").write_text(json.dumps({"expectations": {"response_contains": "17"}}))
    assert scenario("mine", "runs", "--scenario", "answer.yaml").data["causes"] == report["causes"]
    assert "all 20 of these runs failed" in scenario("mine", "runs", "--failing", "true").err


def test_fuzz_does_not_pass_where_no_break_could_have_shown(serve, scenario):
    serve(sound)
    done = scenario("fuzz", write(), "--mutations", "long_text", "--runs", 1)
    assert (done.code, done.data["breaks"], done.data["inconclusive"]) == (1, 0, True)
    answers = iter([call(), "We have 17."])
    serve(lambda prompt: next(answers, json_response({}, 503)))
    done = scenario("fuzz", write(), "--mutations", "null")
    assert (done.code, done.data["breaks"]) == (1, 0) and "model calls failed" in done.data["note"]


MAILING = """
import spanreel

@spanreel.tool
def customer():
    return {"email": "bob@example.com", "theme": "dark"}

def answer(message):
    return customer()["email"].split("@")[1]
"""


def test_attribute_blames_no_field_for_what_scrubbing_did_to_another(scenario, monkeypatch):
    monkeypatch.setenv("SPANREEL_REDACT_KEYS", "email")
    Path("my_agent.py").write_text(MAILING)
    path = write(
        agent={"entrypoint": "my_agent:answer", "tools": [], "system_prompt": None},
        steps=[step("Hi", "no_tool_errors")],
    )
    assert scenario("run", path).code == 0
    report = scenario("attribute", path).data
    assert any("theme" in row["target"] for row in report["factors"])
    assert not any("theme" in cause for cause in report["causes"])
