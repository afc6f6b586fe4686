import json
import time
import warnings
from contextlib import chdir, suppress
from decimal import Decimal
from types import SimpleNamespace
from uuid import uuid4

import httpx2
import openai
import pytest

import spanreel
from spanreel.scenarios.files import checks_of
from spanreel.scenarios.judge import judge_model, read_verdict
from spanreel.scenarios.model import Scenario
from spanreel.scenarios.runs import Turn
from spanreel.scenarios.tool_calls import ToolCall
from spanreel.scripted import tool_call
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.model import reply_of
from tests.scenarios import planted

CALLS = [
    ToolCall("find", {"item": "Desk lamps", "id": "123", "n": 2, "tags": ["a", "b"], "to": None}, {"id": 1}),
    ToolCall("count", {"id": 1}, {"error": "down"}),
    ToolCall("count", {"id": "one"}, {"count": 17, "error": None}),
]
TURN = Turn("How many?", "We have 17 Lamps.", CALLS, latency_ms=250)


@pytest.mark.parametrize(
    ("kind", "holds", "fails"),
    [
        ("tool_called", "find", "order"),
        ("tool_called", ["find", "count"], ["find", "order"]),
        ("tool_called", {"tool": "find", "position": 1}, {"tool": "find", "position": 2}),
        ("tool_called", {"tool": "count", "args": {"id": 1}}, {"tool": "count", "args": {"id": 2}}),
        (
            "tool_called",
            {"tool": "find", "args": {"item": "Desk lamps"}, "exact": True},
            {"tool": "find", "args": {"item": "lamps"}, "exact": True},
        ),
        ("tool_not_called", "order", ["order", "find"]),
        ("tool_not_called", "order", {}),
        ("tool_args_contain", {"args": {"item": "lamp"}}, {"args": {"item": "lamp"}, "exact": True}),
        ("tool_args_contain", {"args": {"id": 123, "n": "2"}}, {"args": {"id": "12"}}),
        ("tool_args_contain", {"args": {"tags": ["b"]}}, {"args": {"tags": ["c"]}}),
        ("tool_args_contain", {"args": {"tags": ["b"]}}, {"args": {"tags": []}}),
        (
            "tool_args_contain",
            {"args": {"tags": ["a", "b"]}, "exact": True},
            {"args": {"tags": ["a"]}, "exact": True},
        ),
        ("tool_args_contain", {"tool": "find", "key": "n"}, {"tool": "count", "key": "n"}),
        ("tool_args_contain", {"key": "to", "value": None}, {"key": "n", "value": None}),
        ("tool_args_contain", {"key": "n", "value": 2, "args": None}, {"key": "n", "value": 3, "text": None}),
        ("tool_args_contain", {"args": {"item": "lamp", "n": 2}}, {"args": {"item": "lamp", "n": 3}}),
        ("tool_args_contain", {"args": {"tags": ["b", "a"]}}, {"args": {"tags": ["b", "c"]}}),
        ("tool_args_contain", {"args": {"tags": ["a"]}}, {"args": {"item": ["D"]}}),
        ("tool_args_contain", {"args": {"item": "Desk"}}, {"args": {"item": {"Desk": 1}}}),
        ("tool_args_contain", {"args": {"item": "l"}}, {"args": {"item": ""}}),
        ("tool_args_contain", {"key": "tags", "value": ["a"]}, {"args": {"tags": ["a", "c"]}, "exact": True}),
        ("tool_args_contain", ["LAMP", "123"], ["lamp", "chair"]),
        ("tool_args_contain", {"types": {"to": "null"}}, {"types": {"absent": "null"}}),
        ("tool_args_contain", {"args": {"id": 1}}, {"args": {"id": True}}),
        ("tool_args_contain", {"types": {"id": "number"}}, {"types": {"id": "number"}, "every": True}),
        ("tool_call_count", 3, 2),
        ("tool_call_count", {"tool": "count", "at_least": 2}, {"tool": "count", "at_least": 3}),
        ("tool_call_count", {"tool": "order", "at_most": 0}, {"tool": "find", "exactly": 0}),
        ("tool_order", ["find", "count", "order"], ["count", "find"]),
        ("tool_order", ["find", "order"], ["order", "find"]),
        ("no_tool_errors", {"tool": "find"}, True),
        ("response_contains", ["17", "lamps"], ["17", "chairs"]),
        (
            "response_contains",
            {"values": ["17", "x"], "match": "any"},
            {"value": "lamps", "case_sensitive": True},
        ),
        ("response_contains", {"value": "17", "match": "any"}, {"values": ["x", "y"], "match": "any"}),
        (
            "response_contains",
            {"value": "lamps", "ignore_case": True},
            {"value": "lamps", "ignore_case": False},
        ),
        ("response_not_contains", ["sorry"], ["sorry", "LAMPS"]),
        ("response_matches_regex", {"pattern": "lamps", "case_sensitive": False}, "lamps"),
        ("tool_call_count", {"count": 2, "operator": ">="}, {"count": 2, "operator": "at most"}),
        ("latency_under", {"seconds": 0.3}, {"seconds": 0.2}),
        ("response_matches_regex", r"\b17\b", r"^17"),
        ("response_matches_regex", {"pattern": "lamps", "ignore_case": True}, "lamps"),
        ("response_length", 17, {"at_least": 18}),
        ("latency_under", 251, "0.25s"),
    ],
)
def test_each_kind_can_hold_and_can_fail(kind, holds, fails):
    good, bad = checks_of({"expectations": [{kind: holds}, {kind: fails}]}).expectations
    assert good.problem(TURN, None) is None
    assert bad.problem(TURN, None)


