"""Which of another tool's attributes and events hold content, so that they are stored as payloads."""

import re
from functools import lru_cache

from spanreel_exporter.foreign.metadata import MARKERS
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import Attributes, Span

# An application may use these names too, so they count only on a GenAI span.
_ON_A_GENAI_SPAN = re.compile(
    r"""(?: (?:in|out)put\.(?:value|images) | metadata | tool\.(?:parameters|json_schema|description)
      | llm\.(?:(?:in|out)put_messages|prompts|choices|completions|tools|function_call|invocation_parameters
          |prompt_template|request\.functions)
      | embedding\.(?:embeddings|invocation_parameters) | retrieval\.documents
      | reranker\.(?:query|(?:in|out)put_documents)
      | gen_ai\.(?:prompt|completion|request\.structured_output_schema|tool\.description
          |retrieval\.(?:query|documents)|(?:task|workflow)\.(?:in|out)put)
      | traceloop\.(?:entity\.(?:in|out)put|prompt\.template(?:_variables)?)
      | pydantic_ai\.(?:(?:all_)?messages|instructions|decision\.(?:state|questions|answers)|tool\.deferral)
      | model_request_parameters | final_result | (?:all_messages_)?events | tool_arguments | tool_response
      | inputs | embeddings | prompt | anthropic\.tool_result
      | ai\.(?:prompt|response\.(?:text|object|toolCalls))
    )(?:\.|$)""",
    re.VERBOSE,
)
# Each release of a tool brings new names, so under a tool's prefix a name's last word decides.
_ON_ANY_SPAN = re.compile(
    r"""(?:gen_ai|llm|ai|braintrust|gcp\.vertex\.agent|haystack|langfuse|langsmith|litellm|lmnr|mlflow
          |pydantic_ai|traceloop)\.
        (?!.*(?i:usage|token|cost|evaluation))
        .*(?:(?<=[._])|(?=[A-Z]))
        (?i:(?:in|out)puts?|prompts?|completions?|messages?|contents?|instructions|request|response|text
          |args|arguments|results?|tools|tool_?calls|query|documents|embeddings?|values?|data)
        (?:_json)?$""",
    re.VERBOSE,
)
# By the start of the scope's and the span's name, for tools that use no prefix or the request's own keys.
_ON_ONE_TOOLS_SPAN = {
    "litellm raw_gen_ai_request": re.compile(r"llm\."),
    "autogen ": re.compile(r"message$"),
    **dict.fromkeys(
        ("logfire.openai", "logfire.anthropic"),
        re.compile(r"(?:(?:request_|response_)?data|(?:raw_)?input|output|response|events)$"),
    ),
}
_REQUEST_PART = re.compile(
    r"(?:(?:invocation|request)_parameters|request_data|json_schema|gen_ai\.tool\.definitions"
    r"|^llm\.\w+\.(?:tools|mcp_servers|data_sources|extra_body))$"
)
_EVENTS = ("gen_ai.", "llm.content.", "db.query.", "db.search.")


def content_names(span: Span) -> tuple[str, ...]:
    """Those that are not the convention's, which are payloads as they stand."""
    return _content_among(tuple(span.attributes), f"{span.scope.get('name')} {span.name}")


def request_names(attributes: Attributes) -> list[str]:
    """Those that hold a model call's request, or its settings or tools."""
    is_call = attributes.get("openinference.span.kind") == "LLM" and "input.value" in attributes
    return _request_parts(tuple(attributes)) + ["input.value"] * is_call


def holds_content(event: Attributes) -> bool:
    name = str(event.get("name"))
    return name != attr.EVALUATION_EVENT and (
        name.startswith(_EVENTS) or any(map(_is_content_anywhere, event.get("attributes") or ()))
    )


@lru_cache(maxsize=256)
def _content_among(names: tuple[str, ...], maker: str) -> tuple[str, ...]:
    is_content = _is_content_anywhere if MARKERS.isdisjoint(names) else _is_genai_content
    own = next((own for start, own in _ON_ONE_TOOLS_SPAN.items() if maker.startswith(start)), None)
    return tuple(name for name in names if is_content(name) or (own and own.match(name)))


@lru_cache(maxsize=256)
def _request_parts(names: tuple[str, ...]) -> list[str]:
    return list(filter(_REQUEST_PART.search, names))


@lru_cache(maxsize=4096)
def _is_content_anywhere(name: str) -> bool:
    return name not in attr.PAYLOADS and bool(_ON_ANY_SPAN.match(name))


@lru_cache(maxsize=4096)
def _is_genai_content(name: str) -> bool:
    return bool(_ON_A_GENAI_SPAN.match(name)) or _is_content_anywhere(name)
