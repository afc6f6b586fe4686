"""The facts that rules are mined from."""

import json

import pytest

from spanreel.scenarios import runs as marks
from spanreel_analytics.mining import mine
from spanreel_analytics.traces import Traces
from spanreel_instrumentation import attributes as attr
from tests.support.spans import llm, save, session, span, tool


def mined_from(*runs):
    with Traces([save("t.jsonl", [each for run in runs for each in run])], priced=False) as traces:
        return mine(traces)


def mined(passing, failing=None):
    """The expectations, and those of them that the failing run breaks."""
    rules = mined_from(
        session("good", *passing), session("bad", *failing, status="error") if failing else []
    ).rules
    return [rule.expectation for rule in rules], [rule.expectation for rule in rules if rule.broken_by]


def of_type(kind, expectations):
    return [each for each in expectations if each["type"] == kind]


def test_a_tool_fails_by_raising_or_by_an_error_in_its_result():
    fine = [tool(result="error"), *(tool(result={"error": none}) for none in (None, "", False, 0, [], {}))]
    results = {"error": "no such order"}, {"isError": True}, {"error": None, "is_error": True}
    for failed in (tool(error_type="KeyError"), *(tool(result=result) for result in results)):
        assert of_type("no_tool_errors", mined(fine, [failed])[1])
    assert not of_type("no_tool_errors", mined([llm()], [tool(error_type="KeyError")])[0])


def asking(id=None, names=("find",), **columns):
    parts = [{"type": "tool_call", "name": name, "id": id, "arguments": {}} for name in names]
    return llm(
        tool_names=list(names), extra={attr.OUTPUT_MESSAGES: json.dumps([{"parts": parts}])}, **columns
    )


@pytest.mark.parametrize("nameless", ["", " "])
def test_no_rule_is_about_a_tool_call_with_no_name(nameless):
    rules, _ = mined([asking(names=("find", nameless)), tool(nameless, {"item": 1}, at=1)], [asking()])
    assert of_type("tool_called", rules)
    assert json.dumps(nameless) not in json.dumps(rules)


def answering(*results, at=1):
    """Each result comes after a reply of its own."""
    messages = []
    for result in results:
        messages += [{"role": "assistant", "parts": []}]
        messages += [{"role": "tool", "parts": [{"type": "tool_call_response", **result}]}]
    return llm(at=at, extra={attr.INPUT_MESSAGES: json.dumps(messages)})


@pytest.mark.parametrize(
    ("id", "results", "has_failed"),
    [
        ("1", [{"id": "1", "response": "Timed out", "is_error": True}], True),
        ("1", [{"id": "1", "response": '{"error": "no such order"}'}], True),
        (None, [{"name": "find", "response": {"error": "no such order"}}], True),
        ("1", [{"id": "1", "response": "An error is a mistake."}], False),
        ("1", [{"id": "0", "is_error": True}], False),
        (None, [{"name": "find", "is_error": True}, {"name": "find", "response": "Found."}], False),
    ],
)
def test_a_tool_with_no_span_fails_by_the_result_that_the_model_gets(id, results, has_failed):
    _, broken = mined(
        [asking(id), answering({"id": id, "response": "Found."})], [asking(id), answering(*results)]
    )
    assert bool(of_type("no_tool_errors", broken)) == has_failed


def test_the_answer_is_the_last_replys_text_or_refusal_and_has_no_length_if_it_was_not_stored():
    def bounds(last):
        expectations, _ = mined([llm(answer="x" * 100), last])
        return [each["at_most"] for each in of_type("response_length", expectations) if "at_most" in each]

    refusal = json.dumps([{"parts": [{"type": "refusal", "content": "No."}]}])
    assert bounds(llm(at=1, extra={attr.OUTPUT_MESSAGES: refusal})) == [2 * 3]
    assert bounds(asking(at=1)) == [0]
    assert bounds(llm(at=1)) == []


def test_the_answer_is_the_agents_note_unless_a_chat_came_after_it():
    def longest(*later):
        agent = span("agent", ms=1000, extra={attr.ANSWER: '"four"'})
        expectations, _ = mined([agent, llm(answer="x" * 100), *later])
        return [each["at_most"] for each in of_type("response_length", expectations) if "at_most" in each]

    assert longest() == longest(llm(at=2, operation="embeddings")) == [2 * 4]
    assert longest(llm(at=2, answer="x" * 10)) == [2 * 10]


