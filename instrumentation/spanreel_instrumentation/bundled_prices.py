"""The prices that come with genai-prices, as rules."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple
from datetime import UTC, date, datetime, time
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from spanreel_instrumentation.dates import parse_time, to_ns
from spanreel_instrumentation.providers import PROVIDERS
from spanreel_instrumentation.rates import DAY_SECONDS, Rates, Rule

if TYPE_CHECKING:
    from genai_prices.types import ConditionalPrice, ModelInfo

_CACHE_LAYOUT = 4
_GATEWAY_SDKS = (None, "openai", "anthropic")  # whose clients are pointed at any vendor's models
# Names that other tools' spans have, for a vendor and not for one of its APIs.
_PRICED_AS: dict[str | None, str] = {
    "gcp.gen_ai": "google",
    "azure.ai.inference": "azure",
    "azure_ai": "azure",
}
_BUNDLED_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "reasoning": "output_reasoning_mtok",
    "request": "requests_kcount",
    "audio_input": "input_audio_mtok",
    "audio_output": "output_audio_mtok",
    "audio_cache_read": "cache_audio_read_mtok",
    "image_input": "input_image_mtok",
    "image_output": "output_image_mtok",
    "image_cache_read": "cache_image_read_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "web_search": "web_searches_kcount",
}


@lru_cache(maxsize=4096)
def bundled_rules(provider: str | None, model: str, service_tier: str | None = None) -> tuple[Rule, ...]:
    """Kept on disk, because genai-prices takes seconds to load."""
    if provider == "huggingface" and ":" in model:  # a router, which bills what the named host asks
        model, host = model.rsplit(":", 1)
        provider = f"huggingface_{'fireworks-ai' if host == 'fireworks' else host}"
    price_id = PROVIDERS[provider].price_id if provider in PROVIDERS else _PRICED_AS.get(provider, provider)
    # A name with a tag, such as deepseek-r1:7b, is a local copy that its vendor doesn't bill.
    any_vendor = provider in _GATEWAY_SDKS and ":" not in model
    places = [price_id] * bool(price_id) + ["litellm"] * any_vendor  # "litellm" goes by the model's name
    if not places:
        return ()
    key = hashlib.sha256(json.dumps([places, model, service_tier]).encode()).hexdigest()[:32]
    with suppress(OSError, ValueError, TypeError):
        entries = json.loads((_cache_folder() / key).read_bytes())
        return tuple(Rule(Rates(*rates), *conditions) for rates, *conditions in entries)
    found = next(filter(None, (_find_model(place, model) for place in places)), None)
    rules = tuple(_rules_of(found, service_tier)) if found else ()
    with suppress(OSError):  # a torn entry doesn't parse, and is written again
        _cache_folder().mkdir(parents=True, exist_ok=True)
        (_cache_folder() / key).write_text(json.dumps(list(map(astuple, rules))))
    return rules


@cache
def _cache_folder() -> Path:
    from importlib.metadata import version

    root = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    root = root or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's raises where there is no home)
    return Path(root, "spanreel", f"prices-{version('genai-prices')}-{_CACHE_LAYOUT}")


def _find_model(price_id: str | None, model: str) -> "ModelInfo | None":
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    with suppress(LookupError):
        return DataSnapshot(providers, from_auto_update=False).find_provider_model(
            model, None, price_id, None
        )[1]
    return None


def _periods_of(model: "ModelInfo", service_tier: str | None) -> "list[ConditionalPrice]":
    from genai_prices.types import ConditionalPrice, StartDateConstraint

    periods = model.prices if isinstance(model.prices, list) else [ConditionalPrice(prices=model.prices)]
    context = dict.fromkeys(("service_tier", "speed", "processing"), service_tier or "")
    variants = service_tier and [
        each for each in model.price_variants or () if each.when.items() <= context.items()
    ]
    if not variants:
        return periods
    changes = [*(each.constraint for each in periods), *(each.constraint for each in variants)]
    days = {date.min, *(each.start_date for each in changes if isinstance(each, StartDateConstraint))}
    return [
        ConditionalPrice(
            StartDateConstraint(day), prices=model.get_prices(datetime.combine(day, time(), UTC), context)
        )
        for day in sorted(days)
    ]


def _rules_of(model: "ModelInfo", service_tier: str | None) -> Iterator[Rule]:
    from genai_prices.types import StartDateConstraint, TieredPrices, TimeOfDateConstraint

    periods = _periods_of(model, service_tier)
    for period in periods:
        when: dict[str, int] = {}
        match period.constraint if period is not periods[0] else None:
            case StartDateConstraint(start_date=start):
                when = {"since_ns": to_ns(parse_time(start))}
            case TimeOfDateConstraint(start_time=opens, end_time=closes):
                when = {"from_second": _second_of_day(opens), "until_second": _second_of_day(closes)}
        listed = {key: price for key, price in vars(period.prices).items() if price is not None}
        tiered = {
            name: price if isinstance(price := listed[key], TieredPrices) else TieredPrices(price, [])
            for name, key in _BUNDLED_RATES.items()
            if key in listed
        }
        if listed and tiered.keys() <= {"web_search"}:
            continue  # billed by the hour or the page, which spans don't count
        for least in sorted({0, *(tier.start + 1 for price in tiered.values() for tier in price.tiers)}):
            given = {
                name: float([price.base, *(tier.price for tier in price.tiers if least > tier.start)][-1])
                for name, price in tiered.items()
            }
            yield Rule(Rates.of(given), min_input_tokens=least, **when)


def _second_of_day(moment: time) -> int:
    return int(datetime.combine(date(2000, 1, 1), moment, moment.tzinfo or UTC).timestamp()) % DAY_SECONDS
