"""What a cassette lacks, or holds beyond a recording of Spanreel's own."""

import json
from pathlib import Path

import httpx2
import pytest
import yaml

import spanreel
from spanreel import ReplayMismatch, SpanreelWarning
from tests.support.spans import llm, save

CHAT = "http://127.0.0.1:9/v1/chat/completions"
REPLY = {"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}


def question(text):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}


def call(url=CHAT, body=None, method="POST", **headers):
    return {
        "request": {"method": method, "uri": url, "body": body and json.dumps(body)},
        "response": {"status": {"code": 200}, "headers": headers, "body": {"string": json.dumps(REPLY)}},
    }


@pytest.fixture
def imported(cli):
    def run(*calls, name="run"):
        Path("c.yaml").write_text(yaml.safe_dump({"interactions": list(calls)}))
        cli("import", "c.yaml", "-o", f"{name}.jsonl")
        return f"{name}.jsonl"

    return run


@pytest.fixture
def client():
    return httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(418)))


def test_limits_on_latency_say_that_the_calls_were_never_timed(imported, client):
    path = imported(call(body=question("a")))
    with (
        pytest.warns(SpanreelWarning, match="max_latency_ms leaves out model calls that were never timed"),
        spanreel.session(path, "replay", max_latency_ms=60_000) as run,
    ):
        client.post(CHAT, json=question("a"))
        with pytest.warns(SpanreelWarning, match="latency_under leaves out model calls"):
            spanreel.expect(run, latency_under="1m")


def test_the_days_between_a_cassettes_dates_are_no_latency(imported, cli):
    dates = ("Sun, 01 Mar 2026 10:00:00 GMT", "Mon, 09 Mar 2026 10:00:00 GMT")
    path = imported(*(call(body=question(date), date=date) for date in dates))
    Path("quick.yaml").write_text("expectations: [latency_under: 1s]")
    with pytest.warns(SpanreelWarning, match="never timed"):
        assert cli("scenario", "check", path, "-s", "quick.yaml").code == 0
    timed = save("timed.jsonl", [llm(ms=800)])
    [row] = json.loads(cli("latency", path, timed, "--only", "calls", "--format", "json").out)
    assert (row["calls"], row["p50_ms"]) == (3, 800)
    [run] = json.loads(cli("latency", path, timed, "--only", "runs", "--format", "json").out)
    assert run["duration_ms"] == 800


def test_drift_and_mining_find_no_latency_in_cassettes(imported, cli):
    for number in range(40):
        path = imported(call(body=question(str(number))))
    timed = save("timed.jsonl", [llm(ms=800 + number) for number in range(40)])
    assert cli("drift", path, timed, "--fail-on", "latency").code == 0
    assert "latency" not in cli("scenario", "mine", path, "--format", "json").out


def test_calls_are_numbered_in_order(imported, client, cli):
    first, second = (
        imported(*(call(body=question(text)) for text in each), name=each) for each in ("ab", "ac")
    )
    assert "First divergence: step 1," in cli("diff", first, second).out
    assert "#1" in cli("show", first).out
    with (
        pytest.raises(ReplayMismatch, match="recorded as step 1, and step 0"),
        spanreel.session(first, "replay", strict_order=True),
    ):
        client.post(CHAT, json=question("b"))


def test_a_miss_says_that_the_request_was_stored_without_its_body(imported, client):
    with pytest.raises(ReplayMismatch, match="with no body"), spanreel.session(imported(call()), "replay"):
        client.post(CHAT, json=question("a"))


def test_a_call_that_allow_hosts_sends_live_is_named(imported, client):
    path = imported(call(body=question("a")), call(url := "http://127.0.0.1:9/orders", method="GET"))
    with pytest.warns(SpanreelWarning, match=r"/orders\. allow_hosts lets"), spanreel.session(path, "replay"):
        client.post(CHAT, json=question("a"))
        assert client.get(url).status_code == 418


@pytest.mark.filterwarnings("error::spanreel.SpanreelWarning")
def test_a_default_port_a_heads_length_and_telemetry_replay_as_they_were(imported, client):
    head = call("https://shop.test:443/file", method="HEAD", **{"content-length": "5000"})
    with spanreel.session(imported(head, call("https://shop.test/v1/traces/ingest", {"a": 1})), "replay"):
        assert client.head("https://shop.test:443/file").headers["content-length"] == "5000"
