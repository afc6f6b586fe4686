"""Gemini's Interactions API, on the Gemini API and on Vertex AI."""

from collections import defaultdict
from collections.abc import Iterator

from spanreel_instrumentation.dialects import gemini_steps
from spanreel_instrumentation.dialects.base import USUAL_STATUS, ErrorKind, WritingDialect
from spanreel_instrumentation.dialects.framing import DONE, json_request, json_response, sse_response
from spanreel_instrumentation.dialects.gemini import media_counts, searches, write_usage
from spanreel_instrumentation.dialects.reading import (
    Fields,
    choice_of,
    function_tool,
    nest,
    provider_tool,
    rest,
    start_prompt,
    take_parameters,
    text_parts,
    total,
)
from spanreel_instrumentation.dialects.writing import (
    content_of,
    history,
    of_type,
    pick,
    present,
    put_parameters,
    system_text,
)
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.model import Json, Prompt, Reply, Usage

_SAME_NAMES = ("temperature", "top_p", "stop_sequences", "seed")
_PARAMETERS = {"max_output_tokens": "max_tokens", **{name: name for name in _SAME_NAMES}}
_MODES = {"auto": "auto", "any": "required", "none": "none"}
_JSON = {"type": "text", "mime_type": "application/json"}
_REASONS = {
    "completed": "stop",
    "requires_action": "tool_call",
    "failed": "error",
    **dict.fromkeys(("incomplete", "requires_continuation", "budget_exceeded"), "length"),
}
_STATUSES = {"tool_call": "requires_action", "length": "incomplete"}
_DETAILS = {
    "input_tokens_by_modality": "input",
    "tool_use_tokens_by_modality": "input",
    "cached_tokens_by_modality": "cache_read",
    "output_tokens_by_modality": "output",
}
_COUNTS = {
    "asked": "total_input_tokens",
    "said": "total_output_tokens",
    "thought": "total_thought_tokens",
    "cached": "total_cached_tokens",
    "in_all": "total_tokens",
}
_ERROR_CODES = {
    400: "invalid_request",
    401: "authentication",
    403: "permission_denied",
    404: "not_found",
    429: "rate_limit_exceeded",
    503: "service_unavailable",
    504: "deadline_exceeded",
}
_BLOCKS = (
    *("safety", "recitation", "language", "prohibited_content", "spii", "blocklist", "content_blocked"),
    *("image_safety", "image_prohibited_content", "image_recitation", "image_other"),
)
"""The error codes of a refusal. This API has no other way to tell of one."""


