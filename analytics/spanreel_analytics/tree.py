"""A run as a tree of agents, steps, model calls and tools."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from spanreel_analytics import units
from spanreel_analytics.texts import call_fields, reasoning_text
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.numbering import counted_steps
from spanreel_instrumentation.prices import Prices, cost_of
from spanreel_instrumentation.span import CALL_CATEGORIES, Span, sha256_hex
from spanreel_instrumentation.wording import visible

_NOTES = {"input": attr.INPUT, "decision": attr.DECISION, "answer": attr.ANSWER}
_IN_HEADLINE = ("name", "model", "served model", "status", "error", "finish reasons")
_AT_THE_LIMIT = re.compile(r"(?i)\b(?:(?:model_)?length|max_(?:output_)?tokens)\b")
_BASE64 = re.compile(r"(?<![\w+/-])[\w+/-]{1000,}+={0,2}", re.A)
_LONGEST_TEXT = 200
_DEEPEST_INDENT = 60


@dataclass
class Node:
    span: Span
    children: list["Node"] = field(default_factory=list)
    is_duplicate: bool = False
    """Another tool's span for a call that a second span stands for. It adds nothing to the totals."""
    step: int | None = None
    # Totals of this span and all below it.
    llm_calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None

    @property
    def kind(self) -> str:
        return self.span.category or "span"

    @property
    def label(self) -> str:
        names = {
            "llm": (attr.RESPONSE_MODEL, attr.REQUEST_MODEL),
            "tool": (attr.TOOL_NAME,),
            "agent": (attr.AGENT_NAME,),
        }.get(self.kind, ())
        found = self.span.attributes
        if self.kind == "http" and attr.URL in found:
            return f"{found.get(attr.HTTP_METHOD, '')} {str(found[attr.URL]).partition('?')[0]}".strip()
        return str(next(filter(None, map(found.get, names)), self.span.name))

    @property
    def error(self) -> str | None:
        found = self.span.attributes.get(attr.ERROR_TYPE)
        return str(found) if found else "error" if self.span.status == "error" else None

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, parents first."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.children)


def span_tree(spans: Sequence[Span], prices: Prices = None) -> list[Node]:
    """The roots, in start order. A span whose parent is missing hangs from its scope or its session."""
    ordered = sorted(spans, key=lambda span: (span.order_ns, -span.end_ns))
    nodes = {(span.trace_id, span.span_id): Node(span) for span in ordered}
    by_id = {node.span.span_id: node for node in nodes.values()}  # a scope may be in another trace
    sessions = {node.span.run_id: node for node in nodes.values() if node.kind == "session"}
    for key in duplicate_calls(ordered):
        nodes[key].is_duplicate = True
    _number_steps([nodes[key] for key in dict.fromkeys((span.trace_id, span.span_id) for span in spans)])
    roots: list[Node] = []
    parents: dict[int, Node] = {}
    for node in nodes.values():
        span = node.span
        candidates = (
            nodes.get((span.trace_id, span.parent_span_id or "")),
            by_id.get(span.attributes.get(attr.SCOPE_SPAN_ID, "")),
            sessions.get(span.run_id),
        )
        parent = next((each for each in candidates if each and not _is_within(each, node, parents)), None)
        (parent.children if parent else roots).append(node)
        if parent:
            parents[id(node)] = parent
    for root in roots:
        for node in reversed(list(root.walk())):
            _add_up(node, prices)
    return roots


def _number_steps(nodes: list[Node]) -> None:
    """Calls from outside a session have no step of their own."""
    calls = [node for node in nodes if node.kind in ("llm", "tool") and not node.is_duplicate]
    for node in nodes:
        node.step = node.span.attributes.get(attr.STEP)
    if all(node.step is None for node in calls):
        calls.sort(key=lambda node: node.span.start_ns)
        for node, step in zip(calls, counted_steps(node.span for node in calls), strict=True):
            node.step = step


def duplicate_calls(spans: Sequence[Span]) -> set[tuple[str, str]]:
    """The trace and span ids that `llm_calls` and `tool_calls` leave out."""
    if not any(attr.SOURCE in span.attributes for span in spans):
        return set()
    from spanreel_analytics.traces import connect_spans

    with connect_spans([span.without_payloads() for span in spans], priced=False) as connection:
        return set(connection.execute("FROM duplicate_calls").fetchall())


def _is_within(node: Node | None, other: Node, parents: dict[int, Node]) -> bool:
    """Damaged ids may form a loop."""
    while node is not None and node is not other and other.children:
        node = parents.get(id(node))
    return node is other


