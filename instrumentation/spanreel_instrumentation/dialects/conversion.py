"""What a request loses when it is written for another API, found by reading back what was written."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from spanreel_instrumentation.dialects.base import WritingDialect
from spanreel_instrumentation.dialects.reading import Fields, rest
from spanreel_instrumentation.dialects.writing import (
    arguments_value,
    json_text,
    result_parts,
    with_system,
)
from spanreel_instrumentation.model import Json, Part, Prompt

_HARMLESS = {
    "stream_options", "store", "user", "metadata", "labels", "safety_identifier", "service_tier",
    "serviceTier", "keep_alive", "anthropic_version", "deployment", "prompt_cache_key",
    "prompt_cache_retention", "prompt_cache_options", "include", "cache_control", "cachePoint", "item_id",
    "status", "developer", "finish_reason", "filename", "mime_type",
}  # fmt: skip
"""Keys and types for billing, caching and bookkeeping, which don't change what the model is asked."""
_DEFAULTS = (
    *(("choice_count", 1), ("tool_choice", "auto"), ("frequency_penalty", 0), ("presence_penalty", 0)),
    *(("parallel_tool_calls", True), ("logprobs", False), ("background", False), ("raw", False)),
    *(("truncation", "disabled"), ("generationConfig", {"responseModalities": ["TEXT"]})),
    ("generation_config", {"tool_choice": "validated"}),
)
"""What frameworks spell out, and every API does unasked."""
_IN_A_CLOUD = re.compile(r"gs://|s3://|https://generativelanguage\.googleapis\.com/")
_CORE = ("type", "id", "name", "content", "arguments", "response", "modality", "uri", "file_id")


def losses(prompt: Prompt, target: WritingDialect, base_url: str = "http://localhost") -> list[str]:
    """Describes what `target` can't carry. Give `base_url` where it is known: some hosts take less."""
    request = target.write_request(prompt, base_url)
    written = target.read_request(request.url, json.loads(request.body))
    kept = Counter(_facts(written))
    # Some APIs have one text to a message, so neighbouring texts come back joined.
    texts = [(label, value) for label, value in kept if label.startswith("text in ")]
    lost = Counter(
        label
        for label, value in (Counter(_facts(prompt)) - kept).elements()
        if not any(label == other and value in text for other, text in texts)
    )
    return [label if count == 1 else f"{label} ({count} times)" for label, count in lost.items()]


def without_uploads(prompt: Prompt) -> Prompt:
    """Leaves out the files that only the provider which holds them can read."""

    def kept(parts: list[Part]) -> list[Part]:
        return [
            part | {"response": kept(inner)} if (inner := result_parts(part)) else part
            for part in parts
            if part["type"] != "file" and not _IN_A_CLOUD.match(part.get("uri") or "")
        ]

    return replace(prompt, messages=[each | {"parts": kept(each["parts"])} for each in prompt.messages])


def _facts(prompt: Prompt) -> Iterator[tuple[str, str]]:
    """Each thing that a prompt says, as a label for people and a value to compare."""
    for label, value in _statements(prompt):
        yield label, value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _statements(prompt: Prompt) -> Iterator[tuple[str, Json]]:
    has_begun = False
    for message in with_system(prompt, None):
        role = message["role"]
        if role == "system" and has_begun:
            yield "the place of a system message inside the conversation", ""
        has_begun = has_begun or role != "system"
        yield from _keys(rest(message, "role", "parts"), f"of {role} message")
        for part in message["parts"]:
            yield from _part_statements(part, f"{role} message")
    for tool in prompt.tools:
        if tool["type"] not in _HARMLESS:
            yield f"tool {tool['name']!r}", tool["type"]
        if tool["type"] == "function":
            yield from _keys(rest(tool, "type", "name"), f"of tool {tool['name']!r}")
    for name, value in rest(prompt.parameters).items():
        if name == "response_format":
            yield "parameter 'response_format'", value.get("schema")
        elif (name, value) not in _DEFAULTS:
            yield f"parameter {name!r}", value
    for key, value in prompt.extra.items():
        says_something = value not in ([], {}, "") or key == "web_search_options"  # which works when empty
        if says_something and key not in _HARMLESS and (key, value) not in _DEFAULTS:
            inner = f" ({', '.join(value)})" if value and isinstance(value, dict) else ""
            yield f"field {key!r}{inner}", value


def _part_statements(part: Part, place: str) -> Iterator[tuple[str, Json]]:
    kind = part["type"]
    if kind == "tool_call":
        yield f"call of tool {part['name']!r}", arguments_value(part)
    elif kind == "tool_call_response":
        response = part.get("response", "")
        if isinstance(response, dict) and list(response) == ["output"]:  # Gemini's wrapping
            response = response["output"]
        for inner in result_parts(part) or [{"type": "text", "content": json_text(response)}]:
            yield from _part_statements(inner, "tool result")
    elif kind in ("blob", "uri", "file"):
        yield (
            f"{part.get('modality')} in {place}",
            part.get("content") or part.get("uri") or part.get("file_id"),
        )
    elif kind in ("text", "reasoning", "refusal"):
        if part["content"]:
            yield f"{kind} in {place}", part["content"]
    else:
        if kind not in _HARMLESS:
            yield f"{kind!r} part in {place}", part
        return
    yield from _keys(rest(part, *_CORE), f"of {part.get('modality') or kind} in {place}")


def _keys(fields: Fields, place: str) -> Iterator[tuple[str, Json]]:
    return ((f"{key!r} {place}", value) for key, value in fields.items() if value and key not in _HARMLESS)
