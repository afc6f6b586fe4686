"""`sql` and `connect`, over every kind of place that spans are in."""

import errno
import io
import os
import random
import sys
import threading
from pathlib import Path

import duckdb
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import spanreel
from spanreel_exporter.push import push
from tests.support.spans import llm, save, session, span, tool

MODELS = "select model from llm_calls order by 1"


@pytest.fixture
def models(rows):
    return lambda *arguments, **status: [row["model"] for row in rows("sql", MODELS, *arguments, **status)]


def test_files_globs_folders_and_spools(models):
    save("it's [here]/a.duckdb", [llm("a")]), save("it's [here]/deep/b.jsonl", [llm("b")])
    with save("it's [here]/spool/1.spool", [llm("c")]).open("ab") as spool:
        spool.write(b'{"name": "torn by a kill')
    save("one.duckdb", [llm("d")]), save(".one.duckdb.spool/1.drafts.spool", [llm("e")])
    assert models("it's [here]") == ["a", "b", "c"]
    assert models("**/*.jsonl") == ["b"]
    assert models("one.duckdb") == models("*.duckdb") == ["d", "e"]
    assert models(".", "one.duckdb") == ["a", "b", "c", "d", "e"]
    assert spanreel.connect(Path("one.duckdb")).sql(MODELS).fetchall() == [("d",), ("e",)]


def test_a_span_stored_twice_is_one_row_the_fuller(rows):
    call = llm(answer="Hello")
    save("t/a.duckdb", [call.without_payloads()]), save("t/b.jsonl", [call]), save("t/c.jsonl", [call])
    assert rows("sql", "select output_text from llm_calls", "t") == [{"output_text": "Hello"}]


def test_a_run_has_failed_if_its_outermost_span_has_also_under_another_service(rows):
    caller = span(name="gateway")  # which is never stored

    def request(name, status, inner="unset"):
        handler = span(name=name, parent=caller, trace=name.ljust(32, "0"), status=status)
        return [handler, span(parent=handler, at=1, status=inner), llm(parent=handler, at=2)]

    retried = [
        llm(parent=caller, trace="d" * 32, at=at, status=end) for at, end in enumerate(["error", "ok"])
    ]
    save(
        "t.jsonl", [*request("a", "error"), *request("b", "unset"), *request("c", "unset", "error"), *retried]
    )
    found = rows("sql", "select failed from runs order by run_id", "t.jsonl")
    assert [row["failed"] for row in found] == [True, False, False, False]
    assert rows("scenario", "mine", "t.jsonl")["failing"] == 1


def test_the_default_is_this_projects_traces_and_recordings(cli, models, refusal):
    assert "no traces" in refusal("cost")
    assert "no traces" in cli("sql", "select 1").err
    save(".spanreel/traces/a.jsonl", [llm("a")]), save(".spanreel/recordings/v1.2.jsonl", [llm("b")])
    assert (models(), models("v1.2")) == (["a", "b"], ["b"])


def test_reading_while_a_writer_compacts_misses_nothing():
    written = []

    def write():
        for _ in range(8):
            provider = TracerProvider()
            provider.add_span_processor(SimpleSpanProcessor(spanreel.DuckDBSpanExporter("t")))
            for _ in range(5):
                provider.get_tracer("test").start_span("work").end()
                provider.force_flush()
                written.append(1)
            provider.shutdown()

    Path("t").mkdir()
    (writer := threading.Thread(target=write)).start()
    is_writing = True
    while is_writing:
        is_writing, at_least = writer.is_alive(), len(written)
        [(spans, distinct)] = (
            spanreel.connect("t").sql("select count(*), count(distinct span_id) from spans").fetchall()
        )
        assert spans == distinct >= at_least
    assert spans == 40


def large_file(path):
    noise = random.Random(0)
    return save(path, [llm("large", answer=noise.randbytes(2000).hex()) for _ in range(400)])


def test_damaged_files_in_a_folder_are_named_and_skipped(cli, models, refusal):
    good = save("t/good.duckdb", [llm("good")]).read_bytes()
    duckdb.connect("t/foreign.duckdb").execute("create table spans (a int)").close()
    damaged = {
        "empty.duckdb": b"",
        "cut.duckdb": good[:15000],
        "text.duckdb": b"hello",
        "other.jsonl": b"{}\n",
    }
    damaged |= {"newer.jsonl": b'{"spanreel_format": 99}\n', "bad.parquet": b"PAR1"}
    for name, content in damaged.items():
        Path("t", name).write_bytes(content)
    assert models("t", code=2) == ["good"]
    result = cli("cost", "t")
    assert (result.code, len(result.err.splitlines())) == (2, 7)
    for name in [*damaged, "foreign.duckdb"]:
        assert name in result.err
        assert name in refusal("sql", MODELS, f"t/{name}")


