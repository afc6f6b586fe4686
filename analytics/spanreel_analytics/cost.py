"""Where the money goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import Any

from spanreel_analytics.pricing import price_tables, priced_sql
from spanreel_analytics.rows import Engine, Model, Rows, sql_file
from spanreel_analytics.selection import ALL_TIME, Window, group_keys, grouped_rows, grouped_sql
from spanreel_analytics.units import money
from spanreel_exporter.schema import quote
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.prices import PriceBook
from spanreel_instrumentation.providers import CHARGE_IN_USD, provider_named
from spanreel_instrumentation.wording import plural

_SAME_IN_A_BATCH = ("model", "provider", "request_model")


@dataclass
class CostReport:
    rows: Rows
    """The columns in `by`, then those of reports/cost.sql, then `as_model_usd` if it was asked for."""
    total: dict[str, Any]
    unpriced_models: Rows
    unpriced_tiers: list[str]
    """Each model and service tier that has the standard tier's price, for want of its own."""


def cost_sql(by: Sequence[str] = ("model",), window: Window = ALL_TIME, other_prices: str = "") -> str:
    keys = [key for key in group_keys(by) if key not in _SAME_IN_A_BATCH]
    return grouped_sql(
        "cost",
        by,
        window,
        "cost_usd DESC NULLS LAST",
        "billed_usage",
        other_prices=other_prices,
        batch_keys="".join(f"{key}, " for key in keys),
        batch_positions="".join(f"{number + 1}, " for number in range(len(keys))),
        priced=indent(priced_sql("batches"), "    "),
    )


def cost_report(
    engine: Engine, by: Sequence[str] = ("model",), window: Window = ALL_TIME, as_model: str | None = None
) -> CostReport:
    """`as_model` is a model, or `provider/model`, at whose prices the same tokens are also counted."""
    rows = grouped_rows(engine, cost_sql(by, window), by)
    if as_model:
        other = engine.query(cost_sql(by, window, prices_of(engine, as_model)))
        costs = {row[: len(by)]: row[other.columns.index("cost_usd", len(by))] for row in other}
        rows = Rows([*rows.columns, "as_model_usd"], ((*row, costs[row[: len(by)]]) for row in rows))
    total = {name: rows.total(name) for name in rows.columns[len(by) :]}
    unpriced = Rows(("provider", "model", "calls"))
    if total["unpriced_calls"]:
        models = engine.query(cost_sql(("provider", "model"), window)).dicts()
        for row in sorted(models, key=lambda row: -row["unpriced_calls"]):
            if row["unpriced_calls"]:
                unpriced.append((row["provider"], row["model"], row["unpriced_calls"]))
    return CostReport(rows, total, unpriced, _unpriced_tiers(engine))


def _unpriced_tiers(engine: Engine) -> list[str]:
    book = engine.book
    found = (
        f"{served or asked} in {tier}"
        for provider, asked, served, tier in engine.models
        if tier and not book.estimator and (rules := book.rules(provider, asked, served, tier))
        if rules == book.rules(provider, asked, served)
    )
    return list(dict.fromkeys(found))


def higher_charges(engine: Engine, window: Window = ALL_TIME) -> list[str]:
    """A sentence for each provider whose replies say that it charged more than the report counts."""
    used = {model[0] for model in engine.models}
    providers = [name for name in CHARGE_IN_USD if name in used]
    if not providers:
        return []
    listed = ", ".join(map(quote, providers))
    sql = sql_file("reports/charges", priced=priced_sql(), providers=listed, window=window.sql)
    return [
        f"For {plural(calls, 'call')} that the total counts at {money(counted)}, "
        f"{provider} says that it charged {money(charged)}."
        for provider, calls, charged, counted in engine.query(sql)
    ]


def prices_of(engine: Engine, name: str) -> str:
    """For a WITH clause: tables that hide the usual ones, and price every call as the model `name`."""
    model = _model_named(name, engine.book, engine.models)
    tables = price_tables(engine.query, engine.book, engine.models, instead=model)
    return "".join(f"{table} AS (\n{sql}\n),\n" for table, sql in tables.items())


def _model_named(name: str, book: PriceBook, seen: Sequence[Model]) -> Model:
    prefix, _, rest = name.partition("/")
    try:
        candidates: list[Model] = [(provider_named(prefix).name, rest, None, None)]
    except SpanreelError:
        candidates = []
    candidates += [(None, name, None, None), *((model[0], name, None, None) for model in seen)]
    if priced := next((model for model in candidates if book.rules(*model)), None):
        return priced
    if book.estimator:
        return candidates[0]
    raise SpanreelError(
        f"No price is known for {name!r}. Write it as provider/model, or add it with --prices."
    )
