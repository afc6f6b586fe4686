"""OpenAI's Responses API. Its flat list of items is grouped into messages."""

from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import groupby

from spanreel_instrumentation.dialects import openai_common as common
from spanreel_instrumentation.dialects.base import ErrorKind, WritingDialect
from spanreel_instrumentation.dialects.framing import json_request, json_response, sse_response
from spanreel_instrumentation.dialects.openai_usage import add_usage, write_usage
from spanreel_instrumentation.dialects.reading import (
    Fields,
    choice_of,
    content_parts,
    generic_part,
    nest,
    parse_arguments,
    rest,
    result_of,
    result_part,
    start_prompt,
)
from spanreel_instrumentation.dialects.writing import (
    CREATED,
    arguments_text,
    history,
    of_type,
    pick,
    pieces,
    present,
    put_parameters,
    result_parts,
    result_text,
    system_text,
    url_of,
    write_each,
)
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.model import Json, Message, Part, Prompt, Reply, Usage, tool_call_part

_PARAMETERS = {"temperature": "temperature", "top_p": "top_p", "max_output_tokens": "max_tokens"}
_REASONS = {"completed": "stop", "max_output_tokens": "length", "failed": "error"}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_SPEECH = ("text", "refusal")
_OWN_ITEMS = ("_output", "_tools", "mcp_call", "mcp_approval_request", "compaction", "program")
"""How the types end of the items that only this API knows, apart from calls."""
# Every real usage has these, so applications read them without a check. One that is not known is written
# as 0, and named in a field of the reply.
_DETAILS, _UNKNOWN = ("cache_read_tokens", "cache_write_tokens", "reasoning_tokens"), "spanreel_unknown"
_NULLABLE = (  # OpenRouter's SDK refuses a reply without them
    *("completed_at", "instructions", "metadata"),
    *("temperature", "top_p", "presence_penalty", "frequency_penalty"),
)
# For each kind of delta: the item's list that it adds to (if any), the type of the entry there, and its key.
_DELTAS = {
    "response.output_text.delta": ("content", "output_text", "text"),
    "response.refusal.delta": ("content", "refusal", "refusal"),
    "response.reasoning_text.delta": ("content", "reasoning_text", "text"),
    "response.reasoning_summary_text.delta": ("summary", "summary_text", "text"),
    "response.function_call_arguments.delta": ("", "", "arguments"),
    "response.custom_tool_call_input.delta": ("", "", "input"),
}


class OpenAIResponses(WritingDialect):
    name = "openai_responses"
    provider = "openai"
    path = "/responses"
    shapes = (
        "model input",
        "model previous_response_id",
        "model conversation",
        "model instructions",
        "prompt id",
        "agent_reference",  # Microsoft Foundry's agent names the model
        "preset input",  # as Perplexity's preset does
    )

    def read_request(self, url: str, body: Json) -> Prompt:
        prompt = start_prompt(body, _PARAMETERS)
        prompt.system = content_parts(prompt.extra.pop("instructions", None), common.read_part)
        items = prompt.extra.pop("input", [])
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            _add_item(prompt.messages, item)
        common.take_tools(prompt)
        text = rest(prompt.extra.pop("text", {}))
        common.take_format(prompt, text, "format")
        nest(prompt.extra, "text", text)
        return prompt

    def read_events(self, events: list[Fields]) -> Reply:
        latest = next(
            (e.get("response") or e for e in reversed(events) if "response" in e or "output" in e), None
        )
        if not isinstance(latest, dict):
            latest = {}
        items = latest.get("output") or _streamed_items(events)
        if not latest and not items:
            return Reply()
        reason = (latest.get("incomplete_details") or {}).get("reason") or latest.get("status")
        if "output" not in events[-1] and reason in ("in_progress", "queued"):
            reason = None  # the stream was cut, so this is only how it began
        parts = [part for item in items for part in _read_item(_without_bookkeeping(item))]
        reply = Reply([choice_of(parts, reason, _REASONS)], latest.get("model") or None, latest.get("id"))
        reply.finish_reasons, reply.tier = [reason] if reason else [], latest.get("service_tier")
        counts = add_usage(reply, latest.get("usage")).rare_counts
        counts["web_search"] = counts.get("web_search") or _searches(latest, items)
        if unknown := latest.get(_UNKNOWN):
            reply.usage = replace(reply.usage, **{name: None for name in _DETAILS if name in unknown})
        return reply

    def failure_in(self, event: Fields) -> Fields | None:
        if event.get("type") == "response.failed":
            return dict(event["response"])
        return event if event.get("error") or event.get("type") == "error" else None

    def is_last(self, event: Fields) -> bool:
        return event.get("type") in _ENDINGS

    def write_request(self, prompt: Prompt, base_url: str) -> Request:
        body = present(
            model=prompt.model,
            instructions=system_text(prompt),
            input=[item for message in history(prompt, ".{1,64}") for item in _write_input(message)],
            tools=[_write_function(tool) for tool in of_type(prompt.tools, "function")] or None,
            stream=prompt.stream or None,
        )
        body |= put_parameters(prompt, _PARAMETERS)
        if choice := prompt.parameters.get("tool_choice"):
            is_mode = isinstance(choice, str)
            body["tool_choice"] = choice if is_mode else {"type": common.kind_of(choice, prompt), **choice}
        if wanted := prompt.parameters.get("response_format"):
            schema = common.write_schema(wanted)
            body["text"] = {
                "format": {"type": "json_schema", **schema} if schema else {"type": "json_object"}
            }
        return json_request(base_url, "/responses", body)

    def write_reply(self, reply: Reply, prompt: Prompt, request: Request) -> Response:
        reason = _INCOMPLETE.get(reply.messages[0].get("finish_reason", ""))
        if of_type(reply.parts, "refusal"):
            reason = None  # a model that refuses has completed its answer
        items = enumerate(_write_output(reply.parts, common.custom_tools(prompt)))
        response = {
            "id": reply.id,
            "object": "response",
            "created_at": CREATED,
            "status": "incomplete" if reason else "completed",
            "error": None,
            "incomplete_details": {"reason": reason} if reason else None,
            "model": reply.model,
            "output": [{"id": f"{reply.id}-{index}", "status": "completed", **item} for index, item in items],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            **dict.fromkeys(_NULLABLE),
            **_usage_fields(reply.usage),
        }
        if not prompt.stream:
            return json_response(response)
        numbered = ({**event, "sequence_number": number} for number, event in enumerate(_events(response)))
        return sse_response(numbered, named_by="type")

    def write_error(self, kind: ErrorKind, message: str, status: int | None = None) -> Response:
        return common.write_error(kind, message, status)


