"""Commands and limits that could lose stored data, or pass on more than they say."""

import os
from pathlib import Path

import pytest

import spanreel
from spanreel_exporter.compaction import trim
from spanreel_exporter.outgoing import without_content
from spanreel_exporter.store import Store
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.options import load_options
from tests.support.spans import llm, save, session, span


def test_spools_that_wait_do_not_push_out_a_stores_history():
    store = Store(load_options({"traces": "traces", "max_store_size": "1MB"}))
    store.create()
    for started in (0, 1):
        os.utime(save(store.segment_path(started, 100), [llm()]), (started, started))
    save(store.spool_folder / "busy.spool", [llm(prompt="x" * 2_000_000)])
    trim(store)
    assert len(store.segments()) == 2


@pytest.mark.parametrize("age", ["6M", "6 months", "1y"])
def test_a_retention_in_months_is_not_read_as_minutes(age):
    with pytest.raises(spanreel.SpanreelError, match="in days"):
        load_options({"retention": age})
    assert load_options({"retention": "6m"}).retention == 360


def test_a_part_of_a_folder_is_not_exported_over_its_only_copy(cli):
    save("traces/all.duckdb", [llm(prompt="Hi"), llm(prompt="Hello", day="2026-12-09")])
    for part in (["--since", "2026-12-05"], ["--no-payloads"]):
        assert "would lose spans" in cli("export", "traces", *part, "-o", "traces/all.duckdb").err
        for _ in range(2):
            assert cli("export", "traces", *part, "-o", "traces/part.duckdb").code == 0
    assert [attr.REQUEST_BODY in each.attributes for each in read_spans(Path("traces/all.duckdb"))] == [
        True
    ] * 2


def test_extract_does_not_replace_a_recording_with_one_that_has_no_payloads(cli):
    spans = session("full", llm(prompt="Hi"))
    save("full.duckdb", spans)
    save("bare.jsonl", [each.without_payloads() for each in spans])
    command = "extract", spans[0].trace_id, "bare.jsonl", "-o", "full.duckdb"
    assert "holds more payloads" in cli(*command).err
    assert cli(*command, "--force").code == 0


def test_extract_takes_the_whole_of_a_run_that_began_before_the_window(cli):
    root = span(day="2026-11-30 23:59:50", ms=20_000)
    save("traces.jsonl", [root, llm(parent=root, day="2026-12-01 00:00:05")])
    cli("extract", root.trace_id, "traces.jsonl", "--since", "2026-12-01", "-o", "run.jsonl")
    assert root.span_id in [each.span_id for each in read_spans(Path("run.jsonl"))]


@pytest.mark.parametrize("folder", ["new/", ".spanreel/traces"])
def test_an_import_makes_a_stores_folder(cli, folder):
    assert cli("import", save("one.jsonl", [llm()]), "-o", folder).code == 0
    assert len(read_spans(Path(folder, "imported.duckdb"))) == 1


def test_an_import_that_scrubs_more_is_intact_and_says_what_it_leaves(cli):
    command = "import", save("one.jsonl", session("one", llm(prompt="ann@example.com"))), "--redact", "email"
    assert not cli(*command, "-o", "clean.duckdb").err
    assert cli("verify", "clean.duckdb").code == 0
    assert "not scrubbed again" in cli(*command, "-o", "clean.duckdb").err


def test_a_shared_span_loses_its_query_its_log_lines_and_its_scopes_attributes():
    handler = span(name="GET /ask?q=private")
    handler.events = [
        {"name": name, "time_ns": 1, "attributes": {}} for name in ("private words", "exception")
    ]
    handler.scope = {"name": "shop", "attributes": {"tenant": "private"}}
    shared = without_content(handler)
    assert "private" not in repr(shared)
    assert (shared.name, shared.events[1]["name"], shared.scope) == (
        "GET /ask",
        "exception",
        {"name": "shop"},
    )


def test_what_is_left_out_of_a_folder_is_named(cli, caplog):
    [call] = read_spans(save("traces/one.duckdb", [llm()]))
    cli("export", "traces/one.duckdb", "-o", "traces/old.parquet")
    assert "old.parquet" in cli("push", "traces", "lake").out
    Path("traces/cut.duckdb").write_bytes(b"cut")
    for command in (["show", call.trace_id, "traces"], ["push", "traces", "--share", "--preview"]):
        caplog.clear()
        cli(*command)
        assert "cut.duckdb" in caplog.text


def test_an_s3_url_that_lacks_a_slash_is_no_folder(cli):
    assert "s3://BUCKET" in cli("push", save("one.duckdb", [llm()]), "s3:/bucket/lake").err
