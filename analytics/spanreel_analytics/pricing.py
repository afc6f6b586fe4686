"""The parts of the views that depend on prices, written as portable SQL."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import Any

from spanreel_analytics.rows import Model, Rows, sql_file
from spanreel_exporter.schema import quote
from spanreel_instrumentation.attributes import RARE_COUNTS
from spanreel_instrumentation.prices import DAY_SECONDS, Call, PriceBook, Rule, rates_at

_ENDLESS = 2**63 - 1
_MODEL_COLUMNS = dict.fromkeys(("provider", "request_model", "response_model", "service_tier"), "VARCHAR")
_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_BOUNDS = ("since_ns", "until_ns", "from_second", "until_second", "from_tokens", "until_tokens")
_RATES = ("input", "output", "cache_read", "cache_write", "reasoning", "request")
PRICE_COLUMNS = {
    **_MODEL_COLUMNS,
    **dict.fromkeys(_BOUNDS, "BIGINT"),
    **{f"{rate}_price": "DOUBLE" for rate in _RATES},
    **{f"{kind}_extra": "DOUBLE" for kind in RARE_COUNTS},
}
ESTIMATE_COLUMNS = {**_MODEL_COLUMNS, **dict.fromkeys(_COUNTS, "BIGINT"), "cost_usd": "DOUBLE"}


def price_tables(
    query: Callable[[str], Rows], book: PriceBook, models: Sequence[Model], instead: Model | None = None
) -> dict[str, str]:
    """The query for each table that pricing reads. `instead` replaces a model, but not its tier."""
    in_standard = [(*model[:3], None) for model in models if model[3]]  # for the view `prices`
    rules = {model: book.rules(*(instead or model)[:3], model[3]) for model in (*models, *in_standard)}
    prices = [(*model, *row) for model in rules for row in _disjoint(rules[model])]
    edges: tuple[str, ...] = _COUNTS if book.estimator else ()
    edges += _edges([rule for each in rules.values() for rule in each])
    estimates = [_estimates(query, book, model, instead) for model in models if book.estimator]
    none = values_sql(ESTIMATE_COLUMNS, [])
    return {
        "tier_prices": values_sql(PRICE_COLUMNS, prices),
        "tier_estimates": "\nUNION ALL\n".join([none, *filter(None, estimates)]),
        "billed_usage": sql_file("views/billed_usage", price_edges="".join(f", {edge}" for edge in edges)),
    }


def priced_sql(usage: str = "billed_usage") -> str:
    return sql_file("views/priced_calls", usage=usage)


def _edges(rules: Sequence[Rule]) -> tuple[str, ...]:
    """Expressions that differ for two calls if a price changes between them."""
    edges = {
        "start_ns": {rule.since_ns for rule in rules},
        "input_tokens": {rule.min_input_tokens for rule in rules},
        "start_ns // 1000000000 % 86400": {
            second % DAY_SECONDS for rule in rules for second in (rule.from_second, rule.until_second)
        },
    }
    return tuple(f"{value} >= {edge}" for value, found in edges.items() for edge in sorted(found - {0}))


def _estimates(query: Callable[[str], Rows], book: PriceBook, model: Model, instead: Model | None) -> str:
    """The estimator's answer for each usage of one model. One text is far cheaper to parse than VALUES."""
    names = [f"CAST({_literal(name)} AS VARCHAR)" for name in model]
    is_model = " AND ".join(map("{} IS NOT DISTINCT FROM {}".format, _MODEL_COLUMNS, names))
    counts = ", ".join(f"coalesce({name}, 0) AS {name}" for name in _COUNTS)
    usages = query(f"SELECT DISTINCT {counts} FROM llm_usage WHERE input_tokens IS NOT NULL AND {is_model}")
    (provider, asked, served, _), tier = instead or model, model[3]
    lines = ";".join(
        " ".join(map(repr, (*usage, cost)))
        for usage in usages
        if (cost := book.estimate(Call(provider, asked, served, *usage, service_tier=tier))) is not None
    )
    kinds = ["BIGINT"] * len(_COUNTS) + ["DOUBLE"]
    numbers = [f"CAST(split_part(line, ' ', {place}) AS {kind})" for place, kind in enumerate(kinds, start=1)]
    rows = f"(SELECT unnest(string_split('{lines}', ';')) AS line) AS lines"
    return lines and f"SELECT {', '.join(names + numbers)} FROM {rows}"


def values_sql(columns: Mapping[str, str], rows: Sequence[Sequence[Any]]) -> str:
    typed = ", ".join(f"CAST({name} AS {kind}) AS {name}" for name, kind in columns.items())
    lines = ",\n    ".join(f"({', '.join(map(_literal, row))})" for row in rows or [[None] * len(columns)])
    listed = f"(VALUES\n    {lines}\n) AS listed ({', '.join(columns)})"
    return f"SELECT {typed}\nFROM {listed}{'' if rows else ' WHERE false'}"


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return " || chr(0) || ".join(map(quote, value.split("\0")))
    if isinstance(value, float):  # with an exponent, or it would be read as a decimal
        return repr(value) if "e" in repr(value) else f"{value!r}e0"
    return "NULL" if value is None else str(value)


def _disjoint(rules: Sequence[Rule]) -> Iterator[tuple[float, ...]]:
    """Cuts time, the day and the input size wherever a rule starts or ends, and prices each cell."""
    periods = sorted({0, _ENDLESS, *(rule.since_ns for rule in rules)})
    hours = sorted(
        {0, DAY_SECONDS, *(edge for rule in rules for edge in (rule.from_second, rule.until_second))}
    )
    sizes = sorted({0, _ENDLESS, *(rule.min_input_tokens for rule in rules)})
    for period, hour, size in product(pairwise(periods), pairwise(hours), pairwise(sizes)):
        if rates := rates_at(rules, period[0], hour[0], size[0]):
            usual = (getattr(rates, name) for name in _RATES)
            yield (*period, *hour, *size, *usual, *(rates.extras[kind] for kind in RARE_COUNTS))
