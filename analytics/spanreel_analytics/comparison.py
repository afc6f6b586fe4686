"""Two runs side by side."""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from rapidfuzz.distance import Indel

from spanreel_analytics.library import Totals
from spanreel_analytics.texts import call_fields, in_one_spelling
from spanreel_analytics.tree import Node, span_tree
from spanreel_exporter.foreign.values import ODD_DATA
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.canonical import body_form, canonical_text
from spanreel_instrumentation.diffs import word_diff
from spanreel_instrumentation.payloads import request_of
from spanreel_instrumentation.prices import Prices
from spanreel_instrumentation.span import CALL_CATEGORIES, Span

_JSON_FIELDS = ("tools", "arguments", "result")
_MESSAGE_FIELD = re.compile(r"instructions|message \d+ \((.*)\)")


@dataclass
class StepDiff:
    status: Literal["same", "moved", "changed", "removed", "added"]
    first: Node | None
    second: Node | None
    changes: dict[str, str] = field(default_factory=dict)
    """A word diff for each field that differs. It is text from payloads."""

    @property
    def node(self) -> Node:
        node = self.second or self.first
        assert node
        return node


@dataclass
class RunDiff:
    steps: list[StepDiff]
    first: Totals
    second: Totals

    @property
    def has_replayed_calls(self) -> bool:
        nodes = (node for step in self.steps for node in (step.first, step.second) if node)
        return any(node.span.attributes.get(attr.REPLAYED) for node in nodes)

    @property
    def divergence(self) -> StepDiff | None:
        """The first step that differs. Calls that only changed places, as parallel ones do, don't count."""
        return next((step for step in self.steps if step.status not in ("same", "moved")), None)


def compare_runs(first: Sequence[Span], second: Sequence[Span], prices: Prices = None) -> RunDiff:
    trees = span_tree(first, prices), span_tree(second, prices)
    old, new = map(_calls, trees)
    has_payloads = all(
        any(attr.PAYLOADS & node.span.attributes.keys() for node in side) for side in (old, new)
    )
    old_fields, new_fields = ([_fields(node.span, has_payloads) for node in side] for side in (old, new))
    old_keys, new_keys = ([tuple(each.items()) for each in side] for side in (old_fields, new_fields))
    partners = dict(_align(old_keys, new_keys))
    moved = _moved(old_keys, new_keys, partners)
    steps: list[StepDiff] = []
    old_at = new_at = 0
    for old_end, new_end in [*partners.items(), (len(old), len(new))]:
        # Between two equal steps, calls of one kind are paired in order.
        left = [index for index in range(old_at, old_end) if index not in moved.values()]
        right = [index for index in range(new_at, new_end) if index not in moved]
        pairs = {
            right[j]: left[i]
            for i, j in _align([_role(old[i]) for i in left], [_role(new[j]) for j in right])
        }
        unpaired = [index for index in left if index not in pairs.values()]
        for index in range(new_at, new_end):
            while unpaired and unpaired[0] < pairs.get(index, -1):
                steps.append(StepDiff("removed", old[unpaired.pop(0)], None))
            if index in pairs:
                changes = _changes(old_fields[pairs[index]], new_fields[index])
                steps.append(StepDiff("changed", old[pairs[index]], new[index], changes))
            elif index in moved:
                steps.append(StepDiff("moved", old[moved[index]], new[index]))
            else:
                steps.append(StepDiff("added", None, new[index]))
        steps += (StepDiff("removed", old[index], None) for index in unpaired)
        if old_end < len(old):
            steps.append(StepDiff("same", old[old_end], new[new_end]))
        old_at, new_at = old_end + 1, new_end + 1
    return RunDiff(steps, *map(Totals.of, trees))


def _calls(roots: list[Node]) -> list[Node]:
    nodes = (node for root in roots for node in root.walk())
    calls = [node for node in nodes if node.kind in CALL_CATEGORIES and not node.is_duplicate]
    return sorted(calls, key=lambda node: node.span.order_ns)


def _role(node: Node) -> str:
    return node.kind if node.kind == "llm" else f"{node.kind} {node.label}"


def _align(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The indexes of a longest common subsequence."""
    for block in Indel.opcodes(old, new).as_matching_blocks():
        yield from ((block.a + offset, block.b + offset) for offset in range(block.size))


def _moved(old: Sequence[Hashable], new: Sequence[Hashable], partners: dict[int, int]) -> dict[int, int]:
    """From a new index to the old index of an equal call that the alignment left out."""
    spare: dict[Hashable, list[int]] = {}
    for index, key in enumerate(old):
        if index not in partners:
            spare.setdefault(key, []).append(index)
    taken = set(partners.values())
    return {
        index: spare[key].pop(0) for index, key in enumerate(new) if index not in taken and spare.get(key)
    }


def _changes(old: dict[str, str], new: dict[str, str]) -> dict[str, str]:
    """Leaves out the messages that both have, which an added one or another API only numbers otherwise."""
    old_rest, new_rest = dict(old), dict(new)
    (old_names, old_messages), (new_names, new_messages) = _messages(old), _messages(new)
    for old_at, new_at in _align(old_messages, new_messages):
        del old_rest[old_names[old_at]], new_rest[new_names[new_at]]
    return _word_diffs(old_rest, new_rest) or _word_diffs(old, new)


def _word_diffs(old: dict[str, str], new: dict[str, str]) -> dict[str, str]:
    return {name: diff for name in old | new if (diff := word_diff(old.get(name, ""), new.get(name, "")))}


def _messages(fields: dict[str, str]) -> tuple[list[str], list[tuple[str, str]]]:
    """The names of the fields that are messages, and each one's role and text."""
    found = list(filter(None, map(_MESSAGE_FIELD.fullmatch, fields)))
    return [each[0] for each in found], [(each[1] or "system", fields[each[0]]) for each in found]


def _fields(span: Span, has_payloads: bool) -> dict[str, str]:
    if not has_payloads or attr.PAYLOADS.isdisjoint(span.attributes):
        get = span.attributes.get
        content = get(attr.DIGEST) or f"{get(attr.INPUT_TOKENS)} tokens in, {get(attr.OUTPUT_TOKENS)} out"
        return call_fields(span.without_payloads()) | {"content": content}
    fields = call_fields(span)
    if "request" in fields:
        with suppress(*ODD_DATA):  # as replay reads it: an upload's boundary is random
            body = body_form(request_of(span.attributes))
            fields["request"] = body if isinstance(body, str) else canonical_text(body)
    as_json = (*_JSON_FIELDS, "reply") if span.category == "http" else _JSON_FIELDS
    return fields | {name: in_one_spelling(fields[name]) for name in as_json if name in fields}
