"""The receiver's rate beside Phoenix's, the receiver's and the exporter's memory, and bytes per call.

    python -m tests.benchmarks.bench_collect [rate] [memory] [bytes] [--spans 1000000]

Linux only. The full memory target needs `--spans 1000000`, which takes a while and 4 GB of disk.
"""

import argparse
import http.client
import itertools
import json
import os
import pydoc_data.topics
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from spanreel_exporter.exporter import DuckDBSpanExporter
from spanreel_exporter.otlp import encode_request
from spanreel_exporter.push import push
from spanreel_exporter.store import total_size
from spanreel_exporter.tracefile import read_rows
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import Span
from tests.real.components import Server, debian_program, free_ports, venv_with

BATCH = 100
RATE_SPANS = 6000
DISTINCT_SPANS = 8000  # more than one file holds, so that no file gains from repeats
PHOENIX = ("arize-phoenix", "opentelemetry-sdk<1.46", "opentelemetry-instrumentation>=0.50b0")
RESOURCE = {"service.name": "bench"}
SELF = (sys.executable, "-m", "tests.benchmarks.bench_collect")


@cache
def calls():
    """5 KB each. The text is English words in random order, which compresses worse than prose."""
    words = re.findall(r"[A-Za-z]{2,}", " ".join(pydoc_data.topics.topics.values()))
    pick = random.Random(0)

    def messages(role, size, **more):
        text = " ".join(pick.choices(words, k=size // 4))[:size]
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}], **more}])

    return [
        {
            attr.OPERATION: "chat",
            attr.PROVIDER: "openai",
            attr.REQUEST_MODEL: "gpt-4o",
            attr.RESPONSE_MODEL: "gpt-4o-2024-08-06",
            attr.INPUT_TOKENS: pick.randrange(700, 1100),
            attr.OUTPUT_TOKENS: pick.randrange(200, 300),
            attr.INPUT_MESSAGES: messages("user", 3600),
            attr.OUTPUT_MESSAGES: messages("assistant", 1000, finish_reason="stop"),
        }
        for _ in range(DISTINCT_SPANS)
    ]


@cache
def templates():
    spans = [Span("", "", None, "chat gpt-4o", 0, 0, each, "client", resource=RESOURCE) for each in calls()]
    batches = (encode_request(spans[start : start + BATCH], False) for start in range(0, len(spans), BATCH))
    return list(map(ExportTraceServiceRequest.FromString, batches))


def send(port, count):
    """Ten spans a trace. Waits and tries again when the server pushes back."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for request in itertools.islice(itertools.cycle(templates()), count // BATCH):
            for number, span in enumerate(request.resource_spans[0].scope_spans[0].spans):
                if number % 10 == 0:
                    trace_id = os.urandom(16)
                span.trace_id, span.span_id = trace_id, os.urandom(8)
                span.end_time_unix_nano = time.time_ns()
                span.start_time_unix_nano = span.end_time_unix_nano - random.randrange(10**9)
            body = request.SerializeToString()
            while True:
                connection.request("POST", "/v1/traces", body, {"Content-Type": "application/x-protobuf"})
                reply = connection.getresponse()
                reason = reply.read()
                if reply.status == 200:
                    break
                assert reply.status in (429, 503), reason
                time.sleep(0.1)


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def rows_in(folder):
    return sum(len(read_rows(file, "1")) for file in Path(folder).glob("*.duckdb"))


def receiver(folder, *flags):
    [port] = free_ports(1)
    return Server([sys.executable, "-m", "spanreel", "collect", folder, "--port", port, *flags], port)


def finish(server):
    server.process.terminate()
    server.process.wait()


def spanreel_seconds(folder):
    """Until the rows are in DuckDB files, though they can be queried sooner, in the spool."""
    with receiver(folder) as server:
        started = time.perf_counter()
        send(server.port, RATE_SPANS)
        finish(server)
        assert rows_in(folder) == RATE_SPANS
        return time.perf_counter() - started


def phoenix_seconds(folder):
    port, grpc = free_ports(2)
    settings = {"HOST": "127.0.0.1", "PORT": port, "GRPC_PORT": grpc, "WORKING_DIR": folder}
    settings |= {"TELEMETRY_ENABLED": "false", "ALLOW_EXTERNAL_RESOURCES": "false"}
    program = venv_with("phoenix", *PHOENIX, checkout=False).with_name("phoenix")
    variables = {f"PHOENIX_{name}": str(value) for name, value in settings.items()}

    def wait_for(count):
        with closing(sqlite3.connect(Path(folder, "phoenix.db"), timeout=60)) as database:
            while database.execute("SELECT count(*) FROM spans").fetchone()[0] < count:
                time.sleep(0.1)

    with Server([program, "serve"], port, variables):
        send(port, BATCH)  # a warm-up, which Spanreel does not get
        wait_for(BATCH)
        started = time.perf_counter()
        send(port, RATE_SPANS)
        wait_for(BATCH + RATE_SPANS)
        return time.perf_counter() - started


def rate(*_):
    """Phoenix's gRPC port binds every interface, so both run in a network of their own."""
    try:
        venv_with("phoenix", *PHOENIX, checkout=False)
        sandbox = [debian_program("bwrap", "bubblewrap"), "--unshare-net", "--dev-bind", "/", "/"]
    except pytest.skip.Exception as missing:
        print(f"Rate: skipped. {missing}")
    else:
        subprocess.run([*sandbox, *SELF, "_rate"], check=True)


