"""A request and another tool's record of it, as plain structures that are equal where the two agree.

Tools leave things out and reorder others, so both sides are cut down to what the span recorded.
"""

import re
from dataclasses import replace

from pydantic.alias_generators import to_snake

from spanreel_exporter.foreign.conversation import PARAMETERS, has_responses_id, invocation_of, sdk_request_of
from spanreel_exporter.foreign.values import first_of, parsed
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dialects.gemini_content import unwrapped
from spanreel_instrumentation.dialects.reading import Fields, rest
from spanreel_instrumentation.dialects.writing import pick
from spanreel_instrumentation.model import Json, Prompt, parts_in
from spanreel_instrumentation.span import Attributes
from spanreel_replayer.neutral_turns import turns_like

# Settings outside the neutral model: the attributes that hold one, and its paths in a request.
_SETTINGS = {
    "reasoning_effort": (
        ("gen_ai.request.reasoning_effort", "gen_ai.request.reasoning.level"),
        ("reasoning_effort", "reasoning.effort", "output_config.effort"),
    ),
    "reasoning_summary": (("gen_ai.request.reasoning_summary",), ("reasoning.summary",)),
    "service_tier": (("openai.request.service_tier",), ("service_tier",)),
    "thinking_type": (("anthropic.thinking.type",), ("thinking.type",)),
    "thinking_budget": (("anthropic.thinking.budget_tokens",), ("thinking.budget_tokens",)),
}
# The SDK's own arguments. Any other may have come in `extra_body`, which goes unrecorded.
_OPENAI_SETTINGS = (
    *("reasoning_effort", "verbosity", "logprobs", "logit_bias", "parallel_tool_calls"),
    *("previous_response_id", "conversation", "prompt", "functions"),
)
_ANTHROPIC_SETTINGS = ("thinking", "metadata", "service_tier")
_GEMINI_SETTINGS = ("generationConfig", "toolConfig", "safetySettings", "cachedContent")
_UNCOMPARED = ("authorization", "authorization_token", "headers", "domain_secrets", "cache_control")
"""Credentials, which a stored span may hold unscrubbed, and what only steers a cache."""
_REWRITTEN_KEYWORDS = ("title", "$schema", "additionalProperties", "discriminator")
# Parameters that a tool records whenever they are set, so that a missing one was not set.
_USUAL = ("temperature", "top_p")
_ALWAYS_RECORDED: dict[str | None, tuple[str, ...]] = {
    None: tuple(PARAMETERS),  # Spanreel's own span, as a tracing backend holds it
    "opentelemetry": (
        *_USUAL,
        "max_tokens",
        "stop_sequences",
        "seed",
        "frequency_penalty",
        "presence_penalty",
    ),
    **dict.fromkeys(("openllmetry", "openinference", "pydantic-ai"), _USUAL),
}
_LIST_ONLY_FUNCTIONS = ("openllmetry", "pydantic-ai")


def prompt_of(attributes: Attributes) -> Prompt:
    own = _own_names(attributes)
    parsed(own.get("llm.invocation_parameters"))  # raises if a length limit cut them
    prompt = invocation_of(attributes | own) or Prompt()
    prompt.model = attributes.get(attr.REQUEST_MODEL)
    if _is_echoed(prompt, attributes):
        prompt.model = attributes.get(attr.RESPONSE_MODEL)
    if '"functions"' in str(own.get("input.value")):  # which OpenInference leaves out of the settings
        prompt.extra |= pick(sdk_request_of(attributes | own) or {}, "functions")
    prompt.messages = parsed(attributes[attr.INPUT_MESSAGES])
    for part in parts_in(prompt.messages) if str(attributes.get(attr.PROVIDER)).startswith("gcp.") else ():
        if "response" in part:
            part["response"] = unwrapped(part["response"])
    prompt.system = parsed(attributes.get(attr.SYSTEM_INSTRUCTIONS, []))
    prompt.tools = parsed(attributes.get(attr.TOOL_DEFINITIONS, []))
    for name, key in PARAMETERS.items():
        if isinstance(attributes.get(key), int | float | list):  # OpenLLMetry also records "not given"
            prompt.parameters[name] = attributes[key]
    if schema := own.get("gen_ai.request.structured_output_schema"):
        is_free = parsed(schema) == {"type": "json_object"}
        prompt.parameters["response_format"] = {"type": "json", "schema": None if is_free else parsed(schema)}
    return prompt


def _is_echoed(recorded: Prompt, attributes: Attributes) -> bool:
    """Tracers of the OpenAI Agents SDK record what the reply says of the request, with defaults filled in."""
    lacks_the_request = has_responses_id(attributes) and attr.REQUEST_MODEL not in attributes
    return lacks_the_request or "created_at" in recorded.extra


def _own_names(attributes: Attributes) -> Attributes:
    """What the span's tool stored under names of its own."""
    return dict(parsed(attributes.get(attr.SOURCE_CONTENT, {})).get("attributes", {}))


def recorded_form(attributes: Attributes) -> Json:
    recorded = prompt_of(attributes)
    form = _form(recorded, recorded, attributes)
    form["parameters"] |= _recorded_settings(attributes)
    return form


def asked_form(prompt: Prompt, like: Attributes) -> Json:
    """The request, without what the span with the attributes `like` has no record of."""
    recorded = prompt_of(like)
    if _is_echoed(recorded, like):
        prompt = replace(prompt, parameters=recorded.parameters | prompt.parameters)
        if prompt.model == re.sub(r"-\d{4}-\d\d-\d\d$", "", str(recorded.model)):
            prompt.model = recorded.model
    form = _form(prompt, recorded, like)
    form["parameters"] |= {name: _asked_setting(prompt, name) for name in _recorded_settings(like)}
    return form


