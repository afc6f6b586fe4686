import json
from dataclasses import replace

import httpx2
import openai
import pytest

import spanreel
from spanreel import SpanreelError
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.dialects import DIALECTS, WritingDialect, find_dialect
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.exchange import Request
from spanreel_instrumentation.model import reply_of, text_of, text_part, tool_call_part
from spanreel_instrumentation.providers import provider_named
from spanreel_replayer.override import Override
from tests.replayer.what_if import sdks
from tests.replayer.what_if.sdks import KEY, Seen, every_form, every_sdk
from tests.support import data

SCHEMA = {"type": "object", "properties": {"town": {"type": "string"}}, "additionalProperties": False}
EVERYTHING = {
    "model": "other-model",
    "system": "Be kind.",
    "user_message": "Rain?",
    "temperature": 0.5,
    "top_p": 0.25,
    "max_tokens": 12,
    "tool_choice": "weather",
    "response_format": SCHEMA,
    "tool_descriptions": {"weather": "Asks the sky."},
    "tool_schemas": {"weather": SCHEMA},
}


def prompt_in(request):
    dialect = find_dialect(request.method, request.url, request.body)
    return dialect.read_request(request.url, json.loads(request.body))


def said(prompt, role):
    parts = [part for message in prompt.messages if message["role"] == role for part in message["parts"]]
    return text_of(parts + prompt.system * (role == "system"))


def patched(path, body, **changes):
    request = Request("POST", f"http://localhost{path}", {}, json.dumps(body).encode())
    return Override(changes).plan(request, find_dialect("POST", request.url, request.body)).request


@every_form
@every_sdk
def test_every_change_reaches_the_provider(sdk, form, provider):
    changes = EVERYTHING | ({"tool_choice": None} if sdk is sdks.Ollama else {})
    with spanreel.session("run.jsonl", override=changes) as run:
        assert sdk(provider.url, *form)() == Seen("echo: Rain?")
    prompt = prompt_in(provider.requests[0])
    assert (prompt.model, said(prompt, "system"), prompt.stream) == ("other-model", "Be kind.", form[1])
    assert prompt.parameters.pop("response_format")["schema"] == SCHEMA
    choice = {} if sdk is sdks.Ollama else {"tool_choice": {"name": "weather"}}
    assert prompt.parameters == {"temperature": 0.5, "top_p": 0.25, "max_tokens": 12, **choice}
    assert [(tool["description"], tool["parameters"]) for tool in prompt.tools] == [("Asks the sky.", SCHEMA)]
    assert b"city" not in provider.requests[0].body
    assert KEY in str(provider.requests[0].headers)
    assert run.calls[0].model == "other-model"


@every_form
@every_sdk
def test_another_provider_goes_unnoticed_and_gets_only_its_own_key(sdk, form, provider, monkeypatch):
    name, variable = ("gemini", "GEMINI") if sdk is sdks.Anthropic else ("anthropic", "ANTHROPIC")
    monkeypatch.setenv(f"{variable}_API_KEY", "key-of-the-other")
    ask, expected = sdk(provider.url, *form), Seen("Let me look.", [("weather", {"city": "Oslo"})])
    with ScriptedProvider([reply_of(text_part(expected.text), tool_call_part(*expected.calls[0]))]) as other:
        override = {"provider": name, "model": "other-model", "base_url": other.url}
        with spanreel.session("run.jsonl", override=override) as run:
            assert ask() == expected
    (sent,) = other.requests
    prompt = prompt_in(sent)
    assert find_dialect(sent.method, sent.url, sent.body).name == name
    assert (said(prompt, "system"), said(prompt, "user")) == ("Be brief.", "Weather?")
    assert prompt.tools[0]["parameters"] == sdks.SCHEMA
    assert KEY not in str(sent)
    assert "key-of-the-other" in sent.headers.values()
    assert "key-of-the" not in run.path.read_text()
    assert (run.calls[0].model, name in run.calls[0].provider) == ("other-model", True)
    with spanreel.session("run.jsonl", "replay"):
        assert ask() == expected
    assert provider.requests == []


