"""One scripted answer, a text and a tool call, in every provider's own form."""

import base64
import json
import struct
import zlib

from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.dialects import DIALECTS
from spanreel_instrumentation.dialects.framing import encode, events_of, json_response, sse_response
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.model import Prompt, Usage, reply_of, text_part, tool_call_part

TEXT, ARGUMENTS = "Let me look, é 😀.", {"city": "São Paulo"}
REPLY = reply_of(text_part(TEXT), tool_call_part("weather", ARGUMENTS, "call12345"))
REPLY.usage = Usage(10, 7)


def _aws_stream(events):
    def framed(kind, payload):
        named = {":event-type": kind, ":message-type": "event", ":content-type": "application/json"}
        headers = b"".join(
            struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
            for name, value in named.items()
        )
        message = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message += struct.pack(">I", zlib.crc32(message)) + headers + payload
        return message + struct.pack(">I", zlib.crc32(message))

    chunks = [framed(kind, encode(event)) for kind, event in events]
    return Response(200, [("content-type", "application/vnd.amazon.eventstream")], chunks)


def _converse(stream):
    use = {"toolUseId": "call12345", "name": "weather"}
    totals = {"usage": {"inputTokens": 10, "outputTokens": 7, "totalTokens": 17}, "metrics": {"latencyMs": 1}}
    if not stream:
        message = {"role": "assistant", "content": [{"text": TEXT}, {"toolUse": {**use, "input": ARGUMENTS}}]}
        return json_response({"output": {"message": message}, "stopReason": "tool_use", **totals})
    arguments = {"toolUse": {"input": json.dumps(ARGUMENTS)}}
    return _aws_stream(
        [
            ("messageStart", {"role": "assistant"}),
            ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": TEXT}}),
            ("contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": use}}),
            ("contentBlockDelta", {"contentBlockIndex": 1, "delta": arguments}),
            ("messageStop", {"stopReason": "tool_use"}),
            ("metadata", totals),
        ]
    )


def _invoke(stream):
    dialect = DIALECTS["anthropic"]
    reply = dialect.write_response(REPLY, dialect.write_request(Prompt("m", stream=stream), ""))
    wrapped = [{"bytes": base64.b64encode(encode(event)).decode()} for event in events_of(reply.body)]
    return _aws_stream(("chunk", event) for event in wrapped) if stream else reply


def _cohere(stream):
    function = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
    call = {"id": "call12345", "type": "function", "function": function}
    ending = {"finish_reason": "TOOL_CALL", "usage": {"tokens": {"input_tokens": 10, "output_tokens": 7}}}
    if not stream:
        message = {"role": "assistant", "content": [{"type": "text", "text": TEXT}], "tool_calls": [call]}
        return json_response({"id": "r", "message": message, **ending})
    events = [
        {"type": "message-start", "id": "r", "delta": {"message": {"role": "assistant"}}},
        {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": TEXT}}}},
        {"type": "tool-call-start", "index": 0, "delta": {"message": {"tool_calls": call}}},
        {"type": "message-end", "delta": ending},
    ]
    return sse_response(events, named_by="type")


def _by_hand(request):
    """For the dialects that only read."""
    if request.url.endswith("/v2/chat"):
        return _cohere(json.loads(request.body)["stream"])
    return (_converse if "/converse" in request.url else _invoke)(request.url.endswith("stream"))


def every_provider():
    return ScriptedProvider(lambda prompt: REPLY, other=_by_hand)
