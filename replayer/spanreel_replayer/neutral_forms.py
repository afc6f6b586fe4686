"""A request and another tool's record of it, as plain structures that are equal where the two agree.

Tools leave things out and reorder others, so both sides are cut down to what the span recorded.
"""

import base64
import hashlib
import json
from collections.abc import Iterator
from itertools import count, zip_longest

from pydantic.alias_generators import to_snake

from spanreel_exporter.foreign.conversation import PARAMETERS, holds_openai_body, invocation_of
from spanreel_exporter.foreign.parts import tidy_part
from spanreel_exporter.foreign.values import first_of, parsed, parsed_or_text
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dialects.reading import Fields, rest
from spanreel_instrumentation.model import Json, Part, Prompt
from spanreel_instrumentation.span import Attributes

# Settings outside the neutral model: the attributes that hold one, and its paths in a request.
_SETTINGS = {
    "reasoning_effort": (
        ("gen_ai.request.reasoning_effort", "gen_ai.request.reasoning.level"),
        ("reasoning_effort", "reasoning.effort", "output_config.effort"),
    ),
    "reasoning_summary": (("gen_ai.request.reasoning_summary",), ("reasoning.summary",)),
    "thinking_type": (("anthropic.thinking.type",), ("thinking.type",)),
    "thinking_budget": (("anthropic.thinking.budget_tokens",), ("thinking.budget_tokens",)),
}
# The SDK's own arguments. Any other may have come in `extra_body`, which goes unrecorded.
_OPENAI_SETTINGS = (
    *("reasoning", "reasoning_effort", "verbosity", "logprobs", "logit_bias", "parallel_tool_calls"),
    *("previous_response_id", "conversation", "prompt"),
)
_ANTHROPIC_SETTINGS = ("thinking", "metadata", "service_tier")
_LABELS = ("type", "modality", "mime_type", "media_type", "format", "cache_control")
_REWRITTEN_KEYWORDS = ("title", "$schema", "additionalProperties", "discriminator")
_CONTENT_TYPES = (
    *("text", "blob", "uri", "file", "image", "document", "search_result", "tool_reference"),
    *("input_text", "input_image", "input_file", "image_url"),
)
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
_LONGEST_SHOWN = 200


def prompt_of(attributes: Attributes) -> Prompt:
    own = _own_names(attributes)
    parsed(own.get("llm.invocation_parameters"))  # raises if a length limit cut them
    prompt = invocation_of(attributes | own) or Prompt()
    prompt.model = attributes.get(attr.REQUEST_MODEL)
    prompt.messages = parsed(attributes[attr.INPUT_MESSAGES])
    prompt.system = parsed(attributes.get(attr.SYSTEM_INSTRUCTIONS, []))
    prompt.tools = parsed(attributes.get(attr.TOOL_DEFINITIONS, []))
    for name, key in PARAMETERS.items():
        if isinstance(attributes.get(key), int | float | list):  # OpenLLMetry also records "not given"
            prompt.parameters[name] = attributes[key]
    if schema := own.get("gen_ai.request.structured_output_schema"):
        is_free = parsed(schema) == {"type": "json_object"}
        prompt.parameters["response_format"] = {"type": "json", "schema": None if is_free else parsed(schema)}
    return prompt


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
    form = _form(prompt, prompt_of(like), like)
    form["parameters"] |= {name: _asked_setting(prompt, name) for name in _recorded_settings(like)}
    return form


def _form(prompt: Prompt, recorded: Prompt, attributes: Attributes) -> Fields:
    is_pydantic_ai = attributes.get(attr.SOURCE) == "pydantic-ai"
    turns = _turns(prompt, is_pydantic_ai)
    known_turns = turns if prompt is recorded else _turns(recorded, is_pydantic_ai)
    for turn, known in zip_longest(turns, known_turns[: len(turns)], fillvalue=Fields()):
        if "attachments" in turn:
            pairs = zip_longest(turn["attachments"], known.get("attachments", [])[: len(turn["attachments"])])
            turn["attachments"] = [_attachment(*pair) for pair in pairs]
    parameters = _parameters(prompt, recorded, attributes)
    if parameters.get("choice_count") == 1:  # every API's default, which some tools record unasked
        del parameters["choice_count"]
    form: Fields = {"messages": turns, "parameters": parameters}
    if recorded.model:
        form["model"] = str(prompt.model).removeprefix("models/")
    if attr.TOOL_DEFINITIONS in attributes or attr.SOURCE not in attributes:
        known_tools = {tool["name"]: tool for tool in recorded.tools}
        lists_all = attributes.get(attr.SOURCE) not in _LIST_ONLY_FUNCTIONS
        form["tools"] = [
            _tool(tool, known_tools.get(tool["name"], tool), is_pydantic_ai)
            for tool in prompt.tools
            if lists_all or tool["type"] == "function" or tool["name"] in known_tools
        ]
    return form


