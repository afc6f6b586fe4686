"""An extended recording judges code as one made in one go would."""

import uuid
from contextlib import suppress
from pathlib import Path

import httpx2
import openai
import pytest

import spanreel
from spanreel_analytics.comparison import compare_runs
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.redaction import Redactor

FILE = Path(".spanreel/recordings/run.jsonl")


@spanreel.tool
def lookup(*given):
    return len(given)


def grown(chat, *versions, **options):
    """Records the first version of some code, and extends with the others."""
    for number, version in enumerate(versions):
        with spanreel.session("run", "extend" if number else "record", recording_format="jsonl", **options):
            version()


def asking(chat, texts):
    return lambda: [chat.ask(text) for text in texts]


@pytest.mark.parametrize("stream", [False, True])
def test_volatile_values_are_one_to_one_across_old_and_new_calls(chat, stream):
    def work(count, new_id=None):
        order = str(uuid.uuid4())
        for number in range(count):
            order = new_id() if new_id else order
            reply = chat.create(f"Part {number} of {order}", stream=stream)
            chunks = [each.choices[0].delta.content or "" for each in reply if each.choices] if stream else []
            assert order in ("".join(chunks) or reply.choices[0].message.content)

    grown(chat, lambda: work(1), lambda: work(2), volatile=["uuid"])
    with chat.replay(volatile=["uuid"]):
        work(2)
    assert "one to one" in chat.miss(lambda: work(2, lambda: str(uuid.uuid4())), volatile=["uuid"])


def test_also_in_a_url_an_upload_and_a_tools_arguments(chat):
    def work(moment, is_longer):
        chat.ask(moment)
        if is_longer:
            httpx2.get(chat.url + "/orders", params={"since": moment})
            httpx2.post(chat.url + "/scans", data={"at": moment}, files={"scan": b"\xff\x00"})
            lookup(moment)

    options = {"volatile": ["timestamp"], "allow_hosts": []}
    grown(chat, lambda: work("2026-01-01T10:00", False), lambda: work("2026-02-02T11:00", True), **options)
    with chat.replay(**options):
        work("2026-03-03T12:00", True)


def test_a_fresh_value_that_equals_a_recorded_one_stays_apart_from_it(chat):
    options = {"volatile": [r"T-\d"]}
    grown(chat, asking(chat, ["a T-1"]), asking(chat, ["a T-2", "b T-1"]), **options)
    with chat.replay(**options):
        assert asking(chat, ["a T-7", "b T-8"])() == ["echo: a T-7", "echo: b T-8"]
    chat.miss(asking(chat, ["a T-7", "b T-7"]), **options)


def test_a_new_call_is_stored_as_it_was_made(chat):
    options = {"volatile": [r"(?<=ticket )\d+"]}
    grown(chat, asking(chat, ["ticket 30"]), asking(chat, ["ticket 50", "Refund 50 dollars"]), **options)
    assert read_spans(FILE)[-1].attributes[attr.OUTPUT_TEXT] == "echo: Refund 50 dollars"
    with chat.replay(**options):
        asking(chat, ["ticket 70", "Refund 50 dollars"])()
    chat.miss(asking(chat, ["ticket 70", "Refund 30 dollars"]), **options)


def test_a_new_call_notes_only_its_own_values_and_loses_those_that_are_scrubbed(chat):
    old, new = (f"pin=T-{n} user=T-{n + 1}" for n in (1, 5))
    grown(chat, asking(chat, [old]), asking(chat, [new, "pin=T-5", "Bye."]), volatile=[r"T-\d"])
    *_, added, last = read_spans(FILE)
    assert (added.attributes[attr.ALIASES], last.attributes.get(attr.ALIASES)) == ('{"T-5":"T-1"}', None)
    assert "T-" not in str(Redactor([r"(?<=pin=)[\w-]+"]).span(added).attributes)


def test_three_people_may_each_have_a_token_of_their_own(chat):
    ann, bob, eve = ("ghp_" + (letter + "B3dE5fG7h") * 3 + "abcdef" for letter in "abc")
    grown(chat, lambda: lookup(1, ann), lambda: [lookup(1, bob), lookup(2, bob)])
    with chat.replay():
        lookup(1, eve), lookup(2, eve)


@pytest.mark.parametrize("versions", [["AC", "ABC"], ["C", "BC", "ABC"], ["AD", "ACD", "ABCD"]])
def test_new_calls_take_their_place_in_the_order(chat, versions):
    grown(chat, *(asking(chat, texts) for texts in versions))
    *first, middle, last = texts = versions[-1]
    with chat.replay(strict_order=True):
        asking(chat, texts)()
    assert "out of order" in chat.miss(asking(chat, [*first, last, middle]), strict_order=True)
    with chat.record("whole") as whole:
        asking(chat, texts)()
    steps = compare_runs(read_spans(FILE), whole.spans, None).steps
    assert [(each.first.step, each.second.step) for each in steps] == [(n, n) for n in range(len(texts))]


