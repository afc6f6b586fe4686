"""For work that other threads may be doing while the application forks."""

import functools
import os
import sys
import threading
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING

__all__ = ["cached_property", "fork_safe_lock"]

_locks: "list[threading.RLock]" = []
_forking = threading.local()


def fork_safe_lock() -> "threading.RLock":
    """`fork()` waits for it, or the child would have no thread to release it. Make one only at import."""
    _locks.append(lock := threading.RLock())
    return lock


def _take_all() -> None:
    """It never waits for one while it holds another, as a thread may nest them in any order."""
    busy = None
    while True:
        with ExitStack() as held:
            held.enter_context(busy or nullcontext())
            for busy in _locks:
                if not busy.acquire(blocking=False):
                    break
                held.callback(busy.release)
            else:
                _forking.held = held.pop_all()
                return


def _reset_all() -> None:
    for lock in _locks:
        lock._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_take_all, after_in_parent=lambda: _forking.held.close(), after_in_child=_reset_all
    )


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's holds one lock for all instances, which a forked child would find taken."""

        def __init__(self, func: object) -> None:
            super().__init__(func)
            self.lock = nullcontext()
