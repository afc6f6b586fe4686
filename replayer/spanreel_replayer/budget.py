"""Limits on what a run's model calls use in all. A replayed call uses what it did when recorded."""

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import BudgetExceeded
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import Span
from spanreel_instrumentation.unread_calls import is_billed_http, is_unread_conversation
from spanreel_replayer.bills import Bill, why_no_usage
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.recorded import label_of
from spanreel_replayer.recording import Recording
from spanreel_replayer.report import BudgetUse

LIMITS = ("max_cost_usd", "max_tokens", "max_latency_ms")
_PARTS = 10**9  # use is summed in whole billionths, so that a run exactly at its limit passes
_NO_PRICE = "has no price. Add one with the prices option."
_NEVER_SENT = ("Connect", "Pool", "Proxy", "LocalProtocol", "UnsupportedProtocol")


class Budget:
    """Call it while holding the ledger."""

    def __init__(self, options: Options, ledger: Ledger) -> None:
        self._limits = {name: limit for name in LIMITS if (limit := getattr(options, name)) is not None}
        self._prices, self._ledger = options.prices, ledger

    def spend(self, span: Span, recording: Recording | None = None) -> None:
        for name in self._limits:
            if name == "max_latency_ms":
                self._spend_time(span)
            elif not _is_free(span):
                self._charge(name, span, recording)
            elif _went_unanswered(span):
                self._ledger.note(
                    "understated", f"calls of {label_of(span)} that were given up on or dropped"
                )

    def _spend_time(self, span: Span) -> None:
        get = span.attributes.get
        took_ms = get(attr.RECORDED_DURATION, span.duration_ms)
        self._ledger.count("max_latency_ms", round((took_ms + float(get(attr.FAULT_DELAY, 0))) * _PARTS))
        if not took_ms:
            self._ledger.count("untimed")

    def _charge(self, name: str, span: Span, recording: Recording | None) -> None:
        call, is_cost = span.attributes, name == "max_cost_usd"
        # Some prices go by the hour, and a replay must cost the same whenever it runs.
        is_recorded = is_cost and attr.RECORDED_SPAN_ID in call
        at_ns = (is_recorded and recording and recording.start_ns) or span.start_ns
        problem = why_no_usage(call)
        bill = None if problem else Bill(call, at_ns, self._prices)
        if bill is None or (used := bill.cost_usd() if is_cost else bill.tokens()) is None:
            which = f"{name}: step {call.get(attr.STEP)} ({call.get(attr.REQUEST_MODEL)})"
            self._ledger.note("unknown use", f"{which} {problem or _NO_PRICE}")
            return
        self._ledger.count(name, round(used * _PARTS))
        if used and (left_out := bill.left_out(of_cost=is_cost)):
            self._ledger.note("understated", f"{left_out} of {label_of(span)}")

    def mind(self, http: Span) -> None:
        """A model may have worked on it, though its usage can't be read."""
        if "max_latency_ms" in self._limits and is_unread_conversation(http):
            self._spend_time(http)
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
    was_sent = attr.FAULT not in span.attributes and not str(get(attr.ERROR_TYPE)).startswith(_NEVER_SENT)
    return (
        was_sent and get(attr.HTTP_STATUS) is None and get(attr.FAILURE) in ("timeout", "abandoned", "broken")
    )
