"""The import, export and extract commands."""

import contextlib
import gzip
import json
import math
from dataclasses import replace
from pathlib import Path

import duckdb
import httpx2
import openai
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, SpanKind, StatusCode

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_exporter.intake import from_sdk
from spanreel_exporter.otlp import decode_request, encode_request
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.span import run_digest
from tests.support.spans import llm, save, session, span, tool

KEY = "sk-proj-" + "Ab3dEf9h" * 6


@spanreel.tool
def stock(item):
    return {item: {1, 2}}


def application(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy")
    asked = {"model": "m", "messages": [{"role": "user", "content": "Grüße \0 👋"}]}
    return [
        client.chat.completions.create(**asked).model_dump(),
        [chunk.model_dump() for chunk in client.chat.completions.create(**asked, stream=True)],
        stock("tea"),
        httpx2.get(f"{url}/logo.png").content,
    ]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded") / "shop.duckdb"
    with (
        contextlib.chdir(path.parent),
        ScriptedProvider(other=lambda _: Response(200, [], [bytes(range(256))])) as provider,
        spanreel.session(path, mode="record", allow_hosts=[]),
    ):
        return path, provider.url, application(provider.url)


@pytest.mark.parametrize(
    "name", ["x.pb", "x.json", "x.otlp.jsonl", "x.pb.gz", "x.json.gz", "x.jsonl", "x.parquet"]
)
def test_a_trip_through_any_format_loses_nothing_and_replays(recorded, name, cli):
    path, url, live = recorded
    assert cli("export", path, "-o", name).out == f"Wrote 5 spans to {name}.\n"
    assert cli("import", name, "-o", "back").code == 0
    back = read_spans(Path(".spanreel/recordings/back.duckdb"))
    assert [replace(each, scope=each.scope["name"]) for each in back] == [
        replace(each, scope=each.scope["name"]) for each in read_spans(path)
    ]
    with spanreel.session("back", mode="replay", allow_hosts=[]):
        assert application(url) == live


def test_an_export_may_leave_out_payloads(recorded, cli):
    for name in ("x.json", "x.jsonl"):
        assert cli("export", recorded[0], "-o", name, "--no-payloads").code == 0
        assert "Grüße" not in Path(name).read_text("utf-8")
    assert cli("export", recorded[0], "-o", "x.parquet", "--no-payloads").code == 0
    assert duckdb.sql("SELECT count(payloads), count(input_tokens) FROM 'x.parquet'").fetchall() == [(0, 1)]


def test_a_database_of_the_users_own_is_never_replaced(cli):
    save("run.jsonl", [llm()])
    with duckdb.connect("mine.duckdb") as mine:
        mine.execute("create table orders as select 1 as spanreel_format; checkpoint")
        assert "did not make" in cli("export", "run.jsonl", "-o", "mine.duckdb").err
    before = Path("mine.duckdb").read_bytes()
    result = cli("export", "run.jsonl", "-o", "mine.duckdb")
    assert result.code == 2 and "did not make" in result.err
    with (
        pytest.raises(spanreel.SpanreelError, match="did not make"),
        spanreel.session("mine.duckdb", "record"),
    ):
        pytest.fail("The run was paid for.")
    assert Path("mine.duckdb").read_bytes() == before
    Path("mine.duckdb").write_bytes(before[:100])
    assert [cli("export", "run.jsonl", "-o", "mine.duckdb").code for _ in range(2)] == [0, 0]


def test_a_run_that_was_kept_as_a_folder_names_the_command_that_makes_it_a_file(cli):
    Path("unsaved/run").mkdir(parents=True)
    save("run.jsonl", [llm()])
    Path("run.jsonl").rename("unsaved/run/1.spool")
    command = cli("replay", "unsaved/run").err.split("`")[1].split()
    assert cli(*command[1:]).code == cli("show", command[-1]).code == 0


def test_export_selects_by_time_and_refuses_what_would_lose_data(cli):
    save("x.jsonl", [llm(day="2026-03-01"), wanted := llm(day="2026-03-02"), llm(day="2026-03-03")])
    assert (
        cli("export", "x.jsonl", "-o", "y.duckdb", "--since", "2026-03-02", "--until", "2026-03-02").code == 0
    )
    assert read_spans(Path("y.duckdb")) == [wanted]
    assert "one of the files to read" in cli("export", "x.jsonl", "-o", "x.jsonl", "--no-payloads").err
    assert "End it in .pb" in cli("export", "x.jsonl", "-o", "x.csv").err


def test_what_the_sdk_encodes_reads_as_the_sdk_had_it(cli):
    provider, memory = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(memory))
    tracer = provider.get_tracer("shop", "1.0", attributes={"team": "a"})
    values = {"s": "", "i": -(2**63), "f": 0.5, "b": False, "list": [1, 2], "none": [], "bytes": b"\xff"}
    with (
        tracer.start_as_current_span("outer", kind=SpanKind.SERVER, attributes=values) as outer,
        tracer.start_as_current_span("inner", links=[Link(outer.get_span_context(), {"a": 1})]) as inner,
    ):
        inner.add_event("seen", {"n": 1})
        inner.set_status(StatusCode.ERROR, "it broke")
    Path("x.pb").write_bytes(encode_spans(memory.get_finished_spans()).SerializeToString())
    assert cli("import", "x.pb", "-o", "x.duckdb").code == 0
    assert read_spans(Path("x.duckdb")) == [*map(from_sdk, reversed(memory.get_finished_spans()))]


