"""Other tools trace an application for real. Their OTLP is imported, and replayed with the provider gone."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_exporter.importing import import_files
from spanreel_exporter.otlp import decode_request, encode_request
from spanreel_instrumentation.dialects import DIALECTS
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.model import Reply, Usage, reply_of, text_part, tool_call_part
from spanreel_instrumentation.options import Options
from tests.real import other_tools_app as application
from tests.real.components import ROOT, venv_with
from tests.real.other_tools_app import TOOLS, App, cases_of

PACKAGES = {
    "official": (
        "opentelemetry-instrumentation-genai-openai",
        "opentelemetry-instrumentation-genai-anthropic",
    ),
    "openllmetry": ("traceloop-sdk", "httpx"),
    "openinference": ("openinference-instrumentation-openai", "openinference-instrumentation-anthropic"),
}
CASES = [(tool, case) for tool in TOOLS for case in cases_of(tool)]
FORECAST = {"city": "Köln", "degrees": 21}
USAGE = Usage(100, 20, 60)


def script(prompt):
    tools = [tool["name"] for tool in prompt.tools]
    parts = [text_part("Mild in Köln.\nAlso in Oslo." + " Really." * 20)]
    if prompt.parameters.get("seed") == 429:
        return DIALECTS["openai_chat"].write_error("rate_limit", "Slow down.")
    if prompt.parameters.get("max_tokens") == 401:
        return DIALECTS["anthropic"].write_error("authentication", "No.")
    if prompt.parameters.get("choice_count"):
        return Reply(
            reply_of(text_part("Mild.")).messages + reply_of(text_part("Warm.")).messages, usage=USAGE
        )
    if tools and prompt.messages[-1]["role"] != "tool":
        calls = [tool_call_part("weather", {"city": city}, f"call_{city[0]}") for city in ("Köln", "Oslo")]
        parts = [text_part("Let me look."), *calls]
    elif "final_result" in tools:
        parts = [tool_call_part("final_result", FORECAST, "call_end")]
    elif "response_format" in prompt.parameters:
        parts = [text_part(json.dumps(FORECAST))]
    return replace(reply_of(*parts), usage=USAGE)


def run_app(tool, phase, url, folder):
    python = sys.executable
    if tool in PACKAGES:
        python = venv_with(
            tool, "openai", "anthropic", "opentelemetry-exporter-otlp-proto-http", *PACKAGES[tool]
        )
    command = [python, "-m", application.__name__, tool, phase, url]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    return json.loads((folder / f"{phase}.json").read_text())


@cache
def run_traced(tool, base):
    """Each case is imported as a recording, and the provider has stopped."""
    (folder := base / tool).mkdir()
    with ScriptedProvider(script, other=lambda _: Response(200)) as provider:
        live = run_app(tool, "live", provider.url, folder)
    recordings, calls, waiting = folder / ".spanreel/recordings", {}, 0
    for sent in provider.requests:
        if not sent.url.endswith("/v1/traces"):
            waiting += "/v1/" in sent.url
            continue
        name = decode_request(sent.body, is_json=False).spans[-1].name
        (folder / f"{name}.pb").write_bytes(sent.body)
        calls[name], waiting = waiting, 0
        if not name.startswith("beside"):
            import_files([folder / f"{name}.pb"], recordings / f"{name}.jsonl", Options())
    return SimpleNamespace(tool=tool, folder=folder, dir=recordings, url=provider.url, calls=calls, **live)


@pytest.fixture
def traced(tool, tmp_path_factory):
    return run_traced(tool, tmp_path_factory.getbasetemp())


def replay(traced, case, recording=None, **changes):
    application.tool_runs.clear()
    app = App(traced.url, **{"tool": spanreel.tool(application.weather), **changes})
    with spanreel.session(recording or case, mode="replay", dir=traced.dir) as run:
        result = cases_of(traced.tool)[case](app)
    return result, run


each_tool = pytest.mark.parametrize("tool", TOOLS)
each_case = pytest.mark.parametrize(("tool", "case"), CASES)


@each_case
def test_the_application_replays_from_the_tools_spans(traced, case):
    result, run = replay(traced, case)
    assert result == traced.results[case]
    assert not application.tool_runs
    model_calls = [call for call in run.report.calls if call.category == "llm"]
    assert [call.reconstructed for call in model_calls] == [True] * traced.calls[case]


@each_tool
def test_it_replays_with_the_tool_still_tracing(traced, tool):
    assert run_app(tool, "replay", traced.url, traced.folder) == {"results": traced.results, "tool_runs": []}


@each_tool
def test_a_function_that_is_no_spanreel_tool_just_runs(traced):
    assert replay(traced, "chat", tool=application.weather)[0] == traced.results["chat"]
    assert application.tool_runs == ["Köln", "Oslo"]


@each_tool
@pytest.mark.parametrize(
    ("recorded", "asked"),
    [("chat", "responses_streamed"), ("responses_streamed", "chat"), ("messages", "chat_streamed")],
)
def test_the_reply_comes_in_the_dialect_and_form_asked_for(traced, recorded, asked, monkeypatch):
    monkeypatch.setenv("SPANREEL_MATCH_PARAMETERS", "false")  # Anthropic's API needs max_tokens
    assert replay(traced, asked, recorded)[0] == traced.results[asked]


@each_case
def test_a_changed_request_misses(traced, case):
    changes = [
        {"question": App.question.replace("Oslo", "Rom")},
        {"system": "You are not brief."},
        {"model": "model-2"},
    ]
    if "image" in case:
        changes += [{"image": App.image.replace("ggg", "gg0")}]
    elif case.removesuffix("_streamed") in ("chat", "responses", "messages"):
        changes += [{"description": "Last week's weather."}, {"tool": weather_elsewhere}]
    if not case.startswith("messages"):
        changes += [
            {"settings": settings} for settings in ({}, {"top_p": 0.6}, {"top_p": 0.5, "temperature": 0})
        ]
    passed = []
    for change in changes:
        try:
            replay(traced, case, **change)
            passed.append(change)
        except spanreel.ReplayMismatch as miss:
            assert " changed." in str(miss)
    assert not passed


def weather_elsewhere(city: str, unit: str = "C") -> dict:
    return {"city": city, "degrees": 22}


weather_elsewhere.__name__ = "weather"


@each_tool
def test_spans_without_content_are_unavailable(traced):
    with pytest.raises(spanreel.ReplayMismatch, match="payload is not stored"):
        replay(traced, "chat", "hidden")


@each_tool
@pytest.mark.parametrize("limit", [60, 150, 500])
@pytest.mark.parametrize("case", ["chat_streamed", "messages"])
def test_values_cut_by_a_length_limit_are_never_served(traced, case, limit, workdir):
    spans = decode_request((traced.folder / f"{case}.pb").read_bytes(), is_json=False).spans
    for span in spans:
        span.attributes |= {
            name: value[:limit] for name, value in span.attributes.items() if isinstance(value, str)
        }
    (workdir / "cut.pb").write_bytes(encode_request(spans, is_json=False))
    import_files([workdir / "cut.pb"], workdir / "cut.jsonl", Options())
    try:
        assert replay(traced, case, workdir / "cut.jsonl")[0] == traced.results[case]
    except spanreel.ReplayMismatch as miss:
        assert "payload is not stored" in str(miss)


def totals(*paths):
    with spanreel.connect(*paths) as connection:
        query = """SELECT root.name, count(*), sum(calls.input_tokens), sum(calls.output_tokens),
            sum(calls.cache_read_tokens), list(DISTINCT calls.request_model), count(calls.source)
            FROM llm_calls AS calls JOIN spans AS root USING (trace_id)
            WHERE root.parent_span_id IS NULL AND root.name <> 'hidden' GROUP BY ALL"""
        return {name.removeprefix("beside "): row for name, *row in connection.execute(query).fetchall()}


def expected_totals(traced, are_foreign):
    expected = {}
    for case in cases_of(traced.tool):
        count, has_failed = traced.calls[case], case in ("rate_limited", "messages_refused")
        tokens = [None if has_failed else count * each for each in (100, 20, 60)]
        expected[case] = [count, *tokens, ["model-1"], count * are_foreign]
    return expected


@each_tool
def test_imported_calls_count_in_llm_calls(traced):
    assert totals(traced.dir) == expected_totals(traced, are_foreign=True)


@each_tool
@pytest.mark.parametrize("case", ["chat", "messages", "messages_streamed"])
def test_with_their_replies(traced, case):
    with spanreel.connect(traced.dir / f"{case}.jsonl") as connection:
        first, *_ = connection.sql(
            "SELECT output_text, tool_names FROM llm_calls ORDER BY start_ns"
        ).fetchall()
    assert first == ("Let me look.", ["weather", "weather"])


@each_tool
def test_beside_spanreel_one_call_is_one_row(traced, workdir):
    assert totals(traced.folder / "beside.duckdb") == expected_totals(traced, are_foreign=False)
    import_files(sorted(traced.folder.glob("beside *.pb")), workdir / "backend.duckdb", Options())
    counts = {case: row[0] for case, row in totals(workdir / "backend.duckdb").items()}
    assert counts == {case: row[0] for case, row in expected_totals(traced, are_foreign=True).items()}


@each_tool
def test_a_trace_from_beside_spanreel_replays(traced, cli, workdir):
    for store in (traced.folder / "beside.duckdb", workdir / "backend.duckdb"):
        sent = traced.folder / "beside chat.pb"
        import_files([sent], workdir / "backend.duckdb", Options())
        trace_id = decode_request(sent.read_bytes(), is_json=False).spans[0].trace_id
        assert cli("extract", trace_id, store, "-o", "one.jsonl", "--force").code == 0
        assert replay(traced, "chat", workdir / "one.jsonl")[0] == traced.results["chat"]
        assert not application.tool_runs
