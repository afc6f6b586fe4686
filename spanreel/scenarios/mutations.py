"""Changed copies of a tool's result."""

import copy
import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

from spanreel.scenarios.expectations.tools import json_type
from spanreel.scenarios.model import RAISE
from spanreel.scenarios.runs import as_text
from spanreel_instrumentation.errors import SpanreelError, did_you_mean
from spanreel_instrumentation.model import Json

KINDS = ("null", "wrong_type", "empty", "missing_key", "extreme_number", "long_text", "error")
Place = tuple[str | int, ...]

_GONE = object()
_LIST_ITEMS = 2  # later items are mostly like the first
_LONG_TEXT_CHARACTERS = 5000
_EXTREMES = (10**18, -(10**18), 1e308, -1e308)
_ERRORS = ("The service is unavailable.", "The request timed out.", "Permission denied.")
_ORDINARY: dict[str, list[Json]] = {
    "string": ["ok", "example", "other"],
    "array": [["example"]],
    "object": [{"ok": True}],
    "null": [1, "ok"],
}
_FILLER = ("north", "paper", "window", "seven", "river", "quiet", "amber", "ledger")


@dataclass(frozen=True)
class Mutation:
    kind: str
    place: Place
    result: Json
    """The whole result, changed."""


class Editable:
    """A result to change. One that is JSON text is changed inside, and stays text."""

    def __init__(self, result: Json) -> None:
        self.value, self._is_text = result, False
        with suppress(ValueError):
            if isinstance(result, str) and isinstance(parsed := json.loads(result), dict | list):
                self.value, self._is_text = parsed, True

    def _pack(self, value: Json) -> Json:
        return json.dumps(value) if self._is_text else value

    def parts(self) -> list[tuple[Place, Json]]:
        """The whole, and then each value inside it."""
        return list(_parts(self.value, ()))

    def replaced(self, place: Place, new: Json) -> Json:
        if not place:
            return self._pack(new)
        whole = parent = copy.deepcopy(self.value)
        for key in place[:-1]:
            parent = parent[key]
        if new is _GONE:
            del parent[place[-1]]
        else:
            parent[place[-1]] = new
        return self._pack(whole)


def _parts(value: Json, place: Place) -> Iterator[tuple[Place, Json]]:
    yield place, value
    inner = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:_LIST_ITEMS])
        if isinstance(value, list)
        else ()
    )
    for key, item in inner:
        yield from _parts(item, (*place, key))


def kinds_named(words: Sequence[str]) -> Sequence[str]:
    """All of them, if none is named."""
    kinds = [word.replace("-", "_").replace(" ", "_") for word in words]
    if unknown := next((kind for kind in kinds if kind not in KINDS), None):
        hint = did_you_mean(unknown, KINDS) or f" There are: {', '.join(KINDS)}."
        raise SpanreelError(f"There is no mutation {unknown!r}.{hint}")
    return kinds or KINDS


def place_text(place: Place) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).lstrip(".")


def mutations_of(result: Json, chance: random.Random) -> Iterator[Mutation]:
    editable = Editable(result)
    parts = editable.parts()
    has_text = any(isinstance(value, str) for _, value in parts)
    for place, value in parts:
        kind = json_type(value)
        makers: dict[str, tuple[bool, Callable[[], Json]]] = {
            "null": (value is not None, lambda: None),
            "wrong_type": (True, lambda: _of_another_type(value, chance)),  # noqa: B023
            "empty": (bool(value) and kind in ("string", "array", "object"), type(value)),
            "missing_key": (bool(place) and isinstance(place[-1], str), lambda: _GONE),
            "extreme_number": (kind == "number", lambda: chance.choice(_EXTREMES)),
            "long_text": (kind == "string" if has_text else not place, lambda: _long_text(chance)),
        }
        for name, (applies, make) in makers.items():
            if applies:
                yield Mutation(name, place, editable.replaced(place, make()))
    yield Mutation("error", (), {RAISE: chance.choice(_ERRORS)})


def _of_another_type(value: Json, chance: random.Random) -> Json:
    if isinstance(value, str):
        return chance.choice([12345, True, [value]])
    return chance.choice(["unexpected", 12345] if isinstance(value, dict | list) else ["unexpected", "n/a"])


def _long_text(chance: random.Random) -> str:
    return " ".join(chance.choices(_FILLER, k=_LONG_TEXT_CHARACTERS // 5))[:_LONG_TEXT_CHARACTERS]


def other_values(value: Json) -> list[Json]:
    """Ordinary values of the same type. Several, so that one which is just as odd does not hide a cause."""
    if isinstance(value, bool):
        return [not value]
    if _is_quoted_number(value):
        return [str(other) for other in other_values(json.loads(value))]
    if isinstance(value, str) and (day := _day_in(value)):
        return [f"{day + timedelta(days)}{value[10:]}" for days in (1, -1, 30, -30)]
    if isinstance(value, int | float):
        others: list[Json] = [type(value)(n) for n in (7, abs(value) + 1, 42, abs(value) // 2 + 1)]
    else:
        others = _ORDINARY[json_type(value)]
    return [other for other in others if other != value]


def _day_in(text: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text[:10]) if re.match(r"[12]\d{3}-\d\d-\d\d(T|$)", text) else None
    return None


def _is_quoted_number(value: Json) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", value))


def with_numbers_unquoted(result: Json) -> Json:
    for place, value in Editable(result).parts():
        if _is_quoted_number(value):
            result = Editable(result).replaced(place, json.loads(value))
    return result


def reformatted(result: Json) -> Json:
    """The same facts in another form: structured values as lines of text, and a plain value as an object."""
    editable = Editable(result)
    if isinstance(editable.value, dict):
        return "\n".join(f"{key}: {as_text(item)}" for key, item in editable.value.items())
    if isinstance(editable.value, list):
        return "\n".join(f"- {as_text(item)}" for item in editable.value)
    return {"result": result}
