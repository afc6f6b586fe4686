"""Spans that other tools make in the shape of a model call, though no model was asked."""

import re

from spanreel_exporter.foreign.metadata import ANSWERED, error_type_of
from spanreel_exporter.foreign.values import first_of, parsed_or_text
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import Span

_SDK_SCOPE = re.compile(r"\.(?:openai|anthropic)(?:\.v\d)?$")
_ANOTHER_CLASS = re.compile(r"(?!.*(?:Completion|Embedding)|(?:Parsed|Beta)?Response\b)[A-Z]\S+")


def asked_no_model(span: Span) -> bool:
    given, scope = span.attributes, str(span.scope.get("name"))
    if scope.startswith("com.anthropic.sdk"):  # it counted tokens
        return attr.OPERATION not in given
    if span.name.endswith("._prepare_chat_with_tools"):  # LlamaIndex's
        return True
    if first_of(given, ANSWERED):
        return False
    if scope == "openinference.instrumentation.openai" and _is_another_request(span):
        return True
    # The SDK refused its arguments, as on pydantic-ai's first try.
    was_refused = span.status == "error" and error_type_of(span) in ("ValueError", "TypeError")
    return was_refused and bool(_SDK_SCOPE.search(scope))


def _is_another_request(span: Span) -> bool:
    """OpenInference takes every request of the openai SDK for a call, and names it for the reply's class."""
    if any(name.startswith(("llm.input_messages", "llm.output_messages")) for name in span.attributes):
        return False
    is_a_fetch = span.attributes.get("llm.invocation_parameters") == "{}"
    return is_a_fetch or bool(_ANOTHER_CLASS.fullmatch(span.name))


def is_a_cache_hit(span: Span) -> bool:
    """LiteLLM says so. LangChain sets the cost to 0, in a reply that OpenInference keeps whole."""
    given = span.attributes
    if str(span.scope.get("name")) == "openinference.instrumentation.langchain":
        match parsed_or_text(given.get("output.value")):
            case {"generations": [[{"message": {"kwargs": {"usage_metadata": {"total_cost": 0}}}}, *_]]}:
                return True
    return str(given.get("litellm.cache_hit")).lower() == "true"
