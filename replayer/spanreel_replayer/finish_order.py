"""Has calls that ran at the same time finish in their recorded order. It never changes what matches."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container

from spanreel_instrumentation import timing
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.waiting import Pauses
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.recorded import Recorded
from spanreel_replayer.recording import Recording

_HEAD_START_S = 0.02
"""For the application to take in one result before the next."""
_POLL_S = 0.002
PATIENCE_S = 1.0
"""On top of the call's recorded duration."""


class Races:
    def __init__(self, calls: list[Recorded]) -> None:
        self._by_end = sorted(calls, key=lambda entry: entry.times.end_ns)
        self._ends = [entry.times.end_ns for entry in self._by_end]

    def ended_during(self, entry: Recorded) -> list[Recorded]:
        """A tool's own calls are among them."""
        start_ns, end_ns = entry.times
        return self._by_end[bisect_right(self._ends, start_ns) : bisect_left(self._ends, end_ns)]


class FinishOrder:
    def __init__(
        self,
        recording: Recording,
        ledger: Ledger,
        is_served: Callable[[Recorded], bool],
        live: Container[Recorded],
    ) -> None:
        """`is_served` says whether replay will hand that call's result to the application."""
        self._recording, self._ledger, self._is_served, self._live = recording, ledger, is_served, live

    @cached_property
    def _races(self) -> Races:
        """It fetches every span, which waiting for losers has no need of."""
        return Races(self._recording.calls)

    def turn(self, entry: Recorded, *, only_for_losers: bool) -> Pauses:
        try:
            ahead = [] if only_for_losers else list(filter(self._is_served, self._races.ended_during(entry)))
            losers = list(filter(self._is_served, self._beaten_by(entry)))
            yield from self._wait_for(ahead, losers, entry.duration_ms / 1000 + PATIENCE_S)
        finally:
            with self._ledger as ledger:
                ledger.count(f"finished {entry.position}")
                ledger.count("finished")

    def _beaten_by(self, entry: Recorded) -> list[Recorded]:
        """Those that were under way when it ended, and were then cancelled."""
        cancelled = (each for each in self._recording.cancelled if each not in self._live)
        return [each for each in cancelled if each.times.start_ns < entry.times.end_ns < each.times.end_ns]

    def _wait_for(self, ahead: list[Recorded], losers: list[Recorded], patience_s: float) -> Pauses:
        """Until those ahead have finished, and the losers have started."""
        progress, since_ns, follows_another = None, 0, bool(ahead)
        while ahead or losers:
            with self._ledger as ledger:
                counters = ledger.counters
                if progress != counters["finished"]:
                    progress, since_ns = counters["finished"], timing.counter_ns()
                elif timing.elapsed_ms(since_ns) > patience_s * 1000:
                    ledger.count("order given up")  # this run is less concurrent, so no other call waits
                if counters["order given up"] or ledger.notes["errors"]:
                    return
                ahead = [other for other in ahead if not counters.get(f"finished {other.position}")]
                ahead = list(filter(self._is_served, ahead))  # a tool may have turned out to run
                losers = [other for other in losers if other.position not in ledger.claims]
            if ahead or losers:
                yield _POLL_S + _HEAD_START_S * max(len(ahead) - 1, 0) / 2
        if follows_another:
            yield _HEAD_START_S
