"""`Database` and `AsyncDatabase`, apart from their libraries."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing
from dataclasses import replace
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload
from weakref import WeakKeyDictionary

from becalm.integrations._transactions import results
from becalm.integrations._transactions.attempts import Table
from becalm.integrations._transactions.links import Driver, done, finish
from becalm.integrations._transactions.results import Mark
from becalm.model.duration import MAX_SECONDS, Duration, seconds
from becalm.model.errors import BadInput, UsageError
from becalm.model.names import check_id
from becalm.model.signatures import annotations_of, signature_of
from becalm.runtime.adapters import (
    CallOptions,
    Execution,
    Recorded,
    effect_spec,
    enclosing_call,
    frame_for,
    is_async,
    recorded,
    threaded,
)
from becalm.store.database import Store
from becalm.store.restores import restores
from becalm.store.runs import settled

C = TypeVar("C")
P = ParamSpec("P")
R = TypeVar("R")

PRUNE_AT_ONCE = 500

_fleets: WeakKeyDictionary[object, str] = WeakKeyDictionary()
"""The fleet's id, by a worker's session."""


class Decorator(Protocol):
    """`effect`, once it has its options."""

    @overload
    def __call__(self, fn: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]], /) -> Recorded[P, R]: ...
    @overload
    def __call__(self, fn: Callable[Concatenate[Any, P], R], /) -> Recorded[P, R]: ...


class _Database(Generic[C]):
    _is_async: ClassVar[bool]

    def __init__(self, name: str, driver: Driver) -> None:
        self._table = Table(check_id(name, "database's name"), driver)

    @overload
    def effect(self, fn: Callable[Concatenate[C, P], Coroutine[Any, Any, R]], /) -> Recorded[P, R]: ...
    @overload
    def effect(self, fn: Callable[Concatenate[C, P], R], /) -> Recorded[P, R]: ...
    @overload
    def effect(self, /, **options: Unpack[CallOptions]) -> Decorator: ...
    def effect(self, fn: Any = None, /, **options: Unpack[CallOptions]) -> Any:
        """Mark a function as an effect whose writes to this database commit together with its result.

        Its first parameter is given the transaction, and callers pass the others. It happens once, and if it raises
        it has not happened. It may be run and rolled back several times, so it must change nothing else.
        """
        if fn is None:
            return functools.partial(self.effect, **options)
        if unknown := options.keys() - CallOptions.__optional_keys__:
            known = ", ".join(sorted(CallOptions.__optional_keys__))
            raise TypeError(f"A transactional effect has no option {min(unknown)!r}. Its options are: {known}.")
        given: Any = {"uses": self._table.database, **options}
        declared = effect_spec(fn, given)
        if is_async(fn) != self._is_async:
            kind, needs = ("async", "an AsyncDatabase") if is_async(fn) else ("a plain def", "a Database")
            raise BadInput(f"{declared.name} is {kind}, so it needs {needs}.")
        attempt = self._attempt_of(fn, declared.timeout_s if self._is_async else None)
        safe: dict[str, Any] = {"idempotent_s": MAX_SECONDS, "not_happened": (Exception,), "conclusive": True}
        call = recorded(replace(declared, fn=attempt, timeout_s=None, **safe))
        call.fn = fn
        return call

    def _attempt_of(self, fn: Callable[..., Any], timeout_s: float | None) -> Callable[..., Any]:
        """The function as the runtime sees it, which lacks the parameter for the transaction."""
        signature = signature_of(fn)
        parameters = list(signature.parameters.values())
        place = int(bool(parameters) and parameters[0].name in ("self", "cls"))
        if len(parameters) <= place or parameters[place].kind > parameters[place].POSITIONAL_OR_KEYWORD:
            raise BadInput("A transactional effect's first parameter is given its session or connection. Add one.")
        lent = parameters.pop(place).name

        @functools.wraps(fn)
        async def attempt(*args: object, **kwargs: object) -> Any:
            return await self._attempt(lambda it: fn(*args[:place], it, *args[place:], **kwargs), timeout_s)

        vars(attempt)["__signature__"] = signature.replace(parameters=parameters)
        attempt.__annotations__ = {name: kind for name, kind in annotations_of(fn).items() if name != lent}
        return attempt

    async def _attempt(self, body: Callable[[Any], Any], timeout_s: float | None) -> Any:
        frame, call = frame_for("A transactional effect"), enclosing_call("A transactional effect")
        if outer := next((each for each in call.frame.enclosing() if each.spec.conclusive), None):
            raise UsageError(
                f"{call.spec.name} would commit apart from {outer.spec.name}, which it is inside. "
                f"To share the transaction, pass it on: {call.spec.name}.fn(session, ...)."
            )
        ex, attempts = call.ex, call.record.intents if call.record else 0
        mark = Mark(call.key, await _fleet_of(ex), ex.run.id, attempts, ex.session.now())
        work = functools.partial(self._table.attempt, call, mark, body, timeout_s)
        return await (work() if self._is_async else threaded(frame, call.spec.name, lambda: finish(work())))

    async def _prune(
        self, older_than: Duration, url: str | os.PathLike[str] | None, block: Callable[..., Awaitable[Any]]
    ) -> int:
        age_s, driver, deleted, last = seconds(older_than, "older_than"), self._table.driver, 0, ""
        with closing(Store(url)) as store:

            def read(query: Callable[..., Any]) -> Any:
                with store.read() as tx:
                    return query(tx)

            fleet, before = await block(read, lambda tx: (restores.standing(tx).fleet, tx.now - age_s))
            table = await self._table.name()
            while True:
                async with driver.transaction() as link:
                    rows = await results.older(link, table, fleet, before, last, PRUNE_AT_ONCE)
                if not rows:
                    return deleted
                free = await block(read, functools.partial(settled.among, ids=list(set(rows.values()))))
                async with driver.transaction() as link:
                    deleted += await results.delete(link, table, [key for key in rows if rows[key] in free], before)
                last = list(rows)[-1]


class BlockingDatabase(_Database[C]):
    _is_async = False

    def prune(self, *, older_than: Duration, url: str | os.PathLike[str] | None = None) -> int:
        """Delete the old rows of `becalm_effects` that the store at `url` no longer needs, and count them."""
        return finish(self._prune(older_than, url, lambda fn, query: done(fn(query))))


class AwaitedDatabase(_Database[C]):
    _is_async = True

    async def prune(self, *, older_than: Duration, url: str | os.PathLike[str] | None = None) -> int:
        """Delete the old rows of `becalm_effects` that the store at `url` no longer needs, and count them."""
        return await self._prune(older_than, url, asyncio.to_thread)


async def _fleet_of(ex: Execution) -> str:
    """Several fleets may share a database, and each may prune only its own rows."""
    if ex.session not in _fleets:
        standing = await ex.session.transact(lambda batch: restores.standing(batch.tx), exclusive=False)
        _fleets[ex.session] = standing.fleet
    return _fleets[ex.session]