class GeminiInteractions(WritingDialect):
    name = "gemini_interactions"
    operation = "generate_content"
    provider = "gcp.gemini"
    path = r"/v1\w*(?:/projects/.+)?/interactions"
    # A call to a hosted agent has only `agent` and `input`, and so may one to an application's own service.
    shapes = ("model input", "model previous_interaction_id", "model continuation_token")

    def read_request(self, url: str, body: Json) -> Prompt:
        prompt = start_prompt(body, {})
        extra = prompt.extra
        prompt.system = text_parts(extra.pop("system_instruction", None))
        prompt.messages = gemini_steps.read_steps(gemini_steps.steps_in(extra.pop("input", None)))
        prompt.tools = [
            function_tool(tool) if tool.get("type") == "function" else provider_tool(tool)
            for tool in extra.pop("tools", ())
        ]
        config = rest(extra.pop("generation_config", {}))
        prompt.parameters = take_parameters(config, _PARAMETERS)
        _take_tool_choice(prompt, config)
        nest(extra, "generation_config", config)
        _take_format(prompt)
        return prompt

    def itemised(self, body: Json) -> Json:
        is_list = isinstance(body.get("input"), list)
        return body | {"input": gemini_steps.steps_in(body["input"])} if is_list else body

    def read_response(self, response: Response) -> Reply:
        reply = super().read_response(response)
        if reply.error_type in _BLOCKS:
            refusal = text_parts(reply.error_message or reply.error_type, "refusal")
            reply.messages = [choice_of(reply.parts + refusal, None, _REASONS)]
        return reply

    def read_events(self, events: list[Fields]) -> Reply:
        whole = events[0] if len(events) == 1 and "event_type" not in events[0] else _assembled(events)
        if not whole.keys() & {"steps", "status", "model"}:
            return Reply()
        said = [
            each
            for each in gemini_steps.read_steps(whole.get("steps") or [])[-1:]
            if each["role"] == "assistant"
        ]
        status, usage = whole.get("status"), whole.get("usage") or {}
        return Reply(
            [choice_of(said[0]["parts"] if said else [], status, _REASONS)],
            whole.get("model") or None,
            whole.get("id") or None,
            Usage(
                total(usage.get("total_input_tokens"), usage.get("total_tool_use_tokens")),
                total(usage.get("total_output_tokens"), usage.get("total_thought_tokens")),
                cache_read_tokens=usage.get("total_cached_tokens"),
                reasoning_tokens=usage.get("total_thought_tokens"),
            ),
            [status] if status else [],
            rare_counts=media_counts(usage, _DETAILS, "tokens")
            | searches(_queries(usage), whole.get("model")),
            tier=whole.get("service_tier"),
        )

    def failure_in(self, event: Fields) -> Fields | None:
        interaction = event.get("interaction") or event
        if interaction.get("status") == "failed":
            return {"error": next(iter(interaction.get("errors") or ()), interaction.get("error"))}
        return super().failure_in(event)

    def is_last(self, event: Fields) -> bool:
        return event.get("event_type") == "interaction.completed"

    def write_request(self, prompt: Prompt, base_url: str) -> Request:
        config = put_parameters(prompt, _PARAMETERS)
        if isinstance(choice := prompt.parameters.get("tool_choice"), dict):
            config["tool_choice"] = {"allowed_tools": {"mode": "any", "tools": [choice["name"]]}}
        elif choice:
            config["tool_choice"] = "any" if choice == "required" else choice
        wanted = prompt.parameters.get("response_format")
        functions = of_type(prompt.tools, "function")
        body = present(
            model=prompt.model,
            system_instruction=system_text(prompt),
            input=[step for message in history(prompt) for step in gemini_steps.write_steps(message)],
            tools=[pick(tool, "type", "name", "description", "parameters") for tool in functions] or None,
            generation_config=config or None,
            response_format=wanted and _JSON | pick(wanted, "schema"),
            stream=prompt.stream or None,
        )
        return json_request(base_url, "/v1/interactions", body)

    def write_reply(self, reply: Reply, prompt: Prompt, request: Request) -> Response:
        reason, refusal = reply.messages[0].get("finish_reason", ""), content_of(reply.parts, "refusal")
        head = {"id": reply.id, "object": "interaction", "model": reply.model}
        steps = list(gemini_steps.write_steps(reply.messages[0]))
        if refusal or (reason == "content_filter" and not steps):
            blocked = {"error": {"code": "safety", "message": refusal or "The reply was blocked."}}
            ending = {"event_type": "error", **blocked}
            return _stream(head, steps, ending) if prompt.stream else json_response(blocked, 400)
        ended = head | present(
            status=_STATUSES.get(reason, "completed"), usage=write_usage(reply.usage, **_COUNTS) or None
        )
        if prompt.stream:
            return _stream(head, steps, {"event_type": "interaction.completed", "interaction": ended})
        return json_response({**ended, "steps": steps})

    def write_error(self, kind: ErrorKind, message: str, status: int | None = None) -> Response:
        status = status or USUAL_STATUS[kind]
        code = _ERROR_CODES.get(status, "api_error" if status >= 500 else "invalid_request")
        return json_response({"error": {"code": code, "message": message}}, status)


def _take_tool_choice(prompt: Prompt, config: Fields) -> None:
    match config.get("tool_choice"):
        case "auto" | "any" | "none" as mode:
            prompt.parameters["tool_choice"] = _MODES[mode]
        case {"allowed_tools": {"mode": "any", "tools": [name]}}:
            prompt.parameters["tool_choice"] = {"name": name}
        case _:
            return
    del config["tool_choice"]


def _take_format(prompt: Prompt) -> None:
    given = prompt.extra.get("response_format")
    wanted = given[0] if isinstance(given, list) and len(given) == 1 else given
    if isinstance(wanted, dict) and wanted.get("mime_type") == _JSON["mime_type"]:
        prompt.parameters["response_format"] = {"type": "json", **pick(wanted, "schema")}
        del prompt.extra["response_format"]


def _assembled(events: list[Fields]) -> Fields:
    """A stream in the shape of a plain reply."""
    whole, starts, deltas = Fields(), dict[int, Fields](), defaultdict[int, list[Fields]](list)
    for event in events:
        index = event.get("index") or 0
        if delta := event.get("delta"):
            deltas[index].append(delta)
        elif step := event.get("step"):
            starts[index] = step
        else:
            whole |= rest(event.get("interaction") or pick(event, "status", "usage"))
    if whole.get("status") in ("in_progress", "queued"):
        del whole["status"]  # the stream was cut, so this is only how it began
    steps = [gemini_steps.joined(start, deltas[index]) for index, start in starts.items()]
    return whole | present(steps=steps or None)


def _queries(usage: Fields) -> int:
    tools = usage.get("grounding_tool_count") or ()
    return sum(tool.get("count") or 0 for tool in tools if tool.get("type") == "google_search")


def _stream(head: Fields, steps: list[Fields], ending: Fields) -> Response:
    response = sse_response([*_events(head, steps), ending], named_by="event_type")
    response.chunks.append(b"event: done\n" + DONE)
    return response


def _events(head: Fields, steps: list[Fields]) -> Iterator[Fields]:
    yield {"event_type": "interaction.created", "interaction": {**head, "status": "in_progress"}}
    for index, step in enumerate(steps):
        yield {"event_type": "step.start", "index": index, "step": gemini_steps.start_of(step)}
        for delta in gemini_steps.deltas_of(step):
            yield {"event_type": "step.delta", "index": index, "delta": delta}
        yield {"event_type": "step.stop", "index": index}
