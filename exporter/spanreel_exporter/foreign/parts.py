"""Evens out the ways in which tools bend the convention's messages, parts and tool definitions."""

from spanreel_exporter.foreign.values import parsed_or_text
from spanreel_instrumentation.dialects import openai_common
from spanreel_instrumentation.dialects.gemini_content import json_schema
from spanreel_instrumentation.dialects.reading import (
    Fields,
    function_tool,
    parse_arguments,
    provider_tool,
    rest,
    result_part,
    split_results,
)
from spanreel_instrumentation.model import Json, Message, Part, tool_call_part

_ROLES = {"model": "assistant", "ai": "assistant", "human": "user", "developer": "system", "function": "tool"}
_PROVIDER_RUN_IDS = ("srvtoolu_", "mcptoolu_", "ws_", "fs_", "ci_", "ig_", "mcp_")


def tidy_messages(messages: list[Message]) -> list[Message]:
    tidied: list[Message] = []
    for message in messages:
        role, parts = _ROLES.get(message["role"], message["role"]), list(map(tidy_part, message["parts"]))
        if role == "assistant" and len(parts) > 1:
            parts = [part for part in parts if not _is_quoted_block(part)]
        if role == "user" and any(part["type"] == "tool_call_response" for part in parts):
            tidied += split_results(role, parts, rest(message, "role", "parts"))
        else:
            tidied.append({**message, "role": role, "parts": parts})
    return tidied


def tidy_part(part: Part) -> Part:
    match part["type"]:
        case "text" if "text" not in part:
            return part
        case (
            "text" | "input_text" | "output_text" | "image_url" | "input_image" | "input_file" | "input_audio"
        ):
            return openai_common.read_part(part)
        case "thinking":
            return {"type": "reasoning", "content": part.get("content", part.get("thinking"))}
        case "tool_use":
            return tool_call_part(part["name"], part.get("input"), part.get("id"))
        case "tool_result":
            return result_part(part.get("content", ""), part.get("tool_use_id"))
        case "tool_call" | "tool_call_response" if _is_run_by_provider(part):
            return {**part, "type": f"server_{part['type']}"}
        case "tool_call" if "arguments" in part:
            return {**part, "arguments": parse_arguments(part["arguments"])}
        case "tool_call_response" if "result" in part:
            return {**rest(part, "result"), "response": part["result"]}
    return part


def _is_quoted_block(part: Part) -> bool:
    """Under LangChain, OpenLLMetry repeats a tool call, and gives reasoning, as JSON in a text."""
    match parsed_or_text(part.get("content")) if part["type"] == "text" else None:
        case {"type": "tool_use", "id": _, "input": _} | {"type": "function_call", "call_id": _}:
            return True
        case {"type": "thinking", "signature": _} | {"type": "reasoning", "summary": _}:
            return True
    return False


def _is_run_by_provider(part: Part) -> bool:
    return bool(part.get("builtin")) or str(part.get("id")).startswith(_PROVIDER_RUN_IDS)


def tidy_tool(tool: Fields) -> Json:
    if spec := tool.get("toolSpec"):  # Bedrock's
        return function_tool({**spec, "inputSchema": spec.get("inputSchema", {}).get("json")}, "inputSchema")
    # One that Google runs is its name and its settings.
    if len(tool) == 1 and "function" not in tool and isinstance(tool[min(tool)], dict):
        return provider_tool(tool)
    if "input_schema" in tool:
        return function_tool(tool, "input_schema")
    if isinstance(tool.get("parameters"), str):
        tool = {**tool, "parameters": parsed_or_text(tool["parameters"])}
    if isinstance(schema := tool.get("parameters"), dict) and schema.get("type") == "OBJECT":  # Google's kind
        tool = {**tool, "parameters": json_schema(schema)}
    if "type" in tool and "name" in tool:
        return tool
    return openai_common.read_tool(tool if "type" in tool else {"type": "function", **tool})
