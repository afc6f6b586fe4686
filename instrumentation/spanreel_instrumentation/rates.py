"""Unit prices, the calls that they apply to, and the sum for one call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

DAY_SECONDS = 86400


@dataclass(frozen=True, slots=True)
class Call:
    """What an estimator is asked to price. Input includes cached tokens, and output includes reasoning."""

    provider: str | None
    request_model: str | None
    response_model: str | None
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    service_tier: str | None = field(default=None, kw_only=True)
    """None for the standard one."""

    @property
    def model(self) -> str | None:
        return self.response_model or self.request_model


@dataclass(frozen=True, slots=True)
class Rates:
    """USD for a million tokens. `request` is for a thousand calls."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    reasoning: float
    request: float
    extras: dict[str, float]
    """USD for one of each rare count, on top of the above."""

    @classmethod
    def of(cls, given: Mapping[str, float]) -> "Rates":
        """A kind of token with no price of its own costs what other input or output costs."""
        input, output = given.get("input", 0.0), given.get("output", 0.0)
        read, write = given.get("cache_read", input), given.get("cache_write", input)

        def above(kind: str, usual: float) -> float:
            return (given.get(kind, usual) - usual) / 1e6

        extras = {"cache_write_1h": above("cache_write_1h", write)}
        extras["web_search"] = given.get("web_search", 0.0) / 1e3
        for kind, price in (("input", input), ("cached", read), ("output", output)):
            extras[f"unbilled_{kind}"] = -price / 1e6
        for medium in ("audio", "image"):
            extras[f"{medium}_input"] = fresh = above(f"{medium}_input", input)
            extras[f"{medium}_output"] = above(f"{medium}_output", output)
            # Cached tokens are also in the medium's input, and don't pay its price.
            extras[f"{medium}_cache_read"] = above(f"{medium}_cache_read", read) - fresh
        return cls(
            input, output, read, write, given.get("reasoning", output), given.get("request", 0.0), extras
        )

    def cost(self, call: Call, rare: Mapping[str, int]) -> float:
        """The same sum as in priced_calls.sql."""
        extras = sum(count * self.extras[kind] for kind, count in rare.items())
        return (
            max(call.input_tokens - call.cache_read_tokens - call.cache_write_tokens, 0) * self.input
            + call.cache_read_tokens * self.cache_read
            + call.cache_write_tokens * self.cache_write
            + max(call.output_tokens - call.reasoning_tokens, 0) * self.output
            + call.reasoning_tokens * self.reasoning
        ) / 1e6 + (self.request / 1e3 + extras)


@dataclass(frozen=True, slots=True)
class Rule:
    """Rates, and the calls that they are for. Of several rules that apply, the last one wins."""

    rates: Rates
    since_ns: int = 0
    min_input_tokens: int = 0
    from_second: int = 0  # of the day in UTC; the range may cross midnight
    until_second: int = DAY_SECONDS

    def applies(self, at_ns: int, second: int, input_tokens: int) -> bool:
        started, ended = second >= self.from_second, second >= self.until_second
        in_hours = started or not ended if self.until_second < self.from_second else started and not ended
        return in_hours and at_ns >= self.since_ns and input_tokens >= self.min_input_tokens


def rates_at(rules: Sequence[Rule], at_ns: int, second: int, input_tokens: int) -> Rates | None:
    return next((rule.rates for rule in reversed(rules) if rule.applies(at_ns, second, input_tokens)), None)
