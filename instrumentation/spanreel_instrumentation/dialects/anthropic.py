"""Anthropic's Messages API: direct, on Vertex AI, and inside Bedrock's InvokeModel."""

from collections import defaultdict
from collections.abc import Iterator

from spanreel_instrumentation.dialects.base import USUAL_STATUS, Dialect, ErrorKind, WritingDialect
from spanreel_instrumentation.dialects.framing import json_request, json_response, sse_response
from spanreel_instrumentation.dialects.reading import (
    Fields,
    blob_part,
    choice_of,
    content_parts,
    function_tool,
    generic_part,
    nest,
    parse_arguments,
    provider_tool,
    read_turns,
    rest,
    result_of,
    result_part,
    start_prompt,
    text_parts,
    total,
)
from spanreel_instrumentation.dialects.writing import (
    arguments_object,
    arguments_value,
    content_of,
    json_text,
    mime_type_of,
    of_type,
    own_reason,
    pick,
    pieces,
    present,
    put_parameters,
    result_parts,
    result_text,
    system_and_turns,
    write_each,
)
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.model import Json, Part, Prompt, Reply, Usage

DEFAULT_MAX_TOKENS = 4096
"""The API requires a limit, and every model allows this one."""
STOP_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
    "pause_turn": "pause_turn",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_WIRE_REASONS = {"tool_call": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_PARAMETERS = {name: name for name in ("max_tokens", "temperature", "top_p", "top_k", "stop_sequences")}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_MEDIA_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf")
_OWN_BLOCKS = ("_tool_use", "_tool_result", "redacted_thinking", "search_result", "document", "compaction")
"""How the types end of the blocks that only Anthropic knows."""
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_UNCOUNTED_TURNS = ("compaction", "advisor_message")
_BILLED_AS = {
    "unbilled_input": ("input_tokens", "cache_creation_input_tokens"),
    "unbilled_cached": ("cache_read_input_tokens",),
    "unbilled_output": ("output_tokens",),
}


class _Messages(Dialect):
    def read_request(self, url: str, body: Json) -> Prompt:
        prompt = start_prompt(body, _PARAMETERS, self.model_in_url(url))
        prompt.stream = prompt.stream or bool(self.framing_in_url(url))
        extra = prompt.extra
        prompt.system = content_parts(extra.pop("system", None), _read_block)
        prompt.messages = read_turns(extra.pop("messages", ()), _read_block)
        prompt.tools = [
            function_tool(tool, "input_schema")
            if tool.get("type") in (None, "custom")
            else provider_tool(tool)
            for tool in extra.pop("tools", ())
        ]
        choice = extra.get("tool_choice", {})
        choices = {"auto": "auto", "none": "none", "any": "required", "tool": {"name": choice.get("name")}}
        if choice.get("type") in choices:
            prompt.parameters["tool_choice"] = choices[choice["type"]]
            nest(extra, "tool_choice", rest(extra.pop("tool_choice"), "type", "name"))
        config = rest(extra.pop("output_config", {}))
        if wanted := config.pop("format", None) or extra.pop("output_format", None):
            prompt.parameters["response_format"] = {**wanted, "type": "json"}
        nest(extra, "output_config", config)
        return prompt

    def read_events(self, events: list[Fields]) -> Reply:
        message: Fields = {}
        usage: Fields = {}
        blocks: dict[int, Fields] = {}
        deltas: dict[int, list[Fields]] = defaultdict(list)
        for event in events:
            kind = event.get("type")
            if kind == "content_block_delta":
                deltas[event.get("index", 0)].append(event.get("delta") or {})
            elif kind == "content_block_start":
                block = blocks[event.get("index", 0)] = event.get("content_block") or {}
                if block.get("type") == "fallback":  # another model takes over, and is the one billed
                    message |= pick(block.get("to") or {}, "model")
            elif kind == "content_block_stop" and event.get("incomplete"):  # no part of the reply
                blocks.pop(event.get("index", 0), None)
                deltas.pop(event.get("index", 0), None)
            elif kind in ("message_start", "message_delta") or "content" in event:
                news = event.get("message") or event.get("delta") or event
                message |= rest(news)
                counts = event.get("usage") or news.get("usage") or {}
                if kind == "message_start" and not news.get("stop_reason"):  # its output count is a stand-in
                    counts = rest(counts, "output_tokens")
                has_input = any(map(counts.get, _INPUT_COUNTS))  # some servers end with zeros for them
                usage |= rest(counts, *(() if has_input else usage.keys() & _INPUT_COUNTS))
        if not message and not blocks:
            return Reply()
        content = [*message.get("content", ()), *(_with_deltas(blocks[i], deltas[i]) for i in blocks)]
        parts, reason = content_parts(content, _read_block), message.get("stop_reason")
        if reason == "refusal":
            parts += text_parts(message.get("stop_details", {}).get("explanation"), "refusal")
        read, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
        thinking = usage.get("output_tokens_details", {}).get("thinking_tokens")
        return Reply(
            [choice_of(parts, reason, STOP_REASONS)],
            message.get("model") or None,
            message.get("id"),
            Usage(
                total(usage.get("input_tokens"), read, written),
                usage.get("output_tokens"),
                read,
                written,
                thinking,
            ),
            [reason] if reason else [],
            rare_counts={
                "cache_write_1h": usage.get("cache_creation", {}).get("ephemeral_1h_input_tokens"),
                "web_search": usage.get("server_tool_use", {}).get("web_search_requests"),
                **_uncounted_turns(usage),
            },
            tier="fast" if usage.get("speed") == "fast" else usage.get("service_tier"),
        )

    def is_last(self, event: Fields) -> bool:
        # LiteLLM hangs up at the stop reason, which comes with the final usage.
        return event.get("type") == "message_stop" or bool((event.get("delta") or {}).get("stop_reason"))


class BedrockAnthropic(_Messages):
    name = "bedrock_anthropic"
    provider = "aws.bedrock"
    path = r"/model/(?P<model>.+)/invoke(?:-with-response-stream)?"
    shapes = ("anthropic_version messages",)

    def framing_in_url(self, url: str) -> str:
        return "eventstream" if "/invoke-with-response-stream" in url else ""

    def read_response(self, response: Response) -> Reply:
        reply = super().read_response(response)
        reply.tier = response.header("x-amzn-bedrock-service-tier") or reply.tier
        return reply


class Anthropic(_Messages, WritingDialect):
    name = "anthropic"
    provider = "anthropic"
    path = r"/messages|/publishers/anthropic/models/(?P<model>(?!count-tokens)[^/:]+):(?:streamR|r)awPredict"
    shapes = ("model max_tokens messages", "anthropic_version messages")

    def write_request(self, prompt: Prompt, base_url: str) -> Request:
        system, turns = system_and_turns(prompt, "[a-zA-Z0-9_-]+")
        written = [
            {"role": turn["role"], "content": write_each(turn["parts"], _write_block)} for turn in turns
        ]
        body = present(
            model=prompt.model,
            max_tokens=DEFAULT_MAX_TOKENS,
            system=write_each(of_type(system, "text"), _write_block) or None,
            messages=[turn for turn in written if turn["content"]],
            tools=write_each(prompt.tools, _write_tool) or None,
            stream=prompt.stream or None,
        )
        body |= put_parameters(prompt, _PARAMETERS)
        if isinstance(choice := prompt.parameters.get("tool_choice"), dict):
            body["tool_choice"] = {"type": "tool", "name": choice["name"]}
        elif choice:
            body["tool_choice"] = {"type": "any" if choice == "required" else choice}
        if (schema := prompt.parameters.get("response_format", {}).get("schema")) is not None:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return json_request(base_url, "/v1/messages", body)

    def write_reply(self, reply: Reply, prompt: Prompt, request: Request) -> Response:
        refusal = content_of(reply.parts, "refusal")
        usual = _WIRE_REASONS.get(reply.messages[0].get("finish_reason", ""), "end_turn")
        reason = "refusal" if refusal else own_reason(reply, reply.messages[0], STOP_REASONS) or usual
        stops = prompt.parameters.get("stop_sequences", ())
        is_known = reason == "stop_sequence" and len(stops) == 1
        ending: Fields = {"stop_reason": reason, "stop_sequence": stops[0] if is_known else None}
        if reason == "refusal":
            ending["stop_details"] = {"type": "refusal", "category": None, "explanation": refusal or None}
        head = {"id": reply.id, "type": "message", "role": "assistant", "model": reply.model}
        blocks, usage = write_each(reply.parts, _write_reply_block), _write_usage(reply.usage)
        if not prompt.stream:
            return json_response({**head, "content": blocks, **ending, "usage": usage})
        so_far = {**rest(usage, "output_tokens_details"), **dict.fromkeys(pick(usage, "output_tokens"), 0)}
        start: Fields = {**head, "content": [], "stop_reason": None, "stop_sequence": None, "usage": so_far}
        events = [
            {"type": "message_start", "message": start},
            *(event for index, block in enumerate(blocks) for event in _block_events(index, block)),
            {"type": "message_delta", "delta": ending, "usage": usage},
            {"type": "message_stop"},
        ]
        return sse_response(events, named_by="type")

    def write_error(self, kind: ErrorKind, message: str, status: int | None = None) -> Response:
        status = status or USUAL_STATUS[kind]
        error_type = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return json_response({"type": "error", "error": {"type": error_type, "message": message}}, status)


def _uncounted_turns(usage: Fields) -> Fields:
    """Compaction and an advisor are billed, but are not in the reply's own counts."""
    turns = [turn for turn in usage.get("iterations", ()) if turn.get("type") in _UNCOUNTED_TURNS]
    return {
        kind: -sum(turn.get(key) or 0 for turn in turns for key in keys) for kind, keys in _BILLED_AS.items()
    }


def _read_block(block: Fields) -> Part:
    kind = block.get("type")
    if kind == "text":
        own = rest(block, "text") if block.get("citations") else rest(block, "text", "citations")
        return {**own, "content": block.get("text") or ""}
    if kind == "thinking":
        own = rest(block, "thinking") if block.get("signature") else rest(block, "thinking", "signature")
        return {**own, "type": "reasoning", "content": block.get("thinking") or ""}
    if kind == "tool_use":
        call = {"type": "tool_call", "id": block.get("id"), "name": block.get("name") or ""}
        return {**rest(block, "input"), **call, "arguments": block.get("input")}
    if kind == "tool_result":
        result = result_of(content_parts(block.get("content"), _read_block))
        own = rest(block, "content", "tool_use_id", *(() if block.get("is_error") else ("is_error",)))
        return {**own, **result_part(result, block.get("tool_use_id"))}
    if kind in ("image", "document") and isinstance(source := block.get("source"), dict):
        own = {**rest(block, "source"), "modality": kind}
        if source.get("type") == "base64":
            return {**own, **blob_part(source["data"], source.get("media_type"), kind)}
        if source.get("type") == "url":
            return {**own, "type": "uri", "uri": source["url"]}
        if source.get("type") == "file":
            return {**own, "type": "file", "file_id": source["file_id"]}
    return generic_part(block)


def _with_deltas(block: Fields, deltas: list[Fields]) -> Fields:
    texts: dict[str, list[str]] = defaultdict(list)
    for delta in deltas:
        for key, value in delta.items():
            if key == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif key != "type" and isinstance(value, str):
                texts[key].append(value)
    if arguments := "".join(texts.pop("partial_json", ())):
        block["input"] = parse_arguments(arguments)
    return block | {key: (block.get(key) or "") + "".join(values) for key, values in texts.items()}


def _write_block(part: Part) -> Fields | None:
    kind, cache = part["type"], pick(part, "cache_control")
    if kind == "text":
        return (
            {"type": "text", "text": part["content"], **pick(part, "citations"), **cache}
            if part["content"]
            else None
        )
    if kind == "reasoning" and part.get("signature"):  # the API refuses thinking that it didn't sign
        return {"type": "thinking", "thinking": part["content"], "signature": part["signature"]}
    if kind == "tool_call":
        return {"type": "tool_use", **pick(part, "id", "name"), "input": arguments_object(part), **cache}
    if kind == "tool_call_response":
        parts = result_parts(part)
        content = write_each(parts, _write_block) if parts else result_text(part)
        return {
            "type": "tool_result",
            "tool_use_id": part["id"],
            "content": content,
            **pick(part, "is_error"),
            **cache,
        }
    if kind in ("blob", "uri", "file") and part.get("modality") in ("image", "document"):
        if kind == "blob":
            if (media_type := mime_type_of(part)) not in _MEDIA_TYPES:
                return None
            source = {"type": "base64", "media_type": media_type, "data": part["content"]}
        else:
            source = {"type": "url", "url": part["uri"]} if kind == "uri" else pick(part, "type", "file_id")
        return {
            "type": part["modality"],
            "source": source,
            **pick(part, "title", "context", "citations"),
            **cache,
        }
    return part if kind.endswith(_OWN_BLOCKS) and kind not in part else None


def _write_reply_block(part: Part) -> Fields | None:
    if part["type"] == "reasoning":
        return {"type": "thinking", "thinking": part["content"], "signature": part.get("signature", "")}
    if part["type"] == "tool_call":
        return {"type": "tool_use", **pick(part, "id", "name"), "input": arguments_value(part)}
    return None if "modality" in part or part["type"] == "tool_call_response" else _write_block(part)


def _write_tool(tool: Fields) -> Fields | None:
    if tool["type"] == "function":
        schema = tool.get("parameters") or {"type": "object", "properties": {}}
        return {**pick(tool, "name", "description", "strict", "cache_control"), "input_schema": schema}
    return tool if tool["type"][-8:].isdigit() else None  # Anthropic's own tools have dated types


def _write_usage(usage: Usage) -> Fields:
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return present(
        input_tokens=None if usage.input_tokens is None else max(usage.input_tokens - cached, 0),
        output_tokens=usage.output_tokens,
        cache_read_input_tokens=usage.cache_read_tokens,
        cache_creation_input_tokens=usage.cache_write_tokens,
        output_tokens_details=present(thinking_tokens=usage.reasoning_tokens) or None,
    )


def _block_events(index: int, block: Fields) -> Iterator[Fields]:
    kind, start = block["type"], block
    deltas: list[Fields] = []
    if kind in ("text", "thinking"):
        start = {**block, kind: ""}
        deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
        if block.get("signature"):
            start["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
    elif kind == "tool_use":
        start = {**block, "input": {}}
        deltas = [
            {"type": "input_json_delta", "partial_json": piece} for piece in pieces(json_text(block["input"]))
        ]
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}
