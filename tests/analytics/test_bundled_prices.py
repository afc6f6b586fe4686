"""Costs agree with those that genai-prices itself works out."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import pytest
from genai_prices import Usage, calc_price, extract_usage

from spanreel_analytics.cost import cost_report
from spanreel_analytics.traces import Traces
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dates import to_ns
from spanreel_instrumentation.describe import exchange_span
from spanreel_instrumentation.prices import cost_of
from spanreel_instrumentation.providers import PROVIDERS
from spanreel_instrumentation.redaction import Redactor
from tests.support.data import WIRE_FILES, conversations, needs_data, request_of, response_of
from tests.support.spans import llm, save

RARE_NAMES = {
    "input_audio_tokens": "gen_ai.usage.audio.input_tokens",
    "output_audio_tokens": "gen_ai.usage.audio.output_tokens",
    "cache_audio_read_tokens": "gen_ai.usage.audio.cache_read.input_tokens",
    "input_image_tokens": "gen_ai.usage.image.input_tokens",
    "output_image_tokens": "gen_ai.usage.image.output_tokens",
    "cache_image_read_tokens": "gen_ai.usage.image.cache_read.input_tokens",
    "cache_write_1h_tokens": "spanreel.usage.cache_write_1h.input_tokens",
    "web_searches": "spanreel.usage.web_searches",
}
FLAVORS = {
    "openai_chat": "chat",
    "openai_responses": "responses",
    "openai_embeddings": "embeddings",
    "anthropic": "anthropic",
    "bedrock_anthropic": "anthropic",
}


def price_id(call):
    return PROVIDERS[call["provider"]].price_id if call["provider"] in PROVIDERS else None


def stored_usage(call):
    counts = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    rare = {
        key: count for key, name in RARE_NAMES.items() if (count := json.loads(call["attributes"]).get(name))
    }
    return Usage(
        **{name: call[name] for name in counts}, output_reasoning_tokens=call["reasoning_tokens"], **rare
    )


def by_genai_prices(call, usage):
    at = call["started_at"].replace(tzinfo=UTC)
    asked = None if (call["request_model"] or "").endswith(":free") else call["request_model"]
    for model in filter(None, (call["response_model"], asked) if price_id(call) else ()):
        with suppress(LookupError):
            return float(
                calc_price(usage, model, provider_id=price_id(call), genai_request_timestamp=at).total_price
            )
    return None


def priced_calls(spans):
    """Python, and the report, which prices sums, have to agree with the view."""
    with Traces([save("calls.jsonl", spans)]) as traces:
        in_python = {
            span.span_id: cost_of(span.attributes, span.start_ns) for span in spans if span.category == "llm"
        }
        assert dict(traces.query("SELECT span_id, cost_usd FROM llm_calls")) == pytest.approx(in_python)
        total = cost_report(traces).total
        sums = traces.query(
            "SELECT sum(spent_usd), sum(cache_saved_usd) FILTER (NOT replayed) FROM llm_calls"
        )
        assert (total["cost_usd"], total["cache_saved_usd"]) == pytest.approx(sums[0], rel=1e-9)
        # genai-prices refuses the few replies that report more cached tokens than input tokens.
        sound = "input_tokens >= coalesce(cache_read_tokens, 0)"
        return traces.query(f"SELECT * EXCLUDE (payloads) FROM llm_calls WHERE {sound}").dicts()


def assert_agreement(calls, usages=None):
    expected = list(map(by_genai_prices, calls, usages or map(stored_usage, calls)))
    assert [call["cost_usd"] for call in calls] == [
        cost and pytest.approx(cost, rel=1e-9) for cost in expected
    ]
    return [cost for cost in expected if cost is not None]


def extracted_usage(call, body):
    """What genai-prices itself reads from a reply. It reads no streams, and not every API."""
    flavor = FLAVORS.get(json.loads(call["attributes"])["spanreel.dialect"], "default")
    for each in (flavor, "default") if price_id(call) else ():
        with suppress(ValueError, LookupError, AttributeError):
            return extract_usage(json.loads(body), provider_id=price_id(call), api_flavor=each).usage
    return None


@pytest.fixture
def traffic():
    """Each priced call of the real traffic, with its attributes and its reply's body."""
    at, redactor = to_ns(datetime(2026, 12, 1, 12, tzinfo=UTC)), Redactor()
    exchanges = [each for file in WIRE_FILES for talk in conversations(file) for each in talk["exchanges"]]
    spans = [
        exchange_span(
            request_of(each),
            response_of(each),
            start_ns=at,
            end_ns=at,
            trace_id="1" * 32,
            span_id=f"{number:016x}",
            redactor=redactor,
        ).without_payloads()
        for number, each in enumerate(exchanges)
    ]
    return [
        (call, json.loads(call["attributes"]), response_of(exchanges[int(call["span_id"], 16)]).body)
        for call in priced_calls(spans)
    ]