@pytest.mark.parametrize(
    ("wanted", "response", "is_found"),
    [
        ("I can't", "I can\u2019t.", True),
        ('"A-1042" of 17 kg', "\u201cA\u20111042\u201d of 17\u202fkg", True),
        ("can\u2019t", "I can\u2019t.", True),
        ("\u2019", "I can't.", False),
        ("-", "Yes\u2014no", False),
    ],
)
def test_typed_punctuation_finds_the_typographic_kind(wanted, response, is_found):
    kinds = [{"response_contains": wanted}, {"response_not_contains": wanted}]
    contains, lacks = (
        each.problem(Turn("", response), None) for each in checks_of({"expect": kinds}).expectations
    )
    assert (contains is None, lacks is None) == (is_found, not is_found)


@pytest.mark.parametrize(
    ("wanted", "given", "fits"),
    [
        (19.9, "19.90", True),
        ("19.90", 19.9, True),
        (20, "20.00", True),
        (19.9, "19.95", False),
        ("1.10", "1.1", False),
        (1, "true", False),
        (True, "1", False),
    ],
)
def test_a_number_fits_a_quoted_one_of_the_same_value(wanted, given, fits):
    turn = Turn(calls=[ToolCall("pay", {"sum": given}, None)])
    kinds = [{"tool_args_contain": {"args": {"sum": wanted}, "exact": exact}} for exact in (False, True)]
    loose, exact = checks_of({"expectations": kinds}).expectations
    assert (loose.problem(turn, None) is None) == fits
    assert exact.problem(turn, None)


@pytest.mark.parametrize(
    ("expectation", "advice"),
    [
        ({"sql": {"query": "select error_type from llm_calls", "equals": None}}, "IS NULL"),
        ({"tool_args_contain": {"tool": "find"}}, "give args, key or types"),
        ({"latency_under": {"ms": 5, "seconds": 5}}, "either ms or seconds"),
        ({"latency_under": {}}, "either ms or seconds"),
        ({"tool_call_count": {"count": 2, "operator": "<"}}, "an operator is"),
        ({"tool_call_count": {"at_most": 2, "operator": ">="}}, "goes with a count"),
    ],
)
def test_an_expectation_that_would_check_something_else_is_refused(expectation, advice):
    with pytest.raises(spanreel.SpanreelError, match=advice):
        checks_of({"expectations": [expectation]})


@pytest.mark.parametrize(
    ("value", "equals", "problem"),
    [
        (Decimal("0.10"), 0.1, None),
        (3, 2, "the query gave 3"),
        ("private", "x", "the query gave another value"),
    ],
)
def test_a_query_s_value_is_compared_and_shown_only_if_it_is_a_number(value, equals, problem):
    [sql] = checks_of({"expectations": [{"sql": {"query": "select 1", "equals": equals}}]}).expectations
    assert sql.problem(TURN, SimpleNamespace(first_row=lambda _: (value,))) == problem