def _add_up(node: Node, prices: Prices) -> None:
    found = node.span.attributes
    if node.kind == "llm" and not node.is_duplicate:
        node.llm_calls = 1
        node.input_tokens, node.output_tokens = found.get(attr.INPUT_TOKENS), found.get(attr.OUTPUT_TOKENS)
        node.cost_usd = cost_of(found, node.span.start_ns, prices)
        node.unpriced_calls = int(node.cost_usd is None and not node.error)
    for total in ("llm_calls", "unpriced_calls", "input_tokens", "output_tokens", "cost_usd"):
        known = [value for each in (node, *node.children) if (value := getattr(each, total)) is not None]
        setattr(node, total, sum(known) if known else None)


def flow(
    spans: Sequence[Span], prices: Prices = None, show_payloads: bool = False, show_notes: bool = False
) -> str:
    """The tree as text. Notes are the input, decision and answer of agents and steps."""
    lines = []
    last_call: dict[str, str] = {}
    waiting = [(root, "", "") for root in reversed(span_tree(spans, prices))]
    while waiting:
        node, branch, indent = waiting.pop()
        lines.append(f"{branch}{_one_line(f'{node.kind} {node.label}')}  {' · '.join(_facts(node))}")
        texts = {
            name: node.span.attributes.get(key) for name, key in _NOTES.items() if show_notes or show_payloads
        }
        if show_payloads and node.kind in CALL_CATEGORIES:
            texts |= _news(node, last_call)
        margin = indent + ("│ " if node.children else "  ")
        for name, text in texts.items():
            if text:
                first, *rest = str(text).splitlines() if show_payloads else [_one_line(text)]
                lines += [
                    f"{margin}{name}: {visible(first)}",
                    *(f"{margin}  {visible(line)}" for line in rest),
                ]
        indent = indent[:_DEEPEST_INDENT]
        for child in reversed(node.children):
            is_last = child is node.children[-1]
            waiting.append(
                (child, indent + ("└─ " if is_last else "├─ "), indent + ("   " if is_last else "│  "))
            )
    return "\n".join(lines)


def _news(node: Node, last_call: dict[str, str]) -> dict[str, str]:
    """A call's payloads. A model call leaves out the request fields that it repeats from the last one."""
    found, shown = node.span.attributes, call_fields(node.span)
    if node.error and "reply" not in shown and found.get(attr.RESPONSE_BODY):
        shown["reply"] = found[attr.RESPONSE_BODY]
    fields = {name: _BASE64.sub(_in_brief, text) for name, text in shown.items() if name not in _IN_HEADLINE}
    if node.kind != "llm":
        return fields
    reply = fields.pop("reply", "")
    news = {name: text for name, text in fields.items() if last_call.get(name) != text}
    news |= {name: "(none)" for name in last_call if name not in fields and not name.startswith("message ")}
    last_call.clear()
    last_call.update(fields)
    return news | {"reasoning": reasoning_text(node.span), "reply": reply}


def _in_brief(encoded: re.Match[str]) -> str:
    """The hash lets `git diff` see a changed image."""
    return f"<{len(encoded[0]):,} characters, sha256 {sha256_hex(encoded[0].encode())[:12]}>"


def _facts(node: Node) -> Iterator[str]:
    found = node.span.attributes
    if node.kind in CALL_CATEGORIES and node.step is not None:
        yield _one_line(
            f"#{node.step}" + (f" retry {found[attr.ATTEMPT]}" if found.get(attr.ATTEMPT) else "")
        )
    if node.input_tokens is not None or node.output_tokens is not None:
        yield f"{units.count(node.input_tokens)}→{units.count(node.output_tokens)} tokens"
    if node.cost_usd is not None:
        yield units.money(node.cost_usd)
    if node.unpriced_calls:
        yield "unpriced" if node.llm_calls == 1 else f"{node.unpriced_calls} unpriced"
    yield units.duration(node.span.duration_ms)
    marks = (
        found.get(attr.TOOL_NAMES) and f"asks for {', '.join(map(str, found[attr.TOOL_NAMES]))}",
        node.kind == "http" and found.get(attr.HTTP_STATUS),
        node.error and f"failed: {node.error}",
        found.get(attr.REFUSED) and "refused",
        _AT_THE_LIMIT.search(str(found.get(attr.FINISH_REASONS))) and "cut at the token limit",
        found.get(attr.FAULT) and f"fault: {found[attr.FAULT]}",
        found.get(attr.COMPLETE) is False and not node.error and "incomplete",
        found.get(attr.REPLAYED) and "replayed",
        node.is_duplicate and "counted once",
    )
    yield from map(_one_line, filter(None, marks))


def _one_line(value: object) -> str:
    text = str(value)
    return visible(" ".join(text[:_LONGEST_TEXT].split()) + "…" * (len(text) > _LONGEST_TEXT))
