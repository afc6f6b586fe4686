"""What can be checked of the Spark engine without Spark. tests/real/ has a cluster."""

import socket
import sys

import pytest

from spanreel_analytics import QueryError
from spanreel_analytics.cost import cost_sql
from spanreel_analytics.drift import drift_queries
from spanreel_analytics.latency import latency_sql, run_split_sql, slowest_sql
from spanreel_analytics.rows import sql_file
from spanreel_analytics.traces import MODELS
from spanreel_analytics.translation import to_spark
from spanreel_exporter.push import push
from tests.support.spans import llm, save


def test_every_report_translates():
    for sql in (
        cost_sql(["day", "user.id"]),
        latency_sql(),
        slowest_sql(),
        run_split_sql(),
        *drift_queries().values(),
    ):
        [translated] = to_spark(f"{sql};")
        assert "->>" not in translated
        assert "_CONT" not in translated


def test_batches_are_exact_on_spark():
    for sql in (MODELS, sql_file("views/billed_usage", price_edges="")):
        assert "STRUCT(service_tier, provider" in to_spark(sql)[0]
    assert to_spark("select 1 as batch") == ["SELECT 1 AS batch"]


def test_lists_are_counted_from_one():
    assert to_spark("select finish_reasons[1]") == ["SELECT TRY_ELEMENT_AT(finish_reasons, 1)"]


@pytest.mark.parametrize("sql", ["select (1", "select 'open", "-- nothing", ";"])
def test_a_bad_query_has_a_plain_message(sql):
    with pytest.raises(QueryError, match=r"^[^\x1b]+$"):
        to_spark(sql)


def test_a_missing_extra_or_master_is_named(refusal, monkeypatch):
    push([save("t.jsonl", [llm()])], "lake")
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    monkeypatch.setitem(sys.modules, "pyspark", None)
    assert "'spark' extra" in refusal("cost", "lake", "--engine", "spark")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        master = f"spark://127.0.0.1:{unused.getsockname()[1]}"
        assert f"Can't reach Spark at {master}" in refusal(
            "cost", "lake", "--engine", "spark", "--master", master
        )


@pytest.mark.parametrize("hint", ["materialized", "not materialized"])
def test_a_hint_for_duckdbs_planner_is_left_out(hint):
    [translated] = to_spark(f"with a as {hint} (select names[1]) select * from a")
    assert translated == "WITH a AS (SELECT TRY_ELEMENT_AT(names, 1)) SELECT * FROM a"
