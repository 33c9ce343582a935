"""What every operator action is given, and how an action becomes a method with an `.aio` form."""

import functools
import inspect
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from becalm.model.actor import Actor, declared_actor
from becalm.model.names import check_text
from becalm.store.connection import Tx
from becalm.store.database import Store

P = ParamSpec("P")
R = TypeVar("R")


class Operator:
    def __init__(self, url: str | os.PathLike[str] | None = None, *, actor: str | None = None) -> None:
        self._store = Store(url)
        self._actor: Actor = declared_actor(actor)
        self._doubts_shown: set[str | None] = set()
        """The versions of the doubts that a stress test has just put before its stand-in for a person."""

    def _changing(self, dry_run: bool) -> AbstractContextManager[Tx]:
        """A dry run only reads, so it takes no lock and cannot change anything."""
        return self._store.read() if dry_run else self._store.write()


class Method(Generic[P, R]):
    def __init__(self, action: Callable[Concatenate[Operator, P], R], operator: Operator) -> None:
        self._call: Callable[P, R] = functools.partial(action, operator)
        self.__name__, self.__doc__ = action.__name__, action.__doc__

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._call)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(*args, **kwargs)

    async def aio(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """The same, without blocking the event loop."""
        import asyncio  # A command never needs it, and it is slow to load.

        return await asyncio.to_thread(self._call, *args, **kwargs)


class action(Generic[P, R]):
    def __init__(self, fn: Callable[Concatenate[Operator, P], R]) -> None:
        self.fn = fn
        self.__doc__ = fn.__doc__

    @overload
    def __get__(self, operator: None, owner: type) -> Self: ...
    @overload
    def __get__(self, operator: Operator, owner: type) -> Method[P, R]: ...
    def __get__(self, operator: Operator | None, owner: type) -> Self | Method[P, R]:
        return self if operator is None else Method(self.fn, operator)


def optional_reason(reason: str | None) -> str | None:
    return None if reason is None else check_text(reason, "reason")
