"""A wall clock that stands still, except when a skipped sleep moves it on."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo

from spanreel_instrumentation import timing
from spanreel_instrumentation.blocks import Block
from spanreel_instrumentation.errors import SpanreelError
from spanreel_replayer import sleeping
from spanreel_replayer.shared_patch import SharedPatch
from spanreel_replayer.sleeping import (
    cancel_backoff,
    expect_backoff,
    real_async_sleep,
    real_sleep,
    skip_backoff,
)

__all__ = [
    "cancel_backoff",
    "expect_backoff",
    "freeze_time",
    "frozen_at",
    "parse_time",
    "real_async_sleep",
    "real_sleep",
    "real_time",
    "skip_backoff",
    "skip_sleep",
]


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAMED_ZONE = re.compile(r"(.*\d) ?(?:(UTC|GMT|Z)|([A-Z]\w+/[\w/+-]+))", re.I)


@dataclass(eq=False, slots=True)
class _Freeze:
    owner: object
    now_ns: int
    undo: ExitStack


_freezes: list[_Freeze] = []
_entered: ContextVar[tuple[_Freeze, ...]] = ContextVar("spanreel_freezes", default=())
_sees_real_time = ContextVar("spanreel_sees_real_time", default=False)


def _visible() -> list[_Freeze]:
    """The innermost is last. A thread that entered none sees the process's, as a session's threads do."""
    return [freeze for freeze in _entered.get() if freeze in _freezes] or _freezes[:]


def _take_over_wall_clock(undo: ExitStack) -> None:
    """time-machine has one clock for the process. Answering for it lets each context have its own."""
    import time_machine

    from spanreel_replayer.signing import signing

    def now_ns() -> int:
        if _sees_real_time.get():
            return timing.now_ns()
        if freezes := _visible():
            return freezes[-1].now_ns
        return underlying_ns() + sleeping.skipped_ns()

    travelling = time_machine.escape_hatch.is_travelling()
    underlying_ns = time_machine.traveller_stack[-1].time_ns if travelling else timing.now_ns
    traveller = undo.enter_context(time_machine.travel(time.time()))
    traveller.time_ns = now_ns  # type: ignore[method-assign]
    undo.enter_context(signing.applied())


_wall_clock = SharedPatch(_take_over_wall_clock)


@contextmanager
def real_time() -> Iterator[None]:
    """This thread or task sees the true wall clock. Others stay frozen."""
    token = _sees_real_time.set(True)
    try:
        yield
    finally:
        _sees_real_time.reset(token)


def frozen_at() -> datetime | None:
    freezes = _visible()
    return _EPOCH + timedelta(microseconds=freezes[-1].now_ns // 1000) if freezes else None


def _advance(step_ns: int) -> None:
    freezes = _visible()
    for freeze in freezes if freezes and freezes[-1] in _entered.get() else freezes[-1:]:
        freeze.now_ns += step_ns


@contextmanager
def skip_sleep() -> Iterator[None]:
    """Sleeps in this thread or task, and in tasks that it awaits, return at once and advance the clocks."""
    with _wall_clock, sleeping.skipping(_advance):
        yield


def parse_time(when: str | date) -> datetime:
    """A time without a zone is local."""
    if isinstance(when, date):
        when = when.isoformat()
    with suppress(ValueError, KeyError, OSError, OverflowError):
        text = str(when).strip()
        if named := _NAMED_ZONE.fullmatch(text):
            moment = datetime.fromisoformat(named[1])
            return moment.replace(tzinfo=moment.tzinfo or (ZoneInfo(named[3]) if named[3] else UTC))
        return datetime.fromisoformat(text).astimezone()
    raise SpanreelError(
        f"freeze_time can't read {when!r}. Write it like '2026-11-07', '2026-11-07 10:00:00 UTC', "
        "'2026-11-07T10:00+01:00' or '2026-11-07 10:00 Europe/Paris'."
    )


class freeze_time(Block):
    """Stops the wall clock at `when`, or now. A context manager and a decorator, sync and async."""

    def __init__(self, when: str | date | None = None, *, skip_sleep: bool = True) -> None:
        self._when = None if when is None else parse_time(when)
        self._skip_sleep = skip_sleep

    def __enter__(self) -> Self:
        moment = self._when or datetime.now(UTC)
        with ExitStack() as undo:
            undo.enter_context(skip_sleep() if self._skip_sleep else _wall_clock)
            freeze = _Freeze(self, (moment - _EPOCH) // timedelta(microseconds=1) * 1000, undo.pop_all())
        _entered.set((*[outer for outer in _entered.get() if outer in _freezes], freeze))
        _freezes.append(freeze)
        return self

    def __exit__(self, *error: object) -> None:
        freeze = [each for each in (*_freezes, *_visible()) if each.owner is self][-1]
        _freezes.remove(freeze)
        freeze.undo.close()
