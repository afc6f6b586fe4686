import json
import re
from pathlib import Path

import pytest

from spanreel.cli.commands.ui import project_at
from spanreel.web.rendering import run_url
from spanreel_instrumentation import attributes as attr
from tests.analytics.simulation import traffic
from tests.support.spans import llm, save, session, span, tool
from tests.support.systems import posix_only
from tests.web.pages import MARKUP

STORE = ".spanreel/traces/store.jsonl"


def recording(name, *spans, **columns):
    spans = session(name, *spans, **columns)
    save(f".spanreel/recordings/{spans[0].run_id}.jsonl", spans)
    return spans


def names(page):
    return re.findall(r'<td[^>]*><a href="/runs/[^/"]+">(.*?)</a>', page.html)


def test_an_empty_store_says_how_to_record_and_then_shows_what_arrives(tab):
    assert "spanreel record" in tab.get("/").text
    assert "spanreel record" in tab.get("/runs").text
    for path in ("", "/latency", "/drift", "/scenarios"):
        assert tab.get(f"/dashboards{path}").find("div", **{"class": "empty"})
    assert not Path(".spanreel").exists()
    recording("checkout", llm())
    start = tab.get("/").text
    assert "Latest run" in start and start.count("checkout") == 1


def test_a_damaged_file_is_named_and_the_rest_is_shown(tab):
    recording("sound", llm())
    Path(".spanreel/recordings/cut.duckdb").write_bytes(b"DUCK")
    page = tab.get("/runs")
    assert "cut.duckdb" in page.text and names(page) == ["sound"]


def test_runs_are_searched_filtered_and_sorted(tab):
    recording("cheap", llm("gpt-4o-mini", prompt='Say "100%_done"', at=3), at=3)
    recording("costly", llm("gpt-4o", (9000, 900), answer="Grüße", at=2), tool("refund", at=2), at=2)
    recording("broken", llm(at=1, ms=900, status="error"), status="error", at=1)

    def found(**query):
        return names(tab.get("/runs", **query))

    assert found() == ["cheap", "costly", "broken"]
    assert found(sort="cost_usd") == ["costly", "broken", "cheap"]
    assert found(sort="duration_ms")[0] == "broken"
    assert found(q="COST") == found(q="refund") == found(q="grüße") == ["costly"]
    assert found(q='"100%_done"') == found(model="gpt-4o-mini") == ["cheap"]
    assert found(status="failed") == ["broken"]
    assert found(status="ok", model="gpt-4o") == ["costly"]
    assert found(q="' OR true --") == found(q=MARKUP) == found(replay="passed") == []
    assert len(found(replay="none")) == 3
    assert "9,900" in tab.get("/runs").text
    assert "Bad sort" in tab.get("/runs", 400, sort="1; DROP TABLE run_list").text


@pytest.mark.parametrize("form", ["jsonl", "duckdb"])
def test_a_search_passes_over_the_words_that_every_call_has(tab, chat, form):
    words = ["user", "python", "length", "content", "text", "body", "tokens", '"role": "x"']
    for name, question in (("plain", "Hello"), ("wordy", " ".join(words))):
        with chat.record(name, recording_format=form):
            reply = chat.create(question)
    for word in (*words, reply.id):
        assert names(tab.get("/runs", q=word)) == ["wordy"], word
    recording("granted", tool(arguments='{"role":"admin"}'))
    assert names(tab.get("/runs", q="admin")) == ["granted"]


def test_pages_hold_every_run_once(tab):
    save(STORE, [span("agent", f"run {number}") for number in range(120)])
    pages = [tab.get("/runs", page=number) for number in (1, 2, 3)]
    assert sorted(name for page in pages for name in names(page)) == sorted(f"run {n}" for n in range(120))
    assert "101–120 of 120 runs" in pages[2].text
    assert [bool(page.find("a", rel="next")) for page in pages] == [True, True, False]


