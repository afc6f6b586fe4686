import json
import struct
import zlib

from spanreel_instrumentation.dialects import DIALECTS, find_dialect
from spanreel_instrumentation.exchange import Response

BASE_URL = "http://127.0.0.1:9"
WRITERS = [
    DIALECTS[name]
    for name in (
        "openai_chat",
        "openai_responses",
        "anthropic",
        "gemini",
        "gemini_interactions",
        "ollama_chat",
    )
]


def read_back(dialect, reply, request):
    return dialect.read_response(dialect.write_response(reply, request))


def prompt_at(path, body):
    dialect = find_dialect("POST", BASE_URL + path, json.dumps(body).encode())
    return dialect.read_request(BASE_URL + path, body)


def reply_in(name, body, status=200, headers=()):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    return DIALECTS[name].read_response(Response(status, list(headers), [raw]))


def sse(*events):
    return b"".join(b"data: %b\n\n" % json.dumps(event, ensure_ascii=False).encode() for event in events)


def aws_event(kind, payload, header=b":event-type"):
    headers = bytes([len(header)]) + header + struct.pack("!BH", 7, len(kind)) + kind.encode()
    data = json.dumps(payload).encode()
    prelude = struct.pack("!II", 16 + len(headers) + len(data), len(headers))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack("!I", zlib.crc32(message))
