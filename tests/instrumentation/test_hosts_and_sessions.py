"""What a host pipeline gets of replays, caches and stopped calls, and from several instrumentors."""

import threading
from queue import SimpleQueue
from unittest import mock

import httpx2
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor

import spanreel
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import instrumentors, metrics
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.settings import Settings
from tests.instrumentation import sdks
from tests.instrumentation.test_hosts import host
from tests.support.chat import chat
from tests.support.secrets import KEY

__all__ = ["chat", "host"]

USERS = (
    """select attributes ->> '$."user.id"' from spans where category in ('llm', 'tool') order by start_ns"""
)


class Adding(SpanProcessor):
    def __init__(self, attributes):
        self.attributes = attributes

    def on_start(self, span, parent_context=None):
        span.set_attributes(self.attributes)


@spanreel.tool
def look_up(name):
    return f"{name}@example.com"


def claude(chat, app):
    client = sdks.anthropic_client(chat.url, False, open_telemetry={"tracer_provider": app.provider})
    return lambda: client.messages.create(model="m", **sdks.CLAUDE)


def test_a_replay_is_exported_by_todays_rules(host, chat):
    with chat.record():
        chat.ask(look_up("ann"))
    app = host(local=True, redact=["email"])
    app.provider.add_span_processor(Adding({"user.email": "own@example.com"}))
    with chat.replay(redact=["email"], payloads="export"):
        chat.ask(address := look_up("ann"))
    assert {span.attributes["user.email"] for span in app.exported()} == {"own@example.com"}
    sent = str([dict(span.attributes) for span in app.exported()]) + str(app.stored("from spans"))
    assert (address, address in sent, "REDACTED-email" in sent) == ("ann@example.com", False, True)


def test_a_replayed_call_has_what_the_host_adds_now(host, chat):
    app = host(local=True)
    app.provider.add_span_processor(adding := Adding({"user.id": "ann", "plan": "gold"}))
    with chat.record():
        chat.ask(), look_up("x")
    adding.attributes = {"user.id": "bob"}
    with chat.replay():
        chat.ask(), look_up("x")
    assert [(span.attributes["user.id"], "plan" in span.attributes) for span in app.exported()[2:]] == [
        ("bob", False)
    ] * 2
    assert app.stored(USERS) == [("ann",), ("ann",), ("bob",), ("bob",)]


def test_the_anthropic_sdks_span_gives_the_hosts_attributes_and_is_marked_in_replay(host, chat):
    app = host(local=True)
    app.provider.add_span_processor(Adding({"user.id": "ann"}))
    ask = claude(chat, app)
    for session in (chat.record, chat.replay):
        with session():
            ask()
    assert [span.attributes.get(attr.REPLAYED) for span in app.exported()] == [None, True]
    assert app.stored("""select attributes ->> '$."user.id"' from llm_calls""") == [("ann",)] * 2


def test_a_caches_hit_is_not_credited_to_its_first_caller(host):
    app, cached = host(local=True), spanreel.cached("numbers")(lambda: 1)
    with spanreel.agent("billing"):
        cached()
    cached()
    assert app.stored("select agent, scope_span_id, recording from tool_calls where replayed") == [
        (None,) * 3
    ]


def test_a_call_that_was_stopped_before_it_was_sent_is_no_row(host, chat):
    app = host(local=True)
    with pytest.raises(spanreel.BudgetExceeded), chat.record(max_tokens=1):
        chat.ask(), chat.ask()
    assert len(app.exported()) == 2
    assert app.stored("select count(*) from llm_calls") == [(1,)]


def test_a_second_instrumentor_leaves_the_first_ones_gateway_and_rules(host, chat):
    app = host(local=True)
    spanreel.uninstrument()
    gateway = {chat.url.removeprefix("http://"): "groq"}
    spanreel.GroqInstrumentor().instrument(tracer_provider=app.provider, providers=gateway, redact=["email"])
    spanreel.AnthropicInstrumentor().instrument(tracer_provider=app.provider)
    chat.ask(), look_up("ann")
    assert app.stored("select provider from llm_calls") == [("groq",)]
    assert "ann@" not in str(app.stored("from spans"))


@pytest.mark.parametrize("joined", [False, True])
def test_a_key_that_a_providers_header_showed_is_not_stored_with_a_tool(host, chat, joined):
    app = host(local=True)
    if joined:
        spanreel.GroqInstrumentor().uninstrument()
        spanreel.GroqInstrumentor().instrument(tracer_provider=app.provider, redact=["card"])
    chat.ask(client=chat.new_client(api_key=KEY))
    look_up(KEY)
    assert KEY not in str(app.stored("from spans"))


