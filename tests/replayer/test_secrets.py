"""No credential reaches the disk, and a scrubbed recording still replays."""

import json
import os
import subprocess
import sys
from pathlib import Path

import anthropic
import duckdb
import httpx
import openai
import pytest
from google import genai
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import spanreel
from spanreel_instrumentation import scrubbing
from spanreel_instrumentation.dialects.framing import json_response, sse_response

KEY, OTHER_KEY = "plain0dummy0credential0one", "plain0dummy0credential0two"
SHAPED = "sk-proj-" + "a1B2" * 12


def stored_text(folder):
    """Every file's bytes, and every decoded column."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    texts = [path.read_bytes().decode("latin-1") for path in files]
    for path in files:
        if path.suffix == ".duckdb":
            with duckdb.connect(path, read_only=True) as connection:
                texts.append(repr(connection.sql("from spans").fetchall()))
    return "".join(texts)


def through_openai(url, key, text):
    client = openai.OpenAI(api_key=key, base_url=url, organization="org-private1", default_query={"key": key})
    return client.responses.create(model="m", input=text).output_text


def through_anthropic(url, key, text):
    client = anthropic.Anthropic(api_key=key, base_url=url, default_headers={"cookie": "id=private2"})
    messages = [{"role": "user", "content": text}]
    return client.messages.create(model="m", max_tokens=9, messages=messages).content[0].text


def through_gemini(url, key, text):
    with genai.Client(api_key=key, http_options={"base_url": url}) as client:
        return client.models.generate_content(model="m", contents=text).text


@pytest.mark.parametrize("ask", [through_openai, through_anthropic, through_gemini])
def test_a_key_in_a_header_a_query_and_a_message_is_stored_nowhere(chat, workdir, ask):
    with spanreel.session("run"):
        ask(chat.url, KEY, f"Mine is {KEY}, hers {SHAPED}.")
        while_running = stored_text(workdir)
    for text in (while_running, stored_text(workdir)):
        assert "Mine is" in text
        assert not [secret for secret in (KEY, SHAPED, "private1", "private2") if secret in text]
    with chat.replay():
        answer = ask(chat.url, OTHER_KEY, f"Mine is {OTHER_KEY}, hers {SHAPED}.")
    assert answer == f"echo: Mine is {OTHER_KEY}, hers {SHAPED}."


def test_a_key_in_an_error_a_tool_a_note_and_across_chunks(chat, workdir, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    pieces = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in (KEY[:9], KEY[9:])]
    chat.answer_with(json_response({"error": {"message": f"bad {KEY}"}}, 400), sse_response(pieces))

    @spanreel.tool
    def log_in(token):
        raise ValueError(f"refused {token}")

    with chat.record() as run, spanreel.agent(f"for {KEY}", input=KEY):
        with pytest.raises(openai.BadRequestError):
            chat.ask()
        with pytest.raises(ValueError):
            log_in(KEY)
        assert "".join(chunk.choices[0].delta.content for chunk in chat.create(stream=True)) == KEY
    assert len(run.calls) == 3
    assert KEY[9:] not in stored_text(workdir)


def test_a_short_dummy_key_harms_no_prompt(chat):
    with chat.record() as run:
        chat.ask("Is ollama running?", client=chat.new_client(api_key="ollama"))
    assert "Is ollama running?" in run.path.read_text()


def test_personal_data_is_scrubbed_on_request_and_different_values_stay_different(chat, workdir):
    options = {"redact": ["email", "card", r"ACCT-\d+"], "redact_keys": ["ssn"]}

    def ask(address):
        return chat.ask(f"{address} 4111 1111 1111 1111 ACCT-77", metadata={"ssn": "078-05-1120"})

    with chat.record(**options):
        ask("a@example.com")
    text = stored_text(workdir)
    assert not [secret for secret in ("a@example.com", "4111 1111", "ACCT-77", "078-05") if secret in text]
    with chat.replay(**options):
        assert ask("a@example.com").startswith("echo: a@example.com")
    assert "b@example.com" not in chat.miss(lambda: ask("b@example.com"), **options)


def test_a_recording_from_before_a_pattern_still_matches(chat):
    with chat.record():
        chat.ask(system="Write to a@example.com")
    with chat.replay(redact=["email"]):
        chat.ask(system="Write to a@example.com")
    assert "changed" in chat.miss(lambda: chat.ask(system="Write to b@example.com"), redact=["email"])


@pytest.mark.parametrize("stream", [False, True])
def test_an_exporters_own_rules_apply_to_calls_and_its_trace_replays(chat, workdir, stream):
    options, provider = {"redact": ["email"], "redact_keys": ["ssn"]}, TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spanreel.DuckDBSpanExporter("x.jsonl", **options)))

    def ask():
        reply = chat.create("ann@example.com", metadata={"ssn": "078-05-1120"}, stream=stream)
        if stream:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        return reply.choices[0].message.content

    spanreel.instrument(tracer_provider=provider)
    try:
        answer = ask()
    finally:
        spanreel.uninstrument()
        provider.shutdown()
    assert not [value for value in ("ann@", "example.com", "078-05") if value in stored_text(workdir)]
    with chat.replay("x.jsonl", **options):
        assert ask() == answer == "echo: ann@example.com"


@pytest.mark.parametrize("rule", [{"redact": ["email"]}, {"redact_keys": ["to"]}])
def test_so_does_each_kind_of_rule_alone(chat, workdir, rule):
    exporter = spanreel.DuckDBSpanExporter("x.jsonl", **rule)
    with spanreel.session("run", "passthrough"):
        chat.ask(metadata={"to": "ann@example.com"})
    exporter.shutdown()
    assert "echo: hello" in stored_text(workdir) and "ann@" not in stored_text(workdir)


def asks_about_an_account(chat, spell):
    @spanreel.tool
    def account():
        return {"contraseña": "078-05-1120", "pin": 90210777, "plan": "basic"}

    return lambda: chat.ask(spell(account()))


@pytest.mark.parametrize("spell", [json.dumps, str, lambda record: f"Sum up:\n{json.dumps(record)}"])
def test_a_named_field_is_scrubbed_and_replays_however_a_tools_result_is_printed(chat, workdir, spell):
    ask, options = asks_about_an_account(chat, spell), {"redact_keys": ["contraseña", "pin"]}
    for session in (chat.record, chat.replay):
        with session(**options):
            assert "basic" in ask()
    assert not [value for value in ("078-05", "90210777") if value in stored_text(workdir)]


def test_a_named_fields_value_in_free_text_is_explained_and_the_fix_works(chat, workdir):
    ask = asks_about_an_account(chat, lambda record: f"Is {record['contraseña']} valid?")
    options = {"redact_keys": ["contraseña"]}
    with chat.record(**options):
        ask()
    assert "add a redact pattern" in chat.miss(ask, **options)

    options["redact"] = [r"\d{3}-\d\d-\d{4}"]
    for session in (chat.record, chat.replay):
        with session(**options):
            assert ask().endswith("valid?")
    assert "078-05" not in stored_text(workdir / ".spanreel/recordings")
    assert "redact pattern" not in chat.miss(lambda: chat.ask("Is 078-05-1121 valid?"), **options)


def test_a_recording_that_was_scrubbed_less_matches_the_same_values_only(chat):
    @spanreel.tool
    def look_up(note):
        return "found"

    def ask(pin):
        chat.ask(f"{look_up(str({'pin': pin}))}: {{'pin': {pin}}}", metadata={"ssn": "078-05-1120"})

    with chat.record(redact_keys=["ssn"]):
        ask(90210777)
    with chat.replay(redact_keys=["ssn", "pin"]):
        ask(90210777)
    message = chat.miss(lambda: ask(90210778), redact_keys=["ssn", "pin"])
    assert "changed" in message and "9021077" not in message


def test_a_token_from_plain_http_is_scrubbed_and_the_flow_still_replays(chat, workdir):
    chat.other = lambda request: json_response({"access_token": KEY} if "login" in request.url else {"ok": 1})

    def agent():
        with httpx.Client(base_url=chat.url, verify=False) as client:
            token = client.post("/login", data={"client_secret": OTHER_KEY}).json()["access_token"]
            return client.get("/me", headers={"authorization": f"Bearer {token}"}).text

    for session in (chat.record(allow_hosts=[]), chat.replay(allow_hosts=[])):
        with session:
            assert json.loads(agent()) == {"ok": 1}
    assert "credential0" not in stored_text(workdir)


def test_a_key_from_a_vault_is_stored_nowhere_and_the_flow_still_replays(chat, workdir):
    chat.other = lambda request: json_response({"value": KEY})
    for session in (chat.record(allow_hosts=[]), chat.replay(allow_hosts=[])):
        with session:
            key = httpx.get(f"{chat.url}/secrets/model", verify=False).json()["value"]
            through_openai(chat.url, key, "Hi")
    assert "credential0" not in stored_text(workdir)


def test_a_recording_from_before_a_field_was_known_as_a_secret_still_matches(chat, workdir, monkeypatch):
    chat.other = lambda request: json_response({})

    def register(secret):
        httpx.post(f"{chat.url}/hooks", json={"signing_secret": secret}, verify=False)
        chat.ask(f"It is signed with {secret}.")

    with monkeypatch.context() as earlier:
        earlier.setattr(scrubbing, "_is_named_a_credential", lambda *_: False)
        with chat.record(allow_hosts=[]):
            register(unknown := "an0earlier0release0missed0this")
    assert unknown in stored_text(workdir)
    with chat.replay(allow_hosts=[]) as run:
        register(unknown)
    assert run.report.replayed == 2


@pytest.mark.parametrize(
    "query",
    [
        f"X-Amz-Credential=AKIA{'A1' * 8}%2F20261201%2Fs3&X-Amz-Signature={KEY * 2}",
        f"sp=r&sig=a%2B{KEY}%3D",
        f"after=7&access_token={KEY}",
        f"alt=media&key={SHAPED}",
        "user=credential0%40example.com",
    ],
)
def test_a_link_from_a_reply_is_scrubbed_and_can_be_followed_in_replay(chat, workdir, query):
    link = f"{chat.url}/picture?{query}"
    chat.other = lambda request: json_response({"link": link} if "draw" in request.url else {"ok": 1})
    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[], redact=["email"]):
            given = httpx.post(f"{chat.url}/draw", verify=False).json()["link"]
            assert httpx.get(given, verify=False).json() == {"ok": 1}
    assert "credential0" not in stored_text(workdir)


def test_a_token_in_a_path_is_stored_nowhere_and_a_dummy_replays(chat, workdir):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json={"ok": True}))
    for session, token in (chat.record(), f"123456789:{KEY}"), (chat.replay(), "dummy"):
        with session as run, httpx.Client(transport=transport) as client:
            client.post(f"https://api.telegram.org/bot{token}/sendMessage", json={"text": "Hi"})
    assert run.report.replayed == 1
    assert "credential0" not in stored_text(workdir)


def test_a_key_from_any_variable_leaves_a_tools_arguments_and_its_placeholder_replays(
    chat, workdir, monkeypatch
):
    @spanreel.tool
    def rate(currency, key):
        return 1.1

    monkeypatch.setenv("RATES_API_KEY", KEY)
    with chat.record():
        rate("EUR", os.environ["RATES_API_KEY"])
    assert "credential0" not in stored_text(workdir)
    monkeypatch.delenv("RATES_API_KEY")
    assert "placeholder_keys" in chat.miss(lambda: rate("EUR", None))
    assert "placeholder_keys" not in chat.miss(lambda: rate("GBP", None))
    with chat.replay(placeholder_keys=["RATES_API_KEY"]) as run:
        rate("EUR", os.environ["RATES_API_KEY"])
    assert run.report.replayed == 1


LOGIN = """
import httpx
session_id = httpx.post(f"{url}/login", verify=False).json()["sessionId"]
httpx.post(f"{url}/check", json={"id": session_id}, verify=False)
httpx.get(f"{url}/me", headers={"authorization": f"Bearer {session_id}"}, verify=False)
"""


@pytest.mark.parametrize("in_child", [False, True])
def test_a_token_that_only_a_later_header_shows_to_be_one_is_not_saved(chat, workdir, in_child):
    chat.other = lambda request: json_response({"sessionId": KEY} if "login" in request.url else {})
    program = f"url = {chat.url!r}{LOGIN}"
    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[]) as run:
            subprocess.run([sys.executable, "-c", program], check=True) if in_child else exec(program)
    assert run.report.replayed == 3
    assert "credential0" not in stored_text(workdir)


def test_nor_is_a_key_that_a_tool_fetched_or_an_agent_was_given(chat, workdir):
    @spanreel.tool
    def load_key():
        return Path(KEY)  # whose type is stored too

    for mode in (chat.record, chat.replay):
        with mode() as run, spanreel.agent("support", input={"key": OTHER_KEY}):
            for key in (str(load_key()), OTHER_KEY):
                chat.ask(client=chat.new_client(api_key=key))
    assert run.report.replayed == 3
    assert "credential0" not in stored_text(workdir)


@pytest.mark.parametrize(("header", "is_sent_first"), [("x-partition-key", False), ("x-api-key", True)])
def test_a_value_that_replay_needs_is_not_scrubbed_afterwards(chat, header, is_sent_first):
    chat.other = lambda request: json_response({"id": KEY})
    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[]):
            made = httpx.post(f"{chat.url}/orders", json=[KEY] * is_sent_first, verify=False).json()
            httpx.get(f"{chat.url}/orders", headers={header: made["id"]}, verify=False)
        assert made == {"id": KEY}
