"""Mocks and experiments on an agent whose tools return more than JSON."""

from collections import Counter, defaultdict, namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel, Field, RootModel

from spanreel.scenarios.shapes import as_returned_by, shaped_like
from spanreel_instrumentation.tools import Tool
from tests.scenarios.planted import step, tool, write

AGENT = """
import dataclasses, datetime, typing, pydantic, spanreel

class Site(pydantic.BaseModel):
    name: str
    opened: datetime.date

@dataclasses.dataclass(frozen=True)
class Stock:
    count: int
    note: str
    site: Site

STOCK = Stock(17, "fragile", Site(name="North", opened=datetime.date(2026, 1, 5)))

@spanreel.tool
def annotated() -> Stock | None:
    return STOCK

@spanreel.tool
def bare():
    return STOCK

@spanreel.tool
def rows() -> typing.Iterator[Stock]:
    yield STOCK

@spanreel.tool
def count():
    return {"count": 17}

@spanreel.tool
def outer():
    return count()

def told(stock):
    is_in_order = stock is not None and stock.site is not None and stock.site.opened is not None
    return f"{stock.count + 0} since {stock.site.opened.year}" if is_in_order else "17, I guess"

def use_annotated(message):
    return told(annotated())

def use_bare(message):
    return told(bare())

def use_rows(message):
    return told(next(iter(list(rows())), None))

def use_two(message):
    return f"{told(annotated())} and {count()['count'] + 0}"

def use_nested(message):
    outer()
    return str(count()["count"] + 0)
"""
MOCK = {"count": 17, "note": "new", "site": {"name": "South", "opened": "2025-03-01"}}


def own(function, *tools, expected="17"):
    Path("my_agent.py").write_text(AGENT)
    agent = {"entrypoint": f"my_agent:{function}", "model": None, "system_prompt": None, "tools": list(tools)}
    return write(agent=agent, steps=[step("How many?", {"response_contains": expected})])


def breaks(report):
    return {(case["tool"], case["call"], case["field"]) for case in report["cases"] if case["hits"]}


@pytest.mark.parametrize(
    ("function", "mocks", "broken"),
    [
        ("use_annotated", [], ("annotated", 1, "count")),
        ("use_annotated", [tool("annotated", MOCK)], ("annotated", 1, "count")),
        ("use_bare", [], ("bare", 1, "count")),
        ("use_rows", [], ("rows", 1, "[0].count")),
        ("use_rows", [tool("rows", [MOCK])], ("rows", 1, "[0].count")),
    ],
)
def test_fuzz_blames_only_the_field_that_the_agent_trips_over(scenario, function, mocks, broken):
    report = scenario("fuzz", own(function, *mocks), "--mutations", "null,missing_key", "--runs", 1).data
    assert len(report["cases"]) > 8
    assert breaks(report) == {broken}


def test_attribute_blames_no_value_for_its_type(scenario):
    assert scenario("run", own("use_bare")).code == 0
    causes = scenario("attribute", "--runs", 5).data["causes"]
    assert [cause for cause in causes if cause.startswith("tool_value")] == ["tool_value bare.count (step 1)"]


def test_a_mock_keeps_its_type_where_an_experiment_replays_it(scenario):
    path = own("use_two", tool("annotated", MOCK), expected="17 since 2025")
    cases = scenario("fuzz", path, "--mutations", "null", "--runs", 1).data["cases"]
    assert [case["control_hits"] for case in cases if case["tool"] == "count"] == [0, 0]


def test_a_change_reaches_a_tool_that_was_also_called_inside_a_replayed_one(scenario):
    report = scenario("fuzz", own("use_nested"), "--mutations", "missing_key", "--runs", 1).data
    assert breaks(report) == {("count", 2, "count")}


@pytest.mark.parametrize("mutation", ["null", "error"])
def test_a_break_of_a_tool_with_no_mock_shrinks_to_a_file_that_repeats_it(scenario, mutation):
    case = scenario("fuzz", own("use_annotated"), "--mutations", mutation).data["cases"][0]
    report = scenario("minrepro", case["example"]).data
    assert report["reproduced"]
    [run] = scenario("run", report["output"]).data["runs"]
    assert run["error"] == case["failure"]


def test_a_mock_can_raise(scenario):
    [run] = scenario("run", own("use_bare", tool("bare", {"$raise": "It is down."}))).data["runs"]
    assert run["error"] == "ToolError: It is down."


class Price(BaseModel):
    amount: Decimal = Field(alias="Amount")
    tags: list[str] = []


@dataclass(slots=True)
class Line:
    price: Price
    day: date


Pair = namedtuple("Pair", "left right")


@pytest.mark.parametrize(
    ("real", "changed", "expected"),
    [
        ({1: date(2026, 1, 5), 2: "a"}, {"1": "2026-01-05", "2": None}, {1: date(2026, 1, 5), 2: None}),
        (date(2026, 1, 5), "2026-01-06", date(2026, 1, 6)),
        (date(2026, 1, 5), 12345, 12345),
        (Pair(1, {"a"}), [True, ["a"]], Pair(True, {"a"})),
        ((1, 2), [], ()),
        (Counter(a=1, b=2), {"a": 7, "b": 2}, Counter(a=7, b=2)),
        (defaultdict(list, a=[1]), {"a": None}, defaultdict(list, a=None)),
        (Price(Amount=1), {"amount": "7", "tags": []}, Price(Amount=7, tags=[])),
        (RootModel[list[int]]([1]), {"root": [2]}, RootModel[list[int]]([2])),
    ],
)
def test_a_change_leaves_the_rest_as_it_was(real, changed, expected):
    assert repr(shaped_like(real, changed)) == repr(expected)


def test_a_partial_mock_is_still_of_the_annotated_class():
    def lines() -> list[Line]: ...

    [line] = as_returned_by(Tool(lines, "lines"), [{"price": {"amount": "1.50"}}])
    assert (line.price.amount, line.price.tags, line.day) == (Decimal("1.50"), [], None)


@pytest.mark.parametrize("kind", [Line, Price])
def test_a_mock_with_other_names_stays_as_it_is(kind):
    def fetch() -> kind: ...

    assert as_returned_by(Tool(fetch, "fetch"), {"error": "down"}) == {"error": "down"}
