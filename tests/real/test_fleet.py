"""Whole applications: under the launcher, under a pre-forking server, and as a fleet behind a collector."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.request import Request, urlopen

import openai
import pytest

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_exporter.otlp import encode_request
from tests.exporter.stores import call, eventually, spools
from tests.real.components import Server, free_port, venv_with

# It asks once for each line of its input, each time in a trace of its own.
SERVICE = """
import sys
import openai, spanreel
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(sys.argv[1] + "/v1/traces", timeout=60)))
trace.set_tracer_provider(provider)
spanreel.instrument(payloads="export")
client = openai.OpenAI(base_url=sys.argv[2] + "/v1", api_key="dummy")
for line in sys.stdin:
    with trace.get_tracer("shop").start_as_current_span("request") as request:
        client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": line.strip()}])
    assert provider.force_flush(60_000)
    print(f"{request.get_span_context().trace_id:032x}", flush=True)
"""


def ask(url, text):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0)
    reply = client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": text}])
    return reply.choices[0].message.content


def column(cli, query, source):
    result = cli("sql", query, source, "--format", "json")
    assert result.code == 0, result.err
    return sorted(value for row in json.loads(result.out) for value in row.values())


def test_a_fleets_spans_survive_a_killed_receiver_and_replay_from_s3(collector, s3, cli):
    pytest.importorskip("s3fs")
    port, lake, traces, acknowledged = free_port(), f"s3://{s3.bucket}/lake", {}, []
    receiver = Server([sys.executable, "-m", "spanreel", "collect", "traces", "--port", port], port)
    relay = collector(receiver.url, "--otlp-exporter-retry-max-backoff", "1s")

    def work(phase):
        for number, service in enumerate(services):
            print(f"{phase} {number}", file=service.stdin, flush=True)
        for number, service in enumerate(services):
            traces[f"{phase} {number}"] = service.stdout.readline().strip()

    def send_until_refused():
        """Beside the collector, so that the kill lands among requests, and the test knows each one's fate."""
        while True:
            body = encode_request([span := call(len(acknowledged))], False)
            headers = {"content-type": "application/x-protobuf"}
            try:
                urlopen(Request(f"{receiver.url}/v1/traces", body, headers)).close()
            except OSError:
                return
            acknowledged.append(span.span_id)

    def answers(source):
        return column(cli, "SELECT output_text FROM llm_calls WHERE request_model = 'gpt-4o'", source)

    with ScriptedProvider() as provider, ThreadPoolExecutor() as pool, receiver, ExitStack() as running:
        command = [sys.executable, "-c", SERVICE, relay.url, provider.url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        services = [running.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        work("early")
        eventually(lambda: len(answers("traces")) == 3, 120)
        sender = pool.submit(send_until_refused)
        work("just before")
        # Rotel retries a refused connection, but drops the batch that a kill cuts off.
        eventually(lambda: len(answers("traces")) == 6, 120)
        eventually(lambda: len(acknowledged) > 20 and spools())
        assert not sender.done()
        receiver.stop()
        sender.result()
        work("while it is down")
        receiver.start()
        work("after")
        eventually(lambda: len(answers("traces")) == len(traces), 120)
        receiver.process.terminate()
        receiver.process.wait()
    assert not spools()

    assert cli("push", "traces", lake).code == 0
    assert answers(lake) == sorted(f"echo: {prompt}" for prompt in traces)
    assert set(acknowledged) <= set(column(cli, "SELECT span_id FROM spans", lake))
    for report in ("cost", "latency"):
        from_lake = cli(report, lake, "--format", "json")
        assert "gpt-4o" in from_lake.out and from_lake.out == cli(report, "traces", "--format", "json").out

    extracted = cli("extract", traces["while it is down 1"], lake, "-o", "incident")
    assert extracted.code == 0, extracted.err
    with spanreel.session("incident", mode="replay"):
        assert ask(provider.url, "while it is down 1") == "echo: while it is down 1"


def test_the_receiver_keeps_a_connection_open_between_batches():
    port, headers = free_port(), {"content-type": "application/x-protobuf"}
    command = [sys.executable, "-m", "spanreel", "collect", "traces", "--port", port]
    with Server(command, port), closing(HTTPConnection("127.0.0.1", port)) as connection:
        for number, pause in enumerate((0, 6)):  # the SDKs send every 5 seconds
            time.sleep(pause)
            connection.request("POST", "/v1/traces", encode_request([call(number)], False), headers)
            with connection.getresponse() as reply:
                assert (reply.status, reply.read()) == (200, b"")


def test_the_launcher_traces_an_unchanged_application_and_the_file_replays():
    pytest.importorskip("opentelemetry.distro")
    Path("app.py").write_text(
        "from openai import OpenAI\n"
        "OpenAI().chat.completions.create(model='gpt-4o', messages=[{'role': 'user', 'content': 'Hi'}])"
    )
    command = [Path(sys.executable).with_name("opentelemetry-instrument"), "--traces_exporter", "spanreel"]
    command += ["--metrics_exporter", "none", "--logs_exporter", "none", sys.executable, "app.py"]
    with ScriptedProvider() as provider:
        given = {
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "OPENAI_API_KEY": "dummy",
            "SPANREEL_TRACES": "x.duckdb",
        }
        done = subprocess.run(command, env=os.environ | given, capture_output=True, text=True)
    assert (done.returncode, done.stderr, spools()) == (0, "", [])
    with spanreel.session("x.duckdb", mode="replay"):
        assert ask(provider.url, "Hi") == "echo: Hi"


def test_a_pre_forking_server_loses_no_span_though_a_worker_is_killed(cli):
    pytest.importorskip("gunicorn")
    Path("site_app.py").write_text("""
import os, spanreel
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spanreel.DuckDBSpanExporter("traces")))
tracer = provider.get_tracer("site")
tracer.start_span("/started").end()

def app(request, respond):
    tracer.start_span(request["PATH_INFO"]).end()
    respond("200 OK", [])
    return [b"%d" % os.getpid()]
""")
    port = free_port()
    command = [sys.executable, "-m", "gunicorn", "--preload", "--workers", 3, "--bind", f"127.0.0.1:{port}"]
    with Server([*command, "site_app:app"], port, {"HOME": str(Path.cwd())}) as server:
        for number in range(30):
            with urlopen(f"{server.url}/{number}") as reply:
                worker = int(reply.read())
            if number == 10:
                os.kill(worker, 9)
                eventually(lambda: not Path(f"/proc/{worker}").exists())  # noqa: B023
        server.process.terminate()
        server.process.wait()
    expected = ["/started", *(f"/{number}" for number in range(30))]
    assert (column(cli, "SELECT name FROM spans", "traces"), spools()) == (sorted(expected), [])


@pytest.mark.parametrize("hooks", [[], ["--py-call-uwsgi-fork-hooks"]])
def test_uwsgi_workers_keep_their_calls_apart_and_push_them(cli, hooks):
    venv = venv_with("uwsgi", "uwsgi", "openai").parents[1]
    Path("site_app.py").write_text("""
import os, openai, spanreel
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(spanreel.DuckDBSpanExporter("traces")))
spanreel.instrument(tracer_provider=provider)

def app(request, respond):
    openai.OpenAI().responses.create(model="gpt-4o", input=request["PATH_INFO"])
    respond("200 OK", [])
    return [b"%d" % os.getpid()]
""")
    port, lake = free_port(), Path("lake").absolute()
    command = [venv / "bin/uwsgi", "--home", venv, "--module", "site_app:app", "--logto", "log", *hooks]
    command += ["--http-socket", f"127.0.0.1:{port}", "--master", "--processes", 3, "--die-on-term"]

    def worker_for(number):
        with urlopen(f"http://127.0.0.1:{port}/{number}") as reply:
            return reply.read()

    with ScriptedProvider() as provider:
        given = {"OPENAI_BASE_URL": provider.url + "/v1", "OPENAI_API_KEY": "dummy"}
        with Server(command, port, given | {"SPANREEL_AUTO_PUSH": lake.as_uri()}) as server:
            with ThreadPoolExecutor(6) as pool:
                workers = set(pool.map(worker_for, range(30)))
            server.process.terminate()
            server.process.wait()
    assert len(workers) > 1
    for path in ("traces", "lake"):
        assert column(cli, "SELECT count(DISTINCT trace_id) FROM llm_calls", path) == [30]
    assert Path("log").read_text().count("without Python's fork hooks") == (0 if hooks else len(workers))
