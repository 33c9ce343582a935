"""An async method that blocks when it is called, and has an `.aio` form, as Fleet's methods do."""

import asyncio
from collections.abc import Callable, Coroutine
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from becalm.model.errors import UsageError

P = ParamSpec("P")
R = TypeVar("R")


class Method(Generic[P, R]):
    def __init__(self, aio: Callable[P, Coroutine[Any, Any, R]]) -> None:
        self.aio = self.__wrapped__ = aio
        self.__doc__ = aio.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        __tracebackhide__ = True
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            name = self.aio.__name__
            raise UsageError(f"{name}() cannot be used in a running event loop. Use: await harness.{name}.aio(...)")
        return asyncio.run(self.aio(*args, **kwargs))


class blocking(Generic[P, R]):
    def __init__(self, fn: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        self._fn, self.__doc__ = fn, fn.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Method[P, R]: ...
    def __get__(self, instance: object, owner: type) -> Self | Method[P, R]:
        return self if instance is None else Method(MethodType(self._fn, instance))