def _form(prompt: Prompt, recorded: Prompt, attributes: Attributes) -> Fields:
    is_pydantic_ai = attributes.get(attr.SOURCE) == "pydantic-ai"
    seen = sdk_request_of(attributes | _own_names(attributes))
    is_whole = bool(seen) or attr.SOURCE not in attributes
    parameters = _parameters(prompt, recorded, attributes, seen)
    if parameters.get("choice_count") == 1:  # every API's default, which some tools record unasked
        del parameters["choice_count"]
    form: Fields = {
        "messages": turns_like(prompt, recorded, is_pydantic_ai, is_whole),
        "parameters": parameters,
    }
    if recorded.model:
        form["model"] = str(prompt.model).removeprefix("models/")
    if attr.TOOL_DEFINITIONS in attributes or attr.SOURCE not in attributes:
        known_tools = {tool["name"]: tool for tool in recorded.tools}
        lists_all = not (
            attributes.get(attr.SOURCE) in _LIST_ONLY_FUNCTIONS or _is_echoed(recorded, attributes)
        )
        form["tools"] = [
            _tool(tool, known_tools.get(tool["name"], tool), is_pydantic_ai)
            | (_tool_settings(tool) if is_whole else {})
            for tool in prompt.tools
            if lists_all or tool["type"] == "function" or tool["name"] in known_tools
        ]
    return form


def _parameters(prompt: Prompt, recorded: Prompt, attributes: Attributes, seen: Fields | None) -> Fields:
    source = attributes.get(attr.SOURCE)
    if seen and attributes.get("llm.system") == "openai":
        own = _OPENAI_SETTINGS + ("reasoning",) * ("messages" not in seen)  # in chat it is OpenRouter's
        extras = prompt.extra.keys() & {*recorded.extra, *own} - {"stream_options"}
        return {name: prompt.extra[name] for name in extras} | prompt.parameters
    always = _ALWAYS_RECORDED.get(source, ())
    if source == "openllmetry" and attributes.get(attr.PROVIDER) == "anthropic":
        always = ()  # that SDK takes them in `extra_body`, which goes unrecorded
    if "context_window" in recorded.extra:
        always = ()  # LlamaIndex's are facts about the model, and no settings
    names = prompt.parameters.keys() & {*recorded.parameters, *always}
    found = {name: _like(prompt.parameters[name], recorded.parameters.get(name)) for name in names}
    if source == "openllmetry" and "response_format" in found:
        found["response_format"] = _as_written(found["response_format"], "required", "default")
    for name in recorded.extra.keys() & _GEMINI_SETTINGS:
        found[name] = _like(prompt.extra.get(name, {}), recorded.extra[name])
    if attributes.get("llm.system") == "anthropic":  # a framework's other settings are not the request's
        found |= {name: prompt.extra.get(name) for name in _ANTHROPIC_SETTINGS if name in recorded.extra}
    if seen:  # an argument that the body lacks may have become a header
        others = {name: prompt.extra.get(name, value) for name, value in recorded.extra.items()}
        found = _as_written(others, *_UNCOMPARED) | found
        found["disable_parallel_tool_use"] = _at(prompt.extra, "tool_choice.disable_parallel_tool_use")
    return found


def _like(value: Json, known: Json) -> Json:
    if isinstance(value, dict) and isinstance(known, dict):
        return {key: value.get(key) for key in known}
    return value


def _recorded_settings(attributes: Attributes) -> Fields:
    settings = {name: first_of(attributes, names) for name, (names, _) in _SETTINGS.items()}
    if attributes.get(attr.OUTPUT_TYPE) == "json":
        settings["output_type"] = "json"
    return {name: value for name, value in settings.items() if value}


def _asked_setting(prompt: Prompt, name: str) -> Json:
    if name == "output_type":
        return prompt.parameters.get("response_format", {}).get("type")
    found = (_at(prompt.extra, path) for path in _SETTINGS[name][1])
    return next((value for value in found if value is not None), None)


def _at(value: Json, path: str) -> Json:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _tool(tool: Fields, known: Fields, is_pydantic_ai: bool) -> Fields:
    """Tools may record a name alone."""
    is_googles = tool["name"] == tool["type"] and not tool["name"].islower()  # googleSearch is google_search
    form = {"name": to_snake(tool["name"]) if is_googles else tool["name"]}
    if known.get("description") or known.get("parameters"):
        form["description"] = tool.get("description") or ""
    if known.get("parameters"):
        schema = tool.get("parameters")
        form["parameters"] = _as_written(schema) if is_pydantic_ai else schema
    return form


def _tool_settings(tool: Fields) -> Json:
    """Such as a search's domains or an MCP server's address. Each API has its own default for `strict`."""
    return _as_written(rest(tool, "name", "description", "parameters", "strict"), *_UNCOMPARED)


def _as_written(schema: Json, *also: str) -> Json:
    """For a schema that was recorded before some keywords were rewritten to suit the provider."""
    if isinstance(schema, list):
        return [_as_written(inner, *also) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: {name: _as_written(inner, *also) for name, inner in value.items()}
        if key in ("properties", "$defs") and isinstance(value, dict)
        else _as_written(value, *also)
        for key, value in rest(schema, *_REWRITTEN_KEYWORDS, *also).items()
    }