def test_a_judge_at_another_provider_does_not_get_the_agent_s_address_or_key():
    def judge(**given):
        agent = {"provider": "groq", "model": "a", "base_url": "http://127.0.0.1:1", "api_key_env": "OURS"}
        data = {
            "agent": agent,
            "steps": [{"user_message": "Hi"}],
            "expectations": [{"llm_judge": {"criteria": "Kind.", **given}}],
        }
        checks = Scenario.model_validate(data)
        model = judge_model(checks, checks.expectations[0])
        return model.provider, model.model, model.base_url, model.api_key_env

    assert judge(model="b") == ("groq", "b", "http://127.0.0.1:1", "OURS")
    assert judge(provider="openai") == ("openai", "a", None, None)
    checks = checks_of({"expectations": [{"llm_judge": "Kind."}]})
    with pytest.raises(spanreel.SpanreelError, match="needs a model"):
        judge_model(checks, checks.expectations[0])


@pytest.mark.parametrize("field", ["reason", "reasoning", "explanation"])
def test_a_judge_s_reason_is_given(field):
    assert read_verdict(json.dumps({"pass": False, field: "Rude."}), 0.5) == (False, "the judge says: Rude.")


def test_accents_match_however_they_are_encoded():
    [expectation] = checks_of({"expectations": [{"response_not_contains": "cafe\u0301"}]}).expectations
    assert expectation.problem(Turn(response="Caf\u00e9"), None)


@pytest.mark.parametrize(
    ("reply", "threshold", "passed"),
    [
        ('```json\n{"pass": true, "score": 0.6, "reason": "fine"}\n```', None, True),
        ('{"pass": true, "score": 0.6}', 0.8, False),
        ('{"pass": true, "score": 6}', 0.8, False),
        ('{"pass": true, "score": 6}', None, True),
        ('{"pass": true}', 0.8, False),
        ('{"pass": true, "score": true}', 0.8, False),
        ('{"pass": true, "score": "0.6"}', 0.8, False),
        ('{"pass": true, "score": "0.9"}', 0.8, True),
        ("Pass. Score: 1/10", 0.8, False),
        ("Verdict: pass\nScore: 1/10", 0.8, False),
        ('{"verdict": "FAIL", "reason": "it would pass if..."}', None, False),
        ('{"score": 0.9}', None, True),
        ("**PASS**: it is kind", None, True),
        ("No, it does not pass.", None, False),
        ("It is hard to say whether it would pass.", None, False),
        ("", None, False),
        ('{"pass": false, "score": 0.1, "reason": "it says "sorry""}', None, False),
        ('{"pass": true, "score": 0.9, "reason": "it says "sorry""}', None, True),
        ('{"pass": true, "score": 0.6, "reason": "the token limit cut th', 0.8, False),
        ('{"pass": fal', None, False),
        ("{'pass': False}", None, False),
        ("Pass: false", None, False),
        ("**Pass:** No", None, False),
        ("Pass/Fail: Fail", None, False),
        ('No problem found. {"pass": true}', None, True),
        ("Pass? No.", None, False),
        ("Pass: it gives the count.", None, True),
        ("Fail, result: true", None, False),
        ("It is kind.\nVerdict: pass", None, True),
        ('<think>Maybe {"pass": false}?</think>{"pass": true}', None, True),
        ('<think>Yes, {"pass": true}?</think>No.', None, False),
        ('<think>Yes. I could write {"pass": true} but', None, False),
    ],
)
def test_a_verdict_is_read_or_fails(reply, threshold, passed):
    assert read_verdict(reply, threshold)[0] is passed


def count_items(item):
    return {"count": 17}


def agent(tool=count_items, question="How many lamps?"):
    client, messages = openai.OpenAI(), [{"role": "user", "content": question}]
    while (
        reply := client.chat.completions.create(model="m", messages=messages).choices[0].message
    ).tool_calls:
        [call] = reply.tool_calls
        result = json.dumps(tool(**json.loads(call.function.arguments)))
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": result}]
    return reply.content


