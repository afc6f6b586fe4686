"""No credential reaches the disk, and a scrubbed recording still replays."""

import json
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import spanreel
from spanreel_instrumentation.dialects.framing import json_response, sse_response
from tests.support.secrets import KEY, OTHER_KEY, SHAPED, stored_text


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


@pytest.mark.parametrize("value", [SHAPED, "credential0@example.com"])
def test_a_value_that_replay_puts_back_into_a_tools_result_stays_out_of_a_fork(chat, workdir, value):
    @spanreel.tool
    def confirm(text):
        return Path(text)

    for options in ({"mode": "record"}, {"fork_at_step": 1}):
        with spanreel.session("run", redact=["email"], **options) as run:
            assert confirm(value) == Path(value)
            chat.ask()
    assert run.report.replayed == 1
    assert value not in stored_text(workdir)


def test_a_variables_value_comes_back_in_a_replayed_or_cached_result(chat, workdir, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", KEY)
    ran = []

    def address():
        ran.append(True)
        return f"db.test?as={KEY}"

    for mode in (chat.record, chat.replay):
        assert spanreel.cached("address")(address)() == f"db.test?as={KEY}"
        with mode():
            assert spanreel.tool(address)() == f"db.test?as={KEY}"
    assert len(ran) == 2
    assert "credential0" not in stored_text(workdir)


def test_a_private_key_that_is_joined_from_a_tools_lines_replays(chat, workdir):
    @spanreel.tool
    def read_lines():
        return ["-----BEGIN PRIVATE KEY-----", "Zq8x" * 16, "T3vB" * 16, "-----END PRIVATE KEY-----"]

    for mode in (chat.record, chat.replay):
        with mode() as run:
            chat.ask("\n".join(read_lines()))
    assert run.report.replayed == 2
    assert "Zq8xZq8x" not in stored_text(workdir) and "T3vBT3vB" not in stored_text(workdir)


def test_a_dummy_key_in_capitals_is_no_article_number(chat):
    for mode, key in (chat.record, SHAPED), (chat.replay, "sk-DUMMY-KEY-FOR-THE-TESTS"):
        with mode():
            assert chat.ask(key) == f"echo: {key}"
