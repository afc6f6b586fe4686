"""The neutral model: what a call asks and answers, whichever wire API carried it.

Messages, parts and tool definitions are plain dicts in the shape of the GenAI convention's JSON
Schemas, so they go onto a span as they are.
"""

from dataclasses import dataclass, field
from typing import Any

Json = Any
Part = dict[str, Json]
"""`text`, `reasoning`, `tool_call`, `tool_call_response`, `blob`, `uri`, `file`, or a provider's own type.

A tool call's `arguments` are parsed JSON, or the raw string if that does not parse.
"""
Message = dict[str, Json]
"""`role` and `parts`. Tool results have the role `tool`. Output messages add a neutral `finish_reason`."""


@dataclass(slots=True)
class Prompt:
    model: str | None = None
    messages: list[Message] = field(default_factory=list)
    """Includes `system` messages where the wire API has them in the history."""
    system: list[Part] = field(default_factory=list)
    """Instructions that the wire API carries apart from the history."""
    tools: list[dict[str, Json]] = field(default_factory=list)
    parameters: dict[str, Json] = field(default_factory=dict)
    """Those that were set, of: temperature, top_p, top_k, max_tokens, stop_sequences, seed,
    frequency_penalty, presence_penalty, choice_count,
    tool_choice ("auto", "none", "required" or {"name": ...}) and
    response_format ({"type": "json"}, with "schema" and "name" where given).
    """
    stream: bool = False
    extra: dict[str, Json] = field(default_factory=dict)
    """Every other field of the body, as the wire API spells and nests it."""


@dataclass(slots=True)
class Usage:
    """Input includes cached tokens, and output includes reasoning. None is unknown."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


@dataclass(slots=True)
class Reply:
    messages: list[Message] = field(default_factory=list)
    """One for each choice."""
    model: str | None = None
    id: str | None = None
    usage: Usage = field(default_factory=Usage)
    finish_reasons: list[str] = field(default_factory=list)
    """The provider's own values."""
    error_type: str | None = None
    """The provider's code for an error, whether in an error body or inside a 200 stream."""
    error_message: str | None = None
    rare_counts: dict[str, Json] = field(default_factory=dict, compare=False)
    """By the keys of `attributes.RARE_COUNTS`. They are read for their price, and never written."""
    charge: Json = field(default=None, compare=False)
    """What the reply says that the call cost."""
    tier: Json = field(default=None, compare=False)
    """The provider's word for the service that the call got, such as `priority`."""

    @property
    def parts(self) -> list[Part]:
        """The first choice."""
        return self.messages[0]["parts"] if self.messages else []

    @property
    def text(self) -> str | None:
        return text_of(self.parts) or None

    @property
    def tool_calls(self) -> list[Part]:
        return [part for part in self.parts if part["type"] == "tool_call"]


def parts_in(messages: list[Message]) -> list[Part]:
    return [part for message in messages for part in message["parts"]]


def tool_calls_in(messages: list[Message]) -> list[Part]:
    return [part for message in messages for part in message["parts"] if part["type"] == "tool_call"]


def text_of(parts: list[Part]) -> str:
    return "".join([part["content"] for part in parts if part["type"] == "text"])


def text_part(content: str) -> Part:
    return {"type": "text", "content": content}


def tool_call_part(name: str, arguments: Json, id: str | None = None) -> Part:
    return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}


def reply_of(*parts: Part, finish_reason: str | None = None) -> Reply:
    """A reply with one choice."""
    calls_tool = any(part["type"] == "tool_call" for part in parts)
    reason = finish_reason or ("tool_call" if calls_tool else "stop")
    return Reply([{"role": "assistant", "parts": list(parts), "finish_reason": reason}])
