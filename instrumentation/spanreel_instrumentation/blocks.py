"""The base of objects that work with `with`, with `async with`, and as a decorator."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self, TypeVar, cast

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.loading import is_async

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


class Block(ABC):
    @abstractmethod
    def __enter__(self) -> Self: ...

    @abstractmethod
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None: ...

    def _for_one_call(self) -> Self:
        """A decorated function may run many times at once."""
        return self

    def _checked(self, result: Result) -> Result:
        """Sees what a decorated function returns, which may be work that is left for after the block."""
        return result

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        if (
            inspect.isclass(function)
            or inspect.isgeneratorfunction(function)
            or inspect.isasyncgenfunction(function)
        ):
            raise SpanreelError(
                "This decorates plain and async functions. In a class or a generator, use `with`."
            )

        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self._for_one_call() as block:
                return block._checked(function(*args, **kwargs))

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self._for_one_call() as block:
                return block._checked(await function(*args, **kwargs))

        return cast(Function, functools.wraps(function)(call_async if is_async(function) else call))
