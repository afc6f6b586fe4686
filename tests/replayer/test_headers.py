"""Request headers that are parameters of a call."""

import json
import warnings
from pathlib import Path

import anthropic
import httpx
import pytest
import requests

import spanreel
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.exchange import Response
from tests.instrumentation.sdks import CLAUDE, bedrock_client

pytestmark = pytest.mark.filterwarnings("error::spanreel.SpanreelWarning")


@pytest.fixture
def claude(chat):
    messages = anthropic.Anthropic(api_key="dummy", base_url=chat.url, max_retries=0).beta.messages

    def ask(*betas, text="Please explain the late fee policy."):
        asked = CLAUDE | {"model": "claude-haiku-4-5", "messages": [{"role": "user", "content": text}]}
        return messages.create(**asked, betas=list(betas) or anthropic.omit).content[0].text

    return ask


@pytest.mark.parametrize("recording_format", ["jsonl", "duckdb"])
@pytest.mark.parametrize(("old", "new"), [(["a"], []), ([], ["a"]), (["a"], ["a", "b"])])
def test_changed_betas_replay_with_one_warning(chat, claude, recording_format, old, new):
    with chat.record(recording_format=recording_format):
        answers = [claude(*old), claude(*old)]
    with pytest.warns(spanreel.SpanreelWarning) as caught, chat.replay() as run:
        assert [claude(*new), claude(*new)] == answers
    [message] = [str(each.message) for each in caught if each.category is spanreel.SpanreelWarning]
    assert message.startswith("Step 0") and 'match_headers=["anthropic-beta"]' in message
    assert f"from {','.join(old)!r} to {','.join(new)!r}" in message
    sent = run.sql("select payloads ->> '$.\"spanreel.request.headers\"' from llm_calls")[0][0]
    assert (f"anthropic-beta: {','.join(new)}" in sent) == bool(new)


@pytest.mark.parametrize("options", [{}, {"match_headers": ["anthropic-beta"]}])
def test_the_order_of_betas_means_nothing(chat, claude, options):
    with chat.record():
        answer = claude("a", "b")
    with chat.replay(**options):
        assert claude("b", "a") == answer


@pytest.mark.parametrize("options", [{}, {"match": "messages"}, {"semantic": True}, {"volatile": ["uuid"]}])
def test_a_matched_header_that_changed_is_a_mismatch(chat, claude, options):
    with chat.record():
        claude("a")
    message = chat.miss(lambda: claude("b"), match_headers=["Anthropic-Beta"], **options)
    assert "$headers.anthropic-beta: [-a-] {+b+}" in message and "if the change is intended" in message


def test_a_reworded_prompt_still_matches_beside_an_equal_header(chat, claude):
    with chat.record():
        answer = claude("a")
    with chat.replay(match_headers=["anthropic-beta"], semantic=True, semantic_threshold=0.6):
        assert claude("a", text="Please explain the late fee policy briefly.") == answer


def test_any_header_can_be_matched_and_others_pass_in_silence(chat):
    with chat.record():
        chat.ask(extra_headers={"x-tenant": "north"})
    with chat.replay():
        chat.ask(extra_headers={"x-tenant": "south"})
    with chat.replay(match_headers=["x-tenant", "authorization"]):
        chat.ask(extra_headers={"x-tenant": "north"}, client=chat.new_client(api_key="another"))
    assert "$headers.x-tenant" in chat.miss(chat.ask, match_headers="x-tenant")


def test_a_dropped_bedrock_guardrail_is_noticed(chat):
    client, body = bedrock_client(chat.url), json.dumps({"anthropic_version": "bedrock-2023-05-31", **CLAUDE})
    chat.other = lambda request: Response(200, [("content-type", "application/json")], [b'{"content": []}'])
    with chat.record():
        client.invoke_model(modelId="anthropic.claude", body=body, guardrailIdentifier="pii")["body"].read()
    with (
        pytest.warns(spanreel.SpanreelWarning, match="guardrailidentifier changed from 'pii'"),
        chat.replay(),
    ):
        client.invoke_model(modelId="anthropic.claude", body=body)["body"].read()


def test_the_parts_of_a_download_get_their_own_bytes_in_any_order(chat):
    chat.other = lambda request: Response(206, [], [request.headers["range"].encode()])

    def fetch(part):
        return httpx.get(f"{chat.url}/file", headers={"Range": part}, verify=False).text

    with chat.record(allow_hosts=[]):
        fetch("bytes=0-9"), fetch("bytes=10-19")
    with chat.replay(allow_hosts=[]):
        assert (fetch("bytes=10-19"), fetch("bytes=0-9")) == ("bytes=10-19", "bytes=0-9")
    with pytest.warns(spanreel.SpanreelWarning, match="GET .*/file .* range"), chat.replay(allow_hosts=[]):
        fetch("bytes=0-9"), fetch("bytes=20-29")


def test_another_clients_usual_headers_are_no_change(chat):
    with chat.record(allow_hosts=[]):
        seen = httpx.get(f"{chat.url}/stock", verify=False).json()
    with chat.replay(allow_hosts=[]):
        assert requests.get(f"{chat.url}/stock", headers={"Accept": None}).json() == seen


def test_a_secret_in_such_a_header_is_neither_a_change_nor_shown(chat):
    def fetch(tag):
        return httpx.get(f"{chat.url}/stock", headers={"If-Match": tag}, verify=False)

    options = {"allow_hosts": [], "redact": [r"tag-\d+"]}
    with chat.record(**options):
        fetch("tag-1")
    with chat.replay(**options):
        fetch("tag-1")
    with pytest.warns(spanreel.SpanreelWarning) as caught, chat.replay(**options):
        fetch("tag-2")
    [message] = [str(each.message) for each in caught if each.category is spanreel.SpanreelWarning]
    assert "REDACTED" in message and "tag-" not in message


def test_a_header_that_a_cassette_left_out_is_no_change(chat, cli):
    sent = {"method": "GET", "uri": f"{chat.url}/file", "body": None, "headers": {"range": ["bytes=0-9"]}}
    received = {"status": {"code": 200}, "headers": {}, "body": {"string": "part"}}
    Path("old.json").write_text(json.dumps({"interactions": [{"request": sent, "response": received}]}))
    assert cli("import", "old.json", "-o", "run").code == 0
    with chat.replay(allow_hosts=[]):
        requests.get(sent["uri"], headers={"range": "bytes=0-9", "accept-language": "de"})
    with pytest.warns(spanreel.SpanreelWarning, match="range"), chat.replay(allow_hosts=[]):
        requests.get(sent["uri"])


@pytest.mark.parametrize("odd", [5, [5], "anthropic-beta: a"])
def test_stored_headers_of_the_wrong_type_stop_no_replay(chat, claude, odd):
    with chat.record() as run:
        answer = claude("a")
    spans = read_spans(run.path)
    spans[1].attributes[attr.REQUEST_HEADERS] = odd
    write_spans(run.path, spans)
    with chat.replay():
        assert claude("a") == answer


def test_an_upload_of_another_type_replays_with_a_warning(chat):
    def upload(kind):
        return chat.client.files.create(file=("a.pdf", b"Content-Type: text/csv", kind), purpose="user_data")

    with chat.record():
        upload("application/pdf")
    with warnings.catch_warnings(action="error", category=spanreel.SpanreelWarning), chat.replay():
        upload("application/pdf; version=2")
    expected = r"changed from \['application/pdf'] to \['text/plain']"
    with pytest.warns(spanreel.SpanreelWarning, match=expected), chat.replay():
        upload("text/plain")
