"""Notices a program that waits for a worker which a halt has ended.

A worker that hands on only `Exception`, as CrewAI's and AutoGen's do, never tells whoever waits for it.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from traceback import walk_stack
from types import CodeType, FrameType

from spanreel_instrumentation.errors import logger
from spanreel_replayer import ambient, sleeping

PATIENCE_S = 5.0
TIMES_AS_LONG_IN_DOUBT = 6
_LOOKS = 50
_MODULES_THAT_WAIT = frozenset(
    {"threading", "selectors", "concurrent.futures.thread", "asyncio.runners", "asyncio.windows_events"}
)
_DEBUGGERS = frozenset({"bdb", "pdb", "_pydevd_bundle.pydevd_comm", "code", "IPython.terminal.embed"})
_IS_UNATTENDED = os.environ.get("SPANREEL_LAUNCHED") == "unattended"
_SIGNAL = getattr(signal, "SIGURG", None)
"""Only a signal wakes a thread that waits. This one is ignored by default, so its handler can stay."""
_due: list[tuple[BaseException, CodeType]] = []
"""What to raise, and where the test was seen to wait."""
_watches: "list[StallWatch]" = []


class StallWatch:
    """Raises the halt again in a test or an unattended command. Elsewhere it logs it, as servers wait too."""

    def __init__(
        self, has_call_under_way: Callable[[], bool], first_error: Callable[[], BaseException | None]
    ) -> None:
        self._has_call_under_way, self._first_error = has_call_under_way, first_error
        self._owner = threading.get_ident()
        self._others = set(threading.enumerate())
        may_interrupt = ambient.runner.interrupts_stalls or _IS_UNATTENDED
        self._interrupts = may_interrupt and _can_interrupt_this_thread()
        self._started, self._closed = threading.Lock(), threading.Event()
        self._halted_here = False
        _watches.append(self)

    def start(self, halted_here: bool = True) -> None:
        self._halted_here |= halted_here
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._watch, name="spanreel-stalls", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        _watches.remove(self)
        _due.clear()

    def _watch(self) -> None:
        self._others.add(threading.current_thread())
        stalled = idle = 0
        pause_s, cpu_s = PATIENCE_S / _LOOKS, time.process_time()
        while not self._closed.wait(pause_s):
            cpu_before_s, cpu_s = cpu_s, time.process_time()
            may_be = self._may_be_stalled()
            stalled = stalled + 1 if may_be and self._halted_here and self._all_threads_wait() else 0
            idle = idle + 1 if may_be and cpu_s - cpu_before_s < pause_s / 2 else 0
            is_due = stalled >= _LOOKS or idle >= _LOOKS * TIMES_AS_LONG_IN_DOUBT
            if not (is_due and (halt := self._first_error())):
                continue
            if not (self._interrupts and _SIGNAL):
                logger.warning("The program may be waiting for a worker that this has ended:\n%s", halt)
                return
            stalled = idle = 0  # and again, should its clean-up wait as well
            _due[:] = [(halt, sys._current_frames()[self._owner].f_code)]
            signal.pthread_kill(self._owner, _SIGNAL)

    def _may_be_stalled(self) -> bool:
        frames = sys._current_frames()  # after a fork from another thread, the owner is not among them
        modules = (each.f_globals.get("__name__") for top in frames.values() for each, _ in walk_stack(top))
        return not self._has_call_under_way() and self._owner in frames and _DEBUGGERS.isdisjoint(modules)

    def _all_threads_wait(self) -> bool:
        """A thread that is still at work would go live, were the session to close under it."""
        frames = sys._current_frames()
        started = set(threading.enumerate()) - self._others
        return _is_waiting(frames.get(self._owner)) and all(
            _is_waiting(frames.get(each.ident or 0), may_poll=each.daemon) for each in started
        )


def tell_of_a_halt(session_pid: int) -> None:
    """Has those that may wait for this process watch for a stall: its parent, and the session's owner."""
    if _SIGNAL:
        for pid in {os.getppid(), session_pid} - {0}:  # a container's first process has no parent
            with suppress(OSError):
                os.kill(pid, _SIGNAL)


def _is_waiting(frame: FrameType | None, may_poll: bool = True) -> bool:
    module = frame and frame.f_globals.get("__name__")
    return module in _MODULES_THAT_WAIT or (may_poll and module == sleeping.__name__)


def _can_interrupt_this_thread() -> bool:
    if _SIGNAL is None or threading.current_thread() is not threading.main_thread():
        return False
    if signal.getsignal(_SIGNAL) == signal.SIG_DFL:
        signal.signal(_SIGNAL, _on_signal)
    return signal.getsignal(_SIGNAL) is _on_signal


def _on_signal(_: int, frame: FrameType | None) -> None:
    """It comes from a watch that has seen a stall, or from another process that has halted."""
    __tracebackhide__ = True
    still_waits = _due and frame and frame.f_code is _due[0][1]
    if still_waits and (_IS_UNATTENDED or "PYTEST_CURRENT_TEST" in os.environ):  # unset between tests
        raise ambient.runner.catchable(_due.pop()[0])
    for watch in _watches[:]:
        watch.start(halted_here=False)