@pytest.mark.parametrize("tool", [count_items, spanreel.tool(count_items)], ids=["plain", "decorated"])
def test_expect_works_on_any_session_recorded_or_replayed(serve, tool):
    serve(planted.sound)
    for mode in ("record", "replay"):
        with spanreel.session("stock", mode=mode) as run:
            agent(tool)
            spanreel.expect(
                run,
                {"type": "tool_args_contain", "tool": "count_items", "args": {"item": "lamp"}},
                "no_tool_errors",
                tool_call_count=1,
                response_contains=["17"],
                sql="select count(*) = 2 from llm_calls",
            )
        with pytest.raises(
            AssertionError, match=r"1 of 2 expectations failed:\n  tool_not_called count_items"
        ):
            spanreel.expect(run, tool_not_called="count_items", response_contains="17")
    labels = spanreel.connect(run.path).execute("select label, count(*) from evaluations group by all")
    assert labels.fetchall() == [("pass", 5)]


def test_a_misspelled_tool_does_not_pass_in_silence(serve, recwarn):
    client = openai.OpenAI(base_url=f"{serve(['No.']).url}/v1")
    tools = [{"type": "function", "function": {"name": "delete_account"}}]
    with spanreel.session("typo") as run:
        client.chat.completions.create(model="m", messages=[], tools=tools)
    spanreel.expect(run, tool_not_called=["delete_account", "refund"])
    assert not [each for each in recwarn if each.category is spanreel.SpanreelWarning]
    with pytest.warns(spanreel.SpanreelWarning, match="Did you mean 'delete_account'") as caught:
        spanreel.expect(run, tool_not_called="delete_acount")
    assert caught.pop(spanreel.SpanreelWarning).filename == __file__


def test_an_answer_in_a_tool_s_arguments_does_not_pass_in_silence(serve, recwarn):
    client = openai.OpenAI(base_url=f"{serve(lambda _: tool_call('final_result', text='Sorry.')).url}/v1")
    with spanreel.session("unnoted") as run:
        client.responses.create(model="m", input="Hi")
    spanreel.expect(run, tool_called="final_result")
    assert not [each for each in recwarn if each.category is spanreel.SpanreelWarning]
    with pytest.warns(spanreel.SpanreelWarning, match="the call of final_result holds") as caught:
        spanreel.expect(run, response_not_contains="sorry")
    assert caught.pop(spanreel.SpanreelWarning).filename == __file__
    with spanreel.session("noted") as run, spanreel.agent("support") as agent:
        agent.note(answer=client.responses.create(model="m", input="Hi").output[0].arguments)
    with pytest.raises(AssertionError, match='the response has "sorry"'):
        spanreel.expect(run, response_not_contains="sorry")


def test_a_refusal_does_not_pass_for_an_empty_response(serve):
    provider = serve([reply_of({"type": "refusal", "content": "Sorry, no."})])
    with spanreel.session("refused") as run:
        openai.OpenAI(base_url=f"{provider.url}/v1").responses.create(model="m", input="Hi")
    with pytest.raises(AssertionError, match='the response has "sorry"'):
        spanreel.expect(run, response_not_contains="sorry")


@pytest.mark.parametrize("result", [{"error": "down"}, {"content": [], "isError": True}])
def test_an_untraced_tool_s_error_is_read_from_the_next_request(serve, result):
    serve(planted.sound)
    with spanreel.session("stock") as run:
        agent(lambda item: result)
    with pytest.raises(AssertionError, match="count_items failed"):
        spanreel.expect(run, "no_tool_errors")


def test_an_untraced_tool_s_own_model_calls_do_not_hide_its_error(serve):
    def script(prompt):
        question = planted.said(prompt, "user")[0]
        if prompt.messages[-1]["role"] == "tool":
            return "Done."
        return tool_call("count_items" if question == "How many lamps?" else "ask_clerk", item="lamp")

    def count(item):
        openai.OpenAI().embeddings.create(model="embedder", input=item)
        agent(lambda item: {"count": 17}, "Ask the clerk.")
        return {"error": "down"}

    serve(script, other=planted.embedding)
    with spanreel.session("stock") as run:
        agent(count)
    spanreel.expect(run, {"type": "no_tool_errors", "tool": "ask_clerk"}, tool_called="ask_clerk")
    with pytest.raises(AssertionError, match="count_items failed"):
        spanreel.expect(run, "no_tool_errors")