@pytest.mark.parametrize("name", ["openai", "anthropic", "gemini", "ollama", "groq", "mistral"])
def test_a_tool_loop_is_forked_to_each_provider(recorded, name):
    override = {"provider": name, "model": "other-model", "base_url": recorded.url, "system": "Be kind."}
    with recorded.session(fork_at_step=2, live=["llm"], override=override):
        assert recorded.agent() == "Done."
    assert [(prompt.model, said(prompt, "system")) for prompt in recorded.prompts] == [
        ("other-model", "Be kind.")
    ] * 2
    assert "Order 7 is late." in str(recorded.prompts[-1].messages)


@pytest.mark.parametrize(
    ("provider_name", "base_url", "expected"),
    [
        ("openai", "https://api.groq.com/openai/v1", "Bearer groq-key"),
        ("openai", "http://localhost:11434/v1", "Bearer none"),
        ("openai", "https://api.openai.com/v1", "Bearer openai-key"),
    ],
)
def test_a_host_that_speaks_anothers_api_gets_its_own_key(provider_name, base_url, expected, monkeypatch):
    """Only planned: nothing is sent."""
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.setenv("GROQ_API_KEY", "groq-key")
    request = patched("/chat/completions", {"messages": []}, provider=provider_name, base_url=base_url)
    assert request.headers["authorization"] == expected


def test_a_missing_key_is_named():
    with pytest.raises(SpanreelError, match="Set GROQ_API_KEY"):
        patched("/chat/completions", {"messages": []}, provider="groq", base_url="https://api.groq.com/v1")


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        (DIALECTS["anthropic"].write_error("rate_limit", "Slow down"), openai.RateLimitError, "Slow down"),
        (DIALECTS["anthropic"].write_error("authentication", "Who?"), openai.AuthenticationError, "Who?"),
        (json_response({"content": 5}), openai.InternalServerError, "could not be read"),
    ],
)
def test_the_other_providers_error_is_the_sdks_own(provider, answer, error, message):
    with ScriptedProvider([answer]) as other:
        override = {"provider": "anthropic", "base_url": other.url}
        with pytest.raises(error, match=message), spanreel.session("run.jsonl", override=override):
            sdks.Chat(provider.url)()


def test_a_lossy_conversion_is_previewed_and_refused_unless_allowed(shop, cli):
    def run():
        shop.ask("a", logit_bias={"1": 1}), shop.ask("b", seed=3)

    with shop.session():
        run()
    shop.forget()
    options = {"fork_at_step": 1, "override": {"provider": "anthropic", "base_url": shop.url}}
    assert shop.session(**options).preview() == ["parameter 'seed'"]
    shown = cli("preview", "shop", "--override", f"provider=anthropic,base_url={shop.url}")
    assert (shown.code, "logit_bias" in shown.out, "seed" in shown.out) == (1, True, True)
    assert cli("preview", "shop", "--override", "temperature=0").code == 0
    assert cli("preview", "nothing", "--override", "temperature=0").code == 2
    with pytest.raises(SpanreelError, match=r"'seed'.*allow_lossy"), shop.session(**options):
        run()
    assert shop.prompts == []
    with shop.session(**options, allow_lossy=True):
        run()
    assert [said(prompt, "user") for prompt in shop.prompts] == ["b"]


UPLOAD = {"type": "input_file", "file_id": "file-7"}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/responses", {"model": "m", "input": [{"role": "user", "content": [UPLOAD]}]}),
        (
            "/responses",
            {"model": "m", "input": [{"type": "function_call_output", "call_id": "a", "output": [UPLOAD]}]},
        ),
        (
            "/models/m:generateContent",
            {"contents": [{"parts": [{"fileData": {"fileUri": "gs://b/file-7", "mimeType": "image/png"}}]}]},
        ),
    ],
)
def test_an_uploaded_file_does_not_reach_another_provider(path, body):
    """Only planned: nothing is sent."""
    request = Request("POST", f"http://localhost{path}", {}, json.dumps(body).encode())
    dialect = find_dialect("POST", request.url, request.body)
    changes = {"provider": "anthropic", "base_url": "http://localhost"}
    with pytest.raises(SpanreelError, match="a file that was uploaded to"):
        Override(changes).plan(request, dialect)
    assert b"file-7" not in Override(changes, allow_lossy=True).plan(request, dialect).request.body


