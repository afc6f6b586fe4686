import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import boto3
import botocore.config
import httpx2
import openai
import pytest

import spanreel
from spanreel import ReplayMismatch, SpanreelError, faults
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.dialects import find_dialect
from spanreel_instrumentation.dialects.framing import events_of
from spanreel_replayer import wire_faults
from spanreel_replayer.faults import __all__ as KINDS
from spanreel_replayer.faults import parse_fault
from tests.instrumentation.dialects.helpers import sse
from tests.instrumentation.replies import every_provider
from tests.instrumentation.sdks import CLAUDE, bedrock_client
from tests.replayer.what_if import sdks
from tests.support import data


def fired(run):
    return [fault.step for fault in run.report.faults]


@pytest.mark.parametrize(
    ("aim", "steps"),
    [
        ({}, [0]),
        ({"times": 2}, [0, 0]),
        ({"step": 2}, [2]),
        ({"tool": "lookup"}, [2]),
        ({"tool": "refund"}, [5]),
        ({"model": "gpt-4o-*", "step": 5}, [5]),
    ],
)
def test_aim(recorded, aim, steps):
    with recorded.session(faults=[faults.rate_limit(**aim)]) as run:
        assert recorded.agent() == "Done."
    assert fired(run) == steps
    assert recorded.prompts == []


@pytest.mark.parametrize("aim", [{"model": "gpt-4o"}, {"tool": "refund"}, {"step": 4}])
def test_a_call_inside_a_tool_is_hit_when_tools_run(recorded, aim):
    with recorded.session(live="tools", faults=[faults.server_error(**aim)]) as run:
        recorded.agent()
    assert fired(run) == [4]


def test_a_probability_is_seeded(shop):
    def steps_hit(seed):
        fault = faults.safety_refusal(probability=0.3, seed=seed)
        with shop.session(mode="passthrough", faults=[fault]) as run:
            refused = [number for number in range(30) if shop.ask(str(number)).refusal]
        assert refused == fired(run)
        return refused

    assert 3 <= len(first := steps_hit(1)) <= 18
    assert steps_hit(1) == first != steps_hit(2)


def test_jitter_hits_every_call_and_really_waits(recorded, monkeypatch):
    waits = []
    with (
        recorded.session(faults=[faults.latency_jitter(min_ms=100, max_ms=200)]),
        monkeypatch.context() as patch,
    ):
        patch.setattr("time.sleep", waits.append)
        recorded.agent()
    assert len(set(waits)) == 3
    assert all(0.1 <= wait <= 0.2 for wait in waits)


SLOW = [faults.latency_jitter(min_ms=4e5, max_ms=4e5, times=1), faults.timeout(delay=400)]


@pytest.mark.parametrize("fault", SLOW, ids=str)
def test_a_delay_runs_into_the_clients_timeout(shop, fault):
    with shop.session():
        shop.ask("a")
    with shop.session(faults=[fault]) as run:
        assert shop.ask("a", timeout=0.01).content == "A note."
    assert [(call.step, call.error_type is None) for call in run.calls] == [(0, False), (0, True)]


@pytest.mark.parametrize("fault", SLOW, ids=str)
@pytest.mark.parametrize("retries", [True, False])
async def test_a_call_cancelled_during_a_delay_uses_nothing_up(provider, fault, retries):
    asker = sdks.Chat(provider.url, is_async=True)
    async with asker.client() as client:
        with spanreel.session("run.jsonl"):
            recorded = await asker.send(client, "a", "b")
        with spanreel.session("run.jsonl", faults=[fault]) as run:
            waiting = asyncio.create_task(asker.send(client, "a", "b"))
            while not run.report.faults:
                await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
            assert not retries or await asker.send(client, "a", "b") == recorded
    assert [(call.step, call.replayed) for call in run.calls] == [(0, False), (0, True)][: 1 + retries]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (faults.tool_error(tool="refund", exception=PermissionError("No.")), PermissionError),
        (faults.tool_error(), RuntimeError),
        (faults.timeout(tool="refund"), TimeoutError),
        (faults.custom_exception(step=0, exception=KeyError), KeyError),
    ],
)
@pytest.mark.parametrize("mode", ["record", "replay"])
def test_a_tool_fails_without_running_and_its_retry_is_answered(shop, fault, error, mode):
    with shop.session():
        result = shop.refund(7)
    shop.forget()
    with shop.session(mode=mode, faults=[fault]) as run:
        with pytest.raises(error):
            shop.refund(7)
        assert shop.ran == []
        assert shop.refund(7) == result
    assert [(call.step, call.fault) for call in run.calls[:2]] == [(0, fault.kind), (0, None)]
    assert "spanreel.fault" not in run.path.read_text()