def test_the_explorer_nests_spans_and_reads_payloads_only_for_the_selected_one(tab):
    lookup = tool("lookup", {"order": "A-17"}, {"state": "lost"}, at=1)
    request = span(
        "http", parent=lookup, at=1, extra={attr.HTTP_METHOD: "GET", attr.URL: "http://shop.test/orders"}
    )
    first = llm(prompt="first question", answer="first answer")
    root = recording("run", first, lookup, request, llm(prompt="last question", at=2))[0]
    url = run_url(root.run_id)

    page = tab.get(url)
    rows = [(row["data-kind"], row["aria-level"]) for row in page.find("a", role="treeitem")]
    assert rows == [("session", "1"), ("llm", "2"), ("tool", "2"), ("http", "3"), ("llm", "2")]
    assert "last question" in page.text and "first answer" not in page.html and "A-17" not in page.html

    linked = tab.get(run_url(root.run_id, first.span_id))
    assert "first answer" in linked.text and "$0.00035" in linked.text
    assert linked.find("a", **{"aria-selected": "true"})[0]["data-span"] == first.span_id
    assert "order A-17" in tab.get(f"{url}/span", span=lookup.span_id).text
    assert attr.REQUEST_BODY not in linked.text
    assert attr.REQUEST_BODY in tab.get(f"{url}/payloads", span=first.span_id).text
    tab.get(url, 404, span="0")
    tab.get("/runs/gone", 404)


def test_text_from_a_trace_is_never_markup(tab):
    parts = [
        {"type": "text", "content": MARKUP},
        {"type": "uri", "modality": "image", "uri": "/pixel.png"},
        {"type": "blob", "mime_type": "image/svg+xml", "content": "PHN2Zy8+"},
        {"type": "tool_call", "id": MARKUP, "name": MARKUP, "arguments": {MARKUP: MARKUP}},
        {"type": MARKUP},
    ]
    extra = {attr.INPUT_MESSAGES: json.dumps([{"role": MARKUP, "parts": parts}]), MARKUP: MARKUP}
    spans = session(
        MARKUP, llm(MARKUP, extra=extra, error_type=MARKUP), llm(MARKUP), tool(MARKUP, result=MARKUP)
    )
    for each in spans:
        each.attributes[attr.RUN_ID], each.status_message = f"../{MARKUP}%2F", MARKUP
    save(STORE, spans)
    url = run_url(spans[0].run_id)
    for path in (
        "/",
        "/runs",
        "/dashboards",
        "/dashboards/latency",
        *(url + part for part in ("", "/replays", "/export")),
    ):
        assert MARKUP in tab.get(path).text
    for each in spans:
        page = tab.get(f"{url}/span", span=each.span_id)
        assert MARKUP in page.text and not page.find("img")


@pytest.mark.parametrize(
    "messages",
    [
        "not JSON",
        "7",
        '{"role": 1}',
        '[null, {"parts": 3}, {"parts": [[], {"type": "text"}]}]',
        '["\\ud800"]',
    ],
)
def test_messages_of_any_shape_are_shown(tab, messages):
    names = (attr.INPUT_MESSAGES, attr.OUTPUT_MESSAGES, attr.SYSTEM_INSTRUCTIONS, attr.TOOL_DEFINITIONS)
    save(STORE, [call := llm(extra=dict.fromkeys(names, messages))])
    assert "Conversation" in tab.get(run_url(call.run_id)).text


@posix_only
def test_a_run_in_a_store_says_how_to_make_it_replayable(tab):
    save(STORE, [call := llm(prompt="hello")])
    assert (
        f"spanreel extract {call.run_id} .spanreel/traces" in tab.get(f"{run_url(call.run_id)}/replays").text
    )


def test_drift_over_too_few_calls_is_not_called_steady(tab):
    save(STORE, [*traffic(1, 2, day="2026-12-01"), *traffic(2, 2, day="2026-12-09")])
    assert "Too few calls to tell" in tab.get("/dashboards/drift").text