def test_an_uploaded_file_stays_with_its_own_provider():
    body = {"model": "m", "input": [{"role": "user", "content": [UPLOAD]}]}
    assert b"file-7" in patched("/responses", body, provider="openai", base_url="http://localhost").body


def test_a_change_that_the_api_cannot_take_is_refused(provider):
    with (
        pytest.raises(SpanreelError, match="tool_choice"),
        spanreel.session("run.jsonl", override={"tool_choice": "required"}),
    ):
        sdks.Ollama(provider.url)()
    assert provider.requests == []


def test_one_question_is_replaced_throughout_a_conversation(shop):
    yes, go_on = {"role": "user", "content": "yes"}, {"role": "assistant", "content": "Sure?"}
    with shop.session():
        shop.ask([yes])
    session = shop.session(fork_at_step=1, override={"user_message": "no"})
    assert session.preview() == []
    with session:
        for turns in range(3):
            shop.ask([yes, *[go_on, yes] * turns])
    assert [said(prompt, "user") for prompt in shop.prompts[1:]] == ["yesno", "yesnoyes"]


def test_a_tool_that_no_call_offered_is_an_error(recorded):
    with (
        pytest.raises(SpanreelError, match="Did you mean 'refund'"),
        recorded.session(live="llm", override={"tool_descriptions": {"refnd": "Pays."}}),
    ):
        recorded.agent()


def test_a_user_message_that_replaced_nothing_is_an_error(provider):
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=KEY)
    result = {"type": "function_call_output", "call_id": "a", "output": "Sunny."}
    with (
        pytest.raises(SpanreelError, match="no live call held a user's text"),
        spanreel.session("run.jsonl", override={"user_message": "Rain?"}),
    ):
        client.responses.create(model="m", previous_response_id="resp_1", input=[result])


def test_a_new_system_prompt_is_cached_as_the_old_one_was():
    cached = {"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    body = {
        "model": "m",
        "max_tokens": 9,
        "messages": [],
        "system": [cached, {"type": "text", "text": "Now."}],
    }
    sent = json.loads(patched("/v1/messages", body, system="New.").body)
    assert sent["system"] == [cached | {"text": "New."}]


@pytest.mark.parametrize("name", ["systemInstruction", "system_instruction"])
def test_a_removed_system_prompt_leaves_no_empty_shell(name):
    body = {"contents": [], name: {"role": "user", "parts": [{"text": "Old."}]}}
    assert json.loads(patched("/v1beta/models/m:generateContent", body, system="").body) == {"contents": []}


@pytest.mark.parametrize(
    ("choice", "of_gemini", "of_anthropic"),
    [
        ("none", {"mode": "NONE"}, {"type": "none"}),
        ("auto", {"mode": "AUTO"}, {"type": "auto", "disable_parallel_tool_use": True}),
        (
            "a",
            {"mode": "ANY", "allowedFunctionNames": ["a"]},
            {"type": "tool", "name": "a", "disable_parallel_tool_use": True},
        ),
    ],
)
def test_a_tool_choice_keeps_only_the_settings_that_go_with_it(choice, of_gemini, of_anthropic):
    tools = [{"name": "a"}, {"name": "b"}]
    config = {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["a", "b"]}}
    body = {"contents": [], "tools": [{"functionDeclarations": tools}], "toolConfig": config}
    sent = json.loads(patched("/v1beta/models/m:generateContent", body, tool_choice=choice).body)
    assert sent["toolConfig"] == {"functionCallingConfig": of_gemini}
    body = {"model": "m", "max_tokens": 9, "messages": [], "tools": tools}
    body["tool_choice"] = {"type": "any", "disable_parallel_tool_use": True}
    assert json.loads(patched("/v1/messages", body, tool_choice=choice).body)["tool_choice"] == of_anthropic


