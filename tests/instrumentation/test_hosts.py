"""Beside an application's own OpenTelemetry setup."""

import gc
import json
import logging
import random
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import httpx
import httpx2
import pytest
import requests
from botocore.httpsession import URLLib3Session
from mistralai.extra.observability import set_tracer_provider
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import call, errors
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.span import payload_digest
from spanreel_instrumentation.tool_runs import ToolRun
from tests.instrumentation import sdks
from tests.instrumentation.replies import TEXT, every_provider
from tests.instrumentation.test_sdks import SDKS, plain_and_streamed, sync_and_async
from tests.support.recording import RECORDING, call_attributes

TRACES = "traces.jsonl"


@pytest.fixture
def host():
    """`host(...)` instruments an application that exports to memory and, if `local`, to Spanreel."""
    providers = []

    def set_up(local=False, sdk=None, **options):
        provider, memory = TracerProvider(shutdown_on_exit=False, **sdk or {}), InMemorySpanExporter()
        providers.append(provider)
        provider.add_span_processor(SimpleSpanProcessor(memory))
        if local:
            provider.add_span_processor(SimpleSpanProcessor(spanreel.DuckDBSpanExporter(TRACES, **options)))
        spanreel.instrument(tracer_provider=provider, **options)

        def stored(query):
            provider.shutdown()
            with spanreel.connect(TRACES) as traces:
                return traces.sql(query).fetchall()

        span = provider.get_tracer("app").start_as_current_span
        return SimpleNamespace(
            provider=provider, span=span, exported=memory.get_finished_spans, stored=stored
        )

    yield set_up
    spanreel.uninstrument()
    for provider in providers:
        provider.shutdown()


@pytest.fixture
def ask():
    api = sdks.in_memory_openai("https://api.openai.com/v1").chat.completions
    return lambda **more: api.create(**sdks.CHAT | more)


def test_spans_nest_under_the_applications_and_carry_no_payload(host, ask):
    app = host(local=True)
    with app.span("request"), spanreel.agent("support", input="Weather?"), spanreel.step("plan"):
        ask(temperature=0)
    chat, step, agent, request = spans = app.exported()
    assert [span.name for span in spans] == ["chat m", "plan", "invoke_agent support", "request"]
    assert [span.parent for span in spans] == [step.context, agent.context, request.context, None]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.request.temperature": 0.0,
        "gen_ai.response.finish_reasons": ("tool_calls",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.agent.name": "support",
        "server.address": "api.openai.com",
    }
    assert (chat.kind.name, {name: chat.attributes[name] for name in expected}) == ("CLIENT", expected)
    assert not any(word in span.to_json() for span in spans for word in ("Weather?", "look", sdks.KEY))
    assert app.stored("select span_id, output_text from llm_calls") == [
        (f"{chat.context.span_id:016x}", TEXT)
    ]


