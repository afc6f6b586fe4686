"""Sleeps that return at once: all those of one thread or task, or only an SDK's back-off before a retry."""

import asyncio
import heapq
import inspect
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import Any

from spanreel_instrumentation.frozen import real_clock
from spanreel_instrumentation.loading import is_async
from spanreel_replayer.shared_patch import SharedPatch

real_sleep = time.sleep
real_async_sleep = asyncio.sleep
_real_monotonic = real_clock("monotonic")

# These wait for another process, which a skipped sleep does not hurry.
_WAITS_FOR_REAL = ("subprocess", "multiprocessing.", "multiprocess.", "joblib.", "loky.", "filelock.")
_AWAITED_POLL_SECONDS = 0.05
_SETTLING_TURNS = 20


class _Skipper:
    """The skipped time of one block."""

    def __init__(self, on_skip: Callable[[int], None]) -> None:
        self.thread, self.task = _caller()
        self.skipped_ns = skipped_ns()
        self._on_skip = on_skip
        self._sleepers: list[tuple[int, int, asyncio.Future[None]]] = []
        self._order = count()

    def is_in_force(self) -> bool:
        return self.thread == threading.get_ident() and (self.task is None or self in _entered.get())

    def covers(self, task: asyncio.Task[Any] | None) -> bool:
        if task is None or task is self.task:
            return True
        waiters = _waiters(task)
        if self.task is None or self.task.done():  # entered outside the loop, or by a fixture's task
            return task.get_loop() in waiters
        return self.task in waiters

    def advance_to(self, wake_ns: int) -> None:
        if (step := wake_ns - self.skipped_ns) > 0:
            for skipper in _in_force():
                skipper.skipped_ns += step
            self._on_skip(step)

    async def sleep(self, seconds: float) -> None:
        """Concurrent sleeps overlap, and end in the order that they would in real time."""
        loop = asyncio.get_running_loop()
        wake_ns, turn = self.skipped_ns + _ns(seconds), loop.create_future()
        if self._sleepers and self._sleepers[0][2].get_loop() is not loop:  # left by a loop that has ended
            self._sleepers.clear()
        heapq.heappush(self._sleepers, (wake_ns, next(self._order), turn))
        if len(self._sleepers) == 1:
            loop.call_soon(self._wake_next, loop, _SETTLING_TURNS)
        await turn
        self.advance_to(wake_ns)

    def _wake_next(self, loop: asyncio.AbstractEventLoop, turns: int) -> None:
        if turns and getattr(loop, "_ready", True):  # another task may be about to start a shorter sleep
            loop.call_soon(self._wake_next, loop, turns - 1)
            return
        turn = heapq.heappop(self._sleepers)[2]
        if not turn.done():
            turn.set_result(None)
        if self._sleepers:
            loop.call_soon(self._wake_next, loop, _SETTLING_TURNS)


_skippers: list[_Skipper] = []
_entered: ContextVar[tuple[_Skipper, ...]] = ContextVar("spanreel_skippers", default=())
_backing_off: ContextVar[object] = ContextVar("spanreel_backing_off", default=None)


def _caller() -> tuple[int, asyncio.Task[Any] | None]:
    loop = asyncio._get_running_loop()
    return threading.get_ident(), asyncio.current_task(loop) if loop else None


def _in_force() -> list[_Skipper]:
    return [skipper for skipper in _skippers[:] if skipper.is_in_force()]


def _covering() -> _Skipper | None:
    return next((skipper for skipper in reversed(_in_force()) if skipper.covers(_caller()[1])), None)


def skipped_ns() -> int:
    """How far this thread's or task's clocks are ahead."""
    return max([skipper.skipped_ns for skipper in _in_force()], default=0)


def would_skip(function: Callable[..., Any]) -> bool:
    """Its sleeps, were it called here. With no asyncio task an async one is on trio, which really sleeps."""
    return bool(_skippers and _covering() and (_caller()[1] or not is_async(function)))


def _ns(seconds: float) -> int:
    return math.ceil(seconds * 1e9)


def _waiters(task: asyncio.Future[Any]) -> set[object]:
    """The futures that wait for a task, directly or not, and the loop if it runs until one of them ends.

    asyncio offers no such view before Python 3.14, so this follows done-callbacks to what they will wake.
    """
    found: set[object] = {task}
    pending = [task]
    while pending:
        for callback, _ in getattr(pending.pop(), "_callbacks", None) or ():
            if "run_until_complete" in getattr(callback, "__qualname__", ""):  # asyncio's, or uvloop's
                found.add(task.get_loop())
            for held in _held_by(callback):
                # A task group, asyncio's or anyio's, has this future only while its block waits at its end.
                held = getattr(held, "_on_completed_fut", held)
                queue = getattr(held, "_done", held)  # as_completed waits on a queue
                for future in getattr(queue, "_getters", [held]):
                    if isinstance(future, asyncio.Future) and future not in found:
                        found.add(future)
                        pending.append(future)
    return found


