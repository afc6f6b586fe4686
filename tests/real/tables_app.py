"""Run by test_tables.py, in an environment with these libraries."""

import time

import pandas
import polars
import pyarrow
import pytest
from PIL import Image

import spanreel

MAKERS = {
    "pandas column": lambda word: pandas.DataFrame({word: [1, 2]}),
    "pandas index": lambda word: pandas.Series({word: 1}),
    "pandas empty": lambda word: pandas.DataFrame({word: []}),
    "polars column": lambda word: polars.DataFrame({word: [1, 2]}),
    "arrow column": lambda word: pyarrow.table({word: [1, 2]}),
    "middle cell": lambda word: pandas.DataFrame({"colour": ["grey"] * 99 + [word] + ["grey"] * 99}),
    "image": lambda word: Image.new("RGB", (2, 2), word),
    "memoryview": lambda word: memoryview(word.encode()),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_the_cache_tells_them_apart(make):
    answers = iter(range(3))
    describe = spanreel.cached("descriptions")(lambda given: next(answers))
    assert [describe(make(word)) for word in ("red", "blue", "red")] == [0, 1, 0]


class Report:
    def __init__(self, data):
        self._data = data

    @spanreel.cached("summaries")
    def summary(self):
        return time.perf_counter_ns()


@pytest.mark.parametrize("kind", [kind for kind in MAKERS if kind != "memoryview"])
def test_also_in_the_object_of_a_method(kind):
    red, blue, again = (Report(MAKERS[kind](word)).summary() for word in ("red", "blue", "red"))
    assert red == again != blue


@pytest.mark.parametrize("table", [pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_a_named_column_is_scrubbed(table):
    with spanreel.session("run.jsonl", redact_keys=["ssn"]) as run:
        spanreel.tool(lambda given: None)(table({"ssn": ["123-45-6789"], "plan": ["basic"]}))
    assert "basic" in run.path.read_text() and "6789" not in run.path.read_text()
