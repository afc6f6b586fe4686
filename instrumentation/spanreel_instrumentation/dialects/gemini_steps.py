"""The steps of Gemini's Interactions API, to and from messages and stream deltas."""

from collections.abc import Iterator
from itertools import groupby

from spanreel_instrumentation.dialects.reading import (
    Fields,
    blob_part,
    content_parts,
    generic_part,
    parse_arguments,
    rest,
    result_of,
    result_part,
)
from spanreel_instrumentation.dialects.writing import (
    arguments_value,
    json_text,
    mime_type_of,
    pick,
    pieces,
    present,
    result_parts,
    write_each,
)
from spanreel_instrumentation.model import Json, Message, Part, text_of, tool_call_part

_MEDIA = ("image", "audio", "video", "document")
_CONTENT = ("text", *_MEDIA)
_ROLES = {"user_input": "user", "system_input": "system", "function_result": "tool"}
_KINDS = {"user": "user_input", "system": "system_input"}


def steps_in(given: Json) -> list[Fields]:
    """An input is steps, or else what the user says: a text, a block of content or a list of blocks."""
    if isinstance(given, list) and not _is_content(given):
        return given
    blocks = [{"type": "text", "text": given}] if isinstance(given, str) else given
    return [{"type": "user_input", "content": blocks}] if given else []


def _is_content(value: Json) -> bool:
    return isinstance(value, list) and all(
        isinstance(block, dict) and block.get("type") in _CONTENT for block in value
    )


def read_steps(steps: list[Fields]) -> list[Message]:
    """What the model did in one go, such as thinking, speaking and calling, becomes one message."""
    messages: list[Message] = []
    for step in steps:
        role, parts = _ROLES.get(step.get("type", ""), "assistant"), _read_step(step)
        if role == "assistant" and messages and messages[-1]["role"] == role:
            messages[-1]["parts"] += parts
        else:
            own = rest(step, "type", "content") if role in _KINDS else {}
            messages.append({**own, "role": role, "parts": parts})
    return messages


def _read_step(step: Fields) -> list[Part]:
    # Named as in generateContent. Anthropic's writer would take a `signature` for one of its own.
    own = rest(step, "signature") | present(thoughtSignature=step.get("signature") or None)
    match step.get("type"):
        case "user_input" | "system_input" | "model_output":
            return content_parts(step.get("content"), _read_block)
        case "thought":
            summary = text_of(content_parts(own.pop("summary", None), _read_block))
            return [{**own, "type": "reasoning", "content": summary}]
        case "function_call":
            arguments = parse_arguments(step.get("arguments", {}))
            return [own | tool_call_part(step.get("name") or "", arguments, step.get("id") or None)]
        case "function_result":
            result = own.pop("result", "")
            response = result_of(content_parts(result, _read_block)) if _is_content(result) else result
            return [rest(own, "call_id") | result_part(response, step.get("call_id"))]
    return [generic_part(step)]


def _read_block(block: Fields) -> Part:
    kind = block.get("type")
    if kind == "text":
        return {**rest(block, "text"), "content": block.get("text") or ""}
    if kind in _MEDIA and block.get("data"):
        return rest(block, "data") | blob_part(block["data"], block.get("mime_type"), kind)
    if kind in _MEDIA and block.get("uri"):
        return {**rest(block), "type": "uri", "modality": kind}
    return generic_part(block)


def write_steps(message: Message) -> Iterator[Fields]:
    kind = _KINDS.get(message["role"], "model_output")
    written = write_each(message["parts"], _write_part)
    for is_content, group in groupby(written, lambda each: each["type"] in _CONTENT):
        run = list(group)
        yield from [{"type": kind, "content": run}] if is_content else run


def _write_part(part: Part) -> Fields | None:
    """A block of content, or a step."""
    signed = present(signature=part.get("thoughtSignature"))
    match part["type"]:
        case "text":
            return {"type": "text", "text": part["content"]}
        case "blob" if part.get("modality") in _MEDIA:
            return {"type": part["modality"], "mime_type": mime_type_of(part), "data": part["content"]}
        case "uri" if part.get("modality") in _MEDIA:
            return {"type": part["modality"], **pick(part, "mime_type", "uri")}
        case "reasoning":
            summary = [{"type": "text", "text": part["content"]}] if part["content"] else None
            return present(type="thought", summary=summary, **signed)
        case "tool_call":
            call = {**pick(part, "id", "name"), "arguments": arguments_value(part)}
            return {"type": "function_call", **call, **signed}
        case "tool_call_response":
            blocks = result_parts(part)
            result = write_each(blocks, _write_part) if blocks else part.get("response", "")
            result = result if blocks or isinstance(result, dict) else json_text(result)
            named = pick(part, "name", "is_error")
            return {"type": "function_result", "call_id": part["id"], **named, "result": result}
    return None


def joined(start: Fields, deltas: list[Fields]) -> Fields:
    """A streamed step, as a plain reply has it."""
    step, arguments = dict(start), []
    blocks = list(step.get(key := "summary" if step.get("type") == "thought" else "content") or ())
    for delta in deltas:
        kind = delta.get("type")
        if kind in _CONTENT:
            blocks.append(delta)
        elif kind == "thought_summary":
            blocks.append(delta.get("content") or {"type": "text"})
        elif kind == "text_annotation_delta":
            blocks.append({**delta, "type": "text"})
        elif kind == "arguments_delta":
            arguments.append(delta.get("arguments") or "")
        else:
            step |= rest(delta, "type")
    return step | present(
        arguments="".join(arguments) or None, **{key: list(_with_whole_texts(blocks)) or None}
    )


def _with_whole_texts(blocks: list[Fields]) -> Iterator[Fields]:
    for kind, group in groupby(blocks, lambda block: block.get("type")):
        run = list(group)
        if kind == "text":
            notes = [note for block in run for note in block.get("annotations") or ()]
            text = "".join([block.get("text") or "" for block in run])
            run = [present(type=kind, text=text, annotations=notes or None)]
        yield from run


def deltas_of(step: Fields) -> Iterator[Fields]:
    for block in step.get("summary", ()):
        for piece in pieces(block["text"]):
            yield {"type": "thought_summary", "content": {"type": "text", "text": piece}}
    for block in step.get("content", ()):
        is_text = block["type"] == "text"
        yield from (
            [{"type": "text", "text": piece} for piece in pieces(block["text"])] if is_text else [block]
        )
    if step["type"] == "function_call":
        yield {"type": "arguments_delta", "arguments": json_text(step["arguments"])}
    elif "signature" in step:
        yield {"type": "thought_signature", "signature": step["signature"]}


def start_of(step: Fields) -> Fields:
    return {**step, "arguments": {}} if step["type"] == "function_call" else pick(step, "type")