def _held_by(callback: Any) -> list[Any]:
    if isinstance(callback, partial):
        return list(callback.args)
    if inspect.isfunction(callback) and callback.__module__.startswith(("asyncio.", "anyio.")):
        return [cell.cell_contents for cell in callback.__closure__ or () if "empty" not in repr(cell)]
    return [getattr(callback, "__self__", None)]


def _takes_backoff() -> bool:
    expected = _backing_off.get()
    if expected is None or expected != _caller():
        return False
    cancel_backoff()
    return True


def _sleep(seconds: float, /) -> None:
    caller = sys._getframe().f_back
    module = caller.f_globals.get("__name__", "") if caller else ""
    if 0 < seconds < math.inf and not module.startswith(_WAITS_FOR_REAL):
        backing_off = _takes_backoff()
        if skipper := _covering():
            skipper.advance_to(skipper.skipped_ns + _ns(seconds))
        if skipper or backing_off:
            seconds = 0
    real_sleep(seconds)


async def _async_sleep(delay: float, result: Any = None) -> Any:
    if not 0 < delay < math.inf:
        return await real_async_sleep(delay, result)
    backing_off, end = _takes_backoff(), _real_monotonic() + delay
    while not (skipper := _covering()):
        if backing_off or delay <= _AWAITED_POLL_SECONDS or not _in_force():
            return await real_async_sleep(0 if backing_off else delay, result)
        await real_async_sleep(_AWAITED_POLL_SECONDS)  # a background task may yet be awaited
        delay = max(end - _real_monotonic(), 0)
    await skipper.sleep(delay)
    return result


def _ahead(clock: Callable[[], float]) -> Callable[[], float]:
    return lambda: clock() + skipped_ns() / 1e9


def _ahead_ns(clock: Callable[[], int]) -> Callable[[], int]:
    return lambda: clock() + skipped_ns()


_SLEEPS: list[tuple[str, object, object]] = [
    ("sleep", real_sleep, _sleep),
    ("sleep", real_async_sleep, _async_sleep),
]


def _clocks() -> list[tuple[str, object, object]]:
    """As they are now: at import, they may have been freezegun's."""
    return [
        (name + unit, getattr(time, name + unit), ahead(getattr(time, name + unit)))
        for name in ("monotonic", "perf_counter")
        for unit, ahead in (("", _ahead), ("_ns", _ahead_ns))
    ]


def _swap(modules: list[object], swaps: list[Any], *, back: bool = False) -> None:
    for module in modules:
        # Plain attribute access would make a lazy module import itself.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
        for name, real, fake in swaps:
            if names.get(name) is (fake if back else real):
                names[name] = real if back else fake


def _sleep_homes() -> list[object]:
    return [time, asyncio, sys.modules.get("anyio._backends._asyncio")]


def _other_modules() -> list[object]:
    """Any of them may have run `from time import sleep`. pytest's durations stay true."""
    spared = [*_sleep_homes(), sys.modules.get("_pytest.timing")]
    return [module for module in list(sys.modules.values()) if module not in spared]


def _patch_sleeps(undo: ExitStack) -> None:
    """cloudpickle sends a script's globals with its functions, and fails on a `sleep` that `time` lacks."""
    _swap([*_sleep_homes(), script := sys.modules.get("__main__")], _SLEEPS)
    undo.callback(lambda: _swap([*_sleep_homes(), script], _SLEEPS, back=True))


def _patch_clocks(undo: ExitStack) -> None:
    # The event loop stays on real time, so its timers neither fire early nor see time run backwards.
    undo.callback(setattr, asyncio.BaseEventLoop, "time", asyncio.BaseEventLoop.time)
    asyncio.BaseEventLoop.time = lambda self: _real_monotonic()  # type: ignore[method-assign]
    clocks = _clocks()
    _swap([time], clocks)
    undo.callback(_swap, [time], clocks, back=True)
    _swap(_other_modules(), _SLEEPS + clocks)
    undo.callback(lambda: _swap(_other_modules(), _SLEEPS + clocks, back=True))


_sleeps_patched = SharedPatch(_patch_sleeps)
_clocks_patched = SharedPatch(_patch_clocks)


@contextmanager
def skipping(on_skip: Callable[[int], None]) -> Iterator[None]:
    """Skips the sleeps of this thread or task, and tells `on_skip` each step in nanoseconds."""
    with _sleeps_patched, _clocks_patched:
        skipper = _Skipper(on_skip)
        _entered.set((*[outer for outer in _entered.get() if outer in _skippers], skipper))
        _skippers.append(skipper)
        try:
            yield
        finally:
            _skippers.remove(skipper)


@contextmanager
def skip_backoff() -> Iterator[None]:
    """While this is open, `expect_backoff` takes effect."""
    with _sleeps_patched:
        try:
            yield
        finally:
            cancel_backoff()


def expect_backoff() -> None:
    """The next sleep of this thread or task returns at once."""
    _backing_off.set(_caller())


def cancel_backoff() -> None:
    if _backing_off.get() is not None:
        _backing_off.set(None)
