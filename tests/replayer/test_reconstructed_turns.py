"""What another tool's span of a later turn, with tools and attachments, holds a request to."""

import base64
import copy
import json

import pytest

import spanreel
from spanreel_instrumentation import attributes as attr
from tests.replayer.test_reconstruct import client, replaying
from tests.support.foreign import ANSWER, MESSAGES, QUESTION, SYSTEM, foreign_call, message

IMAGE = base64.b64encode(b"a long picture " * 20).decode()
CITY = {"type": "object", "properties": {"city": {"type": "string"}, "title": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Today's weather.", "parameters": CITY}
RECORDED = [
    {
        "role": "user",
        "parts": [
            {"type": "text", "content": QUESTION},
            {"type": "blob", "modality": "image", "mime_type": "image/png", "content": IMAGE},
        ],
    },
    {
        "role": "assistant",
        "parts": [
            {"type": "tool_call", "id": city, "name": "weather", "arguments": {"city": city, "live": True}}
            for city in ("Oslo", "Rome")
        ],
    },
    *(
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": city, "response": {"degrees": n}}]}
        for city, n in (("Oslo", 9), ("Rome", 21))
    ),
]
REQUEST = {
    "model": "m",
    "tools": [{"type": "function", "function": WEATHER}],
    "messages": [
        {"role": "system", "content": SYSTEM},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": QUESTION},
                {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}},
            ],
        },
        {
            "role": "assistant",
            "tool_calls": [
                {
                    "id": id,
                    "type": "function",
                    "function": {"name": "weather", "arguments": json.dumps({"live": True, "city": city})},
                }
                for id, city in (("a", "Oslo"), ("b", "Rome"))
            ],
        },
        {"role": "tool", "tool_call_id": "a", "content": '{"degrees":9}'},
        {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": '{"degrees": 21}'}]},
    ],
}


def recorded(messages=RECORDED, tools=({"type": "function", **WEATHER},), scope=None, **others):
    content = {attr.INPUT_MESSAGES: json.dumps(messages), attr.TOOL_DEFINITIONS: json.dumps(tools)}
    call = foreign_call(changes=content | others)
    call.scope = {"name": scope} if scope else call.scope
    return call


def changed(value, changes):
    """A copy, in which each dotted path has its new value."""
    value = copy.deepcopy(value)
    for path, new in changes.items():
        *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
        holder = value
        for step in steps:
            holder = holder[step]
        holder[last] = new
    return value


def replays(call, changes=None, **options):
    try:
        with replaying(call, **options):
            reply = client.chat.completions.create(**changed(REQUEST, changes or {}))
    except spanreel.ReplayMismatch as miss:
        assert " changed." in str(miss)
        return False
    return reply.choices[0].message.content == ANSWER


def test_ids_and_the_spelling_of_json_may_differ():
    assert replays(recorded())


@pytest.mark.parametrize(
    "changes",
    [
        {"model": "m2"},
        {"messages.0.role": "user"},
        {"messages.1.content.1.image_url.url": f"data:image/png;base64,{IMAGE[:-4]}AAAA"},
        {"messages.1.content": QUESTION},
        {"messages.2.tool_calls.0.function.name": "climate"},
        {"messages.2.tool_calls.0.function.arguments": '{"city": "Oslo", "live": 1}'},
        {"messages.3.content": '{"degrees": 10}'},
        {"messages.3.tool_call_id": "b", "messages.4.tool_call_id": "a"},
        {"messages.4.content": [{"type": "text", "text": '{"degrees": 22}'}]},
        {"messages.4.content": [*REQUEST["messages"][4]["content"], REQUEST["messages"][1]["content"][1]]},
        {"tools": []},
        {"tools.0.function.name": "climate"},
        {"tools.0.function.description": "Last week's weather."},
        {"tools.0.function.parameters.properties.city.type": "integer"},
        {"tools.0.function.parameters.additionalProperties": False},
    ],
    ids=lambda changes: min(changes),
)
def test_a_change_anywhere_in_the_conversation_misses(changes):
    assert not replays(recorded(), changes)


def test_a_tool_that_was_recorded_in_part_is_held_to_that_part():
    described = {"tools.0.function.description": "Other."}
    retyped = {"tools.0.function.parameters.properties.city.type": "integer"}
    named = {"type": "function", "name": "weather"}
    assert replays(recorded(tools=[named]), described | retyped)
    assert not replays(recorded(tools=[named]), {"tools.0.function.name": "climate"})
    assert replays(call := recorded(tools=[named | {"description": WEATHER["description"]}]), retyped)
    assert not replays(call, described)
    assert not replays(recorded(tools=[named | {"parameters": CITY}]))  # it had no description


