"""Tool calls that the provider gave no id, and for which the application makes one up."""

import httpx
import pytest

from spanreel_instrumentation.dialects.framing import json_response

QUESTION = {"role": "user", "parts": [{"text": "Weather?"}]}
CALLS = [{"name": "weather", "args": {"city": city}} for city in ("Oslo", "Rome")]


@pytest.fixture
def agent(chat):
    """Two turns with Gemini. `given` is the id of the reply's first call."""

    def post(*contents):
        url = f"{chat.url}/v1beta/models/m:generateContent"
        return httpx.post(url, json={"contents": contents}, verify=False).raise_for_status()

    def agent(ids, *, answers=None, result="mild", given=None, name="weather"):
        parts = [{"functionCall": CALLS[0] | ({"id": given} if given else {})}, {"functionCall": CALLS[1]}]
        chat.answer_with(
            json_response({"candidates": [{"content": {"role": "model", "parts": parts}}]}), "Ok"
        )
        post(QUESTION)
        calls = [
            {"functionCall": call | {"id": id, "name": name}} for call, id in zip(CALLS, ids, strict=True)
        ]
        results = [
            {"functionResponse": {"id": id, "name": name, "response": {"id": result}}}
            for id in answers or ids
        ]
        post(QUESTION, {"role": "model", "parts": calls}, {"role": "user", "parts": results})

    return agent


@pytest.mark.parametrize("options", [{}, {"match": "messages"}, {"redact_keys": ["ssn"]}])
@pytest.mark.parametrize("recording_format", ["jsonl", "duckdb"])
def test_they_may_differ(chat, agent, options, recording_format):
    with chat.record(recording_format=recording_format):
        agent("ab"), agent("cd", result="cold")
    with chat.replay(**options) as run:
        agent("ef", result="cold"), agent("ba")
    assert run.report.replayed == 4


@pytest.mark.parametrize(
    ("recorded", "asked"),
    [
        ({"ids": "ab"}, {"ids": "cd", "answers": "dc"}),
        ({"ids": "ab"}, {"ids": "cd", "answers": "cx"}),
        ({"ids": "ab"}, {"ids": "cc"}),
        ({"ids": "ab", "result": "a"}, {"ids": "cd", "result": "c"}),
        ({"ids": "ab", "given": "a"}, {"ids": "cd"}),
        ({"ids": "ab", "name": "another"}, {"ids": "cd", "name": "another"}),
    ],
    ids=["swapped results", "unknown call", "one id twice", "in a result", "the provider's", "another tool"],
)
def test_nothing_else_may(chat, agent, recorded, asked):
    with chat.record():
        agent(**recorded)
    assert "changed" in chat.miss(lambda: agent(**asked))


def test_a_miss_shows_only_the_real_change(chat, agent):
    with chat.record():
        agent("ab")
    message = chat.miss(lambda: agent("cd", result="cold"))
    assert "{+cold+}" in message and "functionCall.id" not in message
