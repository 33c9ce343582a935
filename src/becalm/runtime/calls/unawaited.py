"""Noticing a call that was made and never awaited. Python only warns of it, and the run would end as if it had run."""

import inspect
import sys
import warnings
import weakref
from collections.abc import Callable, Coroutine
from functools import cache, wraps
from types import FunctionType
from typing import Any, TypeVar, cast

from becalm.model.errors import UsageError
from becalm.runtime.state.execution import Frame, current

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


class Made:
    """A call whose coroutine exists, and has not started."""

    __slots__ = ("code", "coroutine", "frame", "line", "name", "setbacks")
    coroutine: "weakref.ref[Coroutine[Any, Any, Any]]"

    def __init__(self, frame: Frame, name: str) -> None:
        caller = sys._getframe(2)
        self.frame, self.name, self.setbacks = frame, name, frame.setbacks
        self.code, self.line = caller.f_code, caller.f_lineno

    def forget(self) -> None:
        """Code that has met an error or a cancellation since may well give up a call that it had made ready."""
        frame = self.frame
        frame.unstarted.pop(self, None)
        if frame.forgotten is None and frame.setbacks == self.setbacks:
            plain = frame.call is not None and not frame.call.spec.is_async
            frame.forgotten = UsageError(
                f"{self.code.co_filename}:{self.line} calls {self.name} and never awaits it, so it did not run. "
                + ("Make the function around it an `async def`, and await it." if plain else "Add `await`.")
            )


def must_be_awaited(name: str) -> Callable[[F], F]:
    """Wrap an async function so that each call of it is seen when it is made, and not only when it starts."""

    def decorate(fn: F) -> F:
        def call(*args: object, **kwargs: object) -> Any:
            if (frame := current.get()) is None:
                return fn(*args, **kwargs)
            made = Made(frame, name)
            coroutine: Any = _start(made, fn, args, kwargs)
            made.coroutine, coroutine.__qualname__ = weakref.ref(coroutine), name
            frame.unstarted[made] = None
            return coroutine

        # This flag is all that `inspect` and frameworks go by, and it does not change how the code runs.
        code = call.__code__.replace(co_flags=call.__code__.co_flags | inspect.CO_COROUTINE)
        return cast(F, wraps(fn)(FunctionType(code, call.__globals__, closure=call.__closure__)))

    _hear_of_dropped_coroutines()
    return decorate


def forgotten(frame: Frame) -> UsageError | None:
    """The error for code that has returned, if it dropped a call or still holds one that nothing will start."""
    for made in () if frame.tasks else list(frame.unstarted):
        if (coroutine := made.coroutine()) is not None and inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
            made.forget()
    frame.unstarted.clear()
    return frame.forgotten


async def _start(made: Made, fn: Callable[..., Any], args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    made.frame.unstarted.pop(made, None)
    return await fn(*args, **kwargs)


@cache
def _hear_of_dropped_coroutines() -> None:
    """The interpreter calls this function of `warnings` for each, whatever the filters say."""
    warn = vars(warnings)["_warn_unawaited_coroutine"]

    def dropped(coroutine: Any) -> None:
        if coroutine.cr_code is _start.__code__:
            coroutine.cr_frame.f_locals["made"].forget()
        warn(coroutine)

    vars(warnings)["_warn_unawaited_coroutine"] = dropped