def test_the_conventions_variable_exports_messages_only(host, ask, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    app = host()
    ask()
    [span] = app.exported()
    messages = {attr.INPUT_MESSAGES, attr.OUTPUT_MESSAGES, attr.TOOL_DEFINITIONS}
    assert attr.PAYLOADS & set(span.attributes) == messages


@pytest.mark.parametrize("limit", [None, 100])
def test_exported_payloads_replay_unless_a_limit_cut_them(host, ask, limit):
    app = host(sdk={"span_limits": SpanLimits(max_attribute_length=limit)}, payloads="export")
    original = ask()
    spanreel.uninstrument()
    [span] = app.exported()
    assert (payload_digest(span.attributes) == span.attributes[attr.DIGEST]) == (limit is None)
    backend = spanreel.DuckDBSpanExporter(RECORDING)
    backend.export([span])
    backend.shutdown()
    if limit:
        with pytest.raises((spanreel.ReplayMismatch, spanreel.SpanreelError), match=r"cut|digest"):
            spanreel.session(RECORDING, "replay")(ask)()
    else:
        assert spanreel.session(RECORDING, "replay")(ask)() == original


@pytest.mark.parametrize("payloads", ["local", "none"])
def test_what_the_hosts_processors_add_is_stored_scrubbed_and_stays_on_their_span(host, ask, payloads):
    class AddUser(SpanProcessor):
        def on_start(self, span, parent_context=None):
            span.set_attributes({"user.email": "ada@example.com", "user.plan": 2})
            span.set_attributes({"user.friends": ["bob@example.com"], "user.ssn": "078-05-1120"})
            span.set_attribute("http.request.header.cookie", ["theme=dark"])

    app = host(local=True, redact=["email"], redact_keys=["ssn"], payloads=payloads)
    app.provider.add_span_processor(AddUser())
    ask()
    app.provider.shutdown()
    [stored], [exported] = read_spans(Path(TRACES)), app.exported()
    assert stored.attributes["user.plan"] == 2
    assert stored.attributes["user.email"].startswith("REDACTED-email-")
    assert stored.attributes["user.friends"][0].startswith("REDACTED-email-")
    assert stored.attributes["user.ssn"].startswith("REDACTED-field-")
    assert stored.attributes["http.request.header.cookie"] == ["REDACTED"]
    assert exported.attributes["user.email"] == "ada@example.com"


def test_a_session_keeps_a_calls_span_and_not_what_it_was_made_from(host, ask):
    host()
    with spanreel.session(RECORDING, "record") as run:
        ask()
        [kept] = [
            each for each in gc.get_objects() if type(each) is call.Call and each.session is run.director
        ]
        assert not (kept.host or kept.request.body or kept.response.chunks or kept.served.chunks)
    assert spanreel.session(RECORDING, "replay")(ask)().choices[0].message.content == TEXT


def test_a_thread_that_reads_a_call_as_it_ends_gets_the_whole_span(host, ask, monkeypatch):
    describe, is_reading, has_ended, read = call.Call._describe, threading.Event(), threading.Event(), []

    def describe_late(self):
        if threading.current_thread() is reader:
            is_reading.set()
            assert has_ended.wait(10)
        else:
            reader.start()
            assert is_reading.wait(10)
        return describe(self)

    host()
    monkeypatch.setattr(call.Call, "_describe", describe_late)
    reader = threading.Thread(target=lambda: read.extend(run.spans))
    with spanreel.session(RECORDING, "record") as run:
        ask()
        has_ended.set()
        reader.join()
    for spans in (read, read_spans(run.path)):
        assert [span.attributes[attr.OUTPUT_TEXT] for span in spans if span.category == "llm"] == [TEXT]


def test_the_host_gets_the_same_span_whether_or_not_the_call_is_stored(host, ask):
    def exported(local):
        app = host(local=local)
        ask()
        [span] = app.exported()
        return span.name, dict(span.attributes)

    assert exported(local=False) == exported(local=True)


def test_payloads_none_stores_metadata_only(host, ask, workdir, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    app = host(local=True, payloads="none")
    ask()
    assert app.stored("select output_tokens, output_text from llm_calls") == [(7, None)]
    assert "Weather?" not in (workdir / TRACES).read_text("utf-8") + app.exported()[0].to_json()


TINY = SpanLimits(max_attributes=3, max_span_attributes=3, max_attribute_length=8, max_events=1)
LARGE = {
    "messages": [{"role": "user", "content": f"Message {number}"} for number in range(300)],
    "tools": [{"type": "function", "function": {"name": f"tool{number}"}} for number in range(50)],
}


def assert_whole(attributes):
    assert (attributes[attr.REQUEST_MODEL], attributes[attr.OUTPUT_TOKENS]) == ("m", 7)
    assert (attributes[attr.PROVIDER], attributes[attr.SERVER_ADDRESS]) == ("openai", "api.openai.com")
    assert payload_digest(attributes) == attributes[attr.DIGEST]


def test_a_recording_is_whole_under_a_sampler_tiny_limits_and_a_full_queue(host, ask):
    app, stuck = host(sdk={"sampler": ParentBasedTraceIdRatio(0.1), "span_limits": TINY}), threading.Event()
    backend = SimpleNamespace(export=lambda spans: stuck.wait(60), shutdown=lambda **_: None)
    app.provider.add_span_processor(BatchSpanProcessor(backend, max_queue_size=1, max_export_batch_size=1))

    def work():
        return [ask(**LARGE), *(ask(seed=seed) for seed in range(100))]

    try:
        recorded = spanreel.session(RECORDING, "record")(work)()
        assert len(app.exported()) < 50
        assert spanreel.session(RECORDING, "replay")(work)() == recorded
    finally:
        stuck.set()
    calls = [span.attributes for span in read_spans(Path(RECORDING)) if span.category == "llm"]
    for attributes in calls:
        assert_whole(attributes)
    sizes = [len(json.loads(calls[0][name])) for name in (attr.INPUT_MESSAGES, attr.TOOL_DEFINITIONS)]
    assert (len(calls), sizes) == (101, [300, 50])


def test_outside_a_session_only_sampled_calls_are_stored_and_they_are_whole(host, ask):
    app = host(local=True, sdk={"sampler": ParentBasedTraceIdRatio(0.5), "span_limits": TINY})
    for _ in range(40):
        ask()
    stored = app.stored("select span_id from llm_calls order by start_ns")
    assert stored == [(f"{span.context.span_id:016x}",) for span in app.exported()]
    assert 0 < len(stored) < 40
    for span in read_spans(Path(TRACES)):
        assert_whole(span.attributes)


@sync_and_async
@plain_and_streamed
async def test_beside_the_anthropic_sdks_own_span_a_call_is_one_row(host, is_async, stream):
    app = host(local=True)
    with every_provider() as server:
        client = sdks.anthropic_client(server.url, is_async, open_telemetry={"tracer_provider": app.provider})
        await sdks.everything(client.messages.create(model="m", **sdks.CLAUDE, stream=stream), stream)
    [own] = app.exported()
    assert "anthropic" in own.instrumentation_scope.name
    assert app.stored("select parent_span_id, output_tokens, output_text from llm_calls") == [
        (f"{own.context.span_id:016x}", 7, TEXT)
    ]


def test_beside_the_mistral_sdks_own_span_a_call_is_one_row(host):
    app = host(local=True)
    with every_provider() as server:
        client = sdks.mistral_client(server.url)
        set_tracer_provider(client, app.provider)
        client.chat.complete(**sdks.CHAT)
    assert [span.instrumentation_scope.name for span in app.exported()] == ["mistralai_sdk_tracer"]
    assert app.stored("select output_tokens, output_text from llm_calls") == [(7, TEXT)]


def measured(reader):
    [resource] = reader.get_metrics_data().resource_metrics
    return {
        (metric.name, metric.unit, point.attributes.get(attr.TOKEN_TYPE)): point
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for point in metric.data.data_points
    }


async def test_metrics_count_live_calls_only(host):
    reader, app = InMemoryMetricReader(), host()
    spanreel.instrument(tracer_provider=app.provider, meter_provider=MeterProvider([reader]))
    client = sdks.in_memory_openai("https://api.openai.com/v1")
    for mode in ("record", "replay"):
        with spanreel.session(RECORDING, mode):
            await sdks.chat(client, stream=True)
    await sdks.chat(client, stream=False)
    points = measured(reader)
    assert {key: point.count for key, point in points.items()} == {
        ("gen_ai.client.operation.duration", "s", None): 2,
        ("gen_ai.client.operation.time_to_first_chunk", "s", None): 1,
        ("gen_ai.client.token.usage", "{token}", "input"): 2,
        ("gen_ai.client.token.usage", "{token}", "output"): 2,
    }
    tokens = points["gen_ai.client.token.usage", "{token}", "output"]
    assert (tokens.sum, tokens.attributes[attr.REQUEST_MODEL]) == (14, "m")
    assert [span.attributes.get(attr.REPLAYED) for span in app.exported()] == [None, True, None]


@pytest.mark.parametrize(
    ("scope", "is_measured"),
    [
        *[
            (scope, False)
            for scope in ("agent_framework", "gcp.vertex.agent", "openlit.instrumentation.openai")
        ],
        ("strands.telemetry.tracer", True),
    ],
)
async def test_a_call_that_another_tool_measures_is_not_measured_again(host, scope, is_measured):
    reader, app = InMemoryMetricReader(), host()
    spanreel.instrument(tracer_provider=app.provider, meter_provider=MeterProvider([reader]))
    with app.provider.get_tracer(scope).start_as_current_span("chat", attributes={attr.OPERATION: "chat"}):
        await sdks.chat(sdks.in_memory_openai("https://api.openai.com/v1"), stream=False)
    assert bool(reader.get_metrics_data()) == is_measured


async def test_under_pydantic_ai_only_the_duration_is_measured(host):
    reader, app = InMemoryMetricReader(), host()
    spanreel.instrument(tracer_provider=app.provider, meter_provider=MeterProvider([reader]))
    tracer = app.provider.get_tracer("pydantic-ai")
    with tracer.start_as_current_span("chat", attributes={attr.OPERATION: "chat"}):
        await sdks.chat(sdks.in_memory_openai("https://api.openai.com/v1"), stream=True)
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    assert [metric.name for metric in scope.metrics] == ["gen_ai.client.operation.duration"]


INSTRUMENTORS = {
    "openai": "OpenAI",
    "azure.ai.openai": "AzureOpenAI",
    "anthropic": "Anthropic",
    "gcp.gemini": "Gemini",
    "gcp.vertex_ai": "VertexAI",
    "aws.bedrock": "Bedrock",
    "groq": "Groq",
    "mistral_ai": "Mistral",
    "ollama": "Ollama",
    "cohere": "Cohere",
    "deepseek": "DeepSeek",
}


@pytest.mark.parametrize(("provider", "name"), INSTRUMENTORS.items())
async def test_an_instrumentor_switches_on_its_own_provider_and_no_other_traffic(host, provider, name):
    app, asks = host(), {provider: ask for ask, provider, _ in reversed(SDKS)}
    spanreel.uninstrument()
    getattr(spanreel, f"{name}Instrumentor")().instrument(tracer_provider=app.provider)
    with every_provider() as server, ScriptedProvider() as website:
        for ask in {asks.get(provider, sdks.groq_chat), sdks.groq_chat, sdks.openai_chat}:
            await ask(server.url, False, False)
        for url in ("https://api.deepseek.com", "https://api.x.ai/v1"):
            await sdks.chat(sdks.in_memory_openai(url), stream=False)
        requests.get(website.url)
    seen = [span.attributes[attr.PROVIDER] for span in app.exported()]
    assert seen == ([provider, "x_ai"] if provider == "openai" else [provider])


def test_an_instrumentor_may_be_switched_while_another_stays_on(host, ask):
    app, instrumentor = host(), spanreel.OpenAIInstrumentor()
    ask(model="on")
    instrumentor.uninstrument()
    ask(model="off")
    instrumentor.instrument(tracer_provider=app.provider)
    ask(model="again")
    assert [span.name for span in app.exported()] == ["chat on", "chat again"]


def test_uninstrument_restores_everything(host, ask):
    owners = [httpx.Client, httpx.AsyncClient, httpx2.Client, httpx2.AsyncClient]
    owners += [aiohttp.ClientSession, requests.Session, URLLib3Session]

    def methods():
        return [{name: id(value) for name, value in vars(owner).items()} for owner in owners]

    before = methods()
    app = host()
    assert all(map(dict.__ne__, methods(), before))
    spanreel.uninstrument()
    assert methods() == before
    ask()
    assert not app.exported()


@pytest.mark.parametrize("processor", [SimpleSpanProcessor, BatchSpanProcessor])
def test_an_otlp_exporters_requests_are_never_captured(host, ask, processor):
    app = host()
    with ScriptedProvider(other=lambda request: Response(200)) as backend:
        app.provider.add_span_processor(processor(OTLPSpanExporter(endpoint=f"{backend.url}/v1/traces")))
        for mode in ("record", "replay"):
            with spanreel.session(RECORDING, mode, allow_hosts=[]) as run:
                ask()
                app.provider.force_flush()
            assert [attributes[attr.CATEGORY] for attributes in call_attributes(run)] == ["llm"]
    assert len(backend.requests) == 2


@pytest.mark.parametrize("part", ["describe", "endpoint_attributes", "measure", "tool_links.offer"])
def test_a_fault_inside_is_logged_once_and_breaks_no_call(host, ask, monkeypatch, caplog, part):
    monkeypatch.delenv("SPANREEL_RAISE_INTERNAL")
    monkeypatch.setattr(errors, "_reported", set())
    untraced = ask()
    host(local=True)
    monkeypatch.setattr(f"{call.__name__}.{part}", None)
    with caplog.at_level(logging.ERROR, "spanreel"):
        assert [ask(), ask()] == [untraced, untraced]
    assert len(caplog.records) == 1


def test_the_providers_of_a_long_test_suite_are_not_all_kept(ask):
    exporters = weakref.WeakSet()
    for _ in range(40):
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
        exporters.add(exporter)
        spanreel.instrument(tracer_provider=provider)
        ask()
        spanreel.uninstrument()
        assert len(exporter.get_finished_spans()) == 1
    gc.collect()
    assert len(exporters) < 20


def test_payloads_are_freed_without_the_garbage_collector(host, ask):
    def open_spans():
        return {id(each) for each in gc.get_objects() if type(each) in (call.Call, ToolRun)}

    app = host()
    gc.collect()
    before = open_spans()
    gc.disable()
    try:
        ask()
        spanreel.tool(lambda: "Done", name="work")()
        transport = httpx.MockTransport(lambda _: httpx.Response(200, content=iter([b"{}"])))
        kept = httpx.Client(transport=transport).post("http://127.0.0.1/chat/completions", json=sdks.CHAT)
        assert open_spans() <= before
    finally:
        gc.enable()
    assert (len(app.exported()), kept.json()) == (3, {})


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_a_library_that_looks_at_the_transport_sees_its_own(host, library):
    host()
    with library.Client(transport=(own := library.HTTPTransport())) as client:
        seen = client._transport_for_url(library.URL("http://127.0.0.1"))  # as LiteLLM does
        assert seen is not own
        assert isinstance(seen, library.HTTPTransport)
        assert seen._pool is own._pool


async def test_an_application_served_in_process_is_no_provider(host):
    async def application(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"Mine"})

    app, client = host(), httpx.AsyncClient(transport=httpx.ASGITransport(application))
    with spanreel.session(RECORDING, "replay"):
        reply = await client.post("http://app.test/api/chat", json=sdks.CHAT)
    assert (reply.text, app.exported()) == ("Mine", ())


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_a_library_without_the_private_hook_is_a_loud_error(library, monkeypatch):
    monkeypatch.delattr(library.Client, "_transport_for_url")
    with pytest.raises(spanreel.SpanreelError, match="_transport_for_url"):
        spanreel.instrument()


def test_a_seed_makes_no_call_pass_for_another_and_no_call_moves_the_sequence(host, ask):
    app = host(local=True)
    for _ in range(3):
        random.seed(42)
        seeded = random.getstate()
        ask()
        assert random.getstate() == seeded
    assert app.stored("select count(*), count(DISTINCT trace_id) from llm_calls") == [(3, 3)]


def test_a_providers_own_id_generator_is_kept(host, ask):
    class Timed(RandomIdGenerator):
        def generate_trace_id(self):
            return 1234

    app = host(sdk={"id_generator": Timed()})
    ask()
    assert [span.context.trace_id for span in app.exported()] == [1234]


def test_calls_under_a_remote_parent_stay_apart_with_the_sdk_switched_off(host, ask, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    host()
    remote = trace.NonRecordingSpan(trace.SpanContext(1, 2, True, trace.TraceFlags(1)))
    with trace.use_span(remote), spanreel.session("run") as run:
        ask(), ask()
    calls = [span for span in read_spans(run.path) if span.category == "llm"]
    assert [int(span.parent_span_id, 16) for span in calls] == [2, 2]


def test_a_request_that_has_just_failed_is_a_retry_though_no_header_says_so(host):
    outcomes = iter([httpx2.ConnectError("refused"), 429, 200, 200, 500, 200])

    def answer(request):
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return httpx2.Response(outcome, json={})

    app, client = host(local=True), httpx2.Client(transport=httpx2.MockTransport(answer))
    for model in "aaaaab":
        with suppress(httpx2.ConnectError):
            client.post("https://api.cohere.com/v2/chat", json={"model": model, "messages": []})
    attempts = app.stored("select attempt from llm_calls order by start_ns")
    assert [attempt for (attempt,) in attempts] == [0, 1, 2, 0, 0, 0]


def test_providers_that_are_given_in_an_open_session_get_its_spans(host, ask):
    with spanreel.session(RECORDING):
        ask()
        app = host()
        ask()
    assert [span.name.split()[0] for span in app.exported()] == ["chat"]


def test_nothing_is_stored_where_the_sdk_is_disabled(host, ask, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    app = host(local=True)
    ask()
    app.provider.shutdown()
    assert not Path(TRACES).exists()
