"""What the views' columns mean, where a call is replayed, fails, or is reported twice."""

from pathlib import Path

import pytest

import spanreel
from spanreel_analytics.library import stats_sql
from spanreel_exporter.foreign import normalise
from spanreel_instrumentation.dates import parse_time
from tests.support.foreign import foreign_tool
from tests.support.spans import llm, save, session, span, tool


def select(query, *spans, prices=None):
    with spanreel.connect(save("t.jsonl", spans), prices=prices) as traces:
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


def test_stats_count_a_delayed_call_but_no_made_up_reply():
    run = session("run", llm(replayed=True, fault="latency_jitter"), llm(fault="rate_limit"))
    assert select(f"select replayed_calls, live_calls from ({stats_sql()})", *run) == [(1, 0)]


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


def test_a_span_that_spanreels_own_names_as_its_cover_is_that_call():
    cover = llm("o3", (7, 7), source="sdk")
    own = llm(at=5, trace=cover.trace_id, covered_by=cover.span_id)
    assert select("select source from llm_calls", cover, own) == [(None,)]


@pytest.mark.parametrize(
    "other",
    [
        {"model": "o3", "tokens": (7, 7), "ms": 5000},
        {"tokens": (100, 7), "ms": 1500},
        {"tokens": (7, 7), "at": 3, "ms": 0},
        {"ms": 500},
        {"tokens": (7, 7), "ms": 5000, "service": "gateway"},
        {"model": "o3", "at": 0.5, "ms": 1400},
    ],
    ids=[
        *("another model around it", "other usage, ending amid it", "a later one that takes no time"),
        *("the same usage before it", "another service's around it", "the same usage, ending amid it"),
    ],
)
def test_another_tools_call_in_the_same_trace_is_a_call_of_its_own(other):
    own = llm(at=1, ms=990, complete=True)
    assert len(select("from llm_calls", own, llm(source="sdk", trace=own.trace_id, **other))) == 2


def test_a_callback_that_ends_in_the_next_second_is_still_that_call():
    assert len(select("from llm_calls", llm("o3", at=0.8), llm(source="framework", ms=1100))) == 1


def test_a_stream_that_was_left_is_one_call_though_the_other_tool_ended_it_first():
    own = llm(tokens=None, at=0.1, ms=500, complete=False)
    assert select("select source from llm_calls", own, llm(source="sdk", trace=own.trace_id, ms=300)) == [
        (None,)
    ]


def test_calls_inside_other_calls_are_no_copies_of_them():
    own, foreign = tool("outer", ms=900), tool("other", source="framework", ms=900)
    spans = own, tool("inner", source="framework", parent=own), foreign, llm(parent=foreign)
    assert select("select count(*) from tool_calls", *spans) == [(3,)]


@pytest.mark.parametrize("sources", [("sdk", "framework"), ("anthropic-sdk", "anthropic-sdk")])
def test_side_by_side_calls_to_one_model_that_only_other_tools_saw_stay_two(sources):
    inner = llm(source=sources[0], at=0.1)
    assert (
        len(
            select(
                "from llm_calls", inner, llm(tokens=(7, 7), source=sources[1], trace=inner.trace_id, ms=300)
            )
        )
        == 2
    )


@pytest.mark.parametrize("is_parent", [True, False])
@pytest.mark.parametrize(
    ("around", "kept"),
    [
        ({}, "framework"),
        ({"tool_names": None}, "anthropic-sdk"),
        ({"tokens": (7, 10)}, "anthropic-sdk"),
        ({"cache_read_tokens": 5}, "anthropic-sdk"),
    ],
    ids=str,
)
def test_the_anthropic_sdks_span_gives_way_to_one_with_the_reply_and_its_counts(around, kept, is_parent):
    outer = llm(source="framework", ms=300, **{"tool_names": []} | around)
    sdks = llm(source="anthropic-sdk", at=0.1, trace=outer.trace_id, parent=outer if is_parent else None)
    assert select("select source from llm_calls", outer, sdks) == [(kept,)]
    assert select("select source from llm_calls", outer, sdks, llm(at=0.11, ms=50, parent=sdks)) == [(None,)]


def test_two_tools_alike_runs_in_different_traces_stay_two():
    assert len(select("from tool_calls", tool(source="sdk", at=0.1), tool(source="framework", ms=300))) == 2


def test_calls_with_no_usage_count_as_unpriced_unless_they_failed(rows):
    calls = llm(), llm(tokens=None), llm(tokens=None, status_code=400), llm(tokens=None, status_code=400)
    assert select("select unpriced_calls from runs", *session("a", *calls)) == [(1,)]
    [row] = rows("cost", "t.jsonl")
    assert (row["calls"], row["no_usage_calls"], row["unpriced_calls"]) == (4, 1, 0)


