import asyncio
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx2
import openai
import pytest

import spanreel
from spanreel import BudgetExceeded, faults
from spanreel.scripted import ScriptedProvider
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dialects.framing import json_response, sse_response
from spanreel_instrumentation.exchange import Failure
from tests.replayer.what_if import sdks
from tests.replayer.what_if.sdks import every_form, every_sdk

# Each of the shop's four model calls uses 90 + 10 tokens.
PRICED = {"prices": lambda call: (call.input_tokens + call.output_tokens) / 1000}
BROKEN = Failure("broken")
WORDS = {"type": "content_block_start", "content_block": {"type": "text", "text": "A long story."}}
ADVICE = {"type": "advisor_message", "input_tokens": 3, "output_tokens": 2}


@pytest.mark.parametrize("limit", [{"max_tokens": 150}, {"max_cost_usd": 0.15, **PRICED}])
def test_nothing_follows_the_call_that_passed_the_limit_and_that_call_is_kept(shop, limit):
    with pytest.raises(BudgetExceeded, match=next(iter(limit))), shop.session(**limit) as run:
        shop.agent()
    assert (len(shop.prompts), shop.ran) == (2, ["lookup"])
    with spanreel.connect(run.report.kept_at) as connection:
        assert connection.sql("select count(*) from llm_calls").fetchall() == [(2,)]


def test_a_billed_call_that_cannot_be_counted_is_named(shop):
    client = openai.OpenAI(base_url=f"{shop.url}/v1", api_key=sdks.KEY)
    for mode in ("record", "replay"):
        with pytest.warns(spanreel.SpanreelWarning) as caught, shop.session(mode=mode, max_cost_usd=1):
            client.images.generate(prompt="A lamp.")
            client.responses.input_tokens.count(model="m", input="A lamp.")
        [message] = [str(each.message) for each in caught if each.category is spanreel.SpanreelWarning]
        assert message.endswith(f"can't read: POST {shop.url}/v1/images/generations")


@pytest.mark.parametrize(
    ("usage", "limit", "left_out"),
    [
        ({"speed": "fast"}, "max_cost_usd", "the premium for the fast tier"),
        ({"service_tier": "priority"}, "max_cost_usd", "the premium for the priority tier"),
        (
            {"iterations": [{"type": "message"}, {"type": "compaction"}]},
            "max_tokens",
            "the compaction tokens",
        ),
        ({"iterations": [{"type": "compaction", "input_tokens": 3}]}, "max_cost_usd", None),
        ({"iterations": [ADVICE]}, "max_cost_usd", "the premium for the advisor"),
        ({"iterations": [ADVICE]}, "max_tokens", None),
        ({"speed": "fast"}, "max_tokens", None),
        ({"service_tier": "standard", "iterations": [{"type": "message"}]}, "max_cost_usd", None),
    ],
)
def test_what_a_call_is_billed_for_beyond_its_counts_is_named(usage, limit, left_out, recwarn):
    warnings.simplefilter("always")
    quoted = {"type": "text", "text": '"speed": "fast"'}
    reply = {
        "role": "assistant",
        "content": [quoted],
        "usage": {"input_tokens": 5, "output_tokens": 5, **usage},
    }
    with ScriptedProvider([json_response(reply)]) as provider:
        for mode in ("record", "replay"):
            with spanreel.session("run.jsonl", mode, **{limit: 20}):
                sdks.Anthropic(provider.url)()
            said = [str(each.message) for each in recwarn if each.category is spanreel.SpanreelWarning]
            assert [each.partition("leaves out ")[2] for each in said] == (
                [f"{left_out} of claude-haiku-4-5."] if left_out else []
            )
            recwarn.clear()


