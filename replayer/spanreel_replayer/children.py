"""Carries a session into tasks, threads, pools, forks and spawned processes."""

import asyncio
import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

from spanreel_instrumentation.errors import BudgetExceeded, Halt, ReplayMismatch, SpanreelError
from spanreel_instrumentation.patching import Patches
from spanreel_instrumentation.seams.driver import sending
from spanreel_instrumentation.tracing import current_scope
from spanreel_replayer import registry
from spanreel_replayer.director import Director
from spanreel_replayer.late_secrets import without_late_secrets
from spanreel_replayer.session_clock import session_clock
from spanreel_replayer.tickets import redeem, share, ticket_for

children = Patches()

_POOL_METHODS = ("Pool.apply_async", "Pool._map_async", "Pool.imap", "Pool.imap_unordered")
_for_life = ExitStack()


def inherit(ticket: str) -> None:
    """Joins this process to a session for the rest of its life."""
    director, scope, frozen_at = redeem(ticket)
    if not director.is_open:
        _for_life.callback(_scrub_late_secrets, director)
        _for_life.enter_context(director.directing())
        _for_life.enter_context(session_clock(director.brief.options, frozen_at))
        director.root = scope
        registry.inherited.append(director)
        atexit.register(_for_life.close)


def _scrub_late_secrets(director: Director) -> None:
    """Here, as only this process has seen its headers."""
    if director.keeps_tools and (redactor := director.settings.redactor).in_headers:
        director.journal.amend(partial(without_late_secrets, of_the_run=redactor))


@contextmanager
def _joined(ticket: str) -> Iterator[None]:
    import_module(ReplayMismatch.__module__)  # or cloudpickle would send the parent a copy of the class
    director, scope, frozen_at = redeem(ticket)
    with ExitStack() as stack:
        if not director.is_open:
            stack.enter_context(director.directing())
            stack.enter_context(session_clock(director.brief.options, frozen_at))
        with scope:
            yield


class _Inheritance:
    """Unpickling this joins the session."""

    def __init__(self, ticket: str) -> None:
        self._ticket = ticket

    def __reduce__(self) -> tuple[Any, ...]:
        return inherit, (self._ticket,)


class _PoolMismatch(ReplayMismatch, Exception):
    """multiprocessing's workers catch only `Exception`, and a pool waits for ever on one that died."""


class _PoolBudgetExceeded(BudgetExceeded, Exception):
    pass


class _Task:
    """A pool's task, which runs in the session that submitted it, whenever the pool was made."""

    def __init__(self, function: Callable[..., Any], in_process: bool, catches_all: bool) -> None:
        self._function, self._catches_all = function, catches_all
        session = None if in_process else _only_session()
        self._ticket = ticket_for(session) if session else None
        self._place = (current_scope.get(), sending.get()) if in_process else (None, None)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with ExitStack() as stack:
            stack.callback(current_scope.reset, current_scope.set(self._place[0]))
            stack.callback(sending.reset, sending.set(self._place[1]))
            if self._ticket:
                stack.enter_context(_joined(self._ticket))
            try:
                return self._function(*args, **kwargs)
            except Halt as halt:
                if self._catches_all or isinstance(halt, Exception):
                    raise
                raise (_PoolMismatch if isinstance(halt, ReplayMismatch) else _PoolBudgetExceeded)(
                    *halt.args
                ) from None


def _only_session() -> Director | None:
    with suppress(SpanreelError):
        return registry.current_session()
    return None


def _is_a(pool: object, name: str) -> bool:
    """By name, as the class may be in another package, or only in a newer Python."""
    return any(kind.__name__ == name for kind in type(pool).__mro__)


def _as_new_caller(function: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    if (session := _only_session()) is None:
        return function
    return partial(session.callers.run_as, session.callers.start(function, *args), function)


@children.wrap("concurrent.futures.thread", "ThreadPoolExecutor.submit")
def _submit_to_thread(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    if _is_a(pool, "InterpreterPoolExecutor"):
        return wrapped(*args, **kwargs)  # another interpreter can't load Spanreel
    return wrapped(_Task(_as_new_caller(*args), in_process=True, catches_all=True), *args[1:], **kwargs)


@children.wrap("anyio._backends._asyncio", "AsyncIOBackend.run_sync_in_worker_thread", optional=True)
def _submit_to_anyio(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return wrapped(_as_new_caller(args[0], *args[1]), *args[1:], **kwargs)


@children.wrap("threading", "Thread.start")
def _start_thread(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    if session := _only_session():
        session.callers.known[thread] = session.callers.start(type(thread), getattr(thread, "_target", None))
    return wrapped(*args, **kwargs)


@children.wrap("asyncio.base_events", "BaseEventLoop.create_task")
@children.wrap("uvloop", "Loop.create_task")
def _create_task(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """A loop's main task stays the caller that its thread is."""
    task = wrapped(*args, **kwargs)
    if asyncio._get_running_loop() and (session := _only_session()):
        session.callers.known[task] = session.callers.start(*args)
    return task


@children.wrap("concurrent.futures.process", "ProcessPoolExecutor.submit")
@children.wrap("joblib.externals.loky.process_executor", "ProcessPoolExecutor.submit")
@children.wrap("loky.process_executor", "ProcessPoolExecutor.submit")
def _submit_to_process(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return wrapped(_Task(args[0], in_process=False, catches_all=True), *args[1:], **kwargs)


@children.wrap("multiprocessing.pool", *_POOL_METHODS)
@children.wrap("multiprocess.pool", *_POOL_METHODS)
def _submit_to_pool(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    in_process = _is_a(pool, "ThreadPool")
    task = _Task(args[0] if args else kwargs.pop("func"), in_process, catches_all=False)
    return wrapped(task, *args[1:], **kwargs)


@children.wrap("multiprocessing.spawn", "get_preparation_data")
@children.wrap("multiprocess.spawn", "get_preparation_data")
@children.wrap("billiard.spawn", "get_preparation_data")
def _prepare_spawn(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """This is unpickled before the child imports anything of the application's."""
    session = _only_session()
    return wrapped(*args, **kwargs) | ({"spanreel": _Inheritance(ticket_for(session))} if session else {})


@children.wrap("os", "fork", optional=True)
def _fork(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Ahead of every fork hook. A child could not finish an import that another thread had begun."""
    import_module("filelock")
    _before_fork()
    return wrapped(*args, **kwargs)


def _before_fork() -> None:
    for director in registry.opened[:]:
        share(director)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
