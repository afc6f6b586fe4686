"""Expectations see the tools that a provider runs."""

import json

import httpx2
import pytest

import spanreel
from spanreel.scenarios.expectations import LlmJudge
from spanreel.scenarios.judge import question
from spanreel.scenarios.runs import Run
from spanreel_instrumentation.describe import exchange_span
from spanreel_instrumentation.redaction import Redactor
from tests.support.data import WIRE_FILES, conversations, needs_data, request_of, response_of


def responses(*items):
    return "/v1/responses", {"model": "m", "input": "Hi"}, {"status": "completed", "output": items}


def messages(*blocks):
    return "/v1/messages", {"model": "m", "max_tokens": 9, "messages": []}, {"content": blocks}


def gemini(*parts):
    return (
        "/v1beta/models/m:generateContent",
        {"contents": []},
        {"candidates": [{"content": {"parts": parts}}]},
    )


def session_with(path, request, reply):
    client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply)))
    for mode in ("record", "replay"):
        with spanreel.session("run.jsonl", mode) as run:
            client.post(f"http://127.0.0.1:9{path}", json=request)
    return run


MCP_CALL = {"type": "mcp_call", "name": "drop", "arguments": '{"q": "x"}', "error": None}
MCP_USE = {"type": "mcp_tool_use", "id": "1", "name": "drop", "input": {"q": "x"}}
FETCH = {"type": "server_tool_use", "id": "1", "name": "web_fetch", "input": {"q": "x"}}
CODE = {"executableCode": {"q": "x"}}


def fetched(kind, id="1"):
    return {"type": "web_fetch_tool_result", "tool_use_id": id, "content": {"type": kind}}


@pytest.mark.parametrize(
    ("exchange", "name", "failed"),
    [
        (responses(MCP_CALL), "drop", False),
        (responses({**MCP_CALL, "error": "Down."}), "drop", True),
        (responses({"type": "shell_call", "action": {"q": "x"}}), "shell", False),
        (responses({"type": "file_search_call", "status": "failed", "q": "x"}), "file_search", True),
        (messages(MCP_USE, {"type": "mcp_tool_result", "tool_use_id": "1", "is_error": True}), "drop", True),
        (messages(FETCH, fetched("web_fetch_tool_result_error")), "web_fetch", True),
        (messages(FETCH, fetched("other_error", "2"), fetched("web_fetch_result")), "web_fetch", False),
        (gemini(CODE, {"codeExecutionResult": {"outcome": "OUTCOME_OK"}}), "codeExecution", False),
        (gemini(CODE, {"codeExecutionResult": {"outcome": "OUTCOME_FAILED"}}), "codeExecution", True),
        (gemini({"toolCall": {"toolType": "URL_CONTEXT", "args": {"q": "x"}}}), "URL_CONTEXT", False),
    ],
)
def test_a_call_has_its_name_arguments_and_failure(exchange, name, failed):
    run = session_with(*exchange)
    [call] = Run(run.spans).whole.calls
    assert (call.name, call.arguments, call.failed) == (name, {"q": "x"}, failed)
    spanreel.expect(run, tool_called=name, tool_call_count={"tool": name, "exactly": 1})
    for expectation in ({"tool_not_called": name}, "tool_not_called", *["no_tool_errors"] * failed):
        with pytest.raises(AssertionError, match=name):
            spanreel.expect(run, expectation)


def test_position_a_count_of_all_and_the_judge_go_by_the_agents_own_tools():
    run = session_with(*responses(MCP_CALL, {"type": "function_call", "name": "count", "arguments": "{}"}))
    spanreel.expect(
        run, tool_called={"tool": "count", "position": 1}, tool_call_count=1, tool_order=["drop", "count"]
    )
    asked = question(LlmJudge(type="llm_judge", criteria=["Polite."]), Run(run.spans).whole)
    assert [call["tool"] for call in json.loads(asked.partition("Transcript: ")[2])["tool_calls"]] == [
        "count"
    ]


@needs_data
def test_real_traffic_has_such_calls_only_where_it_is_said_to():
    names = set()
    for talk in (talk for file in WIRE_FILES for talk in conversations(file)):
        ids = {"start_ns": 0, "end_ns": 0, "trace_id": "1", "span_id": "1", "redactor": Redactor()}
        spans = [exchange_span(request_of(each), response_of(each), **ids) for each in talk["exchanges"]]
        found = {call.name for call in Run(spans).whole.calls if call.built_in}
        assert not found or "builtin-tools" in talk["features"], talk["id"]
        names |= found
    assert names >= {"web_search", "ask_question", "search_events", "codeExecution", "nova_grounding"}
