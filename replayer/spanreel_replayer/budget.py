"""Limits on what a run's model calls use in all. A replayed call uses what it did when recorded."""

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import BudgetExceeded
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import Span
from spanreel_instrumentation.unread_calls import is_billed_http
from spanreel_replayer.bills import Bill
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.recorded import label_of
from spanreel_replayer.recording import Recording
from spanreel_replayer.report import BudgetUse

LIMITS = ("max_cost_usd", "max_tokens", "max_latency_ms")
_PARTS = 10**9  # use is summed in whole billionths, so that a run exactly at its limit passes


class Budget:
    """Call it while holding the ledger."""

    def __init__(self, options: Options, ledger: Ledger) -> None:
        self._limits = {name: limit for name in LIMITS if (limit := getattr(options, name)) is not None}
        self._prices, self._ledger = options.prices, ledger

    def spend(self, span: Span, recording: Recording | None = None) -> None:
        get = span.attributes.get
        for name in self._limits:
            if name == "max_latency_ms":
                took_ms = get(attr.RECORDED_DURATION, span.duration_ms) + float(get(attr.FAULT_DELAY, 0))
                self._ledger.count(name, round(took_ms * _PARTS))
                if span.is_untimed:
                    self._ledger.count("untimed")
            elif not _is_free(span):
                self._charge(name, span, recording)
            elif _went_unanswered(span):
                self._ledger.note("understated", f"calls of {label_of(span)} that were given up on")

    def _charge(self, name: str, span: Span, recording: Recording | None) -> None:
        call, is_cost = span.attributes, name == "max_cost_usd"
        # Some prices go by the hour, and a replay must cost the same whenever it runs.
        is_recorded = is_cost and attr.RECORDED_SPAN_ID in call
        at_ns = (is_recorded and recording and recording.start_ns) or span.start_ns
        bill = Bill(call, at_ns, self._prices) if _has_usage(span) else None
        if bill is None or (used := bill.cost_usd() if is_cost else bill.tokens()) is None:
            self._ledger.note("unknown use", _why_unknown(name, span))
            return
        self._ledger.count(name, round(used * _PARTS))
        if used and (left_out := bill.left_out(of_cost=is_cost)):
            self._ledger.note("understated", f"{left_out} of {label_of(span)}")

    def note_if_billed(self, http: Span) -> None:
        limits_use = self._limits.keys() != {"max_latency_ms"}
        if limits_use and is_billed_http(http) and not _is_free(http):
            self._ledger.note("uncounted", label_of(http))

    @property
    def use(self) -> BudgetUse:
        limits = {name: (self._ledger.counters[name] / _PARTS, limit) for name, limit in self._limits.items()}
        return BudgetUse(limits, list(dict.fromkeys(self._ledger.notes["unknown use"])))

    def breach(self) -> BudgetExceeded | None:
        use = self.use
        if passed := [name for name, (used, limit) in use.limits.items() if used > limit]:
            return BudgetExceeded(f"The run passed {' and '.join(passed)}.\n{use}")
        return BudgetExceeded(f"The budget can't be checked.\n{use}") if use.unknown else None


def _is_free(span: Span) -> bool:
    """No model worked on it: the provider refused it, was never reached, or was not asked."""
    attributes = span.attributes
    was_not_asked = attr.RECORDED_SPAN_ID not in attributes and (
        attr.FAULT in attributes or attr.REPLAYED in attributes
    )
    has_failed = attributes.get(attr.HTTP_STATUS, 500) >= 400 and attr.ERROR_TYPE in attributes
    return was_not_asked or (has_failed and attr.INPUT_TOKENS not in attributes)


def _went_unanswered(span: Span) -> bool:
    """The provider may have gone on working. To stop the run here would rule out every retry and race."""
    get = span.attributes.get
    was_sent = attr.FAULT not in span.attributes and not str(get(attr.ERROR_TYPE)).startswith(
        ("Connect", "Pool")
    )
    return was_sent and get(attr.HTTP_STATUS) is None and get(attr.FAILURE) in ("timeout", "abandoned")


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