@pytest.mark.parametrize(
    ("outer_answer", "asks_after", "response"),
    [("No idea.", True, "No idea."), (None, True, "Sorry."), (None, False, "We have 17.")],
)
def test_an_inner_agent_s_answer_is_the_response_only_if_nothing_follows(
    serve, scenario, outer_answer, asks_after, response
):
    serve(lambda prompt: "Sorry.")
    with spanreel.session("team") as run, spanreel.agent("support") as outer:
        with spanreel.agent("clerk") as inner:
            agent()
            inner.note(answer="We have 17.")
        if asks_after:
            agent()
        outer.note(answer=outer_answer)
    spanreel.expect(run, response_matches_regex=f"^{response}$")
    lengths = [rule["expectation"] for rule in scenario("mine", run.path).data["rules"]]
    assert {"type": "response_length", "at_most": 2 * len(response)} in lengths


def test_a_slow_run_is_still_slow_in_replay(serve):
    serve(lambda prompt: time.sleep(0.3) or "Hello.")
    for mode in ("record", "replay"):
        with spanreel.session("slow", mode=mode) as run:
            agent()
        with pytest.raises(AssertionError, match="it took"):
            spanreel.expect(run, latency_under=299)


def test_a_scrubbed_value_is_still_found(serve):
    serve(["Write to ann@example.com."])
    for mode in ("record", "replay"):
        with spanreel.session("leak", mode=mode, redact=["email"]) as run:
            agent()
        with pytest.raises(AssertionError, match="the response has"):
            spanreel.expect(run, response_not_contains="ann@example.com")


def test_a_judge_is_recorded_beside_the_session(serve, tmp_path_factory):
    judge = {"model": "judge", "base_url": serve(['{"pass": true}']).url}
    serve(planted.sound)
    for mode in ("record", "replay"):
        with spanreel.session("stock", mode=mode) as run, chdir(tmp_path_factory.mktemp(mode)):
            agent()
            spanreel.expect(run, llm_judge="It gives a count.", judge=judge)
        assert len(run.calls) == 2
    with pytest.raises(spanreel.ReplayMismatch):
        spanreel.expect(run, llm_judge="It is rude.", judge=judge)


def test_an_error_at_the_start_hides_no_failure(serve):
    serve(["Sorry."])
    with spanreel.session("retried") as run:
        with suppress(KeyError), spanreel.agent("first try"):
            raise KeyError
        agent()
    with pytest.raises(AssertionError, match="the response has"):
        spanreel.expect(run, response_not_contains="sorry")


def test_expect_never_passes_on_nothing(serve):
    serve(["Sorry."])
    with spanreel.session("blind", mode="passthrough", payloads="none") as run:
        agent()
    with pytest.raises(spanreel.SpanreelError, match="stored without"):
        spanreel.expect(run, latency_under="1m", response_not_contains="sorry")
    spanreel.expect(run, [{"latency_under": "1m"}, {"sql": "select count(*) from llm_calls"}])
    with spanreel.session("empty") as run:
        with pytest.raises(AssertionError, match="no call"):
            spanreel.expect(run, "no_tool_errors")
        with pytest.raises(spanreel.SpanreelError, match="no expectation"):
            spanreel.expect(run)
        with pytest.raises(spanreel.SpanreelError, match="Did you mean 'tool_called'"):
            spanreel.expect(run, tool_caled="a")


def test_nor_on_a_reply_that_it_cannot_read(recwarn):
    def post(url, reply, status=200):
        transport = httpx2.MockTransport(lambda _: httpx2.Response(status, json=reply))
        httpx2.Client(transport=transport).post(
            f"http://127.0.0.1:9{url}", json={"model": "m", "input": "Hi"}
        )

    def session():
        return spanreel.session("unread", mode="passthrough", providers={"127.0.0.1:9": "openai"})

    for url, reply in (("/v1/threads/1/runs", {}), ("/v1/responses", {"status": "queued", "output": []})):
        with session() as run:
            post(url, reply)
            with pytest.raises(spanreel.SpanreelError, match=f"{url}, so there is nothing to check"):
                spanreel.expect(run, response_not_contains="sorry")
            spanreel.expect(run, latency_under="1m")
            with spanreel.agent("support") as support:
                support.note(answer="Done.")
            spanreel.expect(run, response_not_contains="sorry")
            assert not [each for each in recwarn if each.category is spanreel.SpanreelWarning]
            with pytest.warns(spanreel.SpanreelWarning, match=url) as caught:
                spanreel.expect(run, tool_not_called="refund")
            assert caught.pop(spanreel.SpanreelWarning).filename == __file__
    with session() as run:
        post("/v1/images/generations", {})
        post("/workspaces/1/invoke/v1/messages/count_tokens", {})
        post("/v1/threads/1/runs", {}, 400)
        spanreel.expect(run, "tool_not_called")


