"""The `usage` object of OpenAI's APIs, in the spellings of the providers that copy it."""

from spanreel_instrumentation.dialects.reading import Fields, first_known, rest, total
from spanreel_instrumentation.dialects.writing import present
from spanreel_instrumentation.model import Json, Reply, Usage

_TICKS_PER_USD = 1e10


def read_usage(usage: Fields | None) -> Usage:
    if not usage:
        return Usage()
    given = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    made = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    return Usage(
        first_known(usage.get("prompt_tokens"), usage.get("input_tokens")),
        first_known(usage.get("completion_tokens"), usage.get("output_tokens")),
        first_known(
            given.get("cached_tokens"),
            usage.get("prompt_cache_hit_tokens"),
            usage.get("num_cached_tokens"),
            usage.get("cached_tokens"),
            usage.get("cache_read_input_tokens"),
        ),
        first_known(given.get("cache_write_tokens"), usage.get("cache_creation_input_tokens")),
        first_known(made.get("reasoning_tokens"), usage.get("reasoning_tokens")),
    )


def add_usage(reply: Reply, usage: Fields | None) -> Reply:
    """The reply, with its counts and what else sets its price."""
    if not usage:
        return reply
    reply.usage, reply.charge = read_usage(usage), charge_in(usage)
    searches = usage.get("server_tool_use_details") or usage.get("server_tool_use") or {}
    reply.rare_counts = {
        "audio_input": (usage.get("prompt_tokens_details") or {}).get("audio_tokens"),
        "audio_output": (usage.get("completion_tokens_details") or {}).get("audio_tokens"),
        "web_search": searches.get("web_search_requests") or usage.get("num_search_queries"),
    }
    if "citation_tokens" in usage:
        _add_research(reply, usage["citation_tokens"], usage.get("total_tokens"))
    _add_what_only_the_total_has(reply, usage.get("total_tokens"))
    if "service_tier" in usage:  # Mistral's
        reply.tier = reply.tier or usage["service_tier"]
    return reply


def _add_research(reply: Reply, cited: Json, in_all: Json) -> None:
    """Perplexity bills the text that it cites as input, and reasoning beside the whole of the answer."""
    counts = reply.usage
    asked, answered, reasoned = counts.input_tokens, counts.output_tokens, counts.reasoning_tokens
    if isinstance(cited, int):
        reply.rare_counts["unbilled_input"] = -cited
    if isinstance(answered, int) and isinstance(reasoned, int) and in_all == total(asked, answered):
        reply.rare_counts["unbilled_output"] = -min(answered, reasoned)


def _add_what_only_the_total_has(reply: Reply, in_all: Json) -> None:
    """xAI counts reasoning beside the output, some gateways the cache beside the input, and Gemini's
    thinking has no count of its own."""
    counts = reply.usage
    asked, answered = counts.input_tokens, counts.output_tokens
    if not (isinstance(in_all, int) and isinstance(asked, int) and isinstance(answered, int)):
        return
    if (beyond := in_all - asked - answered) <= 0:
        return
    if beyond == counts.reasoning_tokens:
        counts.output_tokens = answered + beyond
    elif beyond == total(counts.cache_read_tokens, counts.cache_write_tokens):
        counts.input_tokens = asked + beyond
    elif beyond != reply.rare_counts["audio_input"]:  # Mistral's, which it bills by the minute
        reply.rare_counts["unbilled_output"] = -beyond


def charge_in(usage: Fields) -> Json:
    if isinstance(ticks := usage.get("cost_in_usd_ticks"), int):
        return ticks / _TICKS_PER_USD
    cost = usage.get("cost")
    return cost.get("total_cost") if isinstance(cost, dict) else cost


def write_usage(usage: Usage, given: str, made: str) -> Fields:
    """`given` and `made` are the API's names for input and output tokens."""
    counts = (usage.input_tokens, usage.output_tokens)
    cached = present(cached_tokens=usage.cache_read_tokens, cache_write_tokens=usage.cache_write_tokens)
    return rest(
        {
            given: usage.input_tokens,
            made: usage.output_tokens,
            "total_tokens": None if None in counts else sum(filter(None, counts)),
            f"{given}_details": cached or None,
            f"{made}_details": present(reasoning_tokens=usage.reasoning_tokens) or None,
        }
    )
