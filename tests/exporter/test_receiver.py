import asyncio
import gzip
import json
import socket
from pathlib import Path

import httpx
import pytest
import yaml
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.testclient import TestClient

from spanreel_exporter.otlp import encode_request
from spanreel_exporter.receiver import Receiver
from spanreel_exporter.store import Limits
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.options import load_options
from tests.exporter.stores import ROOT, call, names, spools, stored

PROTOBUF, JSON = {"content-type": "application/x-protobuf"}, {"content-type": "application/json"}
GZIP = {"content-encoding": "gzip"}


def receiver(path="traces", **settings):
    return TestClient(Receiver(load_options({"traces": path}), **settings).app)


def send(client, *spans, **headers):
    return client.post("/v1/traces", content=encode_request(spans, False), headers=PROTOBUF | headers)


def reason(response):
    if response.headers["content-type"] == JSON["content-type"]:
        return response.json()["message"]
    return Status.FromString(response.content).message


def test_every_encoding_is_spooled_before_the_reply_and_a_retry_adds_no_row():
    spans = [call(0), call(1)]
    with receiver() as client:
        for count, headers in enumerate([PROTOBUF, JSON, PROTOBUF | GZIP, JSON | GZIP], start=1):
            body = encode_request(spans, headers["content-type"] == JSON["content-type"])
            body = gzip.compress(body) if "content-encoding" in headers else body
            reply = client.post("/v1/traces", content=body, headers=headers)
            assert (reply.status_code, reply.headers["content-type"]) == (200, headers["content-type"])
            assert reply.content in (b"", b"{}")
            if count == 1:
                assert [span.name for span in read_spans(*spools())] == ["call 0", "call 1"]
    assert [span.attributes for span in stored("traces")] == [span.attributes for span in spans]
    assert not spools()


def test_secrets_never_reach_the_spool():
    key = "sk-ant-api03-" + "Zx81" * 20
    span = call(0, json.dumps({"messages": [{"content": f"my key is {key}"}]}), resource={"note": key})
    span.attributes["http.request.header.authorization"] = "Bearer opaque-0123456789"
    with receiver("x.jsonl") as client:
        send(client, span)
    text = Path("x.jsonl").read_text()
    assert "my key is" in text
    assert key not in text and "opaque-0123456789" not in text


def test_invalid_spans_are_a_partial_success():
    nameless = call(1)
    nameless.trace_id = "00" * 16
    with receiver() as client:
        reply = send(client, call(0), nameless)
    partial = ExportTraceServiceResponse.FromString(reply.content).partial_success
    assert (reply.status_code, partial.rejected_spans, bool(partial.error_message)) == (200, 1, True)
    assert names("traces") == ["call 0"]


