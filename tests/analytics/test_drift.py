import json
import math
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from spanreel_analytics.significance import Sample, compare_means, fisher, holm
from spanreel_exporter.push import push
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import text_part, tool_call_part
from tests.analytics.simulation import traffic
from tests.support.spans import asked_with, llm, save, session

LATER = {"day": "2026-12-08"}


@pytest.fixture
def changes(rows):
    """The findings that are not "no change", by subject."""

    def compare(old, new, *flags):
        found = rows("drift", save("old.jsonl", old), save("new.jsonl", new), "--show-payloads", *flags)
        return {row["subject"]: row for row in found if row["verdict"] != "no change"}

    return compare


def many(count=40, **columns):
    return [llm(**columns) for _ in range(count)]


def test_statistics_match_reference_values():
    def sample(*values):
        return Sample(len(values), total=sum(values), squares=sum(value**2 for value in values))

    # Welch's t is 2.306 with 8 degrees of freedom, the tabulated 5% point.
    p_value, effect = compare_means(sample(1, 2, 3, 4, 5), sample(*(value + 2.306 for value in range(1, 6))))
    assert (p_value, effect) == pytest.approx((0.05, 2.306 / math.sqrt(2.5)), rel=0.02)
    assert fisher(3, 1, 1, 3) == pytest.approx(34 / 70)
    assert holm([0.01, 0.04, 0.03], [1, 1, 1]) == pytest.approx([0.03, 0.06, 0.06])


def test_a_new_model_version_needs_only_one_call(changes):
    found = changes([llm(response_model="gpt-4o-2024-08-06")], [llm(response_model="gpt-4o-2024-11-20")])
    assert found.pop("gpt-4o served by gpt-4o-2024-08-06 → gpt-4o-2024-11-20")["verdict"] == "changed"
    assert {row["verdict"] for row in found.values()} == {"too few calls"}


def test_another_requested_model_needs_only_one_call(changes):
    found = changes([llm(model="gpt-4o")], [llm(model="gpt-4o-mini")])["requested gpt-4o → gpt-4o-mini"]
    assert (found["check"], found["verdict"]) == ("model", "changed")


def test_a_changed_prompt_comes_with_a_word_diff(changes, cli):
    found = changes(many(system="Be helpful. It is 2026-12-01."), many(system="Be terse. It is 2026-12-08."))
    assert list(found) == ["new prompt"]
    assert "[-helpful-] {+terse+}" in found["new prompt"]["word_diff"]
    for format in ("table", "json", "csv"):
        assert "terse" not in cli("drift", "old.jsonl", "new.jsonl", "--format", format).out


@pytest.mark.parametrize(
    "form",
    [
        *("%A, %B %d, %Y", "%d %b %Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y-%m-%d (%A)", "%c"),
        *("%Y-%m-%dT%H:%M:%S.%f%z", "%a, %d %b %Y %H:%M:%S %Z", "%B %d, %Y at %I:%M %p"),
    ],
)
def test_todays_date_is_no_new_prompt_however_it_is_written(form, changes):
    zone = ZoneInfo("America/New_York")
    summer, winter = datetime(2026, 9, 30, 9, 5, 1, 2, zone), datetime(2027, 1, 2, 17, 40, 8, 9, zone)
    old, new = ([llm(system=f"Today:\n{moment:{form}}\nBe kind.")] for moment in (summer, winter))
    assert "new prompt" not in changes(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [("Sunday", "Monday"), ("9:00", "10:30"), ("May", "June"), ("1.2.3", "1.2.4"), ("20 Mars", "21 Mars")],
)
def test_what_is_only_part_of_a_date_counts(old, new, changes):
    assert "new prompt" in changes([llm(system=f"We close at {old}.")], [llm(system=f"We close at {new}.")])


def test_a_rotated_token_is_no_new_tool(changes):
    def offered(token):
        return [llm(extra={attr.TOOL_DEFINITIONS: json.dumps([{"type": "mcp", "authorization": token}])})]

    old, new = offered("REDACTED-secret-3fa91c2e"), offered("REDACTED-secret-77b0d4aa")
    assert "new tool definitions" not in changes(old, new)


