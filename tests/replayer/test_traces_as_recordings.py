"""A trace that was made outside a session replays as the same program's recording does."""

from contextlib import contextmanager, suppress
from pathlib import Path

import openai
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import spanreel
from spanreel_analytics.tree import span_tree
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation.dialects.framing import json_response

TRACE = "trace.jsonl"


@contextmanager
def in_production(**options):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spanreel.DuckDBSpanExporter(TRACE)))
    spanreel.instrument(tracer_provider=provider, **options)
    try:
        with spanreel.agent("support"):
            yield
    finally:
        spanreel.uninstrument()
        provider.shutdown()


def test_a_retry_shares_its_step_and_a_tools_own_calls_have_theirs(chat):
    refunds = []

    @spanreel.tool
    def refund():
        refunds.append(chat.ask("Draft."))

    def work():
        with suppress(openai.RateLimitError):
            chat.ask("Plan.")
        chat.ask("Plan."), refund(), chat.ask("Tell.")

    chat.answer_with(json_response({"error": {}}, 429), "plan", "draft", "told", "told anew")
    with in_production():
        work()
    with chat.replay(TRACE) as run:
        work()
    [root] = span_tree(read_spans(Path(TRACE)))
    shown = [node.step for node in root.walk() if node.step is not None]
    assert [call.step for call in run.calls] == shown == [0, 0, 1, 2, 3]
    with spanreel.session(TRACE, fork_at_step=3) as run:
        work()
    assert (refunds, [call.replayed for call in run.calls]) == (["draft"], [True] * 4 + [False])


@pytest.mark.parametrize("options", [{"redact": ["email"]}, {"payloads": "none"}])
def test_a_cached_functions_span_is_stored_as_any_tools_and_its_result_is_kept_whole(options):
    greet = spanreel.cached("greetings")(lambda address: f"Hello {address}")
    with in_production(**options):
        assert greet("ann@example.com") == greet("ann@example.com") == "Hello ann@example.com"
    assert [span.category for span in read_spans(Path(TRACE))] == ["agent", "tool", "tool"]
    assert "ann@" not in Path(TRACE).read_text("utf-8")


def test_a_cached_method_replays_with_its_own_calls(chat):
    ask = chat.ask

    class Shop:
        region = "EU"

        @spanreel.cached("prices")
        def price(self, item):
            return ask(item)

    with in_production():
        Shop().price("lamp")
    with chat.replay(TRACE):
        assert Shop().price("lamp") == "echo: lamp"


def test_what_the_host_adds_to_a_cached_functions_span_stays_out_of_the_cache():
    @spanreel.cached("greetings", recording_format="jsonl")
    def greet():
        trace.get_current_span().set_attribute("user.email", "ann@example.com")
        return "Hello"

    with in_production():
        greet()
    assert "ann@" in Path(TRACE).read_text("utf-8")
    assert "ann@" not in Path(".spanreel/recordings/greetings.jsonl").read_text("utf-8")
