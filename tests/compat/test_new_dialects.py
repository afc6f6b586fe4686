"""A call that was stored as plain HTTP still replays once its API has a dialect."""

import httpx2
import pytest

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.seams import driver
from spanreel_replayer import recorded


@spanreel.tool
def shout(text):
    return text.upper()


def agent(url, question):
    for _ in range(2):
        reply = httpx2.post(f"{url}/v1/interactions", json={"model": "m", "input": question}).json()
        question = shout(reply["steps"][0]["content"][0]["text"])
    return question


@pytest.mark.parametrize(("name", "is_large"), [("a.jsonl", False), ("a.duckdb", False), ("a.duckdb", True)])
def test_it_replays_as_a_model_call(name, is_large, monkeypatch):
    with ScriptedProvider() as provider, monkeypatch.context() as earlier:
        earlier.setattr(driver, "find_dialect", lambda *_: None)
        with spanreel.session(name, "record", allow_hosts=[]) as run:
            answer = agent(provider.url, "Hi")
    assert [call.category for call in run.calls] == ["http", "tool"] * 2
    if is_large:
        monkeypatch.setattr(recorded, "_LARGE_FILE_BYTES", 0)

    with spanreel.session(name, "replay") as run:
        assert agent(provider.url, "Hi") == answer
    assert [(call.name, call.step) for call in run.calls] == [("m", 0), ("shout", 1), ("m", 2), ("shout", 3)]
    assert run.sql("select count(output_tokens) from llm_calls") == [(2,)]
    with pytest.raises(spanreel.ReplayMismatch, match="Bye"), spanreel.session(name, "replay"):
        agent(provider.url, "Bye")


def test_a_body_that_is_sent_unread_stays_plain_http():
    def ask():
        return httpx2.post(f"{provider.url}/v1/responses", content=iter([b'{"model":"m","input":"Hi"}'])).text

    with ScriptedProvider() as provider, spanreel.session("a.jsonl", "record", allow_hosts=[]):
        answer = ask()
    with spanreel.session("a.jsonl", "replay", allow_hosts=[]) as run:
        assert ask() == answer
    assert [call.category for call in run.calls] == ["http"]
