"""`@spanreel.tool`: a span for each run of a function, and its recorded outcome in replay."""

import functools
import inspect
import time
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Set
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, TypeVar, get_type_hints, overload

import anyio

from spanreel_instrumentation import run_contexts
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.hooks import Keeper
from spanreel_instrumentation.loading import is_async, signature_of
from spanreel_instrumentation.mutation import Watch
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_instrumentation.waiting import wait_out

Function = TypeVar("Function", bound=Callable[..., Any])
RECEIVERS = frozenset({"self", "cls"})


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *, name: str | None = None, ignore: Collection[str] = (), replay: bool = True
) -> Callable[[Function], Function]: ...
def tool(
    function: Any = None, /, *, name: str | None = None, ignore: Collection[str] = (), replay: bool = True
) -> Any:
    """Records a function's arguments and outcome. In replay it gives that outcome and is not run.

    `ignore` names parameters that are neither stored nor matched, such as a database connection.
    With `replay=False` it runs in replay too. Its arguments must match, and its own calls are replayed.
    """
    if function is None or isinstance(function, str):
        return functools.partial(tool, name=function or name, ignore=ignore, replay=replay)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(name=name, ignore=ignore, replay=replay)(function.__func__))
    if not (callable(function) and inspect.isroutine(type(function).__call__)):
        raise SpanreelError(
            f"@spanreel.tool takes a function, and got an object of class {type(function).__name__}. "
            "Put it directly on the function, below the framework's decorator."
        )
    named = getattr(function, "func", function)  # a partial has no name of its own
    if not hasattr(named, "__name__"):  # nor has a callable object
        function, named = function.__call__, type(function)
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    return Tool(function, name or named.__name__, ignored, replay, matches_receiver=False).wrapper()


class Tool:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        ignored: Set[str] = frozenset(),
        is_replayed: bool = True,
        matches_receiver: bool = True,
    ) -> None:
        """The receiver is a method's `self` or `cls`. Unlike an `ignored` argument, it is always watched."""
        self.function, self.name, self.is_replayed = function, name, is_replayed
        self._ignored, self._matches_receiver = ignored, matches_receiver
        self.signature = signature_of(function)
        kinds = {each.kind for each in self.signature.parameters.values()}
        self._plain_names = [*self.signature.parameters] * (
            kinds == {inspect.Parameter.POSITIONAL_OR_KEYWORD}
        )
        self._first = next(iter(self.signature.parameters), "")
        self.is_generator = inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function)

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Those that have to match."""
        return {
            name: run_contexts.applications_part(value)
            for name, value in self.by_name(args, kwargs).items()
            if name not in self._ignored and (self._matches_receiver or not self._is_receiver(name, value))
        }

    def _is_receiver(self, name: str, value: Any) -> bool:
        """As `class` is a keyword, `cls` also names plain arguments."""
        if name != self._first or name not in RECEIVERS:
            return False
        owner = getattr(self.function, "__qualname__", "").rpartition(".")[0]
        return name == "self" or (isinstance(value, type) and bool(owner) and not owner.endswith("<locals>"))

    def watch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watch:
        objects: dict[str, Any] = {}
        for name, value in self.by_name(args, kwargs).items():
            objects |= {} if name in self._ignored else run_contexts.state_in(name, value)
        return Watch(objects)

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """So that their spelling at the call doesn't matter."""
        if (names := self._plain_names) and len(args) + len(kwargs) == len(names):
            with suppress(KeyError):  # `bind` takes a sixth of a replayed tool's time
                return dict(zip(names, (*args, *map(kwargs.__getitem__, names[len(args) :])), strict=True))
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError:
            if not hasattr(self.function, "__wrapped__"):
                raise
            return self._by_position(args) | kwargs
        bound.apply_defaults()
        named: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            is_rest = self.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named |= value if is_rest and named.keys().isdisjoint(value) else {name: value}
        return named

    def _by_position(self, args: tuple[Any, ...]) -> dict[str, Any]:
        """A decorator that adds or takes arguments still shows the signature of the function inside."""
        first = self._first if self._first in RECEIVERS else "(0)"
        return {f"({at})" if at else first: each for at, each in enumerate(args)}

    def keeper(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Keeper | None:
        """Who answers for this tool outside any session."""
        return None

    @functools.cached_property
    def namespace(self) -> Mapping[str, Any]:
        function, signature = inspect.unwrap(self.function), self.signature
        annotations = [
            signature.return_annotation,
            *(each.annotation for each in signature.parameters.values()),
        ]
        local = {kind.__name__: kind for kind in annotations if isinstance(kind, type)}
        with suppress(TypeError, ValueError):
            local |= inspect.getclosurevars(function).nonlocals
        return ChainMap(local, getattr(function, "__globals__", {}))

    @property
    def return_hint(self) -> Any:
        """Read alone, since a parameter's type may be imported only for type checkers."""
        alone = SimpleNamespace(__annotations__={"return": self.signature.return_annotation})
        with suppress(Exception):
            hint = get_type_hints(alone, dict(self.namespace))["return"]
            return Any if hint is self.signature.empty else hint
        return Any

    def wrapper(self) -> Callable[..., Any]:
        function = self.function

        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            run = ToolRun(self, args, kwargs)
            if run.delay_s:
                time.sleep(run.delay_s)
            if run.is_answered():
                wait_out(run.turn)
                return run.result()
            with run:
                value = function(*args, **kwargs)
            return run.finish(value)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            run = ToolRun(self, args, kwargs)
            if run.delay_s:
                await anyio.sleep(run.delay_s)
            if run.is_answered():
                return await run.awaited_result()
            with run:
                value = await function(*args, **kwargs)
            return run.finish(value)

        def generate(*args: Any, **kwargs: Any) -> Any:
            run = ToolRun(self, args, kwargs)
            if run.delay_s:
                time.sleep(run.delay_s)
            if run.is_answered():
                yield from run.items()
                wait_out(run.turn)
                return run.result()
            items, sent, thrown = function(*args, **kwargs), None, None
            try:
                while True:
                    with run:
                        item = items.send(sent) if thrown is None else items.throw(thrown)
                    try:
                        sent, thrown = (yield run.produce(item)), None
                    except Exception as error:
                        thrown = error
            except StopIteration as stop:
                return run.finish(stop.value)
            finally:
                with run:
                    items.close()
                run.abandon()

        async def generate_async(*args: Any, **kwargs: Any) -> Any:
            run = ToolRun(self, args, kwargs)
            if run.delay_s:
                await anyio.sleep(run.delay_s)
            if run.is_answered():
                for item in run.items():
                    yield item
                await run.awaited_result()
                return
            items, sent, thrown = function(*args, **kwargs), None, None
            try:
                while True:
                    with run:
                        item = await (items.asend(sent) if thrown is None else items.athrow(thrown))
                    try:
                        sent, thrown = (yield run.produce(item)), None
                    except Exception as error:
                        thrown = error
            except StopAsyncIteration:
                run.finish(None)
            finally:
                with run:
                    await items.aclose()
                run.abandon()

        kinds: Any = (
            (inspect.isasyncgenfunction, generate_async),
            (inspect.isgeneratorfunction, generate),
            (is_async, call_async),
        )
        wrapper = functools.wraps(function)(next((each for test, each in kinds if test(function)), call))
        with suppress(Exception):  # AutoGen would look names up in the wrapper's globals, which are ours
            wrapper.__annotations__ = inspect.get_annotations(function, eval_str=True)
        return wrapper
