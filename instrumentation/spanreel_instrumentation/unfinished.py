"""Ends the calls that are still open when tracing ends, such as the stream that a program crashed on."""

import atexit
import os
import weakref
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spanreel_instrumentation.call import Call

_calls: "set[weakref.ref[Call]]" = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_calls.clear)


def end_at_exit(call: "Call") -> None:
    _register()
    _calls.add(weakref.ref(call, _calls.discard))  # a WeakSet would do this in Python, for every call


@cache
def _register() -> None:
    """Not before the first call: exit hooks run in reverse, and this one must precede the provider's."""
    atexit.register(end_all)


def end_all() -> None:
    with suppress(KeyError):  # a daemon thread may add more meanwhile
        while True:
            if call := _calls.pop()():
                call.abandon()