def test_an_async_tool_fails():
    @spanreel.tool
    async def fetch():
        pytest.fail("The tool ran.")

    with spanreel.session("run.jsonl", faults=["tool_error(exception=OSError)"]), pytest.raises(OSError):
        asyncio.run(fetch())


@pytest.mark.parametrize("form", sdks.FORMS.values(), ids=sdks.FORMS)
@pytest.mark.parametrize("sdk", [sdks.Chat, sdks.Gemini])
def test_faults_while_recording_cost_one_call_and_stay_out_of_the_file(provider, sdk, form):
    ask = sdk(provider.url, *form)
    given = [faults.server_error(), faults.latency_jitter(max_ms=1), faults.malformed_json(times=2)]
    with spanreel.session("run.jsonl", faults=given) as run:
        for _ in range(3):
            with pytest.raises((ValueError, openai.InternalServerError, sdks.genai.errors.ServerError)):
                ask()
        assert ask().text == "echo: Weather?"
    assert len(provider.requests) == 1
    assert "spanreel.fault" not in run.path.read_text()
    with spanreel.session("run.jsonl", "replay") as again:
        assert ask().text == "echo: Weather?"
    assert [(call.step, call.attempt) for call in again.calls] == [(0, 0)]


def test_parallel_live_calls_are_damaged_only_as_often_as_asked():
    all_sent = threading.Barrier(4)

    def is_damaged(question):
        with suppress(json.JSONDecodeError):
            return not sdks.Chat(provider.url)(question)
        return True

    with (
        ScriptedProvider(lambda _: str(all_sent.wait(60))) as provider,
        spanreel.session("run.jsonl", faults=[faults.malformed_json()]),
        ThreadPoolExecutor(4) as pool,
    ):
        assert sum(pool.map(is_damaged, "abcd")) == 1


def test_faults_are_in_sql_and_cost_nothing(recorded):
    with recorded.session(faults=[faults.rate_limit(step=2)]) as run:
        recorded.agent()
    assert run.sql("select status_code, cost_usd from llm_calls where status_code > 200") == [(429, 0)]
    assert "rate_limit" in str(run.report)


@pytest.mark.parametrize("fault", ["rate_limit(step=9)", "rate_limit(step=1)", "tool_error(tool='x')"])
def test_a_fault_that_never_fired_is_an_error(recorded, fault):
    with pytest.raises(SpanreelError, match="never fired"), recorded.session(faults=[fault]):
        recorded.agent()


def test_only_a_fault_that_was_not_overcome_excuses_unused_calls(shop):
    with shop.session():
        shop.ask("a"), shop.ask("b")
    with shop.session(faults=[faults.safety_refusal()]):
        shop.ask("a")
    with pytest.raises(ReplayMismatch, match="never asked"), shop.session(faults=[faults.rate_limit()]):
        shop.ask("a")


def test_a_recovery_is_recorded_by_extend(shop):
    def agent():
        try:
            return shop.ask("long").content
        except openai.BadRequestError:
            return shop.ask("short").content

    given = {"faults": [faults.context_length_exceeded()]}
    with shop.session():
        agent()
    with pytest.raises(ReplayMismatch), shop.session(**given):
        agent()
    with shop.session(mode="extend", **given):
        agent()
    with shop.session(mode="replay", **given):
        assert agent() == "A note."


