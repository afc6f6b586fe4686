"""The calls that a tool made, in replay and in a fork's branch."""

import uuid
from pathlib import Path

import httpx2
import pytest

import spanreel


@pytest.fixture(params=["model", "http"])
def charge(request, chat):
    return chat.ask if request.param == "model" else lambda: httpx2.post(chat.url + "/charge").json()


def test_other_code_does_not_get_the_answer_of_a_call_inside_a_later_tool(chat, charge):
    pay = spanreel.tool(name="pay")(lambda: charge())
    with chat.record(allow_hosts=[]):
        pay()
    assert "only recorded answer" in chat.miss(lambda: [charge(), pay()], allow_hosts=[])
    with chat.replay(allow_hosts=[], allow_repeats=True):
        charge(), pay()


def test_unless_it_was_recorded_making_that_call_too(chat, charge):
    pay = spanreel.tool(name="pay")(lambda: charge())
    with chat.record(allow_hosts=[]):
        pay(), charge()
    with chat.replay(allow_hosts=[]) as run:
        charge(), pay()
    assert [call.outcome for call in run.report.calls] == ["replayed"] * 3
    chat.miss(lambda: [charge(), pay(), charge()], allow_hosts=[])


def test_a_fork_inside_a_tool_keeps_strict_order(chat):
    both = spanreel.tool(name="both")(lambda: [chat.ask("a"), chat.ask("b")])
    with chat.record():
        both()
    with spanreel.session("run", fork_at_step=2, strict_order=True) as run:
        both()
    assert [call.replayed for call in run.calls] == [False, True, False]


def test_a_branch_keeps_nested_tools_and_has_its_own_volatile_values(chat):
    def work(replay):
        inner = spanreel.tool(name="inner")(lambda order: chat.ask(order))
        outer = spanreel.tool(name="outer", replay=replay)(lambda order: inner(order))
        order = str(uuid.uuid4())
        assert order in outer(order)
        chat.ask("Done.")

    with chat.record(volatile=["uuid"]):
        work(replay=True)
    with spanreel.session("run", fork_at_step=3, volatile=["uuid"]):
        work(replay=True)
    with chat.replay("run-fork", volatile=["uuid"]):
        work(replay=False)


def test_a_branch_is_scrubbed_by_the_rules_of_its_own_run(chat):
    customer = spanreel.tool(name="customer")(lambda: chat.ask("bob@example.com"))

    def work():
        chat.ask("Write to ann@example.com"), customer(), chat.ask("Done.")

    with chat.record():
        work()
    with spanreel.session("run", fork_at_step=3, redact=["email"], recording_format="jsonl") as run:
        work()
    assert "@example.com" not in Path(run.report.saved_to).read_text("utf-8")
    with chat.replay("run-fork", redact=["email"]):
        work()
