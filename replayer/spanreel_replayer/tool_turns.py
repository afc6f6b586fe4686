"""What may differ in how an unchanged agent sends tool results back, where the recording shows why.

Frameworks make up a tool call's id, anew in each run: most where Gemini or Ollama gave none, and some always.
And some send the results of parallel tools in the order that they finish.
"""

from contextlib import suppress
from itertools import groupby, pairwise

from spanreel_exporter.foreign.values import ODD_DATA, parsed
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import Json, Prompt, tool_calls_in
from spanreel_replayer.recorded import Recorded

_ID_FIELDS = ("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId")
_TOOLS_OWN_DATA = ("args", "arguments", "response", "result", "json")


class ToolTurns:
    def __init__(self, calls: list[Recorded]) -> None:
        self._given_ids: set[str] = set()
        self._called: set[str] = set()
        for entry in calls:
            with suppress(*ODD_DATA):
                for call in tool_calls_in(parsed(entry.attributes.get(attr.OUTPUT_MESSAGES, []))):
                    self._called.add(call["name"])
                    if call.get("id"):
                        self._given_ids.add(call["id"])
        self._tools_raced = _any_overlap([entry for entry in calls if entry.category == "tool"])
        self.may_differ = self._tools_raced or bool(self._called)

    def even_out(self, body: Json, prompt: Prompt) -> None:
        """Made-up ids get numbers, so that each result still has to name the same call."""
        numbers: dict[str, str] = {}
        with suppress(*ODD_DATA):
            for call in tool_calls_in(prompt.messages):
                id = call.get("id")
                if id and id not in self._given_ids and call["name"] in self._called:
                    numbers.setdefault(id, f"<made-up id {len(numbers)}>")
            self._walk(body, numbers)

    def _walk(self, value: Json, numbers: dict[str, str]) -> None:
        if isinstance(value, list):
            if self._tools_raced:
                runs = groupby(value, lambda item: bool(self._answered_id(item)))
                value[:] = [item for _, run in runs for item in sorted(run, key=self._answered_id)]
            for inner in value:
                self._walk(inner, numbers)
        elif isinstance(value, dict):
            for key, inner in value.items():
                if key in _ID_FIELDS and isinstance(inner, str):
                    value[key] = numbers.get(inner, inner)
                elif key not in _TOOLS_OWN_DATA:
                    self._walk(inner, numbers)

    def _answered_id(self, item: Json) -> str:
        """Empty unless it is a result that names its call. Without the provider's id, its place does that."""
        match item:
            case (
                {"tool_call_id": str(id)}
                | {"type": "function_call_output" | "function_result", "call_id": str(id)}
                | {"type": "tool_result", "tool_use_id": str(id)}
                | {"toolResult": {"toolUseId": str(id)}}
                | {"functionResponse": {"id": str(id)}}
            ) if id in self._given_ids:
                return id
        return ""


def _any_overlap(tools: list[Recorded]) -> bool:
    """Within one scope, so that a tool that calls another is no race."""
    runs = sorted((tool.scope_span_id or "", *tool.times) for tool in tools)
    return any(
        scope == next_scope and start < end for (scope, _, end), (next_scope, start, _) in pairwise(runs)
    )
