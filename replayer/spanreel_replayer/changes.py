"""What `override` asks for, and what that does to a prompt in the neutral model."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from spanreel_instrumentation.dialects.reading import rest
from spanreel_instrumentation.errors import SpanreelError, did_you_mean
from spanreel_instrumentation.model import Json, Message, Prompt, text_of, text_part

_PARAMETERS = ("temperature", "top_p", "max_tokens", "tool_choice", "response_format")
_FORMATS = ("text", "json", "json_object", "json_schema", "object")
_PLAIN_TEXT = {"type": "text"}


def _parsed(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and value.lstrip().startswith("{") else value


def _tool_choice(value: Any) -> Any:
    """Takes a mode, a tool's name, or OpenAI's or Anthropic's form of either."""
    if isinstance(value := _parsed(value), dict):
        named = value["function"] if isinstance(value.get("function"), dict) else value
        value = named.get("name") or value.get("type")
    if not value or not isinstance(value, str):
        raise ValueError('expected "auto", "none", "required" or the name of a tool')
    value = "required" if value == "any" else value
    return value if value in ("auto", "none", "required") else {"name": value}


def _response_format(value: Any) -> Any:
    """Takes "json", "text", a JSON Schema, or the neutral or OpenAI form."""
    value = _parsed(value)
    value = {"type": value} if isinstance(value, str) else value
    if not isinstance(value, dict) or value.get("type") not in _FORMATS:
        raise ValueError('expected "json", "text" or a JSON Schema of an object')
    if value["type"] == "object":
        return {"type": "json", "name": "response", "schema": value}
    return _PLAIN_TEXT if value["type"] == "text" else {**value.get("json_schema", value), "type": "json"}


class Changes(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: str | None = None
    system: str | None = Field(None, validation_alias=AliasChoices("system", "system_prompt"))
    user_message: str | None = Field(None, min_length=1)
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    max_tokens: int | None = Field(
        None, gt=0, validation_alias=AliasChoices("max_tokens", "max_output_tokens")
    )
    tool_choice: Annotated[Json, BeforeValidator(_tool_choice)] = None
    response_format: Annotated[Json, BeforeValidator(_response_format)] = None
    tool_descriptions: Annotated[dict[str, str], BeforeValidator(_parsed)] = {}
    tool_schemas: Annotated[dict[str, dict[str, Json]], BeforeValidator(_parsed)] = {}
    provider: str | None = None
    base_url: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Changes":
        try:
            return cls.model_validate({name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] != "extra_forbidden":
            raise SpanreelError(f"Bad {name} in override: {problem['msg'].removeprefix('Value error, ')}.")
        hint = did_you_mean(name, cls.model_fields) or f" It takes {', '.join(cls.model_fields)}."
        raise SpanreelError(f"override has no {name!r}.{hint}")


class Edit:
    """The changes to one request. It takes the whole prompt, or its pieces in order."""

    def __init__(self, changes: Changes, prompt: Prompt, question: tuple[str, int] | None) -> None:
        """`question` is the user message to replace: its text, and how many equal ones come before it."""
        self.changes = changes
        self._question = question[0] if question else None
        self._equals_before = question[1] if question else 0
        # Where it stands matters: OpenAI's JSON mode looks for its word among the messages alone.
        opening = prompt.messages[0] if prompt.messages and not prompt.system else {}
        self._is_a_message = opening.get("role") == "system" and bool(text_of(opening["parts"]))
        self._unplaced_system = changes.system if self._is_a_message else None

    def whole(self, prompt: Prompt) -> Prompt:
        changes, prompt = self.changes, self.piece(prompt)
        given = {name: value for name in _PARAMETERS if (value := getattr(changes, name)) is not None}
        if not prompt.tools:  # providers refuse a choice among none
            given.pop("tool_choice", None)
        prompt.parameters = {
            name: value for name, value in (prompt.parameters | given).items() if value != _PLAIN_TEXT
        }
        prompt.model = changes.model or prompt.model
        if changes.system is not None and not self._is_a_message:
            # Without its cache breakpoint, the new prompt would seem dearer and slower than it is.
            marks = [{"cache_control": mark} for part in prompt.system if (mark := part.get("cache_control"))]
            text = text_part(changes.system) | next(iter(marks), {})
            prompt.system = [text] if changes.system else []
        return prompt

    def piece(self, prompt: Prompt) -> Prompt:
        """Changes only the messages and tools that are there."""
        messages = list(filter(None, map(self._message, prompt.messages)))
        return replace(prompt, messages=messages, tools=list(map(self._tool, prompt.tools)))

    def _message(self, message: Message) -> Message | None:
        if message["role"] == "system" and self.changes.system is not None:
            text, self._unplaced_system = self._unplaced_system, None
            return _reworded(rest(message, "name"), text)
        if message["role"] != "user" or text_of(message["parts"]) != self._question:
            return message
        self._equals_before -= 1
        return _reworded(message, self.changes.user_message) if self._equals_before == -1 else message

    def _tool(self, tool: dict[str, Json]) -> dict[str, Json]:
        edits: dict[str, dict[str, Json]] = {
            "description": self.changes.tool_descriptions,
            "parameters": self.changes.tool_schemas,
        }
        return tool | {field: new[tool["name"]] for field, new in edits.items() if tool["name"] in new}


def _reworded(message: Message, text: str | None) -> Message | None:
    """With `text` where its last was, or with none. Other parts stay, such as the tools that it adds."""
    last = [part for part in message["parts"] if text and part["type"] == "text"][-1:]
    parts = [
        part | {"content": text} if part["type"] == "text" else part
        for part in message["parts"]
        if part["type"] != "text" or (last and part is last[0])
    ]
    return message | {"parts": parts} if parts else None


def latest_question(prompt: Prompt) -> tuple[str, int] | None:
    said = [text for each in prompt.messages if each["role"] == "user" and (text := text_of(each["parts"]))]
    return (said[-1], said.count(said[-1]) - 1) if said else None
