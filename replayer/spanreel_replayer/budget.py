"""Limits on what a run's model calls use in all. A replayed call uses what it did when recorded."""

import re

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import BudgetExceeded
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import Span
from spanreel_instrumentation.unread_calls import is_billed_http
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.recorded import label_of
from spanreel_replayer.recording import Recording
from spanreel_replayer.report import BudgetUse

LIMITS = ("max_cost_usd", "max_tokens", "max_latency_ms")
_PARTS = 10**9  # use is summed in whole billionths, so that a run exactly at its limit passes
# Their replies state a charge. It includes fees that no count shows, such as for reading a file.
_CHARGE_IN_USD = ("openrouter", "perplexity", "x_ai")
# In a reply: a tier that costs more than the listed price, and model turns that its token counts leave out.
_PREMIUM = re.compile(r'"(?:service_tier|serviceTier|speed)": ?"(priority|fast|ultrafast)"')
_UNCOUNTED_TURN = re.compile(r'"iterations": ?\[.*?"type": ?"(compaction|advisor_message)"', re.S)


class Budget:
    """Call it while holding the ledger."""

    def __init__(self, options: Options, ledger: Ledger) -> None:
        self._limits = {name: limit for name in LIMITS if (limit := getattr(options, name)) is not None}
        self._prices, self._ledger = options.prices, ledger

    def spend(self, span: Span, recording: Recording | None = None) -> None:
        for name in self._limits:
            used = self._used(name, span, recording)
            if used is None:
                self._ledger.note("unknown use", _why_unknown(name, span))
            else:
                self._ledger.count(name, round(used * _PARTS))
                if name != "max_latency_ms" and used and (left_out := _left_out(name, span)):
                    self._ledger.note("understated", f"{left_out} of {label_of(span)}")

    def note_if_billed(self, http: Span) -> None:
        limits_use = self._limits.keys() != {"max_latency_ms"}
        if limits_use and is_billed_http(http) and not _is_free(http):
            self._ledger.note("uncounted", label_of(http))

    def _used(self, name: str, span: Span, recording: Recording | None) -> float | None:
        attributes = span.attributes
        if name == "max_latency_ms":
            took_ms: float = attributes.get(attr.RECORDED_DURATION, span.duration_ms)
            return took_ms + float(attributes.get(attr.FAULT_DELAY, 0))
        if _is_free(span):
            return 0
        if not _has_usage(span):
            return None
        tokens_in: int = attributes[attr.INPUT_TOKENS] + attributes.get(attr.ADDED_TOKENS, 0)
        if name == "max_tokens":
            return tokens_in + int(attributes.get(attr.OUTPUT_TOKENS, 0)) + _beyond_the_counts(span)
        from spanreel_instrumentation.prices import cost_of

        counted = {key: value for key, value in attributes.items() if key != attr.FAULT}
        # Some prices go by the hour, and a replay must cost the same whenever it runs.
        at_ns = (attr.RECORDED_SPAN_ID in attributes and recording and recording.start_ns) or span.start_ns
        cost = cost_of(counted | {attr.INPUT_TOKENS: tokens_in}, at_ns, self._prices)
        charge = attributes.get(attr.CHARGE, 0) if attributes.get(attr.PROVIDER) in _CHARGE_IN_USD else 0
        return None if cost is None else max(cost, float(charge))

    @property
    def use(self) -> BudgetUse:
        limits = {name: (self._ledger.counters[name] / _PARTS, limit) for name, limit in self._limits.items()}
        return BudgetUse(limits, list(dict.fromkeys(self._ledger.notes["unknown use"])))

    def breach(self) -> BudgetExceeded | None:
        use = self.use
        if passed := [name for name, (used, limit) in use.limits.items() if used > limit]:
            return BudgetExceeded(f"The run passed {' and '.join(passed)}.\n{use}")
        return BudgetExceeded(f"The budget can't be checked.\n{use}") if use.unknown else None


def _beyond_the_counts(span: Span) -> int:
    return sum(max(-int(span.attributes.get(name, 0)), 0) for name in attr.UNBILLED_COUNTS)


def _left_out(name: str, span: Span) -> str | None:
    reply = span.attributes.get(attr.RESPONSE_BODY, "")
    turn = _UNCOUNTED_TURN.search(reply)
    if turn and not _beyond_the_counts(span):  # an older recording
        return f"the {turn[1]} tokens"
    if name != "max_cost_usd":
        return None
    if tier := _PREMIUM.search(reply):
        return f"the premium for the {tier[1]} tier"
    return "the premium for the advisor" if turn and turn[1] == "advisor_message" else None


def _is_free(span: Span) -> bool:
    """No model worked on it: the provider refused it, was never reached, or was not asked."""
    attributes = span.attributes
    was_not_asked = attr.RECORDED_SPAN_ID not in attributes and (
        attr.FAULT in attributes or attr.REPLAYED in attributes
    )
    has_failed = attributes.get(attr.HTTP_STATUS, 500) >= 400 and attr.ERROR_TYPE in attributes
    return was_not_asked or (has_failed and attr.INPUT_TOKENS not in attributes)


def _has_usage(span: Span) -> bool:
    """A stream that ended early may have told only its input."""
    attributes = span.attributes
    has_output = attr.OUTPUT_TOKENS in attributes or attributes.get(attr.COMPLETE, True)
    return attr.INPUT_TOKENS in attributes and bool(has_output)


def _why_unknown(name: str, span: Span) -> str:
    attributes = span.attributes
    call = f"{name}: step {attributes.get(attr.STEP)} ({attributes.get(attr.REQUEST_MODEL)})"
    if _has_usage(span):
        return f"{call} has no price. Add one with the prices option."
    if not attributes.get(attr.COMPLETE, True):
        return f"{call} reported no usage before its reply was cut short."
    if attributes.get(attr.STREAM) and attributes.get(attr.DIALECT) == "openai_chat":
        return f'{call} reported no usage. Pass stream_options={{"include_usage": True}}.'
    return f"{call} reported no usage."