def test_tool_choice_leaves_calls_without_tools_alone(shop):
    with shop.session(override={"tool_choice": "auto"}):
        shop.agent()
    assert [prompt.parameters.get("tool_choice") for prompt in shop.prompts] == ["auto", "auto", None, "auto"]


def test_what_is_not_changed_stays_as_it_was_spelled():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
    function = {"type": "function", "name": "f", "description": "Old.", "defer_loading": True}
    body = {
        "model": "m",
        "input": [{"role": "developer", "content": "Old."}, reasoning, {"role": "user", "content": "Hi"}],
        "tools": [{"type": "web_search"}, function],
        "text": {"verbosity": "low"},
        "stream": False,
    }
    changes = {"system": "New.", "tool_descriptions": {"f": "New."}, "response_format": "json"}
    assert json.loads(patched("/responses", body, **changes).body) == body | {
        "input": [{"role": "developer", "content": "New."}, *body["input"][1:]],
        "tools": [{"type": "web_search"}, function | {"description": "New."}],
        "text": {"verbosity": "low", "format": {"type": "json_object"}},
    }


def test_a_changed_setting_keeps_its_spelling_and_its_neighbours():
    chat = {"model": "m", "messages": [], "max_completion_tokens": 5}
    assert json.loads(patched("/chat/completions", chat, max_tokens=9).body) == chat | {
        "max_completion_tokens": 9
    }
    config = {"responseMimeType": "application/json", "responseSchema": {"type": "OBJECT"}}
    gemini = {"contents": [], "generationConfig": {**config, "thinkingConfig": {"thinkingBudget": 0}}}
    for wanted, fields in (("text", []), (SCHEMA, ["responseJsonSchema", "responseMimeType"])):
        request = patched("/v1beta/models/m:generateContent", gemini, response_format=wanted)
        assert sorted(json.loads(request.body)["generationConfig"]) == [*fields, "thinkingConfig"]


def test_only_the_text_of_a_mixed_turn_is_replaced():
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference"}]}
    text = {"type": "text", "text": "Old.", "cache_control": {"type": "ephemeral"}}
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": [result, text]}]}
    (turn,) = json.loads(patched("/v1/messages", body, user_message="New.").body)["messages"]
    assert turn["content"] == [result, text | {"text": "New."}]


def test_a_model_in_the_url_changes_only_when_asked():
    path, body = "/openai/deployments/prod/chat/completions?api-version=1", {"model": "m", "messages": []}
    assert patched(path, body, temperature=0).url.endswith(path)
    assert patched(path, body, model="trial").url.endswith(path.replace("prod", "trial"))


@data.needs_data
@pytest.mark.parametrize("wire_file", data.WIRE_FILES)
def test_real_requests_change_only_where_asked(wire_file):
    changes = {"temperature": 0.123, "system": "Be kind.", "response_format": SCHEMA}
    for exchange in [each["exchanges"][-1] for each in data.conversations(wire_file)[::3]]:
        request = data.request_of(exchange)
        dialect = find_dialect(request.method, request.url, request.body)
        if not isinstance(dialect, WritingDialect):
            continue
        before, after = map(prompt_in, (request, Override(changes).plan(request, dialect).request))
        assert said(after, "system") == "Be kind."
        assert after.parameters.pop("response_format")["schema"] == SCHEMA
        before.parameters.pop("response_format", None)
        before.parameters["temperature"] = 0.123
        assert without_system(after) == without_system(before)


def without_system(prompt):
    return replace(prompt, system=[], messages=[each for each in prompt.messages if each["role"] != "system"])