def test_json_follows_the_specification():
    given = span(extra={"n": 3, "nan": math.inf, "map": {"a": [None]}}, status="error")
    [written] = json.loads(encode_request([given], is_json=True))["resourceSpans"][0]["scopeSpans"][0][
        "spans"
    ]
    assert (written["traceId"], written["kind"], written["status"]) == (given.trace_id, 1, {"code": 2})
    assert written["startTimeUnixNano"] == str(given.start_ns)
    written |= {"traceId": given.trace_id.upper(), "endTimeUnixNano": given.end_ns, "newField": 1}
    document = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [written]}]}]}).encode()
    assert decode_request(document, is_json=True).spans == [
        replace(given, scope={"name": "", "version": None})
    ]


def collector_frames(requests):
    return b"".join(len(request).to_bytes(4) + request for request in requests)


@pytest.mark.parametrize("frame", [b"".join, collector_frames])
def test_large_protobuf_requests_are_read_in_pieces(frame, cli):
    spans = [span(service="shop", at=n, extra={"text": f"{n} " * 100_000}) for n in range(16)]
    Path("x").write_bytes(frame([encode_request(half, is_json=False) for half in (spans[:8], spans[8:])]))
    assert cli("import", "x", "-o", "x.jsonl").code == 0
    assert [replace(each, scope={}) for each in read_spans(Path("x.jsonl"))] == spans


@pytest.mark.parametrize("target", ["out.duckdb", "out.jsonl"])
def test_importing_twice_adds_nothing(target, cli):
    spans = [llm(at=n) for n in range(3)]
    Path("a.pb").write_bytes(encode_request(spans[:2], is_json=False))
    Path("b.gz").write_bytes(gzip.compress(encode_request(spans[1:], is_json=True)))
    Path("c.yaml").write_text(
        "interactions:\n- request: {method: GET, uri: 'http://a.test', body: null}\n"
        "  response: {status: {code: 200}, body: {string: hi}}\n"
    )
    assert "Added 3 spans" in cli("import", "a.pb", "c.yaml", "-o", target).out
    Path("c.yaml").touch()
    assert "Added 1 span " in cli("import", "a.pb", "b.gz", "c.yaml", "-o", target).out
    assert len(read_spans(Path(target))) == 4
    assert {path.name for path in Path().iterdir()} == {"a.pb", "b.gz", "c.yaml", target}


def test_import_scrubs_secrets_and_what_is_asked_for(cli):
    leaks = {
        "note": f"key {KEY} of ann@example.com",
        "http.request.header.authorization": ["Bearer abcdefgh1234"],
    }
    leaky = span(name=f"GET {KEY}", extra=leaks | {"tenant": "acme"})
    leaky.events, leaky.resource = [{"name": "e", "time_ns": 1, "attributes": leaks}], leaks
    Path("x.pb").write_bytes(encode_request([leaky], is_json=False))
    assert cli("import", "x.pb", "-o", "x.jsonl", "--redact", "email", "--redact-keys", "tenant").code == 0
    stored = Path("x.jsonl").read_text("utf-8")
    assert [leak for leak in (KEY, "ann@", "abcdefgh1234", "acme") if leak in stored] == []


