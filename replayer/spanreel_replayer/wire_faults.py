"""What each fault looks like on the wire, in the provider's own shape."""

import json
import re
from dataclasses import replace

from spanreel_instrumentation.call import Call
from spanreel_instrumentation.dialects import DIALECTS, ErrorKind, WritingDialect
from spanreel_instrumentation.dialects.base import USUAL_STATUS
from spanreel_instrumentation.dialects.framing import array_response, events_of, json_response
from spanreel_instrumentation.exchange import Failure, Request, Response
from spanreel_instrumentation.framing import Frame, frames_of, is_aws_stream
from spanreel_instrumentation.model import Part, Reply, Usage, reply_of, tool_call_part
from spanreel_instrumentation.providers import PROVIDERS
from spanreel_replayer.faults import Fault

DAMAGING = ("malformed_json", "cut_stream")
"""These act on the real reply. The others stand in for it."""

# Frameworks know this error by each provider's wording.
_TOO_LONG = {
    "openai": "This model's maximum context length is {limit} tokens. However, your messages resulted in "
    "{sent} tokens. Please reduce the length of the messages.",
    "anthropic": "prompt is too long: {sent} tokens > {limit} maximum",
    "gcp.gemini": "The input token count ({sent}) exceeds the maximum number of tokens allowed ({limit}).",
    "mistral_ai": "Prompt contains {sent} tokens, too large for model with {limit} maximum context length",
    "ollama": "prompt too long; exceeded max context length of {limit} tokens",
    "aws.bedrock": "Input is too long for requested model.",
}
_MISTRAL_TYPES = {"rate_limit": "rate_limited", "context_length": "invalid_request_error"}
_BEDROCK_TYPES = {400: "Validation", 429: "Throttling", 503: "ServiceUnavailable"}
_BYTES_PER_TOKEN = 4
_SERVER_SENT_EVENT = re.compile(rb"(?ms).*?^data:.*?(?:\n\n|\r\n\r\n|\Z)|.+")
"""With the comments before it, which keep a connection alive and which no application sees."""


def made_up(fault: Fault, call: Call) -> Response | None:
    """None where the fault can't be written in this dialect."""
    given, dialect = fault.arguments, call.dialect
    match fault.kind:
        case "timeout":
            return timed_out()
        case "rate_limit":
            seconds = f"{given['retry_after']:g}"
            response = _error(call, "rate_limit", f"Rate limit reached. Please try again in {seconds}s.")
            return replace(response, headers=[*response.headers, ("retry-after", seconds)])
        case "server_error":
            return _error(call, "server_error", "The server had an error.", given["status"])
        case "context_length_exceeded":
            wording, limit = _TOO_LONG.get(_maker(call), _TOO_LONG["openai"]), given["max_context"]
            return _error(call, "context_length", wording.format(limit=limit, sent=limit + 1))
        case "hallucinated_tool" if isinstance(dialect, WritingDialect) and dialect.name != "ollama_generate":
            return _reply(dialect, call.request, tool_call_part(given["name"], given["arguments"]))
        case "safety_refusal" if isinstance(dialect, WritingDialect):
            return _reply(dialect, call.request, _refusal(given["message"]), "content_filter")
    return None


def timed_out() -> Response:
    return Response(failure=Failure("timeout", "ReadTimeout", "The request timed out."))


def _maker(call: Call) -> str:
    """Whose errors this call would get. Mistral has OpenAI's API, but errors of its own."""
    assert call.dialect
    return call.provider if call.provider == "mistral_ai" else call.dialect.provider


def _error(call: Call, kind: ErrorKind, message: str, status: int | None = None) -> Response:
    maker, status = _maker(call), status or USUAL_STATUS[kind]
    if maker == "mistral_ai":
        name = _MISTRAL_TYPES.get(kind, "internal_server_error")
        error = {"object": "error", "message": message, "type": name, "param": None, "code": None}
        return json_response(error, status)
    if maker in ("aws.bedrock", "cohere"):
        response = json_response({"message": message}, status)
        name = f"{_BEDROCK_TYPES.get(status, 'InternalServer')}Exception"
        response.headers += [("x-amzn-errortype", name)] * (maker == "aws.bedrock")
        return response
    writer = call.dialect if isinstance(call.dialect, WritingDialect) else DIALECTS[PROVIDERS[maker].dialect]
    assert isinstance(writer, WritingDialect)
    return writer.write_error(kind, message, status)


