"""How an operator action is declared, and how a call of it reaches the store."""

import inspect
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from becalm.model.actor import Actor, Role
from becalm.model.names import check_text
from becalm.model.scope import Scope
from becalm.store.connection import Tx
from becalm.store.database import Store

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Attempt:
    """One attempt at a call by a client, which sends it again if the answer is lost."""

    once: Callable[[Callable[[], Any], Any], Any]
    """Makes a change whose result has this type, unless another attempt has. Returns the result either way."""
    earlier_s: float
    """How long ago the first attempt began."""


@dataclass
class Operator:
    """A store, and who acts on it."""

    store: Store
    actor: Actor
    doubts_shown: set[str | None] = field(default_factory=set)
    """The versions of the doubts that a stress test has just put before its stand-in for a person."""
    attempt: Attempt | None = None

    def once(self, change: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Make a change, or return what it came to before. An action that waits calls this for the part that writes."""
        if self.attempt is None:
            return change(*args, **kwargs)
        returns = inspect.signature(change).return_annotation
        result: R = self.attempt.once(partial(change, *args, **kwargs), returns)
        return result

    def began(self) -> float:
        """When the call began, by this process's monotonic clock."""
        return time.monotonic() - (self.attempt.earlier_s if self.attempt else 0.0)

    def changing(self, dry_run: bool) -> AbstractContextManager[Tx]:
        """A transaction for a change. A dry run only reads, so it takes no lock and cannot change anything."""
        return self.store.read() if dry_run else self.store.write()


@dataclass
class Action(Generic[P, R]):
    """One thing that an operator can do. It becomes a method of `Fleet`, a route of the API, and their reference.

    The function's signature gives the parameters and the result, and its docstring the description. It takes a scope
    as `*ids` and `**where`, a reason as `reason`, a dry run as `dry_run`, and an expected version as `if_version`.
    """

    fn: Callable[Concatenate[Operator, P], R]
    route: str | None = None
    """Its HTTP method and path. A run's id can hold any character, so a POST takes that in its body."""
    role: Role = "operator"
    """The least that a token needs."""
    _: KW_ONLY
    standing: bool = False
    """Its scope lasts, as a hold's does, so it takes `uses` in place of `status` and `since`."""
    cursor: tuple[str, str] | None = None
    """If it lists a page at a time: the parameter that says where to go on, and the item's field to give it."""
    download: str | None = None
    """If the API answers with a file: its name, in which parameters stand in braces."""
    why_no_route: str | None = None

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @property
    def changes(self) -> bool:
        return self.role != "viewer" and not str(self.route).startswith("GET")

    @property
    def waits(self) -> bool:
        return "progress" in self.signature.parameters

    @cached_property
    def signature(self) -> inspect.Signature:
        """As callers see it, without the operator."""
        return inspect.signature(partial(self.fn, None))  # type: ignore[arg-type]

    @overload
    def __get__(self, fleet: None, owner: type) -> Self: ...
    @overload
    def __get__(self, fleet: object, owner: type) -> "Method[P, R]": ...
    def __get__(self, fleet: Any, owner: type) -> "Self | Method[P, R]":
        return self if fleet is None else Method(self, fleet._transport)


def reading(query: Callable[Concatenate[Tx, P], R]) -> Callable[Concatenate[Operator, P], R]:
    """The function of an action that is one query of the store."""

    @wraps(query)
    def read(op: Operator, /, *args: P.args, **kwargs: P.kwargs) -> R:
        with op.store.read() as tx:
            return query(tx, *args, **kwargs)

    return read


class Transport(Protocol):
    """Takes a call of an action to where the store is, and brings back its result or its error."""

    def call(self, action: Action[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...


@dataclass(frozen=True)
class LocalTransport:
    """Runs the action's function in this process."""

    operator: Operator
    confine: Callable[[Operator, Scope, Action[..., Any], Mapping[str, Any]], Store]
    """Refuses a call by a confined token, or gives the store that it is to use."""

    def call(self, action: Action[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        reason: Any = kwargs.get("reason")
        if reason is not None:
            check_text(reason, "reason")
        op = self.operator
        if op.actor.scope is not None:
            given = action.signature.bind(*args, **kwargs).arguments
            op = replace(op, store=self.confine(op, op.actor.scope, action, given))
        if action.changes and not action.waits:
            return op.once(action.fn, op, *args, **kwargs)
        return action.fn(op, *args, **kwargs)


class Method(Generic[P, R]):
    """An action of one `Fleet`, ready to be called."""

    def __init__(self, action: Action[P, R], transport: Transport) -> None:
        self._action, self._transport = action, transport
        self.__name__, self.__doc__ = action.name, action.fn.__doc__

    @property
    def __signature__(self) -> inspect.Signature:
        return self._action.signature

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._transport.call(self._action, *args, **kwargs)

    async def aio(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """The same, without blocking the event loop."""
        import asyncio  # A command never needs it, and it is slow to load.

        return await asyncio.to_thread(self, *args, **kwargs)
