"""The facts that rules are mined from, in traces that are no scenario's."""

from spanreel_analytics.mining import mine
from spanreel_analytics.traces import Traces
from spanreel_instrumentation import attributes as attr
from tests.support.spans import llm, save, session, span, tool


def mined(passing, failing=None):
    """The expectations, and those of them that the failing run breaks."""
    runs = session("good", *passing) + (session("bad", *failing, status="error") if failing else [])
    with Traces([save("t.jsonl", runs)], priced=False) as traces:
        rules = mine(traces).rules
    return [rule.expectation for rule in rules], [rule.expectation for rule in rules if rule.broken_by]


def of_type(kind, expectations):
    return [each for each in expectations if each["type"] == kind]


def test_a_tool_fails_by_raising_or_by_an_error_in_its_result():
    fine = [tool(result={"error": None}), tool(result="error")]
    for failed in (tool(error_type="KeyError"), tool(result={"error": "no such order"})):
        assert of_type("no_tool_errors", mined(fine, [failed])[1])
    assert not of_type("no_tool_errors", mined([llm()], [tool(error_type="KeyError")])[0])


def test_the_answer_is_the_agents_note_unless_a_chat_came_after_it():
    def longest(*later):
        agent = span("agent", ms=1000, extra={attr.ANSWER: '"four"'})
        expectations, _ = mined([agent, llm(answer="x" * 100), *later])
        return [each["at_most"] for each in of_type("response_length", expectations) if "at_most" in each]

    assert longest() == longest(llm(at=2, operation="embeddings")) == [2 * 4]
    assert longest(llm(at=2, answer="x" * 10)) == [2 * 10]


def test_a_runs_latency_is_from_its_first_call_to_its_last():
    [bound] = of_type("latency_under", mined([llm(ms=100), tool(at=0.2, ms=100)])[0])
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
