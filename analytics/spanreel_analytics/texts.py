"""A span's payloads as plain text."""

import json
import re
from contextlib import suppress
from itertools import groupby

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.canonical import canonical_text, parse_json, without_generated_cache_key
from spanreel_instrumentation.dialects.reading import NEUTRAL_TYPES, Fields, rest
from spanreel_instrumentation.dialects.writing import of_type
from spanreel_instrumentation.model import Json, Message, parts_in, text_of
from spanreel_instrumentation.span import Span

_PLAIN_FIELDS = {
    "url": attr.URL,
    "tools": attr.TOOL_DEFINITIONS,
    "arguments": attr.TOOL_ARGUMENTS,
    "served model": attr.RESPONSE_MODEL,
    "status": attr.HTTP_STATUS,
    "error": attr.ERROR_TYPE,
    "finish reasons": attr.FINISH_REASONS,
    "result": attr.TOOL_RESULT,
}
# Fields of a request's body that are compared in their neutral form, or that hold a fresh id each run.
_NEUTRAL_FIELDS = frozenset(
    {"messages", "input", "contents", "prompt", "system", "instructions", "systemInstruction", "tools"}
    | {"model", "previous_response_id", "conversation", "system_instruction", "previous_interaction_id"}
)
# Fields of a provider's own part that are new in each run, or that only steer its cache.
_FRESH_FIELD = re.compile(
    r"(|call_|tool_use_|container_|approval_request_)id|toolUseId|retrieved_at|cache_control"
    r"|encrypted_.*|.*[sS]ignature"
)
_FRESH_IN_AN_ERROR = re.compile(r"(?i)(|request|trace|correlation|error)[_-]?id|time(stamp)?|date|instance")
_ID_IN_A_MESSAGE = re.compile(r"\b(?=[\w-]{0,60}\d)[\w-]{20,}")
_ARGUMENTS = ("input", "args", "arguments")
# Fields of a message or a part that its text shows, or that each API and framework fills in its own way.
_NO_SETTING = frozenset(
    {"role", "type", "content", "uri", "file_id", "response", "arguments", "modality", "mime_type", "status"}
    | {"developer", "finish_reason", "item_id", "citations", "annotations", "prompt_cache_breakpoint"}
)
_MODELS_SETTINGS = ("name", "namespace", "toolset_name", "prefix")
"""The rest of what a model's own message holds is new in each run."""


def call_fields(span: Span) -> dict[str, str]:
    """What a call asked and got, without the ids and times that differ on every run."""
    found = span.attributes
    fields = {
        "name": found.get(attr.TOOL_NAME) or found.get(attr.HTTP_METHOD),
        "model": found.get(attr.REQUEST_MODEL),
    }
    if instructions := found.get(attr.SYSTEM_INSTRUCTIONS):
        fields["instructions"] = parts_text(instructions)
    asked, answered = (message_texts(found.get(name)) for name in (attr.INPUT_MESSAGES, attr.OUTPUT_MESSAGES))
    fields |= {f"message {number} ({role})": text for number, (role, text) in enumerate(asked)}
    fields |= _parameters(span) if asked else {"request": found.get(attr.REQUEST_BODY)}
    fields |= {label: found.get(name) for label, name in _PLAIN_FIELDS.items()}
    if span.category == "llm":
        fields["url"] = None  # the same call may go through another gateway
    reply = found.get(attr.RESPONSE_BODY) if attr.ERROR_TYPE not in found else _refusal(span)
    fields["reply"] = "\n".join(text for _, text in answered) if answered else reply
    return {name: str(value) for name, value in fields.items() if value not in (None, "")}


def _refusal(span: Span) -> str | None:
    """Why the server turned the request down. A failure that passes is worded anew each time."""
    status, body = span.attributes.get(attr.HTTP_STATUS), span.attributes.get(attr.RESPONSE_BODY)
    if status not in range(400, 500) or status in (408, 429) or not isinstance(body, str):
        return None
    with suppress(ValueError, RecursionError):
        return _ID_IN_A_MESSAGE.sub("…", canonical_text(_lasting(json.loads(body), _FRESH_IN_AN_ERROR)))
    return None  # a gateway's page has ids of its own


def _parameters(span: Span) -> dict[str, str]:
    with suppress(ValueError, KeyError, AttributeError, RecursionError):
        body = without_generated_cache_key(json.loads(span.attributes[attr.REQUEST_BODY]))
        return {
            name: json.dumps(value, sort_keys=True, ensure_ascii=False)
            for name, value in sorted(body.items())
            if name not in _NEUTRAL_FIELDS or (name == "prompt" and isinstance(value, dict))  # a stored one
        }
    prefix = attr.REQUEST_PARAMETER_PREFIX
    return {
        name.removeprefix(prefix): value
        for name, value in sorted(span.attributes.items())
        if name.startswith(prefix)
    }


