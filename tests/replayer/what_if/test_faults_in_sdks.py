"""Every fault through every SDK, for what the application sees. Each replays one recorded call."""

import json

import aiohttp
import anthropic
import groq
import httpx
import httpx2
import ollama
import openai
import pytest
from google.genai import _interactions_errors as interactions_errors
from google.genai import errors as genai_errors
from mistralai.client import errors as mistral_errors

import spanreel
from spanreel import faults
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.model import reply_of, text_part, tool_call_part
from tests.replayer.what_if.sdks import (
    FORMS,
    SDKS,
    Anthropic,
    Chat,
    Gemini,
    Groq,
    Interactions,
    MistralChat,
    Ollama,
    Responses,
    Seen,
)

ANSWER = Seen("Let me look outside, é.", [("weather", {"city": "São Paulo"})])
STAINLESS = {
    Chat: openai,
    Responses: openai,
    Anthropic: anthropic,
    Groq: groq,
    Interactions: interactions_errors,
}


class Case:
    def __init__(self, ask, path):
        self.ask, self.path, self.sdk = ask, path, type(ask)
        self.uses_aiohttp = self.sdk is Gemini and ask.is_async
        self.http = httpx if self.sdk in (Groq, Ollama) else httpx2

    def sees(self, fault):
        """The reply or the exception. Asking again then gets the recorded reply, as the same step."""
        with spanreel.session(self.path, "replay", faults=[fault]) as run:
            try:
                seen = self.ask()
            except Exception as error:
                seen = error
            self.before_the_error = self.ask.seen
            assert self.ask() == ANSWER
        assert [(call.step, call.fault) for call in run.calls] == [(0, fault.kind), (0, None)]
        assert [(fired.kind, fired.step) for fired in run.report.faults] == [(fault.kind, 0)]
        return seen

    def assert_status(self, error, status, stainless_name):
        if module := STAINLESS.get(self.sdk):
            assert type(error) is getattr(module, stainless_name)
        elif self.sdk is Gemini:
            assert type(error) is (genai_errors.ServerError if status >= 500 else genai_errors.ClientError)
        else:
            assert type(error) is (ollama.ResponseError if self.sdk is Ollama else mistral_errors.SDKError)
        assert (error.code if self.sdk is Gemini else error.status_code) == status


def error_code(case, seen):
    """Gemini's Interactions API has it in an event of a stream, and otherwise in an error."""
    return seen.reason if case.ask.stream else seen.body["error"]["code"]


@pytest.fixture(
    scope="module",
    params=[(sdk, form) for sdk in SDKS for form in FORMS],
    ids=lambda each: f"{each[0].__name__}-{each[1]}",
)
def case(request, tmp_path_factory):
    (sdk, form), folder = request.param, tmp_path_factory.mktemp("faults")
    reply = reply_of(text_part(ANSWER.text), tool_call_part(*ANSWER.calls[0]))
    with pytest.MonkeyPatch.context() as patch, ScriptedProvider([reply]) as provider:
        patch.chdir(folder)
        case = Case(sdk(provider.url, *FORMS[form]), folder / "run.jsonl")
        with spanreel.session(case.path, "record"):
            assert case.ask() == ANSWER
    return case


def test_rate_limit(case):
    error = case.sees(faults.rate_limit(retry_after=5))
    case.assert_status(error, 429, "RateLimitError")
    if case.sdk is not Ollama:  # whose error has no headers
        assert (error if case.sdk is MistralChat else error.response).headers["retry-after"] == "5"


def test_server_error(case):
    case.assert_status(case.sees(faults.server_error(status=502)), 502, "InternalServerError")


def test_context_length_exceeded(case):
    error = case.sees(faults.context_length_exceeded(max_context=4000))
    case.assert_status(error, 400, "BadRequestError")
    wording = {
        Anthropic: "prompt is too long: 4001 tokens > 4000",
        Gemini: "maximum number of tokens allowed (4000)",
        Interactions: "maximum number of tokens allowed (4000)",
        MistralChat: "too large for model with 4000 maximum context length",
        Ollama: "exceeded max context length",
    }
    assert wording.get(case.sdk, "context_length_exceeded") in f"{error} {getattr(error, 'body', '')}"