@pytest.mark.parametrize("mode", ["record", "replay"])
def test_a_run_at_its_limit_passes_and_the_last_call_can_fail_it(recorded, mode):
    with recorded.session(mode=mode, max_tokens=400, max_cost_usd=0.4, **PRICED) as run:
        recorded.agent()
    assert str(run.report.budget) == "max_cost_usd: 0.4 of 0.4 (100%)\nmax_tokens: 400 of 400 (100%)"
    with pytest.raises(BudgetExceeded, match="400 of 399"), recorded.session(mode=mode, max_tokens=399):
        assert recorded.agent() == "Done."


def test_cost_is_what_sql_reports(recorded):
    with recorded.session(max_cost_usd=1) as run:
        recorded.agent()
    ((in_sql,),) = run.sql("select sum(cost_usd) from llm_calls")
    assert 0 < run.report.budget.limits["max_cost_usd"][0] == pytest.approx(in_sql)


@every_form
@every_sdk
def test_each_sdk_is_stopped_live_and_in_replay(sdk, form, provider):
    ask = sdk(provider.url, *form, retries=2)
    with spanreel.session("run.jsonl"):
        ask("one"), ask("two")
    for mode in ("passthrough", "replay"):
        with pytest.raises(BudgetExceeded), spanreel.session("run.jsonl", mode, max_tokens=1):
            ask("one")
            with pytest.raises(BudgetExceeded):
                ask("two")
    assert len(provider.requests) == 3


def test_no_thread_or_task_gets_past_a_spent_budget(shop):
    async def tasks():
        asking = [asyncio.to_thread(shop.ask, text) for text in "cd"]
        return await asyncio.gather(*asking, return_exceptions=True)

    with pytest.raises(BudgetExceeded), shop.session(max_tokens=50), ThreadPoolExecutor(4) as pool:
        pool.submit(shop.ask, "first").result()
        errors = [pool.submit(shop.ask, text).exception() for text in "ab"] + asyncio.run(tasks())
    assert [type(error) for error in errors] == [BudgetExceeded] * 4
    assert len(shop.prompts) == 1


def test_replay_uses_recorded_latency_plus_injected_delay(shop):
    with shop.session() as recording:
        shop.ask("a"), shop.ask("b")
    took_ms = sum(call.span.duration_ms for call in recording.calls)
    jitter = faults.latency_jitter(min_ms=2, max_ms=2)
    with shop.session(max_latency_ms=took_ms + 5, faults=[jitter]) as run:
        shop.ask("a"), shop.ask("b")
    assert run.report.budget.limits["max_latency_ms"][0] == pytest.approx(took_ms + 4, abs=0.01)
    with pytest.raises(BudgetExceeded, match="max_latency_ms"), shop.session(max_latency_ms=took_ms - 0.1):
        shop.ask("a"), shop.ask("b")


@pytest.mark.parametrize(
    "tolerance", [{"semantic": lambda old, new: 1}, {"ignore_fields": ["messages[0].content"]}]
)
def test_prompt_bloat_fails_a_replay(recorded, tolerance):
    with recorded.session(max_tokens=400, **tolerance):
        recorded.agent("You help clients.")
    with pytest.raises(BudgetExceeded), recorded.session(max_tokens=400, **tolerance) as run:
        recorded.agent("You help customers" + ", politely" * 100 + ".")
    assert run.report.budget.limits["max_tokens"][0] == 2 * (100 + 250)
    assert recorded.prompts == []


def test_replay_is_priced_at_the_recordings_time(shop, monkeypatch):
    with shop.session(max_cost_usd=1) as recording:
        shop.ask("a")
    asked_at = []
    monkeypatch.setattr(
        "spanreel_instrumentation.prices.cost_of", lambda _, at, *__: asked_at.append(at) or 0
    )
    with shop.session(max_cost_usd=1):
        shop.ask("a")
    assert asked_at[0] <= recording.calls[0].span.start_ns


def test_a_call_without_a_price_is_not_free(shop):
    with (
        pytest.raises(BudgetExceeded, match=r"home-made\) has no price"),
        shop.session(max_cost_usd=9) as run,
    ):
        shop.ask("a", model="home-made")
        shop.ask("b")
    assert (len(shop.prompts), "no price" in str(run.report.budget)) == (1, True)


