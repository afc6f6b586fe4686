"""From an exchange to the attributes of its span."""

from dataclasses import replace
from functools import lru_cache

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.canonical import body_form, http_form, request_hash, route_of
from spanreel_instrumentation.dialects import DIALECTS, find_dialect
from spanreel_instrumentation.dialects.base import Dialect
from spanreel_instrumentation.errors import logger
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.model import Json, Prompt, Reply
from spanreel_instrumentation.payloads import exchange_attributes, request_of, response_of
from spanreel_instrumentation.providers import STANDARD_TIER, address_of, provider_name, tier_named
from spanreel_instrumentation.redaction import Redactor, count_placeholders
from spanreel_instrumentation.sinks import SCOPE_NAME
from spanreel_instrumentation.span import Attributes, Span, json_bytes, payload_digest

_MOST_TOKENS = 2**31
_PARAMETERS = {
    name: attr.REQUEST_PARAMETER_PREFIX + name
    for name in (
        *("temperature", "top_p", "top_k", "max_tokens", "stop_sequences"),
        *("seed", "frequency_penalty", "presence_penalty"),
    )
} | {"choice_count": attr.CHOICE_COUNT}


def describe(
    request: Request,
    response: Response,
    dialect: Dialect | None,
    provider: str | None,
    for_replay: bool = True,
) -> Attributes:
    """The exchange must be scrubbed already."""
    form = body_form(request) if dialect else http_form(request, provider is not None)
    attributes = endpoint_attributes(request.url, dialect, provider).copy()
    if dialect:
        _add_conversation(attributes, dialect, request.url, form, response)
    if response.status and response.status >= 400:
        attributes.setdefault(attr.ERROR_TYPE, str(response.status))
    attributes |= exchange_attributes(request, response, for_replay)
    attributes[attr.COMPLETE] = response.failure is None
    attributes[attr.REQUEST_HASH] = request_hash(route_of(request, dialect), form)
    attributes[attr.DIGEST] = payload_digest(attributes)
    asked, reply = attributes[attr.REQUEST_BODY], attributes.get(attr.RESPONSE_BODY, "")
    if redactions := count_placeholders(asked) + count_placeholders(reply):
        attributes[attr.REDACTIONS] = redactions
    return attributes


@lru_cache(maxsize=256)
def endpoint_attributes(url: str, dialect: Dialect | None, provider: str | None) -> Attributes:
    """What is known before the call, for samplers. The result is shared: copy it."""
    host, port = address_of(url)
    attributes: Attributes = {attr.SERVER_ADDRESS: host, attr.SERVER_PORT: port or 80}
    if provider:
        attributes[attr.PROVIDER] = provider
    if dialect:
        attributes[attr.OPERATION], attributes[attr.DIALECT] = dialect.operation, dialect.name
    return attributes


def _add_conversation(
    attributes: Attributes, dialect: Dialect, url: str, body: Json, response: Response
) -> None:
    """A body that the dialect can't read is still stored and replayed, with fewer attributes."""
    try:
        _add_prompt(attributes, dialect.read_request(url, body))
    except Exception:
        logger.debug("A request is not in the shape of %s", dialect.name, exc_info=True)
    try:
        if response.chunks:
            _add_reply(attributes, dialect.read_response(response))
    except Exception:
        logger.debug("A reply is not in the shape of %s", dialect.name, exc_info=True)
    if attributes.get(attr.STREAM) and response.chunk_times_ms and response.status == 200:
        attributes[attr.TIME_TO_FIRST_CHUNK] = response.chunk_times_ms[0] / 1000


def _add_prompt(attributes: Attributes, prompt: Prompt) -> None:
    attributes[attr.STREAM] = prompt.stream
    attributes[attr.INPUT_MESSAGES] = json_bytes(prompt.messages).decode()
    if prompt.model:
        attributes[attr.REQUEST_MODEL] = str(prompt.model)
    if prompt.system:
        attributes[attr.SYSTEM_INSTRUCTIONS] = json_bytes(prompt.system).decode()
    if prompt.tools:
        attributes[attr.TOOL_DEFINITIONS] = json_bytes(prompt.tools).decode()
    for name, value in prompt.parameters.items():
        if name in _PARAMETERS:
            is_real = name.endswith(("temperature", "top_p", "penalty")) and isinstance(value, int)
            attributes[_PARAMETERS[name]] = float(value) if is_real else value
    if "response_format" in prompt.parameters:
        attributes[attr.OUTPUT_TYPE] = "json"


