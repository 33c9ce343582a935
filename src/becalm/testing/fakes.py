"""Swaps calls' functions for fakes, and notes what each effect did."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from becalm.model.errors import NotHappened
from becalm.runtime.policies import is_among
from becalm.runtime.state.execution import Call, enclosing_call, outside
from becalm.runtime.state.specs import CallSpec, is_async


@dataclass(frozen=True)
class Fake:
    body: Callable[..., Any]
    reconcile: Callable[..., Any] | None


@dataclass(frozen=True)
class Effect:
    """An effect that happened. Two with the same name are equal."""

    name: str

    def __repr__(self) -> str:
        return f"the effect {self.name}"


class Substitutes:
    """Gives a worker a stand-in for each call's function, which runs any fake and notes what effects did."""

    def __init__(self, fakes: Mapping[str, Fake]) -> None:
        self._fakes = fakes
        self.effects: list[Effect] = []
        self.returned: dict[str, object] = {}
        """By idempotency key."""
        self.unknown: set[str] = set()
        """The keys of effects that raised an error which proves nothing."""
        self.running: set[Call] = set()

    def substitute(self, spec: CallSpec) -> CallSpec:
        if spec.builtin is not None:
            return spec
        fake = self._fakes.get(spec.name)
        body = spec.fn if fake is None else fake.body
        watched = self._on_loop(body) if spec.is_async or is_async(body) else self._in_thread(body)
        reconcile = spec.reconcile
        if fake is not None and reconcile is not None:  # The real one would ask the real upstream.
            reconcile = fake.reconcile or self._look_up
        return replace(spec, fn=functools.update_wrapper(watched, spec.fn, updated=()), reconcile=reconcile)

    async def before(self, call: Call) -> None:
        self.running.add(call)

    async def after(self, call: Call, how: str) -> None:
        self.running.discard(call)

    def _on_loop(self, body: Callable[..., Any]) -> Callable[..., Any]:
        async def watched(*args: object, **kwargs: object) -> object:
            call, how = enclosing_call("A fake"), "raised"
            await self.before(call)
            try:
                with self._noting_errors(call):
                    value = body(*args, **kwargs)
                    value = await value if inspect.isawaitable(value) else value
                how = self._note(call, value)
            except asyncio.CancelledError:
                how = "cancelled"
                raise
            finally:
                await self.after(call, how)
            return value

        return watched

    def _in_thread(self, body: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: object, **kwargs: object) -> object:
            call, how = enclosing_call("A fake"), "raised"
            _wait_for(self.before(call), call)
            try:
                with self._noting_errors(call):
                    value = body(*args, **kwargs)
                if inspect.iscoroutine(value):  # A plain wrapper around an async function: the work is yet to come.
                    how = "deferred"
                    return self._on_loop(lambda: value)()
                how = self._note(call, value)
            finally:
                _wait_for(self.after(call, how), call)
            return value

        return watched

    @contextmanager
    def _noting_errors(self, call: Call) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if call.spec.kind == "effect" and not is_among(error, (NotHappened, *call.spec.not_happened)):
                self.unknown.add(call.key)
            raise

    def _note(self, call: Call, value: object) -> str:
        if call.spec.kind == "effect":
            if call.spec.idempotent_s is None or call.key not in self.returned:
                self.effects.append(Effect(call.spec.name))
            self.returned[call.key] = value
        return "returned"

    async def _look_up(self, key: str) -> object:
        if key in self.returned:
            return self.returned[key]
        if key in self.unknown:
            raise LookupError("The fake raised, so only the test knows whether it happened. Give fake() a reconcile=.")
        raise NotHappened


def _wait_for(work: Coroutine[Any, Any, None], call: Call) -> None:
    outside().run(asyncio.run_coroutine_threadsafe, work, call.ex.loop).result()
