"""Noticing a call that was made and never awaited. Python only warns of it, and the run would end as if it had run."""

import asyncio
import inspect
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Coroutine
from functools import partial, wraps
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeVar, cast

from becalm.model.errors import UsageError
from becalm.runtime import stacks
from becalm.runtime.scheduler import portals
from becalm.runtime.scheduler.patching import Patches
from becalm.runtime.state.execution import Frame, Unstarted, current

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])
Start = partial[Coroutine[Any, Any, Any]]

_starting: set[CodeType] = set()
"""The code of the coroutines that have their `Unstarted` in the parameter `made`."""


def awaited_or_blocking(name: str, *, looks_async: bool = True, start: Start | None = None) -> Callable[[F], F]:
    """Wrap an async function that makes one call. In a thread with no event loop it blocks, and returns the value.

    Elsewhere its coroutine is noted when it is made, and not only when it starts. `start` does what `_start`
    does with the function, in one coroutine.
    """

    def decorate(fn: F) -> F:
        begin = start or partial(_start, fn)
        _starting.add(begin.func.__code__)

        def call(*args: object, **kwargs: object) -> Any:
            frame = current.get()
            # Asking for the running loop takes a system call, so a run's own thread is spared that.
            on_the_loop = frame is not None and frame.ex.thread == threading.get_ident() and not frame.ex.closed
            if not on_the_loop and asyncio._get_running_loop() is None:
                return portals.block(name, partial(fn, *args, **kwargs), is_one_call=True)
            if frame is None:
                return fn(*args, **kwargs)
            caller = sys._getframe(1)
            file = caller.f_globals.get("__file__") or caller.f_code.co_filename  # Reading the code is audited.
            made = Unstarted(frame, name, file, caller.f_lineno, frame.errors_met)
            coroutine: Any = begin(args, kwargs, made)
            made.coroutine, coroutine.__qualname__ = weakref.ref(coroutine), name
            frame.unstarted[made] = None
            return coroutine

        # This flag is all that `inspect` and frameworks go by, and it does not change how the code runs.
        code = call.__code__.replace(co_flags=call.__code__.co_flags | (inspect.CO_COROUTINE * looks_async))
        return cast(F, wraps(fn)(FunctionType(code, call.__globals__, closure=call.__closure__)))

    return decorate


def forgotten(frame: Frame) -> UsageError | None:
    """Return the error for code that has returned, if it dropped a call or still holds one that nothing will start."""
    for made in () if frame.tasks else list(frame.unstarted):
        if (coroutine := made.coroutine()) is not None and inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
            _dropped(made)
    frame.unstarted.clear()
    return frame.forgotten


async def _start(fn: Callable[..., Any], args: tuple[object, ...], kwargs: dict[str, object], made: Unstarted) -> Any:
    made.frame.unstarted.pop(made, None)
    return await fn(*args, **kwargs)


def _dropped(made: Unstarted) -> None:
    frame = made.frame
    frame.unstarted.pop(made, None)
    # Code that has met an error or a cancellation since may well give up a call that it had made ready.
    if frame.forgotten is None and frame.errors_met == made.errors_met:
        frame.forgotten = UsageError(
            f"{made.file}:{made.line} calls {made.name} and never awaits it, so it did not run. Add `await`."
        )


def _dropped_in_thread(portal: portals.Portal, coroutine: Any, dropper: FrameType | None) -> None:
    """Blocking code may mistake an async function for a plain one, as when a decorator has made it so."""
    is_blocking_agent = portal.turns is not None or not inspect.iscoroutinefunction(portal.frame.ex.agent.fn)
    if dropper is None or not is_blocking_agent or stacks.is_library(file := dropper.f_code.co_filename):
        return
    # The garbage collector may drop another run's in this thread, but not on the line that made it.
    if (file, dropper.f_lineno, dropper.f_code.co_name) in (coroutine.cr_origin or ()):
        portals.not_awaited(portal.frame, f"{file}:{dropper.f_lineno}", coroutine)


def watch_coroutines(patches: Patches) -> None:
    """Hear of dropped coroutines. The interpreter calls this function of `warnings` whatever the filters say."""
    warn = vars(warnings)["_warn_unawaited_coroutine"]

    def dropped(coroutine: Any) -> None:
        if coroutine.cr_code in _starting and (made := coroutine.cr_frame.f_locals["made"]) is not None:
            _dropped(made)
        elif (portal := portals.own()) is not None:
            _dropped_in_thread(portal, coroutine, sys._getframe().f_back)
        warn(coroutine)

    patches.replace(warnings, "_warn_unawaited_coroutine", dropped)
