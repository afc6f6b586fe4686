"""A fault excuses what it kept the run from, and no more."""

import json
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import httpx2
import openai
import pytest

import spanreel
from spanreel import faults
from spanreel_instrumentation.dialects.framing import json_response


@pytest.fixture
def support(chat):
    refund = spanreel.tool(name="refund")(lambda amount: chat.ask(f"Draft {amount}."))

    def support(amount=20, checks=True, gives_up=True):
        if checks:
            chat.ask("Check.")
        try:
            refund(amount)
        except RuntimeError:
            if gives_up:
                return
        chat.ask("Tell.")

    with chat.record():
        support()
    return support


@pytest.mark.parametrize("change", [{"amount": 9999}, {"amount": 9999, "checks": False}])
def test_a_changed_call_does_not_pass_by_meeting_a_fault(chat, support, change):
    with chat.replay(faults=[faults.tool_error()]):
        support()
    assert "never asked for" in chat.miss(lambda: support(**change), faults=[faults.tool_error()])


def test_in_strict_order_a_run_may_go_on_past_a_faulted_step(chat, support):
    with chat.replay(faults=[faults.tool_error()], strict_order=True) as run:
        support(gives_up=False)
    assert [call.fault for call in run.calls] == [None, "tool_error", None]


def test_a_repeat_does_not_make_a_retried_fault_excuse_later_calls(chat, support):
    def stuck():
        with suppress(openai.RateLimitError):
            chat.ask("Check.")
        chat.ask("Check."), chat.ask("Check.")

    assert "never asked for" in chat.miss(stuck, faults=[faults.rate_limit()], allow_repeats=True)


def test_a_damaged_reply_has_this_runs_volatile_values(chat):
    def read(ticket):
        text = ""
        with suppress(httpx2.HTTPError, openai.APIError):
            for chunk in chat.create(f"{ticket} is open, and so on and so on.", stream=True):
                text += chunk.choices[0].delta.content or ""
        return text

    with chat.record():
        read("T-1")
    with chat.replay(volatile=[r"T-\d"], faults=[faults.cut_stream(after_chunks=6)]):
        assert "T-2" in read("T-2")


def test_the_retry_of_a_damaged_reply_may_bring_other_volatile_values(chat):
    with chat.record():
        chat.ask(f"Job {uuid4()}")
    with chat.replay(faults=[faults.malformed_json()], volatile=["uuid"]):
        with pytest.raises(json.JSONDecodeError):
            chat.ask(f"Job {uuid4()}")
        assert chat.ask(job := f"Job {uuid4()}") == f"echo: {job}"


def test_a_retry_with_a_new_volatile_value_excuses_no_later_call(chat):
    def pay(sends_receipt=True):
        for _ in range(2):
            with suppress(openai.RateLimitError):
                return chat.ask(f"Charge {uuid4()}"), sends_receipt and chat.ask("Receipt.")
        return None

    with chat.record():
        pay()
    options = {"faults": [faults.rate_limit()], "volatile": ["uuid"]}
    with chat.replay(**options):
        pay()
    assert "never asked for" in chat.miss(lambda: pay(sends_receipt=False), **options)


def test_a_recorded_failure_is_no_answer_to_a_faulted_step(chat):
    def agent():
        for _ in range(2):
            with suppress(openai.APIError):
                return chat.ask("First."), chat.ask("Then.")
        return None

    chat.answer_with(json_response({}, 429), "A.", "B.")
    with chat.record():
        agent()
    with chat.replay(faults=[faults.server_error(step=0)]) as run:
        assert agent() is None
    assert [call.status_code for call in run.calls] == [500, 429]


def test_a_fault_on_a_step_that_only_ever_failed_excuses_just_its_spare_attempts(chat):
    def agent(sends_receipt=True):
        for _ in range(2):
            with suppress(openai.APIError):
                chat.ask("Primary.")
        return sends_receipt and chat.ask("Receipt.")

    chat.answer_with(json_response({}, 400), json_response({}, 400), "Sent.")
    with chat.record():
        agent()
    with chat.replay(faults=[faults.timeout()]):
        agent()
    assert "Step 1" in chat.miss(lambda: agent(sends_receipt=False), faults=[faults.timeout()])


def test_an_exception_that_cannot_be_loaded_is_not_the_application_s_to_handle(chat, support):
    Path("broken_errors.py").write_text("raise KeyError('SHOP_KEY')")
    options = {"faults": ["tool_error(exception=broken_errors.Declined)"], "allow_unused": True}
    with pytest.raises(spanreel.SpanreelError, match="SHOP_KEY"), chat.replay(**options), suppress(Exception):
        support()


def test_a_fault_excuses_no_other_call_that_an_extension_gave_the_same_step(chat):
    def agent():
        chat.ask("Plan.")
        with suppress(openai.RateLimitError):
            chat.ask("Charge.")
        chat.ask("Charge.")

    with chat.record() as run:
        chat.ask("Plan."), chat.ask("Charge.")
    with spanreel.session(run.path, mode="extend"):
        chat.ask("Plan."), chat.ask("Receipt.")
    assert "1 recorded call was never" in chat.miss(agent, faults=[faults.rate_limit(step=1)])


def test_a_fault_on_a_repeat_excuses_what_follows(chat):
    with chat.record():
        chat.ask("Status?"), chat.ask("Receipt.")
    with chat.replay(faults=[faults.server_error(step=1)], allow_repeats=True):
        chat.ask("Status?")
        with pytest.raises(openai.InternalServerError):
            chat.ask("Status?")
