"""What all expectations share. Each kind's `problem` says what went wrong, or gives None."""

from collections.abc import Collection, Iterator
from typing import Any, ClassVar, Protocol, Self

from pydantic import model_validator

from spanreel.scenarios.fields import Shape, listed, spelled
from spanreel.scenarios.runs import Turn
from spanreel_instrumentation.errors import misspelling_of

LABEL = "description label message"
VALUES = "values value text texts substring substrings keywords contains expected"
_BOUND_WORDS = {
    "exactly": ("exactly", "exact", "equals", "eq", "=="),
    "at_least": ("at_least", "min", "gte", ">="),
    "at_most": ("at_most", "max", "lte", "<="),
}


class Helpers(Protocol):
    """What the two kinds that need more than the turn can ask for."""

    def first_row(self, query: str) -> tuple[Any, ...] | None: ...

    def verdict(self, expectation: Any, turn: Turn) -> tuple[bool, str]: ...


class Base(Shape):
    type: str
    description: str | None = spelled(f"{LABEL} name", None)
    """What reports call it."""
    main_field: ClassVar[str] = ""
    """What the short form, `kind: value`, sets."""

    def problem(self, turn: Turn, helpers: Helpers) -> str | None:
        raise NotImplementedError

    def details(self) -> str:
        return ""

    @property
    def expects(self) -> str:
        return self.description or f"{self.type} {self.details()}".strip()

    @property
    def tools(self) -> list[str]:
        """The tools that it names."""
        return [name for name in listed(getattr(self, "tool", None)) if name]

    def misspelled_tools(self, known: Collection[str]) -> Iterator[str]:
        """With a typo, `tool_not_called` would always pass."""
        for name in self.tools:
            if name not in known and (near := misspelling_of(name, known)):
                yield f"the agent has no tool {name!r}. Did you mean {near!r}?"


class Bounded(Shape):
    exactly: float | None = spelled("exactly count exact equals value expected times", None)
    at_least: float | None = spelled("at_least min minimum min_count min_calls gte", None)
    at_most: float | None = spelled("at_most max maximum max_count max_calls lte", None)
    operator: str | None = spelled("operator op comparison comparator mode", None)
    """Makes `count` a bound: exactly, at_least or at_most."""

    @model_validator(mode="after")
    def _settle_bounds(self) -> Self:
        if self.operator:
            word = self.operator.lower().replace(" ", "_").replace("-", "_")
            bound = next((name for name, words in _BOUND_WORDS.items() if word in words), None)
            if bound is None or self.exactly is None:
                raise ValueError("an operator is exactly, at_least or at_most, and goes with a count")
            count, self.exactly, self.operator = self.exactly, None, None
            setattr(self, bound, count)
        if not self.bounds():
            raise ValueError("give exactly, at_least or at_most")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("at_least is above at_most, so nothing can pass")
        return self

    def bounds(self) -> str:
        given = {name: value for name in _BOUND_WORDS if (value := getattr(self, name)) is not None}
        return ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in given.items())

    def admits(self, number: float) -> bool:
        return (
            self.exactly in (None, number)
            and (self.at_least is None or number >= self.at_least)
            and (self.at_most is None or number <= self.at_most)
        )
