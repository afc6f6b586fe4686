"""What counts as the same call, and what a miss says."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from datetime import date
from itertools import count
from pathlib import Path

import httpx
import pytest
import time_machine
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.instrumentation.utils import suppress_instrumentation

import spanreel
from spanreel_instrumentation.canonical import canonical_text, parse_json
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.model import reply_of, text_of, tool_call_part
from tests.support.systems import posix_only


def test_one_changed_word_at_the_end_of_a_long_prompt_is_obvious(chat):
    policy = "Follow the refund policy to the letter. " * 50
    with chat.record():
        chat.ask(system=policy + "Be brief.")
    message = chat.miss(lambda: chat.ask(system=policy + "Be verbose."))
    assert "Step 0" in message and "messages[0].content" in message and "% similar" in message
    assert "[-brief-] {+verbose+}" in message
    assert len(message) < 450


def test_a_changed_structure_gets_a_unified_diff(chat):
    with chat.record():
        chat.ask()
    message = chat.miss(lambda: chat.ask(system="New rule."))
    assert "--- recorded" in message and '+  "content": "New rule."' in message


@pytest.mark.parametrize("form", ["%A, %B %d, %Y", "%d %b %Y", "%m/%d/%Y"])
def test_a_prompt_with_todays_date_is_told_to_freeze_time(chat, form):
    def ask(rule="Be kind."):
        return chat.ask(system=f"{rule}\n{date.today():{form}}")

    with chat.record():
        ask()
    with time_machine.travel(time.time() + 40 * 86400):
        assert "if that is today's date, set freeze_time=True" in chat.miss(ask)
        assert "freeze_time" not in chat.miss(lambda: ask("Be terse."))
        assert "give freeze_time that moment" in chat.miss(ask, freeze_time="2020-01-01")
        with chat.replay(freeze_time=True):
            ask()


@pytest.mark.parametrize(
    ("given", "advised"),
    [([], ["uuid", "timestamp"]), (["uuid"], ["uuid", "timestamp"]), (["T-9"], ["T-9", "uuid", "timestamp"])],
)
def test_the_advice_names_every_kind_of_volatile_value(chat, given, advised):
    def ask(day):
        return chat.ask(system=f"Request {uuid.uuid4()} of 2026-12-{day}")

    with chat.record():
        ask(10)
    assert f"set volatile={json.dumps(advised)}." in chat.miss(lambda: ask(11), volatile=given)
    with chat.replay(volatile=advised):
        ask(11)


@posix_only
def test_the_path_of_another_checkout_gets_a_pattern(chat, tmp_path_factory, monkeypatch):
    (folder := tmp_path_factory.mktemp("home") / "my-shop").mkdir()
    monkeypatch.chdir(folder)
    with chat.record():
        chat.ask(system="Edit /builds/team/my-shop/cart.py")
    assert "checkout" not in chat.miss(lambda: chat.ask(system=f"Edit {folder}/till.py")).partition("Fix")[2]
    message = chat.miss(lambda: chat.ask(system=f"Edit {folder}/cart.py"))
    with chat.replay(volatile=[re.search('add r"(.*)" to volatile', message)[1]]):
        chat.ask(system=f"Edit {folder}/cart.py")


def test_several_fields_that_only_label_a_call_may_be_ignored(chat):
    def ask(run):
        return chat.ask(user=run, metadata={"run": run})

    with chat.record():
        ask("ab1")
    assert "set ignore_fields=['metadata.run', 'user'];" in chat.miss(lambda: ask("zq9"))
    with chat.replay(ignore_fields=["metadata.run", "user"]):
        ask("zq9")


@pytest.mark.parametrize(
    "change",
    [{"tool_choice": "none"}, {"reasoning_effort": "high"}, {"response_format": {"type": "json_object"}}],
)
def test_ignoring_what_shapes_the_answer_is_never_advised(chat, change):
    with chat.record():
        chat.ask()
    assert "ignore_fields" not in chat.miss(lambda: chat.ask(**change))


@pytest.mark.parametrize(
    "wrap", [lambda function: function, spanreel.tool(replay=False)], ids=["bare", "tool"]
)
def test_a_function_whose_result_varies_is_told_to_be_a_tool(chat, wrap):
    degrees = count(18)

    def weather():
        return f"{next(degrees)} degrees"

    def answer(tool, question="Is it warm?"):
        call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
        turns = [{"role": "user", "content": question}, {"role": "assistant", "tool_calls": [call]}]
        chat.create(messages=[*turns, {"role": "tool", "tool_call_id": "call_1", "content": tool()}])

    advice, tool = (
        "if the tool weather gives another result each time, make it a @spanreel.tool",
        wrap(weather),
    )
    with chat.record():
        answer(tool)
    assert (advice in chat.miss(lambda: answer(tool))) == (tool is weather)
    assert advice not in chat.miss(lambda: answer(tool, "Is it cold?"))


def test_an_accent_that_is_composed_otherwise_is_spelled_out(chat):
    with chat.record():
        chat.ask("Open caf\xe9.txt")
    assert r"[-caf\xe9-] {+cafe\u0301+}" in chat.miss(lambda: chat.ask("Open cafe\u0301.txt"))


def test_a_missing_recording_is_named_with_its_command(chat):
    message = chat.miss(chat.ask)
    assert "no recording exists" in message
    assert "run.duckdb" in message and "`SPANREEL_MODE=record COMMAND`" in message


def test_repeated_requests_get_their_answers_in_order_and_no_more(chat):
    chat.answer_with("A", "B", "C")
    with chat.record():
        [chat.ask() for _ in range(3)]
    with chat.replay(allow_repeats=True):
        assert [chat.ask() for _ in range(5)] == ["A", "B", "C", "C", "C"]
    assert "recorded 3 times and asked for 4 times" in chat.miss(lambda: [chat.ask() for _ in range(4)])


def test_a_call_made_twice_was_recorded_once(chat):
    with chat.record():
        chat.ask()
    assert "recorded once and asked for twice" in chat.miss(lambda: (chat.ask(), chat.ask()))


def test_order_is_free_unless_strict(chat):
    with chat.record():
        chat.ask("a"), chat.ask("b")
    with chat.replay():
        assert (chat.ask("b"), chat.ask("a")) == ("echo: b", "echo: a")
    assert "out of order" in chat.miss(lambda: chat.ask("b"), strict_order=True)


def test_a_swallowed_or_grouped_miss_is_raised_plainly(chat):
    with chat.record():
        chat.ask()

    def swallow():
        with suppress(BaseException):
            chat.ask("changed")
        chat.ask()

    def group():
        try:
            chat.ask("changed")
        except BaseException as error:
            raise BaseExceptionGroup("tasks", [error]) from None

    assert "{+changed+}" in chat.miss(swallow)
    assert "{+changed+}" in chat.miss(group)


def test_an_unused_call_fails_but_never_masks_the_tests_own_failure(chat):
    with chat.record():
        chat.ask("a"), chat.ask("b")
    assert "1 recorded call was never asked for" in chat.miss(lambda: chat.ask("a"))
    assert "2 recorded calls were" in chat.miss(lambda: None)
    with chat.replay(allow_unused=True):
        chat.ask("a")
    with pytest.raises(KeyError), chat.replay():
        raise KeyError


def test_inspection_shows_what_this_run_sent(chat):
    with chat.record():
        chat.ask(temperature=0)
    assert "match_parameters=False" in chat.miss(lambda: chat.ask(temperature=1))
    for option in ({"match_parameters": False}, {"ignore_fields": ["temperature"]}):
        with chat.replay(**option) as run:
            chat.ask(temperature=1)
        [call] = run.calls
        assert (call.request["temperature"], call.recorded.request["temperature"]) == (1, 0)
        assert "model" in chat.miss(lambda: chat.ask(temperature=1, model="gpt-4o"), **option)  # fmt: skip


@pytest.mark.parametrize("path", ["metadata.run", "$.metadata.run", "..run", "metadata", "metadata['run']"])
def test_an_ignored_field_may_differ_and_no_other(chat, path):
    with chat.record():
        chat.ask(metadata={"run": "1"})
    assert "ignore_fields=['metadata.run']" in chat.miss(lambda: chat.ask(metadata={"run": "2"}))
    with chat.replay(ignore_fields=[path]):
        chat.ask(metadata={"run": "2"})
    assert "{+bye+}" in chat.miss(lambda: chat.ask("bye", metadata={"run": "2"}), ignore_fields=[path])


def test_matching_messages_survives_a_respelled_body(chat):
    with chat.record():
        chat.ask("hello", max_tokens=5)

    def respelled(text="hello"):
        return chat.ask([{"type": "text", "text": text}], max_completion_tokens=5)

    assert 'match="messages"' in chat.miss(respelled)
    with chat.replay(match="messages"):
        assert respelled() == "echo: hello"
    assert "{+bye+}" in chat.miss(lambda: respelled("bye"), match="messages")


@pytest.mark.parametrize("options", [{}, {"match": "messages"}, {"semantic": True}])
def test_a_field_that_is_read_in_part_counts_whole(chat, options):
    def ask(**choice):
        body = {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": "Hi"}]}
        httpx.post(f"{chat.url}/v1/messages", json=body | {"tool_choice": {"type": "auto", **choice}})

    with chat.record():
        ask()
    message = chat.miss(lambda: ask(disable_parallel_tool_use=True), **options)
    assert "disable_parallel_tool_use" in message and 'match="messages"' not in message


def test_key_order_and_white_space_do_not_matter(chat):
    body = {"model": "m", "temperature": 1.0, "messages": [{"role": "user", "content": "é"}]}
    with httpx.Client(base_url=chat.url, verify=False) as client:
        with chat.record():
            client.post("/v1/chat/completions", json=body)
        respelled = json.dumps(body | {"temperature": 1}, indent=2, sort_keys=True)
        with chat.replay():
            assert "echo: é" in client.post("/v1/chat/completions", content=respelled).text


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(JSON)
def test_a_canonical_key_ignores_spelling_and_keeps_the_value(value):
    spellings = json.dumps(value), json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False)
    [key] = {canonical_text(parse_json(text)) for text in spellings}
    assert json.loads(key) == value
    assert canonical_text(value) == json.dumps(
        value, sort_keys=True, ensure_ascii=False, separators=(",", ":")
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_volatile_value_is_put_into_the_replayed_reply(chat, stream):
    chat.script = lambda prompt: reply_of(
        tool_call_part("refund", {"order": text_of(prompt.messages[0]["parts"]).split()[-1]}, "call_1")
    )

    def refunded(order):
        reply = chat.create(f"Refund {order}", stream=stream)
        if not stream:
            return json.loads(reply.choices[0].message.tool_calls[0].function.arguments)
        calls = [
            call for chunk in reply for choice in chunk.choices for call in choice.delta.tool_calls or ()
        ]
        return json.loads("".join(call.function.arguments or "" for call in calls))

    with chat.record():
        refunded(uuid.uuid4())
    order = str(uuid.uuid4())
    assert 'volatile=["uuid"]' in chat.miss(lambda: refunded(order))
    with chat.replay(volatile=["uuid"]):
        assert refunded(order) == {"order": order}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("/tmp/pytest-of-dev/pytest-7/test_edit0", "/tmp/pytest-of-ci/pytest-0/popen-gw1/test_edit1"),
        (
            "/private/var/folders/x1/ab_c0gn/T/pytest-of-dev/pytest-7/test_a0",
            "/tmp/pytest-of-ci/pytest-0/test_a0",
        ),
        ("/var/folders/x1/ab_c0gn/T/tmpk3_9abcd", "/tmp/tmp0z8xqwer"),
        (r"C:\Users\DEV~1\Temp\tmpk3_9abcd", r"C:\Users\ci\Temp\tmp0z8xqwer"),
    ],
)
def test_a_temporary_folder_may_be_volatile(chat, old, new):
    def edit(folder, file="notes.txt"):
        return chat.ask(f"Edit this:\n{folder}/{file}")

    with chat.record():
        edit(old)
    assert 'volatile=["tmp_path"]' in chat.miss(lambda: edit(new))
    with chat.replay(volatile=["tmp_path"]):
        assert edit(new) == f"echo: Edit this:\n{new}/notes.txt"
    chat.miss(lambda: edit(new, "other.txt"), volatile=["tmp_path"])
    chat.miss(lambda: edit("/srv/tmpl_detail"), volatile=["tmp_path"])


def test_so_may_the_ones_that_pytest_and_tempfile_really_make(chat, tmp_path_factory):
    def folders():
        with tempfile.TemporaryDirectory() as folder:
            return f"{tmp_path_factory.mktemp('work')} and {folder}"

    with chat.record():
        chat.ask(folders())
    with chat.replay(volatile=["tmp_path"]):
        assert chat.ask(text := folders()) == f"echo: {text}"


def test_the_manuals_pattern_for_a_checkouts_path(chat):
    with chat.record():
        chat.ask("You work in:\n/Users/kim/code/shop/src")
    with chat.replay(volatile=[r"(?:/[\w.-]+)*/shop\b"]):
        assert chat.ask(text := "You work in:\n/home/runner/work/shop/shop/src") == f"echo: {text}"


def test_volatile_values_must_map_one_to_one(chat):
    def agent(*numbers):
        return [chat.ask(f"{word} T-{number}") for word, number in zip("abc", numbers, strict=True)]

    with chat.record():
        agent(1, 2, 1)
    with chat.replay(volatile=[r"T-\d+"]):
        assert agent(2, 1, 2) == ["echo: a T-2", "echo: b T-1", "echo: c T-2"]
    chat.miss(lambda: agent(7, 7, 7), volatile=[r"T-\d+"])
    chat.miss(lambda: agent(7, 8, 9), volatile=[r"T-\d+"])


def test_a_volatile_value_in_a_link_is_renewed_if_the_applications_and_fixed_if_the_servers(chat):
    def answer(request):
        place = f"{request.url}/tries/{uuid.UUID(int=7)}"
        return Response(202, [("operation-location", place)]) if request.method == "PUT" else Response(200)

    def start_and_ask(change=str):
        place = httpx.put(f"{chat.url}/jobs/{uuid.uuid4()}").headers["operation-location"]
        assert httpx.get(change(place)).status_code == 200

    chat.other, options = answer, {"volatile": ["uuid"], "allow_hosts": []}
    with chat.record(**options):
        start_and_ask()
    with chat.replay(**options):
        start_and_ask()
    chat.miss(lambda: start_and_ask(lambda place: place[:-1] + "8"), **options)


@pytest.mark.parametrize("moment", ["2026-01-0{0}T1{0}:00:00+01:00", "2026-01-0{0} 1{0}:00"])
def test_a_percent_encoded_timestamp_is_renewed_in_a_link(chat, moment):
    chat.other = lambda request: Response(200, [("location", f"{request.url}&page=2")])
    for session, since in ((chat.record, moment.format(1)), (chat.replay, moment.format(2))):
        with session(volatile=["timestamp"], allow_hosts=[]):
            link = httpx.get(f"{chat.url}/events", params={"since": since}).headers["location"]
            assert httpx.get(link).url.params["since"] == since


def test_a_short_volatile_word_is_renewed_after_an_escape(chat):
    chat.script = lambda prompt: "out%2Fqwerty"
    for session, job in ((chat.record, "qwerty"), (chat.replay, "asdfgh")):
        with session(volatile=["qwerty|asdfgh"]):
            assert chat.ask(job) == f"out%2F{job}"


def test_a_timestamp_may_be_volatile(chat):
    with chat.record():
        chat.ask("It is 2026-01-02T03:04:05Z.")
    with chat.replay(volatile="timestamp"):
        assert chat.ask("It is 2027-11-12T13:14:15Z.") == "echo: It is 2027-11-12T13:14:15Z."


def test_a_recording_without_payloads_says_so(chat):
    with chat.record(payloads="none") as run:
        chat.ask("private words")
    assert "private words" not in run.path.read_text()
    assert "payload is not stored" in chat.miss(chat.ask)


def test_the_report_gives_each_call_an_outcome(chat):
    with chat.record():
        chat.ask("a"), chat.ask("the second one"), chat.ask("?", model="other")
    with pytest.raises(spanreel.ReplayMismatch), chat.replay() as run:
        chat.ask("a"), chat.ask("the second two")
    assert [call.outcome for call in run.report.calls] == ["replayed", "mismatched", "missing"]


def test_the_date_in_a_models_name_is_not_volatile(chat):
    with chat.record():
        chat.ask("At\n1798231722", model="gpt-4o-2024-05-13")
    with chat.replay(volatile=["timestamp"]):
        chat.ask("At\n1798231799", model="gpt-4o-2024-05-13")
    message = chat.miss(lambda: chat.ask("At\n1798231722", model="gpt-4o-2024-08-06"), volatile=["timestamp"])
    assert "model: " in message and "if the change is intended" in message


def test_the_advice_for_a_session_in_the_code_records_it(chat):
    program = f"""
