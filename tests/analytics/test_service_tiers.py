"""Calls in a flex, priority or fast tier, which have prices of their own. Providers are scripted."""

import json
import os
from pathlib import Path

import duckdb
import pytest
from genai_prices import Usage, calc_price
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import spanreel
from spanreel_analytics.cost import cost_report
from spanreel_analytics.traces import Traces
from spanreel_exporter.exporting import export
from spanreel_exporter.foreign import normalise
from spanreel_exporter.push import push
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dates import parse_time
from spanreel_instrumentation.prices import cost_of
from tests.analytics.test_billed_usage import CHAT, GEMINI, MESSAGES, RESPONSES, call, chat, responses
from tests.support.spans import llm, save, span

STANDARD = float(calc_price(Usage(input_tokens=100, output_tokens=10), "gpt-5.2").total_price)
TIMES = {None: 1, "flex": 0.5, "priority": 2}


def in_tier(tier, model="gpt-5.2", **columns):
    return llm(model, extra={attr.TIER: tier}, **columns)


def ballast():
    """Makes a file so large that it is read in place."""
    return span(extra={"noise": os.urandom(400_000).hex()})


def costs(*paths, prices=None):
    with Traces(paths, prices=prices) as traces:
        found = dict(traces.query("select service_tier, sum(cost_usd) from llm_calls group by all"))
        assert cost_report(traces).total["cost_usd"] == pytest.approx(sum(found.values()))
    return found


@pytest.mark.parametrize(
    ("api", "reply", "tier"),
    [
        (CHAT, {**chat()[1], "service_tier": "default"}, None),
        (CHAT, {**chat()[1], "service_tier": "priority"}, "priority"),
        (RESPONSES, responses(service_tier="flex")[1], "flex"),
        (MESSAGES, {"content": [], "usage": {"speed": "fast", "service_tier": "standard"}}, "fast"),
        (MESSAGES, {"content": [], "usage": {"speed": "standard", "service_tier": "priority"}}, "priority"),
        (GEMINI, {"usageMetadata": {"serviceTier": "priority"}}, "priority"),
        (GEMINI, {"usageMetadata": {"trafficType": "ON_DEMAND_PRIORITY"}}, "priority"),
        (GEMINI, {"usageMetadata": {"trafficType": "ON_DEMAND"}}, None),
        (("/model/m/converse", {"messages": []}), {"output": {}, "serviceTier": {"type": "flex"}}, "flex"),
    ],
)
def test_a_call_outside_the_standard_tier_names_its_own(api, reply, tier):
    assert call(api, reply).spans[-1].attributes.get(attr.TIER) == tier


@pytest.mark.filterwarnings("error::spanreel.SpanreelWarning")
@pytest.mark.parametrize(("tier", "times"), [("priority", 2), ("flex", 0.5)])
def test_a_budget_counts_a_tier_at_its_price(tier, times):
    standard = float(calc_price(Usage(input_tokens=8, output_tokens=2), "gpt-5.2").total_price)
    reply = {**chat()[1], "model": "gpt-5.2", "service_tier": tier}
    for mode in ("record", "replay"):
        run = call(CHAT, reply, mode=mode, prices=None, max_cost_usd=1)
        assert run.report.budget.limits["max_cost_usd"][0] == pytest.approx(standard * times)


@pytest.mark.parametrize("day", ["2026-09-01", "2026-10-12", "2026-12-01"])
@pytest.mark.parametrize("size", [1000, 500_000])
def test_a_tiers_price_goes_by_the_date_and_the_size(day, size):
    found = llm("gpt-5.6-sol", (size, 10), day=day, extra={attr.TIER: "priority"})
    theirs = calc_price(
        Usage(input_tokens=size, output_tokens=10),
        "gpt-5.6-sol",
        provider_id="openai",
        genai_request_timestamp=parse_time(day),
        price_context={"service_tier": "priority"},
    )
    assert cost_of(found.attributes, found.start_ns) == pytest.approx(float(theirs.total_price))


@pytest.mark.parametrize("form", ["small.duckdb", "large.duckdb", "text.jsonl", "one.parquet", "lake"])
def test_each_tier_has_its_price_in_every_kind_of_store(form):
    calls = [in_tier(tier, at=number) for number, tier in enumerate(TIMES)]
    source = save(Path("source.duckdb"), calls + [ballast()] * (form != "small.duckdb"))
    if form == "lake":
        push([source], form)
    else:
        export([source], Path(form))
    expected = pytest.approx({tier: STANDARD * times for tier, times in TIMES.items()})
    assert costs(form) == expected
    assert {
        each.attributes.get(attr.TIER): cost_of(each.attributes, each.start_ns) for each in calls
    } == expected


