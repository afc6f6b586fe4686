"""The app in real Chromium. The model and the shop behind the agent are scripted."""

import json
import re
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest

from spanreel.scripted import ScriptedProvider
from spanreel.web.export import run_page
from tests.real.browser import launched, served
from tests.support.spans import llm, save, session, tool
from tests.web import shop

expect = pytest.importorskip("playwright.sync_api").expect
PATIENCE_MS = 180_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture
def visiting(chromium):
    """`visiting(url)` is a page that may log no error and ask for nothing outside that origin or file."""
    with launched(chromium) as browser:

        @contextmanager
        def visit(url, **settings):
            faults, own = [], re.match(r"http://[^/]+/|[^#]+", url)[0]
            page = browser.new_page(viewport={"width": 1280, "height": 720}, **settings)
            page.set_default_timeout(PATIENCE_MS)
            page.on(
                "console",
                lambda message: message.type in ("error", "warning") and faults.append(message.text),
            )
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
            page.goto(url)
            yield page
            assert not faults
            page.close()

        yield visit


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def follow(page, name):
    page.get_by_role("link", name=name).first.click()


def arrive(page, heading):
    expect(page.get_by_role("heading", name=heading).first).to_be_visible()
    page.wait_for_load_state()
    for width in (360, 1280):  # a phone's, or that of a window at high zoom, and back
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    unlabelled = "fields => fields.filter(field => !field.labels.length && !field.ariaLabel).length"
    assert page.locator("input:not([type=hidden]), select, textarea").evaluate_all(unlabelled) == 0


def test_record_explore_replay_experiment_and_generate_a_test(visiting, cli, monkeypatch):
    with shop.provider() as provider, ScriptedProvider() as outside:
        for name, value in shop.variables(provider.url).items():
            monkeypatch.setenv(name, value)
        question = (
            f'</textarea><script src="{outside.url}/a.js"></script>'
            f'<img src="{outside.url}/a.png" onerror="alert(1)">'
            f"<style>@import '{outside.url}/a.css';</style> ![lamp]({outside.url}/b.png) Refund A-1042"
        )
        with served() as url, visiting(url, permissions=["clipboard-read", "clipboard-write"]) as page:
            arrive(page, "No runs yet")
            assert "token" not in page.url
            assert cli("record", "refund", "--allow-hosts", "none", "--", *shop.install(question)).code == 0
            page.reload()
            follow(page, "Explore the trace")
            explore(page, question)
            calls = len(provider.requests)
            replay_and_generate_tests(page)
            assert len(provider.requests) == calls
            experiment(page, provider, question)
            record_again(page)
            query_and_dashboards(page)
        assert not outside.requests


def explore(page, question):
    arrive(page, "refund")
    rows, pane = page.get_by_role("treeitem"), page.get_by_role("region", name="Selected span")
    expect(rows).to_have_count(14)
    expect(pane).to_contain_text(question)
    for _ in range(6):
        page.keyboard.press("ArrowDown")
    expect(pane.get_by_role("heading", level=2)).to_have_text("look_up_order")
    expect(pane).to_contain_text("Arc desk lamp")
    page.keyboard.press("ArrowLeft")
    expect(rows).to_have_count(13)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(pane.get_by_role("heading", level=2)).to_contain_text("/orders/A-1042")

    rows.last.click()
    expect(pane).to_contain_text(shop.ANSWER)
    page.go_back()
    expect(pane.get_by_role("heading", level=2)).to_contain_text("/orders/A-1042")
    page.go_forward()
    page.reload()
    expect(rows.last).to_have_attribute("aria-selected", "true")
    pane.get_by_text("Raw payloads").click()
    expect(pane).to_contain_text("spanreel.request.body")
    page.keyboard.press("/")
    page.keyboard.type("policy")
    expect(rows).to_have_count(2)


