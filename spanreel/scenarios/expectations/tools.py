"""Expectations of tool calls."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from spanreel.jsontext import parsed
from spanreel.scenarios.expectations.base import LABEL, VALUES, Base, Bounded, Helpers
from spanreel.scenarios.fields import MostlyOne, Text, Texts, spelled
from spanreel.scenarios.runs import Turn, as_text
from spanreel.scenarios.tool_calls import ToolCall
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.values import plain
from spanreel_instrumentation.wording import plural

_TOOL = "tool tool_name name function"
_ARGS = "args arguments expected_args args_contain params parameters"
_KEYS = "key arg argument arg_name field param"
JsonType = Literal["string", "number", "boolean", "null", "array", "object"]


def _as_stored(arguments: dict[str, Json]) -> Json:
    """`expect` may be given a date or a decimal."""
    try:
        as_text(arguments)
    except TypeError:
        return plain(arguments)
    return arguments


_Arguments = Annotated[dict[str, Json], AfterValidator(_as_stored)]


class AboutTool(Base):
    description: str | None = spelled(LABEL, None)

    def calls(self, turn: Turn) -> list[ToolCall]:
        tools = self.tools
        return [call for call in turn.calls if not tools or call.name in tools]

    @property
    def typed_arguments(self) -> list[str]:
        """Those for which it matters whether they are a number or a text."""
        return []


class ToolCalled(AboutTool):
    type: Literal["tool_called"]
    tool: MostlyOne = spelled(f"{_TOOL} tools value", min_length=1)
    args: _Arguments = spelled(_ARGS, {})
    exact: bool = False
    """Texts and lists in `args` have to be equal, and not just contained."""
    position: int | None = Field(None, ge=1)
    """Which of the turn's calls of the agent's own tools it has to be, from 1."""
    main_field = "tool"

    def details(self) -> str:
        position = f" as call {self.position}" if self.position else ""
        return ", ".join(self.tool) + position + (f" with {as_text(self.args)}" if self.args else "")

    @property
    def typed_arguments(self) -> list[str]:
        return list(self.args) if self.exact else []

    def problem(self, turn: Turn, helpers: Helpers) -> str | None:
        calls = turn.own_calls[self.position - 1 : self.position] if self.position else turn.calls
        fitting = (call for call in calls if not self.args or _holds(call.arguments, self.args, self.exact))
        return None if {call.name for call in fitting}.issuperset(self.tool) else _called(turn.calls)


class ToolNotCalled(AboutTool):
    type: Literal["tool_not_called"]
    tool: MostlyOne = spelled(f"{_TOOL} tools value", [])
    """By default, any tool."""
    main_field = "tool"

    def details(self) -> str:
        return ", ".join(self.tool)

    def problem(self, turn: Turn, helpers: Helpers) -> str | None:
        return _called(calls) if (calls := self.calls(turn)) else None


class ToolArgsContain(AboutTool):
    type: Literal["tool_args_contain"]
    tool: Text | None = spelled(_TOOL, None)
    args: _Arguments | Texts = spelled(f"{_ARGS} {VALUES}", {})
    """Values by name, or texts to find anywhere in the arguments."""
    key: str | None = spelled(_KEYS, None)
    """The one argument that `value` is for. Alone, it only has to be there."""
    types: dict[str, JsonType] = Field({})
    exact: bool = False
    """Texts and lists have to be equal, and not just contained."""
    every: bool = False
    """Every call of the tool has to fit, and there may be none."""
    main_field = "args"

    @classmethod
    def reshape(cls, fields: dict[str, Any]) -> dict[str, Any]:
        given = {name for name, value in fields.items() if value is not None}
        keys = given & set(_KEYS.split())
        values = given & set(VALUES.split()) or fields.keys() & set(VALUES.split())
        if len(keys) == len(values) == 1 and given.isdisjoint(_ARGS.split()):
            key, value = fields.pop(keys.pop()), fields.pop(values.pop())
            fields["args"] = {str(key): value}
        return fields

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not (self.args or self.key or self.types):
            raise ValueError("give args, key or types")
        return self

    def details(self) -> str:
        types = [f"{name}: {kind}" for name, kind in self.types.items()]
        return " ".join(filter(None, [self.tool, self.key, as_text(self.args) if self.args else "", *types]))

    @property
    def typed_arguments(self) -> list[str]:
        return [*self.types, *(self.args if self.exact and isinstance(self.args, dict) else ())]

    def problem(self, turn: Turn, helpers: Helpers) -> str | None:
        fits = [self._fits(call.arguments) for call in self.calls(turn)]
        if all(fits) if self.every else any(fits):
            return None
        return f"{plural(fits.count(False), 'call')} had other arguments" if fits else _called(turn.calls)

    def _fits(self, arguments: Json) -> bool:
        named = arguments if isinstance(arguments, dict) else {}
        if isinstance(self.args, dict):
            has_values = not self.args or _holds(arguments, self.args, self.exact)
        else:
            texts = list(_texts_in(arguments))
            whole = "\n".join([as_text(arguments), *texts]).casefold()
            has_values = all(text in texts if self.exact else text.casefold() in whole for text in self.args)
        has_types = all(name in named and json_type(named[name]) == kind for name, kind in self.types.items())
        return has_values and has_types and (self.key is None or self.key in named)


class ToolCallCount(AboutTool, Bounded):
    type: Literal["tool_call_count"]
    tool: Text | None = spelled(_TOOL, None)
    """By default, all of the agent's own tools."""
    main_field = "exactly"

    def details(self) -> str:
        return f"{self.tool or ''} {self.bounds()}".strip()

    def problem(self, turn: Turn, helpers: Helpers) -> str | None:
        count = len(self.calls(turn) if self.tool else turn.own_calls)
        return None if self.admits(count) else f"it made {plural(count, 'call')}"


