"""Ends the calls that are still open when tracing ends, such as the stream that a program crashed on."""

import atexit
import os
import sys
import weakref
from contextlib import suppress
from functools import cache
from threading import get_ident
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spanreel_instrumentation.call import Call

_calls: "dict[weakref.ref[Call], int]" = {}
"""And the thread that made each."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_calls.clear)


def end_at_exit(call: "Call") -> None:
    _register()
    _calls[weakref.ref(call, _forget)] = get_ident()


def _forget(call: "weakref.ref[Call]") -> None:
    _calls.pop(call, None)


@cache
def _register() -> None:
    """Not before the first call: exit hooks run in reverse, and this one must precede the provider's."""
    atexit.register(_end_all)


def _end_all() -> None:
    with suppress(KeyError):  # a daemon thread may add more meanwhile
        while True:
            if call := _calls.popitem()[0]():
                call.abandon()


def end_streams_of_this_thread() -> None:
    """Any other call may well be under way, and end by itself. So may that of another task."""
    if (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop():
        return
    for reference, thread in _calls.copy().items():
        if thread == get_ident() and (call := reference()) and call.response.status:
            call.abandon()