def payload_texts(span: Span) -> dict[str, str | None]:
    """What a call was given last and what it gave back."""
    found = span.attributes
    if span.category == "tool":
        return {"arguments": found.get(attr.TOOL_ARGUMENTS), "result": found.get(attr.TOOL_RESULT)}
    if span.category == "http":
        return {"request": found.get(attr.REQUEST_BODY), "response": found.get(attr.RESPONSE_BODY)}
    asked, answered = (
        message_texts(found.get(name), brief=True) for name in (attr.INPUT_MESSAGES, attr.OUTPUT_MESSAGES)
    )
    return dict(asked[-1:]) | {"reply": answered[0][1] if answered else found.get(attr.OUTPUT_TEXT)}


def reasoning_text(span: Span) -> str:
    """What the provider showed of the model's thinking. It is new in each run, so no field of the call."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        parts = parts_in(json.loads(span.attributes[attr.OUTPUT_MESSAGES]))
        return "\n".join(part.get("content") or "" for part in of_type(parts, "reasoning")).strip()
    return ""


def message_texts(messages: str | None, *, brief: bool = False) -> list[tuple[str, str]]:
    """Each message's role and content, without the ids that differ on every run.

    `brief` only names a provider's own part, such as a built-in tool's call or result, and has no settings.
    """
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        read = json.loads(messages or "[]")
        read = read if brief else _with_results_in_call_order(read)
        return [(str(each["role"]), _message_text(each, brief)) for each in read]
    return [("messages", str(messages))]


def _with_results_in_call_order(messages: list[Message]) -> list[Message]:
    """As ids are left out, only its place can say which call a result answers."""
    ordered: list[Message] = []
    ids: list[object] = []

    def place(result: Message) -> int:
        return next(
            (ids.index(part.get("id")) for part in result["parts"] if part.get("id") in ids), len(ids)
        )

    for is_results, run in groupby(messages, key=lambda message: message["role"] == "tool"):
        group = list(run)
        ordered += sorted(group, key=place) if is_results else group
        ids = [part["id"] for part in of_type(parts_in(group), "tool_call") if part.get("id")]
    return ordered


def in_one_spelling(text: str) -> str:
    """JSON with its keys sorted and no spaces, and other text as it is."""
    with suppress(ValueError, RecursionError):
        return canonical_text(parse_json(text))
    return text


def parts_text(parts: str) -> str:
    return message_texts(f'[{{"role":"","parts":{parts}}}]')[0][1]


def _message_text(message: Message, brief: bool) -> str:
    texts = [] if brief else [_settings(rest(message, "parts"), message["role"])]
    for part in message["parts"]:
        texts.append(_part_text(part, brief))
        if not brief and part["type"] in NEUTRAL_TYPES:
            is_of_a_tool = part["type"].startswith("tool_call")  # not every API names it in its result
            texts.append(_settings(rest(part, "name") if is_of_a_tool else part, message["role"]))
    return " ".join(filter(None, texts))


def _settings(fields: Fields, role: str) -> str:
    """Such as a speaker's name, an image's detail, a document's title or a result's error flag."""
    names = fields.keys() & _MODELS_SETTINGS if role == "assistant" else fields.keys() - _NO_SETTING
    found = _lasting({name: fields[name] for name in names if fields[name] not in (None, False, "auto")})
    return canonical_text(found) if found else ""


def _part_text(part: dict[str, object], brief: bool) -> str:
    match part["type"]:
        case "text":
            return text_of([part])
        case "reasoning" | "redacted_thinking" | "cachePoint":
            return ""
        case "tool_call":
            return f"{part['name']}({json.dumps(part.get('arguments'), ensure_ascii=False, sort_keys=True)})"
        case "tool_call_response":
            result = part.get("response")
            return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    content = part.get("uri") or part.get("file_id") or part.get("content")
    if not isinstance(content, str):
        own = {} if brief else _lasting({name: value for name, value in part.items() if name != "type"})
        content = canonical_text(own) if own else ""
    return f"[{part['type']}] {content}".strip()


def _lasting(value: Json, fresh: re.Pattern[str] = _FRESH_FIELD) -> Json:
    if isinstance(value, list):
        return [_lasting(item, fresh) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: inner if name in _ARGUMENTS else _lasting(inner, fresh)
        for name, inner in value.items()
        if not fresh.fullmatch(name)
    }