@pytest.mark.parametrize(
    ("headers", "body", "status", "cause"),
    [
        (PROTOBUF, b"\xff\xff", 400, "protobuf"),
        (JSON, b'{"resourceSpans": 3}', 400, "JSON"),
        (JSON, b"[" * 5000, 400, "JSON"),
        (PROTOBUF | GZIP, b"plain", 400, "gzip"),
        (PROTOBUF | GZIP, gzip.compress(b"cut" * 100)[:-9], 400, "gzip"),
        (PROTOBUF, bytes(10_001), 413, "10,000 bytes"),
        (PROTOBUF, iter([bytes(6000)] * 2), 413, "10,000 bytes"),
        (JSON | GZIP, gzip.compress(bytes(5_000_000)), 413, "10,000 bytes"),
        ({"content-type": "text/plain"}, b"{}", 415, "Content-Type"),
        (JSON | {"content-encoding": "br"}, b"{}", 415, "gzip"),
        (JSON | {"origin": "http://127.0.0.1"}, b"{}", 403, "browser"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(headers, body, status, cause):
    with receiver(max_body_bytes=10_000) as client:
        reply = client.post("/v1/traces", content=body, headers=headers)
        assert reply.status_code == status
        assert cause in reason(reply)
        assert client.post("/v1/traces", content=b"", headers=PROTOBUF).status_code == 200
    assert not stored("traces")


def test_a_small_request_cannot_grow_without_bound(monkeypatch):
    monkeypatch.setattr("spanreel_exporter.receiver.MAX_BODY_BYTES", 0)
    with receiver(max_body_bytes=20_000) as client:
        reply = send(client, *(call(number, resource={"big": "x" * 10_000}) for number in range(20)))
    assert (reply.status_code, stored("traces")) == (413, [])


def test_a_token_is_required_once_it_is_set():
    with receiver(token="open sesame") as client:
        for wrong in ({}, {"authorization": "Bearer open"}, {"authorization": "Basic open sesame"}):
            assert send(client, call(0), **wrong).status_code == 401
        assert send(client, call(1), authorization="Bearer open sesame").status_code == 200
        assert client.get("/health").status_code == 200
    assert names("traces") == ["call 1"]


def test_a_store_that_falls_behind_asks_senders_to_retry():
    with receiver("x.jsonl", limits=Limits(batch_bytes=1000, waiting_bytes=3000)) as client:
        Path("x.jsonl").write_text("in the way")
        replies = [send(client, call(number, "x" * 1000)) for number in range(6)]
        Path("x.jsonl").unlink()
    assert [reply.status_code for reply in replies] == [200] * 3 + [503] * 3
    assert replies[-1].headers["retry-after"] == "1"
    assert names("x.jsonl") == ["call 0", "call 1", "call 2"]


def post_slowly(app, *chunks, until):
    """The body's last bytes wait for `until`."""

    async def body():
        for chunk in chunks:
            yield chunk
        await until()

    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    return client.post("/v1/traces", content=body(), headers=JSON)


def test_a_body_that_stalls_is_given_up(monkeypatch):
    monkeypatch.setattr("spanreel_exporter.receiver._BODY_SECONDS", 0.01)
    with receiver() as client:
        reply = asyncio.run(post_slowly(client.app, b"{", until=asyncio.Event().wait))
    assert (reply.status_code, "did not arrive" in reason(reply)) == (503, True)


def test_only_three_full_bodies_are_held_at_once():
    full = b"{}".ljust(1000)

    async def crowd(app):
        gate = asyncio.Barrier(4)
        arrived = asyncio.Barrier(4)

        async def hold():
            await arrived.wait()
            await gate.wait()

        held = asyncio.gather(*(post_slowly(app, full, until=hold) for _ in range(3)))
        await arrived.wait()
        fourth = await post_slowly(app, full, until=lambda: asyncio.sleep(0))
        await gate.wait()
        return [fourth, *await held]

    with receiver(max_body_bytes=1000) as client:
        assert [reply.status_code for reply in asyncio.run(crowd(client.app))] == [503, 200, 200, 200]
        assert client.post("/v1/traces", content=full, headers=JSON).status_code == 200


def test_metrics_and_logs_are_declined_without_inviting_a_retry():
    points = {"metrics": [{"name": "m", "sum": {"dataPoints": [{}, {}]}}, {"name": "bare"}]}
    with receiver() as client:
        metrics = client.post("/v1/metrics", json={"resourceMetrics": [{"scopeMetrics": [points]}]})
        logs = client.post("/v1/logs", json={"resourceLogs": [{"scopeLogs": [{"logRecords": [{}]}]}]})
        assert client.post("/v1/logs", content=b"\xff", headers=PROTOBUF).status_code == 400
        assert (client.get("/v1/traces").status_code, client.post("/nowhere").status_code) == (405, 404)
    assert metrics.json()["partialSuccess"]["rejectedDataPoints"] == "2"
    assert logs.json()["partialSuccess"]["rejectedLogRecords"] == "1"


def test_the_command_refuses_to_start_with_bad_settings(cli):
    Path("blank").write_text("\n")
    Path("x.duckdb").write_text("my notes")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            (["--host", "0.0.0.0"], "needs a bearer token"),
            (["--token-file", "blank"], "one line"),
            (["--token-file", "missing"], "missing"),
            (["--port", taken.getsockname()[1]], "Can't listen"),
            (["--retention", "soon"], "retention"),
            (["x.duckdb"], "not a Spanreel trace file"),
        ]:
            result = cli("collect", "--port", 0, *arguments)
            assert result.code == 2
            assert cause in result.err


def test_payloads_can_be_left_out(monkeypatch):
    monkeypatch.setenv("SPANREEL_PAYLOADS", "none")
    with receiver() as client:
        send(client, call(0))
    assert [span.attributes.keys() & attr.PAYLOADS for span in stored("traces")] == [set()]


def test_the_collector_settings_name_only_parts_that_they_define():
    settings = yaml.safe_load((ROOT / "otel-config/collect.yaml").read_text())
    for kind, used in settings["service"]["pipelines"]["traces"].items():
        assert set(used) == set(settings[kind])


def test_a_lake_that_can_never_work_is_refused_at_the_start():
    with pytest.raises(SpanreelError, match="not gs://bucket/lake"):
        Receiver(load_options({"auto_push": "gs://bucket/lake"}))
