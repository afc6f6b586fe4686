"""What made a span, what it is about, and a call's model, usage and error."""

import math
import re
from contextlib import suppress
from functools import lru_cache

from spanreel_exporter.foreign.values import first_of, parsed_or_text
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.providers import STANDARD_TIER, provider_at, provider_named, tier_named
from spanreel_instrumentation.span import Attributes, Span

_KINDS = ("openinference.span.kind", "traceloop.span.kind", attr.OPERATION, "llm.request.type")
MARKERS = frozenset(
    {
        *_KINDS,
        attr.PROVIDER,
        attr.REQUEST_MODEL,
        attr.TOOL_NAME,
        attr.AGENT_NAME,
        "gen_ai.system",
        "agent_name",
    }
)
"""A GenAI span has one of these."""

_LITELLMS_CALLS = (
    *("acompletion", "atext_completion", "aembedding"),
    *("responses", "aresponses", "anthropic_messages"),
)
_CATEGORIES = {
    **dict.fromkeys((*attr.INFERENCE_OPERATIONS, "llm", "embedding", "completion", *_LITELLMS_CALLS), "llm"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("agent", "workflow", "invoke_agent", "invoke_workflow"), "agent"),
}
_OPERATIONS = {
    "completion": "text_completion",
    "embedding": "embeddings",
    "EMBEDDING": "embeddings",
    "aembedding": "embeddings",
    "atext_completion": "text_completion",
    "interactions.create": "generate_content",
}
_OPENLLMETRY = frozenset(
    {"traceloop.span.kind", "llm.request.type", "llm.usage.total_tokens", "gen_ai.is_streaming"}
)
_SCOPES = {
    "pydantic-ai": "pydantic-ai",
    "com.anthropic.sdk": "anthropic-sdk",
    **{
        f"opentelemetry.instrumentation.{sdk}": "openllmetry"
        for sdk in ("openai.v", "anthropic", "bedrock", "google_generativeai")
    },
    "opentelemetry.": "opentelemetry",
}
_TEXTS = {
    attr.REQUEST_MODEL: ("llm.request.model_name",),
    attr.RESPONSE_MODEL: ("llm.response.model_name", "llm.model_name", "embedding.model_name"),
}
_COUNTS = {
    attr.INPUT_TOKENS: ("gen_ai.usage.prompt_tokens", "llm.token_count.prompt", "llm.usage.prompt_tokens"),
    attr.OUTPUT_TOKENS: (
        "gen_ai.usage.completion_tokens", "llm.token_count.completion", "llm.usage.completion_tokens",
    ),
    attr.CACHE_READ_TOKENS: (
        "gen_ai.usage.cache_read_input_tokens", "llm.token_count.prompt_details.cache_read",
        "gen_ai.usage.details.cache_read_tokens",
    ),
    attr.CACHE_WRITE_TOKENS: (
        attr.CACHE_CREATION_TOKENS, "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write", "gen_ai.usage.details.cache_write_tokens",
    ),
    attr.REASONING_TOKENS: (
        "gen_ai.usage.reasoning_tokens", "llm.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning", "gen_ai.usage.details.reasoning_tokens",
    ),
}  # fmt: skip
_TOTALS = ("gen_ai.usage.total_tokens", "llm.token_count.total", "llm.usage.total_tokens")
_FINISH_REASONS = (attr.FINISH_REASONS, "anthropic.message.stop_reason", "llm.finish_reason")
_TIERS = tuple(f"{tool}.response.service_tier" for tool in ("openai", "gen_ai.openai", "gen_ai", "anthropic"))
_PROVIDERS = (attr.PROVIDER, "gen_ai.system", "llm.provider", "llm.system")
_OTHER_NAMES = {
    "aws": "bedrock", "bedrock_converse": "bedrock", "az.ai.openai": "azure", "vertexai": "vertex",
    "google-vertex": "vertex", "google-gla": "gemini", "grok": "xai", "togetherai": "together",
    "together_ai": "together", "fireworks_ai": "fireworks",
}  # fmt: skip
ANSWERED = (attr.RESPONSE_ID, attr.INPUT_TOKENS, *_COUNTS[attr.INPUT_TOKENS])
"""A span with one of these got a model's reply."""
_PRINTED_COUNTS = {
    "cached_tokens": attr.CACHE_READ_TOKENS,
    "cache_creation_input_tokens": attr.CACHE_WRITE_TOKENS,
    "reasoning_tokens": attr.REASONING_TOKENS,
}
_STATUS = re.compile(r"(?:Error code|status_code): ([45]\d\d)\b|^(?:\w+: )?([45]\d\d) ")


def source_of(span: Span) -> str:
    if "openinference.span.kind" in span.attributes:
        return "openinference"
    if not _OPENLLMETRY.isdisjoint(span.attributes):
        return "openllmetry"
    scope = str(span.scope.get("name") or "unknown")
    return next((source for prefix, source in _SCOPES.items() if scope.startswith(prefix)), scope)


def category_of(attributes: Attributes) -> str | None:
    """A span that says what it is is believed, so a chain that sums its calls' usage is no call."""
    if kind := first_of(attributes, _KINDS):
        return _CATEGORIES.get(str(kind).lower())
    if attr.TOOL_NAME in attributes:
        return "tool"
    if "agent_name" in attributes or attr.AGENT_NAME in attributes:
        return "agent"
    return "llm" if attr.REQUEST_MODEL in attributes else None


