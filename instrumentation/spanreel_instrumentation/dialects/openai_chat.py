"""OpenAI's chat and text completions, as OpenAI and the many compatible providers speak them."""

from collections import defaultdict
from collections.abc import Container, Iterator

from spanreel_instrumentation.dialects import openai_common as common
from spanreel_instrumentation.dialects.base import Dialect, ErrorKind, WritingDialect
from spanreel_instrumentation.dialects.framing import DONE, json_request, json_response, sse_response
from spanreel_instrumentation.dialects.openai_usage import add_usage, write_usage
from spanreel_instrumentation.dialects.reading import (
    Fields,
    choice_of,
    content_parts,
    join_deltas,
    rest,
    start_prompt,
    text_parts,
)
from spanreel_instrumentation.dialects.writing import (
    CREATED,
    arguments_text,
    content_of,
    json_text,
    of_type,
    pick,
    pieces,
    present,
    put_parameters,
    result_text,
    url_of,
    with_system,
    write_each,
)
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.model import Json, Message, Part, Prompt, Reply
from spanreel_instrumentation.providers import provider_name

_PARAMETERS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")},
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "seed": "seed",
    "random_seed": "seed",
    "stop": "stop_sequences",
    "n": "choice_count",
}
_RENAMED = {
    "openai": {"max_tokens": "max_completion_tokens"},
    "azure.ai.openai": {"max_tokens": "max_completion_tokens"},
    "mistral_ai": {"seed": "random_seed"},
}
_REASONS = {
    "tool_calls": "tool_call",
    "function_call": "tool_call",
    "model_length": "length",
    "eos": "stop",
    "end_turn": "stop",
    "sensitive": "content_filter",
    "refusal": "content_filter",
}
_WIRE_REASONS = {"tool_call": "tool_calls", "length": "length", "content_filter": "content_filter"}
_STREAMED_TEXT = {"content", "refusal", "reasoning", "reasoning_content"}


class _Completions(Dialect):
    provider = "openai"

    def read_events(self, events: list[Fields]) -> Reply:
        model = reply_id = usage = None
        deltas: dict[int, list[Fields]] = defaultdict(list)
        reasons: dict[int, str] = {}
        for event in events:
            for choice in event.get("choices") or ():
                index = choice.get("index") or 0
                delta = choice.get("delta")
                if delta is None or (len(events) == 1 and choice.get("message")):  # Perplexity sends both
                    delta = choice.get("message") or {"content": choice.get("text")}
                deltas[index].append(delta)
                if choice.get("finish_reason"):
                    reasons[index] = choice["finish_reason"]
                    usage = choice.get("usage") or usage
            model = event.get("model") or model
            reply_id = reply_id or event.get("id") or None
            usage = (
                event.get("usage") or ("x_groq" in event and (event["x_groq"] or {}).get("usage")) or usage
            )
        messages, finish_reasons = [], []
        for index in sorted(deltas):
            messages.append(choice_of(_parts_of(deltas[index]), reasons.get(index), _REASONS))
            if index in reasons:
                finish_reasons.append(reasons[index])
        tier = events and (events[-1].get("service_tier") or events[0].get("service_tier"))
        return add_usage(Reply(messages, model, reply_id, finish_reasons=finish_reasons, tier=tier), usage)

    def failure_in(self, event: Fields) -> Fields | None:
        if event.get("error") or event.get("object") == "error":
            return event
        for choice in event.get("choices") or ():
            if choice.get("error") or choice.get("finish_reason") == "error":
                return dict(choice)
        if "x_groq" in event and (reason := (event["x_groq"] or {}).get("error")):
            return {"code": reason, "message": reason}
        return None


class OpenAICompletions(_Completions):
    name = "openai_completions"
    operation = "text_completion"
    path = common.DEPLOYMENT + r"(?<!/chat)/completions"
    shapes = ("prompt model", "prompt max_tokens")

    def read_request(self, url: str, body: Json) -> Prompt:
        prompt = start_prompt(body, _PARAMETERS, self.model_in_url(url))
        prompt.messages = common.read_inputs(prompt.extra.pop("prompt", None))
        return prompt