@pytest.mark.parametrize("limit", ["max_cost_usd", "max_tokens"])
def test_a_call_without_usage_is_not_free(shop, limit):
    with pytest.raises(BudgetExceeded, match="include_usage"), shop.session(**{limit: 999}):
        list(shop.client.chat.completions.create(model="gpt-4o", messages=[], stream=True))


def test_faults_use_nothing(provider):
    ask = sdks.Chat(provider.url)
    given = [faults.rate_limit(), faults.safety_refusal(), faults.malformed_json()]
    for _ in ("record", "replay"):
        with spanreel.session("run.jsonl", max_tokens=99, faults=given) as run:
            for _ in range(4):
                with suppress(Exception):
                    ask()
        assert (
            run.report.budget.limits["max_tokens"][0]
            == run.calls[-1].input_tokens + run.calls[-1].output_tokens
        )


def test_extend_saves_the_call_that_passed_the_limit(shop):
    with pytest.raises(BudgetExceeded), shop.session(mode="extend", max_tokens=150):
        shop.agent()
    with shop.session(mode="extend"):
        shop.agent()
    assert len(shop.prompts) == 4


def test_a_spent_budget_leaves_the_old_recording(recorded):
    before = (path := Path(".spanreel/recordings/shop.jsonl")).read_bytes()
    with pytest.raises(BudgetExceeded), recorded.session(mode="record", max_tokens=1):
        recorded.agent()
    assert path.read_bytes() == before


def anthropics_stream(*events, failure=BROKEN):
    usage = {"input_tokens": 5, "output_tokens": 1}
    start = {"type": "message_start", "message": {"content": [], "usage": usage}}
    return replace(sse_response([start, *events]), failure=failure)


def post(provider, path="/v1/messages"):
    body = {"model": "m", "messages": [], "max_tokens": 9, "stream": True}
    with suppress(httpx2.HTTPError):
        httpx2.post(provider.url + path, json=body, verify=False)


def test_a_stream_that_broke_counts_only_if_it_told_its_output_too():
    output = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 3}}
    with ScriptedProvider([anthropics_stream(output), anthropics_stream()]) as provider:
        with spanreel.session("run", "passthrough", max_tokens=99) as run:
            post(provider)
        assert run.report.budget.limits["max_tokens"] == (8, 99)
        with pytest.raises(BudgetExceeded, match="cut short"), spanreel.session("run", max_tokens=99):
            post(provider)


@pytest.mark.parametrize(
    "stream",
    [
        anthropics_stream(WORDS),
        anthropics_stream(WORDS, failure=None),
        anthropics_stream(WORDS, {"type": "error", "error": {"type": "overloaded_error"}}, failure=None),
    ],
)
def test_the_count_that_anthropics_stream_starts_with_is_not_its_output(stream):
    with ScriptedProvider([stream]) as provider:
        with spanreel.session("run.jsonl", record_errors=True) as run:
            post(provider)
        assert run.sql("select input_tokens, output_tokens from llm_calls") == [(5, None)]
        as_older = list(read_spans(Path("run.jsonl")))
        next(each for each in as_older if each.category == "llm").attributes[attr.OUTPUT_TOKENS] = 1
        write_spans(Path("older.jsonl"), as_older)
        for path in ("run.jsonl", "older.jsonl"):
            with pytest.raises(BudgetExceeded, match="cut short"), spanreel.session(path, max_tokens=99):
                post(provider)


def chat_reply(text, **usage):
    return json_response(
        {"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": usage}
    )


def test_counts_of_zero_are_believed_only_of_an_empty_reply():
    replies = [chat_reply(text, prompt_tokens=0, completion_tokens=0) for text in ("", "A long story.")]
    with ScriptedProvider(replies) as provider:
        with spanreel.session("run", "passthrough", max_tokens=1) as run:
            post(provider, "/v1/chat/completions")
        assert run.report.budget.limits["max_tokens"] == (0, 1)
        with pytest.raises(BudgetExceeded, match="reported 0 tokens"), spanreel.session("run", max_tokens=1):
            post(provider, "/v1/chat/completions")


