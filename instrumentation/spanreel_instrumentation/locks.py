"""A lock for work that other threads may be doing while the application forks."""

import os
import threading


def fork_safe_lock() -> "threading.RLock":
    """`fork()` waits for it, or the child would have no thread to release it. Make one only at import."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        reset = lock._at_fork_reinit  # type: ignore[attr-defined]
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=reset)
    return lock
