"""Has `fork()` wait for work that would leave a lock held in the child, and notices one that ran no hook."""

import glob  # noqa: F401  (from Python 3.15, pathlib would import it amid a write)
import os

from spanreel_instrumentation.errors import logger
from spanreel_instrumentation.locks import fork_safe_lock

no_fork = fork_safe_lock()
"""Held while DuckDB is imported, and while the process's own instance is in use."""

_known_pids = {os.getpid()}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _known_pids.add(os.getpid()))


def warn_of_a_fork_without_hooks() -> None:
    if os.getpid() not in _known_pids:
        _known_pids.add(os.getpid())
        logger.warning(
            "This process was forked without Python's fork hooks, so the OpenTelemetry SDK gives the "
            "application's own spans the same ids in every worker, and their traces run together. "
            "Start uWSGI with --py-call-uwsgi-fork-hooks."
        )