def test_no_call_is_lost_or_left_unscrubbed_while_the_options_are_replaced(host, chat, monkeypatch):
    app, rounds = host(local=True, redact=["email"]), []

    def call_meanwhile(*arguments):
        rounds.append((chat.ask(), look_up("ann")))
        return Settings(*arguments)

    monkeypatch.setattr(instrumentors, "Settings", call_meanwhile)
    spanreel.instrument(tracer_provider=app.provider, redact=["email", "card"])
    assert len(app.exported()) == 2 * len(rounds) > 0
    assert "ann@" not in str(app.stored("from spans"))
    spanreel.uninstrument()
    assert not hasattr(vars(httpx2.Client)["_transport_for_url"], "__wrapped__")


def test_a_span_of_another_provider_does_not_stand_for_the_call(host, chat):
    elsewhere, app = host(), host(local=True)
    claude(chat, elsewhere)()
    assert (len(elsewhere.exported()), len(app.exported())) == (1, 1)
    assert app.stored("select count(*) from llm_calls") == [(1,)]


def test_nor_does_a_span_that_tells_of_an_earlier_call(host, chat):
    app = host(local=True)
    with app.span("request") as request:
        chat.ask()
        request.set_attributes({attr.OPERATION: "chat", attr.OUTPUT_TOKENS: 7})  # as LiteLLM's callback does
        chat.ask()
    assert [span.instrumentation_scope.name for span in app.exported()] == ["spanreel", "spanreel", "app"]
    assert app.stored("select count(*) from llm_calls") == [(2,)]


def test_counting_tokens_with_the_anthropic_sdk_is_no_model_call(host, chat):
    app, chat.other = host(local=True), lambda request: json_response({"input_tokens": 5})
    client = sdks.anthropic_client(chat.url, False, open_telemetry={"tracer_provider": app.provider})
    with app.span("request"):
        client.messages.count_tokens(model="m", messages=sdks.CLAUDE["messages"])
        client.messages.create(model="m", **sdks.CLAUDE)
    if not any("count_tokens" in span.name for span in app.exported()):
        pytest.skip("this version of the SDK makes no span of it")
    assert app.stored("select count(*) from llm_calls") == [(1,)]


def test_a_streamed_request_body_is_a_model_call_outside_a_session_too(host, chat):
    app, body = host(local=True), b'{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'
    for typed in ({"content-type": "application/json"}, {}):
        headers = {"user-agent": "OpenAI/Python 3", **typed}
        httpx2.post(f"{chat.url}/v1/chat/completions", content=iter([body]), headers=headers, verify=False)
    assert app.stored("select request_model, status_code from llm_calls") == [("m", 200)] * 2


def test_an_upload_to_any_other_service_goes_on_streaming(host):
    class Transport(httpx2.BaseTransport):
        def handle_request(self, request):
            return httpx2.Response(200, content=next(iter(request.stream)))

    host()
    client = httpx2.Client(transport=Transport(), headers={"content-type": "application/json"})
    assert (
        client.post("http://chat.test/v1/messages", content=iter([b"first", b"second"])).content == b"first"
    )


def test_a_stream_that_is_open_at_shutdown_is_stored(host, chat):
    app = host(local=True)
    with chat.create(stream=True) as stream:
        next(stream)
        assert app.stored("select count(*) from llm_calls") == [(1,)]


def test_a_stream_that_is_freed_inside_the_metrics_sdk_does_not_wait_for_its_lock(host, chat):
    reader, app = InMemoryMetricReader(), host()
    spanreel.instrument(tracer_provider=app.provider, meter_provider=(meters := MeterProvider([reader])))
    chat.ask()
    next(stream := chat.create(stream=True))

    def close_as_a_finalizer_would(_):
        stream.close()
        return []

    meters.get_meter("app").create_observable_gauge("load", [close_as_a_finalizer_would])
    recorders, record = SimpleQueue(), metrics._record
    with mock.patch.object(
        metrics, "_record", lambda *it: (record(*it), recorders.put(threading.get_ident()))
    ):
        reader.get_metrics_data()
        assert recorders.get(timeout=10) != threading.get_ident()
    assert sum(point.count for point in durations(reader)) == 2


def durations(reader):
    scopes = reader.get_metrics_data().resource_metrics[0].scope_metrics
    found = (metric for scope in scopes for metric in scope.metrics if metric.name.endswith("duration"))
    return next(found).data.data_points


def test_a_generator_goes_on_inside_its_own_span(host, chat):
    app = host()

    @spanreel.tool
    def pages():
        with app.span("inner"):
            yield chat.ask()
            yield chat.ask()
        yield chat.ask()

    for _ in pages():
        chat.ask()
    names = {span.context.span_id: span.name for span in app.exported()}
    parents = [span.parent and names[span.parent.span_id] for span in app.exported() if "chat" in span.name]
    assert parents == ["inner", None, "inner", None, "execute_tool pages", None]


def test_an_exporter_s_shutdown_leaves_another_thread_s_stream_alone(host, chat):
    app, exporter = host(), spanreel.DuckDBSpanExporter("first.jsonl")
    with chat.create(stream=True) as stream:
        (closing := threading.Thread(target=exporter.shutdown)).start()
        closing.join()
        list(stream)
    assert [span.attributes[attr.COMPLETE] for span in app.exported()] == [True]