def replay_and_generate_tests(page):
    press(page, "Replay")
    arrive(page, "Replay passed")
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "spanreel generate-test refund"
    press(page, "Generate a test")
    arrive(page, "The test passes")
    assert Path("tests/test_refund.py").exists()

    Path("prompt.txt").write_text(shop.PROMPT.replace("helpful", "terse"))
    follow(page, "Back to the run")
    press(page, "Replay")
    arrive(page, "Replay diverged")
    expect(page.locator("del")).to_have_text("helpful")
    expect(page.locator("ins")).to_have_text("terse")
    press(page, "Mismatched 1")
    expect(page.locator("#calls tr[data-group]:visible")).to_have_count(1)
    press(page, "Generate a diagnostic test")
    arrive(page, "The test passes")
    Path("prompt.txt").write_text(shop.PROMPT)
    follow(page, "Back to the run")


def experiment(page, provider, question):
    arrive(page, "refund")
    page.get_by_role("treeitem").last.click()
    follow(page, "Fork from here")
    expect(page.get_by_label("Input")).to_be_disabled()
    expect(page.get_by_label("User message")).to_have_value(question)
    page.get_by_label("System prompt").fill("You are terse.\nAnswer in one line.")
    page.get_by_label("Provider").select_option("anthropic")
    page.get_by_label("Label").fill("Terse, elsewhere")
    page.get_by_label("Hypothesis").fill("It costs less.")
    arrive(page, "Experiment")
    calls = len(provider.requests)
    press(page, "Preview")
    expect(page.get_by_text("Conversion to anthropic")).to_be_visible()
    press(page, "Edit")
    expect(page.get_by_label("Hypothesis")).to_have_value("It costs less.")
    press(page, "Preview")
    arrive(page, "Terse, elsewhere")
    assert len(provider.requests) == calls

    press(page, "Run live")
    arrive(page, "Side by side")
    [request] = provider.requests[calls:]
    assert request.url.endswith("/v1/messages")
    assert json.dumps("You are terse.\nAnswer in one line.").encode() in request.body
    expect(page.locator("#steps tbody").last).to_contain_text(shop.ANSWER)
    expect(page.locator("#steps tbody").last).to_contain_text(shop.TERSE_ANSWER)


def record_again(page):
    earlier = page.url.split("/")[4]
    follow(page, "Replays")
    follow(page, "Record again")
    press(page, "Record live")
    expect(page.get_by_role("treeitem")).to_have_count(14)
    assert earlier not in page.url
    follow(page, "Export")
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.suggested_filename == "refund.html"


def query_and_dashboards(page):
    for link, heading in (("Dashboards", "Cost by model"), ("Latency", "Slowest calls"), ("Drift", "found")):
        follow(page, link)
        arrive(page, heading)
    follow(page, "SQL")
    arrive(page, "Views")
    page.get_by_label("Query").fill("SELECT DISTINCT text FROM messages WHERE role = 'user'")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".results")).to_contain_text("<script src=")


@pytest.mark.parametrize("has_script", [True, False])
def test_a_page_opens_offline_with_or_without_javascript(visiting, has_script):
    spans = session("run", llm(prompt="<b>first</b>"), tool(result="second result", at=1))
    Path("run.html").write_text(run_page(spans, True), "utf-8")
    address = Path("run.html").absolute().as_uri()
    with visiting(address, java_script_enabled=has_script, offline=True, color_scheme="dark") as page:
        expect(page.locator(".detail:visible")).to_have_count(1 if has_script else 3)
        page.get_by_role("treeitem").last.click()
        expect(page.get_by_text("second result").first).to_be_in_viewport()
        assert page.url.endswith(f"#span-{spans[-1].span_id}")
        expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 22)")


def test_a_run_is_shared_on_s3_after_its_preview(visiting, s3):
    save("project/.spanreel/recordings/run.duckdb", session("run", llm(prompt="private words")))
    with served("project") as url, visiting(url) as page:
        follow(page, "Explore the trace")
        follow(page, "Export")
        page.get_by_label("Destination").fill(f"s3://{s3.bucket}/team")
        press(page, "Preview")
        arrive(page, "What would leave this machine")
        assert "Contents" not in s3.client().list_objects_v2(Bucket=s3.bucket)
        press(page, "Upload 2 files")
        arrive(page, "Uploaded")
        link = page.locator(".command pre").first.inner_text()
    assert link.startswith("http://127.0.0.1:")
    with urlopen(link) as shared:
        text = shared.read().decode()
    assert "gpt-4o" in text and "private words" not in text