def test_dashboards_show_the_reports_figures_and_a_planted_drift(tab, cli):
    spans = [
        *traffic(1, 80, day="2026-12-01"),
        *traffic(2, 80, growth=2, day="2026-12-09"),
        llm("homemade:7b"),
        llm(extra={"spanreel.usage.tier": "scale"}),
        llm("openai/gpt-4o", provider="openrouter", extra={attr.CHARGE: 7.0}),
    ]
    save(STORE, spans)
    [spent] = json.loads(cli("sql", "SELECT sum(cost_usd) AS usd FROM llm_calls", "--format", "json").out)
    cost = tab.get("/dashboards")
    assert (
        f"Spent ${spent['usd']:.2f}"[:10] in cost.text
        and "No price is known for 1 call to homemade:7b" in cost.text
    )
    assert "price stands in for gpt-4o in scale" in cost.text
    assert "openrouter says that it charged $7.00" in cost.text
    assert "Dec 0" in cost.text and "currentColor" in cost.html
    assert tab.get("/dashboards/latency", by="provider").find("figure")
    assert re.search(r"input tokens [^a-z]* higher", tab.get("/dashboards/drift").text)
    assert "no live model calls" in tab.get("/dashboards/drift", split="2020-01-01T00:00").text


@pytest.mark.parametrize("format", ["html", "jsonl", "json"])
def test_a_download_has_payloads_only_when_asked(tab, format):
    url = run_url(recording('a "run"\r\n', llm(prompt="private words"))[0].run_id)
    plain, full = (
        tab.client.get(f"{url}/download", params={"format": format, "payloads": on}) for on in ("", "on")
    )
    assert "gpt-4o" in plain.text and "private words" not in plain.text and "private words" in full.text
    assert plain.headers["content-disposition"] == f'attachment; filename="a-run-.{format}"'


def test_only_what_was_previewed_is_uploaded(tab, cli):
    key = "sk-proj-" + "a1B2c3D4" * 6
    url = run_url(recording("run", llm(prompt=f"my key is {key}"))[0].run_id) + "/export"
    recording("other", llm())
    asked = {"what": "run", "url": "lake", "payloads": "on"}

    preview = tab.post(url, **asked)
    assert "like a secret" in preview.text and "Nothing in it" not in preview.text and key not in preview.html
    [approved] = preview.find("input", name="approved")
    assert "Preview again" in tab.post(url, **asked | {"what": "all"}, approved=approved["value"]).text
    assert not list(Path().glob("lake/**/*.parquet"))

    assert "Uploaded" in tab.post(url, **asked, approved=approved["value"]).text
    assert cli("sql", "SELECT recording FROM runs", "lake", "--format", "csv").out.split() == [
        "recording",
        "run",
    ]
    assert "run.html" in tab.post(url, what="share").text


def test_a_path_shows_only_its_own_traces(open_tab):
    recording("usual", llm())
    save("elsewhere/run.jsonl", session("given", llm()))
    assert (
        names(open_tab("elsewhere").get("/runs"))
        == names(open_tab("else*/*.jsonl").get("/runs"))
        == ["given"]
    )


def test_a_call_from_outside_a_session_has_a_step_to_fork_from(tab):
    save(".spanreel/recordings/bug.jsonl", [call := llm()])
    assert attr.STEP not in call.attributes
    assert "Fork from here" in tab.get(run_url(call.run_id)).text


def test_costs_follow_a_change_of_prices(tab):
    save(".spanreel/recordings/run.jsonl", [llm(model="own", tokens=(1_000_000, 0))])
    Path("pyproject.toml").write_text("[tool.spanreel]\nprices = 'prices.toml'")
    for price in (7, 123):
        Path("prices.toml").write_text(f"[[price]]\nmodel = 'own'\ninput = {price}\noutput = 0")
        assert f"${price}" in tab.get("/runs").text


def test_a_folder_of_tests_is_no_project_for_the_history_in_it():
    Path("tests/.spanreel/history").mkdir(parents=True)
    assert project_at(Path("tests")) is None
    assert project_at(Path("tests/.spanreel")) == Path("tests")
    Path("tests/.spanreel/recordings").mkdir()
    assert project_at(Path("tests")) == Path("tests")


def test_an_extract_of_a_failed_trace_is_marked_as_failed(tab, cli):
    handler = span(name="handle", status="error")
    save("trace.jsonl", [handler, llm(parent=handler)])
    cli("extract", handler.trace_id, "trace.jsonl", "-o", "bug")
    assert re.search(r"<h1>bug .*failed.*</h1>", tab.get(f"/runs/{handler.run_id}").html)