class OpenAIChat(_Completions, WritingDialect):
    name = "openai_chat"
    path = common.DEPLOYMENT + r"/(?:chat|agents)/completions"
    shapes = ("messages",)

    def read_request(self, url: str, body: Json) -> Prompt:
        prompt = start_prompt(body, _PARAMETERS, self.model_in_url(url))
        prompt.messages = list(map(common.read_message, prompt.extra.pop("messages", ())))
        if prompt.extra:
            common.take_tools(prompt)
            common.take_format(prompt, prompt.extra, "response_format")
        return prompt

    def write_request(self, prompt: Prompt, base_url: str) -> Request:
        provider = provider_name(base_url, "", None, {}) or ""
        messages = with_system(prompt, "[a-zA-Z0-9]{9}" if provider == "mistral_ai" else ".{1,40}")
        body = present(model=prompt.model, messages=write_each(messages, _write_message))
        renamed = _RENAMED.get(provider, {})
        body |= {renamed.get(key, key): value for key, value in put_parameters(prompt, _PARAMETERS).items()}
        if provider in ("groq", *_RENAMED):
            body.pop("top_k", None)  # they refuse it
        if tools := of_type(prompt.tools, "function"):
            body["tools"] = [{"type": "function", "function": common.write_function(tool)} for tool in tools]
        if choice := prompt.parameters.get("tool_choice"):
            kind = isinstance(choice, dict) and common.kind_of(choice, prompt)
            body["tool_choice"] = {"type": kind, kind: choice} if kind else choice
        if wanted := prompt.parameters.get("response_format"):
            schema = common.write_schema(wanted)
            body["response_format"] = present(
                type="json_schema" if schema else "json_object", json_schema=schema
            )
        if prompt.stream:
            body["stream"] = True
            if provider != "mistral_ai":
                body["stream_options"] = {"include_usage": True}
        return json_request(base_url, "/chat/completions", body)

    def write_reply(self, reply: Reply, prompt: Prompt, request: Request) -> Response:
        provider = provider_name(request.url, request.headers.get("user-agent", ""), None, {})
        custom = common.custom_tools(prompt)
        choices = [_write_choice(*numbered, provider, custom) for numbered in enumerate(reply.messages)]
        if prompt.extra.get("functions") and not prompt.tools:
            choices = list(map(_with_function_call, choices))
        usage = write_usage(reply.usage, "prompt_tokens", "completion_tokens")
        head = {"id": reply.id, "object": "chat.completion", "created": CREATED, "model": reply.model}
        head["system_fingerprint"] = ""  # OpenRouter's SDK needs the field, and Cerebras's a string in it
        if not prompt.stream:
            tail = {"usage": usage} if usage or provider == "mistral_ai" else {}
            return json_response({**head, "choices": choices, **tail})
        head["object"] = "chat.completion.chunk"
        events: list[Fields] = [{**head, "choices": [step]} for choice in choices for step in _steps(choice)]
        if usage and provider in ("groq", "mistral_ai", "deepseek", "openrouter"):  # they always send it
            events[-1]["usage"] = usage
            if provider == "groq":
                events[-1]["x_groq"] = {"id": reply.id, "usage": usage}
        elif usage and prompt.extra.get("stream_options", {}).get("include_usage"):
            events.append({**head, "choices": [], "usage": usage})
        response = sse_response(events)
        response.chunks.append(DONE)
        return response

    def write_error(self, kind: ErrorKind, message: str, status: int | None = None) -> Response:
        return common.write_error(kind, message, status)


def _parts_of(deltas: list[Fields]) -> list[Part]:
    if len(deltas) == 1:
        message = {**deltas[0], "role": "assistant"}
        if isinstance(message.get("content"), dict):  # Cloudflare gives structured output parsed
            message["content"] = json_text(message["content"])
        return common.read_message(message)["parts"]  # type: ignore[no-any-return]
    texts: dict[str, list[str]] = defaultdict(list)
    listed: list[Part] = []
    calls: list[Fields] = []
    for delta in deltas:
        for key, value in delta.items():
            if not value:
                continue
            if key in _STREAMED_TEXT and isinstance(value, str):
                texts[key].append(value)
            elif key == "content":  # Mistral mixes strings with lists of parts
                listed += text_parts("".join(texts.pop(key, ()))) + content_parts(value, common.read_part)
            elif key == "tool_calls":
                for piece in value:
                    _add_to_calls(calls, piece)
            elif key == "function_call":
                _add_to_calls(calls, {"function": value})
    message = {key: "".join(values) for key, values in texts.items()} | {"tool_calls": calls}
    return join_deltas(listed + common.read_message(message)["parts"])


