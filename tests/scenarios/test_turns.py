"""How a run's spans become the turns that expectations look at."""

import json

import pytest

from spanreel.scenarios import runs
from spanreel.scenarios.checking import Checker
from spanreel.scenarios.files import checks_of
from spanreel.scenarios.model import Scenario
from spanreel.scenarios.results import RunResult, ScenarioResult
from spanreel.scenarios.runs import Run
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import reply_of, tool_call_part
from spanreel_instrumentation.options import load_options
from tests.support.spans import llm, session, span, tool


def noting(answer):
    return {attr.ANSWER: answer and json.dumps(answer)}


def step(index, answer=None, **fields):
    return span("step", extra={runs.STEP: index, attr.INPUT: f'"Ask {index}"', **noting(answer)}, **fields)


def scenario_run(*spans, **fields):
    return Run(session("run", *spans, extra={runs.ROLE: "run"}, **fields))


def asking(*names):
    messages = reply_of(*(tool_call_part(name, {}) for name in names)).messages
    return llm(tool_names=list(names), extra={attr.OUTPUT_MESSAGES: json.dumps(messages)})


def check(run, checks):
    return Checker(checks, load_options(), None).check(run)


def test_a_call_belongs_to_the_step_around_it_or_else_to_the_latest():
    first, second = step(0), step(1)
    agent = span("agent", scope_span_id=first.span_id)
    run = scenario_run(first, agent, second, tool("late", scope_span_id=agent.span_id), tool("on a thread"))
    assert [[call.name for call in turn.calls] for turn in run.turns] == [["late"], ["on a thread"]]
    assert [turn.message for turn in run.turns] == ["Ask 0", "Ask 1"]


def test_a_step_takes_its_own_time_and_a_replayed_tool_s_calls_count_once():
    assert scenario_run(step(0, ms=900), llm(ms=100)).whole.latency_ms == 900
    took = {attr.RECORDED_DURATION: 500}
    outer = span("tool", ms=1, extra=took)
    inner = llm(ms=1, scope_span_id=outer.span_id, extra=took)
    assert Run([span("agent", ms=9000), outer, inner]).whole.latency_ms == 500


@pytest.mark.parametrize(
    ("spans", "response"),
    [
        ([step(0, "Noted."), llm(answer="Later.", at=9)], "Noted."),
        ([step(0), llm(answer="Said."), llm(operation="embeddings")], "Said."),
        ([step(0), llm(answer="Said."), step(1)], ""),
        ([span("agent", extra=noting("Noted."))], "Noted."),
        ([llm(answer="Said."), span("step", at=9, extra=noting("A plan."))], "Said."),
    ],
)
def test_the_response(spans, response):
    assert Run(spans).whole.response == response


def test_the_message_is_the_noted_input_or_else_the_users_last_text():
    call = llm(prompt="Reworded.", answer="Hi.")
    assert Run([call]).whole.message == "Reworded."
    assert Run([span("agent", extra={attr.INPUT: '"Noted."'}), call]).whole.message == "Noted."


def test_a_traced_tool_counts_when_it_runs_and_any_other_when_it_is_asked_for():
    run = Run([span("agent", "plain"), asking("traced", "plain", "traced"), tool("traced")])
    assert [call.name for call in run.whole.calls] == ["plain", "traced"]


def test_a_step_that_failed_and_the_whole_run_are_not_evaluated():
    steps = [{"user_message": "Hi", "expectations": ["tool_not_called"]}] * 2
    scenario = Scenario.model_validate(
        {"name": "s", "agent": {"model": "m"}, "steps": steps, "expectations": ["no_tool_errors"]}
    )
    run = scenario_run(step(0), step(1, status="error"), error_type="KeyError")
    assert [(each.label, each.passed) for each in check(run, scenario).evaluations] == [
        ("step 1: tool_not_called", True),
        ("completed", False),
    ]


def test_another_run_that_raised_is_still_held_against_its_expectations():
    run = Run(session("run", tool("refund"), error_type="KeyError"))
    failures = check(run, checks_of({"expectations": ["tool_not_called"]})).failures
    assert [each.name for each in failures] == ["tool_not_called", "completed"]
    assert Run([llm(error_type="429", status="error")]).error == "429"


def test_a_reply_that_was_cut_is_noticed_and_a_failed_call_needs_none():
    assert Run([llm(extra={attr.OUTPUT_MESSAGES: '[{"role": "assistant", "pa'})]).lacks_payloads
    assert not Run([llm(status="error"), llm(answer="Hi.")]).lacks_payloads


def test_a_run_that_was_stopped_counts_for_nothing_and_no_runs_never_pass():
    stopped = scenario_run(step(0))
    stopped.root.attributes |= {runs.STOPPED: "Interrupted.", runs.RUNS_ASKED: 2}
    result = ScenarioResult.of([stopped, scenario_run(step(0))], None)
    assert (len(result.runs), result.stopped, result.ok) == (1, "Interrupted.", False)
    empty = ScenarioResult("none", [], min_pass_rate=0).as_dict()
    assert (empty["ok"], empty["pass_rate"], empty["cost_usd"]) == (False, None, None)


def test_a_failed_attempt_leaves_the_totals_known():
    run = scenario_run(step(0), llm(tokens=None, status="error"), llm(tokens=(100, 10)))
    totals = RunResult(run, []).as_dict(None, False, False)
    assert (totals["input_tokens"], totals["output_tokens"], totals["model_calls"]) == (100, 10, 2)
