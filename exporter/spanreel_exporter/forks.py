"""Has `fork()` wait for work that would leave a lock held in the child, with no thread to release it."""

import glob  # noqa: F401  (from Python 3.15, pathlib would import it amid a write)
import os
import threading

no_fork = threading.RLock()
"""Held while DuckDB is imported, and while the process's own instance is in use."""

if hasattr(os, "register_at_fork"):
    _reset = no_fork._at_fork_reinit  # type: ignore[attr-defined]
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_reset)
