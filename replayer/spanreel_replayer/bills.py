"""What one model call is billed for. It is more than reports show where the reply gives cause."""

import re
from typing import TYPE_CHECKING

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.providers import CHARGE_IN_USD
from spanreel_instrumentation.span import Attributes, without

if TYPE_CHECKING:
    from spanreel_instrumentation.prices import Prices

_PREMIUM_TIERS = ("priority", "fast", "ultrafast")
# An older recording has these in the reply only.
_PREMIUM = re.compile(rf'"(?:service_tier|serviceTier|speed)": ?"({"|".join(_PREMIUM_TIERS)})"')
_UNCOUNTED_TURN = re.compile(r'"iterations": ?\[.*?"type": ?"(compaction|advisor_message)"', re.S)
_SAID_SOMETHING = re.compile(r'"parts": ?\[\s*\{')


def why_no_usage(call: Attributes) -> str | None:
    """None if the call's counts can be billed."""
    is_cut = not call.get(attr.COMPLETE, True)
    has_broken_off = call.get(attr.STREAM) and not call.get(attr.FINISH_REASONS) and _said_something(call)
    lacks_input = attr.INPUT_TOKENS not in call
    if (is_cut and lacks_input) or ((is_cut or has_broken_off) and not _told_its_output(call)):
        return "reported no usage before its reply was cut short."
    if lacks_input and call.get(attr.STREAM) and call.get(attr.DIALECT) == "openai_chat":
        return 'reported no usage. Pass stream_options={"include_usage": True}, also when recording.'
    if lacks_input:
        return "reported no usage."
    has_counts = any(map(call.get, (attr.INPUT_TOKENS, attr.OUTPUT_TOKENS, *attr.UNBILLED_COUNTS)))
    return None if has_counts or not _said_something(call) else "reported 0 tokens for a reply that has some."


def _said_something(call: Attributes) -> bool:
    return bool(_SAID_SOMETHING.search(call.get(attr.OUTPUT_MESSAGES, "")))


def _told_its_output(stream: Attributes) -> bool:
    """An older recording has the stand-in count with which Anthropic's stream starts."""
    reply = stream.get(attr.RESPONSE_BODY, "")
    only_started = '"message_start"' in reply and '"message_delta"' not in reply
    return attr.OUTPUT_TOKENS in stream and not (only_started and not stream.get(attr.FINISH_REASONS))


class Bill:
    def __init__(self, call: Attributes, at_ns: int, prices: "Prices") -> None:
        """`call` has its usage."""
        tokens_in = call[attr.INPUT_TOKENS] + call.get(attr.ADDED_TOKENS, 0)
        self._call = without(call, frozenset({attr.FAULT})) | {attr.INPUT_TOKENS: tokens_in}
        self._at_ns, self._prices = at_ns, prices
        self._beyond_the_counts = sum(max(-int(call.get(name, 0)), 0) for name in attr.UNBILLED_COUNTS)

    def tokens(self) -> int:
        counted = self._call[attr.INPUT_TOKENS] + self._call.get(attr.OUTPUT_TOKENS, 0)
        return int(counted) + self._beyond_the_counts

    def cost_usd(self) -> float | None:
        cost, call = self._cost_in(self._call.get(attr.TIER)), self._call
        charge = call.get(attr.CHARGE, 0) if call.get(attr.PROVIDER) in CHARGE_IN_USD else 0
        if cost is None:  # and a prompt that has grown since would be charged more
            return float(charge) if charge and not call.get(attr.ADDED_TOKENS) else None
        return max(cost, float(charge))

    def _cost_in(self, tier: str | None) -> float | None:
        from spanreel_instrumentation.prices import cost_of

        return cost_of(self._call | {attr.TIER: tier}, self._at_ns, self._prices)

    def left_out(self, *, of_cost: bool) -> str | None:
        reply = self._call.get(attr.RESPONSE_BODY, "")
        turn = _UNCOUNTED_TURN.search(reply)
        if turn and not self._beyond_the_counts:
            return f"the {turn[1]} tokens"
        if attr.OUTPUT_TOKENS not in self._call and _said_something(self._call):
            return "the output tokens"
        if not of_cost:
            return None
        tier = self._call.get(attr.TIER) or ((found := _PREMIUM.search(reply)) and found[1])
        if tier in _PREMIUM_TIERS and self.cost_usd() == self._cost_in(None):
            return f"the premium for the {tier} tier"
        return "the premium for the advisor" if turn and turn[1] == "advisor_message" else None