def test_embeddings_are_left_alone():
    sent = []

    def answer(request):
        sent.append(json.loads(request.content)["model"])
        return httpx2.Response(200, json={"data": [{"embedding": [0.5]}]})

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = openai.OpenAI(base_url="http://localhost/v1", api_key=KEY, http_client=http)
    with spanreel.session("run.jsonl", override={"model": "gpt-4o"}):
        client.embeddings.create(model="embedder", input="a")
    assert sent == ["embedder"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"modle": "m"}, "Did you mean 'model'"),
        ({"temperature": "warm"}, "Bad temperature"),
        ({"max_tokens": 0}, "Bad max_tokens"),
        ({"tool_choice": 3}, "name of a tool"),
        ({"response_format": "xml"}, "JSON Schema"),
        ({"tool_schemas": "{broken"}, "Bad tool_schemas"),
        ({"provider": "antropic"}, "Did you mean 'anthropic'"),
        ({"provider": "azure"}, "needs a base_url"),
        ({"provider": "openai", "base_url": "localhost"}, "http://"),
        ({"base_url": "http://localhost"}, "needs a provider"),
    ],
)
def test_a_bad_override_is_refused_at_once(override, message):
    with pytest.raises(SpanreelError, match=message), spanreel.session("run.jsonl", override=override):
        pytest.fail("The session opened.")


def test_a_question_that_is_a_list_of_blocks_is_replaced_whole():
    image = {"type": "image", "mime_type": "image/png", "data": "iVBOR", "resolution": "low"}
    blocks = [image, {"type": "text", "text": "Sun?"}]
    sent = patched("/v1/interactions", {"model": "m", "input": blocks}, user_message="Rain?")
    expected = [{"type": "user_input", "content": [image, {"type": "text", "text": "Rain?"}]}]
    assert json.loads(sent.body)["input"] == expected


@pytest.mark.parametrize(
    ("path", "key", "text_type", "other"),
    [
        ("/v1/chat/completions", "messages", "text", {"type": "video_url", "video_url": {"url": "a.mp4"}}),
        ("/v1/responses", "input", "input_text", {"type": "input_audio", "input_audio": {"data": "AA"}}),
        ("/v1/messages", "messages", "text", {"type": "container_upload", "file_id": "f"}),
    ],
)
def test_a_new_question_keeps_an_attachment_that_no_writer_has(path, key, text_type, other):
    def body(*blocks):
        content = [{"type": text_type, "text": block} if block != other else block for block in blocks]
        return {"model": "m", "max_tokens": 9, key: [{"role": "user", "content": content}]}

    sent = patched(path, body("Look.", other, "Sun?", other), user_message="Rain?")
    assert json.loads(sent.body) == body(other, "Rain?", other)


def test_a_deployment_may_have_the_name_of_its_endpoint():
    url = "https://shop.openai.azure.com/openai/deployments/{}/chat/completions?api-version=1"
    request = Request("POST", url.format("chat"), {}, b'{"messages": []}')
    assert Override({"model": "mini"}).plan(request, DIALECTS["openai_chat"]).request.url == url.format(
        "mini"
    )


@pytest.mark.parametrize(
    ("asked", "kinds"), [({}, ["text"]), ({"thinking": {"type": "adaptive"}}, ["thinking", "text"])]
)
def test_another_providers_reasoning_comes_back_only_if_it_was_asked_for(asked, kinds):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}], **asked}
    request = Request("POST", "http://127.0.0.1:9/v1/messages", {}, json.dumps(body).encode())
    target = {"provider": "ollama", "model": "qwen3", "base_url": "http://127.0.0.1:9"}
    plan = Override(target, allow_lossy=True).plan(request, DIALECTS["anthropic"])
    reply = json_response(
        {"message": {"role": "assistant", "content": "Hello", "thinking": "Hm"}, "done": True}
    )
    assert [block["type"] for block in json.loads(plan.convert(reply).body)["content"]] == kinds


def test_a_reply_that_ended_in_an_error_is_not_passed_on_as_finished(provider):
    candidate = {"content": {"role": "model", "parts": []}, "finishReason": "MALFORMED_FUNCTION_CALL"}
    with ScriptedProvider([json_response({"candidates": [candidate]})]) as other:
        session = spanreel.session("run.jsonl", override={"provider": "gemini", "base_url": other.url})
        with pytest.raises(openai.InternalServerError, match="MALFORMED_FUNCTION_CALL"), session:
            sdks.Chat(provider.url)()


