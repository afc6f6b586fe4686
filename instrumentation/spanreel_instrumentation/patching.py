"""Wrappers that are in place only while someone needs them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

import wrapt
from wrapt.importer import ImportHookFinder  # type: ignore[import-untyped]

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.locks import fork_safe_lock

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
_INHERITED = object()
_LEFT_ALONE = "_guarded_getaddrinfo"
"""pytest-socket's. It refuses every call, and under a wrapper it would stay for all later tests."""


class Patches:
    """Reference-counted. A library that is imported later is wrapped then, and never imported for it."""

    def __init__(self) -> None:
        self._wanted: dict[str, list[tuple[str, Wrapper, bool]]] = {}
        self._applied: dict[tuple[Any, str], tuple[Any, Any]] = {}
        self._awaited: set[str] = set()
        self._users: Any = []
        """One item for each. As a list it can tell wrapt, without a call, whether the wrappers are on."""
        self._lock = fork_safe_lock()

    def wrap(self, module: str, *names: str, optional: bool = False) -> Callable[[Wrapper], Wrapper]:
        """Unless the names are `optional`, a version of the library that lacks one is an error."""

        def declare(wrapper: Wrapper) -> Wrapper:
            self._wanted.setdefault(module, []).extend((name, wrapper, optional) for name in names)
            return wrapper

        return declare

    def acquire(self) -> None:
        with self._lock:
            self._users.append(None)
            try:
                for name in self._wanted:
                    if module := sys.modules.get(name):
                        self._apply(name, module)
                    elif name not in self._awaited:
                        self._awaited.add(name)
                        wrapt.register_post_import_hook(partial(self._imported, name), name)
                # wrapt adds its finder once, and pytester or a mock may have put back a list without it.
                if self._awaited and ImportHookFinder not in map(type, sys.meta_path):
                    sys.meta_path.insert(0, ImportHookFinder())
            except BaseException:
                self.release()
                raise

    def release(self) -> None:
        with self._lock:
            self._users.pop()
            if self._users:
                return
            for (owner, attribute), (original, ours) in list(self._applied.items()):
                # One that another tool has wrapped since stays, and passes every call through.
                if _is(vars(owner).get(attribute), ours):
                    del self._applied[owner, attribute]
                    if original is _INHERITED:
                        delattr(owner, attribute)
                    else:
                        setattr(owner, attribute, original)

    @contextmanager
    def applied(self) -> Iterator[None]:
        self.acquire()
        try:
            yield
        finally:
            self.release()

    def _imported(self, name: str, module: ModuleType) -> None:
        self._awaited.discard(name)  # a hook fires once, and a test may unload the module again
        self._apply(name, module)

    def _apply(self, module_name: str, module: ModuleType) -> None:
        with self._lock:
            for name, wrapper, optional in self._wanted[module_name] if self._users else ():
                class_name, _, attribute = name.rpartition(".")
                given = getattr(module, class_name, None) if class_name else module
                owners = _behind(given, module_name, class_name) if class_name else [given]
                if owners == [given] and not (optional or hasattr(given, attribute)):
                    version = getattr(module, "__version__", "")
                    raise SpanreelError(
                        f"Spanreel can't hook into {module_name} {version}: it has no {name}."
                    )
                for owner in owners:
                    if hasattr(owner, attribute):
                        self._put(owner, attribute, wrapper)

    def _put(self, owner: Any, attribute: str, wrapper: Wrapper) -> None:
        current = vars(owner).get(attribute, _INHERITED)
        is_there = (applied := self._applied.get((owner, attribute))) and _wraps(current, applied[1])
        if not (is_there or getattr(current, "__name__", None) == _LEFT_ALONE):
            ours = wrapt.FunctionWrapper(getattr(owner, attribute), wrapper, self._users)
            self._applied[owner, attribute] = current, ours
            setattr(owner, attribute, ours)


def _behind(given: Any, module_name: str, name: str) -> list[Any]:
    """A test may have put a mock in a class's place, or gevent its own. Clients still use the real one."""
    package = module_name.partition(".")[0]
    if given is None or _is_class_of(package, given):
        return [given]
    real = _classes_named(package, name, id(sys.modules.get(module_name)))
    return [*real, given] if isinstance(given, type) and not issubclass(given, real) else [*real]


@cache
def _classes_named(package: str, name: str, module_id: int) -> tuple[type, ...]:
    """`module_id` is for the cache: a module that is imported anew has new classes."""
    known = level = {id(object): object}
    while level := {id(each): each for kind in level.values() for each in type.__subclasses__(kind)}:
        known = known | level
    return tuple(kind for kind in known.values() if kind.__name__ == name and _is_class_of(package, kind))


def _is_class_of(package: str, kind: object) -> bool:
    return isinstance(kind, type) and str(kind.__module__).partition(".")[0] == package


def _is(found: Any, ours: Any) -> bool:
    """A tool that puts back what `getattr` gave it leaves a bound copy of the wrapper."""
    return found is ours or (isinstance(found, wrapt.BoundFunctionWrapper) and found._self_parent is ours)


def _wraps(outer: Any, inner: Any) -> bool:
    while outer is not None and not _is(outer, inner):
        outer = getattr(outer, "__wrapped__", None)
    return outer is not None
