"""Faults to inject into a session, as `faults=[spanreel.faults.rate_limit(step=1)]`.

All arguments are keywords. Each fault also takes the keywords of `Aim`. Without any, it hits the first call
that it can apply to. It fires once unless `times` is given; jitter, and a fault with a probability, have no
limit.
"""

import ast
import inspect
import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypedDict, Unpack

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from spanreel_instrumentation.errors import SpanreelError, did_you_mean
from spanreel_replayer.fault_exceptions import Named, Raisable, parse_exception, portable, rebuilt

__all__ = [
    "context_length_exceeded",
    "custom_exception",
    "cut_stream",
    "hallucinated_tool",
    "latency_jitter",
    "malformed_json",
    "rate_limit",
    "safety_refusal",
    "server_error",
    "timeout",
    "tool_error",
]

_STRICT = ConfigDict(strict=True, arbitrary_types_allowed=True)
_RULES: dict[str, Any] = {
    **dict.fromkeys(("retry_after", "delay", "min_ms", "max_ms"), Annotated[float, Field(ge=0, lt=1e9)]),
    **dict.fromkeys(("step", "after_chunks"), NonNegativeInt),
    **dict.fromkeys(("times", "max_context"), PositiveInt),
    **dict.fromkeys(("tool", "model", "name", "message"), str),
    "seed": int,
    "probability": Annotated[float, Field(gt=0, le=1)],
    "status": Annotated[int, Field(ge=400, le=599)],
    "kind": Literal["truncated", "invalid"],
    "where": Literal["body", "tool_arguments"],
    "arguments": dict,
    "exception": Raisable | list | Named,
}


class Aim(TypedDict, total=False):
    step: int
    tool: str
    model: str
    probability: float
    seed: int
    times: int


@dataclass(frozen=True)
class Fault:
    kind: str
    arguments: dict[str, Any] = field(default_factory=dict)
    aim: Aim = field(default_factory=Aim)

    def __post_init__(self) -> None:
        for name, value in {**self.arguments, **self.aim}.items():
            if name in self.aim and name not in Aim.__annotations__:
                names = [*Aim.__annotations__, *self.arguments]
                raise SpanreelError(f"{self.kind} has no argument {name!r}.{did_you_mean(name, names)}")
            try:
                TypeAdapter(_RULES[name], config=_STRICT).validate_python(value)
            except ValidationError as error:
                raise SpanreelError(
                    f"Bad {name} {value!r} for {self.kind}: {error.errors()[0]['msg']}."
                ) from None
        if isinstance(self.arguments.get("exception"), type):
            self.exception()

    @property
    def times(self) -> float:
        is_endless = "probability" in self.aim or self.kind == "latency_jitter"
        return self.aim.get("times", math.inf if is_endless else 1)

    def exception(self) -> BaseException:
        given: Raisable | Named | list[Any] = self.arguments["exception"]
        if isinstance(given, list):
            return rebuilt(*given)
        given = given.load() if isinstance(given, Named) else given
        try:
            return given if isinstance(given, BaseException) else given(f"An injected {self.kind}.")
        except TypeError:
            raise SpanreelError(
                f"{self.kind} can't make a {_spelled(given)} from a message alone. Give it an instance."
            ) from None

    def portable(self) -> dict[str, Any]:
        """As JSON, for a child process."""
        table = {"type": self.kind, **self.arguments, **self.aim}
        if "exception" in table:
            table["exception"] = portable(self.exception())
        return table

    def __str__(self) -> str:
        given = {**self.arguments, **self.aim}
        return f"{self.kind}({', '.join(f'{name}={_spelled(value)}' for name, value in given.items())})"


def rate_limit(*, retry_after: float = 1, **aim: Unpack[Aim]) -> Fault:
    return Fault("rate_limit", {"retry_after": retry_after}, aim)


def timeout(*, delay: float = 0, **aim: Unpack[Aim]) -> Fault:
    """Waits `delay` seconds first."""
    return Fault("timeout", {"delay": delay}, aim)


def server_error(*, status: int = 500, **aim: Unpack[Aim]) -> Fault:
    return Fault("server_error", {"status": status}, aim)


def context_length_exceeded(*, max_context: int = 8192, **aim: Unpack[Aim]) -> Fault:
    return Fault("context_length_exceeded", {"max_context": max_context}, aim)


def malformed_json(
    *,
    kind: Literal["truncated", "invalid"] = "truncated",
    where: Literal["body", "tool_arguments"] = "body",
    **aim: Unpack[Aim],
) -> Fault:
    return Fault("malformed_json", {"kind": kind, "where": where}, aim)


def hallucinated_tool(
    *, name: str = "no_such_tool", arguments: dict[str, Any] | None = None, **aim: Unpack[Aim]
) -> Fault:
    return Fault("hallucinated_tool", {"name": name, "arguments": arguments or {}}, aim)


def safety_refusal(*, message: str = "I can't help with that.", **aim: Unpack[Aim]) -> Fault:
    return Fault("safety_refusal", {"message": message}, aim)


def latency_jitter(*, min_ms: float = 0, max_ms: float = 100, **aim: Unpack[Aim]) -> Fault:
    fault = Fault("latency_jitter", {"min_ms": min_ms, "max_ms": max_ms}, aim)
    if min_ms > max_ms:
        raise SpanreelError(f"latency_jitter has min_ms {min_ms} above max_ms {max_ms}.")
    return fault


def custom_exception(*, exception: Raisable = RuntimeError, **aim: Unpack[Aim]) -> Fault:
    return Fault("custom_exception", {"exception": exception}, aim)


def cut_stream(*, after_chunks: int = 1, **aim: Unpack[Aim]) -> Fault:
    return Fault("cut_stream", {"after_chunks": after_chunks}, aim)


def tool_error(*, exception: Raisable = RuntimeError, **aim: Unpack[Aim]) -> Fault:
    return Fault("tool_error", {"exception": exception}, aim)


def parse_fault(given: Fault | str | dict[str, Any]) -> Fault:
    """Reads `rate_limit(step=1)` or `{type = "rate_limit", step = 1}`. Nothing in the text is evaluated."""
    if isinstance(given, Fault):
        return given
    try:
        if isinstance(given, dict):
            keywords = dict(given)
            kind = keywords.pop("type")
            if isinstance(keywords.get("exception"), str):
                keywords["exception"] = parse_exception(ast.parse(keywords["exception"], mode="eval").body)
        else:
            call: Any = ast.parse(given.strip() + "()" * ("(" not in given), mode="eval").body
            if call.args or not all(word.arg for word in call.keywords):
                raise ValueError
            kind = call.func.id
            keywords = {
                word.arg: (parse_exception if word.arg == "exception" else ast.literal_eval)(word.value)
                for word in call.keywords
            }
    except (SyntaxError, ValueError, TypeError, KeyError, AttributeError):
        raise SpanreelError(
            f"{given!r} is not a fault. Write it like rate_limit(step=1, retry_after=5)."
        ) from None
    if kind not in __all__:
        raise SpanreelError(f"There is no fault {kind!r}.{did_you_mean(str(kind), __all__)}")
    fault: Fault = globals()[kind](**keywords)
    return fault


def _spelled(value: Any) -> str:
    kind = type(value) if isinstance(value, BaseException) else value
    if not inspect.isclass(kind):
        return repr(value)
    name = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
    return name if kind is value else f"{name}({', '.join(map(repr, value.args))})"
