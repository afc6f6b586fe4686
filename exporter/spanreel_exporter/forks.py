"""Has `fork()` wait for work that would leave a lock held in the child, with no thread to release it."""

import glob  # noqa: F401  (from Python 3.15, pathlib would import it amid a write)

from spanreel_instrumentation.locks import fork_safe_lock

no_fork = fork_safe_lock()
"""Held while DuckDB is imported, and while the process's own instance is in use."""