def test_another_users_store_is_named_and_does_not_pass_for_empty(cli, models, monkeypatch):
    for folder in ("mine", "closed", "lost+found"):
        save(f"t/{folder}/spans.duckdb", [llm(folder)])

    def scandir(path, real=os.scandir):  # no mode would keep root out
        if Path(str(path)).name in ("closed", "lost+found"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    reason = f"Can't read {Path('t/closed')}: Permission denied"
    assert models("t", code=2) == ["mine"]
    for path in ("t", "t/closed"):
        assert cli("cost", path).err.splitlines() == [f"Skipped: {reason}"]
        assert push([path], "lake").damaged == [reason]


def test_damage_deep_in_a_large_file_is_skipped_too(cli, refusal):
    save("t/good.jsonl", [llm(answer="Hello")])
    content = bytearray(large_file("t/large.duckdb").read_bytes())
    content[len(content) // 2] ^= 1
    Path("t/large.duckdb").write_bytes(content)
    result = cli("sql", "select max(output_text) as text from llm_calls", "t", "--format", "csv")
    assert (result.code, result.out) == (2, "text\nHello\n")
    assert f"Skipped: {Path('t/large.duckdb')} is cut or damaged" in result.err
    assert "large.duckdb is cut or damaged" in refusal("sql", "from llm_calls", "t/large.duckdb")


@pytest.mark.parametrize("report", ["cost", "latency"])
def test_reports_never_read_payloads(report, cli):
    """The middle of the file is payloads, and can't be read."""
    content = bytearray(large_file("large.duckdb").read_bytes())
    content[len(content) // 2] ^= 1
    Path("large.duckdb").write_bytes(content)
    assert cli("sql", "select max(payloads) from spans", "large.duckdb").code == 2
    assert cli(report, "large.duckdb").code == 0


def test_a_lake_is_pruned_by_date(cli, models, workdir):
    push([save("t.jsonl", [llm("old", day="2026-12-01"), llm("new", day="2026-12-03")])], "lake")
    url = (workdir / "lake").as_uri()
    assert models("lake") == models(url) == models(url, "t.jsonl") == ["new", "old"]
    assert models(url, "--since", "2027-01-01") == []
    [old] = Path("lake").glob("date=2026-12-01/*.parquet")
    old.write_bytes(b"PAR1 and no more")
    assert models("lake", "--since", "2026-12-02") == ["new"]
    for lake in ("lake", url):
        assert models(lake, code=2) == ["new"]
        assert old.name in cli("cost", lake).err


def test_init_gives_a_plain_duckdb_the_same_views(cli):
    call = llm(prompt="Hi", answer="Hello")
    save("t/a.duckdb", session("a", call, tool())), save("t/spool/1.spool", [call, llm(source="other")])
    save("t/2.drafts.spool", [call.without_payloads()])
    large_file("t/large.duckdb"), push([save("b.jsonl", [llm("o3")])], "lake")
    plain, ours = duckdb.connect(), spanreel.connect("t", "lake")
    plain.execute(cli("sql", "--init", "t", "lake").out)
    for view in ("spans", "llm_calls", "tool_calls", "messages", "runs"):
        every = f"select columns(lambda name: name not like '%_usd') from {view} order by all"
        assert plain.sql(every).fetchall() == ours.sql(every).fetchall() != []
    priced = "select span_id, cost_usd from llm_calls where cost_usd > 0 order by all"
    assert plain.sql(priced).fetchall() == ours.sql(priced).fetchall() != []


def test_a_query_may_be_a_file_or_standard_input(rows, monkeypatch):
    save("t.jsonl", [llm()])
    text = "-- Größe\r\nselect count(*) as calls\r\nfrom llm_calls;\r\n".encode("utf-8-sig")
    Path("my query.sql").write_bytes(text)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert rows("sql", "my query.sql", "t.jsonl") == rows("sql", "-", "t.jsonl") == [{"calls": 1}]


def test_bad_queries_and_paths(refusal):
    before = save("t.duckdb", [llm()]).read_bytes()
    assert refusal("sql", "select nope", "t.duckdb").startswith(
        'Error: Binder Error: Referenced column "nope"'
    )
    assert "empty" in refusal("sql", " ", "t.duckdb")
    assert "no option --formt" in refusal("sql", "select 1", "--formt", "csv")
    assert "Give a query" in refusal("sql")
    assert "missing.sql" in refusal("sql", "missing.sql", "t.duckdb")
    assert "Error" in refusal("sql", "delete from spans", "t.duckdb")
    assert "missing.duckdb does not exist" in refusal("sql", MODELS, "missing.duckdb")
    assert "matches no file" in refusal("sql", MODELS, "*.jsonl")
    assert "A lake is a folder or s3" in refusal("sql", MODELS, "ftp://127.0.0.1/x")
    assert "Spark reads a lake" in refusal("sql", MODELS, "t.duckdb", "--engine", "spark")
    assert Path("t.duckdb").read_bytes() == before


def test_a_table_stops_at_a_thousand_rows(cli):
    result = cli("sql", "from range(1500)")
    assert len(result.out.splitlines()) == 1002
    assert "first 1,000 rows" in result.err
    assert len(cli("sql", "from range(1500)", "--format", "csv").out.splitlines()) == 1501
