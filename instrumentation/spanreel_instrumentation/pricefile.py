"""A user's TOML file of prices."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from spanreel_instrumentation.dates import parse_time, to_ns
from spanreel_instrumentation.errors import SpanreelError, did_you_mean
from spanreel_instrumentation.inputs import parse_toml, read_small
from spanreel_instrumentation.providers import STANDARD_TIER, provider_named, tier_named
from spanreel_instrumentation.rates import Rates, Rule


def _since_ns(value: object) -> int:
    try:
        return max(0, to_ns(parse_time(value if isinstance(value, date) else str(value))))
    except SpanreelError as error:
        raise ValueError(str(error).rstrip(".")) from None


def _provider(name: str) -> str:
    with suppress(SpanreelError):
        return provider_named(name).name
    return name.lower()


Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_CONDITIONS = {"model", "provider", "service_tier", "since", "above_tokens"}


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    model: Annotated[str, AfterValidator(str.lower)]
    provider: Annotated[str, AfterValidator(_provider)] | None = None
    service_tier: Annotated[str, AfterValidator(tier_named)] | None = None
    since: Annotated[int, BeforeValidator(_since_ns), Field(lt=2**63)] = 0
    above_tokens: Annotated[int, Field(ge=0, lt=2**62)] = -1
    input: Price
    output: Price
    cache_read: Price | None = None
    cache_write: Price | None = None
    reasoning: Price | None = None
    request: Price | None = None
    cache_write_1h: Price | None = None
    web_search: Price | None = None
    audio_input: Price | None = None
    audio_output: Price | None = None
    audio_cache_read: Price | None = None
    image_input: Price | None = None
    image_output: Price | None = None
    image_cache_read: Price | None = None

    def rule(self) -> Rule:
        given = self.model_dump(exclude=_CONDITIONS, exclude_none=True)
        return Rule(Rates.of(given), self.since, self.above_tokens + 1)


class PriceFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    price: list[Entry] = []

    def rules(self, provider: str | None, models: Sequence[str], tier: str | None) -> list[Rule]:
        """From the least to the most particular."""
        matching = [
            entry
            for entry in self.price
            if entry.provider in (None, provider and _provider(provider))
            and entry.service_tier in (None, tier or STANDARD_TIER)
            and any(fnmatchcase(model.lower(), entry.model.replace("[", "[[]")) for model in models)
        ]
        matching.sort(
            key=lambda e: (
                bool(e.service_tier),
                "*" not in e.model,
                len(e.model),
                bool(e.provider),
                e.since,
                e.above_tokens,
            )
        )
        return [entry.rule() for entry in matching]


def read_price_file(path: Path) -> PriceFile:
    try:
        return _parse(read_small(path, "a price file"))
    except OSError as error:
        raise SpanreelError(f"Can't read the prices in {path}: {error.strerror}.") from None
    except ValidationError as error:
        raise SpanreelError(f"Bad prices in {path}: {_problem(error)}") from None
    except ValueError as error:
        raise SpanreelError(f"Can't read the prices in {path} as TOML: {error}") from None


@lru_cache(maxsize=8)
def _parse(data: bytes) -> PriceFile:
    return PriceFile.model_validate(parse_toml(data))


def _problem(error: ValidationError) -> str:
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    match first["loc"]:
        case ("price", int(index), str(name), *_) if first["type"] == "extra_forbidden":
            hint = did_you_mean(name, Entry.model_fields)
            return f"[[price]] number {index + 1} has the unknown key {name!r}.{hint}"
        case ("price", int(index), str(name), *_):
            return f"[[price]] number {index + 1}, {name}: {first['msg'].removeprefix('Value error, ')}."
    return f"found {first['loc'][0]!r}, but expected [[price]] tables, each with model, input and output."
