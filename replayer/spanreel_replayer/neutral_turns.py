"""A request's messages, cut down to what another tool's record of them holds."""

import base64
import hashlib
import json
from collections.abc import Iterator
from itertools import count, zip_longest

from spanreel_exporter.foreign.parts import tidy_part
from spanreel_exporter.foreign.values import parsed_or_text
from spanreel_instrumentation.dialects.reading import Fields, rest
from spanreel_instrumentation.model import Json, Part, Prompt

_LABELS = ("type", "modality", "mime_type", "media_type", "format", "cache_control")
_CONTENT_TYPES = (
    *("text", "blob", "uri", "file", "image", "document", "search_result", "tool_reference"),
    *("input_text", "input_image", "input_file", "image_url"),
)
_LONGEST_SHOWN = 200


def turns_like(prompt: Prompt, recorded: Prompt, is_pydantic_ai: bool, is_whole: bool) -> list[Fields]:
    """`is_whole` says that the record was read from the request itself."""
    turns = _turns(prompt, is_pydantic_ai)
    known_turns = turns if prompt is recorded else _turns(recorded, is_pydantic_ai)
    for turn, known in zip_longest(turns, known_turns[: len(turns)], fillvalue=Fields()):
        if "attachments" in turn:
            pairs = zip_longest(turn["attachments"], known.get("attachments", [])[: len(turn["attachments"])])
            turn["attachments"] = [_attachment(*pair) for pair in pairs]
        if "speakers" in known:  # a framework records names that some APIs are never sent
            turn.setdefault("speakers", known["speakers"])
        else:
            turn.pop("speakers", None)
        if not is_whole:
            turn.pop("failed_calls", None)
    return turns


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
        if message.get("name") and role != "tool" and message["parts"]:
            yield role, "speakers", message["name"]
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
                    if part.get("is_error"):
                        yield "tool", "failed_calls", number
                    yield from (("tool", "attachments", set(_strings(each))) for each in attachments)
                case _ if role != "assistant":
                    yield role, "attachments", set(_strings(part))


def _data(value: Json) -> str:
    """As text, because in Python true equals 1."""
    value = parsed_or_text(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _result(response: Json, is_pydantic_ai: bool) -> tuple[str, list[Part]]:
    """A result's text and attachments. pydantic-ai records the bare value, and may send it wrapped."""
    if isinstance(response, list) and not is_pydantic_ai and all(map(_is_content, response)):
        parts = list(map(tidy_part, response))
        text = "\n\n".join(part["content"] for part in parts if part["type"] == "text")
        return _data(text), [part for part in parts if part["type"] != "text"]
    if is_pydantic_ai and isinstance(value := parsed_or_text(response), dict) and len(value) == 1:
        match value:
            # Of its errors only a validation's, as the record of any other looks like that of a result.
            case {"return_value": bare} | {"error": [{"type": _, "loc": _, "msg": _}, *_] as bare}:
                response = bare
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
