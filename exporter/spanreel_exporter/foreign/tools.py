"""A tool span's name, arguments and result."""

from spanreel_exporter.foreign.values import HIDDEN, first_of, parsed_or_text
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dialects.writing import result_text
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.span import Attributes, Span, to_json

_NAMES = (attr.TOOL_NAME, "tool.name", "traceloop.entity.name")
_ARGUMENTS = (attr.TOOL_ARGUMENTS, "input.value", "traceloop.entity.input", "tool_arguments")
_RESULTS = (attr.TOOL_RESULT, "output.value", "traceloop.entity.output", "tool_response")


def tool_attributes(span: Span, source: str) -> Attributes:
    given = span.attributes
    found = {attr.OPERATION: "execute_tool", attr.TOOL_NAME: str(first_of(given, _NAMES) or span.name)}
    if call_id := first_of(given, (attr.TOOL_CALL_ID, "tool.id", "tool_call.id")):
        found[attr.TOOL_CALL_ID] = call_id
    if _is_whole(arguments := first_of(given, _ARGUMENTS)):
        found[attr.TOOL_ARGUMENTS] = to_json(_named(parsed_or_text(arguments), source, span.name))
    result = next((given[name] for name in _RESULTS if name in given), None)
    if "anthropic.tool_result.content" in given and not given.get("anthropic.content.truncated"):
        blocks = parsed_or_text(given["anthropic.tool_result.content"])
        result = result_text({"response": [{**block, "content": block["text"]} for block in blocks]})
    if _is_whole(result := _unwrapped(result, source)):
        # JSON keeps its spelling, since the tool may have returned that very text.
        is_json = given.get("output.mime_type") != "text/plain" and parsed_or_text(result) is not result
        found[attr.TOOL_RESULT] = result if is_json else to_json(result)
    return found


def _is_whole(value: Json) -> bool:
    """Text that starts as JSON does and doesn't parse was cut by a length limit."""
    is_cut = (
        isinstance(value, str) and value.startswith(('{"', '["', '[{"')) and parsed_or_text(value) is value
    )
    return value not in (None, HIDDEN) and not is_cut


def _unwrapped(result: Json, source: str) -> Json:
    """Under LangChain, LlamaIndex and ADK, tools record the message that was made of the result."""
    match source, parsed_or_text(result):
        case "openinference", {"type": "tool", "data": {"content": content, "tool_call_id": _}}:
            return content
        case "openinference", {"tool_name": _, "raw_input": _, "raw_output": value}:
            return value
        case "openinference", {"id": _, "name": _, "response": dict(response), **others} if not others:
            return response["result"] if list(response) == ["result"] else response  # ADK wraps all but dicts
        case "openllmetry", {"output": {"lc": _, "kwargs": {"content": content}}}:
            return content
        case "openllmetry", {"output": content, "kwargs": {"name": _}}:
            return content
    return result


def _named(arguments: Json, source: str, name: str) -> Json:
    """LlamaIndex and OpenLLMetry wrap them, and the latter has no names for those given by position."""
    if name.startswith("FunctionTool.") and isinstance(arguments, dict) and list(arguments) == ["kwargs"]:
        return arguments["kwargs"]
    if source == "openllmetry" and isinstance(arguments, dict):
        if arguments.keys() == {"args", "kwargs"} and not arguments["args"]:
            return arguments["kwargs"]
        if "input_str" in arguments:  # a LangChain tool
            return arguments.get("inputs") or arguments["input_str"]
    return arguments