def _rate(folder, _):
    templates()
    before = spanreel_seconds(folder / "before")
    phoenix = phoenix_seconds(folder)
    ours = (before + spanreel_seconds(folder / "after")) / 2
    print(f"Rate to rows: {RATE_SPANS / ours:,.0f} spans/s, Phoenix {RATE_SPANS / phoenix:,.0f}: ", end="")
    print(f"{phoenix / ours:.1f}x (target 5x)")


def report_memory(name, feed, pid, count):
    started = time.perf_counter()
    feed(count // 10)
    early = peak_mb(pid)
    feed(count - count // 10)
    print(
        f"{name}: peak {early:.0f} MB at {count // 10:,} spans, {peak_mb(pid):.0f} MB at {count:,} "
        f"(target: flat, under 500 MB); {count / (time.perf_counter() - started):,.0f} spans/s",
        flush=True,
    )


def memory(folder, count):
    with receiver(folder) as server:
        report_memory("Receiver", lambda more: send(server.port, more), server.process.pid, count)
        finish(server)
    assert rows_in(folder) == count
    subprocess.run([*SELF, "_exporter", "--spans", str(count)], check=True)


def _exporter(folder, count):
    """The peak includes this script's 40 MB of sample calls."""
    exporter = DuckDBSpanExporter(folder)
    provider = TracerProvider(resource=Resource(RESOURCE))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer, samples = provider.get_tracer("bench"), itertools.cycle(calls())

    def feed(more):
        for number, attributes in enumerate(itertools.islice(samples, more), 1):
            tracer.start_span("chat gpt-4o", attributes=attributes).end()
            if number % 100_000 == 0:  # this loop outruns compaction, and would reach the limit on spools
                exporter.force_flush()

    report_memory("Exporter", feed, os.getpid(), count)
    provider.shutdown()
    assert rows_in(folder) == count


def bytes_per_call(folder, _):
    for payloads in ("local", "none"):
        store = folder / payloads
        with receiver(store, "--payloads", payloads) as server:
            send(server.port, DISTINCT_SPANS)
            finish(server)
        files = total_size(store.glob("*.duckdb"))
        lake = sum(file.bytes for file in push([store], str(folder / f"lake-{payloads}")).files)
        wire = sum(request.ByteSize() for request in templates())
        sizes = {"OTLP": wire, "DuckDB": files, "Parquet": lake}
        listed = ", ".join(f"{name} {size / DISTINCT_SPANS:,.0f}" for name, size in sizes.items())
        print(f"Bytes per call, payloads={payloads}: {listed}")


if __name__ == "__main__":
    parts = {"rate": rate, "memory": memory, "bytes": bytes_per_call, "_rate": _rate, "_exporter": _exporter}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["rate", "memory", "bytes"])
    parser.add_argument("--spans", type=int, default=200_000)
    given = parser.parse_args()
    for part in given.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch), given.spans)
