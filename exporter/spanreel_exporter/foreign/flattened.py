"""Messages and tools that OpenInference and older OpenLLMetry spell as one attribute for each field."""

from spanreel_exporter.foreign.values import HIDDEN, first_of, numbered, parsed, parsed_or_text, unflatten
from spanreel_instrumentation.dialects.openai_common import read_message
from spanreel_instrumentation.dialects.reading import Fields, rest, result_part, text_parts, url_part
from spanreel_instrumentation.model import Json, Message, Part, text_of, tool_call_part
from spanreel_instrumentation.span import Attributes

_BLOCK_TYPES = (
    *("text", "input_text", "output_text", "image", "image_url", "input_image", "document", "file"),
    *("input_file", "input_audio", "thinking", "redacted_thinking"),
    *("tool_result", "tool_use", "server_tool_use"),
)


def input_messages(given: Attributes) -> list[Message]:
    return _messages(given, "llm.input_messages", "gen_ai.prompt")


def output_messages(given: Attributes) -> list[Message]:
    return _messages(given, "llm.output_messages", "gen_ai.completion")


def tool_definitions(given: Attributes) -> list[Json]:
    listed = [parsed(entry["tool"]["json_schema"]) for entry in unflatten(given, "llm.tools")]
    for function in unflatten(given, "llm.request.functions"):
        schema = first_of(function, ("parameters", "input_schema"))
        listed.append({**rest(function, "input_schema"), "parameters": parsed(schema)})
    return listed


def _messages(given: Attributes, openinference: str, openllmetry: str) -> list[Message]:
    _check_whole(given, openinference)
    if openllmetry in given:  # one JSON value, in OpenAI's shape
        return list(map(read_message, parsed(given[openllmetry])))
    return [_openinference(entry["message"]) for entry in unflatten(given, openinference)] or [
        _openllmetry(entry) for entry in unflatten(given, openllmetry)
    ]


def _check_whole(given: Attributes, prefix: str) -> None:
    """JSON that doesn't parse shows a length limit. Text of that very length was cut too."""
    for side in ("input", "output"):
        text = given.get(f"{side}.value")
        if given.get(f"{side}.mime_type") == "application/json" and text and parsed_or_text(text) is text:
            lengths = {len(str(value)) for name, value in given.items() if name.startswith(prefix)}
            if len(text) in lengths and text != HIDDEN:
                raise ValueError("A length limit cut a message.")


def _openinference(message: Fields) -> Message:
    listed = (entry.get("message_content", {}) for entry in numbered(message.get("contents")))
    parts = [part for content in listed for part in _openinference_parts(content)]
    if message.get("content") != text_of(parts):  # some instrumentors give the text both ways
        parts = text_parts(message.get("content")) + parts
    if message.get("tool_call_id") or message.get("role") == "tool":
        result = parts[0]["content"] if len(parts) == 1 and "content" in parts[0] else parts
        return {"role": "tool", "parts": [result_part(result, message.get("tool_call_id"))]}
    for entry in numbered(message.get("tool_calls")):
        call = entry["tool_call"]
        parts.append(
            tool_call_part(call["function"]["name"], call["function"].get("arguments"), call.get("id"))
        )
    if name := message.get("function_call_name"):
        parts.append(tool_call_part(name, message.get("function_call_arguments_json")))
    return {"role": message.get("role", "assistant"), "parts": parts}


def _openinference_parts(content: Fields) -> list[Part]:
    if "image" in content:
        return [url_part(content["image"]["image"]["url"], "image")]
    return text_parts(content.get("text"), "reasoning" if content.get("type") == "reasoning" else "text")


def _openllmetry(message: Fields) -> Message:
    role, content = message.get("role", "assistant"), message.get("content", message.get("user"))
    blocks = parsed_or_text(content)
    if role == "tool":
        parts = [result_part(content or "", message.get("tool_call_id"))]
    elif isinstance(blocks, list) and any(
        isinstance(b, dict) and b.get("type") in _BLOCK_TYPES for b in blocks
    ):
        parts = blocks  # the provider's own, as JSON text
    else:
        parts = text_parts(content, "reasoning" if role == "thinking" else "text")
    parts += text_parts(message.get("refusal"), "refusal")
    for call in numbered(message.get("tool_calls")):
        parts.append(tool_call_part(call["name"], call.get("arguments"), call.get("id")))
    role = "assistant" if role == "thinking" else role
    return rest({"role": role, "parts": parts, "finish_reason": message.get("finish_reason")})