def test_a_child_process_shares_the_faults():
    class Unimportable(KeyError):
        pass

    program = "import spanreel; spanreel.tool(lambda: 1)()"
    with spanreel.session("run.jsonl", faults=[faults.tool_error(exception=Unimportable("gone"))]) as run:
        child = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        assert spanreel.tool(lambda: 1)() == 1
    assert ("KeyError: 'gone'" in child.stderr, fired(run)) == (True, [0])


def test_embeddings_and_bedrock_get_errors_of_their_own(provider):
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    keys = {"aws_access_key_id": "x", "aws_secret_access_key": "x"}
    bedrock = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=provider.url, config=config, **keys)
    with spanreel.session("run.jsonl", faults=[faults.rate_limit(times=2)]):
        with pytest.raises(bedrock.exceptions.ThrottlingException):
            bedrock.converse(modelId="m", messages=[{"role": "user", "content": [{"text": "a"}]}])
        with httpx2.Client(verify=sdks.NO_TRUST) as http:
            error = http.post(provider.url + "/api/embed", json={"model": "m", "input": "a"}).json()
    assert error["error"].startswith("Rate limit")


@pytest.mark.parametrize("kind", ["truncated", "invalid"])
def test_malformed_json_in_a_bedrock_stream_gets_past_its_checksums(kind):
    asked = {"modelId": "m", "body": json.dumps({"anthropic_version": "1", **CLAUDE})}
    broken = [faults.malformed_json(kind=kind)]
    with every_provider() as server, spanreel.session("run.jsonl", faults=broken):
        first, *_ = bedrock_client(server.url).invoke_model_with_response_stream(**asked)["body"]
    assert first["chunk"]["bytes"].startswith(b"{")
    with pytest.raises(json.JSONDecodeError):
        json.loads(first["chunk"]["bytes"])


@data.needs_data
@pytest.mark.parametrize("wire_file", ["anthropic", "bedrock", "gemini", "ollama", "mistral"])
def test_a_real_stream_is_cut_between_events_however_it_arrived(wire_file):
    cut = 0
    for exchange in (each["exchanges"][0] for each in data.conversations(wire_file)):
        request, response = data.request_of(exchange), data.response_of(exchange)
        call = SimpleNamespace(
            request=request, dialect=find_dialect(request.method, request.url, request.body)
        )
        if call.dialect and len(events := events_of(response.body)) > 2:
            damaged = wire_faults.damaged(faults.cut_stream(after_chunks=2), call, response, streamed=True)
            assert events_of(damaged.body) == events[:2]
            cut += 1
    assert cut


@pytest.mark.parametrize("name", KINDS)
def test_arguments_are_keywords_and_a_fault_reads_back(name):
    fault = getattr(faults, name)(step=1, times=2)
    assert parse_fault(str(fault)) == parse_fault({"type": name, "step": 1, "times": 2}) == fault
    with pytest.raises(TypeError):
        getattr(faults, name)(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rate_limt(step=1)", "Did you mean 'rate_limit'"),
        ("rate_limit(stp=1)", "Did you mean 'step'"),
        ("rate_limit(1)", "not a fault"),
        ("rate_limit(step=open('file', 'w'))", "not a fault"),
        ("rate_limit(**{})", "not a fault"),
        ("rate_limit(probability=2)", "Bad probability"),
        ("timeout(delay=1e999)", "Bad delay"),
        ("server_error(status=200)", "Bad status"),
        ("latency_jitter(min_ms=9, max_ms=1)", "above max_ms"),
        ("tool_error(exception=print)", "not an exception"),
        ("tool_error(exception=openai.RateLimitError)", "Give it an instance"),
        ({"step": 1}, "not a fault"),
    ],
)
def test_a_bad_fault_is_named(text, message):
    with pytest.raises(SpanreelError, match=message), spanreel.session("run.jsonl", faults=[text]):
        pytest.fail("The session opened.")


