"""Hooks on the event loop that tell which tasks, timers and threads belong to which run."""

import asyncio
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from becalm.runtime import outside_io
from becalm.runtime.scheduler import anyio_support, tasks
from becalm.runtime.scheduler.exits import contained
from becalm.runtime.state.execution import Frame, current, outside

_HOOKED = ("call_soon", "call_soon_threadsafe", "call_at", "call_later", "time", "run_in_executor", "set_task_factory")
_WATCHERS = ("add_reader", "add_writer", "_add_reader", "_add_writer")
"""asyncio's transports use the last two to call their protocols."""
_TASK_STEPS = ("", "task_wakeup", "__step", "__wakeup")
"""The names of the callbacks by which a task goes on, as against a method such as `cancel`."""


def install(loop: asyncio.AbstractEventLoop) -> None:
    """Code that is not part of a run passes straight through."""
    if not hasattr(loop, "_becalm_hooks"):
        tasks.keep_coroutines_in_order()
        hooks = _Hooks(loop)
        for name in _HOOKED:
            setattr(loop, name, getattr(hooks, name))
        for name in _WATCHERS:
            if hasattr(loop, name):
                setattr(loop, name, partial(_watch, getattr(loop, name)))
        outside_io.watch(loop)
        loop.set_task_factory(loop.get_task_factory())
        setattr(loop, "_becalm_hooks", hooks)  # noqa: B010
    if "anyio" in sys.modules:
        anyio_support.install()
    if "psycopg" in sys.modules:
        outside_io.watch_psycopg()


def _watch(add: Callable[..., object], what: object, callback: Callable[..., object], *args: Any) -> object:
    return add(what, callback, *args) if current.get() is None else add(what, contained, callback, *args)


class _TaskFactory:
    def __init__(self, theirs: Any) -> None:
        self._theirs = theirs

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        context = options.get("context")
        frame = current.get() if context is None else context.get(current)
        task: asyncio.Task[Any]
        if frame is not None:
            if frame.call is None:
                options["context"] = outside_io.context_for_task(context)
            # Another factory may start tasks eagerly, which would make a run's order depend on the host.
            task = tasks.RunTask(frame, coro, loop=loop, **options)
            if task not in frame.tasks:  # An eager one may have been adopted already.
                frame.tasks[task] = asyncio.current_task(loop)
                task.add_done_callback(frame.task_done, context=outside())
        elif self._theirs is None:
            task = asyncio.Task(coro, loop=loop, **options)
        else:
            task = self._theirs(loop, coro, **options)
        return task


class _Hooks:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._call_soon, self._call_at, self._call_later = loop.call_soon, loop.call_at, loop.call_later
        self._run_in_executor, self._call_soon_threadsafe = loop.run_in_executor, loop.call_soon_threadsafe
        self._time, self._set_task_factory = loop.time, loop.set_task_factory

    def set_task_factory(self, factory: Any) -> None:
        self._set_task_factory(factory if isinstance(factory, _TaskFactory) else _TaskFactory(factory))

    def time(self) -> float:
        frame = current.get()
        if frame is None or frame.call is not None or frame.ex.closed:
            return self._time()
        return frame.ex.timers.clock.read()

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> asyncio.Handle:
        frame = current.get() if context is None else context.get(current)
        if frame is None:
            return self._call_soon(callback, *args, context=context)
        owner = getattr(callback, "__self__", None)
        if context is None:
            # A timeout whose deadline has passed skips the loop's timers, and a replay may not find that it has.
            if frame.call is None and type(owner) is asyncio.Timeout:
                return self.call_later(0, callback, *args)
        elif type(owner) is not tasks.RunTask and isinstance(owner, asyncio.Task):  # noqa: SIM102
            if getattr(callback, "__name__", "") in _TASK_STEPS:
                tasks.adopt(frame, owner)
        frame.stirs += 1
        frame.ex.stirs += 1
        run = contained if frame.call is not None else frame.ex.made_up.take_turn
        return self._call_soon(run, callback, *args, context=context)

    def call_soon_threadsafe(
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        if (current.get() if context is None else context.get(current)) is None:
            return self._call_soon_threadsafe(callback, *args, context=context)
        return self._call_soon_threadsafe(contained, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        frame = current.get() if context is None else context.get(current)
        if frame is not None and frame.call is None and not frame.ex.closed:
            return frame.ex.timers.add(when - frame.ex.timers.clock.shown, callback, args, context)
        if frame is not None:
            callback, args = contained, (callback, *args)
        if (asker := current.get()) is not None and asker.call is None and not asker.ex.closed:
            when += self._time() - asker.ex.timers.clock.shown  # It was worked out on the run's clock.
            return outside().run(self._call_at, when, callback, *args, context=context)
        return self._call_at(when, callback, *args, context=context)

    def call_later(
        self, delay: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        frame = current.get() if context is None else context.get(current)
        if frame is None:
            return self._call_later(delay, callback, *args, context=context)
        if frame.call is not None or frame.ex.closed:
            return self._call_later(delay, contained, callback, *args, context=context)
        return frame.ex.timers.add(delay, callback, args, context)

    def run_in_executor(self, executor: Executor | None, fn: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":
        frame = current.get()
        if frame is None:
            return self._run_in_executor(executor, fn, *args)
        job = ThreadJob(frame, fn, args)
        if executor is None or isinstance(executor, ThreadPoolExecutor):
            return job.watch(self._run_in_executor(executor, job.run))
        return job.watch(self._run_in_executor(executor, fn, *args))


class ThreadJob:
    """Counts as the frame's until its result has arrived or, if nobody waits for that, its thread has ended."""

    def __init__(self, frame: Frame, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._frame, self._fn, self._args = frame, fn, args
        self._claimed = threading.Lock()
        self._parts = 2

    def watch(self, future: "asyncio.Future[Any]") -> "asyncio.Future[Any]":
        self._frame.threads += 1
        future.add_done_callback(self._arrived)
        return future

    def run(self) -> Any:
        if not self._claimed.acquire(blocking=False):
            return None
        try:
            return self._fn(*self._args)
        finally:
            with suppress(RuntimeError):  # The loop has closed.
                self._frame.ex.loop.call_soon_threadsafe(self._part_done, context=outside())

    def _arrived(self, future: object) -> None:
        if self._claimed.acquire(blocking=False):  # It never started, and now never will.
            self._part_done()
        self._part_done()

    def _part_done(self) -> None:
        self._parts -= 1
        if self._parts == 0:
            self._frame.threads -= 1
            self._frame.ex.parking.stir()


def in_own_thread(frame: Frame, name: str, fn: Callable[[], Any]) -> "asyncio.Future[Any]":
    """A pool would make a run's calls queue behind other runs' hung ones."""
    loop = frame.ex.loop
    future: asyncio.Future[Any] = loop.create_future()
    job = ThreadJob(frame, fn, ())

    def hand_back(set_outcome: Callable[[Any], None], outcome: object) -> None:
        if not future.done():
            set_outcome(outcome)

    def work() -> None:
        outcome: tuple[Callable[[Any], None], object]
        try:
            outcome = (future.set_result, job.run())
        except StopIteration as error:  # A future cannot hold one.
            outcome = (future.set_exception, RuntimeError(f"{name} raised {error!r}"))
        except BaseException as error:
            outcome = (future.set_exception, error)
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(hand_back, *outcome)

    threading.Thread(target=work, name=f"becalm-{name}", daemon=True).start()
    return job.watch(future)