import sys, spanreel
from tests.support.child import ask
with spanreel.session("run.jsonl"):
    ask({chat.url!r}, sys.argv[1])"""

    def run(text, **variables):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), **variables}
        return subprocess.run([sys.executable, "-c", program, text], env=environment, capture_output=True)

    with chat.record():
        chat.ask("one")
    Path(".spanreel/recordings/run.jsonl").rename("run.jsonl")
    assert b"`SPANREEL_MODE=record COMMAND`" in run("two").stderr
    assert run("two", SPANREEL_MODE="record").returncode == run("two").returncode == 0


def test_only_a_generated_cache_key_may_differ(chat):
    def ask(text, key):
        return chat.ask(text, extra_body={"prompt_cache_key": key} if key else {})

    with chat.record():
        ask("a", "agents-sdk:run:1"), ask("b", "agents-sdk:run:1"), ask("c", "tenant-1")
    with chat.replay():
        assert [ask("a", "agents-sdk:run:2"), ask("b", None), ask("c", "tenant-1")][1] == "echo: b"
    with chat.record("repeats") as run:
        ask("a", "agents-sdk:run:1"), ask("a", "agents-sdk:run:2"), ask("a", None), ask("a", "tenant-1")
    assert run.sql("select count(*) from llm_calls group by request_hash order by 1") == [(1,), (3,)]
    assert "prompt_cache_key" in chat.miss(lambda: ask("c", "tenant-2"))
    assert "prompt_cache_key" in chat.miss(lambda: ask("a", "tenant-2"))


@pytest.mark.parametrize(
    "path", ["metadata.run", "..run", "*.run", "messages[-1].name", "messages[1].name", "messages[].name"]
)
def test_an_ignored_field_may_come_or_go_and_its_neighbours_still_count(chat, path):
    def ask(ignored, neighbour="a"):
        is_in_message = path.startswith("messages")
        last = {"role": "user", "content": neighbour} | ({"name": "x"} if ignored and is_in_message else {})
        metadata = {"team": neighbour} | ({"run": "x"} if ignored and not is_in_message else {})
        chat.create(messages=[{"role": "system", "content": "Hi"}, last], metadata=metadata)

    with chat.record():
        ask(ignored=False)
    with chat.replay(ignore_fields=[path]):
        ask(ignored=True)
    message = chat.miss(lambda: ask(ignored=True, neighbour="b"), ignore_fields=[path])
    assert "metadata.team" in message and "messages[1].content" in message


@pytest.mark.parametrize("path", ["$", "metadata..", "messages[0"])
def test_what_is_no_path_is_refused(chat, path):
    with chat.record():
        chat.ask()
    with pytest.raises(spanreel.SpanreelError, match="is not a JSON path"), chat.replay(ignore_fields=[path]):
        chat.ask()


def test_parameters_that_may_differ_may_take_their_holder_along(chat):
    def ask(**more):
        body = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}], **more}
        httpx.post(f"{chat.url}/v1beta/models/m:generateContent", json=body, verify=False)

    with chat.record():
        ask()
    with chat.replay(match_parameters=False):
        ask(generationConfig={"temperature": 1})
    chat.miss(lambda: ask(generationConfig={"responseMimeType": "application/json"}), match_parameters=False)


def test_strict_order_with_unused_calls_lets_one_be_left_out_but_not_be_late(chat):
    with chat.record():
        [chat.ask(text) for text in "abc"]
    options = {"strict_order": True, "allow_unused": True}
    with chat.replay(**options):
        chat.ask("a"), chat.ask("c")
    assert "out of order" in chat.miss(lambda: (chat.ask("c"), chat.ask("b")), **options)


@pytest.mark.parametrize("allow_unused", [False, True])
def test_strict_order_does_not_hold_for_plain_http(chat, allow_unused):
    def fetch():
        httpx.get(f"{chat.url}/stock", verify=False)

    with chat.record(allow_hosts=[]):
        chat.ask("a"), chat.ask("b"), fetch()
    with chat.replay(allow_hosts=[], strict_order=True, allow_unused=allow_unused):
        fetch(), chat.ask("a"), chat.ask("b")


def test_a_volatile_value_is_not_renewed_inside_a_longer_one(chat):
    chat.answer_with("T-1 repeats T-12.", "Closed.")
    for session, ticket in ((chat.record, "T-1"), (chat.replay, "T-7")):
        with session(volatile=[r"T-\d+"]):
            answer = chat.ask(f"Look at {ticket}.")
            assert answer == f"{ticket} repeats T-12."
            chat.ask(answer)


@pytest.mark.parametrize("day", [".*", "(.+)", r"\S+", r'[^\\"]+'])
def test_a_volatile_pattern_ends_with_its_line_and_its_string(chat, day):
    def ask(day="Monday", rule="Never refund.", text="Where is it?"):
        chat.ask(text, system=f"Today is {day}\n{rule}\nIt is now {day}")

    options = {"volatile": [f"Today is {day}", "It is now [^.]*"]}
    with chat.record():
        ask()
    with chat.replay(**options):
        ask("Friday")
    assert "Always" in chat.miss(lambda: ask("Friday", rule="Always refund."), **options)
    assert "Cancel" in chat.miss(lambda: ask("Friday", text="Cancel it."), **options)


@pytest.mark.parametrize("pattern", [r"<t>.*?</t>", r"\\nT-\d+", r'<t>[^"]*', "(?s)<t>.*"])
def test_a_volatile_pattern_may_span_lines(chat, pattern):
    for session, ticket in ((chat.record, "T-1"), (chat.replay, "T-2")):
        with session(volatile=[pattern]):
            assert ticket in chat.ask(f"<t>\n{ticket}\n</t>")


@pytest.mark.parametrize("path", ["url", "..url", "body", "query", "..query"])
def test_an_ignored_field_of_a_body_is_not_the_requests_own(chat, path):
    def post(place="/orders?id=7", value="a", amount=5):
        httpx.post(chat.url + place, json={path.lstrip("."): value, "amount": amount})

    options = {"ignore_fields": [path], "allow_hosts": []}
    with chat.record(**options):
        post()
    with chat.replay(**options):
        post(value="b")
    assert "accounts" in chat.miss(lambda: post("/accounts?id=7"), **options)
    assert "query.id" in chat.miss(lambda: post("/orders?id=8"), **options)
    assert "amount" in chat.miss(lambda: post(amount=6), **options)


def test_the_url_itself_may_be_ignored(chat):
    for session, place in ((chat.record, "/a"), (chat.replay, "/b")):
        with session(ignore_fields=["url"], allow_hosts=[]):
            assert httpx.get(chat.url + place).json() == {"seen": 1}


def test_a_providers_other_calls_are_matched_where_tracing_is_suppressed(chat):
    def draw(prompt):
        with suppress_instrumentation():
            chat.client.images.generate(prompt=prompt)

    with chat.record():
        draw("A cat")
    assert "dog" in chat.miss(lambda: draw("A dog"))


def test_a_reworded_prompt_may_have_new_volatile_values_too(chat):
    options = {"volatile": [r"T-\d+", "timestamp"], "semantic": True}
    with chat.record():
        chat.ask("On 2026-01-01, for T-1: explain the fee of 30 dollars."), chat.ask("Close T-1.")
    reworded = "On 2026-02-02, for T-2: please explain the fee of 30 dollars."
    with chat.replay(**options) as run:
        assert "2026-02-02, for T-2" in chat.ask(reworded)
        chat.ask("Close T-2.")
    assert len(run.report.drift) == 1
    chat.miss(lambda: [chat.ask(reworded), chat.ask("Close T-3.")], **options)
    chat.miss(lambda: [chat.ask(reworded.replace("30", "31")), chat.ask("Close T-2.")], **options)


def test_values_that_a_rewording_has_moved_are_not_paired_by_their_order(chat):
    with chat.record():
        chat.ask("Check-in: 2026-03-01. Check-out: 2026-03-09.")
    moved = "Check-out: 2027-05-09. Check-in: 2027-05-01."
    chat.miss(lambda: chat.ask(moved), volatile=["timestamp"], semantic=True)


@pytest.mark.parametrize(
    ("texts", "option", "answers"),
    [
        ("BA", "allow_unused", "23"),
        ("AABA", "allow_repeats", "1123"),
        ("ACB", "allow_unused", None),
    ],
)
def test_strict_order_with_calls_left_out_or_repeated(chat, texts, option, answers):
    chat.answer_with(*"1234")
    with chat.record():
        list(map(chat.ask, "ABAC"))
    options = {"strict_order": True, option: True}
    if answers is None:
        assert "out of order" in chat.miss(lambda: list(map(chat.ask, texts)), **options)
    else:
        with chat.replay(**options):
            assert "".join(map(chat.ask, texts + "C")) == answers + "4"


@pytest.mark.parametrize("options", [{"volatile": ["uuid"]}, {"match_headers": ["x-tenant"]}, {}])
def test_an_exact_match_beats_one_that_is_only_excused(chat, options):
    chat.answer_with("cold", "hot")
    with chat.record():
        chat.ask(temperature=0), chat.ask(temperature=1)
    with chat.replay(match_parameters=False, allow_repeats=True, **options):
        assert [chat.ask(temperature=each) for each in (1, 0, 0)] == ["hot", "cold", "cold"]


def test_a_short_volatile_value_is_not_renewed_inside_a_word_or_a_price(chat):
    chat.answer_with("Try 1, ann: the annual plan is $1.50, or 21.1 euros.")
    with chat.record():
        chat.ask("attempt 1 by user=ann")
    with chat.replay(volatile=[r"(?<=attempt )\d+", r"(?<=user=)\w+"]):
        assert chat.ask("attempt 2 by user=bob") == "Try 2, bob: the annual plan is $1.50, or 21.1 euros."


def test_advice_adds_to_the_options_that_are_set(chat):
    with chat.record():
        chat.ask(user="a", metadata={"run": "1"})
    message = chat.miss(lambda: chat.ask(user="b", metadata={"run": "2"}), ignore_fields=["user"])
    assert "ignore_fields=['user', 'metadata.run']" in message


def test_the_advice_for_a_recovery_from_a_fault_is_to_extend(chat):
    def with_a_fallback():
        with suppress(Exception):
            return chat.ask()
        return chat.ask(model="another")

    with chat.record():
        with_a_fallback()
    assert 'mode="extend" and the same fault' in chat.miss(with_a_fallback, faults=["server_error(step=0)"])
    assert "fault" not in chat.miss(lambda: chat.ask(model="another"))