def _add_to_calls(calls: list[Fields], piece: Fields) -> None:
    """Some providers give every call the same index, or none, so a new id also starts a call."""
    index, id = piece.get("index"), piece.get("id")
    key, text_key = ("custom", "input") if piece.get("custom") else ("function", "arguments")
    function = piece.get(key) or {}
    for call in reversed(calls):
        if index in (None, call.get("index")) and (not id or call.get("id") in (id, None, "")):
            known = call.setdefault(key, {})
            if function.get("name") and known.get("name") and not id and index is None:
                break
            call["id"] = call.get("id") or id
            known["name"] = known.get("name") or function.get("name")
            if more := function.get(text_key):
                known[text_key] = (known.get(text_key) or "") + more if isinstance(more, str) else more
            return
    calls.append({**piece, key: function})


def _write_part(part: Part) -> Fields | None:
    kind, modality = part["type"], part.get("modality")
    if kind == "text":
        return {"type": "text", "text": part["content"]}
    if kind in ("blob", "uri") and modality == "image":
        return {"type": "image_url", "image_url": {"url": url_of(part), **pick(part, "detail")}}
    if kind == "blob" and modality == "audio":
        audio_format = (part.get("mime_type") or "wav").rpartition("/")[2].removeprefix("x-")
        audio_format = {"mpeg": "mp3", "wave": "wav"}.get(audio_format, audio_format)
        return {"type": "input_audio", "input_audio": {"data": part["content"], "format": audio_format}}
    if kind == "blob" and modality == "document":
        return {
            "type": "file",
            "file": {"filename": part.get("filename", "document"), "file_data": url_of(part)},
        }
    if kind == "file" and modality == "document":
        return {"type": "file", "file": pick(part, "file_id", "filename")}
    return None


def _write_calls(parts: list[Part], custom: Container[str] = ()) -> list[Fields] | None:
    def written(call: Part) -> Fields:
        kind, key = ("custom", "input") if call["name"] in custom else ("function", "arguments")
        return {"id": call["id"], "type": kind, kind: {"name": call["name"], key: arguments_text(call)}}

    return list(map(written, of_type(parts, "tool_call"))) or None


def _write_message(message: Message) -> Fields | None:
    parts = message["parts"]
    if message["role"] == "tool":
        return {"role": "tool", "tool_call_id": parts[0]["id"], "content": result_text(parts[0])}
    content = write_each(parts if message["role"] == "user" else of_type(parts, "text"), _write_part)
    fields = present(
        content=content[0]["text"] if len(content) == 1 and "text" in content[0] else content or None,
        refusal=content_of(parts, "refusal") or None,
        tool_calls=_write_calls(parts),
    )
    role = "developer" if message.get("developer") else message["role"]
    return {"role": role, **pick(message, "name"), **fields} if fields else None


def _write_choice(index: int, choice: Message, provider: str | None, custom: Container[str]) -> Fields:
    parts = choice["parts"]
    text, thought, refusal = (content_of(parts, kind) for kind in ("text", "reasoning", "refusal"))
    reason = "stop" if refusal else _WIRE_REASONS.get(choice.get("finish_reason", ""), "stop")
    if provider in ("groq", "mistral_ai"):  # their models refuse in plain text
        text, refusal = text + refusal, ""
    message: Fields = {"role": "assistant", "content": text or None}
    if thought and provider == "mistral_ai":
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
        message["content"] = [thinking, {"type": "text", "text": text}]
    elif thought:
        message["reasoning" if provider in ("groq", "ollama", "openrouter") else "reasoning_content"] = (
            thought
        )
    message |= present(refusal=refusal or None, tool_calls=_write_calls(parts, custom))
    return {"index": index, "message": message, "logprobs": None, "finish_reason": reason}


def _with_function_call(choice: Fields) -> Fields:
    """The older form, which has one call and no id."""
    if not (calls := choice["message"].pop("tool_calls", None)):
        return choice
    choice["message"]["function_call"] = calls[0].get("function")
    return choice | {"finish_reason": "function_call"}


def _steps(choice: Fields) -> Iterator[Fields]:
    message = choice["message"]
    deltas: list[Fields] = [{"role": "assistant", "content": "" if message["content"] else None}]
    for key in ("reasoning", "reasoning_content", "content", "refusal"):
        value = message.get(key) or ""
        deltas += [{key: piece} for piece in (pieces(value) if isinstance(value, str) else [value])]
    # A call comes whole, as Mistral's SDK needs a name and arguments in every piece.
    deltas += [{"tool_calls": [{"index": i, **call}]} for i, call in enumerate(message.get("tool_calls", ()))]
    for delta in filter(None, [*deltas, pick(message, "function_call")]):
        yield {**rest(choice, "message"), "delta": delta, "finish_reason": None}
    yield {**rest(choice, "message"), "delta": {}}