@pytest.mark.parametrize("apart", [True, False])
@pytest.mark.parametrize("role", ["system", "developer"])
def test_every_system_message_counts(role, apart, changes):
    def told(*rules):
        first, columns = ([], {"system": "Be kind."}) if apart else ([("system", "Be kind.")], {})
        turns = [each for rule in rules for each in (("user", "Hi"), (role, rule))]
        return [asked_with(*first, *turns, **columns)]

    def found(old, new):
        return {subject: row["word_diff"] for subject, row in changes(old, new).items() if row["word_diff"]}

    assert found(told("Refund none"), told("Refund all")) == {
        "new further instructions": "Refund [-none-] {+all+}"
    }
    assert found(told(), told("Refund")) == {"new further instructions": "{+Refund+}"}
    assert found(told("Refund"), told("Refund", "Refund")) == {}


def test_another_spelling_of_a_prompt_or_of_its_tools_is_no_change(changes):
    def call(part, tool, **layout):
        payloads = {attr.SYSTEM_INSTRUCTIONS: [part], attr.TOOL_DEFINITIONS: [tool]}
        return [llm(extra={name: json.dumps(value, **layout) for name, value in payloads.items()})]

    old = call(text_part("Sé amable."), {"type": "function", "name": "refund"})
    cached = text_part("Sé amable.") | {"cache_control": {"type": "ephemeral"}}
    new = call(cached, {"name": "refund", "type": "function"}, indent=1, ensure_ascii=False)
    assert not [row for row in changes(old, new).values() if row["check"] == "prompt"]


def test_texts_that_are_embedded_do_not_hide_a_changed_prompt(changes):
    def run(system):
        chunks = [llm("embedder", prompt=f"chunk {n}", operation="embeddings") for n in range(12)]
        return session("ask", *chunks, llm(system=system))

    assert "{+terse+}" in changes(run("Be kind."), run("Be terse."))["new prompt"]["word_diff"]


def test_losing_every_tool_is_a_change_but_another_tracers_silence_is_not(changes):
    offered = [llm(system="Help.", extra={attr.TOOL_DEFINITIONS: '[{"name": "refund"}]'})]
    assert "refund" in changes(offered, [llm(system="Help.")])["new tool definitions"]["word_diff"]
    assert "new tool definitions" in changes([llm(system="Help.")], offered)
    assert "new tool definitions" not in changes(offered, [llm(system="Help.", source="openllmetry")])


def test_a_lakes_prompts_are_read_only_on_request(cli):
    push([save("t.jsonl", many(3, system="Be kind.") + many(3, system="Be terse.", **LATER))], "lake")
    command = ["drift", "lake", "--split", "2026-12-05"]
    assert "compared only with --show-payloads" in cli(*command).out
    assert "{+terse+}" in cli(*command, "--show-payloads").out
    assert cli(*command, "--fail-on", "any").code == 1


def test_a_template_is_told_from_its_fillings(changes):
    def filled(verb, start):
        return [llm(prompt=f"{verb} ticket {number} for the customer") for number in range(start, start + 40)]

    assert changes(filled("Summarise", 100), filled("Summarise", 200)) == {}
    assert (
        "{+Translate+}"
        in changes(filled("Summarise", 100), filled("Translate", 200))["prompt template"]["word_diff"]
    )


@pytest.mark.parametrize(
    "rule",
    ["Do refund from card to bank", "Do not refund from bank to card", "Do not refund from card to card"],
)
def test_a_template_can_change_with_no_new_word(rule, changes):
    def filled(rule, start):
        text = f"Do not guess the bank. {rule}. Ticket "
        return [llm(system=f"{text}{number}") for number in range(start, start + 20)]

    assert list(changes(filled("Do not refund from card to bank", 100), filled(rule, 200))) == [
        "prompt template"
    ]