class ToolOrder(AboutTool):
    """Whenever one of these tools is called, those listed before it have been."""

    type: Literal["tool_order"]
    tool: Texts = spelled("tool tools order values", min_length=2)
    main_field = "tool"

    def details(self) -> str:
        return " before ".join(self.tool)

    def problem(self, turn: Turn, helpers: Helpers) -> str | None:
        firsts = list(dict.fromkeys(call.name for call in self.calls(turn)))
        return None if firsts == self.tool[: len(firsts)] else _called(turn.calls)


class NoToolErrors(AboutTool):
    type: Literal["no_tool_errors"]
    tool: Text | None = spelled(_TOOL, None)
    value: Literal[True] = True
    main_field = "value"

    def problem(self, turn: Turn, helpers: Helpers) -> str | None:
        failed = dict.fromkeys(call.name for call in self.calls(turn) if call.failed)
        return f"{', '.join(failed)} failed" if failed else None


def json_type(value: Json) -> JsonType:
    names: dict[type, JsonType] = {str: "string", bool: "boolean", list: "array", dict: "object"}
    return "null" if value is None else names.get(type(value), "number")


def _texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    else:
        yield as_text(value)


def _holds(actual: Json, wanted: Json, exact: bool) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            name in actual and _holds(actual[name], value, exact) for name, value in wanted.items()
        )
    if isinstance(wanted, list):
        if not isinstance(actual, list):
            return False
        if exact or not wanted:
            return len(actual) == len(wanted) and all(map(_holds, actual, wanted, repeat(exact)))
        return all(any(_holds(item, value, exact) for item in actual) for value in wanted)
    if isinstance(wanted, str) and isinstance(actual, str) and not (exact or wanted.isdigit() or not wanted):
        return wanted.casefold() in actual.casefold()
    if json_type(actual) == json_type(wanted):
        return bool(actual == wanted)
    if exact:
        return False
    actual_value, wanted_value = parsed(actual), parsed(wanted)  # models often quote numbers
    if json_type(actual_value) == json_type(wanted_value) == "number":
        return bool(actual_value == wanted_value)
    return as_text(actual) == as_text(wanted)


def _called(calls: Iterable[ToolCall]) -> str:
    return f"it called {', '.join(call.name for call in calls) or 'no tool'}"