def test_timeout(case):
    module = STAINLESS.get(case.sdk)
    expected = TimeoutError if case.uses_aiohttp else case.http.ReadTimeout
    assert isinstance(case.sees(faults.timeout(delay=0.001)), module.APITimeoutError if module else expected)


@pytest.mark.parametrize("kind", ["truncated", "invalid"])
def test_malformed_body(case, kind):
    error = case.sees(faults.malformed_json(kind=kind))
    if case.sdk is Interactions and case.ask.stream:  # it passes on each event that it can't read
        assert (error, error.pieces > 1) == (Seen(), True)
        return
    expected = {
        Interactions: interactions_errors.APIResponseValidationError,
        Gemini: (genai_errors.UnknownApiResponseError, json.JSONDecodeError),
        MistralChat: (mistral_errors.ResponseValidationError, ValueError),
    }
    assert isinstance(error, expected.get(case.sdk, json.JSONDecodeError))


@pytest.mark.parametrize(("kind", "text"), [("truncated", '{"city": "S\\'), ("invalid", '{,"city"')])
def test_malformed_tool_arguments(case, kind, text):
    seen = case.sees(faults.malformed_json(kind=kind, where="tool_arguments"))
    if case.sdk is Ollama:
        assert (seen.status_code, "error parsing tool call" in seen.error) == (500, True)
    elif case.sdk is Gemini:
        assert (seen.reason, seen.calls) == ("MALFORMED_FUNCTION_CALL", [])
    elif case.sdk is Interactions:
        assert error_code(case, seen) == "malformed_function_call"
    else:
        ((name, arguments),) = seen.calls
        assert (name, arguments[: len(text)]) == ("weather", text)


def test_hallucinated_tool(case):
    seen = case.sees(faults.hallucinated_tool(name="teleport", arguments={"to": "Mars"}))
    assert seen == Seen("", [("teleport", {"to": "Mars"})])


def test_safety_refusal(case):
    seen = case.sees(faults.safety_refusal(message="Not that."))
    if case.sdk is Interactions:
        assert error_code(case, seen) == "safety"
        return
    if case.sdk is Gemini:
        assert (seen.reason, seen.text) == ("SAFETY", "")
    else:
        assert (seen.text if case.sdk in (Groq, MistralChat, Ollama) else seen.refusal) == "Not that."
    assert seen.calls == []


def test_custom_exception(case):
    mine = LookupError("Mine.")
    error = case.sees(faults.custom_exception(exception=mine))
    if case.sdk in (Anthropic, Groq):  # they take anything from the transport for a connection error
        assert isinstance(error, STAINLESS[case.sdk].APIConnectionError)
        error = error.__cause__
    assert error is mine


def test_cut_stream(case):
    if not case.ask.stream:
        session = spanreel.session(case.path, "replay", faults=[faults.cut_stream()])
        with pytest.raises(spanreel.SpanreelError, match="never fired"), session:
            assert case.ask() == ANSWER
        return
    error = case.sees(faults.cut_stream(after_chunks=3))
    expected = aiohttp.ClientPayloadError if case.uses_aiohttp else case.http.RemoteProtocolError
    assert isinstance(error, expected) or isinstance(error.__cause__, expected)
    assert case.before_the_error.pieces == 3


def test_latency_jitter(case):
    with spanreel.session(case.path, "replay", faults=[faults.latency_jitter(min_ms=1, max_ms=2)]) as run:
        assert case.ask() == ANSWER
    (call,) = run.calls
    assert (call.fault, 1 <= call.span.attributes["spanreel.fault.delay_ms"] <= 2) == ("latency_jitter", True)


def test_the_sdks_own_retries_run_without_waiting(case):
    ask = case.sdk(case.ask.url, case.ask.is_async, case.ask.stream, retries=3)
    given = [faults.rate_limit(retry_after=30, times=2), faults.server_error(status=503)]
    with spanreel.session(case.path, "replay", faults=given) as run:
        for _ in range(3 if case.sdk is Ollama else 0):  # it leaves retries to the application
            with pytest.raises(ollama.ResponseError):
                ask()
        assert ask() == ANSWER
    assert [(call.step, call.status_code) for call in run.calls] == [(0, 429), (0, 429), (0, 503), (0, 200)]
