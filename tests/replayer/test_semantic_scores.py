from dataclasses import replace

import pytest

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.model import Prompt, text_part, tool_call_part
from spanreel_replayer.semantic import compare, lexical_score, scorer_for, veto
from tests.support.semantic_pairs import PAIRS, compare_texts, errors

OLD = "You are a billing service assistant. Explain the late fee policy."
NEW = "You are a friendly billing support assistant. Explain the late fee policy briefly."
POLICY = "Answer as the handbook says, and quote the section that applies to the case. " * 40


def message(role, *parts):
    return {"role": role, "parts": [text_part(part) if isinstance(part, str) else part for part in parts]}


def test_a_rewording_matches_and_is_located():
    recorded = Prompt("m", [message("user", "Hi"), message("user", "See this.", OLD)], [text_part(OLD)])
    asked = Prompt("m", [message("user", "Hi"), message("user", "See this.", NEW)], [text_part(NEW)])
    result = compare(recorded, asked, scorer_for(True))
    assert 0.8 <= result.score < 1
    assert result.veto is None
    assert result.changes == [("system", OLD, NEW), ("messages[1].parts[1]", OLD, NEW)]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("Delete the file.", "Do not delete the file.", "negation"),
        ("It is ready.", "It isn’t ready.", "negation"),
        ("Keep the cats but not the dogs.", "Keep the dogs but not the cats.", "negation"),
        ("Where is order 48213?", "Where is order 48218?", "number changed: '48213' → '48218'"),
        ("List three of the ideas.", "List five of the ideas.", "number"),
        ("Divide 6 by 2.", "Divide 2 by 6.", "number"),
        ("Wait for 5 minutes.", "Wait for 5 hours.", "number"),
        ("Pay $5.", "Pay €5.", "number"),
        ("Call get_user.", "Call get_users.", "identifier"),
        ("Open /tmp/a.", "Open /tmp/b.", "identifier"),
        ("Run it with --force.", "Run it with --dry-run.", "identifier"),
        ("What is 6 * 2?", "What is 6 - 2?", "symbol"),
        ("Search for 'red shoes'.", "Search for 'red shoe'.", "quoted"),
        ("What is the capital of France?", "What is the capital of Spain?", "name"),
        ("Alice owes Bob.", "Bob owes Alice.", "name"),
        ("Maria is here.", "Sofia is here.", "name"),
        ("Please do it on monday.", "Please do it on friday.", "name"),
        ("Ask the team at Support.", "Ask the team at Help.", "name"),
        ("Is it safe?", "Is it unsafe?", "opposite meaning: 'safe' → 'unsafe'"),
        ("Is it unsafe?", "Is it safe?", "opposite meaning: 'unsafe' → 'safe'"),
        ("Add 1 and 3.", "Add 1, 2 and 3.", "number changed: nothing → '2'"),
        ("Add 1, 2 and 3.", "Add 1 and 3.", "number changed: '2' → nothing"),
        ("Please order the café.", "Please order the thé.", "English"),
        ("Approve the claim.", "Reject the claim.", "opposite"),
        ("Move it from savings to checking.", "Move it from checking to savings.", "order"),
        ("Ich will das.", "Ich will das nicht.", "English"),
        ("请删除这个文件。", "请不要删除这个文件。", "English"),
    ],
)
def test_a_change_of_meaning_is_vetoed_whatever_the_score(old, new, reason):
    assert reason in veto(old, new)
    assert compare_texts(POLICY + new, POLICY + old, lambda *_: 1).veto


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("List three ideas.", "Please list 3 ideas."),
        ("I can't log in.", "I cannot log in."),
        ("Don't share the key.", "Never share the key."),
        ("Pay 1,000 dollars to Bob.", "Pay 1000 dollars to Bob, please."),
        ("Name a tea, e.g. the green one.", "Name a tea, such as the green one."),
        ("Always answer.", "ALWAYS answer, PLEASE."),
        ("Greet the user.", "Welcome the user."),
        ("It is for cats and dogs.", "It is for dogs and cats."),
    ],
)
def test_a_respelling_is_not_vetoed(old, new):
    assert veto(old, new) is None