def _parameters(prompt: Prompt, recorded: Prompt, attributes: Attributes) -> Fields:
    source = attributes.get(attr.SOURCE)
    if holds_openai_body(attributes | _own_names(attributes)):
        extras = prompt.extra.keys() & {*recorded.extra, *_OPENAI_SETTINGS} - {"stream_options"}
        return {name: prompt.extra[name] for name in extras} | prompt.parameters
    always = _ALWAYS_RECORDED.get(source, ())
    if source == "openllmetry" and attributes.get(attr.PROVIDER) == "anthropic":
        always = ()  # that SDK takes them in `extra_body`, which goes unrecorded
    names = prompt.parameters.keys() & {*recorded.parameters, *always}
    found = {name: _like(prompt.parameters[name], recorded.parameters.get(name)) for name in names}
    if source == "openllmetry" and "response_format" in found:
        found["response_format"] = _as_written(found["response_format"], "required", "default")
    if "generationConfig" in recorded.extra:
        found["generationConfig"] = _like(
            prompt.extra.get("generationConfig", {}), recorded.extra["generationConfig"]
        )
    if attributes.get("llm.system") == "anthropic":  # a framework's other settings are not the request's
        found |= {name: prompt.extra.get(name) for name in _ANTHROPIC_SETTINGS if name in recorded.extra}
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
    for path in _SETTINGS[name][1]:
        value: Json = prompt.extra
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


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


def _as_written(schema: Json, *also: str) -> Json:
    """For a schema that was recorded before some keywords were rewritten to suit the provider."""
    if isinstance(schema, list):
        return [_as_written(inner, *also) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: {name: _as_written(inner, *also) for name, inner in value.items()}
        if key in ("properties", "$defs")
        else _as_written(value, *also)
        for key, value in rest(schema, *_REWRITTEN_KEYWORDS, *also).items()
    }


def _turns(prompt: Prompt, is_pydantic_ai: bool) -> list[Fields]:
    """Neighbouring messages of one role are one turn, as wire APIs cut them differently."""
    turns: list[Fields] = []
    for role, key, value in _entries(prompt, is_pydantic_ai):
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role})
        turns[-1].setdefault(key, []).append(value)
    return [turn | {"text": "\n\n".join(turn["text"])} if "text" in turn else turn for turn in turns]


def _entries(prompt: Prompt, is_pydantic_ai: bool) -> Iterator[tuple[str, str, Json]]:
    """Calls are numbered, since some APIs have no ids and some tools record the wrong ones.

    The model's own reasoning and the tools that the provider ran are left out.
    """
    numbers: dict[str | None, int] = {}
    calls, results = count(), count()
    for message in [{"role": "system", "parts": prompt.system}, *prompt.messages]:
        role = message["role"]
        for part in map(tidy_part, message["parts"]):
            match part["type"]:
                case "text" | "refusal":
                    if part.get("content"):
                        yield role, "text", part["content"]
                case "tool_call":
                    numbers[part.get("id")] = next(calls)
                    yield (
                        role,
                        "tool_calls",
                        {"name": part["name"], "arguments": _data(part.get("arguments") or {})},
                    )
                case "tool_call_response":
                    number = numbers.get(part.get("id") or "", next(results))
                    result, attachments = _result(part["response"], is_pydantic_ai)
                    yield "tool", "results", {"call": number, "result": result}
                    yield from (("tool", "attachments", set(_strings(each))) for each in attachments)
                case _ if role != "assistant":
                    yield role, "attachments", set(_strings(part))


def _data(value: Json) -> str:
    """As text, because in Python true equals 1."""
    value = parsed_or_text(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _result(response: Json, is_pydantic_ai: bool) -> tuple[str, list[Part]]:
    """A result's text and attachments. pydantic-ai records the returned value, and wraps it for Gemini."""
    if isinstance(response, list) and not is_pydantic_ai and all(map(_is_content, response)):
        parts = list(map(tidy_part, response))
        text = "\n\n".join(part["content"] for part in parts if part["type"] == "text")
        return _data(text), [part for part in parts if part["type"] != "text"]
    value = parsed_or_text(response)
    if is_pydantic_ai and isinstance(value, dict) and value.keys() == {"return_value"}:
        response = value["return_value"]
    return "" if response is None else _data(response), []


def _is_content(part: Json) -> bool:
    return isinstance(part, dict) and part.get("type") in _CONTENT_TYPES


def _strings(value: Json) -> Iterator[str]:
    """What an image or a file is made of, under whichever keys."""
    if isinstance(value, dict | list):
        for inner in rest(value, *_LABELS).values() if isinstance(value, dict) else value:
            yield from _strings(inner)
    elif isinstance(value, str) and value:
        yield value.partition(";base64,")[2] or value if value.startswith("data:") else value


def _attachment(strings: set[str], known: set[str] | None) -> list[str]:
    """A tool may keep only some of an attachment or only its type, and may keep a text file as base64."""
    raw = {text: text.encode(errors="replace") for text in strings}
    if known is not None and known <= {*strings, *(base64.b64encode(data).decode() for data in raw.values())}:
        raw = {text: text.encode(errors="replace") for text in known}
    return sorted(
        text if len(text) <= _LONGEST_SHOWN else f"sha256:{hashlib.sha256(data).hexdigest()}"
        for text, data in raw.items()
    )
