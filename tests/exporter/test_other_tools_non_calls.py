"""Other tools' spans that stand for no request to a model, or for more than one."""

import json
from dataclasses import replace

import httpx2
import pytest

import spanreel
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from tests.exporter.test_other_tools import made_by, query, stored
from tests.support.chat import chat
from tests.support.foreign import ANSWER, QUESTION, SYSTEM, foreign_call

__all__ = ["chat"]

OPENINFERENCE = "openinference.instrumentation.openai"


def langchains(**message):
    output = json.dumps({"generations": [[{"message": {"kwargs": message}}]]})
    call = foreign_call("openinference, framework", {"output.value": output})
    return replace(call, scope={"name": "openinference.instrumentation.langchain"})


@pytest.mark.parametrize(
    ("call", "is_a_hit"),
    [
        (foreign_call(changes={"litellm.cache_hit": "True"}), True),
        (foreign_call(changes={"litellm.cache_hit": "False"}), False),
        (langchains(usage_metadata={"total_cost": 0}), True),
        (langchains(usage_metadata={}, tool_calls=[{"args": {"total_cost": 0}}]), False),
    ],
)
def test_a_hit_in_a_frameworks_cache_counts_as_replayed(call, is_a_hit):
    assert query(stored(call), "select replayed from llm_calls") == [(is_a_hit,)]


def test_replay_answers_from_such_a_hit_but_does_not_wait_for_it(chat):
    path = stored(foreign_call(), foreign_call(changes={"litellm.cache_hit": True}, at=5))
    for times in (1, 2):
        with chat.replay(path):
            assert [chat.ask(QUESTION, system=SYSTEM, model="m") for _ in range(times)] == [ANSWER] * times
    assert "never asked for" in chat.miss(lambda: None, name=path)


@pytest.mark.parametrize(
    ("name", "asked", "calls"),
    [
        *[(name, '{"purpose": "batch"}', 0) for name in ("FileObject", "ModerationCreateResponse")],
        *[(name, '{"model": "m"}', 1) for name in ("ChatCompletion", "Response", "CreateEmbeddings")],
        ("Response", "{}", 0),
    ],
)
def test_not_every_request_that_openinference_traces_is_a_model_call(name, asked, calls):
    given = {"openinference.span.kind": "LLM", "llm.invocation_parameters": asked}
    assert query(stored(made_by(OPENINFERENCE, name, given)), "select count(*) from llm_calls") == [(calls,)]


@pytest.mark.parametrize("is_its_parent", [True, False])
def test_a_call_that_is_plain_http_here_is_replayed_as_that_alone(chat, is_its_parent):
    def fetch():
        httpx2.get(f"{chat.url}/v1/responses/resp_1", headers={"user-agent": "OpenAI/Python 3"}, verify=False)

    with chat.record("own.jsonl"):
        fetch()
    _, own = read_spans(chat.record("own.jsonl").path)
    given = {attr.OPERATION: "chat", attr.RESPONSE_ID: "other" if is_its_parent else "resp_1"}
    theirs = made_by("any", "response", given)
    own.parent_span_id = theirs.span_id if is_its_parent else None
    with chat.replay(stored(theirs, own)) as run:
        fetch()
    assert run.report.replayed == 1
    assert "never asked for" in chat.miss(fetch, name=stored(theirs, own, foreign_call()))


@pytest.mark.parametrize(("scope", "model"), [("pydantic-ai", "m"), ("another", "first")])
def test_a_model_that_failed_inside_the_span_of_its_fallback_is_a_call_of_its_own(scope, model):
    answered = replace(foreign_call(), scope={"name": "pydantic-ai"})
    attempt = made_by(scope, "model request attempt", {attr.REQUEST_MODEL: model})
    attempt = replace(attempt, trace_id=answered.trace_id, parent_span_id=answered.span_id, status="error")
    path = stored(answered, attempt)
    rows = query(path, "select request_model, input_tokens, failed from llm_calls order by not failed")
    assert rows == [(model, None, True), ("m", 9, False)]
    with pytest.raises(spanreel.ReplayMismatch, match="2 recorded calls"), spanreel.session(path, "replay"):
        pass


@pytest.mark.parametrize(("kind", "operation"), [("acompletion", "chat"), ("aembedding", "embeddings")])
def test_litellms_async_calls_count_with_their_cached_tokens(kind, operation):
    usage = "{'prompt_tokens': 9, 'prompt_tokens_details': {'cached_tokens': 4}}"
    call = foreign_call(changes={attr.OPERATION: kind, "metadata.usage_object": usage})
    assert query(stored(call), "select operation, cache_read_tokens from llm_calls") == [(operation, 4)]