def test_calls_after_a_fault_on_a_step_that_was_added_later_may_go_unused(shop):
    with shop.session():
        shop.ask("Answer.")
    for options in ({"mode": "extend"}, {"faults": [faults.tool_error()]}):
        with shop.session(**options) as run, suppress(RuntimeError):
            shop.lookup(7)
            shop.ask("Answer.")
    assert (fired(run), run.report.replayed) == ([0], 0)


def test_calls_from_before_a_fault_are_still_due(shop):
    with shop.session():
        shop.ask("Is it fraud?")
        shop.lookup(7)
        shop.ask("Tell them.")
    options = {"faults": [faults.tool_error(tool="lookup")]}
    with shop.session(**options), suppress(RuntimeError):
        shop.ask("Is it fraud?")
        shop.lookup(7)
    with (
        pytest.raises(ReplayMismatch, match="1 recorded call"),
        shop.session(**options),
        suppress(RuntimeError),
    ):
        shop.lookup(7)


def client_of(reply):
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, **reply)))
    return openai.OpenAI(base_url="http://127.0.0.1:9/v1", api_key="dummy", max_retries=0, http_client=http)


def test_a_cut_counts_no_keep_alive_comment_as_a_chunk():
    events = [{"choices": [{"index": 0, "delta": {"content": letter}}]} for letter in "abcd"]
    client = client_of({"content": b": busy\n\n" * 3 + sse(*events)})
    seen = []
    with spanreel.session("run.jsonl", "passthrough", faults=[faults.cut_stream(after_chunks=2)]):
        stream = client.chat.completions.create(model="m", messages=[], stream=True)
        with pytest.raises(openai.APIError):
            seen.extend(chunk.choices[0].delta.content for chunk in stream)
    assert seen == ["a", "b"]


@pytest.mark.parametrize("stream", [False, True])
def test_an_application_with_the_older_functions_gets_a_function_call(stream):
    ask = partial(client_of({"json": {}}).chat.completions.create, model="m", messages=[], stream=stream)
    with spanreel.session("run.jsonl", "passthrough", faults=[faults.hallucinated_tool(name="nope")]):
        reply = ask(functions=[{"name": "f"}])
        said = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    assert [each.function_call.name for each in said if each.function_call] == ["nope"]
    assert not any(each.tool_calls for each in said)


def test_broken_arguments_go_to_the_first_call_that_has_json():
    free_text = {"type": "custom_tool_call", "call_id": "1", "name": "sql", "input": "SELECT 1"}
    typed = {"type": "function_call", "call_id": "2", "name": "f", "arguments": '{"city": "Oslo"}'}
    client = client_of({"json": {"status": "completed", "output": [free_text, typed]}})
    with spanreel.session("run.jsonl", "passthrough", faults=[faults.malformed_json(where="tool_arguments")]):
        reply = client.responses.create(model="m", input="Hi", tools=[{"type": "custom", "name": "sql"}])
    assert (reply.output[0].input, reply.output[1].arguments) == ("SELECT 1", '{"city":')


def test_a_fault_hits_the_call_that_gets_a_tools_result_before_a_users_message():
    asked = {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": {"name": "refund", "arguments": "{}"}}],
    }
    loop = [
        asked,
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
        {"role": "user", "content": "Go on."},
    ]
    ask = partial(client_of({"json": {}}).chat.completions.create, model="m")
    with spanreel.session("run.jsonl", "passthrough", faults=[faults.rate_limit(tool="refund")]):
        ask(messages=[*loop, {"role": "assistant", "content": "Done."}, loop[-1]])
        with pytest.raises(openai.RateLimitError):
            ask(messages=loop)


def test_a_child_gets_an_exception_whose_constructor_takes_other_arguments():
    program = "import spanreel; spanreel.tool(lambda: 1)()"
    with spanreel.session(
        "run.jsonl", faults=[faults.tool_error(exception=json.JSONDecodeError("Bad", "{", 1))]
    ):
        child = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "JSONDecodeError: Bad: line 1 column 2 (char 1)\n" in child.stderr