def test_a_reply_that_counts_only_its_input_is_named():
    with (
        ScriptedProvider([chat_reply("A long story.", prompt_tokens=3)]) as provider,
        pytest.warns(spanreel.SpanreelWarning, match="leaves out the output tokens of m"),
        spanreel.session("run", max_tokens=9),
    ):
        post(provider, "/v1/chat/completions")


def test_a_model_at_an_unknown_path_is_named_and_its_time_counts():
    with ScriptedProvider(other=lambda _: chat_reply("Hi.", prompt_tokens=3, completion_tokens=50)) as host:
        for mode in ("record", "replay"):
            session = partial(spanreel.session, "run.jsonl", mode, allow_hosts=[])
            with pytest.warns(spanreel.SpanreelWarning, match="POST .*/invocations"), session(max_tokens=9):
                post(host, "/invocations")
            with pytest.raises(BudgetExceeded, match="max_latency_ms"), session(max_latency_ms=0.001):
                post(host, "/invocations")


@pytest.mark.parametrize("instead", [{"agent_reference": {"name": "clerk"}}, {"preset": "fast-search"}])
def test_a_responses_call_counts_though_an_agent_or_a_preset_names_its_model(instead, provider):
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=sdks.KEY)
    with pytest.raises(BudgetExceeded, match="passed max_tokens"), spanreel.session("run", max_tokens=1):
        client.responses.create(input="Hello.", extra_body=instead)


@pytest.mark.parametrize(
    ("answer", "used"),
    [
        (json_response({"error": {"type": "invalid_request_error"}}, 400), 0),
        (json_response({"choices": [], "error": {"type": "server_error"}}), None),
    ],
)
def test_a_failure_without_usage_is_free_only_if_the_provider_refused_the_call(answer, used):
    unknown = pytest.raises(BudgetExceeded, match="reported no usage") if used is None else nullcontext()
    with ScriptedProvider([answer]) as provider, unknown, spanreel.session("run", max_tokens=99):
        post(provider, "/v1/chat/completions")


def test_no_word_of_uncounted_calls_that_cost_nothing_or_under_a_limit_on_time():
    warnings.simplefilter("error", spanreel.SpanreelWarning)

    def answer(asked):
        counts = {"output_tokens": 9} if b"lamp" in asked.body else {}
        return json_response({"usage": counts}, 400 if b"gun" in asked.body else 200)

    with ScriptedProvider(other=answer) as shop:
        client = openai.OpenAI(base_url=f"{shop.url}/v1", api_key=sdks.KEY)
        with spanreel.session("run", "passthrough", allow_hosts=[], max_tokens=1) as run:
            client.batches.list()
            post(shop, "/my/images")
            with pytest.raises(openai.BadRequestError):
                client.images.generate(prompt="A gun.")
        assert len(run.calls) == 3
        with spanreel.session("run", "passthrough", max_latency_ms=1):
            client.images.generate(prompt="A lamp.")


@pytest.mark.parametrize(
    ("error", "warns"),
    [
        *((httpx2.ReadTimeout, True), (httpx2.RemoteProtocolError, True)),
        *((httpx2.ConnectTimeout, False), (httpx2.ProxyError, False)),
    ],
)
def test_a_call_that_was_sent_and_never_answered_is_named(error, warns):
    def fail(request):
        raise error("timed out")

    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        with spanreel.session("slow", "passthrough", max_tokens=10), suppress(error):
            client = httpx2.Client(transport=httpx2.MockTransport(fail))
            client.post("http://127.0.0.1:9/v1/chat/completions", json={"model": "m", "messages": []})
    assert any("given up on" in str(each.message) for each in seen) == warns
