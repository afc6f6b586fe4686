import json

from spanreel_instrumentation.dialects import DIALECTS
from spanreel_instrumentation.dialects.conversion import losses
from spanreel_instrumentation.model import Prompt, reply_of, text_part, tool_call_part
from tests.instrumentation.dialects.helpers import BASE_URL, WRITERS, prompt_at


def written(name, prompt, base_url=BASE_URL):
    return json.loads(DIALECTS[name].write_request(prompt, base_url).body)


def tool_run(ids=(None, None), names=(None, None)):
    """Two calls, answered in the other order, as another tool's span may hold them."""
    calls = [tool_call_part("weather", '{"city": "Oslo"}', ids[0]), tool_call_part("time", None, ids[1])]
    results = [
        {"type": "tool_call_response", "id": ids[1], "name": names[1], "response": "noon"},
        {"type": "tool_call_response", "id": ids[0], "name": names[0], "response": {"degrees": 3}},
    ]
    turns = {"system": [text_part("Be brief.")], "assistant": calls, "user": [*results, text_part("Thanks")]}
    return Prompt("m", [{"role": role, "parts": parts} for role, parts in turns.items()])


def test_anthropic_gets_a_system_field_a_limit_and_results_in_one_turn():
    body = written("anthropic", tool_run(names=("weather", "time")))
    calls, results = (turn["content"] for turn in body["messages"])
    assert (body["system"], body["max_tokens"]) == ([{"type": "text", "text": "Be brief."}], 4096)
    assert [call["input"] for call in calls] == [{"city": "Oslo"}, {}]
    assert [block.get("tool_use_id") for block in results] == [calls[1]["id"], calls[0]["id"], None]
    assert calls[0]["id"] != calls[1]["id"]


def test_gemini_gets_the_name_for_each_id():
    parts = written("gemini", tool_run(ids=("a", "b")))["contents"][1]["parts"]
    assert [part["functionResponse"] for part in parts[:2]] == [
        {"name": "time", "id": "b", "response": {"output": "noon"}},
        {"name": "weather", "id": "a", "response": {"degrees": 3}},
    ]


def test_hosts_get_their_own_spellings():
    prompt = tool_run(ids=("toolu_long_id", "b"))
    prompt.parameters = {"max_tokens": 5, "seed": 1}
    assert written("openai_chat", prompt, "https://api.openai.com/v1")["max_completion_tokens"] == 5
    body = written("openai_chat", prompt, "https://api.mistral.ai/v1")
    id = body["messages"][1]["tool_calls"][0]["id"]
    assert (body["random_seed"], len(id), body["messages"][3]["tool_call_id"]) == (1, 9, id)


def test_an_ordinary_tool_run_loses_nothing():
    assert [losses(tool_run(ids=("a", "b")), target) for target in WRITERS] == [[]] * len(WRITERS)


def test_losses_name_what_is_left_out():
    audio = {"type": "input_audio", "input_audio": {"data": "AA==", "format": "wav"}}
    messages = [{"role": "user", "content": [audio, audio]}, {"role": "system", "content": "Now in French."}]
    body = {"model": "m", "messages": messages, "seed": 1, "logit_bias": {"7": 1}, "user": "sam"}
    assert losses(prompt_at("/chat/completions", body), DIALECTS["anthropic"]) == [
        "audio in user message (2 times)",
        "the place of a system message inside the conversation",
        "parameter 'seed'",
        "field 'logit_bias' (7)",
    ]


def test_a_default_that_is_spelled_out_is_no_loss():
    body = {
        "model": "m",
        "messages": [],
        "parallel_tool_calls": True,
        "presence_penalty": 0.0,
        "logprobs": False,
    }
    assert losses(prompt_at("/chat/completions", body), DIALECTS["anthropic"]) == []
    body = {"contents": [], "generationConfig": {"responseModalities": ["TEXT"]}}
    assert losses(prompt_at("/models/m:generateContent", body), DIALECTS["anthropic"]) == []
    body = {"model": "m", "messages": [], "parallel_tool_calls": False, "web_search_options": {}}
    assert losses(prompt_at("/chat/completions", body), DIALECTS["anthropic"]) == [
        "field 'parallel_tool_calls'",
        "field 'web_search_options'",
    ]


def test_a_kind_of_file_that_anthropic_refuses_is_a_loss():
    def lost(mime_type, content="AAAA"):
        part = {"type": "blob", "modality": "document", "mime_type": mime_type, "content": content}
        return losses(Prompt("m", [{"role": "user", "parts": [part]}]), DIALECTS["anthropic"])

    assert lost("text/csv") == ["document in user message"]
    assert lost("application/pdf") == lost(None, "JVBERi0x") == []


def test_gemini_streams_a_json_array_unless_asked_for_events():
    gemini = DIALECTS["gemini"]
    request = gemini.write_request(Prompt("m", stream=True), BASE_URL)
    request.url = request.url.removesuffix("?alt=sse")
    response = gemini.write_response(reply_of(text_part("one two")), request)
    assert len(json.loads(response.body)) == 2
    assert gemini.read_response(response).text == "one two"


def test_ollama_generate_has_room_for_one_turn():
    turns = [{"role": role, "parts": [text_part(role)]} for role in ("system", "assistant", "user")]
    body = written("ollama_generate", Prompt("m", turns))
    assert (body["system"], body["prompt"]) == ("system", "user")
    assert losses(Prompt("m", turns), DIALECTS["ollama_generate"]) == ["text in assistant message"]
