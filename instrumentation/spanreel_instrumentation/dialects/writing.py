"""Pieces that the writers share."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256

from spanreel_instrumentation.dialects.reading import Fields, parse_arguments, rest, split_results
from spanreel_instrumentation.model import Json, Message, Part, Prompt, Reply, text_of

CREATED = 1_767_225_600
"""The time in every written reply, so that equal replies are equal bytes."""


def present(**fields: Json) -> Fields:
    return rest(fields)


def pick(fields: Mapping[str, Json], *keys: str) -> Fields:
    return {key: fields[key] for key in keys if fields.get(key) is not None}


def put_parameters(prompt: Prompt, names: Mapping[str, str]) -> Fields:
    """`names` maps the wire's names to the neutral ones. Of two spellings, the first is written."""
    wire_names = {name: wire_name for wire_name, name in reversed(list(names.items()))}
    return {wire_names[name]: value for name, value in rest(prompt.parameters).items() if name in wire_names}


def write_each(parts: Iterable[Part], write_part: Callable[[Part], Json]) -> list[Json]:
    """Leaves out the parts that the wire can't carry, for which `write_part` gives None."""
    return [written for part in parts if (written := write_part(part)) is not None]


def of_type(parts: Iterable[Part], *kinds: str) -> list[Part]:
    return [part for part in parts if part["type"] in kinds]


def content_of(parts: Iterable[Part], *kinds: str) -> str:
    return "".join([part.get("content") or "" for part in of_type(parts, *kinds)])


def system_text(prompt: Prompt) -> str | None:
    """For APIs whose instructions are one text."""
    return "\n\n".join(part["content"] for part in of_type(prompt.system, "text")) or None


def pieces(text: str) -> list[str]:
    """Cuts text for a stream, a word at a time."""
    return re.findall(r"\s*\S+|\s+", text)


def json_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def own_reason(reply: Reply, choice: Message, reasons: Mapping[str, str]) -> str | None:
    """The API's own word for how a choice ended, if the reply has it. It says more than the neutral one."""
    neutral = choice.get("finish_reason", "")
    return next((own for own in reply.finish_reasons if reasons.get(own) == neutral), None)


def arguments_text(call: Part) -> str:
    return "{}" if call.get("arguments") in (None, "") else json_text(call["arguments"])


def arguments_value(call: Part) -> Json:
    """For replies, where broken arguments have to reach the application."""
    return {} if call.get("arguments") in (None, "") else parse_arguments(call["arguments"])


def arguments_object(call: Part) -> Fields:
    """For requests to APIs that refuse anything but an object."""
    arguments = arguments_value(call)
    return arguments if isinstance(arguments, dict) else {"arguments": arguments}


def result_parts(result: Part) -> list[Part] | None:
    """A tool's result as parts, where it is a list of them and not the tool's own JSON."""
    response = result.get("response")
    if not isinstance(response, list) or not all(
        isinstance(item, dict) and "type" in item for item in response
    ):
        return None
    is_content = any(
        "modality" in part or (part["type"] == "text" and "content" in part) for part in response
    )
    return response if is_content else None


def result_text(result: Part) -> str:
    parts = result_parts(result)
    return text_of(parts) if parts else json_text(result.get("response", ""))


def url_of(part: Part) -> str:
    if part["type"] == "uri":
        return str(part["uri"])
    return f"data:{mime_type_of(part)};base64,{part['content']}"


def mime_type_of(part: Part) -> str:
    if part.get("mime_type"):
        return str(part["mime_type"])
    # Base64 of the formats' first bytes. Ollama, for one, names no type.
    starts = {
        **{"iVBOR": "image/png", "/9j/": "image/jpeg", "R0lG": "image/gif", "UklG": "image/webp"},
        "JVBER": "application/pdf",
    }
    known = (mime_type for start, mime_type in starts.items() if part.get("content", "").startswith(start))
    return next(known, "application/octet-stream")


def history(prompt: Prompt, valid_id: str | None = ".+") -> list[Message]:
    """A copy of the messages in which each tool result is a message, with its call's id and name.

    Ids that are missing or don't match `valid_id` are invented, unless that is None.
    """
    messages: list[Message] = []
    unanswered: list[tuple[str | None, Part]] = []
    for position, message in enumerate(prompt.messages):
        parts = [dict(part) for part in message["parts"]]
        if of_type(parts, "tool_call"):
            unanswered = [(id, call) for id, call in unanswered if id]
        for index, part in enumerate(parts):
            id, name = part.get("id"), part.get("name")
            if part["type"] == "tool_call":
                unanswered.append((id, part))
            elif part["type"] == "tool_call_response":
                answered = [entry for entry in unanswered if id and entry[0] == id] or [
                    entry
                    for entry in unanswered
                    if not (id and entry[0]) and name in (None, entry[1]["name"])
                ]
                if answered:
                    unanswered.remove(answered[0])
                    part.update(id=answered[0][1].get("id"), name=name or answered[0][1]["name"])
            else:
                continue
            if valid_id and not re.fullmatch(valid_id, part.get("id") or ""):
                part["id"] = sha256(ascii(id or (position, index)).encode()).hexdigest()[:9]
        role = "user" if message["role"] == "tool" else message["role"]
        messages += split_results(role, parts, rest(message, "role", "parts"))
    return messages


def system_and_turns(prompt: Prompt, valid_id: str | None) -> tuple[list[Part], list[Message]]:
    """For APIs with only two roles: instructions stand apart, and tool results open a user's turn."""
    system, turns, previous = list(prompt.system), list[Message](), None
    for message in history(prompt, valid_id):
        role = message["role"]
        if role in ("system", "developer"):
            system += message["parts"]
            continue
        if previous == "tool" and role != "assistant":
            turns[-1]["parts"] += message["parts"]
        else:
            turns.append({"role": "assistant" if role == "assistant" else "user", "parts": message["parts"]})
        previous = role
    return system, turns


def with_system(prompt: Prompt, valid_id: str | None) -> list[Message]:
    """For APIs that have instructions in the history."""
    system = [{"role": "system", "parts": prompt.system}] if prompt.system else []
    return system + history(prompt, valid_id)
