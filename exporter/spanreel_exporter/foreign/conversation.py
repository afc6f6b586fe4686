"""A call's messages, tools and parameters in the neutral model, from wherever a tool put them."""

from collections.abc import Callable
from contextlib import suppress

from spanreel_exporter.foreign import flattened
from spanreel_exporter.foreign.parts import tidy_messages, tidy_part, tidy_tool
from spanreel_exporter.foreign.values import HIDDEN, ODD_DATA, first_of, parsed, parsed_or_text
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.describe import add_usage_attributes
from spanreel_instrumentation.dialects import DIALECTS, Dialect
from spanreel_instrumentation.dialects.reading import rest, take_parameters
from spanreel_instrumentation.model import Json, Message, Prompt, Reply, parts_in
from spanreel_instrumentation.span import Attributes, Span, to_json

PARAMETERS = {
    **{
        name: attr.REQUEST_PARAMETER_PREFIX + name
        for name in (
            *("temperature", "top_p", "top_k", "max_tokens", "stop_sequences", "seed"),
            *("frequency_penalty", "presence_penalty"),
        )
    },
    "choice_count": attr.CHOICE_COUNT,
}
"""The attribute for each of the neutral model's plain parameters."""

_Reader = Callable[[Attributes], Json]
_READERS: dict[str, tuple[_Reader, Callable[[Json], Json]]] = {
    attr.INPUT_MESSAGES: (flattened.input_messages, tidy_messages),
    attr.OUTPUT_MESSAGES: (flattened.output_messages, tidy_messages),
    attr.SYSTEM_INSTRUCTIONS: (lambda _: None, lambda parts: list(map(tidy_part, parts))),
    attr.TOOL_DEFINITIONS: (flattened.tool_definitions, lambda tools: list(map(tidy_tool, tools))),
}
_RECORD_TOOLS = ("openllmetry", "openinference", "pydantic-ai", "opentelemetry.instrumentation.genai.")
_REPLY_MARKS = {"choices": "openai_chat", "output": "openai_responses", "stop_reason": "anthropic"}
_GOOGLES_NAMES = {"max_output_tokens": "max_tokens", "stop_sequences": "stop_sequences"}
_GOOGLES_SCOPE = "openinference.instrumentation.google_genai"
_BODY_SCOPES = (_GOOGLES_SCOPE, *(f"openinference.instrumentation.{sdk}" for sdk in ("openai", "anthropic")))


def conversation_attributes(span: Span, source: str) -> Attributes:
    given = span.attributes
    for event in span.events:
        if event["name"].startswith("gen_ai."):  # the convention lets content stand on an event
            given = event["attributes"] | given
    found: Attributes = {}
    content: dict[str, Json] = {}
    unreadable = set()
    if source == "openinference":
        with suppress(*ODD_DATA):
            _read_bodies(span, found, content)
    may_be_flat = source in ("openinference", "openllmetry") or attr.INPUT_MESSAGES not in given
    for name, (read_flat, tidy) in _READERS.items():
        try:
            if name in given:
                content[name] = tidy(stored := parsed(given[name]))
                if content[name] == stored and isinstance(given[name], str):
                    found[name] = given[name]
            elif may_be_flat and name not in content and (value := read_flat(given)):
                content[name] = tidy(value)
        except ODD_DATA:
            unreadable.add(name)
    reply = Reply(content.get(attr.OUTPUT_MESSAGES, []))
    if len(reply.messages) > 1 and _lists_blocks(reply.messages, given | found):
        parts = parts_in(reply.messages)
        reply.messages = content[attr.OUTPUT_MESSAGES] = [{**reply.messages[-1], "parts": parts}]
        found.pop(attr.OUTPUT_MESSAGES, None)
    elif len(reply.messages) > 1:
        found[attr.CHOICE_COUNT] = given.get(attr.CHOICE_COUNT, len(reply.messages))
    # Where a tool would have listed the tools, having none is a fact.
    scope = str(span.scope.get("name"))
    is_agents_chat = scope.endswith(".openai_agents") and span.name == "generation"
    lists_tools = (source in _RECORD_TOOLS or scope.startswith(_RECORD_TOOLS)) and not is_agents_chat
    if lists_tools and attr.INPUT_MESSAGES in content and attr.TOOL_DEFINITIONS not in unreadable:
        content.setdefault(attr.TOOL_DEFINITIONS, None if reply.tool_calls else [])
    found |= {
        name: to_json(value) for name, value in content.items() if name not in found and value is not None
    }
    return _summary(reply, given) | found


def _lists_blocks(messages: list[Message], given: Attributes) -> bool:
    """Whether the output messages are the blocks of one choice, and not several choices."""
    is_anthropic = str(first_of(given, (attr.PROVIDER, "gen_ai.system"))).lower() == "anthropic"
    has_one_choice = is_anthropic or has_responses_id(given) or given.get("openai.api.type") == "responses"
    all_finish = all(message.get("finish_reason") for message in messages)
    return given.get(attr.CHOICE_COUNT, 1) == 1 and (has_one_choice or not all_finish)


