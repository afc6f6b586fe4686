"""What OpenAI's APIs, and those modelled on them, have in common."""

from spanreel_instrumentation.dialects.base import USUAL_STATUS, ErrorKind
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.dialects.reading import (
    Fields,
    blob_part,
    content_parts,
    function_tool,
    generic_part,
    parse_arguments,
    provider_tool,
    rest,
    result_of,
    result_part,
    text_parts,
    url_part,
)
from spanreel_instrumentation.dialects.writing import of_type, pick
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.model import Json, Message, Part, Prompt, text_of

DEPLOYMENT = r"(?:/deployments/(?P<model>[^/]+))?"
"""Azure's way of naming the model."""
_ERRORS: dict[ErrorKind, tuple[str, str | None, str | None]] = {
    "rate_limit": ("requests", "rate_limit_exceeded", None),
    "server_error": ("server_error", None, None),
    "context_length": ("invalid_request_error", "context_length_exceeded", "messages"),
    "invalid_request": ("invalid_request_error", None, None),
    "authentication": ("invalid_request_error", "invalid_api_key", None),
}
_PLAIN_KEYS = ("role", "content", "tool_calls", "function_call", "refusal")


def read_part(part: Fields) -> Part:
    kind = part.get("type")
    if kind in ("text", "input_text", "output_text"):
        own = {key: value for key, value in rest(part, "text").items() if value != []}
        return {**own, "type": "text", "content": part.get("text") or ""}
    if kind == "refusal":
        return {**rest(part, "refusal"), "content": part.get("refusal") or ""}
    if kind == "thinking":
        thoughts = content_parts(part.get("thinking"), read_part)
        if all(thought["type"] == "text" for thought in thoughts):
            return {**rest(part, "thinking", "closed"), "type": "reasoning", "content": text_of(thoughts)}
    if kind in ("image_url", "document_url", "video_url", "audio_url") and part.get(kind):
        source = part[kind] if isinstance(part[kind], dict) else {"url": part[kind]}
        media = url_part(source.get("url") or "", kind.removesuffix("_url"))
        return {**rest(part, kind), **rest(source, "url"), **media}
    if kind == "input_audio" and isinstance(audio := part.get(kind), dict) and "data" in audio:
        media = blob_part(audio["data"], f"audio/{audio.get('format')}")
        return {**rest(part, kind), **rest(audio, "data", "format"), **media}
    if kind in ("file", "input_file", "input_image"):
        source = {**rest(part, "file"), **(part.get("file") or {})}
        modality = "image" if kind == "input_image" else "document"
        if data := source.get("file_data"):
            media = url_part(data, modality) if data.startswith("data:") else blob_part(data, None)
            return {**rest(source, "file_data"), **media}
        for key in ("image_url", "file_url"):
            if source.get(key):
                return {**rest(source, key), **url_part(source[key], modality)}
        if source.get("file_id"):
            return {**rest(source), "type": "file", "modality": modality}
    return generic_part(part)


def read_tool_call(call: Fields) -> Part:
    key = "custom" if call.get("custom") else "function"
    function = call.get(key) or {}
    return {
        **rest(call, key, "index"),
        **rest(function, "input", "index"),
        "type": "tool_call",
        "id": call.get("id") or None,
        "name": function.get("name") or "",
        "arguments": function.get("input") if key == "custom" else parse_arguments(function.get("arguments")),
    }


def role_of(role: str) -> Fields:
    """A developer message is a system message that remembers its spelling."""
    return {"role": "system", "developer": True} if role == "developer" else {"role": role}


