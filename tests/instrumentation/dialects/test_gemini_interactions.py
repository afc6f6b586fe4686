"""What the round trips don't reach of Gemini's Interactions API. The bodies follow its reference."""

import pytest

from spanreel_instrumentation.dialects import DIALECTS, find_dialect
from spanreel_instrumentation.dialects.conversion import losses
from spanreel_instrumentation.model import Usage, text_part, tool_call_part
from tests.instrumentation.dialects.helpers import prompt_at, reply_in, sse

NAME, PATH = "gemini_interactions", "/v1/interactions"
HELLO = {"type": "text", "text": "Hello"}
USAGE = {
    "total_input_tokens": 30,
    "total_tool_use_tokens": 60,
    "total_cached_tokens": 8,
    "total_output_tokens": 70,
    "total_thought_tokens": 200,
    "input_tokens_by_modality": [{"modality": "text", "tokens": 10}, {"modality": "audio", "tokens": 20}],
    "output_tokens_by_modality": [{"modality": "image", "tokens": 50}],
}


def step(index, start, *deltas):
    yield {"event_type": "step.start", "index": index, "step": start}
    yield from ({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas)
    yield {"event_type": "step.stop", "index": index}


@pytest.mark.parametrize(
    ("path", "body", "is_model_call"),
    [
        ("/v1beta/interactions?alt=sse", b'{"model":"m","input":"Hi"}', True),
        ("/v1beta1/projects/p/locations/global/interactions", b'{"model":"m","input":"Hi"}', True),
        (PATH, b'{"model":"m","previous_interaction_id":"1","continuation_token":"t"}', True),
        (PATH, b'{"agent":"support","input":"Hi"}', False),
        ("/crm/interactions", b'{"model":"m","input":"Hi"}', False),
    ],
)
def test_which_requests_are_model_calls(path, body, is_model_call):
    assert (find_dialect("POST", f"http://localhost{path}", body) is DIALECTS[NAME]) == is_model_call


@pytest.mark.parametrize("given", ["Hello", HELLO, [HELLO], [{"type": "user_input", "content": [HELLO]}]])
def test_each_spelling_of_the_input_is_one_message(given):
    prompt = prompt_at(PATH, {"model": "m", "input": given})
    assert prompt.messages == [{"role": "user", "parts": [text_part("Hello")]}]


@pytest.mark.parametrize(
    ("result", "expected"), [("Hello", "Hello"), ([HELLO], "Hello"), ({"sky": "clear"}, {"sky": "clear"})]
)
def test_each_spelling_of_a_tools_result(result, expected):
    given = [{"type": "function_result", "call_id": "c1", "result": result}]
    [message] = prompt_at(PATH, {"model": "m", "input": given}).messages
    assert message == {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": "c1", "response": expected}],
    }


def test_a_stream_reads_as_the_plain_reply_does():
    cited = [{"type": "url_citation", "url": "https://example.com"}]
    search = {"type": "google_search_call", "id": "s1"}
    call = {"type": "function_call", "id": "c1", "name": "weather"}
    steps = [
        {"type": "thought", "summary": [{"type": "text", "text": "Let me see."}], "signature": "c2ln"},
        {**search, "arguments": {"queries": ["Oslo"]}},
        {"type": "model_output", "content": [{"type": "text", "text": "Hello there", "annotations": cited}]},
        {**call, "arguments": {"city": "Oslo"}},
    ]
    ended = {"status": "requires_action", "usage": USAGE}
    plain = reply_in(NAME, {"id": "i1", "model": "m", **ended, "steps": steps})
    stream = sse(
        {"event_type": "interaction.created", "interaction": {"id": "i1", "model": "m"}},
        {"event_type": "interaction.status_update", "status": "in_progress"},
        *step(
            0,
            {"type": "thought", "signature": "", "summary": [{"type": "text", "text": "Let me"}]},
            {"type": "thought_summary", "content": {"type": "text", "text": " see."}},
            {"type": "thought_signature", "signature": "c2ln"},
        ),
        *step(1, search, {"type": "google_search_call", "arguments": {"queries": ["Oslo"]}}),
        *step(
            2,
            {"type": "model_output", "content": [HELLO]},
            {"type": "text", "text": " there"},
            {"type": "text_annotation_delta", "annotations": cited},
        ),
        *step(
            3,
            {**call, "arguments": {}},
            *({"type": "arguments_delta", "arguments": piece} for piece in ('{"city":', '"Oslo"}')),
        ),
        {"event_type": "interaction.completed", "interaction": ended},
    )
    assert reply_in(NAME, stream) == plain
    assert (plain.text, plain.tool_calls) == (
        "Hello there",
        [tool_call_part("weather", {"city": "Oslo"}, "c1")],
    )
    assert plain.usage == Usage(90, 270, cache_read_tokens=8, reasoning_tokens=200)
    assert plain.rare_counts == {"audio_input": 20, "image_output": 50}


def test_a_reply_that_repeats_the_input_has_only_the_answer():
    steps = [{"type": "user_input", "content": [HELLO]}, {"type": "model_output", "content": [HELLO]}]
    assert reply_in(NAME, {"status": "completed", "steps": steps}).text == "Hello"


def test_a_failed_interaction_is_an_error():
    failed = {"status": "failed", "errors": [{"code": "api_error", "message": "Down."}]}
    for body in failed, sse({"event_type": "interaction.completed", "interaction": failed}):
        reply = reply_in(NAME, body)
        assert (reply.error_type, reply.error_message) == ("api_error", "Down.")


def test_what_another_provider_would_not_get_is_named():
    history = [{"type": "thought", "signature": "c2ln"}, {"type": "model_output", "content": [HELLO]}]
    body = {"model": "m", "input": history, "generation_config": {"tool_choice": "validated"}}
    prompt = prompt_at(PATH, body | {"previous_interaction_id": "i1"})
    assert losses(prompt, DIALECTS["gemini"]) == ["field 'previous_interaction_id'"]
    assert b"c2ln" not in DIALECTS["anthropic"].write_request(prompt, "http://localhost").body


@pytest.mark.parametrize(("model", "billed"), [("gemini-2.5-flash", 1), ("gemini-3.5-flash", 3)])
def test_searches_are_counted_as_they_are_billed(model, billed):
    used = [{"type": "google_search", "count": 3}, {"type": "google_maps", "count": 9}]
    reply = reply_in(NAME, {"model": model, "status": "completed", "usage": {"grounding_tool_count": used}})
    assert reply.rare_counts == {"web_search": billed}