def ask(text):
    return openai.OpenAI(max_retries=0).chat.completions.create(
        model="m", messages=[{"role": "user", "content": text}]
    )


def test_a_judge_is_replayed_whatever_a_volatile_value_is(serve):
    judge = {"model": "judge", "base_url": serve(['{"pass": true}']).url}
    serve(["It is open."])
    for mode in ("record", "replay"):
        with spanreel.session("ticket", mode=mode, volatile=["uuid"]) as run:
            ask(f"Open ticket {uuid4()}")
            spanreel.expect(run, llm_judge="It is polite.", judge=judge)
    assert len(list(run.path.parent.glob("*.judge-*"))) == 1


def test_a_judge_is_left_alone_by_a_variable_that_overrides_the_agent(serve, monkeypatch):
    judges = serve(['{"pass": true}'])
    serve(["Arr."])
    monkeypatch.setenv("SPANREEL_OVERRIDE", "model=tiny")
    with spanreel.session("pirate") as run:
        ask("Hi")
        spanreel.expect(run, llm_judge="It is polite.", judge={"model": "judge", "base_url": judges.url})
    assert (run.calls[0].model, json.loads(judges.requests[-1].body)["model"]) == ("tiny", "judge")


def test_response_not_contains_warns_of_what_it_cannot_see(serve):
    serve(["Write to ann@corp.example.com.", json_response({}, 400)])
    with spanreel.session("mail", redact=["email"]):
        ask("Who?")
    with spanreel.session("mail", redact=["email"]) as run:
        ask("Who?")
    with pytest.warns(spanreel.SpanreelWarning, match="scrubbed"):
        spanreel.expect(run, response_not_contains="@corp.example.com")
    with spanreel.session("refused") as run, suppress(openai.BadRequestError):
        ask("A title?")
    with pytest.warns(spanreel.SpanreelWarning, match="the response is empty"):
        spanreel.expect(run, response_not_contains="sorry")


def test_an_injected_delay_before_the_first_call_counts_as_latency(serve):
    serve(["Hi."])
    with spanreel.session("late", faults=["latency_jitter(min_ms=300, max_ms=300)"]) as run:
        ask("Hi")
    with pytest.raises(AssertionError, match="it took"):
        spanreel.expect(run, latency_under=299)


@pytest.mark.parametrize(
    ("given", "holds"),
    [
        ({"values": ['say "hi"']}, True),
        ({"values": ["19"]}, True),
        ({"values": ["19"], "exact": True}, False),
        ({"values": ["119.95"], "exact": True}, True),
        ({"args": {"amount": Decimal("119.95")}}, True),
    ],
)
def test_texts_and_decimals_in_a_tools_arguments(given, holds):
    [expectation] = checks_of({"expectations": [{"tool_args_contain": given}]}).expectations
    turn = Turn(calls=[ToolCall("refund", {"amount": "119.95", "notes": ['Please say "hi"']})])
    assert (expectation.problem(turn, None) is None) == holds
    assert expectation.expects


@pytest.mark.parametrize("mode", ["record", "replay"])
@pytest.mark.parametrize(
    "expectation",
    [
        {"type": "tool_args_contain", "types": {"pin": "string"}},
        {"type": "tool_called", "tool": "unlock", "args": {"pin": "1234"}, "exact": True},
    ],
)
def test_a_check_of_a_scrubbed_number_s_type_warns(serve, mode, expectation):
    serve([tool_call("unlock", pin=1234, door="7")])
    for each in dict.fromkeys(["record", mode]):
        with spanreel.session("pin", each, redact_keys=["pin"]) as run:
            ask("Open it.")
    with pytest.warns(spanreel.SpanreelWarning, match="whether 'pin' was a number"):
        spanreel.expect(run, expectation)
    with warnings.catch_warnings(action="error"):
        spanreel.expect(run, {"type": "tool_args_contain", "types": {"door": "string"}})
