"""Applications under tracers that keep content under names of their own. `NAME URL TEXT` runs one."""

import asyncio
import sys
import time

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import spanreel


@spanreel.tool
def weather(city: str) -> str:
    return f"Mild in {city}."


def litellm(url, text):
    import litellm

    litellm.callbacks = ["otel"]
    litellm.completion("openai/gpt-4o", [{"role": "user", "content": text}], api_base=f"{url}/v1")
    time.sleep(2)  # its spans come from a thread


def langfuse(url, text):
    from langfuse import Langfuse
    from langfuse.openai import OpenAI

    Langfuse(public_key="dummy", secret_key="dummy", base_url=url)
    OpenAI(base_url=f"{url}/v1").responses.create(model="gpt-4o", input=text)


def autogen(url, text):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import RoundRobinGroupChat
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    model = OpenAIChatCompletionClient(model="gpt-4o", base_url=f"{url}/v1")
    team = RoundRobinGroupChat([AssistantAgent("guide", model, tools=[weather])], max_turns=1)
    asyncio.run(team.run(task=text))


if __name__ == "__main__":
    trace.set_tracer_provider(provider := TracerProvider())
    for path, payloads in (("whole.jsonl", "local"), ("bare.jsonl", "none")):
        provider.add_span_processor(SimpleSpanProcessor(spanreel.DuckDBSpanExporter(path, payloads=payloads)))
    spanreel.instrument()
    globals()[sys.argv[1]](*sys.argv[2:])
