"""What recording costs, as a ratio to the bare openai SDK over an in-memory transport, beside three peers.

Each contender runs in a process of its own, where rounds of bare and traced calls take turns. A figure is
the median ratio of CPU time. Name contenders to run only those. `duel` sets the host provider's plain call
against the closest peer's, round by round, with the least reply, one as full as OpenAI's own, and that one
in gzip.
"""

import gc
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from importlib.metadata import version
from inspect import getattr_static
from pathlib import Path
from pkgutil import resolve_name

ROUNDS = 15
DUELS, DUEL_ROUNDS, DUEL_CALLS = 3, 100, 50
CALLS = {"plain": 500, "200 chunks": 30, "50 messages": 100}
PEERS = {
    "official": (
        "opentelemetry-instrumentation-genai-openai",
        "opentelemetry.instrumentation.genai.openai:OpenAIInstrumentor",
    ),
    "openllmetry": (
        "opentelemetry-instrumentation-openai",
        "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
    ),
    "openinference": (
        "openinference-instrumentation-openai",
        "openinference.instrumentation.openai:OpenAIInstrumentor",
    ),
}
SENTENCE = "The parcel left the depot on Tuesday and should reach the customer before the weekend. "
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-2024-08-06"}
USAGE = {"prompt_tokens": 20, "completion_tokens": 200, "total_tokens": 220}
FULL_HEADERS = {
    "date": "Mon, 05 Oct 2026 09:00:00 GMT",
    "connection": "keep-alive",
    "server": "cloudflare",
    "cf-ray": "93a1c07e5b2d4f18-AMS",
    "cf-cache-status": "DYNAMIC",
    "alt-svc": 'h3=":443"; ma=86400',
    "strict-transport-security": "max-age=31536000; includeSubDomains; preload",
    "x-content-type-options": "nosniff",
    "x-request-id": "req_" + "5f0c" * 8,
    "openai-organization": "parcels",
    "openai-project": "proj_tracking",
    "openai-processing-ms": "812",
    "openai-version": "2020-10-01",
    **{
        f"x-ratelimit-{figure}-{unit}": "10000"
        for figure in ("limit", "remaining", "reset")
        for unit in ("requests", "tokens")
    },
}
seen = []


def reply_chunks(is_stream):
    if not is_stream:
        choice = {
            "index": 0,
            "finish_reason": "stop",
            "message": {"role": "assistant", "content": SENTENCE * 3},
        }
        return [
            json.dumps({**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE}).encode()
        ]
    steps = [{"choices": [{"index": 0, "delta": {"content": f"word{n} "}}]} for n in range(199)]
    steps.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": USAGE})
    events = [json.dumps({**HEAD, "object": "chat.completion.chunk", **step}) for step in steps]
    return [f"data: {event}\n\n".encode() for event in (*events, "[DONE]")]


def full_reply():
    reply = json.loads(reply_chunks(False)[0]) | {"service_tier": "default", "system_fingerprint": "fp_1"}
    reply["id"] = "chatcmpl-" + "Bq7x" * 7
    reply["choices"][0]["message"] |= {"refusal": None, "annotations": []}
    reply["usage"] |= {
        "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
    }
    return [json.dumps(reply, indent=2).encode()]


def workload(shape, count):
    import httpx2
    import openai

    is_stream = shape == "200 chunks"
    chunks = reply_chunks(is_stream)
    headers = {"content-type": "text/event-stream" if is_stream else "application/json"}
    if shape.startswith("full reply"):
        chunks, headers = full_reply(), headers | FULL_HEADERS
    if shape.endswith("gzip"):
        chunks, headers = [gzip.compress(chunks[0])], headers | {"content-encoding": "gzip"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=iter(chunks)))
    client = openai.OpenAI(
        base_url="http://127.0.0.1:9/v1",
        api_key="dummy-key-of-a-usual-length-0123456789",
        http_client=httpx2.Client(transport=transport),
    )
    turns = 49 if shape == "50 messages" else 0
    history = [{"role": ("assistant", "user")[n % 2], "content": SENTENCE * 2} for n in range(turns)]

    def work():
        for number in range(count):
            messages = [*history, {"role": "user", "content": f"Where is parcel {number}?"}]
            reply = client.chat.completions.create(model="gpt-4o", messages=messages, stream=is_stream)
            if is_stream:
                list(reply)

    return work


def host_provider():
    """It makes every span, and exports none."""
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Counter(SpanProcessor):
        def on_end(self, span):
            seen.append(span.name)

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Counter())
    return provider


