"""`@spanreel.cached`."""

import gc
from pathlib import Path
from unittest.mock import Mock

import pytest

import spanreel
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation.span import Span
from spanreel_replayer import cache


def cached_counter(runs, **options):
    @spanreel.cached("reports", **options)
    def report(month):
        runs.append(month)
        return month, len(runs)

    return report


def test_cached_runs_once_for_each_set_of_arguments_until_version_or_ttl_says_otherwise():
    runs = []
    report = cached_counter(runs)
    assert [report(1), report(2), report(month=1)] == [(1, 1), (2, 2), (1, 1)]
    assert cached_counter(runs, ttl="1h")(2) == (2, 2)
    assert cached_counter(runs, version="v2")(2) == (2, 3)
    assert cached_counter(runs, ttl=1e-6)(1) == (1, 4)
    assert report(1) == (1, 4)


def test_cached_obeys_the_mode(monkeypatch):
    runs = []
    report = cached_counter(runs)
    report(1)
    for mode, expected in (("passthrough", 2), ("replay", 1), ("record", 3), ("auto", 3)):
        monkeypatch.setenv("SPANREEL_MODE", mode)
        assert report(1) == (1, expected)
    monkeypatch.setenv("SPANREEL_MODE", "replay")
    with pytest.raises(spanreel.ReplayMismatch, match="no recording"):
        report(2)
    with pytest.raises(spanreel.ReplayMismatch, match="stale"):
        cached_counter(runs, ttl=1e-6)(1)


async def test_cached_is_async_too_and_keeps_no_failure():
    outcomes = [KeyError(), "fine"]

    @spanreel.cached
    async def flaky():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    with pytest.raises(KeyError):
        await flaky()
    assert [await flaky(), await flaky()] == ["fine", "fine"]


def test_cached_keeps_namesakes_and_objects_with_private_state_apart():
    class Account:
        def __init__(self, owner):
            self._owner = owner

        @spanreel.cached("accounts")
        def owner(self):
            return self._owner

        @staticmethod
        @spanreel.cached
        def table():
            return "accounts"

    @spanreel.cached
    def table():
        return "other"

    assert [Account("ann").owner(), Account("bob").owner()] == ["ann", "bob"]
    assert [Account.table(), table()] == ["accounts", "other"]


def test_cached_serves_no_edited_or_unfinished_result():
    runs = []
    report = cached_counter(runs, recording_format="jsonl")
    report("May")
    path = Path(".spanreel/recordings/reports.jsonl")
    path.write_text(path.read_text().replace('[\\"May\\",1]', '[\\"May\\",9]'))
    assert report("May") == ("May", 2)

    @spanreel.cached
    def months():
        yield from ("May", "June")

    next(months())
    assert list(months()) == ["May", "June"]


@pytest.mark.parametrize("form", ["duckdb", "jsonl"])
def test_a_growing_cache_is_held_once_and_read_again_only_after_another_s_change(monkeypatch, form):
    def spans_in_memory():
        gc.collect()
        return sum(type(each) is Span for each in gc.get_objects())

    monkeypatch.setattr(cache, "read_spans", read := Mock(wraps=read_spans))
    report, before = cached_counter([], recording_format=form), spans_in_memory()
    assert [report(month)[1] for month in (*range(10), 0)] == [*range(1, 11), 1]
    assert read.call_count == 0
    assert spans_in_memory() - before <= 10

    path = Path(f".spanreel/recordings/reports.{form}")
    write_spans(path, read_spans(path)[1:])
    assert [report(0), report(1)] == [(0, 11), (1, 2)]
    assert len(read_spans(path)) == 10
    path.unlink()
    assert report(1) == (1, 12)
    assert len(read_spans(path)) == 1