@pytest.mark.parametrize(
    ("name", "message", "code"),
    [
        ("anthropic", "prompt is too long: 200001 tokens > 200000 maximum", "context_length_exceeded"),
        (
            "gemini",
            "The input token count (9) exceeds the maximum number of tokens allowed (8).",
            "context_length_exceeded",
        ),
        (
            "mistral",
            "Prompt contains 9 tokens, too large for model with 8 maximum context length",
            "context_length_exceeded",
        ),
        ("anthropic", "tools.0.name: too long", None),
    ],
)
def test_another_providers_full_context_has_the_code_that_applications_look_for(
    provider, name, message, code
):
    answer = DIALECTS[provider_named(name).dialect].write_error("invalid_request", message)
    with ScriptedProvider([answer]) as other:
        session = spanreel.session("run.jsonl", override={"provider": name, "base_url": other.url})
        with pytest.raises(openai.BadRequestError) as caught, session:
            sdks.Chat(provider.url)()
    assert (caught.value.code, caught.value.body["message"]) == (code, message)


def test_a_lone_object_in_place_of_one_of_geminis_lists_is_changed_like_an_item():
    def body(text, description):
        tools = {"function_declarations": [{"name": "weather", "description": description}]}
        return {"contents": {"role": "user", "parts": [{"text": text}]}, "tools": tools}

    changes = {"system": "Be kind.", "user_message": "Rain?", "tool_descriptions": {"weather": "New."}}
    prompt = prompt_in(patched("/v1beta/models/m:generateContent", body("Sun?", "Old."), **changes))
    assert (said(prompt, "system"), said(prompt, "user")) == ("Be kind.", "Rain?")
    assert [tool["description"] for tool in prompt.tools] == ["New."]


def test_a_new_system_prompt_leaves_the_tools_that_a_developer_item_adds():
    added = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "f"}]}
    items = [{"role": "user", "content": "Hi"}, added]
    body = {"model": "m", "input": [*items, {"role": "developer", "content": "Old."}]}
    sent = json.loads(patched("/responses", body, system="New.").body)
    assert sent == {"model": "m", "instructions": "New.", "input": items}


def test_a_new_system_message_is_cached_as_the_old_one_was():
    def body(*texts):
        blocks = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in texts]
        return {"model": "m", "messages": [{"role": "system", "content": [block]} for block in blocks]}

    assert json.loads(patched("/chat/completions", body("Old.", "More."), system="New.").body) == body("New.")


@pytest.mark.parametrize(
    ("path", "key", "shaped"),
    [
        ("/responses", "input", lambda **fields: {"type": "custom", **fields}),
        ("/chat/completions", "messages", lambda **fields: {"type": "custom", "custom": fields}),
    ],
)
def test_a_custom_tool_is_described_and_chosen_as_one(path, key, shaped):
    body = {"model": "m", key: [], "tools": [shaped(name="sql", description="Old.")]}
    sent = patched(path, body, tool_choice="sql", tool_descriptions={"sql": "New."})
    expected = {"tools": [shaped(name="sql", description="New.")], "tool_choice": shaped(name="sql")}
    assert json.loads(sent.body) == body | expected


def test_a_tool_choice_beside_the_older_functions_is_refused():
    with pytest.raises(SpanreelError, match="older functions"):
        patched("/chat/completions", {"messages": [], "functions": [{"name": "f"}]}, tool_choice="none")


def test_a_function_that_had_no_description_gets_one_where_it_belongs():
    body = {"messages": [], "tools": [{"type": "function", "function": {"name": "f"}}], "functions": []}
    sent = patched("/chat/completions", body, tool_descriptions={"f": "New."}, tool_choice="none")
    assert json.loads(sent.body)["tools"] == [
        {"type": "function", "function": {"name": "f", "description": "New."}}
    ]
