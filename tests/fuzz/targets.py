"""Each target takes any bytes, and raises only if the project's parser is at fault."""

import base64
import json
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import yaml

from spanreel_exporter.foreign import restore
from spanreel_exporter.incoming import Reader
from spanreel_exporter.lines import HEADER, decode, encode
from spanreel_exporter.otlp import encode_request
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation.describe import describe, exchange_span
from spanreel_instrumentation.dialects import DIALECTS, WritingDialect
from spanreel_instrumentation.dialects.framing import events_of
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.framing import frames_of
from spanreel_instrumentation.model import Prompt, reply_of, text_part, tool_call_part
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.payloads import response_of
from spanreel_instrumentation.records import named_fields
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.splice import replace_in_response
from spanreel_replayer import reconstruct
from spanreel_replayer.duplicates import duplicates
from spanreel_replayer.recording import Recording
from tests.instrumentation.dialects.helpers import aws_event, sse
from tests.support.foreign import QUESTION, SPELLINGS, foreign_call, foreign_tool, message
from tests.support.spans import span

KEY = "sk-proj-" + "Ab3dEf9h" * 6
PROMPT = Prompt("m", [message("user", QUESTION)], parameters={"max_tokens": 9})
REPLY = reply_of(text_part("Grüße to you"), tool_call_part("f", {"password": "x"}, "call_1"))
WRITERS = {name: each for name, each in DIALECTS.items() if isinstance(each, WritingDialect)}
CHAT = WRITERS["openai_chat"].write_request(PROMPT, "http://127.0.0.1/v1")
_options, _redactor, _folder = Options(), Redactor(), tempfile.TemporaryDirectory()
_DIALECTS, _SPAN = list(DIALECTS.values()), span()
_SAID = {"type": "content_block_start", "content_block": {"type": "text", "text": "Grüße to you"}}
_PIECE = {"name": "f", "partialArgs": [{"jsonPath": "$.a[0]['b']", "stringValue": "to you"}]}
_UNWRITTEN = [
    (
        "bedrock_anthropic",
        aws_event("chunk", {"bytes": base64.b64encode(json.dumps(_SAID).encode()).decode()}),
    ),
    ("bedrock_converse", aws_event("contentBlockDelta", {"delta": {"text": "to you"}}) * 2),
    ("bedrock_converse", b'{"output":{"message":{"content":[{"text":"a"}]}},"usage":{"inputTokens":1}}'),
    ("cohere", b'{"message":{"content":[{"type":"text","text":"a"}]},"usage":{"tokens":{"input_tokens":1}}}'),
    ("gemini", sse({"candidates": [{"content": {"parts": [{"functionCall": _PIECE}]}}]})),
    (
        "gemini",
        b'[{"candidates":[{"text":"to "}]},\r\n{"candidates":[{"text":"you \\ud83d\\ude00\\u00fc"}]}]',
    ),
    ("gemini_embeddings", b'{"instances":[{"content":"a"}],"usageMetadata":{"promptTokenCount":1}}'),
    ("openai_embeddings", b'{"model":"m","input":["a"],"usage":{"prompt_tokens":1}}'),
]
"""Shapes that no dialect writes."""


def _saved(data, name):
    (path := Path(_folder.name, name)).write_bytes(data)
    return path


def imported_file(data):
    """It is refused with a message, or else can be stored, exported and offered for replay."""
    try:
        lines = list(Reader(_options).lines(_saved(data, "input")))
    except SpanreelError:
        return
    spans = [decode(json.loads(line)) for line in lines]
    encode_request(map(restore, spans), is_json=False)
    duplicates(spans)
    for each in spans:
        if reconstruct.has_content(each.attributes):
            reconstruct.asked_form(PROMPT, each.attributes)
            reconstruct.answer(each.attributes, WRITERS["openai_chat"], CHAT)


def trace_lines(data):
    path = _saved(HEADER + data, "input.jsonl")
    with suppress(SpanreelError):
        for each in read_spans(path):
            encode(each)
        Recording(path)


def _picked(data, choices):
    """The first byte picks one. Trying them all on each input takes as many times longer."""
    return choices[int.from_bytes(data[:1]) % len(choices)], data[1:]


def framing(data):
    """An edit keeps the events and the chunks, wherever those are cut."""
    frames = frames_of(data)
    assert all(0 <= frame.start <= frame.end <= len(data) for frame in frames)
    assert all(left.end <= right.start for left, right in pairwise(frames))
    events, cut = events_of(data), len(data) // 3
    assert all(isinstance(event, dict) for event in events)
    response = Response(200, [], [data[:cut], data[cut:]])
    if (edited := replace_in_response(response, {"to you": "zu Ihnen"})) is not response:
        assert len(edited.chunks) == 2
        # What is not JSON as a whole is edited as plain text, where a backslash escapes nothing.
        assert len(events_of(edited.body)) == len(events) or rb"\to you" in data


