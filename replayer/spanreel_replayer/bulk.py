"""Keeps the garbage collector out of bulk loads."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def in_bulk() -> Iterator[None]:
    """For making thousands of objects that all stay. Collecting meanwhile is slow, and frees nothing."""
    if was_enabled := gc.isenabled():  # or else another thread may be about to switch it back on
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