def test_a_template_in_the_users_message_counts_and_what_users_ask_does_not(changes):
    def asked(text, start, count=30):
        return [llm(system="Be kind.", prompt=text.format(n)) for n in range(start, start + count)]

    old = asked("Summarise ticket {} in one line", 100)
    assert changes(old, asked("Summarise ticket {} in one line", 200)) == {}
    found = changes(old, asked("Summarise ticket {} in one page", 200))
    assert "[-line-] {+page+}" in found["user message template"]["word_diff"]
    assert changes(asked("Where is order {}?", 0), asked("Is the site down?", 0)) == {}
    for count, expected in (3, False), (10, True), (2500, True):  # the last are sampled
        found = changes(asked("Report on sales", 0, count), asked("Report on stock", 0, count))
        assert ("new user message" in found) == expected


def served(system, start=0, count=40, customers=10**6):
    """Calls that each have a question of their own."""
    numbers = range(start, start + count)
    return [llm(system=system and system.format(n % customers), prompt=f"{n:x}?") for n in numbers]


@pytest.mark.parametrize("old", [served("Never refund."), served("Never refund {}.", count=60, customers=3)])
@pytest.mark.parametrize("system", [None, "Always refund customer {}."])
def test_a_fixed_prompt_that_gives_way_to_varying_ones_is_found(old, system, changes):
    found = changes(old, served(system, 100))["replaced prompt"]
    assert (found["verdict"], found["candidate"]) == ("changed", 0)
    assert "Never" in found["word_diff"]


def test_a_job_that_has_not_run_again_is_no_replaced_prompt(changes):
    daily, stray = served("Be kind.", count=100), served("Greet {}.", count=2)
    found = changes(served("Write the weekly report.", 100) + daily, served("Be kind.", 200, 100) + stray)
    assert not [row for row in found.values() if row["check"] == "prompt"]


def test_a_prompt_that_was_replaced_within_the_baseline_is_no_news(changes):
    old = served("Be kind.") + served("Be terse.", 100) + served("Greet {}.", 200, 60)
    assert changes(old, served("Be terse.", 300, 80) + served("Greet {}.", 400, 60)) == {}


def test_an_edit_to_a_template_is_found_while_it_rolls_out(changes):
    old, edited = "Never refund customer {}.", "Always refund customer {}."
    during = served(old, 100, 50) + served(edited, 200, 50)
    found = changes(served(old, count=100), during)
    assert "[-Never-] {+Always+}" in found["prompt template"]["word_diff"]
    assert changes(during, served(edited, 300, 100)) == {}


def test_one_of_several_templates_can_change(changes):
    def steps(rule, start):
        texts = [
            "You sort the tickets of a shop.",
            f"You answer for a shop. {rule}",
            "You rate an answer to a ticket.",
        ]
        return [llm(system=f"{text} Ticket {n}") for text in texts for n in range(start, start + 50)]

    old = steps("Never refund.", 100)
    assert changes(old, steps("Never refund.", 200)) == {}
    assert (
        "[-Never-] {+Always+}" in changes(old, steps("Always refund.", 200))["prompt template"]["word_diff"]
    )


@pytest.mark.parametrize(
    ("columns", "subject", "verdict"),
    [
        ({"ms": 900}, "duration", "higher"),
        ({"ms": 10}, "duration", "lower"),
        ({"model": "o1"}, "cost", "higher"),
        ({"model": "o1"}, "requested o1", "changed"),
        ({"tool_names": ["refund"]}, "tool refund", "changed"),
        ({"finish_reasons": ["length"]}, "finish length", "changed"),
        ({"refused": True}, "refusals", "higher"),
        ({"status_code": 500}, "errors", "higher"),
        ({"response_model": "gpt-4o-2024-11-20"}, "gpt-4o served by gpt-4o-2024-11-20", "changed"),
    ],
)
def test_each_kind_of_change_in_half_the_calls_is_found(columns, subject, verdict, changes):
    usual = {"tool_names": [], "finish_reasons": ["stop"]}
    row = changes(many(60, **usual), many(30, **usual) + many(30, **usual | columns))[subject]
    assert (row["verdict"], row["baseline_calls"], row["candidate_calls"]) == (verdict, 60, 60)
    assert row["p_value"] < 0.001
    assert abs(row["effect_size"]) > 0.8


