"""Replies whose bill is more than their input and output counts, from scripted providers."""

import json
from pathlib import Path

import httpx2
import pytest

import spanreel
from spanreel_analytics.cost import cost_report
from spanreel_analytics.traces import Traces
from spanreel_exporter.foreign import normalise
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.prices import cost_of
from tests.support.spans import llm, save, span

# USD for one: an input token 1, a cached one 0.5, an image's 3, an output token 10, a search 1,000.
PRICES = '[[price]]\nmodel = "*"\ninput = 1e6\ncache_read = 5e5\noutput = 1e7\nweb_search = 1e6\n'
PRICES += "image_input = 3e6\n"
CHAT = "/v1/chat/completions", {"model": "m", "messages": []}
RESPONSES = "/v1/responses", {"model": "m", "input": "Hi"}
MESSAGES = "/v1/messages", {"model": "m", "max_tokens": 9, "messages": []}
GEMINI = "/v1beta/models/m:generateContent", {"contents": []}


def call(api, reply, provider="openai", **options):
    Path("prices.toml").write_text(PRICES)
    client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply)))
    named = {"providers": {"127.0.0.1:9": provider}, "prices": "prices.toml"}
    with spanreel.session("run.duckdb", **named | options) as run:
        client.post(f"http://127.0.0.1:9{api[0]}", json=api[1])
    return run


def chat(**usage):
    return CHAT, {"choices": [], "usage": {"prompt_tokens": 8, "completion_tokens": 2, **usage}}


def responses(*actions, status="completed", **fields):
    items = [{"type": "web_search_call", "status": status, "action": action} for action in actions]
    usage = {"input_tokens": 8, "output_tokens": 2}
    return RESPONSES, {"status": "completed", "output": items, "usage": usage, **fields}


def messages(*turns):
    return MESSAGES, {"content": [], "usage": {"input_tokens": 8, "output_tokens": 2, "iterations": turns}}


def gemini(model, *queries):
    return GEMINI, {
        "candidates": [{"groundingMetadata": {"webSearchQueries": queries}}],
        "modelVersion": model,
        "usageMetadata": {"promptTokenCount": 8, "candidatesTokenCount": 2},
    }


def reasoning(count):
    return {"completion_tokens_details": {"reasoning_tokens": count}}


def cohere(billed):
    usage = {"tokens": {"input_tokens": 8, "output_tokens": 2, "image_tokens": 5}, "billed_units": billed}
    return ("/v2/chat", CHAT[1]), {"message": {"content": []}, "usage": usage}


COHERE_EMBEDDING = (
    ("/v2/embed", {"model": "m", "input_type": "image"}),
    {"meta": {"billed_units": {"input_tokens": 8, "image_tokens": 5}}},
)
GEMINI_EMBEDDING = (
    ("/v1beta/models/m:embedContent", {"content": {}}),
    {
        "usageMetadata": {
            "promptTokenCount": 8,
            "promptTokenDetails": [{"modality": "IMAGE", "tokenCount": 5}],
        }
    },
)
SEARCH = {"type": "search"}
TURN = {"input_tokens": 3, "cache_creation_input_tokens": 1, "cache_read_input_tokens": 6, "output_tokens": 5}
CASES = {
    "reasoning within the output": (chat(total_tokens=10, **reasoning(1)), 8, 2, 28),
    "reasoning beside the output": (chat(total_tokens=11, **reasoning(1)), 8, 3, 38),
    "cache beside the input": (chat(total_tokens=14, cache_read_input_tokens=4), 12, 2, 30),
    "thinking in the total only": (chat(total_tokens=15), 8, 2, 78),
    "thinking in the total, and a cache": (chat(total_tokens=15, cached_tokens=4), 8, 2, 76),
    "audio in the total only": (chat(total_tokens=15, prompt_tokens_details={"audio_tokens": 5}), 8, 2, 28),
    "a total that is too low": (chat(total_tokens=0), 8, 2, 28),
    "a total that is no number": (chat(total_tokens="15"), 8, 2, 28),
    "a gateway's searches": (chat(server_tool_use_details={"web_search_requests": 2}), 8, 2, 2028),
    "searches and pages": (responses(SEARCH, None, {"type": "open_page"}), 8, 2, 2028),
    "a failed search": (responses(SEARCH, status="failed"), 8, 2, 28),
    "counted searches": (responses(SEARCH, tool_usage={"web_search": {"num_requests": 3}}), 8, 2, 3028),
    "grounding by the query": (gemini("gemini-3-pro", "", "a", "b", "a"), 8, 2, 2028),
    "grounding by the prompt": (gemini("gemini-2.5-pro", "a", "b"), 8, 2, 1028),
    "no grounding": (gemini("gemini-2.5-pro"), 8, 2, 28),
    "compaction": (messages({"type": "compaction", **TURN}, {"type": "message", **TURN}), 8, 2, 85),
    "research beside the total": (chat(total_tokens=10, citation_tokens=7, reasoning_tokens=4), 8, 2, 75),
    "an image that is billed and not counted": (cohere({"input_tokens": 11, "output_tokens": 2}), 8, 2, 41),
    "an image beside an embedding's text": (COHERE_EMBEDDING, 8, None, 23),
    "an image within an embedding's input": (GEMINI_EMBEDDING, 8, None, 18),
    "an advisor": (messages({"type": "advisor_message", **TURN}), 8, 2, 85),
}


