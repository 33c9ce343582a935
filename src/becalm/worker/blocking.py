"""Async functions and methods that block when they are called, and have an `.aio` form, as Fleet's methods do."""

import asyncio
from collections.abc import Callable, Coroutine
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from becalm.model.errors import UsageError

P = ParamSpec("P")
R = TypeVar("R")


class Blocking(Generic[P, R]):
    def __init__(self, aio: Callable[P, Coroutine[Any, Any, R]], name: str) -> None:
        """`name` is what users type to call it."""
        self.aio = self.__wrapped__ = aio
        self._name, self.__doc__ = name, aio.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        __tracebackhide__ = True
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise UsageError(f"{self._name}() cannot be used in a running event loop. Use: await {self._name}.aio(...)")
        return asyncio.run(self.aio(*args, **kwargs))


class blocking_method(Generic[P, R]):
    def __init__(self, fn: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        self.fn, self.__doc__ = fn, fn.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Blocking[P, R]: ...
    def __get__(self, instance: object, owner: type) -> Self | Blocking[P, R]:
        if instance is None:
            return self
        return Blocking(MethodType(self.fn, instance), f"{owner.__name__.lower()}.{self.fn.__name__}")
