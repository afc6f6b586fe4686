"""A run laid out as a waterfall, and what the pane beside it says about one span."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from spanreel.jsontext import parsed
from spanreel.web.conversation import Turn, conversation, tool_definitions
from spanreel_analytics.library import Totals
from spanreel_analytics.tree import Node, span_tree
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.prices import Prices
from spanreel_instrumentation.span import Span, run_digest


@dataclass
class Row:
    node: Node
    depth: int
    start: float
    """This and `width` are percentages of the whole run."""
    width: float

    @property
    def label(self) -> str:
        """An HTTP call's host would crowd out its path."""
        return (
            re.sub(r" https?://[^/]+(?=/.)", " ", self.node.label, count=1)
            if self.node.kind == "http"
            else self.node.label
        )


class Waterfall:
    def __init__(self, spans: Sequence[Span], prices: Prices = None) -> None:
        if not spans:
            raise SpanreelError("The run has no spans, so there is nothing to show.")
        roots = span_tree(spans, prices)
        self.root = next((root for root in roots if root.kind == "session"), roots[0])
        # The session that `extract` adds does not know how the trace ended.
        self.failed = bool(self.root.error) or any(
            s.status == "error" and not s.parent_span_id for s in spans
        )
        self.digest = run_digest(spans)
        self.start_ns = min(span.start_ns for span in spans)
        length = max(max(span.end_ns for span in spans) - self.start_ns, 1)
        self.totals = replace(Totals.of(roots), duration_ms=length / 1e6)
        self.rows: list[Row] = []
        waiting = [(root, 0) for root in reversed(roots)]
        while waiting:
            node, depth = waiting.pop()
            start, end = (
                100 * (at - self.start_ns) / length for at in (node.span.start_ns, node.span.end_ns)
            )
            self.rows.append(Row(node, depth, round(min(start, 98.5), 2), round(max(end - start, 1.5), 2)))
            waiting += [(child, depth + 1) for child in reversed(node.children)]
        self.nodes = {row.node.span.span_id: row.node for row in self.rows}

    @property
    def name(self) -> str:
        return str(self.root.span.attributes.get(attr.RECORDING) or self.root.label)

    @property
    def run_id(self) -> str:
        return self.root.span.run_id

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(node.label for node in self.nodes.values() if node.kind == "llm"))


def last_model_call(node: Node) -> Node | None:
    """The call whose messages are a group's conversation. A tool's own model calls are another one."""
    if node.kind in ("llm", "tool", "http"):
        return None
    waiting = list(node.children)
    while waiting:
        if (below := waiting.pop()).span.is_chat and not below.is_duplicate:
            return below
        waiting += below.children if below.kind != "tool" else []
    return None


@dataclass
class Detail:
    node: Node
    span: Span
    """With its payloads, which `node.span` may lack."""
    talk: Span | None = None
    """The model call whose conversation is shown."""

    def value(self, name: str) -> Any:
        return parsed(self.span.attributes.get(name))

    @property
    def conversation(self) -> tuple[list[Turn], list[Turn]]:
        return conversation(self.talk) if self.talk else ([], [])

    @property
    def tools(self) -> list[dict[str, Any]]:
        return tool_definitions(self.span)

    @property
    def parameters(self) -> dict[str, Any]:
        prefix = attr.REQUEST_PARAMETER_PREFIX
        return {
            name.removeprefix(prefix): value
            for name, value in self.span.attributes.items()
            if name.startswith(prefix) and name != attr.REQUEST_MODEL and value is not False
        }

    @property
    def attributes(self) -> dict[str, Any]:
        span = self.span
        ids = {"trace_id": span.trace_id, "span_id": span.span_id}
        return ids | dict(sorted(span.without_payloads().attributes.items())) | span.resource

    @property
    def payloads(self) -> dict[str, Any]:
        return {name: self.value(name) for name in sorted(attr.PAYLOADS & self.span.attributes.keys())}