def test_import_into_a_store_folder(cli):
    Path("x.pb").write_bytes(encode_request([llm()], is_json=False))
    Path(".spanreel/traces").mkdir(parents=True)
    assert cli("import", "x.pb", "-o", ".spanreel/traces").code == 0
    assert json.loads(cli("sql", "SELECT count(*) AS n FROM llm_calls", "--format", "json").out) == [{"n": 1}]


@pytest.fixture
def store():
    """Two requests whose ids start alike, and a session that spans two traces."""
    first, second = span(trace="abcd" + "1" * 28), span(trace="abcd" + "2" * 28)
    run = session("nightly", llm(prompt="a"), llm(prompt="b", at=5))
    run[2].trace_id = "f" * 32
    spans = [first, llm(parent=first, at=1), tool(parent=first, at=2), second, *run]
    Path(".spanreel/traces").mkdir(parents=True)
    save(".spanreel/traces/a.duckdb", spans[::2])
    save(".spanreel/traces/b.jsonl", spans[1::2])
    return spans


@pytest.mark.parametrize("id", ["abcd" + "1" * 28, "0xABCD1", "abcd1111-1111"])
def test_extract_cuts_out_one_trace(store, id, cli):
    assert cli("extract", id, "-o", "bug").code == 0
    spans = read_spans(Path(".spanreel/recordings/bug.duckdb"))
    [root] = [each for each in spans if each.category == "session"]
    assert [each for each in spans if each is not root] == store[:3]
    assert (root.attributes[attr.RECORDING], root.attributes[attr.RUN_DIGEST]) == (
        "bug",
        run_digest(store[:3]),
    )


def test_extract_does_not_take_over_an_earlier_extracts_session(store, cli):
    assert cli("extract", "abcd1", "-o", "earlier").code == 0
    spans = read_spans(path := Path(".spanreel/recordings/earlier.duckdb"))
    [root] = [each for each in spans if each.category == "session"]
    end_ns, root.end_ns = root.end_ns, root.start_ns
    write_spans(path, spans)
    assert cli("extract", "abcd1", "-o", "x.jsonl").code == 0
    assert [each.end_ns for each in read_spans(Path("x.jsonl")) if each.category == "session"] == [end_ns]


def test_only_the_exporters_store_is_hidden_from_git_by_an_import(store, cli, monkeypatch):
    assert cli("export", "-o", "x.jsonl").code == 0
    monkeypatch.setenv("SPANREEL_TRACES", "usual")
    assert [cli("import", "x.jsonl", "-o", folder).code for folder in ("usual", "fixtures/")] == [0, 0]
    assert (Path("usual/.gitignore").read_text(), Path("fixtures/.gitignore").exists()) == ("*\n", False)


def test_extract_takes_a_run_with_all_its_traces(store, cli):
    assert cli("extract", store[4].run_id, "-o", "run.jsonl").code == 0
    assert {each.span_id for each in read_spans(Path("run.jsonl"))} == {each.span_id for each in store[4:]}


def test_extract_says_what_is_wrong(store, cli):
    for id, cause in (
        ("abcd", "Several ids"),
        ("99", "No trace or run"),
        (" ", "Give a trace id"),
        ("'", "No trace"),
    ):
        result = cli("extract", id, "-o", "x.jsonl")
        assert (result.code, cause in result.err, Path("x.jsonl").exists()) == (2, True, False)
    assert "no call to replay" in cli("extract", "abcd2", "-o", "x.jsonl").err
    assert "--force" in cli("extract", "abcd1", "-o", "x.jsonl").err
    assert cli("extract", "abcd1", "-o", "x.jsonl", "--force").code == 0


def test_extract_reads_a_lake(store, cli):
    assert cli("push", ".spanreel/traces", "lake").code == 0
    url = Path("lake").absolute().as_uri()
    assert cli("extract", "abcd1", url, "-o", "x.jsonl", "--since", "2026-12-01").code == 0
    assert [each for each in read_spans(Path("x.jsonl")) if each.category != "session"] == store[:3]
    assert "No trace" in cli("extract", "abcd1", url, "-o", "x.jsonl", "--since", "2026-12-02").err
