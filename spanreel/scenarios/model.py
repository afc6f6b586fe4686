"""A scenario: an agent, what it is asked, and what is expected of it."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, TypeAdapter, model_validator

from spanreel.scenarios.expectations import Expectations
from spanreel.scenarios.fields import Shape, Text, Texts, listed, reads, spelled, spellings
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.providers import provider_named

RAISE = "$raise"
"""The one key of a mock response that raises."""
_EXPECTATIONS = "expectations expect assertions checks"
# The full stop of a list's number, or of "e.g.", ends no sentence.
_CLAUSE_END = re.compile(r"(\s*\n\s*|(?<=[.!?;])(?<!^\d\.)(?<!\.\w\.)\s+|(?<=[。！？]))", re.MULTILINE)


def _known_provider(name: str) -> str:
    try:
        provider_named(name)
    except SpanreelError as error:
        raise ValueError(str(error)) from None
    return name


class Tool(Shape):
    name: Text
    description: str = ""
    parameters: dict[str, JsonValue] = spelled(
        "parameters input_schema schema", {"type": "object", "properties": {}}
    )
    """A JSON Schema of the arguments."""
    mock_responses: Annotated[list[JsonValue], reads(listed, JsonValue)] = spelled(
        "mock_responses responses mocks", []
    )
    """What its calls return, in order. The last one repeats. `{$raise: text}` raises."""
    mock_response: JsonValue = spelled("mock_response returns", None)
    """What every call returns."""

    @classmethod
    def reshape(cls, fields: dict[str, Any]) -> dict[str, Any]:
        is_null = any(fields.get(name, True) is None for name in spellings(cls)["mock_response"])
        has_list = any(fields.get(name) is not None for name in spellings(cls)["mock_responses"])
        return fields | {"mock_responses": [None]} if is_null and not has_list else fields

    @property
    def mocks(self) -> list[JsonValue]:
        return self.mock_responses or ([] if self.mock_response is None else [self.mock_response])


class Model(Shape):
    model: Text | None = None
    provider: Annotated[str, AfterValidator(_known_provider)] | None = None
    """Ollama by default."""
    base_url: Text | None = spelled("base_url api_base", None)
    api_key_env: Text | None = None
    """The variable that holds the key, if not the provider's usual one."""
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    max_tokens: int | None = Field(None, ge=1)
    """Of one reply."""
    seed: int | None = None
    timeout: float = spelled("timeout timeout_seconds", 300, gt=0)
    """Seconds to wait for one reply."""


class Agent(Model):
    name: str | None = None
    system_prompt: str | None = spelled("system_prompt system instructions", None)
    tools: list[Tool] = Field([])
    entrypoint: Text | None = None
    """module:function, to test your own agent in place of the built-in loop."""
    max_turns: int | None = spelled("max_turns max_iterations", None, ge=1)

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if not (self.model or self.entrypoint):
            raise ValueError("give a model or an entrypoint")
        names = [tool.name for tool in self.tools]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two tools are named {twice!r}")
        return self


class Step(Shape):
    user_message: Text = spelled("user_message user message input prompt")
    expectations: Expectations = spelled(_EXPECTATIONS, [])
    name: str | None = None
    description: str | None = None


class RunBudget(Shape):
    """A run that passes one of these fails."""

    max_cost_usd: float | None = Field(None, ge=0)
    max_tokens: int | None = Field(None, ge=0)
    max_latency_ms: float | None = Field(None, ge=0)


class Checks(Shape):
    """Expectations alone, which `check` can hold against any trace."""

    name: Text = "scenario"
    """By default, the file's."""
    description: str | None = None
    tags: Texts = Field([])
    version: str | float | None = None
    metadata: dict[str, JsonValue] = Field({})
    judge: Model | None = None
    """The model for llm_judge. By default, the agent's."""
    min_pass_rate: float = Field(1, ge=0, le=1)
    expectations: Expectations = spelled(_EXPECTATIONS, [])
    """Of the whole run: all its tool calls, its total time and its last response."""

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class Scenario(Checks):
    agent: Agent
    steps: list[Step] = spelled("steps turns", min_length=1)
    runs: int = spelled("runs num_runs", 1, ge=1)
    max_turns: int = Field(10, ge=1)
    """The most model calls that one step may take."""
    budget: RunBudget | None = None

    def with_agent(self, **changes: Any) -> Self:
        return self.model_copy(update={"agent": self.agent.model_copy(update=changes)})

    def as_data(self) -> dict[str, Any]:
        """With the whole run's expectations last, where a reader looks for them."""
        data = super().as_data()
        return data | ({"expectations": data.pop("expectations")} if self.expectations else {})


def clauses_of(prompt: str | None) -> list[str]:
    """Sentences and lines, each with the space after it, so that they join up again."""
    pieces = _CLAUSE_END.split((prompt or "").strip())
    return [text + space for text, space in zip(pieces[::2], [*pieces[1::2], ""], strict=True) if text]


def json_schema() -> dict[str, Any]:
    _, schema = TypeAdapter.json_schemas([("scenario", "validation", TypeAdapter(Scenario))])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "$ref": "#/$defs/Scenario", **schema}
