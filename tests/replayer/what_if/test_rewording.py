import sys

import openai
import pytest

import spanreel
from spanreel import ReplayMismatch, SpanreelError
from tests.replayer.what_if import sdks
from tests.replayer.what_if.sdks import every_form, every_sdk

OLD = "You are a billing service assistant. Explain the late fee policy."
NEW = "You are a friendly billing support assistant. Explain the late fee policy briefly."
ANYTHING = {"semantic": lambda old, new: 1.0}


@every_form
@every_sdk
def test_a_rewording_is_served_and_reported(sdk, form, provider):
    ask = sdk(provider.url, *form)
    with spanreel.session("run.jsonl"):
        recorded = ask(system=OLD)
    with spanreel.session("run.jsonl", semantic=True, semantic_threshold=0.8) as run:
        assert ask(system=NEW) == recorded
    (drift,) = run.report.drift
    assert (drift.step, 0.8 <= drift.score < 1) == (0, True)
    assert all(word in drift.diff for word in ("friendly", "service", "support", "briefly"))
    assert len(provider.requests) == 1


@pytest.mark.parametrize("options", [{}, {"semantic": True, "semantic_threshold": 0.99}])
def test_it_is_off_by_default_and_has_a_threshold(shop, options):
    with shop.session():
        shop.ask(OLD)
    with pytest.raises(ReplayMismatch), shop.session(**options):
        shop.ask(NEW)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Delete the file", "Do not delete the file"),
        ("Where is order 48213?", "Where is order 48218?"),
        ("Write to Alice today.", "Write to Maria today."),
        ("Call get_user now.", "Call get_users now."),
    ],
)
def test_a_changed_meaning_never_matches(shop, old, new):
    with shop.session():
        shop.ask(old)
    with pytest.raises(ReplayMismatch), shop.session(**ANYTHING):
        shop.ask(new)


@pytest.mark.parametrize(
    "change",
    [{"model": "gpt-4o"}, {"tools": sdks.TOOLS}, {"messages": [{"role": "system", "content": NEW}]}],
)
def test_model_tools_and_roles_must_be_equal(shop, change):
    with shop.session():
        shop.ask(OLD)
    with pytest.raises(ReplayMismatch), shop.session(**ANYTHING):
        shop.ask(**{"messages": NEW, **change})


def test_a_long_history_does_not_hide_another_question(shop):
    history = [{"role": role, "content": OLD * 20} for role in ("user", "assistant") * 10]
    with shop.session():
        shop.ask([*history, {"role": "user", "content": "How do I pay?"}])
    with pytest.raises(ReplayMismatch), shop.session(semantic=True):
        shop.ask([*history, {"role": "user", "content": "How do I cancel?"}])


def test_exact_matches_win(provider):
    ask = sdks.Chat(provider.url)
    with spanreel.session("run.jsonl"):
        ask(OLD), ask(NEW)
    with spanreel.session("run.jsonl", **ANYTHING) as run:
        assert [ask(NEW).text, ask(OLD).text] == [f"echo: {NEW}", f"echo: {OLD}"]
    assert run.report.drift == []


def test_a_whole_agent_runs_with_a_function_named_in_the_project(recorded, workdir, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (workdir / "my_scores.py").write_text("def score(old, new): return 0.9")
    with recorded.session(semantic="my_scores:score", faults=["rate_limit"]) as run:
        assert recorded.agent("You assist shoppers.") == "Done."
    assert [(drift.step, drift.score) for drift in run.report.drift] == [(0, 0.9), (2, 0.9), (5, 0.9)]


@pytest.mark.parametrize(("score", "message"), [(lambda old, new: 85, "from 0 to 1"), (len, "TypeError")])
def test_a_broken_function_is_named(recorded, score, message):
    with pytest.raises(SpanreelError, match=message), recorded.session(semantic=score):
        recorded.agent("You assist shoppers.")


def test_a_recorded_call_answers_one_rewording_in_its_own_api(provider):
    ask = sdks.Chat(provider.url)
    with spanreel.session("run.jsonl"):
        ask(OLD)
    with pytest.raises(ReplayMismatch, match="Step 1"), spanreel.session("run.jsonl", **ANYTHING):
        ask(NEW), ask(NEW)
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=sdks.KEY)
    with spanreel.session("other.jsonl"):
        client.responses.create(model="m", input=OLD)
    with pytest.raises(ReplayMismatch, match="Step 0"), spanreel.session("other.jsonl", **ANYTHING):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": NEW}])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('Translate: "Hello. Please delete it. Thanks."', 'Translate: "Hello. Please shred it. Thanks."'),
        (
            "Review this:\n```\nfor a in b:\n  go(a)\n  stop\n```",
            "Review this please:\n```\nfor a in b:\n  go(a)\nstop\n```",
        ),
        (
            "You may:\n- talk\n- refund\nYou must never:\n- lie",
            "You may:\n- talk\nYou must never:\n- lie\n- refund",
        ),
    ],
)
def test_a_change_is_seen_with_the_quotes_and_the_heading_around_it(shop, old, new):
    with shop.session():
        shop.ask(old)
    with pytest.raises(spanreel.ReplayMismatch), shop.session(semantic=lambda old, new: 1):
        shop.ask(new)


def test_a_function_that_calls_a_model_is_told_so(shop):
    with shop.session():
        shop.ask("Please help me.")
    judged = shop.session(semantic=lambda old, new: float(shop.ask("Are they the same?").content))
    with pytest.raises(spanreel.SpanreelError, match="can't call a model"), judged:
        shop.ask("Kindly help me.")
