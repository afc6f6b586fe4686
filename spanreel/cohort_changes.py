"""How a run that made the recorded calls still came out otherwise. Each cause is free of payloads."""

import json
from collections.abc import Callable
from contextlib import suppress
from itertools import zip_longest
from operator import itemgetter

from spanreel.jsontext import parsed
from spanreel_analytics.texts import message_texts
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import Json, Part, text_of, tool_calls_in
from spanreel_instrumentation.span import Attributes, Span


def other_replies(old: list[Span], new: list[Span]) -> str:
    """Where live replies part from the recorded ones. Another choice of tools outranks other words."""
    if all(attr.REPLAYED in span.attributes for span in new):
        return ""
    # By what was asked, as parallel calls may start in another order.
    answered = [[span.attributes for span in side if span.status != "error"] for side in (old, new)]
    before, after = (sorted(((_asked(call), call) for call in side), key=itemgetter(0)) for side in answered)
    if [asked for asked, _ in before] == [asked for asked, _ in after]:
        answered = [[call for _, call in side] for side in (before, after)]
    pairs = sorted(zip_longest(*answered, fillvalue={}), key=lambda pair: _step(pair) or 0)
    for read, change in _PARTS_OF_A_REPLY:
        for pair in pairs:
            if (read(pair[0]) or None) != (read(pair[1]) or None):
                return f"step {_step(pair)}, llm: {change}"
    return ""


def are_comparable(old: list[Span], new: list[Span]) -> bool:
    """Without payloads, a live reply looks like any other."""
    calls = (span.attributes for span in old + new if span.status != "error")
    return all(attr.REPLAYED in span.attributes for span in new) or all(
        attr.OUTPUT_MESSAGES in call or attr.RESPONSE_BODY in call or call.get(attr.OPERATION) == "embeddings"
        for call in calls
    )


def _step(pair: tuple[Attributes, ...]) -> int | None:
    return (pair[1] or pair[0]).get(attr.STEP)


def _asked(call: Attributes) -> list[tuple[str, str]]:
    return [("system", call.get(attr.SYSTEM_INSTRUCTIONS, "")), *message_texts(call.get(attr.INPUT_MESSAGES))]


def _arguments(call: Attributes) -> list[Json]:
    """A structured answer often comes as the arguments of a tool that never runs."""
    with suppress(ValueError, TypeError, LookupError):
        first_choice = json.loads(call[attr.OUTPUT_MESSAGES])[:1]
        return list(map(_given, tool_calls_in(first_choice)))
    return []


def _later_choices(call: Attributes) -> list[Json]:
    with suppress(ValueError, TypeError, LookupError):
        return [
            (text_of(choice["parts"]), [(part["name"], _given(part)) for part in tool_calls_in([choice])])
            for choice in json.loads(call[attr.OUTPUT_MESSAGES])[1:]
        ]
    return []


def _given(part: Part) -> Json:
    return parsed(part.get("arguments")) or {}


_PARTS_OF_A_REPLY: tuple[tuple[Callable[[Attributes], Json], str], ...] = (
    (lambda call: list(call.get(attr.TOOL_NAMES, ())), "chose other tools"),
    (_arguments, "chose other arguments"),
    (lambda call: call.get(attr.OUTPUT_TEXT), "replied in other words"),
    (_later_choices, "gave other choices after its first"),
)