def test_different_answers_to_the_same_request(changes):
    def asked(*answers):
        return [llm(request_hash=str(number), answer=each) for number in range(10) for each in answers]

    [row] = changes(asked("Paris", "Paris", "Paris"), asked("Lyon", "Lyon", "Lyon")).values()
    assert (row["check"], row["verdict"]) == ("answers", "changed")
    assert "[-Paris-] {+Lyon+}" in row["word_diff"]
    assert changes(asked("a", "b", "c"), asked("d", "e", "f")) == {}  # they vary anyway
    assert changes(asked("a"), asked("b"))["other answers to 10 of 10 same requests"]["verdict"] == "differs"


@pytest.mark.parametrize("ending", [{"complete": False}, {"error_type": "overloaded"}])
def test_the_start_of_an_answer_that_broke_off_is_no_other_answer(ending, changes):
    whole, cut = llm(request_hash="1", answer="Paris"), llm(request_hash="1", answer="Par", **ending)
    assert not [row for row in changes([whole], [cut]).values() if row["check"] == "answers"]


def test_an_answer_in_a_tool_calls_arguments_counts_and_its_id_does_not(changes):
    def labelled(label, id):
        reply = json.dumps([{"role": "assistant", "parts": [tool_call_part("result", {"label": label}, id)]}])
        return [llm(request_hash="1", tool_names=["result"], extra={attr.OUTPUT_MESSAGES: reply})]

    subject = "other answers to 1 of 1 same requests"
    assert "[-spam-] {+ham+}" in changes(labelled("spam", "a"), labelled("ham", "a"))[subject]["word_diff"]
    assert subject not in changes(labelled("spam", "a"), labelled("spam", "b"))


def test_messages_that_a_length_limit_cut_stop_nothing(changes):
    cut = dict.fromkeys((attr.INPUT_MESSAGES, attr.OUTPUT_MESSAGES), '[{"role": "user", "par')
    calls = [llm(request_hash="1", tool_names=["a"], extra=cut), llm(system="Be kind.")]
    calls = session("ask", *calls)
    assert "new prompt" in changes(calls, session("ask", llm(extra=cut), llm(system="Be terse.")))


def test_by_compares_within_groups(changes):
    old = many(60, agent="short") + many(20, agent="long", tokens=(9000, 10))
    new = many(20, agent="short") + many(60, agent="long", tokens=(9000, 10))
    assert "input tokens" in changes(old, new)
    assert changes(old, new, "--by", "agent") == {}


@pytest.mark.parametrize(
    "flags",
    [
        ["--split", "2026-12-05"],
        ["--since", "2026-12-05"],
        ["--baseline-until", "2026-12-01", "--since", "2026-12-08"],
        ["--baseline", "t.jsonl", "--baseline-until", "2026-12-01", "--since", "2026-12-08"],
    ],
)
def test_time_windows(flags, rows):
    save("t.jsonl", many(30) + many(25, tokens=(200, 10), **LATER))
    [row] = (row for row in rows("drift", "t.jsonl", *flags) if row["subject"] == "input tokens")
    assert [row[name] for name in ("baseline_calls", "candidate_calls", "change")] == [30, 25, 1]


def test_the_gate(cli):
    save("small.jsonl", many()), save("large.jsonl", many(tokens=(200, 10))), save("few.jsonl", many(3))

    def status(old, new, *flags):
        return cli("drift", f"{old}.jsonl", f"{new}.jsonl", *flags).code

    assert status("small", "large") == 0
    assert status("small", "large", "--fail-on", "errors,tokens") == 1
    assert status("small", "large", "--fail-on", "latency") == 0
    assert status("large", "small", "--fail-on", "any") == 0
    assert status("few", "large", "--fail-on", "any") == 0
    assert status("few", "large", "--fail-on", "too-few") == 1
    assert status("small", "large", "--fail-on", "too-few") == 0


@pytest.mark.parametrize(("checks", "code"), [("any", 0), ("answers", 1), ("too-few", 1)])
def test_the_gate_is_closed_by_doubt_only_if_asked(cli, checks, code):
    old, new = ([llm(answer=answer, request_hash="v1:a")] for answer in ("Yes.", "No."))
    assert cli("drift", save("old.jsonl", old), save("new.jsonl", new), "--fail-on", checks).code == code