def test_a_runs_latency_is_from_its_first_call_to_its_last():
    [bound] = of_type(
        "latency_under", mined([span("agent", at=-5, ms=9000), llm(ms=100), tool(at=0.2, ms=100)])[0]
    )
    assert bound["ms"] == 2 * 300


def test_a_position_is_that_of_the_passing_runs():
    _, broken = mined([tool("a"), tool("b", at=1)], [tool("b"), tool("a", at=1)])
    assert {"type": "tool_called", "tool": "a", "position": 1} in broken
    assert {"type": "tool_order", "tools": ["a", "b"]} in broken


def test_a_run_that_never_calls_the_later_tool_keeps_the_order():
    assert not of_type("tool_order", mined([tool("a"), tool("b", at=1)], [tool("a")])[1])


def test_an_argument_that_varies_or_is_scrubbed_gives_a_type_but_no_value():
    calls = [tool("a", {"n": n, "key": "REDACTED-field-0", "unit": "km", "note": None}, at=n) for n in (1, 2)]
    found = of_type("tool_args_contain", mined(calls)[0])
    values, types = (
        {k: v for each in found for k, v in each.get(name, {}).items()} for name in ("args", "types")
    )
    assert values == {"unit": "km", "note": None}
    assert types == {"n": "number", "key": "string", "unit": "string", "note": "null"}


def judged(**score):
    run = session("judged", tool())
    named = {f"gen_ai.evaluation.score.{name}": value for name, value in score.items()}
    run[0].events.append({"name": attr.EVALUATION_EVENT, "time_ns": 0, "attributes": named})
    return run


def marked(extra, **columns):
    return session("marked", tool(), extra=extra, **columns)


@pytest.mark.parametrize(
    ("run", "passing", "failing"),
    [
        *((judged(label=label), 1, 1) for label in ("fail", "Failed", "false", "incorrect")),
        (judged(value=0), 1, 1),
        (judged(value=0.2), 2, 0),
        (marked({attr.RUN_EXIT_CODE: 3}), 1, 1),
        (marked({attr.RUN_EXIT_CODE: 0}), 2, 0),
        (marked({marks.STOPPED: "Interrupted."}, status="error"), 1, 0),
        (marked({marks.ROLE: "fuzz"}, status="error"), 1, 0),
        ([span(name="GET /health")], 1, 0),
    ],
)
def test_which_runs_count_and_which_of_them_failed(run, passing, failing):
    found = mined_from(session("good", tool()), run)
    assert (found.passing, found.failing) == (passing, failing)


def test_an_experiments_runs_count_where_there_are_no_others_and_a_judges_never():
    assert mined_from(marked({marks.ROLE: "fuzz"}), marked({marks.ROLE: "judge"})).passing == 1


def test_a_tool_with_no_span_counts_in_the_order_that_the_model_asked_and_one_with_a_span_once():
    found = mined([asking(names="abc"), tool("c", at=1)])[0]
    assert {each["position"]: each["tool"] for each in found if "position" in each} == {
        1: "a",
        2: "b",
        3: "c",
    }


def test_a_step_has_only_its_own_calls_and_answer_and_none_if_it_was_cut():
    def step(number, **columns):
        return span("step", at=10 * number, ms=5000, extra={marks.STEP: number}, **columns)

    calls = [tool("a", at=1), llm(at=2, answer="x" * 10), tool("b", at=11), llm(at=12, answer="x" * 50)]
    cut = session("bad", step(0, status="error"), tool("a", at=1), status="error")
    rules = mined_from(session("good", step(0), step(1), *calls), cut).rules
    assert {(rule.step, rule.expectation["tool"]) for rule in rules if rule.kind == "position"} == {
        (1, "a"),
        (2, "b"),
    }
    assert {(rule.step, rule.expectation.get("at_most")) for rule in rules if rule.is_symptom} >= {
        (1, 20),
        (2, 100),
    }
    assert not any(rule.broken_by for rule in rules)


def test_a_rule_that_says_nothing_or_repeats_another_is_left_out():
    rules = mined_from(session("one", tool("a")), session("none", llm())).rules
    assert [rule.expectation for rule in rules if rule.kind == "count"] == [
        {"type": "tool_call_count", "tool": "a", "at_most": 1}
    ]


def test_an_order_rests_on_the_runs_that_call_the_later_tool():
    rules = mined_from(session("both", tool("a"), tool("b", at=1)), session("one", tool("a"))).rules
    assert [(rule.expectation["tools"], rule.support) for rule in rules if rule.kind == "order"] == [
        (["a", "b"], 1)
    ]