def test_a_large_file_without_tiers_is_priced_without_reading_its_attributes():
    def reads_attributes(*calls):
        with Traces([save(Path("large.duckdb"), [*calls, ballast()])]) as traces:
            [(_, plan)] = traces.query("explain select sum(cost_usd) from llm_calls")
        return "attributes" in plan

    assert reads_attributes(in_tier("flex"))
    assert not reads_attributes(in_tier(None))


@pytest.mark.parametrize("store", ["store.duckdb", "store"])
def test_a_store_that_grows_keeps_its_tiers(store):
    for tier, noise in ((None, 300_000), ("flex", 0), (None, 0)):
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(spanreel.DuckDBSpanExporter(store)))
        attributes = in_tier(tier).attributes | {"noise": os.urandom(noise).hex()}
        provider.get_tracer("test").start_span("chat", attributes=attributes).end()
        provider.shutdown()
    assert costs(store) == pytest.approx({None: 2 * STANDARD, "flex": STANDARD / 2})
    [file] = Path(store).glob("*.duckdb") if store == "store" else [store]
    with duckdb.connect(file, read_only=True) as plain:
        [(mark,)] = plain.sql("select comment from duckdb_tables()").fetchall()
    assert json.loads(mark) == {"spanreel_format": 1, "service_tiers": True}


def test_a_price_file_can_name_a_tier():
    entry = '[[price]]\nmodel = "{}"\n{}\ninput = {}e4\noutput = 0\n'
    entries = [("m", "", 1), ("*", 'service_tier = "Flex"', 2), ("gpt-5.2", 'service_tier = "default"', 3)]
    Path("prices.toml").write_text("".join(entry.format(*each) for each in entries))
    for model, expected in (("m", [1, 2, 1]), ("gpt-5.2", [3, 2, 2 * STANDARD])):
        path = save(Path("calls.jsonl"), [in_tier(tier, model) for tier in TIMES])
        assert costs(path, prices="prices.toml") == pytest.approx(dict(zip(TIMES, expected, strict=True)))


def test_an_estimator_is_told_the_tier():
    def estimate(call):
        return 7 if call.service_tier == "flex" else None

    flex = in_tier("flex")
    assert cost_of(flex.attributes, flex.start_ns, estimate) == 7
    path = save(Path("calls.jsonl"), [flex, in_tier(None)])
    assert costs(path, prices=estimate) == pytest.approx({"flex": 7, None: STANDARD})


@pytest.mark.parametrize("table", ["prices", "estimates"])
def test_saved_sql_that_joins_on_the_model_alone_counts_each_call_once(table):
    path = save(Path("calls.jsonl"), [*map(in_tier, TIMES), in_tier("flex", "gpt-4o")])
    joined = f"llm_usage JOIN {table} USING (provider, request_model, response_model)"
    applies = "start_ns >= since_ns AND start_ns < until_ns" if table == "prices" else "true"
    with Traces([path], prices=lambda call: 1) as traces:
        assert traces.query(f"SELECT count(*) FROM {joined} WHERE {applies}") == [(4,)]


def test_another_model_is_priced_in_the_same_tier():
    with Traces([save(Path("calls.jsonl"), [in_tier("flex", "o3"), in_tier(None, "o3")])]) as traces:
        assert cost_report(traces, as_model="gpt-5.2").total["as_model_usd"] == pytest.approx(1.5 * STANDARD)


def test_grouping_by_the_columns_name_points_to_the_attribute(cli):
    path = save(Path("calls.jsonl"), [in_tier("flex")])
    assert attr.TIER in cli("cost", path, "--by", "service_tier").err
    assert "flex" in cli("cost", path, "--by", attr.TIER).out


def test_the_report_names_a_tier_that_has_no_price(cli):
    path = save(Path("calls.jsonl"), [in_tier("scale"), in_tier("flex"), in_tier("flex", "mystery")])
    assert "The standard tier's price stands in for gpt-5.2 in scale. " in " ".join(
        cli("cost", path).out.split()
    )


@pytest.mark.parametrize(
    ("given", "tier"),
    [
        ({"openai.response.service_tier": "priority"}, "priority"),
        ({"gen_ai.openai.response.service_tier": "flex"}, "flex"),
        ({"anthropic.response.service_tier": "standard"}, None),
        ({"openai.request.service_tier": "priority", "openai.response.service_tier": "default"}, None),
    ],
)
def test_another_tools_span_has_the_tier_that_answered(given, tier):
    assert normalise(span(extra={attr.OPERATION: "chat", **given})).attributes.get(attr.TIER) == tier
