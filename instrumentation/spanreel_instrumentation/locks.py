"""For work that other threads may be doing while the application forks."""

import functools
import os
import sys
import threading
from contextlib import nullcontext
from typing import TYPE_CHECKING

__all__ = ["cached_property", "fork_safe_lock"]


def fork_safe_lock() -> "threading.RLock":
    """`fork()` waits for it, or the child would have no thread to release it. Make one only at import."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        reset = lock._at_fork_reinit  # type: ignore[attr-defined]
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=reset)
    return lock


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's holds one lock for all instances, which a forked child would find taken."""

        def __init__(self, func: object) -> None:
            super().__init__(func)
            self.lock = nullcontext()