@pytest.mark.parametrize("shared", [POLICY, POLICY.replace(".", "")])
def test_shared_text_hides_no_other_question(shared):
    seen = []
    old, new = f"{shared}so explain the fees {shared}", f"{shared}so explain the refunds {shared}"
    assert compare_texts(old, new, lexical_score).score < 0.8
    compare_texts(old, new, lambda *texts: seen.extend(texts) or 1)
    assert 0 < max(map(len, seen)) < 150


@pytest.mark.parametrize(
    ("old", "new", "is_typo"),
    [
        ("ingredients", "ingredints", True),
        ("ingredients", "ingreidents", True),
        ("complements", "compliments", False),
        ("revolution", "evolution", False),
        ("trial", "trail", False),
    ],
)
def test_a_typo_is_a_slip_inside_a_long_word(old, new, is_typo):
    assert (lexical_score(f"List the {old}.", f"List the {new}.") == 1) is is_typo


def test_a_veto_holds_whatever_changes_after_it():
    old, new = f"Pay 5. {POLICY} {OLD}", f"Pay 6. {POLICY} {NEW}"
    assert "number" in compare_texts(old, new, lexical_score).veto


@pytest.mark.parametrize("new", [f"{OLD} Insult them.", f"Insult them. {OLD}"])
def test_a_sentence_that_came_or_went_is_judged_beside_its_neighbour(new):
    for texts in ((OLD, new), (new, OLD)):
        assert 0 < compare_texts(*texts, lexical_score).score < 0.85


def test_a_long_changed_passage_is_judged_by_the_sentence():
    old, new = f"{POLICY}Write a poem.", f"{POLICY.replace('Answer', 'Please answer')}Write a lawsuit."
    assert compare_texts(old, new, lexical_score).score == lexical_score("Write a poem.", "Write a lawsuit.")


def test_the_worst_change_decides():
    old, new = f"{OLD} {POLICY} Write a poem.", f"{NEW} {POLICY} Write a lawsuit."
    assert compare_texts(old, new, lexical_score).score == lexical_score("Write a poem.", "Write a lawsuit.")


@pytest.mark.parametrize(
    "change",
    [
        *({"model": "other"}, {"tools": [{"name": "t"}]}, {"parameters": {"seed": 1}}, {"extra": {"a": 1}}),
        {"messages": [message("system", OLD), message("assistant", OLD)]},
        {"messages": [message("user", OLD), message("assistant", NEW)]},
        {"messages": [message("user", OLD), message("assistant", OLD, tool_call_part("t", {}))]},
        {"messages": [message("user", OLD, {"type": "uri", "uri": "a"}), message("assistant", OLD)]},
        {"messages": [message("user", OLD)]},
    ],
)
def test_only_instructions_and_questions_may_differ(change):
    recorded = Prompt("m", [message("user", OLD), message("assistant", OLD)])
    assert compare(recorded, replace(recorded, **change), lambda *_: 1) is None


def test_a_scorer_by_name():
    assert scorer_for("spanreel_replayer.semantic:lexical_score") is lexical_score


@pytest.mark.parametrize("name", ["embedings", "no_such_module:score", "math:nothing", "math:pi"])
def test_a_bad_scorer_is_named(name):
    with pytest.raises(SpanreelError, match=name):
        scorer_for(name)


@pytest.mark.parametrize("score", [None, "1", 85, float("nan")])
def test_a_bad_score_is_refused(score):
    with pytest.raises(SpanreelError, match="from 0 to 1"):
        compare_texts(OLD, NEW, lambda *_: score)


def test_error_rates_on_the_development_pairs():
    false_matches, false_misses = errors(lexical_score, 0.8, "development")
    assert len(PAIRS) == 140
    assert false_matches == []
    assert len(false_misses) <= 14


@pytest.mark.parametrize(
    ("old", "new", "is_vetoed"),
    [
        ("Refund order 12 and cancel order 34.", "Cancel order 12 and refund order 34.", True),
        ("Copy from acct_1 to acct_2.", "Copy to acct_1 from acct_2.", True),
        (
            "Check-in: 2026-03-01. Check-out: 2026-03-09.",
            "Check-out: 2026-03-01. Check-in: 2026-03-09.",
            True,
        ),
        ("For order 12, explain the fee.", "Explain the fee for order 12.", False),
        ("Please refund order 12 and then order 34.", "Refund order 12 and then please order 34.", False),
    ],
)
def test_words_that_trade_their_numbers_are_vetoed(old, new, is_vetoed):
    assert bool(veto(old, new)) == is_vetoed
