"""Replay needs no API key."""

import os
from pathlib import Path

import anthropic
import openai
import pytest

import spanreel


def test_the_base_url_may_differ_and_no_key_is_needed(chat):
    with chat.record():
        chat.ask()
    with chat.replay():
        client = openai.OpenAI(base_url=f"{chat.url}/gateway/openai/v1")
        assert chat.ask(client=client) == "echo: hello"
    assert "OPENAI_API_KEY" not in os.environ
    with pytest.raises(spanreel.SpanreelError, match="placeholder"), chat.record("live"):
        chat.ask(client=client)
    assert len(chat.provider.requests) == 1


def test_claude_on_foundry_replays_with_no_key(chat):
    def ask(**key):
        with anthropic.AnthropicFoundry(base_url=chat.url, **key) as client:
            return client.messages.create(
                model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}]
            )

    with chat.record():
        answer = ask(api_key="dummy")
    with chat.replay():
        assert ask() == answer


def test_no_placeholder_outranks_a_key_under_its_other_name(chat, monkeypatch):
    from google import genai

    with chat.record():
        chat.ask()
    monkeypatch.setenv("GEMINI_API_KEY", "dummy")
    with chat.replay():
        client = genai.Client(http_options={"base_url": chat.url})
        chat.ask()
    assert "GOOGLE_API_KEY" not in os.environ
    with chat.record("live"):
        assert client.models.generate_content(model="m", contents="hello").text == "echo: hello"
    assert chat.provider.requests[-1].headers["x-goog-api-key"] == "dummy"


def by_the_keys_at_hand(chat):
    if os.environ.get("ANTHROPIC_API_KEY"):
        with anthropic.Anthropic(base_url=chat.url) as client:
            return client.messages.create(
                model="m", max_tokens=9, messages=[{"role": "user", "content": "hello"}]
            )
    return chat.ask()


def test_a_placeholder_that_changes_the_provider_is_named_and_can_be_left_out(chat):
    with chat.record():
        answer = by_the_keys_at_hand(chat)
    assert "a placeholder for ANTHROPIC_API_KEY" in chat.miss(lambda: by_the_keys_at_hand(chat))
    assert "placeholder" not in chat.miss(lambda: chat.ask("other"))
    with chat.replay(placeholder_keys=["OPENAI_API_KEY"]):
        assert by_the_keys_at_hand(chat) == answer


def test_another_services_key_gets_a_placeholder_that_is_never_sent(chat):
    with spanreel.session("none", "replay", placeholder_keys="default,SEARCH_API_KEY"):
        key = os.environ["SEARCH_API_KEY"]
        assert os.environ["GROQ_API_KEY"]
    assert "SEARCH_API_KEY" not in os.environ
    with pytest.raises(spanreel.SpanreelError, match="Set SEARCH_API_KEY"), chat.record():
        chat.ask(client=chat.new_client(api_key=key))
    assert not chat.provider.requests


def test_a_placeholder_stays_for_as_long_as_any_session_wants_it():
    first = spanreel.session("a", "replay")
    first.open()
    with spanreel.session("b", "replay", placeholder_keys=["GROQ_API_KEY"]):
        first.stop()
        assert [name for name in os.environ if name.endswith("_API_KEY")] == ["GROQ_API_KEY"]
    assert "GROQ_API_KEY" not in os.environ


def test_what_is_no_variables_name_is_refused():
    with pytest.raises(spanreel.SpanreelError, match="Bad placeholder_keys"):
        spanreel.session("a", placeholder_keys=["KEY=value"])


@pytest.mark.parametrize("source", ["flag", "variable", "pyproject"])
def test_a_pytest_run_sets_only_the_named_keys_before_it_imports_a_test(project, monkeypatch, source):
    monkeypatch.setenv("CI", "true")
    if source == "variable":
        monkeypatch.setenv("SPANREEL_PLACEHOLDER_KEYS", "GROQ_API_KEY")
    elif source == "pyproject":
        with Path("pyproject.toml").open("a") as settings:
            settings.write("\n[tool.spanreel]\nplaceholder_keys = ['GROQ_API_KEY']")
    project.write("""
        keys = [name for name in os.environ if name.endswith("_API_KEY")]
        def test_it(): assert keys == ["GROQ_API_KEY"]
    """)
    project.run(*["--spanreel-placeholder-keys=GROQ_API_KEY"] * (source == "flag")).assert_outcomes(passed=1)