def dialects(data):
    """As a request and as a reply, it is stored whole."""
    dialect, body = _picked(data, _DIALECTS)
    request, response = Request("POST", "http://127.0.0.1/", {}, body), Response(200, [], [body])
    stored = encode(replace(_SPAN, attributes=describe(request, response, dialect, None)))
    assert response_of(decode(json.loads(stored)).attributes).body == body


def _in_exchange(url, body):
    request = Request("POST", f"{url}?{body[:40].decode('latin-1')}", {"content-type": "text/plain"}, b"")
    return _redactor.exchange(request, Response(200, [], [body[:50], body[50:]]))[1].body


def _in_request(url, body):
    return _redactor.request(Request("POST", url, {"content-type": "text/plain"}, body)).body


def _in_attribute(name, body):
    return _redactor.span(replace(_SPAN, attributes={name: body.decode(errors="replace")})).attributes


_URLS = ("http://shop.test/a", "http://shop.test/v1/chat/completions")
_NAMES = ("gen_ai.input.messages", "gen_ai.tool.call.result", "url.full", "llm.headers", "note")
_PLACES = [
    *(partial(place, url) for place in (_in_exchange, _in_request) for url in _URLS),
    *(partial(_in_attribute, name) for name in _NAMES),
]


def redaction(data):
    """A key that stands between spaces never stays, whatever is around it."""
    scrub, body = _picked(data, _PLACES)
    assert KEY not in str(scrub(body.replace(b"@", f" {KEY} ".encode(), 3)))


def records(data):
    """Fields lie in order in any text, and a printed record that holds the text loses its named values."""
    text = data.decode(errors="replace")
    places = [place for field in named_fields(text, ["pin"]) for place in field[:2]]
    assert places == sorted(places)
    fields = list(named_fields(str({"pin": [f"a{text}", 90210]}), ["pin"]))
    assert [field.value for field in fields] == [f"a{text}", "90210"]


def _exchanges():
    for dialect in WRITERS.values():
        for stream in (False, True):
            with suppress(SpanreelError):
                prompt = Prompt("m", PROMPT.messages, parameters=PROMPT.parameters, stream=stream)
                request = dialect.write_request(prompt, "http://127.0.0.1/v1")
                yield dialect, request, dialect.write_response(REPLY, request)


def _bodies():
    """Each with its dialect's name."""
    made = [(dialect.name, side.body) for dialect, *sides in _exchanges() for side in sides]
    return [*made, *_UNWRITTEN]


def _short_bodies():
    """Time goes by length, so of a long stream they take a few events."""
    bodies = [body for _, body in _bodies()]
    return [b"\n\n".join(body.split(b"\n\n")[2:5]) if len(body) > 700 else body for body in bodies]


def _dialect_seeds():
    return [bytes([list(DIALECTS).index(name)]) + body for name, body in _bodies()]


def _redaction_seeds():
    bodies = [body.replace(b"e to", b"e@to").replace(b'"m"', b'"@"') for body in _short_bodies()]
    return [bytes([place]) + body for place in range(len(_PLACES)) for body in bodies[place % 3 :: 3]]


def _spans():
    ids = {"start_ns": 1, "end_ns": 2, "trace_id": "a" * 32, "span_id": "b" * 16}
    own = exchange_span(*next(_exchanges())[1:], **ids, redactor=_redactor)
    return [own, *map(foreign_call, SPELLINGS), foreign_tool("f", {"a": 1}, [2])]


def _otlp(is_json):
    return [encode_request([each], is_json) for each in _spans()]


def _cassettes():
    _, request, response = next(_exchanges())
    sent = {"method": "POST", "uri": request.url, "headers": {"a": ["b"]}, "body": request.body.decode()}
    documents = [
        {key: [{"request": sent, "response": {"status": status, "body": body}, "recorded_at": "2026-01-02"}]}
        for key, status, body in (
            ("interactions", {"code": 200}, {"string": response.body.decode()}),
            ("interactions", 200, {"type": "json", "content": json.loads(response.body)}),
            ("http_interactions", {"code": 200}, {"base64_string": "aGk="}),
        )
    ]
    return [dump(document).encode() for document in documents for dump in (yaml.safe_dump, json.dumps)]


TARGETS = {
    "otlp_protobuf": (imported_file, partial(_otlp, is_json=False)),
    "otlp_json": (imported_file, partial(_otlp, is_json=True)),
    "cassettes": (imported_file, _cassettes),
    "trace_lines": (trace_lines, lambda: list(map(encode, _spans()))),
    "framing": (framing, _short_bodies),
    "dialects": (dialects, _dialect_seeds),
    "redaction": (redaction, _redaction_seeds),
    "records": (records, lambda: [b"""A(pin=[1, 'a']) {"pin": {"b": "c\\n"}} {'pin': "it's"}"""]),
}
"""A name, its target, and what makes the inputs to start from."""