def test_an_equal_call_that_was_added_earlier_gets_its_own_answer(chat):
    chat.answer_with("b", "last a", "first a")
    grown(chat, asking(chat, "BA"), asking(chat, "ABA"), strict_order=True)
    with chat.replay(strict_order=True):
        assert asking(chat, "ABA")() == ["first a", "b", "last a"]


def test_a_call_that_is_added_to_a_fixtures_teardown_is_not_due_in_the_test(project):
    source = """
        @pytest.fixture
        def tidy():
            yield
            for text in {!r}: ask(text)

        @pytest.mark.spanreel
        def test_it(tidy): ask("A")
    """
    for texts, mode in (("C", "record"), ("BC", "extend"), ("BC", "replay")):
        project.write(source.format(texts))
        project.run(f"--spanreel-mode={mode}").assert_outcomes(passed=1)


def test_an_added_call_before_a_faulted_one_is_still_due(chat):
    grown(chat, chat.ask, lambda: [lookup(), chat.ask()])

    def without_the_lookup():
        with suppress(openai.RateLimitError):
            chat.ask()

    assert "lookup" in chat.miss(without_the_lookup, faults=[spanreel.faults.rate_limit()])


def test_a_fork_starts_at_a_tools_first_run_though_that_was_added_last(chat):
    def work():
        lookup(1), lookup(2)

    grown(chat, lambda: lookup(2), work)
    with spanreel.session("run", fork_at_tool="lookup") as run:
        work()
    assert [call.replayed for call in run.calls] == [False, False]


@pytest.mark.parametrize("later", ["AB", "BC"], ids=["sharing a call", "sharing none"])
def test_an_agent_is_stored_once_with_its_latest_answer(chat, later):
    def support(texts, fails=False):
        with spanreel.agent("support") as agent, spanreel.step("talk"):
            agent.note(answer=texts)
            asking(chat, texts)()
            if fails:
                raise KeyError

    grown(chat, lambda: support("A"), lambda: support(later))
    with suppress(KeyError), spanreel.session("run", "extend"):
        support("X", fails=True)
    _, agent, step, *calls = read_spans(FILE)
    assert (agent.attributes[attr.ANSWER], agent.status) == (f'"{later}"', "unset")
    assert {(call.category, call.attributes[attr.SCOPE_SPAN_ID]) for call in calls} == {("llm", step.span_id)}


def test_an_agent_with_another_input_is_another_agent(chat):
    def support(question):
        with spanreel.agent("support", input=question) as agent:
            chat.ask("Load the policy.")
            agent.note(answer=chat.ask(question))

    grown(chat, lambda: support("Refund?"), lambda: support("Shipping?"))
    answers = [span.attributes[attr.ANSWER] for span in read_spans(FILE) if span.category == "agent"]
    assert answers == ['"echo: Refund?"', '"echo: Shipping?"']


def test_a_call_that_a_later_tool_makes_too_gets_an_answer_of_its_own(chat):
    think = spanreel.tool(name="think")(asking(chat, "X"))
    grown(chat, think, lambda: [chat.ask("X"), think()])
    with chat.replay(strict_order=True):
        chat.ask("X"), think()
    assert "never asked for" in chat.miss(think)


def test_a_running_tool_may_return_a_volatile_value_of_its_own(chat):
    @spanreel.tool(replay=False)
    def open_ticket():
        chat.ask(ticket := str(uuid.uuid4()))
        return ticket

    grown(chat, open_ticket, volatile=["uuid"])
    with chat.replay(volatile=["uuid"]):
        assert open_ticket() not in FILE.read_text("utf-8")


def test_a_call_that_is_added_inside_a_running_tool_replays_with_that_tool(chat):
    def research(texts, **how):
        return spanreel.tool(name="research", **how)(asking(chat, texts))

    grown(chat, research("A", replay=False), research("AB", replay=False))
    with chat.replay():
        assert research("AB")() == ["echo: A", "echo: B"]


def test_a_call_that_another_session_added_meanwhile_is_not_added_again(chat):
    grown(chat, asking(chat, "A"))
    with spanreel.session("run", "extend"):
        asking(chat, "ABB")()
        with spanreel.session("run", "extend"):
            asking(chat, "AB")()
    with chat.replay():
        asking(chat, "ABB")()


def test_a_new_call_may_show_a_recorded_value_to_be_a_secret(chat):
    token = "q8Zr2LmN4vXc7Tb1Kd9Wf3Hs"
    log_in = spanreel.tool(name="log_in")(lambda: {"sid": token})

    def work():
        httpx2.get(chat.url + "/me", headers={"authorization": "Bearer " + log_in()["sid"]})

    grown(chat, log_in, work, allow_hosts=[])
    assert token not in FILE.read_text("utf-8")
    with chat.replay(allow_hosts=[]):
        work()


def test_a_placeholder_that_reaches_a_live_tool_is_named(chat):
    customer = spanreel.tool(name="customer")(lambda: "ann@example.com")
    grown(chat, customer, lambda: [customer(), lookup("bob@example.com")], redact=["email"])
    with pytest.warns(spanreel.SpanreelWarning, match="was given REDACTED-email-"):
        grown(chat, customer, lambda: lookup(customer()), redact=["email"])