def _refusal(message: str) -> Part:
    return {"type": "refusal", "content": message}


def _reply(dialect: WritingDialect, request: Request, part: Part, reason: str | None = None) -> Response:
    """With a guess at usage, which applications expect of every reply."""
    reply = reply_of(part, finish_reason=reason)
    reply.usage = Usage(len(request.body) // _BYTES_PER_TOKEN, len(str(part)) // _BYTES_PER_TOKEN)
    return dialect.write_response(reply, request)


def damaged(fault: Fault, call: Call, response: Response, streamed: bool) -> Response | None:
    """None where the fault does not apply to this reply."""
    if response.status != 200 or response.failure:
        return None
    response = replace(response, chunk_times_ms=[])
    events = _events(response) if streamed else [response.body]
    if fault.kind == "cut_stream":
        cut = Failure("broken", "RemoteProtocolError", "The connection closed before the reply ended.")
        kept = events[: min(fault.arguments["after_chunks"], len(events) - 1)]
        return replace(response, chunks=kept, failure=cut) if streamed else None
    if fault.arguments["where"] == "body":
        return replace(response, chunks=[_broken_event(event, fault) for event in events])
    if not isinstance(call.dialect, WritingDialect):
        return None
    return _with_broken_arguments(fault, call.dialect, call.request, call.dialect.read_response(response))


def _with_broken_arguments(
    fault: Fault, dialect: WritingDialect, request: Request, reply: Reply
) -> Response | None:
    """Gemini and Ollama parse the arguments themselves, and report that they could not."""
    # A custom tool takes free text, which can't be malformed.
    first = next((call for call in reply.tool_calls if not isinstance(call["arguments"] or {}, str)), None)
    if first is None:
        return None
    text = first["arguments"] = _broken(json.dumps(first["arguments"] or {}), fault)
    if dialect.provider == "ollama":
        return dialect.write_error("server_error", f"error parsing tool call: raw='{text}', err=invalid JSON")
    if dialect.provider != "gcp.gemini":
        return dialect.write_response(reply, request)
    reply.messages = reply_of(_refusal(f"Malformed function call: {first['name']}({text})")).messages
    blocked = dialect.write_response(reply, request)  # which differs only in the reason
    spelled = bytes.upper if dialect.name == "gemini" else bytes.lower
    reasons = spelled(b':"safety"'), spelled(b':"malformed_function_call"')
    return replace(blocked, chunks=[chunk.replace(*reasons) for chunk in blocked.chunks])


def _events(response: Response) -> list[bytes]:
    """The network may have joined them."""
    body = response.body
    if body.lstrip().startswith(b"["):
        return array_response(events_of(body)).chunks
    if is_aws_stream(body):
        return [body[frame.start : frame.end] for frame in frames_of(body) if frame.end > frame.start]
    if body.lstrip().startswith(b"{"):
        return body.splitlines(keepends=True)
    return _SERVER_SENT_EVENT.findall(body)


def _broken_event(event: bytes, fault: Fault) -> bytes:
    """AWS's frame gets its new length and checksums, or the SDK would never come to the JSON."""
    frame = frames_of(event)[0] if is_aws_stream(event) else Frame(0, len(event), event)
    return frame.holding(_broken(frame.document.decode("latin-1"), fault).encode("latin-1"))


def _broken(text: str, fault: Fault) -> str:
    """Breaks the JSON object in `text`, and keeps the framing around it."""
    start, end = text.find("{"), text.rfind("}") + 1
    if start < 0:
        return text
    whole = text[start:end]
    if fault.arguments["kind"] == "invalid":
        return f"{text[:start]}{{,{text[start + 1 :]}"
    # Cut between characters: a torn one would fail as an encoding error instead.
    return text[:start] + re.sub(r"[^\x00-\x7f]+$", "", whole[: max(1, len(whole) // 2)]) + text[end:]
