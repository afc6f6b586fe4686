"""Real traffic from the providers goes through a session, into SQL, and back out of the file."""

import re
from functools import cache

import httpx2
import pytest

import spanreel
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_replayer.failures import passing_failures
from tests.instrumentation.dialects.test_wire import is_plain_http
from tests.support.data import WIRE_FILES, conversations, needs_data, request_of, response_of

pytestmark = needs_data

EXCHANGES = [
    (conversation["id"], exchange)
    for wire_file in WIRE_FILES
    if wire_file != "none"
    for conversation in conversations(wire_file)
    for exchange in conversation["exchanges"]
]
COLUMNS = {"tool_calls": "tool_names", "text": "output_text"}
CHUNK = 97  # which cuts through events and characters


def send_all(answer):
    received = []
    with httpx2.Client(transport=httpx2.MockTransport(answer)) as client:
        for _, exchange in EXCHANGES:
            sent = request_of(exchange)
            with client.stream(sent.method, sent.url, headers=sent.headers, content=sent.body) as reply:
                received.append((reply.status_code, reply.headers.get("content-type"), reply.read()))
    return received


@cache
def originals():
    return [response_of(exchange) for _, exchange in EXCHANGES]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    waiting = iter(originals())

    def answer(request):
        reply = next(waiting)
        body = reply.body
        chunks = (body[start : start + CHUNK] for start in range(0, len(body), CHUNK))
        return httpx2.Response(reply.status, headers=reply.headers, content=chunks)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("wire"))
        with spanreel.session(folder / "wire.duckdb", "record", record_errors=True):
            received = send_all(answer)
    assert [body for _, _, body in received] == [reply.body for reply in originals()]
    return folder / "wire.duckdb"


def test_every_reply_replays_byte_for_byte_redactions_aside(recording):
    with spanreel.session(recording, "replay"):
        received = send_all(lambda request: pytest.fail(f"{request.url} was sent."))
    redacted = []
    for (place, _), reply, (status, kind, body) in zip(EXCHANGES, originals(), received, strict=True):
        assert (status, kind) == (reply.status, reply.header("content-type") or None), place
        if body != reply.body:
            kept = re.split(r"REDACTED(?:-\w+-\w{8})?", body.decode())
            assert re.fullmatch('[^"]+'.join(map(re.escape, kept)), reply.body.decode()), place
            redacted.append(place)
    assert len(redacted) < len(EXCHANGES) / 100, "real replies hardly ever hold a secret"


def test_only_the_400s_for_a_bad_key_keep_a_run_from_being_saved(recording):
    answered = [span for span in read_spans(recording) if span.attributes.get(attr.HTTP_STATUS) in (200, 400)]
    failed = [span.attributes for span in answered if passing_failures([span])]
    assert {call[attr.PROVIDER] for call in failed} == {"gcp.gemini", "x_ai"}
    assert all("API key" in call[attr.RESPONSE_BODY] for call in failed)


def test_llm_calls_has_the_expected_values(recording):
    calls = [(place, exchange) for place, exchange in EXCHANGES if not is_plain_http(exchange)]
    names = list(calls[0][1]["expect"])
    with spanreel.connect(recording) as traces:
        columns = ", ".join(COLUMNS.get(name, name) for name in names)
        rows = traces.sql(f"select provider, complete, {columns} from llm_calls order by start_ns").fetchall()
        assert traces.sql("select count(*) from http_calls").fetchall() == [(len(EXCHANGES) - len(calls),)]
    wrong = []
    for (place, exchange), (provider, complete, *values) in zip(calls, rows, strict=True):
        assert provider and complete, place
        for name, value in zip(names, values, strict=True):
            expected = exchange["expect"][name]
            if name == "finish_reasons" and expected:
                expected = list(map(str, expected))  # Vertex AI may send numbers
            if value != expected and (value, expected) != (None, []):  # the data spells unknown both ways
                wrong.append((place, name, value, expected))
    assert wrong == []
