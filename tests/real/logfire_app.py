"""An application that uses Logfire and sends it nothing. It prints what Spanreel saw."""

import json
import sys

import anthropic
import logfire
import openai
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import spanreel

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hello?"}]}


def five_calls(url):
    gpt = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy")
    claude = anthropic.Anthropic(base_url=url, api_key="dummy")
    gpt.chat.completions.create(**CHAT)
    list(gpt.chat.completions.create(**CHAT, stream=True))
    with logfire.span("request"):
        list(gpt.chat.completions.create(**CHAT, stream=True, stream_options={"include_usage": True}))
        claude.messages.create(**CHAT, max_tokens=9)
    list(claude.messages.create(**CHAT, max_tokens=9, stream=True))


def main(url, traces_sdks):
    processor, reader = BatchSpanProcessor(spanreel.DuckDBSpanExporter("t.jsonl")), InMemoryMetricReader()
    logfire.configure(
        send_to_logfire=False,
        console=False,
        service_name="shop",
        additional_span_processors=[processor],
        metrics=logfire.MetricsOptions(additional_readers=[reader]),
    )
    if traces_sdks == "True":
        logfire.instrument_openai()
        logfire.instrument_anthropic()
    spanreel.instrument()
    five_calls(url)
    logfire.force_flush()  # spans reach the processor through a queue of Logfire's own
    rows = spanreel.connect("t.jsonl").sql("select source, service from llm_calls").fetchall()
    for mode in ("record", "replay"):
        with spanreel.session("r.jsonl", mode) as run:
            five_calls(url)
    measured = "gen_ai.client.operation.duration" in reader.get_metrics_data().to_json()
    print(json.dumps({"rows": rows, "replayed": run.report.replayed, "measured": measured}))


if __name__ == "__main__":
    main(*sys.argv[1:])