def _searches(response: Fields, items: list[Fields]) -> Json:
    """Where the reply gives no count, its items do. Opening or searching a page is free."""
    if counted := (response.get("tool_usage") or {}).get("web_search"):
        return counted.get("num_requests")
    calls = [
        item for item in items if item.get("type") == "web_search_call" and item.get("status") != "failed"
    ]
    return sum((call.get("action") or {}).get("type", "search") == "search" for call in calls)


def _usage_fields(usage: Usage) -> Fields:
    if usage == Usage():
        return {"usage": None}
    unknown = [name for name in _DETAILS if getattr(usage, name) is None]
    written = write_usage(replace(usage, **dict.fromkeys(unknown, 0)), "input_tokens", "output_tokens")
    return rest({"usage": written, _UNKNOWN: unknown or None})


def _add_item(messages: list[Message], item: Fields) -> None:
    """What the model said in one go, such as reasoning, text and calls, becomes one message."""
    parts, kind = _read_item(item), item.get("type") or "message"
    is_result = kind.endswith(("_output", "_response"))
    role = item.get("role") or ("tool" if is_result else "assistant")
    if role == "assistant" and messages and messages[-1]["role"] == role:
        earlier = messages[-1]["parts"]
        if kind != "message" or (earlier and earlier[-1]["type"] not in _SPEECH):
            earlier += parts
            return
    messages.append({**common.role_of(role), "parts": parts})


def _read_item(item: Fields) -> list[Part]:
    kind = item.get("type") or "message"
    own = rest(item, "type", "id", "call_id", "role", "content", "output")
    if item.get("id"):
        own["item_id"] = item["id"]
    if kind == "message" and ("role" in item or "content" in item):
        return [{**own, **part} for part in content_parts(item.get("content"), common.read_part)]
    if kind in ("function_call", "custom_tool_call"):
        arguments = own.pop("input", None) or parse_arguments(own.get("arguments"))
        return [{**own, **tool_call_part(item.get("name") or "", arguments, item.get("call_id"))}]
    if kind in ("function_call_output", "custom_tool_call_output"):
        result = result_of(content_parts(item.get("output"), common.read_part))
        return [{**own, **result_part(result, item.get("call_id"))}]
    if kind == "reasoning":
        thoughts = item.get("content") or own.pop("summary", None) or ()
        if own.get("summary") == []:
            del own["summary"]
        return [{**own, "type": kind, "content": "\n\n".join(entry.get("text") or "" for entry in thoughts)}]
    return [generic_part(item)]


def _without_bookkeeping(item: Fields) -> Fields:
    """An output item's id and status say nothing, unless the id is needed to send the item back."""
    if item.get("type") in ("message", "function_call", "custom_tool_call", "reasoning"):
        return rest(item, "status") if item.get("encrypted_content") else rest(item, "status", "id")
    return item


def _streamed_items(events: list[Fields]) -> list[Fields]:
    """For a stream that was cut, or whose last event doesn't repeat the output."""
    items: dict[int, Fields] = {}
    for event in events:
        kind, index = event.get("type"), event.get("output_index", 0)
        if kind in ("response.output_item.added", "response.output_item.done"):
            items[index] = event["item"]
        elif kind in _DELTAS:
            holder = items.setdefault(index, {"type": "message"})
            list_name, entry_type, key = _DELTAS[kind]
            if list_name:
                entries = holder[list_name] = holder.get(list_name) or []
                if (event.get(f"{list_name}_index") or 0) >= len(entries):
                    entries.append({"type": entry_type})
                holder = entries[-1]
            holder[key] = (holder.get(key) or "") + (event.get("delta") or "")
    return list(items.values())


