"""Tells a session's tasks and threads apart, in a way that holds from run to run.

Equal requests that are sent together reach the wire in any order. Their callers were started in a fixed one.
"""

import asyncio
import threading
import types
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from spanreel_instrumentation.seams.driver import sending
from spanreel_instrumentation.tracing import OpenSpan, current_scope

# Asking any other object for its name could run the application's code.
_NAMED = (partial, types.FunctionType, types.BuiltinFunctionType, types.CoroutineType, type)


@dataclass(slots=True)
class Caller:
    id: int | None = None
    """Made of its starter's id, what it runs, and how many such came before. None for the session's own."""
    started_in: OpenSpan | None = None
    started: "dict[str, count[int]]" = field(default_factory=dict)

    def start(self, work: str) -> "Caller":
        number = next(self.started.setdefault(work, count()))
        own_id = zlib.crc32(f"{self.id} {work} {number}".encode(errors="replace"))
        return Caller(own_id, current_scope.get() or self.started_in)


class Callers:
    def __init__(self) -> None:
        self._first = Caller()
        self.known: WeakKeyDictionary[Any, Caller] = WeakKeyDictionary()
        """By task or thread."""

    def current(self) -> Caller:
        if not self.known:
            return self._first
        task = asyncio.current_task(loop) if (loop := asyncio._get_running_loop()) else None
        return (task and self.known.get(task)) or self.known.get(threading.current_thread(), self._first)

    def starting_scope(self) -> OpenSpan | None:
        """For a thread, which gets no context. Only an open one counts, as a worker later serves others."""
        scopes = scope.scopes() if (scope := self.current().started_in) else ()
        return next((each for each in scopes if not each.ended), None)

    def start(self, *work: object) -> Caller:
        """What a tool or a connection starts is counted apart, as replay won't start it."""
        scope = current_scope.get()
        is_skipped = bool(sending.get() or (scope and scope.is_in_tool))
        return self.current().start(f"{is_skipped} {_name_of(*work)}")

    def run_as(self, caller: Caller, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """For a pool's thread, which has one caller after another."""
        __tracebackhide__ = True
        self.known[thread := threading.current_thread()] = caller
        try:
            return function(*args, **kwargs)
        finally:
            self.known.pop(thread, None)


def _name_of(*work: object) -> str:
    """A wrapper's own name says little, so the functions that it is given count too."""
    functions: list[Any] = [each.__func__ if type(each) is types.MethodType else each for each in work]
    return " ".join(
        _name_of(each.func, *each.args) if type(each) is partial else each.__qualname__
        for each in functions
        if type(each) in _NAMED
    )
