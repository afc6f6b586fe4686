"""Gemini's parts and tools. Google's APIs take keys in two spellings, and enums as names or numbers."""

import mimetypes
from collections.abc import Iterator, Sequence
from functools import lru_cache

from spanreel_instrumentation.dialects.reading import (
    Fields,
    blob_part,
    content_parts,
    function_tool,
    keyed_part,
    modality_of,
    provider_tool,
    rest,
    result_part,
)
from spanreel_instrumentation.dialects.writing import (
    arguments_object,
    mime_type_of,
    of_type,
    pick,
    present,
    result_parts,
    result_text,
)
from spanreel_instrumentation.model import Json, Part, tool_call_part

_SCHEMA_TYPES = ("type_unspecified", "string", "number", "integer", "boolean", "array", "object", "null")
_LIMITS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_OWN_PARTS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")


@lru_cache(maxsize=1024)
def _camel_key(key: str) -> str:
    first, *others = key.split("_")
    return first + "".join(word.capitalize() for word in others)


def camel(fields: Fields | None) -> Fields:
    """The fields that are set, in camel case. Values are left alone, as they may be the user's own."""
    return {_camel_key(key): value for key, value in (fields or {}).items() if value is not None}


def camel_throughout(value: Json) -> Json:
    """For settings, in which every key is Google's."""
    if isinstance(value, dict):
        return {key: camel_throughout(inner) for key, inner in camel(value).items()}
    return [camel_throughout(inner) for inner in value] if isinstance(value, list) else value


def listed(value: Json) -> list[Json]:
    """The API takes a lone object for a list of one."""
    return value if isinstance(value, list) else [value] if value else []


def enum_name(value: Json, names: Sequence[str]) -> Json:
    if isinstance(value, int):
        return names[value] if 0 <= value < len(names) else str(value)
    return value


def read_parts(content: Json) -> list[Part]:
    return content_parts(content.get("parts") if isinstance(content, dict) else content, _read_part)


def unwrapped(result: Json) -> Json:
    """The API takes a tool's plain text as an object's `output`."""
    is_text = isinstance(result, dict) and len(result) == 1 and isinstance(result.get("output"), str)
    return result["output"] if is_text else result


def _read_part(part: Fields) -> Part:
    if len(part) == 1 and isinstance(part.get("text"), str):
        return {"type": "text", "content": part["text"]}
    own = camel(part)
    is_thought = own.pop("thought", False)
    if "text" in own:
        text = own.pop("text")
        return {**own, "type": "reasoning" if is_thought else "text", "content": text}
    if is_thought:
        own["thought"] = True
    if call := camel(own.pop("functionCall", None)):
        neutral = tool_call_part(call.get("name", ""), call.get("args", {}), call.get("id") or None)
        return {**own, **rest(call, "args"), **neutral}
    if result := camel(own.pop("functionResponse", None)):
        response = unwrapped(result.get("response", {}))
        return {**own, **result, **result_part(response, result.get("id") or None, result.get("name"))}
    if blob := camel(own.pop("inlineData", None)):
        content = blob.get("data", "").replace("-", "+").replace("_", "/")  # the SDK's base64 is URL-safe
        return {**own, **rest(blob, "data", "mimeType"), **blob_part(content, blob.get("mimeType"))}
    if file := camel(own.pop("fileData", None)):
        uri, mime_type = file.pop("fileUri", ""), file.pop("mimeType", None)
        return {
            **own,
            **file,
            "type": "uri",
            "modality": modality_of(mime_type),
            "mime_type": mime_type,
            "uri": uri,
        }
    return keyed_part(own) if own else {"type": "text", "content": ""}


def json_schema(schema: Json) -> Json:
    """Google's own schema type as JSON Schema."""
    if not isinstance(schema, dict):
        return schema
    result = camel(schema)
    if isinstance(kind := enum_name(result.get("type"), _SCHEMA_TYPES), str):
        result["type"] = kind.lower()
        if result["type"] not in _SCHEMA_TYPES[1:]:
            del result["type"]
    for key, value in result.items():
        if key in ("properties", "defs", "$defs"):
            result[key] = {name: json_schema(inner) for name, inner in value.items()}
        elif key in ("items", "additionalProperties"):
            result[key] = json_schema(value)
        elif key == "anyOf":
            result[key] = [json_schema(inner) for inner in value]
        elif key in _LIMITS:
            result[key] = int(value)
    return result


def read_tools(tools: Json) -> Iterator[Fields]:
    for tool in listed(tools):
        for kind, settings in camel(tool).items():
            if kind != "functionDeclarations":
                yield provider_tool({kind: camel_throughout(settings)})
                continue
            for declaration in map(camel, listed(settings)):
                schema = declaration.pop("parametersJsonSchema", None) or json_schema(
                    declaration.get("parameters")
                )
                yield function_tool({**declaration, "parameters": schema})


def write_tools(tools: list[Fields]) -> list[Fields]:
    declarations = [
        {**pick(tool, "name", "description"), **present(parametersJsonSchema=tool.get("parameters"))}
        for tool in of_type(tools, "function")
    ]
    own = [pick(tool, tool["type"]) for tool in of_type(tools, "googleSearch", "urlContext", "codeExecution")]
    return [{"functionDeclarations": declarations}, *own] if declarations else own


def write_part(part: Part) -> Fields | None:
    kind, own = part["type"], pick(part, "thoughtSignature", "videoMetadata")
    if kind in ("text", "reasoning") and (part["content"] or own):
        return {"text": part["content"], **present(thought=kind == "reasoning" or None), **own}
    if kind == "tool_call":
        return {"functionCall": {**pick(part, "id", "name"), "args": arguments_object(part)}, **own}
    if kind == "tool_call_response":
        response = result_text(part) if result_parts(part) else part.get("response")
        result = response if isinstance(response, dict) else {"output": response}
        return {"functionResponse": {"name": "unknown", **pick(part, "id", "name"), "response": result}}
    if kind == "blob":
        return {"inlineData": {"mimeType": mime_type_of(part), "data": part["content"]}, **own}
    if kind == "uri":
        mime_type = part.get("mime_type") or mimetypes.guess_type(part["uri"])[0]
        return {"fileData": present(mimeType=mime_type, fileUri=part["uri"]), **own}
    return {**pick(part, *_OWN_PARTS), **own} if pick(part, *_OWN_PARTS) else None
