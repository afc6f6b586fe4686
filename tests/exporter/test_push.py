import hashlib
import json
import socket
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest

import spanreel
from spanreel_exporter import push as pushing
from spanreel_exporter.lake import Lake, is_lake, lake_sql
from spanreel_exporter.push import preview, push
from spanreel_exporter.schema import COLUMNS
from spanreel_exporter.share import find_run, share
from spanreel_exporter.tracefile import SPAN_COLUMNS, span_from_row, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dates import to_ns
from spanreel_instrumentation.errors import SpanreelError
from tests.exporter.stores import call, write, writer_for


@pytest.fixture(autouse=True)
def no_real_s3(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        yield


def day(number, hour=0):
    return datetime(2026, 3, number, hour, tzinfo=UTC)


def three_days():
    spans = [call(number, start_ns=to_ns(day(1 + number // 2, 23 * (number % 2)))) for number in range(6)]
    write_spans(Path("x.jsonl"), spans)
    return spans


def in_lake(url="lake", **dates):
    with duckdb.connect() as connection:
        lake = lake_sql(connection, url, **dates)
        rows = f"SELECT {SPAN_COLUMNS} FROM {lake} ORDER BY start_ns, payload_bytes"
        return [span_from_row(row) for row in connection.execute(rows).fetchall()]


def parts():
    return sorted(Path("lake").rglob("*.parquet"))


def test_a_push_writes_plain_parquet_by_date_and_a_second_adds_nothing(cli):
    spans = three_days()
    assert "Uploaded 3 files" in cli("push", "x.jsonl", "lake").out
    assert [part.parent.name for part in parts()] == [f"date=2026-03-0{number}" for number in (1, 2, 3)]
    assert duckdb.read_parquet(str(parts()[0]), hive_partitioning=False).columns == list(COLUMNS)
    assert "6 spans that the lake has already" in cli("push", "x.jsonl", Path("lake").absolute().as_uri()).out
    assert in_lake() == spans
    assert (is_lake("lake"), is_lake("s3://bucket"), is_lake("."), is_lake("x.jsonl")) == (
        True,
        True,
        False,
        False,
    )


def test_a_span_is_pushed_once_from_spool_file_and_merged_file():
    writer = writer_for("traces")
    for number in range(2):
        write(writer, call(number))
        assert [file.spans for file in push(["traces"], "lake").files] == [1]
        writer.flush(30)
        assert push(["traces"], "lake").files == []
    writer.close()
    assert [span.name for span in in_lake()] == ["call 0", "call 1"]


def test_an_interrupted_push_resumes(monkeypatch):
    spans, put = three_days(), Lake.put
    monkeypatch.setattr(pushing, "PART_BYTES", 100)

    def interrupted(lake, *arguments):
        if len(parts()) == 3:
            raise KeyboardInterrupt
        put(lake, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Lake, "put", interrupted)
        push(["x.jsonl"], "lake")
    assert len(push(["x.jsonl"], "lake").files) == 3
    assert in_lake() == spans


def test_payloads_can_stay_local_and_follow_later():
    spans = three_days()
    assert push(["x.jsonl"], "lake", payloads=False).stays_local == ["The payloads of 6 spans."]
    assert in_lake() == [span.without_payloads() for span in spans]
    push(["x.jsonl"], "lake")
    assert in_lake()[1::2] == spans
    assert push(["x.jsonl"], "lake", payloads=False).files == []


def test_an_export_without_payloads_does_not_stand_in_for_the_full_spans(cli):
    spans = three_days()
    assert cli("export", "x.jsonl", "--no-payloads", "-o", "meta.parquet").code == 0
    push(["meta.parquet"], "lake"), push(["x.jsonl"], "lake")
    assert in_lake()[1::2] == spans


def test_an_event_that_a_later_copy_of_a_span_adds_is_read_and_pushed():
    event = {"name": "gen_ai.evaluation.result", "time_ns": 1, "attributes": {}}
    for name, events in (("a.jsonl", []), ("b.jsonl", [event])):
        write_spans(Path(name), [call(0, start_ns=to_ns(day(1)), events=events)])
        push([name], "lake")
    for paths in (["a.jsonl", "b.jsonl"], ["lake"]):
        with spanreel.connect(*paths) as traces:
            assert len(traces.sql("FROM evaluations")) == 1
    assert push(["a.jsonl", "b.jsonl"], "lake").files == []


@pytest.mark.parametrize("again", ["lake/", ".", "lake/date=2026-03-01", "lake/**/*.parquet"])
def test_a_lake_that_two_paths_lead_to_is_read_once(again):
    three_days(), push(["x.jsonl"], "lake"), Path("x.jsonl").unlink()
    with spanreel.connect("lake", again) as traces:
        assert len(traces.sql("FROM llm_calls")) == 6


def test_reading_opens_only_the_days_asked_for():
    spans = three_days()
    push(["x.jsonl"], "la'ke [é]")
    for part in Path("la'ke [é]").glob("date=2026-03-0[13]/*"):
        part.write_text("not to be opened")
    assert in_lake("la'ke [é]", since=day(2), until=day(3)) == spans[2:4]
    assert in_lake("la'ke [é]", since=day(2, 1), until=day(3)) == spans[3:4]
    assert in_lake("la'ke [é]", since=day(20)) == []
    with pytest.raises(SpanreelError, match=r"date=2026-03-0[13]"):
        in_lake("la'ke [é]")


def test_an_empty_foreign_or_newer_lake_is_an_error():
    with pytest.raises(SpanreelError, match="holds no traces"):
        in_lake()
    Path("lake/date=2026-03-01").mkdir(parents=True)
    for mark, cause in [("other: '1'", "trace_id"), ("spanreel_format: '2'", "format version 2")]:
        duckdb.sql(f"COPY (SELECT 1) TO 'lake/date=2026-03-01/a.parquet' (KV_METADATA {{{mark}}})")
        with pytest.raises(SpanreelError, match=cause):
            in_lake()


def test_a_preview_sends_nothing_and_names_the_very_bytes(cli, monkeypatch):
    monkeypatch.setattr(pushing, "_FILES_AT_ONCE", 1)
    leaky, clean = call(0, '{"note": "password = hunter2hunter2"}'), call(1).without_payloads()
    leaky.attributes[attr.REDACTIONS] = 2
    write_spans(Path("traces/a.duckdb"), [leaky, clean])
    write_spans(Path("traces/b.jsonl"), [leaky, call(2)])
    Path("traces/c.duckdb").write_text("junk")

    table = cli("push", "traces", "lake", "--preview").out
    plan = json.loads(cli("push", "traces", "lake", "--preview", "--format", "json").out)
    assert not Path("lake").exists()
    assert [(f["spans"], f["payloads"], f["redactions"]) for f in plan["files"]] == [(2, 1, 2), (1, 1, 0)]
    assert [(found["span_id"], found["field"]) for found in plan["suspects"]] == [
        (leaky.span_id, attr.REQUEST_BODY)
    ]
    assert "c.duckdb" in plan["stays_local"][0]
    assert cli("push", "traces", "other-lake").code == 2
    assert "Nothing was sent" in table and "password" in table
    assert "hunter2" not in table + json.dumps(plan)

    push(["traces"], "lake", approved=[file["sha256"] for file in plan["files"]])
    for file in plan["files"]:
        content = Path("lake", file["name"]).read_bytes()
        assert (len(content), hashlib.sha256(content).hexdigest()) == (file["bytes"], file["sha256"])
    assert len(parts()) == 2


def test_an_approval_covers_only_what_was_previewed():
    write_spans(Path("x.jsonl"), [call(0)])
    approved = [file.sha256 for file in preview(["x.jsonl"], None).files]
    write_spans(Path("x.jsonl"), [call(0, "something else")])
    with pytest.raises(SpanreelError, match="changed since the preview"):
        push(["x.jsonl"], "lake", approved=approved)
    assert not parts()


def test_spans_with_odd_times_are_pushed_too():
    spans = [call(number, start_ns=start) for number, start in enumerate([-5, 0, 2**63 - 2000])]
    write_spans(Path("x.jsonl"), spans)
    assert [len(push(["x.jsonl"], "lake").files) for _ in range(2)] == [2, 0]
    assert in_lake() == spans


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.duckdb", "lake"], "does not exist"),
        (["junk.duckdb", "lake"], "not a Spanreel trace file"),
        (["x.jsonl"], "Give the lake"),
        (["x.jsonl", "junk.duckdb"], "Can't use the lake"),
        (["x.jsonl", "ftp://me:secret@127.0.0.1/a"], "not ftp://…@127.0.0.1/a"),
        (["x.jsonl", "s3://"], "s3://BUCKET"),
        (["s3://bucket", "lake"], "local traces first"),
        ([".", "."], "a folder of its own"),
        (["x.jsonl", "lake", "--run", "1"], "go with --share"),
    ],
)
def test_bad_input_names_its_cause(cli, arguments, cause):
    three_days()
    Path("junk.duckdb").write_text("junk")
    result = cli("push", *arguments)
    assert result.code == 2
    assert cause in result.err
    assert not Path("lake").exists()


def test_a_lake_given_as_the_traces_is_refused():
    write_spans(Path("x.jsonl"), [call(0)])
    push(["x.jsonl"], "lake")
    with pytest.raises(SpanreelError, match="is a lake already"):
        push(["lake"], "other")


def test_sharing_picks_one_run():
    spans = [call(number) for number in range(3)]
    for span in spans[:2]:
        span.attributes[attr.RUN_ID] = "abc"
    write_spans(Path("x.jsonl"), spans)
    assert find_run(["x.jsonl"], "ab") == find_run(["x.jsonl"], spans[0].trace_id) == spans[:2]
    assert find_run(["x.jsonl"], f"0x{spans[0].trace_id.upper()}") == spans[:2]
    for run, cause in [(None, "2 runs"), ("f", "No run")]:
        with pytest.raises(SpanreelError, match=cause):
            find_run(["x.jsonl"], run)


def test_a_shared_run_leaves_payloads_out_unless_asked_and_needs_s3():
    spans = [call(0, "password = hunter2hunter2", status_message="password = hunter3hunter3")]
    for payloads in (False, True):
        plan = share(spans, "<p>run", None, payloads=payloads, preview=True)
        assert ([file.payloads for file in plan.files], plan.suspect_count) == ([payloads] * 2, 2 * payloads)
    for settings, cause in [
        ({}, "needs an s3"),
        ({"seconds": 8 * 86400}, "7 days"),
        ({"approved": []}, "changed"),
    ]:
        with pytest.raises(SpanreelError, match=cause):
            share(spans, "<p>run", "lake", **settings)
    assert not Path("lake").exists()


def test_a_whole_trace_id_picks_the_trace_with_the_session_inside_it():
    handler, inner = call(0), call(1)
    inner.trace_id, inner.attributes[attr.RUN_ID] = handler.trace_id, "f" * 32
    write_spans(Path("x.jsonl"), [handler, inner])
    assert [len(find_run(["x.jsonl"], run)) for run in (handler.trace_id, "fff")] == [2, 1]
