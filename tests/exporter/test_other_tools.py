"""Other tools' spans as they are stored: where their content goes, and what the views make of them."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import spanreel
from spanreel_exporter.foreign import normalise, restore
from spanreel_exporter.intake import Intake
from spanreel_exporter.otlp import encode_request
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.options import Options
from tests.support.foreign import foreign_call, foreign_tool
from tests.support.spans import save, span, tool

PRIVATE = "my diagnosis"
CONTENT = [
    *("langfuse.observation.input", "langfuse.trace.output", "mlflow.spanInputs", "mlflow.chat.tools"),
    *("haystack.agent.step.llm.output", "gcp.vertex.agent.llm_request", "gcp.vertex.agent.tool_call_args"),
    *("ai.toolCall.result", "ai.response.toolCalls", "braintrust.input_json", "lmnr.span.output"),
    *("gen_ai.request.messages", "gen_ai.response.text"),
]
LABELS = [
    *(
        "langfuse.observation.type",
        "langfuse.trace.metadata",
        "langsmith.metadata.context",
        "mlflow.spanType",
    ),
    *("gen_ai.usage.details.input", "llm.token_count.prompt", "gen_ai.evaluation.score.value"),
    *("job.input", "cache.result", "message", "request_data", "llm.acme.system"),
]


def made_by(scope, name, attributes, events=()):
    return replace(span(None, name, extra=attributes), scope={"name": scope}, events=list(events))


def stored(*spans):
    return save("x.jsonl", map(Intake(Options()).prepare, spans))


def query(path, sql):
    with spanreel.connect(path) as traces:
        return traces.sql(sql).fetchall()


@pytest.mark.parametrize(
    "given",
    [
        *(made_by("any", name, {name: PRIVATE}) for name in CONTENT),
        made_by("litellm", "raw_gen_ai_request", {"llm.anthropic.system": PRIVATE}),
        made_by("autogen SingleThreadedAgentRuntime", "autogen process", {"message": PRIVATE}),
        made_by("logfire.openai", "Chat Completion", {"request_data": PRIVATE}),
        made_by(
            "mlflow.tracing.provider",
            "Completions",
            {"mlflow.spanInputs": "{}"},
            [{"name": "mlflow.chunk.item.1", "time_ns": 1, "attributes": {"mlflow.chunk.value": PRIVATE}}],
        ),
    ],
    ids=lambda given: given.name,
)
def test_content_is_a_payload_and_an_export_gives_it_back(given, cli):
    assert PRIVATE not in str(Intake(Options(payloads="none")).prepare(given))
    assert cli("export", stored(given), "-o", "bare.jsonl", "--no-payloads").code == 0
    assert given.span_id in (exported := Path("bare.jsonl").read_text("utf-8")) and PRIVATE not in exported
    assert restore(normalise(given)) == given


SERVER = {"type": "url", "url": "https://a.test", "authorization_token": "hunter2"}


@pytest.mark.parametrize(
    "attributes",
    [
        {"llm.invocation_parameters": json.dumps({"api_key": "hunter2", "max_tokens": 5})},
        {"llm.invocation_parameters": json.dumps({"default_headers": {"x-api-key": "hunter2"}})},
        {attr.TOOL_DEFINITIONS: json.dumps([{"type": "mcp", "name": "a", "authorization": "hunter2"}])},
        {"llm.openai.extra_headers": str({"Helicone-Auth": "hunter2"})},
        {"llm.openai.api_key": "hunter2"},
        {"llm.anthropic.mcp_servers": str([SERVER])},
        {"llm.openai.extra_body": str({"data_sources": [{"authentication": {"key": "hunter2"}}]})},
    ],
    ids=min,
)
def test_a_credential_is_known_by_its_name_in_content_too(attributes, cli):
    given = made_by("litellm", "raw_gen_ai_request", {attr.PROVIDER: "openai"} | attributes)
    Path("in.pb").write_bytes(encode_request([given], False))
    assert cli("import", "in.pb", "-o", "out.jsonl").code == 0
    for text in (Path("out.jsonl").read_text("utf-8"), str(Intake(Options()).prepare(given))):
        assert "hunter2" not in text and "REDACTED" in text


@pytest.mark.parametrize("beside", [{}, {attr.OPERATION: "invoke_agent"}, {CONTENT[0]: PRIVATE}])
def test_labels_and_an_applications_own_attributes_stay(beside):
    labels = dict.fromkeys(LABELS, "x")
    kept = Intake(Options(payloads="none")).prepare(made_by("shop", "work", labels | beside))
    assert labels.items() <= kept.attributes.items()


@pytest.mark.parametrize("reasons", [["length"], '["length"]', "length"])
def test_finish_reasons_are_a_list_however_they_were_stored(reasons):
    path = stored(foreign_call(changes={attr.FINISH_REASONS: reasons}))
    assert query(path, "select finish_reasons from llm_calls") == [(["length"],)]


@pytest.mark.parametrize(("given", "meant"), [("False", False), ("True", True), (True, True)])
def test_streaming_may_be_stated_as_text(given, meant):
    assert normalise(foreign_call(changes={"llm.is_streaming": given})).attributes[attr.STREAM] is meant


@pytest.mark.parametrize(
    ("name", "placing", "rows"),
    [
        ("weather", {}, 1),
        ("clock", {}, 2),
        ("weather", {"service": "another"}, 2),
        ("weather", {"at": 0.05}, 2),
        ("weather", {"ms": 5000}, 2),
    ],
)
def test_a_frameworks_span_around_a_tool_in_another_trace_is_no_second_row(name, placing, rows):
    around = foreign_tool(name, {}, json.dumps("mild"), **placing)
    path = stored(around, tool("weather", at=0.01, ms=10))
    assert query(path, "select count(*), count(source) from tool_calls") == [(rows, rows - 1)]


@pytest.mark.parametrize("odd", ["None", -1, 2.5, ["a"], {"a": 1}])
def test_a_count_that_is_no_count_is_unknown_and_stops_no_command(cli, odd):
    call = foreign_call(
        changes={attr.INPUT_TOKENS: odd, attr.REQUEST_MODEL: "gpt-4o", attr.RESPONSE_MODEL: 4}
    )
    path = stored(call, foreign_call(trace=call.trace_id, at=1, changes={attr.RESPONSE_MODEL: odd}))
    assert query(path, "select input_tokens, output_tokens from llm_calls order by start_ns") == [
        (None, 2),
        (9, 2),
    ]
    assert cli("show", path).code == 0


def test_a_time_that_is_no_number_spoils_no_mean():
    calls = [foreign_call(changes={attr.TIME_TO_FIRST_CHUNK: waited}) for waited in (float("nan"), 0.5)]
    assert query(stored(*calls), "select avg(ttft_ms) from llm_calls") == [(500,)]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("gcp.gen_ai", "gemini-2.5-flash"),
        ("azure.ai.inference", "gpt-4o"),
        ("grok", "grok-3"),
        ("TogetherAI", "meta-llama/Llama-3.3-70B-Instruct-Turbo"),
        ("fireworks_ai", "accounts/fireworks/models/deepseek-v3-0324"),
    ],
)
def test_a_call_is_priced_under_each_tools_name_for_its_provider(name, model):
    call = foreign_call(changes={attr.PROVIDER: name, attr.REQUEST_MODEL: model, attr.RESPONSE_MODEL: model})
    assert query(stored(call), "select cost_usd > 0 from llm_calls") == [(True,)]


@pytest.mark.parametrize(("listed", "text"), [("Mild.", "Mild."), (" Dry.", "Mild. Dry.")])
def test_a_text_that_openinference_gives_both_ways_counts_once(listed, text):
    again = {"llm.output_messages.0.message.contents.0.message_content.text": listed}
    call = foreign_call("openinference, framework", again)
    assert query(stored(call), "select output_text from llm_calls") == [(text,)]


@pytest.mark.parametrize(
    ("scope", "error", "tokens", "calls"),
    [
        ("anthropic", "ValueError", None, 0),
        ("anthropic", "ValueError", 9, 1),
        ("anthropic", "APITimeoutError", None, 1),
        ("langchain", "ValueError", None, 1),
    ],
)
def test_arguments_that_an_sdk_refused_are_no_call(scope, error, tokens, calls):
    thrown = {"name": "exception", "time_ns": 1, "attributes": {"exception.type": error}}
    failed = foreign_call(changes={attr.INPUT_TOKENS: tokens}, status="error")
    failed = replace(failed, scope={"name": f"openinference.instrumentation.{scope}"}, events=[thrown])
    assert query(stored(failed), "select count(*) from llm_calls") == [(calls,)]


def test_llamaindex_preparing_a_call_is_no_call():
    names = ("OpenAI._prepare_chat_with_tools", "OpenAI.achat")
    spans = [foreign_call("openinference, framework", name=name, at=at) for at, name in enumerate(names)]
    assert query(stored(*spans), "select count(*) from llm_calls") == [(1,)]


def test_geminis_interactions_are_model_calls():
    call = foreign_call(changes={attr.OPERATION: "interactions.create"})
    assert query(stored(call), "select operation from llm_calls") == [("generate_content",)]


def test_thinking_that_is_only_in_the_total_counts_as_output():
    call = foreign_call(changes={attr.PROVIDER: "gcp.gen_ai", "gen_ai.usage.total_tokens": 50})
    call.scope = {"name": "opentelemetry.instrumentation.google_generativeai"}
    path = stored(call)
    assert query(path, "select source, input_tokens, output_tokens from llm_calls") == [
        ("openllmetry", 9, 41)
    ]
    assert normalise(restore(normalise(call))).attributes[attr.OUTPUT_TOKENS] == 41


@pytest.mark.parametrize(
    "declared",
    [
        {"toolSpec": {"name": "weather", "inputSchema": {"json": {"type": "object", "minProperties": 1}}}},
        {"name": "weather", "parameters": {"type": "OBJECT", "min_properties": 1}},
    ],
)
def test_a_tool_in_bedrocks_or_googles_spelling_is_read(declared):
    spec = json.dumps(declared)
    call = foreign_call("openinference, framework", {"llm.tools.0.tool.json_schema": spec})
    assert json.loads(normalise(call).attributes[attr.TOOL_DEFINITIONS]) == [
        {"type": "function", "name": "weather", "parameters": {"type": "object", "minProperties": 1}}
    ]


@pytest.mark.parametrize(("given", "whole"), [(5, 105), (100, 100), (105, 105)])
def test_input_that_is_less_than_its_cache_has_left_the_cache_out(given, whole):
    counts = {attr.INPUT_TOKENS: given, attr.CACHE_READ_TOKENS: 70, attr.CACHE_CREATION_TOKENS: 30}
    theirs = made_by("acme", "chat", {attr.OPERATION: "chat", attr.REQUEST_MODEL: "m", **counts})
    assert normalise(theirs).attributes[attr.INPUT_TOKENS] == whole


BLOCKS = {"anthropic.tool_result.content": '[{"type": "text", "text": "17"}]'}


@pytest.mark.parametrize(
    ("given", "result"),
    [
        ({"output.value": '{"count": 17}'}, '{"count": 17}'),
        ({"output.value": '{"count": 1'}, None),
        ({"output.value": "17", "output.mime_type": "text/plain"}, '"17"'),
        (BLOCKS, "17"),
        ({**BLOCKS, "anthropic.content.truncated": True}, None),
    ],
)
def test_a_tools_result_is_kept_only_if_it_is_whole(given, result):
    theirs = made_by("acme", "count", {"openinference.span.kind": "TOOL", **given})
    assert normalise(theirs).attributes.get(attr.TOOL_RESULT) == result


@pytest.mark.parametrize(("reason", "refused"), [("content_filter", True), ("SAFETY", True), ("stop", False)])
def test_a_finish_reason_tells_of_a_refusal(reason, refused):
    path = stored(foreign_call(changes={attr.FINISH_REASONS: [reason]}))
    assert query(path, "select refused from llm_calls") == [(refused,)]
