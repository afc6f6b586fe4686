"""Calls of tools that are no function of the application's: a provider's own, and those of an MCP server.

Dialects keep their parts whole, so each API's spelling is read here.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from spanreel.jsontext import parsed
from spanreel_instrumentation.model import Json, Part

SIGN_OF_ONE = re.compile(r'_call"(?<!"tool_call")|_tool_use"|"executableCode"|"toolCall"')
"""Messages as JSON text have this if they hold such a call. Looking is far quicker than parsing."""

_ARGUMENTS = ("arguments", "input", "args", "action", "operation", "server_tool_call")
_BOOKKEEPING = ("type", "id", "call_id", "status", "name", "error", "output", "outputs", "result", "results")


class BuiltInCall(NamedTuple):
    name: str
    arguments: Json
    failed: bool


def built_in_calls(parts: list[Part]) -> Iterator[BuiltInCall]:
    for position, part in enumerate(parts):
        if (call := _call_in(part)) is not None:
            fields = {key: value for key, value in call.items() if key not in _BOOKKEEPING}
            arguments = next((parsed(call[key]) for key in _ARGUMENTS if key in call), fields)
            results = (each for each in parts[position + 1 :] if _is_result_of(call, each))
            yield BuiltInCall(
                str(call["name"]), arguments, _has_failed(call) or _has_failed(next(results, {}))
            )


def _call_in(part: Part) -> Part | None:
    kind = str(part["type"])
    if kind in ("server_tool_use", "mcp_tool_use") or (kind.endswith("_call") and kind != "tool_call"):
        return {**part, "name": part.get("name") or kind.removesuffix("_call")}
    if isinstance(call := part.get("executableCode"), dict):  # this and the next are Gemini's
        return {**call, "name": "codeExecution"}
    if isinstance(call := part.get("toolCall"), dict):
        return {**call, "name": call.get("toolType")}
    if isinstance(call := part.get("toolUse"), dict):  # Bedrock's
        return {"name": kind, **call}
    return None


def _is_result_of(call: Part, part: Part) -> bool:
    if call["name"] == "codeExecution":
        return "codeExecutionResult" in part
    return "id" in call and call["id"] in (part.get("tool_use_id"), part.get("call_id"))


def _has_failed(part: Part) -> bool:
    match part:
        case {"is_error": True} | {"status": "failed"}:
            return True
        case {"content": {"type": str(kind)}}:
            return kind.endswith("_error")
        case {"codeExecutionResult": {"outcome": outcome}}:
            return outcome not in ("OUTCOME_OK", 1)
    return bool(part.get("error"))