def test_a_gate_says_which_of_its_checks_had_nothing_to_compare(cli):
    paths = [save(f"{side}.jsonl", many(model="unpriced")) for side in ("old", "new")]
    done = cli("drift", *paths, "--fail-on", "prompt,cost,tokens")
    assert (done.code, done.err) == (0, "Not checked, as the traces hold nothing to compare: prompt, cost.\n")
    assert cli("drift", *paths, "--fail-on", "cost,too-few").code == 1
    assert cli("drift", *paths, "--fail-on", "tokens,too-few").code == 0


def test_a_mean_has_to_move_by_min_change(changes):
    old, new = many(input_tokens=1000), many(input_tokens=1020)
    assert "input tokens" not in changes(old, new)
    assert changes(old, new, "--min-change", "0.01")["input tokens"]["verdict"] == "higher"


def test_bad_input(refusal):
    save("t.jsonl", traffic(1, 5)), save("replays.jsonl", many(2, replayed=True))
    assert "Say what to compare" in refusal("drift", "t.jsonl")
    assert "Did you mean 'tokens'?" in refusal("drift", "t.jsonl", "t.jsonl", "--fail-on", "token")
    assert "baseline has no live model calls" in refusal("drift", "t.jsonl", "--split", "2020-01-01")
    assert "candidate has no live model calls" in refusal("drift", "t.jsonl", "replays.jsonl")
    assert "outside the time window" in refusal("drift", "t.jsonl", "--split", "9d", "--since", "7d")


def test_a_replaced_model_is_found_when_calls_are_grouped_by_model(changes):
    stays = many(model="o3")
    found = changes([*stays, *many(model="gpt-4o-mini")], [*stays, *many(model="gpt-4o")], "--by", "model")
    assert found["gpt-4o-mini → gpt-4o"]["verdict"] == "changed"
    found = changes([*stays, llm("gpt-4o-mini")], [*stays, llm("gpt-4o")], "--by", "model")
    assert "changed" not in {row["verdict"] for row in found.values()}


def test_tokens_are_not_called_lower_when_their_mean_rose(changes):
    def calls(usual, rare):
        return [llm(tokens=(usual + number % 7 if number % 25 else rare, 10)) for number in range(500)]

    assert changes(calls(1000, 1000), calls(500, 100_000))["input tokens"]["verdict"] == "changed"
    assert changes(calls(1000, 1000), calls(500, 500))["input tokens"]["verdict"] == "lower"


@pytest.mark.parametrize("failures", [16, 40])
def test_a_model_s_failures_count_with_the_version_that_answers_for_it(changes, failures):
    version = {"response_model": "gpt-4o-2024-08-06"}
    outage = many(40 - failures, **version) + many(
        failures, response_model=None, tokens=None, status_code=500
    )
    found = changes(many(**version), outage, "--by", "model")
    assert [subject for subject, row in found.items() if row["verdict"] != "too few calls"] == ["errors"]
    assert (found["errors"]["group"], found["errors"]["candidate"]) == ("gpt-4o-2024-08-06", failures / 40)


def test_calls_whose_tools_are_unknown_are_left_out_of_the_share(changes):
    known = [many(20, tool_names=["lookup"], finish_reasons=["tool_calls"]) for _ in range(2)]
    found = changes(known[0], known[1] + many(100))
    assert not [subject for subject in found if subject.startswith(("tool ", "finish "))]


def test_hidden_content_is_no_prompt(cli, changes):
    hidden = {attr.INPUT_MESSAGES: json.dumps([{"role": "system", "parts": [{"type": "text"}]}])}
    assert not changes([asked_with(("system", "Be brief.")) for _ in range(40)], many(extra=hidden))
    assert "Not checked" in cli("drift", "new.jsonl", "new.jsonl", "--fail-on", "prompt").err
    tools = [many(extra=hidden | {attr.TOOL_DEFINITIONS: json.dumps([{"name": name}])}) for name in "ab"]
    assert [row["check"] for row in changes(*tools).values()] == ["prompt"]


def test_groups_that_are_on_one_side_alone_tell_nothing(cli):
    save("t.jsonl", many() + many(**LATER))
    assert "Too few calls to tell." in cli("drift", "t.jsonl", "--split", "2026-12-05", "--by", "day").out
