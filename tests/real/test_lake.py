"""Pushing, reading and sharing on a real S3 server."""

import asyncio
import json
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import duckdb
import pytest

from spanreel_exporter.lake import S3Lake, lake_sql
from spanreel_exporter.share import share
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation.dates import to_ns
from tests.exporter.stores import call, noise, run_python

s3fs = pytest.importorskip("s3fs")


def day(number):
    return datetime(2026, 3, number, tzinfo=UTC)


@pytest.fixture
def url(s3):
    """Of an empty lake. `x.duckdb` holds 100 calls on each of three days."""
    write_spans(Path("x.duckdb"), [call(n, noise(10_000), to_ns(day(1 + n % 3))) for n in range(300)])
    return f"s3://{s3.bucket}/team a/lake"


def keys(s3):
    return [entry["Key"] for entry in s3.client().list_objects_v2(Bucket=s3.bucket).get("Contents", ())]


def select(columns, url, **dates):
    with duckdb.connect() as connection:
        return connection.execute(f"SELECT {columns} FROM {lake_sql(connection, url, **dates)}").fetchone()


def test_a_report_fetches_neither_other_days_nor_payloads(s3, url, cli, monkeypatch):
    plan = json.loads(cli("push", "x.duckdb", url, "--preview", "--format", "json").out)
    assert keys(s3) == []
    assert cli("push", "x.duckdb", url).code == 0
    assert keys(s3) == [f"team a/lake/{file['name']}" for file in plan["files"]]
    assert "Uploaded 0 files" in cli("push", "x.duckdb", url).out

    fetched, fetch = [], s3fs.S3File._fetch_range

    def counting(file, start, end):
        fetched.append((file.path, end - start))
        return fetch(file, start, end)

    monkeypatch.setattr(s3fs.S3File, "_fetch_range", counting)
    one_day = plan["files"][1]["bytes"]
    for report in ("cost", "latency"):
        assert cli(report, url, "--since", "2026-03-02", "--until", "2026-03-02T12:00").code == 0
    assert {path.split("/")[-2] for path, _ in fetched} == {"date=2026-03-02"}
    assert "900" in cli("sql", "SELECT sum(input_tokens) FROM llm_calls", url).out
    assert cli("drift", url, "--split", "2026-03-02").code == 0
    assert max(size for _, size in fetched) < one_day / 5  # payloads are nearly all of a file

    assert cli("extract", call(1).trace_id, url, "-o", "one").code == 0
    assert {path.split("/")[-2] for path, size in fetched if size > one_day / 5} == {"date=2026-03-02"}
    assert select("min(strlen(payloads)) > 10000", url) == (True,)


def test_wrong_credentials_and_a_missing_bucket_are_named(s3, url, cli, monkeypatch):
    missing = cli("push", "x.duckdb", "s3://no-such-bucket/lake")
    assert (missing.code, "bucket no-such-bucket does not exist" in missing.err) == (2, True), missing.err
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    refused = cli("push", "x.duckdb", url)
    assert (refused.code, "credentials were refused" in refused.err) == (2, True), refused.err
    assert keys(s3) == []


def test_the_next_push_completes_after_the_store_went_away(s3, url, cli, monkeypatch):
    before, put = Path("x.duckdb").read_bytes(), S3Lake.put
    with monkeypatch.context() as patch:
        patch.setattr(S3Lake, "put", lambda *arguments: (put(*arguments), s3.stop()))
        failed = cli("push", "x.duckdb", url)
    assert (failed.code, url in failed.err, "connect" in failed.err.lower()) == (2, True, True), failed.err
    assert Path("x.duckdb").read_bytes() == before
    s3.start()
    assert "Uploaded 2 files" in cli("push", "x.duckdb", url).out
    assert select("count(*), count(DISTINCT span_id)", url) == (300, 300)


def test_auto_push_runs_when_the_application_exits(s3, url):
    _, err = run_python("DuckDBSpanExporter(auto_push=sys.argv[1]).store(call(0))", url)
    assert (err, select("count(*)", url)) == ("", (1,))


def test_a_shared_link_is_private_and_expires(s3, url):
    spans = [call(0)]
    shared = share(spans, "<p>Café", url, payloads=True, seconds=4)
    with urlopen(shared.link) as page, urlopen(shared.trace_link) as trace:
        assert (page.read().decode(), page.headers.get_content_type()) == ("<p>Café", "text/html")
        Path("got.jsonl").write_bytes(trace.read())
    assert read_spans(Path("got.jsonl")) == spans
    time.sleep(5)
    for link in (shared.link, shared.link.partition("?")[0]):
        with pytest.raises(HTTPError, match="403"):
            urlopen(link)


def test_the_share_command_leaves_payloads_out_unless_asked(s3, url, cli):
    write_spans(Path("run.duckdb"), [call(0, "a private prompt")])
    for flags in ([], ["--show-payloads"]):
        shared = json.loads(cli("push", "run.duckdb", url, "--share", "--format", "json", *flags).out)
        with urlopen(shared["link"]) as page, urlopen(shared["trace_link"]) as trace:
            assert b"<html" in (html := page.read())
            assert (b"a private prompt" in html + trace.read()) == bool(flags)


def test_a_failed_read_and_a_stalled_upload_name_their_cause(url, cli, monkeypatch):
    async def stall(*_, **__):
        await asyncio.sleep(60)

    def refuse(*_, **__):
        raise OSError("Please reduce your request rate.")

    with monkeypatch.context() as patch:
        patch.setattr(s3fs.S3FileSystem, "_put_file", stall)
        patch.setattr("spanreel_exporter.lake._PUT_SECONDS", 0.1)
        patch.setattr("spanreel_exporter.lake._SLOWEST_BYTES_A_SECOND", 10**9)
        assert "no answer in time" in cli("push", "x.duckdb", url).err
    assert cli("push", "x.duckdb", url).code == 0
    monkeypatch.setattr(s3fs.core.S3File, "_fetch_range", refuse)
    for command in (("push", "x.duckdb", url), ("export", url, "-o", "out.jsonl")):
        result = cli(*command)
        assert result.code == 2 and "Traceback" not in result.err
        assert "reduce your request rate" in result.err