def _add_reply(attributes: Attributes, reply: Reply) -> None:
    # A server may put anything in these fields, and SQL has typed columns for them.
    if reply.id is not None:
        attributes[attr.RESPONSE_ID] = str(reply.id)
    if reply.model is not None:
        attributes[attr.RESPONSE_MODEL] = str(reply.model)
    if reply.error_type is not None:
        attributes[attr.ERROR_TYPE] = str(reply.error_type)
    add_usage_attributes(attributes, reply)
    if reply.finish_reasons:
        attributes[attr.FINISH_REASONS] = list(map(str, reply.finish_reasons))
    if reply.messages:
        attributes[attr.OUTPUT_MESSAGES] = json_bytes(reply.messages).decode()
        choice, text, tools = reply.messages[0], "", []
        for part in choice["parts"]:  # one pass for `reply.text` and `tool_calls`, as this is in every call
            if part["type"] == "text":
                text += part["content"]
            elif part["type"] == "tool_call":
                tools.append(str(part["name"]))
        if text:
            attributes[attr.OUTPUT_TEXT] = text
        attributes[attr.TOOL_NAMES] = tools
        attributes[attr.REFUSED] = choice.get("finish_reason") == "content_filter"


def add_usage_attributes(attributes: Attributes, reply: Reply) -> None:
    usage = reply.usage
    counts = [
        (attr.INPUT_TOKENS, usage.input_tokens),
        (attr.OUTPUT_TOKENS, usage.output_tokens),
        (attr.CACHE_READ_TOKENS, usage.cache_read_tokens),
        (attr.CACHE_WRITE_TOKENS, usage.cache_write_tokens),
        (attr.REASONING_TOKENS, usage.reasoning_tokens),
    ]
    for kind, count in reply.rare_counts.items():
        if count:
            counts.append((attr.RARE_COUNTS[kind], count))
    for name, count in counts:
        if count is None or not isinstance(count, (int, float)):
            continue
        if 0 <= count < _MOST_TOKENS or (name in attr.UNBILLED_COUNTS and abs(count) < _MOST_TOKENS):
            attributes[name] = int(count)
    if reply.charge and isinstance(reply.charge, (int, float)) and 0 < reply.charge < _MOST_TOKENS:
        attributes[attr.CHARGE] = float(reply.charge)
    if isinstance(reply.tier, str) and (tier := tier_named(reply.tier)) != STANDARD_TIER:
        attributes[attr.TIER] = tier


def exchange_span(
    request: Request,
    response: Response,
    *,
    start_ns: int,
    end_ns: int,
    trace_id: str,
    span_id: str,
    redactor: Redactor,
) -> Span:
    """The span of an exchange that another tool recorded."""
    dialect = find_dialect(request.method, request.url, request.body)
    provider = provider_name(request.url, request.headers.get("user-agent", ""), dialect, {})
    attributes = describe(*redactor.exchange(request, response), dialect, provider)
    attributes[attr.CATEGORY] = "llm" if dialect else "http"
    name = dialect.operation if dialect else request.method
    scope = {"name": SCOPE_NAME}
    return Span(trace_id, span_id, None, name, start_ns, end_ns, attributes, "client", scope=scope).named()


def as_model_call(span: Span) -> Span | None:
    """A plain HTTP call as it is read now, if its API had no dialect when it was stored."""
    known = span.attributes
    if not known.keys() >= {attr.HTTP_METHOD, attr.URL}:
        return None
    request = request_of(known)
    dialect = find_dialect(request.method, request.url, request.body)
    # Any other streamed body is sent unread, so such a call is plain HTTP today too.
    is_read = request.may_be_json and ("content-type" in request.headers or attr.PROVIDER in known)
    if dialect is None or not is_read:
        return None
    seen = describe(request, response_of(known), dialect, known.get(attr.PROVIDER, dialect.provider))
    anew = {attr.CATEGORY: "llm", attr.REQUEST_HASH: seen[attr.REQUEST_HASH]}
    return replace(span, attributes=seen | known | anew).named()


def completed(span: Span) -> Span:
    """Makes a draft the span that it stands for, and leaves any other as it is."""
    known = span.attributes
    if known.pop(attr.DRAFT, None) and attr.HTTP_METHOD in known and attr.URL in known:
        dialect = DIALECTS.get(known.get(attr.DIALECT, ""))
        span.attributes = (
            describe(request_of(known), response_of(known), dialect, known.get(attr.PROVIDER)) | known
        )
        span.named()
    return span
