"""For plain `def` agents: becalm's calls, typed as returning their values, and the ways to and from async code.

Any call blocks where no event loop is running, so these steps and effects differ from those in `becalm` only in what
type checkers and frameworks see.
"""

from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from functools import partial, wraps
from types import TracebackType
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from becalm.model.duration import Duration
from becalm.runtime import children
from becalm.runtime.api import commands, decorators, waits, workspaces
from becalm.runtime.api.decorators import EffectOptions, Gated, StepOptions
from becalm.runtime.scheduler import branches, portals
from becalm.runtime.state.agents import Agent
from becalm.runtime.state.execution import frame_for

__all__ = [
    "Child",
    "ask",
    "call",
    "command",
    "effect",
    "enter",
    "in_thread",
    "iterate",
    "now",
    "receive",
    "sleep",
    "spawn",
    "step",
    "uuid",
    "workspace",
]

P = ParamSpec("P")
R = TypeVar("R")


class Decorator(Protocol):
    """`step` or `effect`, once it has its options."""

    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, R]], /) -> Gated[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> Gated[P, R]: ...


@overload
def step(fn: Callable[P, Coroutine[Any, Any, R]], /) -> Gated[P, R]: ...
@overload
def step(fn: Callable[P, R], /) -> Gated[P, R]: ...
@overload
def step(**options: Unpack[StepOptions]) -> Decorator: ...
def step(fn: Any = None, /, **options: Unpack[StepOptions]) -> Any:
    """As `becalm.step`, for code that does not await it."""
    if fn is None:
        return partial(step, **options)
    return decorators.recorded(decorators.step_spec(fn, options), looks_async=False)


@overload
def effect(fn: Callable[P, Coroutine[Any, Any, R]], /) -> Gated[P, R]: ...
@overload
def effect(fn: Callable[P, R], /) -> Gated[P, R]: ...
@overload
def effect(**options: Unpack[EffectOptions]) -> Decorator: ...
def effect(fn: Any = None, /, **options: Unpack[EffectOptions]) -> Any:
    """As `becalm.effect`, for code that does not await it."""
    if fn is None:
        return partial(effect, **options)
    return decorators.recorded(decorators.effect_spec(fn, options), looks_async=False)


def _blocking(fn: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, R]:
    @wraps(fn)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> R:
        return portals.call(f"becalm.sync.{fn.__name__}", partial(fn, *args, **kwargs))

    return blocking


command = _blocking(commands.command)
sleep = _blocking(waits.sleep)
now = _blocking(waits.now)
uuid = _blocking(waits.uuid)
receive = _blocking(waits.receive)
workspace = _blocking(workspaces.workspace)


@overload
def ask(question: str, *, by: str | None = None, timeout: Duration | None = None) -> str: ...
@overload
def ask(question: str, type: type[R], *, by: str | None = None, timeout: Duration | None = None) -> R: ...
@overload
def ask(question: str, type: object, *, by: str | None = None, timeout: Duration | None = None) -> Any: ...
def ask(question: str, type: object = str, *, by: str | None = None, timeout: Duration | None = None) -> Any:
    """As `becalm.ask`."""
    return _blocking(waits.ask)(question, type, by=by, timeout=timeout)


@dataclass(frozen=True)
class Child(Generic[R]):
    """As `becalm.Child`. Journals name it by this module, so it must not move."""

    id: str

    def result(self) -> R:
        """Block until the child ends."""
        return call(children.Child[R](self.id).result)


def spawn(
    agent: Agent[..., R] | str, *args: object, id: str | None = None, labels: Mapping[str, str] | None = None
) -> Child[R]:
    """As `becalm.spawn`."""
    return Child(_blocking(children.spawn)(agent, *args, id=id, labels=labels).id)


def call(fn: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Run an async function as part of this run, and block until it returns. It must not block in turn."""
    return portals.call(getattr(fn, "__qualname__", "becalm.sync.call"), partial(fn, *args, **kwargs))


def iterate(items: AsyncIterable[R]) -> Iterator[R]:
    """Yield the items of an async iterable, as `call` would get them. Closing this closes an async generator."""
    iterator = aiter(items)
    try:
        while True:
            try:
                item = call(iterator.__anext__)
            except StopAsyncIteration:
                return
            yield item
    except GeneratorExit:
        # The garbage collector may close this in any thread, and asyncio then closes the other in its own way.
        if portals.own() is not None and hasattr(iterator, "aclose"):
            call(iterator.aclose)
        raise


class enter(AbstractContextManager[R]):
    """An async context manager, for a plain `with`."""

    def __init__(self, manager: AbstractAsyncContextManager[R]) -> None:
        self._manager = manager

    def __enter__(self) -> R:
        return call(self._manager.__aenter__)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool | None:
        return portals.leave(self._manager, kind, error, trace)


async def in_thread(fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Run blocking agent code from async code. Unlike `asyncio.to_thread`'s, its calls keep their order in a replay."""
    return await branches.in_thread(frame_for("becalm.sync.in_thread"), partial(fn, *args, **kwargs))