def _write_function(tool: Fields) -> Fields:
    return {"type": "function", **common.write_function(tool)}


def _write_content(part: Part) -> Fields | None:
    kind, modality = part["type"], part.get("modality")
    if kind == "text":
        return {"type": "input_text", "text": part["content"]}
    if kind not in ("blob", "uri", "file") or modality not in ("image", "document"):
        return None
    if kind == "file":
        source = pick(part, "file_id")
    elif modality == "image":
        source = {"image_url": url_of(part)}
    elif kind == "uri":
        source = {"file_url": part["uri"]}
    else:
        source = {"filename": part.get("filename", "document"), "file_data": url_of(part)}
    return {"type": "input_image" if modality == "image" else "input_file", **source, **pick(part, "detail")}


def _write_input(message: Message) -> Iterator[Fields]:
    role, parts = message["role"], message["parts"]
    if role == "assistant":
        # The API takes back only the reasoning that it handed out.
        yield from _write_output([part for part in parts if part["type"] != "reasoning" or "item_id" in part])
    elif role == "tool":
        content = result_parts(parts[0])
        output = write_each(content, _write_content) if content else result_text(parts[0])
        yield {"type": "function_call_output", "call_id": parts[0]["id"], "output": output}
    elif content := write_each(parts, _write_content):
        yield {"role": "developer" if message.get("developer") else role, "content": content}


def _write_speech(part: Part) -> Fields:
    if part["type"] == "refusal":
        return {"type": "refusal", "refusal": part["content"]}
    return {"type": "output_text", "text": part["content"], "annotations": part.get("annotations", [])}


def _write_output(parts: list[Part], custom: Container[str] = ()) -> Iterator[Fields]:
    for (is_speech, _), group in groupby(parts, lambda part: (part["type"] in _SPEECH, part.get("phase"))):
        run = list(group)
        if is_speech:
            content = [_write_speech(part) for part in run]
            yield {"type": "message", "role": "assistant", "content": content, **pick(run[0], "phase")}
        for part in run:
            if part["type"] == "tool_call":
                kind, key = ("custom_tool", "input") if part["name"] in custom else ("function", "arguments")
                call = {"call_id": part["id"], "name": part["name"], key: arguments_text(part)}
                yield {"type": f"{kind}_call", **call, **pick(part, "namespace")}
            elif part["type"] == "reasoning":
                summary = [{"type": "summary_text", "text": part["content"]}] if part["content"] else []
                own = present(id=part.get("item_id"), encrypted_content=part.get("encrypted_content"))
                yield {"type": "reasoning", "summary": summary, **own}
            elif _is_own_item(part):
                yield part


def _is_own_item(part: Part) -> bool:
    """Other APIs have parts of such types too, without these fields."""
    kind: str = part["type"]
    return (kind.endswith("_call") and "status" in part) or (kind.endswith(_OWN_ITEMS) and "id" in part)


def _events(response: Fields) -> Iterator[Fields]:
    begun: Fields = {
        **response,
        "status": "in_progress",
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(response["output"]):
        blanks: Fields = {"content": [], "summary": [], "arguments": "", "input": ""}
        blank = {**item, "status": "in_progress", **{key: blanks[key] for key in blanks if key in item}}
        yield {"type": "response.output_item.added", "output_index": index, "item": blank}
        for event in _item_events(item):
            yield {**event, "item_id": item["id"], "output_index": index}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _item_events(item: Fields) -> Iterator[Fields]:
    if item["type"] == "function_call":
        yield from _text_events("function_call_arguments", "arguments", item["arguments"], pick(item, "name"))
    if item["type"] == "custom_tool_call":
        yield from _text_events("custom_tool_call_input", "input", item["input"], {})
    is_message = item["type"] == "message"
    list_name, part_event = (
        ("content", "content_part") if is_message else ("summary", "reasoning_summary_part")
    )
    for index, entry in enumerate(item.get(list_name, ())):
        place: Fields = {f"{list_name}_index": index}
        key = "refusal" if entry["type"] == "refusal" else "text"
        yield {"type": f"response.{part_event}.added", **place, "part": {**entry, key: ""}}
        name = entry["type"] if is_message else "reasoning_summary_text"
        yield from _text_events(
            name, key, entry[key], {**place, "logprobs": []} if name == "output_text" else place
        )
        yield {"type": f"response.{part_event}.done", **place, "part": entry}


def _text_events(name: str, key: str, text: str, fields: Fields) -> Iterator[Fields]:
    for piece in pieces(text):
        yield {"type": f"response.{name}.delta", **fields, "delta": piece}
    yield {"type": f"response.{name}.done", **fields, key: text}
