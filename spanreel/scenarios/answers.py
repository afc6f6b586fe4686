"""The response in what an entrypoint returns.

An SDK's reply or a framework's result also holds the question, tool results, ids and counts. Read as
JSON, it would contain texts that the agent never said.
"""

import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from spanreel.scenarios.runs import as_text
from spanreel_instrumentation import values
from spanreel_instrumentation.run_contexts import listed_for

# By package and class, with the attribute that holds the answer.
_RESULTS = {
    ("agents", "RunResultBase"): "final_output",
    ("langchain_core", "BaseMessage"): "text",
    ("pydantic_ai", "AgentRunResult"): "output",
}
# For any other class of these packages, the answer is the model's last text.
_PACKAGES = (
    *("openai.", "anthropic.", "google.genai.", "google.adk.", "groq.", "mistralai.", "cohere.", "ollama."),
    *("litellm.", "agents.stream_events", "agent_framework.", "agno.", "autogen_agentchat.", "crewai."),
    *("llama_index.", "semantic_kernel.", "strands."),
)


def is_async(result: Any) -> bool:
    return inspect.isawaitable(result) or isinstance(result, AsyncIterator)


async def awaited(result: Any) -> Any:
    if inspect.isawaitable(result):
        result = await result
    return iter([piece async for piece in result]) if isinstance(result, AsyncIterator) else result


def response_in(result: Any) -> str | None:
    """None stands for the model's last text."""
    if isinstance(result, Iterator):
        pieces = [None if isinstance(each, dict | tuple) else _answer_in(each) for each in result]  # events
        return None if any(piece is None for piece in pieces) else "".join(map(str, pieces))
    answer = _answer_in(result)
    return None if answer is None else as_json(answer)


def as_json(value: Any) -> str:
    return as_text(values.plain(value))


def is_of_an_sdk(result: Any) -> bool:
    """A stream is not, since it is used up."""
    return type(result).__module__.startswith(_PACKAGES) and not isinstance(result, Iterator)


def _answer_in(result: Any) -> Any:
    if attribute := _attribute_of(result):
        answer = getattr(result, attribute)
        return answer() if inspect.ismethod(answer) else answer  # as `text` is before LangChain 1
    if is_of_an_sdk(result):
        return None
    messages = result.get("messages") if isinstance(result, dict) else None
    if not (isinstance(messages, list) and messages and _attribute_of(messages[-1])):
        return result
    if "structured_response" in result:  # this is LangGraph's state
        return result["structured_response"]
    last = _answer_in(messages[-1])
    return last if len(result) == 1 else {**result, "messages": last}


def _attribute_of(result: Any) -> str | None:
    return listed_for(type(result), _RESULTS)
