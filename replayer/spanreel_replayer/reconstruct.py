"""Replay from spans that hold messages but no wire payload, as other tools' spans do.

A request matches when its form equals the span's. Both forms hold only what the span's tool recorded.
"""

from spanreel_exporter.foreign.values import HIDDEN, ODD_DATA, parsed
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import values
from spanreel_instrumentation.canonical import canonical_text, parse_json
from spanreel_instrumentation.dialects import WritingDialect
from spanreel_instrumentation.dialects.anthropic import STOP_REASONS
from spanreel_instrumentation.dialects.base import error_kind
from spanreel_instrumentation.dialects.gemini import FINISH_REASONS
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.model import Message, Part, Prompt, Reply, Usage, parts_in
from spanreel_instrumentation.span import Attributes
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_replayer.neutral_forms import asked_form, prompt_of, recorded_form

__all__ = ["answer", "asked_form", "has_content", "recorded_form", "same_arguments"]

_USAGE = (
    *(attr.INPUT_TOKENS, attr.OUTPUT_TOKENS),
    *(attr.CACHE_READ_TOKENS, attr.CACHE_WRITE_TOKENS, attr.REASONING_TOKENS),
)
"""The attribute for each field of `Usage`."""
_REASONS = {
    **{own.lower(): neutral for own, neutral in (STOP_REASONS | FINISH_REASONS).items()},
    **dict.fromkeys(("tool_calls", "function_call"), "tool_call"),
    "max_output_tokens": "length",
}


def has_content(attributes: Attributes) -> bool:
    """Whether the span holds its messages whole, and a reply or the provider's error."""
    if attributes.get("anthropic.content.truncated"):
        return False
    try:
        prompt, answered = prompt_of(attributes), _reply_of(attributes).messages
        asked = recorded_form(attributes)["messages"]
        parts = [
            *prompt.system,
            *parts_in(prompt.messages + answered),
        ]
        is_whole = all(map(_is_whole, parts)) and all(
            _says_something(choice) or choice["finish_reason"] in ("length", "content_filter")
            for choice in answered
        )
        is_whole = is_whole and not _may_be_partial(attributes, prompt)
        return is_whole and bool(asked) and bool(answered or _error_status(attributes))
    except ODD_DATA:
        return False


def _says_something(choice: Message) -> bool:
    return any(part["type"] != "text" or part["content"] for part in choice["parts"])


def _may_be_partial(attributes: Attributes, prompt: Prompt) -> bool:
    """Of Gemini's stream OpenLLMetry keeps the last chunk, unmarked, and of Ollama's reply no tool call."""
    if attributes.get(attr.SOURCE) != "openllmetry":
        return False
    lacks_calls = prompt.tools and not attributes.get(attr.TOOL_NAMES)
    return attributes.get(attr.PROVIDER) == "gcp.gen_ai" or bool(
        attributes.get("gen_ai.system") == "Ollama" and lacks_calls
    )


def answer(attributes: Attributes, dialect: WritingDialect, request: Request) -> Response:
    if status := _error_status(attributes):
        message = attributes.get(attr.FAILURE_MESSAGE) or attributes.get(attr.ERROR_TYPE) or str(status)
        response = dialect.write_error(error_kind(status, message), message, status)
        response.headers.append(("x-should-retry", "false"))  # the span stands for all of the SDK's attempts
        return response
    return dialect.write_response(_reply_of(attributes), request)


def same_arguments(recorded: str, run: ToolRun) -> bool:
    """Other tools record arguments as the caller spelled them: by position, or without the defaults."""
    parameters = run.tool.signature.parameters
    given, asked = parse_json(recorded), parse_json(run.arguments_text)
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    needed = asked.keys() - defaults.keys() or asked.keys()
    if isinstance(given, dict) and given.keys() == {"args", "kwargs"} and "args" not in asked:
        given = dict(zip(parameters, given["args"], strict=False)) | given["kwargs"]
    elif len(needed) == 1 and not (isinstance(given, dict) and given.keys() <= parameters.keys()):
        given = dict.fromkeys(needed, given)  # a lone argument, whose value stands for them all
    if not isinstance(given, dict):
        return False
    whole = {name: values.plain(defaults[name]) for name in asked if name in defaults} | given
    compared = {name: value for name, value in whole.items() if name in asked or name not in parameters}
    return canonical_text(parse_json(canonical_text(compared))) == canonical_text(asked)


def _is_whole(part: Part) -> bool:
    match part:
        case _ if HIDDEN in part.values():
            return False
        case {"type": "text"}:
            return isinstance(part.get("content"), str)
        case {"type": "reasoning" | "refusal"}:
            return isinstance(part.get("content") or "", str)
        case {"type": "tool_call"}:
            return isinstance(part.get("name"), str) and bool(part["name"])
        case {"type": "tool_call_response"}:
            return "response" in part
    return isinstance(part["type"], str)


def _error_status(attributes: Attributes) -> int | None:
    status = attributes.get(attr.HTTP_STATUS)
    return status if isinstance(status, int) and status >= 400 else None


def _reply_of(attributes: Attributes) -> Reply:
    choices = parsed(attributes.get(attr.OUTPUT_MESSAGES, []))
    if attributes.get(attr.ERROR_TYPE):  # a stream that broke: what came before is no reply
        choices = []
    own_reasons = list(map(str, attributes.get(attr.FINISH_REASONS, ())))
    reasons = iter(own_reasons)
    messages = []
    for choice in choices:
        parts = [part for part in choice["parts"] if part["type"] != "reasoning" or part.get("content")]
        listed = next(reasons, None)
        reason = str(choice.get("finish_reason") or listed or "stop").lower()
        reason = _REASONS.get(reason, reason)
        if reason not in ("length", "content_filter") and any(part["type"] == "tool_call" for part in parts):
            reason = "tool_call"
        messages.append({"role": "assistant", "parts": parts, "finish_reason": reason})
    usage = Usage(*map(attributes.get, _USAGE))
    model, reply_id = attributes.get(attr.RESPONSE_MODEL), attributes.get(attr.RESPONSE_ID)
    return Reply(messages, model, reply_id, usage, own_reasons)