@pytest.mark.parametrize(("exchange", "asked", "answered", "cost"), CASES.values(), ids=CASES)
def test_a_call_costs_what_it_is_billed_for(exchange, asked, answered, cost):
    run = call(*exchange)
    [stored] = [each for each in run.spans if each.category == "llm"]
    with Traces(["run.duckdb"], prices="prices.toml") as traces:
        [row] = traces.query("SELECT input_tokens, output_tokens, cost_usd FROM llm_calls")
        assert row == pytest.approx((asked, answered, cost))
        assert cost_report(traces).total["cost_usd"] == pytest.approx(cost)
    assert cost_of(stored.attributes, stored.start_ns, "prices.toml") == pytest.approx(cost)


@pytest.mark.parametrize(
    ("exchange", "provider", "limit", "used"),
    [
        (chat(total_tokens=15), "openai", "max_tokens", 15),
        (messages({"type": "compaction", **TURN}), "anthropic", "max_tokens", 25),
        (chat(cost=40.5), "openrouter", "max_cost_usd", 40.5),
        (chat(cost={"total_cost": 40}), "perplexity", "max_cost_usd", 40),
        (chat(cost_in_usd_ticks=40 * 10**10), "xai", "max_cost_usd", 40),
        (chat(cost=1), "openrouter", "max_cost_usd", 28),  # with the user's own key, only its fee
        (chat(cost="40"), "openrouter", "max_cost_usd", 28),
        ((("/v1/embeddings", RESPONSES[1]), chat(cost=40)[1]), "openrouter", "max_cost_usd", 40),
        (chat(cost=40), "my-gateway", "max_cost_usd", 28),  # in any currency
    ],
)
def test_a_budget_counts_it_live_and_in_replay(exchange, provider, limit, used):
    for mode in ("record", "replay"):
        call(*exchange, provider, mode=mode, **{limit: used})
        with pytest.raises(spanreel.BudgetExceeded, match=f"passed {limit}"):
            call(*exchange, provider, mode=mode, **{limit: used - 1})


def test_a_stated_charge_stands_in_for_a_missing_price_unless_the_prompt_has_grown():
    def ask(text, **options):
        api = CHAT[0], {"model": "acme/unlisted", "messages": [{"role": "user", "content": text}]}
        return call(api, chat(cost=4)[1], "openrouter", prices=None, volatile=["So+"], **options)

    for mode in ("record", "replay"):
        assert ask("So", mode=mode, max_cost_usd=4).report.budget.limits["max_cost_usd"] == (4, 4)
    with pytest.raises(spanreel.BudgetExceeded, match="has no price"):
        ask("S" + "o" * 40, max_cost_usd=4)


def test_cost_says_where_a_provider_charged_more(cli):
    def charged(usd, model="m", provider="openrouter", **columns):
        return llm(model, (8, 2), provider=provider, extra={attr.CHARGE: usd}, **columns)

    Path("prices.toml").write_text(PRICES.replace("*", "m"))
    others = [charged(28.1), charged(1.0), charged(99.0, replayed=True), charged(99.0, provider="gateway")]
    path = save("calls.jsonl", [charged(40.0), charged(5.0, "unlisted"), *others])
    said = " ".join(cli("cost", path, "--prices", "prices.toml").out.split())
    assert "For 2 calls that the total counts at $28.00, openrouter says that it charged $45.00." in said
    assert said.count("charged") == 1
    assert "charged" not in cli("cost", path, "--prices", "prices.toml", "--until", "2001-01-01").out


def test_another_vendors_answer_does_not_get_the_price_of_the_model_asked_for():
    def cost(asked, answered):
        found = llm(asked, provider="openrouter", response_model=answered)
        return cost_of(found.attributes, found.start_ns)

    assert cost("google/gemini-2.0-flash-exp:free", "acme/unlisted") is None
    assert cost("openai/gpt-4o", "openai/unlisted-snapshot") == cost("openai/gpt-4o", None) > 0


def test_on_bedrock_the_profile_that_was_asked_for_sets_the_price():
    def cost(profile, answered="claude-sonnet-4-5-20250929"):
        asked = f"{profile}.anthropic.claude-sonnet-4-5-20250929-v1:0"
        found = llm(asked, provider="aws.bedrock", response_model=answered)
        return cost_of(found.attributes, found.start_ns)

    assert cost("global", None) == cost("global") < cost("us")


@pytest.mark.parametrize(("total", "answered"), [(10, 2), (11, 3), (15, 2)])
def test_another_tools_span_has_reasoning_in_its_output(total, answered):
    counts = {"prompt": 8, "completion": 2, "completion_details.reasoning": 1, "total": total}
    given = {f"llm.token_count.{name}": count for name, count in counts.items()}
    theirs = span(extra={"openinference.span.kind": "LLM", "llm.model_name": "grok-4", **given})
    assert normalise(theirs).attributes[attr.OUTPUT_TOKENS] == answered


def test_a_reply_that_openinference_kept_whole_is_priced_like_one_of_spanreels():
    given = {"openinference.span.kind": "LLM", "output.value": json.dumps(responses(SEARCH)[1])}
    theirs = span(extra={**given, "llm.model_name": "m"})
    theirs.scope = {"name": "openinference.instrumentation.openai"}
    Path("prices.toml").write_text(PRICES)
    assert cost_of(normalise(theirs).attributes, theirs.start_ns, "prices.toml") == pytest.approx(1028)