@pytest.mark.parametrize(
    "cached",
    [
        {"cache_read_tokens": 400, "cache_write_tokens": 300},
        {"cache_write_tokens": 300, "cache_write_1h_count": 200},
        {"cache_read_tokens": 400, "audio_cache_read_count": 200},
        {"cache_read_tokens": 400, "image_cache_read_count": 200},
    ],
    ids=str,
)
def test_the_caches_saving_is_what_the_call_would_cost_more_without_it(cached):
    rates = {"input": 2, "output": 8, "cache_read": 0.2, "cache_write": 2.5, "cache_write_1h": 4}
    rates |= {"audio_input": 30, "audio_cache_read": 3, "image_input": 10, "image_cache_read": 1}
    lines = [f"{name} = {rate}" for name, rate in rates.items()]
    Path("prices.toml").write_text("\n".join(["[[price]]", 'model = "m"', *lines]), "utf-8")
    media = {"audio_input_count": 250, "image_input_count": 250}
    calls = llm("m", (1000, 10), **media), llm("m", (1000, 10), at=1, **media, **cached)
    query = "select cost_usd, cache_saved_usd from llm_calls order by start_ns"
    [(uncached, _), (cost, saved)] = select(query, *calls, prices="prices.toml")
    assert saved == pytest.approx(uncached - cost)


def test_an_estimator_prices_each_usage_apart_and_leaves_the_saving_unknown():
    def estimate(call):
        return call.input_tokens + call.output_tokens / 10 + call.cache_read_tokens / 100

    calls = llm(tokens=(5, 1)), llm(tokens=(5, 2)), llm(tokens=(5, 2), cache_read_tokens=3)
    found = select(
        "select round(cost_usd, 2), cache_saved_usd from llm_calls order by 1", *calls, prices=estimate
    )
    assert found == [(5.1, None), (5.2, None), (5.23, None)]


def test_a_call_takes_an_attribute_of_its_trace_only_if_that_has_one_value(rows):
    def traced(*users):
        spans = [span(trace=f"{len(users):032x}", extra={"user.id": user}) for user in users]
        return [*spans, llm(parent=spans[0])]

    save("t.jsonl", [*traced("ann"), *traced("bob", "eve")])
    assert {row["user.id"] for row in rows("cost", "t.jsonl", "--by", "user.id")} == {"ann", None}


def test_a_call_takes_an_attribute_of_another_tools_span_for_it(rows):
    def doubly_traced(extra, at, ms=300):
        other = llm(source="sdk", parent=root, at=at, ms=ms, extra=extra)
        return other, llm(parent=other, at=at + 0.01)

    root = span()
    one_by_one = *doubly_traced({"user.id": "ann"}, 0), *doubly_traced({"user.id": "bob"}, 1)
    overlapping = *doubly_traced({"user.id": "eve"}, 2, ms=900), *doubly_traced({}, 2.5)
    save("t.jsonl", [root, *one_by_one, *overlapping, llm(parent=root, at=5)])
    calls = {row["user.id"]: row["calls"] for row in rows("cost", "t.jsonl", "--by", "user.id")}
    assert calls == {"ann": 1, "bob": 1, "eve": 1, None: 2}


def test_a_call_has_the_agent_of_the_nearest_span_above_it_that_names_one():
    team = span("agent", agent="team", source="framework")
    member = span("agent", agent="member", source="framework", parent=team)
    turn = span(parent=member)
    calls = [
        llm(source="framework", parent=team),
        llm(parent=turn, at=1),
        llm(parent=turn, at=2, agent="its own"),
        llm(trace=team.trace_id, at=3),
    ]
    spans = team, member, turn, *calls, tool(source="framework", parent=turn), span("http", parent=turn)
    found = select("select agent from llm_calls order by start_ns", *spans)
    assert found == [("team",), ("member",), ("its own",), (None,)]
    assert (
        select("select agent from tool_calls union all select agent from http_calls", *spans)
        == [("member",)] * 2
    )
    assert select("select agent from llm_calls", member, llm(parent=member)) == [("member",)]


@pytest.mark.parametrize(
    ("name", "outer", "kept"),
    [
        ("lookup", {"ms": 900}, ["lookup"]),
        ("Look up", {"ms": 110}, ["lookup"]),
        ("refund", {"ms": 900}, ["refund", "lookup"]),
        ("refund", {"ms": 110, "status": "error"}, ["refund", "lookup"]),
    ],
)
def test_a_frameworks_tool_that_does_more_than_call_another_is_a_call_of_its_own(name, outer, kept):
    theirs = normalise(foreign_tool(name, {}, 1, **outer))
    spans = theirs, tool("lookup", parent=theirs, at=0.001)
    assert select("select list(tool_name order by started_at) from tool_calls", *spans) == [(kept,)]


def test_a_day_may_have_an_offset_and_a_month_is_no_day():
    assert parse_time("2026-12-01+02:00", end_of_day=True) == parse_time("2026-12-01 22:00")
    with pytest.raises(spanreel.SpanreelError, match="Can't read"):
        parse_time("202612")
