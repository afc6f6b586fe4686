"""Reads the messages that a span stores."""

from collections.abc import Sequence
from contextlib import suppress

from spanreel_instrumentation.model import Json, Part


def are_messages(value: Json) -> bool:
    """Another tool's may be cut, or in any shape."""
    with suppress(TypeError, KeyError):
        return isinstance(value, list) and all(
            (part["type"] != "tool_call" or isinstance(part["name"], str))
            and not isinstance(part.get("id"), list | dict)
            for each in value
            for part in each["parts"]
        )
    return False


def _parts_in(messages: Json, kind: str) -> list[Part]:
    return [part for message in messages for part in message["parts"] if part["type"] == kind]


def last_user_text(messages: Json) -> str:
    texts = _parts_in([message for message in messages if message.get("role") == "user"], "text")
    return str(texts[-1].get("content", "")) if texts else ""


def refusal_in(messages: Json) -> str:
    """Some APIs give a refusal's words apart from the text."""
    return "".join(str(part.get("content") or "") for part in _parts_in(messages[:1], "refusal"))


def results_for(asked: Sequence[Part], messages: Json) -> list[Part]:
    """The results of one reply's tool calls: by id, or in order where the API has no ids.

    There are none in another conversation, such as one that a tool has with a model.
    """
    calls, results = (
        _parts_in(messages, kind)[-len(asked) :] for kind in ("tool_call", "tool_call_response")
    )
    by_id = {id: part for part in results if (id := part.get("id"))}
    has_same_calls = [call["name"] for call in calls] == [call["name"] for call in asked]
    if not (has_same_calls or any(call.get("id") in by_id for call in asked)):
        return []
    return [by_id.get(call.get("id"), in_order) for call, in_order in zip(asked, results, strict=False)]
