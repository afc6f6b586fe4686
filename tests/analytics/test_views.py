"""What the views' columns mean, where a call is replayed, fails, or is reported twice."""

import pytest

import spanreel
from spanreel_analytics.library import stats_sql
from tests.support.spans import llm, save, session, span, tool


def select(query, *spans):
    with spanreel.connect(save("t.jsonl", spans)) as traces:
        return traces.sql(query).fetchall()


def test_a_flag_that_a_span_lacks_is_false():
    spans = llm(), tool(status=None), span("http")
    assert select("select streamed, replayed, refused, failed from llm_calls", *spans) == [(False,) * 4]
    assert select("select replayed, failed from tool_calls", *spans) == [(False, False)]
    assert select("select replayed from http_calls", *spans) == [(False,)]


def test_a_tool_has_failed_by_its_error_or_by_its_status():
    tools = tool("a"), tool("b", error_type="KeyError"), tool("c", status="error")
    assert select("select tool_name from tool_calls where failed order by 1", *tools) == [("b",), ("c",)]


def test_a_run_spends_only_on_live_calls_and_needs_no_model_call():
    live, replayed = llm(tokens=(1_000_000, 0)), llm(tokens=(2_000_000, 0), replayed=True)
    runs = *session("mixed", live, replayed), *session("tools", tool())
    [(cost, spent, calls), without] = select(
        "select cost_usd, spent_usd, llm_calls from runs order by name", *runs
    )
    assert (cost, calls, without) == (pytest.approx(3 * spent), 2, (None, None, 0))


def test_a_session_that_failed_inside_another_span_is_a_failed_run():
    request = span()
    [failed, call] = session("inner", llm(), status="error", parent=request)
    failed.attributes["spanreel.scope.span_id"] = request.span_id
    assert select("select recording from runs where failed", request, failed, call) == [("inner",)]


def test_stats_tell_no_saving_from_an_unknown_one():
    runs = [
        *session("live", llm(), llm("unknown"), llm("unknown", None, status_code=500)),
        *session("unknown", llm(), llm("unknown", replayed=True)),
        *session("saving", llm(replayed=True)),
    ]
    found = select(f"select recording, sign(saved_usd), unpriced_calls from ({stats_sql()})", *runs)
    assert found == [("saving", 1, 0), ("live", 0, 1), ("unknown", None, 1)]


def test_of_two_other_tools_spans_for_one_call_the_inner_one_stays():
    outer = llm(source="framework", ms=300)
    between = span(parent=outer)
    inner = llm("o3", (7, 7), source="sdk", parent=between, at=0.1)
    assert select("select source from llm_calls", outer, between, inner) == [("sdk",)]


def test_a_callbacks_span_around_a_call_in_another_trace_is_that_call():
    inner, outer = llm("o3", source="sdk", at=0.1), llm(source="framework", ms=300)
    assert select("select source from llm_calls", inner, outer) == [("sdk",)]


@pytest.mark.parametrize(("source", "kept"), [(None, None), ("sdk", "framework")])
def test_of_two_spans_with_the_same_times_one_stays_and_spanreels_first(source, kept):
    first, second = llm(source="framework"), llm("o3", source=source)
    assert select("select source from llm_calls", first, second) == [(kept,)]


def test_a_tool_that_runs_an_agent_is_no_copy_of_that_agents_tool():
    outer = tool("delegate", source="framework", ms=300)
    agent = span("agent", parent=outer)
    inner = tool("search", source="framework", parent=agent)
    assert len(select("from tool_calls", outer, agent, inner)) == 2


def test_a_call_takes_an_attribute_of_its_trace_only_if_that_has_one_value(rows):
    def traced(*users):
        spans = [span(trace=f"{len(users):032x}", extra={"user.id": user}) for user in users]
        return [*spans, llm(parent=spans[0])]

    save("t.jsonl", [*traced("ann"), *traced("bob", "eve")])
    assert {row["user.id"] for row in rows("cost", "t.jsonl", "--by", "user.id")} == {"ann", None}
