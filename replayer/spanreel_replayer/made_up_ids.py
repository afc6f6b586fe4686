"""Gemini and Ollama may give a tool call no id. Frameworks then make one up, anew in each run."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from spanreel_exporter.foreign.values import ODD_DATA, parsed
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import Json, Message, Part, Prompt
from spanreel_replayer.recorded import Recorded

_ID_FIELDS = ("id", "call_id", "tool_call_id")
_TOOLS_OWN_DATA = ("args", "arguments", "response")


class MadeUpIds:
    """Only a tool that a recorded reply called without an id can have one. The provider's ids must match."""

    def __init__(self, calls: Iterable[Recorded]) -> None:
        self.tools: set[str] = set()
        self._given: set[str] = set()
        for entry in calls:
            with suppress(*ODD_DATA):
                for call in _tool_calls(parsed(entry.attributes.get(attr.OUTPUT_MESSAGES, []))):
                    if call.get("id"):
                        self._given.add(call["id"])
                    else:
                        self.tools.add(call["name"])

    def number(self, body: Json, prompt: Prompt) -> None:
        """Gives them numbers in `body`, so that each result still has to name the same call."""
        numbers: dict[str, str] = {}
        with suppress(*ODD_DATA):
            for call in _tool_calls(prompt.messages):
                if (id := call.get("id")) and id not in self._given and call["name"] in self.tools:
                    numbers.setdefault(id, f"<made-up id {len(numbers)}>")
            _rename(body, numbers)


def _tool_calls(messages: list[Message]) -> Iterator[Part]:
    return (part for message in messages for part in message["parts"] if part["type"] == "tool_call")


def _rename(value: Json, names: dict[str, str]) -> None:
    if isinstance(value, list):
        for inner in value:
            _rename(inner, names)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key in _ID_FIELDS and isinstance(inner, str):
                value[key] = names.get(inner, inner)
            elif key not in _TOOLS_OWN_DATA:
                _rename(inner, names)
