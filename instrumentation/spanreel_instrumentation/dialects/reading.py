"""Pieces that the readers share."""

import json
from collections.abc import Callable, Iterable, Mapping

from spanreel_instrumentation.model import Json, Message, Part, Prompt

Fields = dict[str, Json]
NEUTRAL_TYPES = {"text", "reasoning", "refusal", "tool_call", "tool_call_response", "blob", "uri", "file"}


def rest(fields: Mapping[str, Json], *known: str) -> Fields:
    """The other fields that are set."""
    return {key: value for key, value in fields.items() if key not in known and value is not None}


def nest(extra: Fields, key: str, leftovers: Json) -> None:
    """Keeps what is left of a nested object, if anything is."""
    if leftovers:
        extra[key] = leftovers


def take_parameters(fields: Fields, names: Mapping[str, str]) -> Fields:
    """Moves parameters out of `fields`. `names` maps the wire's names to the neutral ones."""
    parameters: Fields = {}
    for wire_name in filter(fields.__contains__, names):
        if (name := names[wire_name]) not in parameters:
            parameters[name] = fields.pop(wire_name)
    if isinstance(stop := parameters.get("stop_sequences"), str):
        parameters["stop_sequences"] = [stop]
    elif stop == []:
        del parameters["stop_sequences"]
    return parameters


def start_prompt(body: Fields, names: Mapping[str, str], model_in_url: str | None = None) -> Prompt:
    """Reads the model, `stream` and plain parameters. The reader pops what else it knows from `extra`."""
    extra = rest(body)
    model = extra.pop("model", None) or model_in_url
    if model_in_url not in (None, model):
        extra["deployment"] = model_in_url
    stream = bool(extra.pop("stream", False))
    return Prompt(model, parameters=take_parameters(extra, names), stream=stream, extra=extra)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_strict_decoder = json.JSONDecoder(parse_constant=_refuse_constant)


def parse_arguments(arguments: Json) -> Json:
    if not isinstance(arguments, str):
        return arguments
    try:
        parsed = _strict_decoder.decode(arguments)
    except ValueError:
        return arguments
    return arguments if isinstance(parsed, str) else parsed  # a string always stands for the raw text


def text_parts(text: str | None, kind: str = "text") -> list[Part]:
    return [{"type": kind, "content": text}] if text else []


def content_parts(content: Json, read_part: Callable[[Fields], Part]) -> list[Part]:
    """Content is a string, a part or a list of them. Empty text is the same as none."""
    if not content or isinstance(content, str):
        return text_parts(content)
    parts = [
        read_part(item) if isinstance(item, dict) else {"type": "text", "content": str(item)}
        for item in (content if isinstance(content, list) else [content])
    ]
    return [part for part in parts if part != {"type": "text", "content": ""}]


def generic_part(part: Fields) -> Part:
    """Keeps a part whole, without letting it pass for one of the convention's."""
    kind = part.get("type")
    return (
        rest(part)
        if isinstance(kind, str) and kind not in NEUTRAL_TYPES
        else {"type": "unknown", "value": part}
    )


def keyed_part(part: Fields) -> Part:
    """Keeps a part whole, for APIs where a part's key is its type."""
    return generic_part({"type": min(part, default=None), **part})


def modality_of(mime_type: str | None) -> str:
    major = (mime_type or "").partition("/")[0]
    return major if major in ("image", "audio", "video") else "document"


def blob_part(content: str, mime_type: str | None, modality: str | None = None) -> Part:
    modality = modality or modality_of(mime_type)
    return {"type": "blob", "modality": modality, "mime_type": mime_type, "content": content}


def url_part(url: str, modality: str) -> Part:
    if url.startswith("data:"):
        mime_type, is_base64, content = url[5:].partition(";base64,")
        if is_base64:
            return blob_part(content, mime_type or None, modality)
    return {"type": "uri", "modality": modality, "uri": url}


def result_part(response: Json, id: str | None, name: str | None = None) -> Part:
    part = {"type": "tool_call_response", "id": id, "response": response}
    return {**part, "name": name} if name else part


def result_of(parts: list[Part]) -> Json:
    """A tool's result is a string where it is plain text, and otherwise its parts."""
    if len(parts) == 1 and parts[0]["type"] == "text" and len(parts[0]) == 2:
        return parts[0]["content"]
    return parts or ""


def split_results(role: str, parts: list[Part], extra: Fields) -> list[Message]:
    """One turn as messages, with each tool result in a `tool` message of its own."""
    messages: list[Message] = []
    current: list[Part] | None = None
    for part in parts:
        if part["type"] == "tool_call_response":
            messages.append({**extra, "role": "tool", "parts": [part]})
            current = None
        elif current is None:
            current = [part]
            messages.append({**extra, "role": role, "parts": current})
        else:
            current.append(part)
    return messages or [{**extra, "role": role, "parts": []}]


def read_turns(turns: Iterable[Fields], read_block: Callable[[Fields], Part]) -> list[Message]:
    """For APIs that have tool results among the blocks of a turn's `content`."""
    messages: list[Message] = []
    for turn in turns:
        parts = content_parts(turn.get("content"), read_block)
        messages += split_results(turn.get("role") or "user", parts, rest(turn, "role", "content"))
    return messages


def function_tool(fields: Fields, schema_key: str = "parameters") -> Fields:
    tool = {**rest(fields, schema_key), "type": "function", "name": fields.get("name") or ""}
    if fields.get(schema_key) is not None:
        tool["parameters"] = fields[schema_key]
    return tool


def provider_tool(tool: Fields) -> Fields:
    """A tool that is no function, kept whole. The convention wants a type and a name."""
    kind = tool.get("type") or min(tool, default="unknown")
    return {**rest(tool), "type": kind, "name": tool.get("name") or kind}


def choice_of(parts: list[Part], raw_reason: str | None, reasons: Mapping[str, str]) -> Message:
    """An output message. `reasons` maps the provider's finish reasons to the neutral ones."""
    reason = reasons.get(raw_reason, raw_reason.lower()) if raw_reason else "incomplete"
    for part in parts:
        if part["type"] == "refusal":
            reason = "content_filter"
        elif part["type"] == "tool_call" and reason == "stop":
            reason = "tool_call"
    return {"role": "assistant", "parts": parts, "finish_reason": reason}


def join_deltas(deltas: Iterable[Part]) -> list[Part]:
    """Joins neighbouring pieces of streamed text. A piece with more keys, such as a signature, ends a run."""
    parts: list[Part] = []
    for delta in deltas:
        kind = delta["type"]
        if kind in ("text", "reasoning") and parts and parts[-1]["type"] == kind and len(parts[-1]) == 2:
            parts[-1] = {**delta, "content": parts[-1]["content"] + delta["content"]}
        else:
            parts.append(delta)
    return parts


def first_known(*counts: int | None) -> int | None:
    for count in counts:
        if count is not None:
            return count
    return None


def total(*counts: int | None) -> int | None:
    """The sum, unless every count is unknown."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
