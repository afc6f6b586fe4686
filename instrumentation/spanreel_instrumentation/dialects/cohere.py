"""Cohere's v2 chat."""

from spanreel_instrumentation.dialects import openai_common
from spanreel_instrumentation.dialects.base import Dialect
from spanreel_instrumentation.dialects.reading import Fields, choice_of, start_prompt
from spanreel_instrumentation.dialects.writing import pick, present
from spanreel_instrumentation.model import Json, Prompt, Reply, Usage

_SAME_NAMES = ("temperature", "max_tokens", "stop_sequences", "seed", "frequency_penalty", "presence_penalty")
_PARAMETERS = {"p": "top_p", "k": "top_k", **{name: name for name in _SAME_NAMES}}
_REASONS = {"COMPLETE": "stop", "STOP_SEQUENCE": "stop", "MAX_TOKENS": "length", "TIMEOUT": "error"}


class Cohere(Dialect):
    name = "cohere"
    provider = "cohere"
    path = "/v2/chat"
    shapes = ("model messages",)

    def read_request(self, url: str, body: Json) -> Prompt:
        prompt = start_prompt(body, _PARAMETERS)
        prompt.messages = [
            openai_common.read_message(message) for message in prompt.extra.pop("messages", ())
        ]
        openai_common.take_tools(prompt)
        openai_common.take_format(prompt, prompt.extra, "response_format")
        return prompt

    def read_events(self, events: list[Fields]) -> Reply:
        if not events:
            return Reply()
        whole = events[0] if events[0].get("message") else _assembled(events)
        parts = openai_common.read_message({**whole["message"], "role": "assistant"})["parts"]
        reason = whole.get("finish_reason")
        return Reply(
            [choice_of(parts, reason, _REASONS)],
            id=whole.get("id"),
            usage=read_usage(whole.get("usage") or {}),
            finish_reasons=[reason] if reason else [],
            rare_counts=rare_counts(whole.get("usage") or {}),
        )

    def failure_in(self, event: Fields) -> Fields | None:
        ending = event.get("delta") or event
        reason = ending.get("finish_reason")
        has_failed = ending.get("error") or reason in ("ERROR", "TIMEOUT")
        return {"code": reason, "error": ending.get("error")} if has_failed else None

    def is_last(self, event: Fields) -> bool:
        return event.get("type") == "message-end"


def read_usage(usage: Fields) -> Usage:
    """Cohere's counts may be floats."""
    counts = usage.get("tokens") or usage.get("billed_units") or {}
    values = pick(counts, "input_tokens", "output_tokens", "reasoning_tokens")
    values |= present(cache_read_tokens=usage.get("cached_tokens"))
    return Usage(**{name: int(value) for name, value in values.items()})


def rare_counts(usage: Fields) -> Fields:
    """Cohere counts the tokens of its own template, and doesn't bill them. With images it is the reverse."""
    used, billed = usage.get("tokens") or {}, usage.get("billed_units") or {}
    given, made = (
        used[name] - billed[name] if used.get(name) and billed.get(name) is not None else 0
        for name in ("input_tokens", "output_tokens")
    )
    cached = min(usage.get("cached_tokens") or 0, max(given, 0))
    return {
        "unbilled_input": given - cached - (billed.get("image_tokens") or 0),
        "unbilled_cached": cached,
        "unbilled_output": made,
        "image_input": billed.get("image_tokens") or used.get("image_tokens"),
    }


def _assembled(events: list[Fields]) -> Fields:
    """A stream in the shape of a plain reply."""
    content: dict[int, Fields] = {}
    calls: dict[int, Fields] = {}
    plan, ending = "", Fields()
    for event in events:
        kind, index, delta = event.get("type"), event.get("index", 0), event.get("delta") or {}
        news = delta.get("message") or {}
        if kind in ("content-start", "content-delta"):
            for key in ("text", "thinking"):
                if text := (news.get("content") or {}).get(key):
                    content.setdefault(index, {"type": key, key: ""})[key] += text
        elif kind == "tool-plan-delta":
            plan += news.get("tool_plan") or ""
        elif kind == "tool-call-start":
            calls[index] = news["tool_calls"]
        elif kind == "tool-call-delta" and index in calls:
            function, more = calls[index]["function"], news["tool_calls"]["function"].get("arguments")
            function["arguments"] = (function.get("arguments") or "") + (more or "")
        elif kind == "message-end":
            ending = delta
    message = {"content": list(content.values()), "tool_plan": plan, "tool_calls": list(calls.values())}
    return {**ending, "id": events[0].get("id"), "message": message}
