"""Amazon Bedrock's Converse and ConverseStream."""

from collections import defaultdict

from spanreel_instrumentation.dialects.anthropic import STOP_REASONS
from spanreel_instrumentation.dialects.base import Dialect
from spanreel_instrumentation.dialects.reading import (
    Fields,
    blob_part,
    choice_of,
    content_parts,
    function_tool,
    keyed_part,
    nest,
    parse_arguments,
    provider_tool,
    read_turns,
    rest,
    result_of,
    result_part,
    take_parameters,
    total,
)
from spanreel_instrumentation.model import Json, Part, Prompt, Reply, Usage, text_part, tool_call_part

_PARAMETERS = {
    "maxTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "stopSequences": "stop_sequences",
}
_REASONS = {**STOP_REASONS, "guardrail_intervened": "content_filter", "content_filtered": "content_filter"}


class BedrockConverse(Dialect):
    name = "bedrock_converse"
    provider = "aws.bedrock"
    path = r"/model/(?P<model>.+)/converse(?:-stream)?"
    shapes = ("messages", "promptVariables")

    def framing_in_url(self, url: str) -> str:
        return "eventstream" if "/converse-stream" in url else ""

    def read_request(self, url: str, body: Json) -> Prompt:
        extra = rest(body)
        prompt = Prompt(self.model_in_url(url), stream=bool(self.framing_in_url(url)), extra=extra)
        prompt.system = content_parts(extra.pop("system", None), _read_block)
        prompt.messages = read_turns(extra.pop("messages", ()), _read_block)
        inference = rest(extra.pop("inferenceConfig", {}))
        prompt.parameters = take_parameters(inference, _PARAMETERS)
        nest(extra, "inferenceConfig", inference)
        config = rest(extra.pop("toolConfig", {}))
        prompt.tools = [_read_tool(tool) for tool in config.pop("tools", ())]
        choice = config.get("toolChoice", {})
        if neutral := {"auto": "auto", "any": "required", "tool": choice.get("tool")}.get(
            min(choice, default="")
        ):
            prompt.parameters["tool_choice"] = neutral
            del config["toolChoice"]
        nest(extra, "toolConfig", config)
        output = rest(extra.pop("outputConfig", {}))
        if wanted := output.get("textFormat", {}).get("structure", {}).get("jsonSchema"):
            schema = parse_arguments(wanted.get("schema"))
            prompt.parameters["response_format"] = {**wanted, "type": "json", "schema": schema}
            del output["textFormat"]
        nest(extra, "outputConfig", output)
        return prompt

    def read_events(self, events: list[Fields]) -> Reply:
        if not events:
            return Reply()
        whole = events[0] if "output" in events[0] else _assembled(events)
        parts = content_parts(whole["output"].get("message", {}).get("content"), _read_block)
        reason, usage = whole.get("stopReason"), whole.get("usage") or {}
        read, written = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
        details = usage.get("cacheDetails") or ()
        for_an_hour = [each.get("inputTokens") for each in details if each.get("ttl") == "1h"]
        routed_to = ((whole.get("trace") or {}).get("promptRouter") or {}).get("invokedModelId") or ""
        return Reply(
            [choice_of(parts, reason, _REASONS)],
            model=routed_to.rpartition("/")[2] or None,
            usage=Usage(
                total(usage.get("inputTokens"), read, written), usage.get("outputTokens"), read, written
            ),
            finish_reasons=[reason] if reason else [],
            rare_counts={"cache_write_1h": total(*for_an_hour)},
            tier=(whole.get("serviceTier") or {}).get("type"),
        )

    def is_last(self, event: Fields) -> bool:
        return "metadata" in event


def _read_tool(tool: Fields) -> Fields:
    if spec := tool.get("toolSpec"):
        return function_tool({**spec, "inputSchema": spec.get("inputSchema", {}).get("json")}, "inputSchema")
    return provider_tool(tool)


def _read_block(block: Fields) -> Part:
    block = rest(block)
    if "text" in block:
        return {**rest(block, "text"), **text_part(block["text"])}
    if cited := block.get("citationsContent"):
        text = "".join(entry.get("text", "") for entry in cited.get("content", ()))
        return {**rest(cited), **text_part(text)}
    if thought := block.get("reasoningContent", {}).get("reasoningText"):
        return {**rest(thought, "text"), "type": "reasoning", "content": thought.get("text", "")}
    if (call := block.get("toolUse")) and call.get("type") != "server_tool_use":
        neutral = tool_call_part(call.get("name", ""), call.get("input"), call.get("toolUseId"))
        return {**rest(call, "input", "toolUseId"), **neutral}
    if (result := block.get("toolResult")) and "type" not in result:  # a type marks a tool that Bedrock ran
        content, own = result.get("content") or [], rest(result, "content", "toolUseId", "status")
        is_json = len(content) == 1 and "json" in content[0]
        response = content[0]["json"] if is_json else result_of(content_parts(content, _read_block))
        if result.get("status") not in (None, "success"):
            own["is_error"] = True
        return {**own, **result_part(response, result.get("toolUseId"))}
    for modality in ("image", "video", "audio", "document"):
        if (media := block.get(modality)) and "bytes" in media.get("source", ()):
            mime_type = f"{'application' if modality == 'document' else modality}/{media.get('format')}"
            return {
                **rest(media, "source", "format"),
                **blob_part(media["source"]["bytes"], mime_type, modality),
            }
    return keyed_part(block)


def _assembled(events: list[Fields]) -> Fields:
    """A stream in the shape of a plain reply."""
    whole: Fields = {}
    blocks: dict[int, Fields] = defaultdict(dict)
    for event in events:
        if step := event.get("contentBlockDelta") or event.get("contentBlockStart"):
            _extend(blocks[step.get("contentBlockIndex", 0)], step.get("delta") or step.get("start") or {})
        else:
            whole |= event.get("messageStop") or event.get("metadata") or {}
    for block in blocks.values():
        if "toolUse" in block:
            block["toolUse"]["input"] = parse_arguments(block["toolUse"].get("input") or "{}")
        if "text" in block.get("reasoningContent", ()):
            block["reasoningContent"] = {"reasoningText": block["reasoningContent"]}
    return {**whole, "output": {"message": {"content": list(blocks.values())}}}


def _extend(block: Fields, delta: Fields) -> None:
    for key, value in delta.items():
        known = block.get(key)
        if key == "citation":
            block.setdefault("citations", []).append(value)
        elif isinstance(known, dict) and isinstance(value, dict):
            _extend(known, value)
        elif key == "toolResult" and isinstance(value, list):
            block[key] = {**(known or {}), "content": (known or {}).get("content", []) + value}
        else:
            block[key] = known + value if isinstance(known, str) else value