def test_an_image_that_was_recorded_by_its_type_alone_only_has_to_be_there():
    call = recorded(changed(RECORDED, {"0.parts.1.content": None}))
    assert replays(call)
    assert not replays(call, {"messages.1.content": QUESTION})


@pytest.mark.parametrize("asked", [REQUEST["messages"][1]["content"], REQUEST["messages"][1]["content"][1:]])
def test_an_image_that_the_tool_left_out_misses_and_says_why(asked):
    question = [message("user", QUESTION)] if len(asked) > 1 else []
    miss = pytest.raises(spanreel.ReplayMismatch, match="other tools leave some attachments")
    with miss, replaying(recorded([*question, *RECORDED[1:]])):
        client.chat.completions.create(**changed(REQUEST, {"messages.1.content": asked}))


def test_a_speakers_name_counts_where_both_have_one():
    named = recorded(changed(RECORDED, {"0.name": "ann"}))
    assert replays(named, {"messages.1.name": "ann"}) and replays(named)
    assert replays(recorded(), {"messages.1.name": "ann"})
    assert not replays(named, {"messages.1.name": "bob"})


SEARCH = {"type": "web_search_20260209", "name": "web_search", "allowed_domains": ["a.test"]}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "None."}]}
SERVER = {"type": "url", "name": "crm", "url": "https://a.test", "authorization_token": "old"}


@pytest.mark.parametrize(
    ("system", "arguments", "changes"),
    [
        ("openai", {"tools": REQUEST["tools"]}, {"tools.0.function.defer_loading": True}),
        ("openai", {"tools": [{"type": "mcp", "server_url": "a"}]}, {"tools.0.server_url": "b"}),
        ("openai", {"functions": [WEATHER]}, {"functions.0.description": "Other."}),
        ("anthropic", {"tools": [SEARCH]}, {"tools.0.allowed_domains": ["b.test"]}),
        ("anthropic", {"tools": [SEARCH]}, {"tools.0.input_examples": [{"properties": 1}]}),
        ("anthropic", {"tools": [SEARCH]}, {"tools.0.type": "web_search_20250305"}),
        ("anthropic", {"mcp_servers": [SERVER]}, {"mcp_servers.0.url": "https://b.test"}),
        ("anthropic", {"messages": [RESULT]}, {"messages.0.content.0.is_error": True}),
        ("anthropic", {"output_config": {"effort": "low"}}, {"output_config.effort": "high"}),
        ("anthropic", {"tool_choice": {"type": "auto"}}, {"tool_choice.disable_parallel_tool_use": True}),
    ],
    ids=lambda value: min(value) if isinstance(value, dict) else value,
)
def test_every_setting_counts_where_the_tool_saw_the_sdks_arguments(system, arguments, changes):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": QUESTION}], **arguments}
    seen = body | ({"betas": ["a-header"]} if system == "anthropic" else {})
    settings = {name: seen[name] for name in seen.keys() - {"messages", "tools", "functions"}}
    saved = {"input.value": json.dumps(seen), "llm.invocation_parameters": json.dumps(settings)}

    def replay(body):
        with replaying(foreign_call("openinference, sdk", saved | {"llm.system": system})):
            client.post("/messages" if system == "anthropic" else "/chat/completions", body=body, cast_to=str)

    replay(body)
    with pytest.raises(spanreel.ReplayMismatch, match=" changed"):
        replay(changed(body, changes))


def test_neighbouring_messages_of_one_role_are_one_turn():
    call = recorded([message("user", "First."), *RECORDED])
    assert replays(call, {"messages.1.content.0.text": f"First.\n\n{QUESTION}"})


def test_but_a_message_that_changed_its_role_misses():
    call = recorded([*RECORDED, message("user", "And Bergen?")])
    for role in ("user", "assistant"):
        later = {"messages": [*REQUEST["messages"], {"role": role, "content": "And Bergen?"}]}
        assert replays(call, later) is (role == "user")


def test_a_result_that_is_a_list_of_data_is_compared_whole():
    rows = [{"type": "text", "text": "Mild."}, {"type": "row", "degrees": 9}]
    call = recorded(changed(RECORDED, {"2.parts.0.response": rows}))
    assert replays(call, {"messages.3.content": json.dumps(rows)})
    assert not replays(call, {"messages.3.content": json.dumps(changed(rows, {"1.degrees": 10}))})


def test_pydantic_ai_records_a_schema_before_it_is_rewritten():
    call, schema = recorded(scope="pydantic-ai"), "tools.0.function.parameters"
    assert replays(call, {f"{schema}.additionalProperties": False, f"{schema}.properties.city.title": "City"})
    assert not replays(call, {f"{schema}.properties.title.type": "integer"})
    assert not replays(
        call, {"tools": [*REQUEST["tools"], {"type": "function", "function": {"name": "more"}}]}
    )