@needs_data
def test_real_traffic_costs_what_genai_prices_says(traffic):
    billed_as_counted = [call for call, known, _ in traffic if attr.UNBILLED_COUNTS.isdisjoint(known)]
    assert len(assert_agreement(billed_as_counted)) > 550

    # It overlooks Mistral's cached tokens, an embedding's images, and what is billed beyond the counts.
    overlooked = re.compile(
        rb'"(num_cached_tokens|promptTokenDetails|web_search_call|webSearchQueries|advisor_message)"'
    )
    read = [
        (call, usage)
        for call, known, body in traffic
        if not overlooked.search(body) and known.get("spanreel.usage.unbilled.output_tokens", 0) >= 0
        if (usage := extracted_usage(call, body))
    ]
    assert len(assert_agreement(*zip(*read, strict=True))) > 250


@needs_data
@pytest.mark.skipif(version("genai-prices").startswith(("0.2.", "0.3.")), reason="needs genai-prices 0.4")
def test_real_traffic_costs_what_its_provider_charged(traffic):
    # Fees that the bundled prices lack, or have one figure for: searches, reading a file, a request's size.
    has_fee = re.compile(rb'"(web_search_requests|web_search_call|file|request_cost)"')
    stated = [
        (call["cost_usd"], known[attr.CHARGE])
        for call, known, body in traffic
        if attr.CHARGE in known and call["cost_usd"] is not None and not has_fee.search(body)
    ]
    ours, theirs = zip(*stated, strict=True)
    assert len(stated) > 30
    assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-8)


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("anthropic", "claude-sonnet-4-5"),
        ("gcp.gemini", "gemini-3-flash-preview"),
        ("gcp.gemini", "gemini-2.5-flash-image"),
        ("openai", "gpt-realtime"),
    ],
)
def test_rare_counts_agree_with_genai_prices(provider, model):
    counts = {"input_audio_tokens": 500, "cache_audio_read_tokens": 30, "output_audio_tokens": 7}
    counts |= {"input_image_tokens": 400, "cache_image_read_tokens": 20, "output_image_tokens": 11}
    if provider == "anthropic":
        counts = {"cache_write_1h_tokens": 60, "web_searches": 2}
    rare = {RARE_NAMES[key]: count for key, count in counts.items()}
    cached = {"cache_read_tokens": 900, "cache_write_tokens": 70 * (provider == "anthropic")}
    spans = [llm(model, (9000, 50), provider=provider, extra=extra, **cached) for extra in ({}, rare, rare)]
    assert len(set(assert_agreement(priced_calls(spans)))) == 2


def test_the_report_adds_up_odd_calls_as_the_view_does():
    odd = [
        {"cache_read_tokens": 500},
        {"reasoning_tokens": 500},
        {"replayed": True},
        {"fault": "timeout"},
        {},
    ]
    odd += [odd[0] | odd[1]]
    assert priced_calls([llm(tokens=(size, size), **each) for each in odd for size in (100, 200, 1000)])


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "o3"),
        ("deepseek", "deepseek-chat"),
        ("gcp.gemini", "gemini-2.5-pro"),
        ("anthropic", "claude-sonnet-4-5"),
    ],
)
def test_bundled_dates_hours_and_tiers_agree_with_genai_prices(provider, model):
    cached = {"cache_read_tokens": 900, "cache_write_tokens": 70, "reasoning_tokens": 30}
    spans = [
        llm(model, (size, 50), provider=provider, day=day + timedelta(hours=hours), **cached)
        for day in (datetime(2025, 6, 9), datetime(2025, 6, 10), datetime(2026, 12, 1))
        for hours in (0, 0.5, 3, 16.49, 16.5)
        for size in (200_000, 200_001)
    ]
    assert len({round(cost, 3) for cost in assert_agreement(priced_calls(spans))}) > 1
