"""True time for spans and files, whatever the application's clock says."""

import sys
from collections.abc import Callable
from contextlib import suppress

from spanreel_instrumentation.frozen import real_clock

counter_ns: Callable[[], int] = real_clock("perf_counter_ns")
_time_ns: Callable[[], int] = real_clock("time_ns")


def now_ns() -> int:
    escape_hatch = getattr(sys.modules.get("time_machine"), "escape_hatch", None)
    if escape_hatch and escape_hatch.is_travelling():
        with suppress(ValueError):  # another thread has just ended it
            return int(escape_hatch.time.time_ns())
    return _time_ns()


class SteadyClock:
    """True time that never stands still or goes back. A recording's calls are in the order of its readings.

    The system's clock may be set back, and on Windows may tick only every 16 ms.
    """

    def __init__(self) -> None:
        self._ahead_of_counter_ns = now_ns() - counter_ns()

    def now_ns(self) -> int:
        shown, counted = now_ns(), counter_ns()
        if shown - counted > self._ahead_of_counter_ns:  # as after the machine has slept
            self._ahead_of_counter_ns = shown - counted
        return counted + self._ahead_of_counter_ns


def now_s() -> float:
    return now_ns() / 1e9


def elapsed_ms(since_counter_ns: int) -> float:
    return (counter_ns() - since_counter_ns) // 1000 / 1000