@contextmanager
def in_session(path):
    import spanreel

    with spanreel.session(path, "record") as run:
        yield
    seen.extend(span.name for span in run.spans if span.category == "llm")


@contextmanager
def with_host(path, *, session=False, exporter=False):
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    import spanreel

    provider = host_provider()
    if exporter:
        provider.add_span_processor(BatchSpanProcessor(spanreel.DuckDBSpanExporter(path)))
    spanreel.instrument(tracer_provider=provider)
    with spanreel.session(path, "record") if session else nullcontext():
        yield
    spanreel.uninstrument()
    provider.shutdown()
    assert path.exists() == (session or exporter)


@cache
def peer_patches(name):
    """Each method that a peer wraps, bare and wrapped. Not every peer's `uninstrument` restores them."""
    from openai import OpenAI
    from openai.resources.chat import Completions

    places = [(Completions, "create"), (OpenAI, "request")]
    bare = [getattr_static(*place) for place in places]
    resolve_name(PEERS[name][1])().instrument(tracer_provider=host_provider())
    return [(*place, before, getattr_static(*place)) for place, before in zip(places, bare, strict=True)]


@contextmanager
def with_peer(name, path):
    for owner, method, _, wrapped in peer_patches(name):
        setattr(owner, method, wrapped)
    yield
    for owner, method, bare, _ in peer_patches(name):
        setattr(owner, method, bare)


CONTENDERS = {
    "session": in_session,
    "host": with_host,
    "host+exporter": partial(with_host, exporter=True),
    "host+session": partial(with_host, session=True),
    **{name: partial(with_peer, name) for name in PEERS},
}


def cpu_seconds(work, around):
    """In the calls, and in all: every thread, from setting up until the file is written."""
    gc.collect()
    began = time.process_time()
    with around:
        calls_began = time.thread_time()
        work()
        in_calls = time.thread_time() - calls_began
    return in_calls, time.process_time() - began


def measure(name):
    for shape, count in CALLS.items():
        work, rounds = workload(shape, count), []
        for number in range(1 + ROUNDS):
            seen.clear()
            traced = cpu_seconds(work, CONTENDERS[name](Path(f"{count}-{number}.duckdb")))
            bare, _ = cpu_seconds(work, nullcontext())
            assert len(seen) == count, "one span for each traced call, and none for a bare one"
            rounds.append((bare / count * 1e6, traced[0] / bare, traced[1] / bare))
        bare_us, in_call, in_all = map(statistics.median, zip(*rounds[1:], strict=True))
        print(f"{name:15}{shape:13}{bare_us:9.0f}{in_call:12.2f}x{in_all:9.2f}x", flush=True)


def duel():
    for shape in ("plain", "full reply", "full reply in gzip"):
        print(f"{'duel':15}{shape:22}{to_the_official(shape):12.3f}x the official one", flush=True)


def to_the_official(shape):
    """The two are closer than processes are to each other, so they take turns in one."""
    work, ratios, seconds = workload(shape, DUEL_CALLS), [], {}
    for number in range(DUEL_ROUNDS):
        for name in ("host", "official")[:: (-1) ** number]:
            seen.clear()
            with CONTENDERS[name](Path("unused.duckdb")):
                work()  # untimed: setting up would weigh on so short a round
                began = time.thread_time()
                work()
                seconds[name] = time.thread_time() - began
            assert len(seen) == 2 * DUEL_CALLS
        ratios.append(seconds["host"] / seconds["official"])
    return statistics.median(ratios)


def python_for(name):
    from tests.real.components import venv_with

    peer = "official" if name == "duel" else name
    if peer not in PEERS:
        return sys.executable
    same = [f"{package}=={version(package)}" for package in ("openai", "httpx2")]
    otel = "opentelemetry-sdk", "opentelemetry-instrumentation>=0.60b0"
    return venv_with(f"bench-{name}", PEERS[peer][0], *same, *otel, checkout=name == "duel")


def main(names):
    from tests.real.components import ROOT

    print(f"{'':28}{'bare µs':>9}{'in the call':>13}{'all CPU':>10}", flush=True)
    for name in names or [*CONTENDERS, "duel"]:
        variables = os.environ | {"PYTHONPATH": str(ROOT)}
        if name in ("host", "official", "duel"):  # so that every contender captures the messages
            variables["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
        task = "duel()" if name == "duel" else f"measure({name!r})"
        code = f"from tests.benchmarks import bench_record; bench_record.{task}"
        for _ in range(DUELS if name == "duel" else 1):
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run([python_for(name), "-c", code], cwd=folder, env=variables, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