def has_responses_id(given: Attributes) -> bool:
    return str(given.get(attr.RESPONSE_ID)).startswith("resp_")


def _summary(reply: Reply, given: Attributes) -> Attributes:
    found: Attributes = {}
    if reply.messages:
        found[attr.TOOL_NAMES] = [call.get("name") for call in reply.tool_calls]
    texts = [part.get("content") for part in reply.parts if part["type"] == "text"]
    if any(texts) and all(isinstance(text, str) and text != HIDDEN for text in texts):
        found[attr.OUTPUT_TEXT] = reply.text
    reasons = [choice["finish_reason"] for choice in reply.messages if choice.get("finish_reason")]
    if reasons and attr.FINISH_REASONS not in given:
        found[attr.FINISH_REASONS] = reasons
    return found


def _read_bodies(span: Span, found: Attributes, content: dict[str, Json]) -> None:
    """OpenInference keeps the SDK's request and reply whole, which says more than its flattened messages."""
    given = span.attributes
    prompt = invocation_of(given)
    if prompt:
        found |= {PARAMETERS[name]: value for name, value in prompt.parameters.items() if name in PARAMETERS}
        if span.scope.get("name") != _GOOGLES_SCOPE:  # there the URL asks for a stream
            found[attr.STREAM] = prompt.stream
    if model := (prompt and prompt.model) or first_of(given, ("llm.model_name", "embedding.model_name")):
        found[attr.REQUEST_MODEL] = model
    if span.scope.get("name") not in _BODY_SCOPES:
        return
    with suppress(*ODD_DATA):
        body = parsed(given["input.value"])
        # Gemini's reader would respell the mark of a hidden image, as it does base64.
        is_geminis = "contents" in body and HIDDEN not in given["input.value"]
        prompt = (DIALECTS["gemini"] if is_geminis else _dialect_of(given, body)).read_request("", body)
        if prompt.messages and attr.INPUT_MESSAGES not in given:
            content |= {attr.INPUT_MESSAGES: prompt.messages, attr.TOOL_DEFINITIONS: prompt.tools}
            content[attr.SYSTEM_INSTRUCTIONS] = prompt.system or None
    body = parsed(given["output.value"])
    [dialect] = (DIALECTS[name] for key, name in _REPLY_MARKS.items() if key in body)
    reply = dialect.read_events([body])
    content[attr.OUTPUT_MESSAGES] = reply.messages
    # In a long chat, the limit on the number of attributes drops those that hold the usage.
    add_usage_attributes(found, reply)
    found[attr.FINISH_REASONS] = reply.finish_reasons
    if reply.id:
        found[attr.RESPONSE_ID] = reply.id


def invocation_of(given: Attributes) -> Prompt | None:
    """The settings of the request, from the attributes that OpenInference made."""
    settings = parsed_or_text(
        first_of(given, ("llm.invocation_parameters", "embedding.invocation_parameters"))
    )
    body = parsed_or_text(given.get("input.value"))
    body = body if isinstance(body, dict) else {}
    if "contents" in body and "generation_config" in body:
        config = settings if isinstance(settings, dict) else {}
        return DIALECTS["gemini"].read_request("", rest(body, "contents") | {"generation_config": config})
    if not isinstance(settings, dict):
        return None
    if given.get("llm.system") == "mistralai":  # that SDK's "unset" is recorded as an empty text
        settings = {name: value for name, value in settings.items() if value != ""}
    if given.get("llm.provider") == "ollama" and isinstance(settings.get("options"), dict):
        return DIALECTS["ollama_chat"].read_request("", {"stream": False} | settings)
    prompt = _dialect_of(given, body).read_request("", settings)
    prompt.parameters |= take_parameters(prompt.extra, _GOOGLES_NAMES)
    return prompt


def sdk_request_of(given: Attributes) -> dict[str, Json] | None:
    """What OpenInference saw, if that is the openai SDK's very body or the anthropic SDK's arguments."""
    body, settings = (
        parsed_or_text(given.get(name)) for name in ("input.value", "llm.invocation_parameters")
    )
    is_body = isinstance(body, dict) and isinstance(settings, dict) and "model" in body
    is_sdks = (
        is_body and given.get("llm.system") in ("openai", "anthropic") and settings.keys() <= body.keys()
    )
    return body if is_sdks else None


def _dialect_of(given: Attributes, body: dict[str, Json]) -> Dialect:
    if given.get("llm.system") == "anthropic":
        return DIALECTS["anthropic"]
    is_responses = "input" in body and given.get("openinference.span.kind") == "LLM"
    return DIALECTS["openai_responses" if is_responses else "openai_chat"]
