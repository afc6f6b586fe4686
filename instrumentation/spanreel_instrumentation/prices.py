"""What tokens cost: the user's prices first, then those bundled with genai-prices. Never the network."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.bundled_prices import bundled_rules
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.inputs import names_a_function
from spanreel_instrumentation.loading import load_function
from spanreel_instrumentation.rates import DAY_SECONDS, Call, Rule, rates_at

__all__ = ["DAY_SECONDS", "Call", "Estimator", "PriceBook", "Prices", "Rule", "cost_of", "rates_at"]

Estimator = Callable[[Call], float | None]
Prices = str | os.PathLike[str] | Estimator | None
"""The `prices` option: a TOML file, `module:function` or a function."""


class PriceBook:
    def __init__(self, prices: Prices = None) -> None:
        if isinstance(prices, str | os.PathLike) and names_a_function(prices):
            prices = load_function(os.fspath(prices))
        self.estimator = prices if callable(prices) else None
        self._file = None
        if isinstance(prices, str | os.PathLike):
            from spanreel_instrumentation.pricefile import read_price_file

            self._file = read_price_file(Path(prices).expanduser())

    def rules(
        self,
        provider: str | None,
        request_model: str | None,
        response_model: str | None,
        tier: str | None = None,
    ) -> list[Rule]:
        """The model that answered sets the price. If it has none, the model that was asked for does."""
        models = [model for model in (response_model, request_model) if model]
        vendors = {model.partition("/")[0] for model in models if "/" in model}
        if provider == "openrouter" and len(vendors) > 1:
            del models[1]  # it fell back to another vendor's model, perhaps from a free one
        own = self._file.rules(provider, models, tier) if self._file else []
        if any(rule.applies(0, 0, 0) for rule in own):
            return own
        if provider == "aws.bedrock":
            models.reverse()  # its reply leaves out the profile, and a global one costs less
        return [*next(filter(None, (bundled_rules(provider, model, tier) for model in models)), ()), *own]

    def estimate(self, call: Call) -> float | None:
        if self.estimator is None:
            return None
        try:
            cost = self.estimator(call)
            if cost is not None and not 0 <= float(cost) < math.inf:
                raise ValueError(f"it returned {cost!r}")
        except Exception as error:
            raise SpanreelError(f"The price estimator failed on {call.model!r}: {error!r}") from error
        return None if cost is None else float(cost)


def cost_of(attributes: Mapping[str, Any], at_ns: int, prices: Prices = None) -> float | None:
    """An LLM span's `cost_usd`: None if its usage or its price is unknown, and 0 for an injected fault."""
    if attributes.get(attr.FAULT) not in (None, "latency_jitter"):  # which only delays a real reply
        return 0.0
    if attributes.get(attr.INPUT_TOKENS) is None:
        return None
    names = (attr.PROVIDER, attr.REQUEST_MODEL, attr.RESPONSE_MODEL)
    counts = (
        *(attr.INPUT_TOKENS, attr.OUTPUT_TOKENS),
        *(attr.CACHE_READ_TOKENS, attr.CACHE_WRITE_TOKENS, attr.REASONING_TOKENS),
    )
    values: list[Any] = [*map(attributes.get, names), *(int(attributes.get(name) or 0) for name in counts)]
    call, book = Call(*values, service_tier=attributes.get(attr.TIER)), PriceBook(prices)
    if (estimate := book.estimate(call)) is not None:
        return estimate
    rules = book.rules(call.provider, call.request_model, call.response_model, call.service_tier)
    rates = rates_at(rules, at_ns, at_ns // 10**9 % DAY_SECONDS, call.input_tokens)
    rare = {kind: int(attributes.get(name) or 0) for kind, name in attr.RARE_COUNTS.items()}
    return rates.cost(call, rare) if rates else None
