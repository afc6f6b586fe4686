"""Gemini's generateContent, on the Gemini API and on Vertex AI."""

from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import parse_qs, quote, urlsplit

from spanreel_instrumentation.dialects.base import USUAL_STATUS, ErrorKind, WritingDialect
from spanreel_instrumentation.dialects.framing import (
    array_response,
    json_request,
    json_response,
    sse_response,
)
from spanreel_instrumentation.dialects.gemini_content import (
    camel,
    camel_throughout,
    enum_name,
    json_schema,
    listed,
    read_parts,
    read_tools,
    write_part,
    write_tools,
)
from spanreel_instrumentation.dialects.reading import (
    Fields,
    choice_of,
    join_deltas,
    nest,
    rest,
    split_results,
    take_parameters,
    text_parts,
    total,
)
from spanreel_instrumentation.dialects.writing import (
    arguments_value,
    content_of,
    of_type,
    own_reason,
    pieces,
    present,
    put_parameters,
    system_and_turns,
    write_each,
)
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.model import Json, Message, Part, Prompt, Reply, Usage

# A page is billed as an image. Google's older clients ask for enums as numbers.
_MEDIA = {"AUDIO": "audio", "4": "audio", "IMAGE": "image", "2": "image", "DOCUMENT": "image", "5": "image"}
_DETAILS = {
    "promptTokensDetails": "input",
    "toolUsePromptTokensDetails": "input",
    "cacheTokensDetails": "cache_read",
    "candidatesTokensDetails": "output",
}
_COUNTS = {
    "asked": "promptTokenCount",
    "said": "candidatesTokenCount",
    "thought": "thoughtsTokenCount",
    "cached": "cachedContentTokenCount",
    "in_all": "totalTokenCount",
}
_PARAMETERS = {
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "maxOutputTokens": "max_tokens",
    "stopSequences": "stop_sequences",
    "seed": "seed",
    "frequencyPenalty": "frequency_penalty",
    "presencePenalty": "presence_penalty",
    "candidateCount": "choice_count",
}
_MODES = {"AUTO": "auto", "ANY": "required", "NONE": "none"}
_NUMBERED_REASONS = ("", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER")
"""The numbers that both APIs agree on."""
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
FINISH_REASONS = {
    "MAX_TOKENS": "length",
    "MALFORMED_FUNCTION_CALL": "error",
    **{prefix + reason: "content_filter" for reason in _FILTERS for prefix in ("", "IMAGE_")},
}
_WIRE_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_FOREIGN_CALL = "skip_thought_signature_validator"
"""Gemini 3 refuses a call in the history that has no signature. This one marks another model's call."""


class Gemini(WritingDialect):
    name = "gemini"
    operation = "generate_content"
    provider = "gcp.gemini"
    path = r"/(?:models|tunedModels|endpoints)/(?P<model>.+):(?:streamG|g)enerateContent"
    shapes = ("contents",)

    def framing_in_url(self, url: str) -> str:
        if "streamGenerateContent" not in url:
            return ""
        query = parse_qs(urlsplit(url).query)
        return "sse" if "sse" in query.get("alt", []) + query.get("$alt", []) else "array"

    def read_request(self, url: str, body: Json) -> Prompt:
        extra = camel(body)
        extra.pop("model", None)  # the URL decides
        prompt = Prompt(self.model_in_url(url), stream="streamGenerateContent" in url, extra=extra)
        prompt.system = read_parts(extra.pop("systemInstruction", None))
        for turn in listed(extra.pop("contents", None)):
            role = "assistant" if turn.get("role") == "model" else turn.get("role") or "user"
            prompt.messages += split_results(role, read_parts(turn), rest(turn, "role", "parts"))
        prompt.tools = list(read_tools(extra.pop("tools", None)))
        nest(extra, "safetySettings", camel_throughout(extra.pop("safetySettings", None)))
        _take_generation_config(prompt)
        _take_tool_choice(prompt)
        return prompt

    def itemised(self, body: Json) -> Json:
        return body | {key: listed(body[key]) for key in ("contents", "tools") if body.get(key)}

    def read_events(self, events: list[Fields]) -> Reply:
        reply, usage = Reply(), Fields()
        parts: dict[int, list[Part]] = defaultdict(list)
        reasons: dict[int, str] = {}
        raw_reasons: dict[int, str] = {}
        queries: set[str] = set()
        for event in events:
            for position, candidate in enumerate(event.get("candidates") or ()):
                index = candidate.get("index") or position
                parts[index] += read_parts(candidate.get("content"))
                if grounding := candidate.get("groundingMetadata"):
                    queries.update(filter(None, grounding.get("webSearchQueries") or ()))
                if reason := enum_name(candidate.get("finishReason"), _NUMBERED_REASONS):
                    reasons[index], raw_reasons[index] = reason, str(candidate["finishReason"])
                    if FINISH_REASONS.get(reason) == "content_filter":
                        parts[index] += text_parts(candidate.get("finishMessage"), "refusal")
            if (feedback := event.get("promptFeedback")) and feedback.get("blockReason"):
                why = (
                    feedback.get("blockReasonMessage") or f"The prompt was blocked: {feedback['blockReason']}"
                )
                parts[0] += text_parts(why, "refusal")
            reply.model = event.get("modelVersion") or reply.model
            reply.id = event.get("responseId") or reply.id
            usage |= event.get("usageMetadata") or ()
        reply.messages = [choice_of(_joined(parts[i]), reasons.get(i), FINISH_REASONS) for i in sorted(parts)]
        reply.finish_reasons = [raw_reasons[index] for index in sorted(reasons)]
        reply.usage = Usage(
            total(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount")),
            total(usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount")),
            cache_read_tokens=usage.get("cachedContentTokenCount"),
            reasoning_tokens=usage.get("thoughtsTokenCount"),
        )
        reply.rare_counts = media_counts(usage, _DETAILS, "tokenCount") | searches(len(queries), reply.model)
        reply.tier = usage.get("serviceTier") or usage.get("trafficType")
        return reply

    def is_last(self, event: Fields) -> bool:
        ended = any(candidate.get("finishReason") for candidate in event.get("candidates") or ())
        return ended or "blockReason" in (event.get("promptFeedback") or ())

    def write_request(self, prompt: Prompt, base_url: str) -> Request:
        """A Vertex AI `base_url` goes on to the publisher: `.../publishers/google`."""
        model = (prompt.model or "").removeprefix("models/")
        system, turns = system_and_turns(prompt, None)
        instructions = write_each(of_type(system, "text"), write_part)
        config = put_parameters(prompt, _PARAMETERS)
        if wanted := prompt.parameters.get("response_format"):
            config |= present(responseMimeType="application/json", responseJsonSchema=wanted.get("schema"))
        body = present(
            contents=write_each(turns, lambda turn: _write_turn(turn, model)),
            systemInstruction={"parts": instructions} if instructions else None,
            tools=write_tools(prompt.tools) or None,
            generationConfig=config or None,
        )
        if isinstance(choice := prompt.parameters.get("tool_choice"), dict):
            body["toolConfig"] = {
                "functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [choice["name"]]}
            }
        elif choice:
            body["toolConfig"] = {
                "functionCallingConfig": {"mode": "ANY" if choice == "required" else choice.upper()}
            }
        version = "" if "/v1" in urlsplit(base_url).path else "/v1beta"
        method = "streamGenerateContent?alt=sse" if prompt.stream else "generateContent"
        return json_request(base_url, f"{version}/models/{quote(model, safe='@')}:{method}", body)

    def write_reply(self, reply: Reply, prompt: Prompt, request: Request) -> Response:
        candidates = [_write_candidate(reply, index, choice) for index, choice in enumerate(reply.messages)]
        head = {"modelVersion": reply.model, "responseId": reply.id}
        usage = present(usageMetadata=write_usage(reply.usage, **_COUNTS) or None)
        if not prompt.stream:
            return json_response({"candidates": candidates, **usage, **head})
        events: list[Fields] = [
            {"candidates": [step], **head} for each in candidates for step in _steps(each)
        ]
        events[-1] |= usage
        return sse_response(events) if self.framing_in_url(request.url) == "sse" else array_response(events)

    def write_error(self, kind: ErrorKind, message: str, status: int | None = None) -> Response:
        status = status or USUAL_STATUS[kind]
        error = {"code": status, "message": message, "status": _STATUSES.get(status, "UNKNOWN")}
        return json_response({"error": error}, status)


def searches(count: int, model: str | None) -> dict[str, int]:
    """Before Gemini 3, a prompt pays for one search, however many it makes."""
    return {"web_search": 1 if "gemini-2" in (model or "") else count} if count else {}


def media_counts(usage: Fields, uses: dict[str, str], count_key: str) -> dict[str, int]:
    """`uses` maps each of the usage's lists by modality to the use that its tokens are billed for."""
    counts: dict[str, int] = defaultdict(int)
    for key, use in uses.items():
        for detail in usage.get(key) or ():
            if medium := _MEDIA.get(str(detail.get("modality")).upper()):
                counts[f"{medium}_{use}"] += detail.get(count_key) or 0
    return counts


def _joined(deltas: list[Part]) -> list[Part]:
    """Vertex AI can stream a call's arguments in nameless calls after it. They are kept as they came."""
    parts: list[Part] = []
    for part in join_deltas(deltas):
        if part["type"] == "tool_call" and not part["name"] and parts and parts[-1]["type"] == "tool_call":
            parts[-1]["partialArgs"] = parts[-1].get("partialArgs", []) + part.get("partialArgs", [])
        else:
            parts.append(part)
    return parts


def _take_generation_config(prompt: Prompt) -> None:
    config = camel(prompt.extra.pop("generationConfig", None))
    prompt.parameters = take_parameters(config, _PARAMETERS)
    schemas = present(
        responseJsonSchema=config.pop("responseJsonSchema", None),
        responseSchema=json_schema(config.pop("responseSchema", None)),
    )
    if config.get("responseMimeType") == "application/json":
        del config["responseMimeType"]
        schema = schemas.pop(min(schemas)) if schemas else None
        prompt.parameters["response_format"] = present(type="json", schema=schema)
    nest(prompt.extra, "generationConfig", camel_throughout(config) | schemas)


def _take_tool_choice(prompt: Prompt) -> None:
    config = camel_throughout(prompt.extra.pop("toolConfig", {}))
    calling = config.pop("functionCallingConfig", {})
    mode = enum_name(calling.get("mode", ""), ("", *_MODES)).upper()
    if mode in _MODES:
        del calling["mode"]
        is_named = mode == "ANY" and len(calling.get("allowedFunctionNames", ())) == 1
        prompt.parameters["tool_choice"] = (
            {"name": calling.pop("allowedFunctionNames")[0]} if is_named else _MODES[mode]
        )
    nest(config, "functionCallingConfig", calling)
    nest(prompt.extra, "toolConfig", config)


def _write_turn(turn: Message, model: str) -> Fields | None:
    parts = write_each(turn["parts"], write_part)
    calls = [part for part in parts if "functionCall" in part]
    if calls and model.startswith("gemini-") and not model.startswith(("gemini-1", "gemini-2")):
        calls[0].setdefault("thoughtSignature", _FOREIGN_CALL)
    return {"role": "model" if turn["role"] == "assistant" else "user", "parts": parts} if parts else None


def _write_reply_part(part: Part) -> Fields | None:
    written = write_part(part)
    if written and part["type"] == "tool_call":
        written["functionCall"]["args"] = arguments_value(part)
    return written


def _write_candidate(reply: Reply, index: int, choice: Message) -> Fields:
    parts, refusal = write_each(choice["parts"], _write_reply_part), content_of(choice["parts"], "refusal")
    usual = "SAFETY" if refusal else _WIRE_REASONS.get(choice.get("finish_reason", ""), "STOP")
    return present(
        content={"parts": parts, "role": "model"} if parts else None,
        finishReason=own_reason(reply, choice, FINISH_REASONS) or usual,
        finishMessage=refusal or None,
        index=index,
    )


def write_usage(usage: Usage, *, asked: str, said: str, thought: str, cached: str, in_all: str) -> Fields:
    """Under one API's names for the counts. Google counts thoughts apart from what was said."""
    made = usage.output_tokens
    return rest(
        {
            asked: usage.input_tokens,
            said: None if made is None else max(made - (usage.reasoning_tokens or 0), 0),
            thought: usage.reasoning_tokens,
            cached: usage.cache_read_tokens,
            in_all: total(usage.input_tokens, made),
        }
    )


def _steps(candidate: Fields) -> Iterator[Fields]:
    deltas: list[Fields] = []
    for part in candidate.get("content", {}).get("parts", ()):
        *early, last = pieces(part.get("text", "")) or [""]
        deltas += [{**rest(part, "thoughtSignature"), "text": piece} for piece in early]
        deltas.append({**part, "text": last} if last else part)
    contents = [{"content": {"parts": [delta], "role": "model"}} for delta in deltas] or [{}]
    for content in contents[:-1]:
        yield {**content, "index": candidate["index"]}
    yield {**candidate, **contents[-1]}
