"""Numbers each tool's calls, which is how mocks and experiments pick one."""

import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import count, islice

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import Json, tool_calls_in
from spanreel_instrumentation.span import Attributes, Span


class CallNumbers:
    """From 0. Calls that one reply asks for go by its order, since their threads start in any."""

    def __init__(self) -> None:
        self._taken: dict[str, set[int]] = defaultdict(set)
        self._asked: dict[str, list[Json]] = {}
        """For each tool, the arguments that the latest such reply gave and no call has had yet."""

    def read(self, reply: Attributes) -> None:
        names = reply.get(attr.TOOL_NAMES, [])
        if len(set(names)) < len(names):
            calls = tool_calls_in(json.loads(reply[attr.OUTPUT_MESSAGES])[:1])
            for name in set(names):
                self._asked[name] = [call.get("arguments") for call in calls if call["name"] == name]
        else:
            self._asked |= {name: [] for name in names}

    def take(self, name: str, arguments_text: str) -> int:
        place, taken = 0, self._taken[name]
        if asked := self._asked.get(name):
            given = json.loads(arguments_text).items()
            fits = (at for at, each in enumerate(asked) if isinstance(each, dict) and each.items() <= given)
            asked.pop(place := next(fits, 0))
        number = next(islice((n for n in count() if n not in taken), place, None))
        taken.add(number)
        return number


def numbers_in(spans: Iterable[Span]) -> dict[str, list[int]]:
    """For each tool, the numbers that its spans had, in start order."""
    numbering, numbers = CallNumbers(), defaultdict(list)
    for span in spans:
        if span.category == "llm":
            numbering.read(span.attributes)
        elif span.category == "tool":
            name = span.attributes[attr.TOOL_NAME]
            numbers[name].append(numbering.take(name, span.attributes[attr.TOOL_ARGUMENTS]))
    return numbers