def llm_attributes(span: Span, source: str) -> Attributes:
    given = span.attributes
    found: Attributes = {attr.OPERATION: _operation(given)}
    for name, others in _TEXTS.items():
        if (text := given[name] if name in given else first_of(given, others)) is not None:
            found[name] = str(text)
    for name, others in _COUNTS.items():
        count = given[name] if name in given else first_of(given, others)
        if count is not None and (digits := str(count).removesuffix(".0")).isdecimal():
            found[name] = int(digits)
    for field, digits in re.findall(r"'(\w+)': (\d{1,9})\b", str(given.get("metadata.usage_object"))):
        if field in _PRINTED_COUNTS:  # LiteLLM's
            found.setdefault(_PRINTED_COUNTS[field], int(digits))
    cached = found.get(attr.CACHE_READ_TOKENS, 0) + found.get(attr.CACHE_WRITE_TOKENS, 0)
    if found.get(attr.INPUT_TOKENS, cached) < cached:  # Anthropic's own count, which leaves the cache out
        found[attr.INPUT_TOKENS] += cached
    found |= dict.fromkeys((_COUNTS.keys() & given.keys()) - found.keys())  # such as "None" or -1: unknown
    address = first_of(given, ("gen_ai.openai.api_base", attr.SERVER_ADDRESS))
    if provider := _provider(str(first_of(given, _PROVIDERS) or ""), str(address or "")):
        found[attr.PROVIDER] = provider
    is_gemini = source == "openllmetry" and provider == "gcp.gen_ai"
    found |= _with_thoughts(found, first_of(given, _TOTALS), are_unlisted=is_gemini)
    if reasons := parsed_or_text(first_of(given, _FINISH_REASONS)):  # some tools store the list as JSON
        found[attr.FINISH_REASONS] = reasons if isinstance(reasons, list) else [reasons]
    if (tier := tier_named(str(first_of(given, _TIERS) or ""))) != STANDARD_TIER:
        found[attr.TIER] = tier
    return found | _streaming(span)


def without_route(found: Attributes) -> Attributes:
    """LiteLLM is given `openai/gpt-4o`, and asks for `gpt-4o`."""
    asked = found.get(attr.REQUEST_MODEL)
    return {name: str(asked).split("/", 1)[-1] for name in _TEXTS if asked and found.get(name) == asked}


def _with_thoughts(counts: Attributes, total: object, are_unlisted: bool) -> Attributes:
    """Thinking is billed as output. xAI counts it apart, and OpenLLMetry has Gemini's only in the total."""
    asked, answered = counts.get(attr.INPUT_TOKENS), counts.get(attr.OUTPUT_TOKENS)
    if not (isinstance(total, int) and asked and answered is not None):
        return {}
    beyond = total - asked - answered
    is_thinking = beyond > 0 and (are_unlisted or beyond == counts.get(attr.REASONING_TOKENS))
    return {attr.OUTPUT_TOKENS: answered + beyond} if is_thinking else {}


def _operation(given: Attributes) -> str:
    name = str(first_of(given, (attr.OPERATION, "llm.request.type", "openinference.span.kind")))
    if name == "completion" and "gen_ai.prompt.0.role" in given:  # how OpenLLMetry named Anthropic's chat
        return "chat"
    return _OPERATIONS.get(name, name if name in attr.INFERENCE_OPERATIONS else "chat")


@lru_cache(maxsize=256)
def _provider(name: str, address: str) -> str:
    """Tools name the SDK's maker, so a known host says more."""
    if known := provider_at(address if "://" in address else f"https://{address}"):
        return known.name
    with suppress(SpanreelError):
        return provider_named(_OTHER_NAMES.get(name.lower(), name)).name
    return name.lower()


def _streaming(span: Span) -> Attributes:
    given, found = span.attributes, dict[str, object]()
    waited = first_of(given, (attr.TIME_TO_FIRST_CHUNK, "gen_ai.client.operation.time_to_first_chunk"))
    for event in span.events[:1] if waited is None else ():
        if event["name"] == "First Token Stream Event" or event["name"].endswith(".completion.chunk"):
            waited = (event["time_ns"] - span.start_ns) / 1e9
    if waited is not None:
        is_nan = isinstance(waited, float) and not math.isfinite(waited)  # which would spoil every mean
        found = {attr.TIME_TO_FIRST_CHUNK: None if is_nan else waited, attr.STREAM: True}
    elif (streamed := first_of(given, ("gen_ai.is_streaming", "llm.is_streaming"))) is not None:
        found[attr.STREAM] = str(streamed).lower() in ("true", "1")  # LiteLLM's is text
    return found


def error_attributes(span: Span, source: str) -> Attributes:
    if span.status != "error":
        return {}
    found: Attributes = {attr.ERROR_TYPE: error_type_of(span)}
    if message := _thrown(span).get("exception.message") or span.status_message:
        found[attr.FAILURE_MESSAGE] = message
        if attr.HTTP_STATUS not in span.attributes and (status := _STATUS.search(message)):
            found[attr.HTTP_STATUS] = int(status[1] or status[2])
    return found


def error_type_of(span: Span) -> object:
    return span.attributes.get(attr.ERROR_TYPE) or _thrown(span).get("exception.type") or "_OTHER"


def _thrown(span: Span) -> Attributes:
    return next((event["attributes"] for event in span.events if event["name"] == "exception"), {})
