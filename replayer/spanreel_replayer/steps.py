"""Numbers logical model and tool calls from 0, in start order. A retry shares its call's step."""

from collections import defaultdict

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.call import Call
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_replayer.ledger import Ledger


class Steps:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._failed: dict[object, list[tuple[int, int]]] = defaultdict(list)
        self.awaiting_retry = 0

    def number(self, call: Call | ToolRun) -> None:
        if call.category == "http":
            return
        failed = self._failed.get(_identity(call)) if self.awaiting_retry else None
        self.awaiting_retry -= bool(failed)
        step, attempt = failed.pop(0) if failed else (self._ledger.count("steps"), -1)
        call.attributes[attr.STEP], call.attributes[attr.ATTEMPT] = step, attempt + 1

    def await_retry(self, call: Call | ToolRun) -> None:
        if attr.STEP in call.attributes:
            self.awaiting_retry += 1
            self._failed[_identity(call)].append((call.attributes[attr.STEP], call.attributes[attr.ATTEMPT]))


def _identity(call: Call | ToolRun) -> object:
    return (
        (call.request.url, call.request.body) if isinstance(call, Call) else (call.name, call.arguments_text)
    )