@pytest.mark.parametrize(
    ("attributes", "same", "other"),
    [
        (
            {"gen_ai.request.reasoning_effort": "low"},
            {"reasoning_effort": "low"},
            {"reasoning_effort": "high"},
        ),
        ({attr.OUTPUT_TYPE: "json"}, {"response_format": {"type": "json_object"}}, {}),
        ({"openai.request.service_tier": "flex"}, {"service_tier": "flex"}, {"service_tier": "priority"}),
        ({}, {"reasoning_effort": "low"}, {"seed": 1}),
    ],
)
def test_a_recorded_setting_must_stay(attributes, same, other):
    assert replays(recorded(**attributes), same)
    assert not replays(recorded(**attributes), other)


def test_litellm_names_the_provider_with_the_model():
    call = recorded(scope="opentelemetry.instrumentation.litellm", **{attr.REQUEST_MODEL: "openai/m"})
    assert replays(call) and not replays(call, {"model": "azure/m"})
    assert not replays(recorded(**{attr.REQUEST_MODEL: "openai/m"}))


def test_llamaindex_records_no_temperature():
    def call(settings):
        return recorded(**{"openinference.span.kind": "LLM", "llm.invocation_parameters": settings})

    assert replays(call('{"context_window": 128000}'), {"temperature": 0.1})
    assert not replays(call("{}"), {"temperature": 0.1})


def test_the_date_in_a_models_name_is_not_volatile():
    call = recorded(**{attr.REQUEST_MODEL: "m-2024-05-13"})
    assert replays(call, {"model": "m-2024-05-13"}, volatile=["timestamp"])
    assert not replays(call, {"model": "m-2024-08-06"}, volatile=["timestamp"])


@pytest.mark.parametrize(
    "block",
    [
        {"type": "tool_use", "id": "Oslo", "name": "weather", "input": {}},
        {"type": "function_call", "call_id": "Oslo", "name": "weather", "arguments": "{}"},
        {"type": "thinking", "thinking": "Hm.", "signature": "QUJD"},
        {"type": "reasoning", "summary": []},
        {"type": "an answer"},
    ],
    ids=lambda block: block["type"],
)
def test_a_block_that_openllmetry_quotes_is_no_text_of_the_models(block):
    parts = [{"type": "text", "content": json.dumps(block)}, *RECORDED[1]["parts"]]
    assert replays(recorded(changed(RECORDED, {"1.parts": parts}))) == (block["type"] != "an answer")


ECHOES = {
    "openinference": {
        "openinference.span.kind": "LLM",
        "llm.invocation_parameters": '{"created_at": 1, "model": "m-2024-08-06", "temperature": 1.0}',
    },
    "openllmetry": {
        attr.RESPONSE_ID: "resp_1",
        "gen_ai.request.temperature": 1.0,
        attr.OUTPUT_MESSAGES: json.dumps(
            [message("assistant", text, finish_reason="stop") for text in (ANSWER[:2], ANSWER[2:])]
        ),
    },
}


@pytest.mark.parametrize("tool", ECHOES)
def test_the_agents_sdks_tracers_record_the_request_as_the_reply_repeats_it(tool):
    call = recorded(**ECHOES[tool] | {attr.REQUEST_MODEL: None, attr.RESPONSE_MODEL: "m-2024-08-06"})
    assert replays(call) and replays(call, {"model": "m-2024-08-06", "temperature": 1})
    assert replays(call, {"tools": [*REQUEST["tools"], {"type": "web_search"}]})
    assert replays(call, {"model": "my-deployment"}, ignore_fields=["model"])
    for change in ({"model": "m-2024"}, {"model": "m-2024-11-20"}, {"temperature": 0}, {"tools": []}):
        assert not replays(call, change)


def test_and_no_tools_for_chat_completions():
    call = foreign_call("openinference, framework")
    call.name, call.scope = "generation", {"name": "openinference.instrumentation.openai_agents"}
    assert replays(call, {"messages": MESSAGES})


@pytest.mark.parametrize(
    ("result", "is_a_failure"),
    [([{"type": "missing", "loc": ["n"], "msg": "Required"}], True), ("gone", False)],
)
def test_pydantic_ai_sends_a_failed_validation_wrapped(result, is_a_failure):
    messages = changed(RECORDED, {"2.parts.0.response": result})
    changes = {"messages.3.content": json.dumps({"error": result})}
    assert replays(recorded(messages, scope="pydantic-ai"), changes) == is_a_failure
    assert not replays(recorded(messages), changes)