def read_message(message: Fields) -> Message:
    """A message in the style of chat completions."""
    role, content = message.get("role"), message.get("content")
    if len(message) == 2 and role in ("user", "assistant") and content and isinstance(content, str):
        return {"role": role, "parts": [{"type": "text", "content": content}]}
    parts, extra = content_parts(content, read_part), rest(message, *_PLAIN_KEYS)
    if role in ("tool", "function"):
        name = extra.pop("name", None) or extra.pop("tool_name", None)
        result = result_part(result_of(parts), extra.pop("tool_call_id", None), name)
        return {**extra, "role": "tool", "parts": [result]}
    for key in ("reasoning_content", "reasoning", "thinking", "tool_plan"):
        if isinstance(extra.get(key), str):
            thought = text_parts(extra.pop(key), "reasoning")
            parts = parts if parts[:1] == thought else thought + parts
    parts += text_parts(message.get("refusal"), "refusal")
    parts += [read_tool_call(call) for call in message.get("tool_calls") or ()]
    if message.get("function_call"):
        parts.append(read_tool_call({"function": message["function_call"]}))
    if extra.get("annotations") == []:
        del extra["annotations"]
    return {**extra, **role_of(role or "assistant"), "parts": parts}


def read_inputs(inputs: Json) -> list[Message]:
    """What is to be completed or embedded, as a message for each input. Tokens and such are kept whole."""
    is_batch = isinstance(inputs, list) and not any(isinstance(item, int) for item in inputs[:1])
    return [
        {
            "role": "user",
            "parts": text_parts(item) if isinstance(item, str) else [{"type": "input", "value": item}],
        }
        for item in (inputs if is_batch else [inputs])
        if item is not None
    ]


def read_tool(tool: Fields) -> Fields:
    if isinstance(tool.get("function"), dict):
        return function_tool({**rest(tool, "function"), **tool["function"]})
    if isinstance(tool.get("custom"), dict):
        return provider_tool({**rest(tool, "custom"), **tool["custom"]})
    return function_tool(tool) if tool.get("type") == "function" else provider_tool(tool)


def take_tools(prompt: Prompt) -> None:
    """Moves the tools, and a choice among them that the neutral model can say, out of `extra`."""
    prompt.tools = [read_tool(tool) for tool in prompt.extra.pop("tools", ())]
    choice = prompt.extra.get("tool_choice")
    if isinstance(choice, str) and choice.lower() in ("auto", "none", "required", "any"):
        prompt.parameters["tool_choice"] = "required" if choice == "any" else choice.lower()
    elif isinstance(choice, dict) and choice.get("type", "function") == "function":
        prompt.parameters["tool_choice"] = rest(choice.get("function") or choice, "type")
    else:
        return
    del prompt.extra["tool_choice"]


def take_format(prompt: Prompt, holder: Fields, key: str) -> None:
    """Moves a response format out of `holder`."""
    wanted = holder.get(key)
    if wanted == {"type": "text"}:
        del holder[key]
    elif isinstance(wanted, dict) and wanted.get("type") in ("json_object", "json_schema"):
        details = wanted.get("json_schema") or {}
        if details and wanted["type"] == "json_object":  # Cohere has the bare schema there
            details = {"schema": details}
        prompt.parameters["response_format"] = {
            **rest(wanted, "json_schema"),
            **rest(details),
            "type": "json",
        }
        del holder[key]


def write_function(tool: Fields) -> Fields:
    return pick(tool, "name", "description", "parameters", "strict")


def custom_tools(prompt: Prompt) -> set[str]:
    """The names of those that take free text, whose calls have a shape of their own."""
    return {tool["name"] for tool in of_type(prompt.tools, "custom")}


def kind_of(tool: Fields, prompt: Prompt) -> str:
    return "custom" if tool["name"] in custom_tools(prompt) else "function"


def write_schema(wanted: Fields) -> Json:
    """The named schema of a response format, if it has one."""
    if wanted.get("schema") is None:
        return None
    return {"name": "response", **pick(wanted, "name", "description", "schema", "strict")}


def write_error(kind: ErrorKind, message: str, status: int | None) -> Response:
    error_type, code, param = _ERRORS[kind]
    error = {"message": message, "type": error_type, "param": param, "code": code}
    return json_response({"error": error}, status or USUAL_STATUS[kind])
