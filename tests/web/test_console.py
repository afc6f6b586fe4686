from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from spanreel.scripted import ScriptedProvider
from spanreel.web.console import MAX_ROWS, Console
from spanreel_analytics.traces import QueryError
from spanreel_exporter.exporting import export
from spanreel_exporter.push import push
from tests.support.spans import llm, save, session
from tests.web.pages import MARKUP


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """With files that are large enough to be read in place."""
    folder = tmp_path_factory.mktemp("store")
    noise = [llm(prompt=Random(seed).randbytes(200_000).hex()) for seed in range(4)]
    save(folder / "first.duckdb", noise[:2])
    export([save(folder.parent / "second.jsonl", noise[2:])], folder / "second.parquet")
    (folder / "private.txt").write_text("not a trace")
    return folder


@pytest.fixture(scope="module")
def run(store):
    console = Console(seconds=120)
    yield lambda sql: console.run(sql, [str(store)], None)
    console.close()


def test_reads_the_views_over_every_kind_of_file(run):
    result = run(
        "SELECT count(*) AS n, sum(cost_usd) > 0 AS n, max(strlen(payloads)) > 0, NULL FROM llm_calls;"
    )
    assert result.rows == [("4", "true", "true", None)]
    assert result.is_numeric[:2] == [True, False]
    assert run("DESCRIBE runs").rows[0][0] == "run_id"
    assert run("SELECT now() -- a comment").rows


def test_limits_rows_and_cells(run):
    endless = run("FROM range(1_000_000_000_000)")
    assert (len(endless.rows), endless.is_cut) == (MAX_ROWS, True)
    assert not run(f"FROM range({MAX_ROWS})").is_cut
    assert len(run("SELECT payloads FROM spans").rows[0][0]) < 3000


@pytest.mark.parametrize(
    "sql",
    [
        "DROP VIEW runs",
        "DELETE FROM copied_spans",
        "SELECT 1; DROP VIEW runs",
        "EXPLAIN ANALYZE DELETE FROM copied_spans",
        "COPY (SELECT 1) TO '{store}/second.parquet'",
        "ATTACH '{store}/new.duckdb'",
        "SET enable_external_access = true",
        "",
    ],
)
def test_is_read_only(run, store, sql):
    with pytest.raises(QueryError, match="read-only"):
        run(sql.format(store=store))
    assert run("SELECT count(*) FROM runs").rows == [("4",)]


@pytest.mark.parametrize(
    "sql", ["FROM read_text('{}/private.txt')", "FROM glob('{}/*')", "FROM read_csv('{}/private.txt')"]
)
def test_reads_no_other_file(run, store, sql):
    with pytest.raises(QueryError, match="Permission"):
        run(sql.format(store))


def test_cannot_make_duckdb_write_a_log(run, store):
    with pytest.raises(QueryError):
        run(f"FROM enable_logging(storage = 'file', storage_path = '{store}/log')")
    assert not (store / "log").exists()
    assert run("SELECT 1").rows == [("1",)]


def test_reaches_no_server(run):
    with ScriptedProvider() as server, pytest.raises(QueryError):
        run(f"FROM read_csv('{server.url}/rows.csv')")
    assert not server.requests


def test_the_page_stops_a_slow_query_and_goes_on_with_new_traces(tab):
    tab.state.console.seconds = 0.2
    assert (
        "stopped after 0.2 seconds"
        in tab.post("/sql", sql="SELECT sum(hash(range)) FROM range(10_000_000_000_000)").text
    )
    tab.state.console.seconds = 120
    assert "0 rows" in tab.post("/sql", sql="FROM runs").text
    save(Path(".spanreel/recordings/new.jsonl"), session("new", llm(answer=MARKUP)))
    page = tab.post("/sql", sql='SELECT output_text AS "<i>", run_id FROM llm_calls')
    assert MARKUP in page.text and "<i>" in page.text
    assert "nothing_here" in tab.post("/sql", sql="FROM nothing_here").text


def test_reads_a_lake_and_nothing_else_in_its_folder():
    push([save("one.duckdb", [llm()])], "lake")
    Path("lake/notes.txt").write_text("private")
    with closing(Console(seconds=120)) as console:
        assert console.run("SELECT count(*) FROM llm_calls", ["lake"], None).rows == [("1",)]
        with pytest.raises(QueryError, match="Permission"):
            console.run("FROM read_text('lake/notes.txt')", ["lake"], None)
