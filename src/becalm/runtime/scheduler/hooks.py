"""Hooks on the event loop that tell which tasks, timers and threads belong to which run."""

import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from becalm.runtime import libraries
from becalm.runtime.scheduler import anyio_support, patching, tasks
from becalm.runtime.scheduler.exits import contained
from becalm.runtime.scheduler.patching import Installer, Patches
from becalm.runtime.scheduler.threads import ThreadJob
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.scheduler.turns import Turns
from becalm.runtime.state.execution import current, outside

_HOOKED = ("call_soon", "call_soon_threadsafe", "call_at", "call_later", "time", "run_in_executor", "set_task_factory")
_WATCHERS = ("add_reader", "add_writer", "_add_reader", "_add_writer")
"""asyncio's transports use the last two to call their protocols."""
_TASK_STEPS = ("", "task_wakeup", "__step", "__wakeup")
"""The names of the callbacks by which a task goes on, as against a method such as `cancel`."""
_patches: "WeakKeyDictionary[asyncio.AbstractEventLoop, Patches]" = WeakKeyDictionary()


@contextmanager
def installed(in_process: Sequence[Installer], on_loop: Sequence[Installer]) -> Iterator[None]:
    """Hook the running loop, and apply these other patches. Code that is not part of a run passes straight through."""
    loop = asyncio.get_running_loop()
    for_anyio = [anyio_support.install] if "anyio" in sys.modules else []
    with (
        patching.process.in_use(tasks.keep_sets_in_order, *for_anyio, *in_process),
        _patches.setdefault(loop, Patches()).in_use(_hook_loop, *on_loop),
    ):
        yield


def _hook_loop(patches: Patches) -> None:
    loop = asyncio.get_running_loop()
    hooks = _Hooks(loop)
    patches.on_restore(hooks.restore_task_factory)
    for name in _HOOKED:
        patches.replace(loop, name, getattr(hooks, name))
    for name in _WATCHERS:
        if hasattr(loop, name):
            patches.replace(loop, name, partial(_watch, getattr(loop, name)))
    loop.set_task_factory(loop.get_task_factory())


def _watch(add: Callable[..., object], what: object, callback: Callable[..., object], *args: Any) -> object:
    return add(what, callback, *args) if current.get() is None else add(what, contained, callback, *args)


class _TaskFactory:
    """Makes a run's tasks, and leaves all others to the loop's own factory."""

    def __init__(self, theirs: Any) -> None:
        self.theirs = theirs

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        context = options.get("context")
        frame = current.get() if context is None else context.get(current)
        task: asyncio.Task[Any]
        if frame is not None:
            if frame.call is None:
                options["context"] = libraries.context_for_task(context)
            # Another factory may start tasks eagerly, which would make a run's order depend on the host.
            task = tasks.RunTask(frame, coro, loop=loop, **options)
            if task not in frame.tasks:  # An eager one may have been adopted already.
                frame.tasks[task] = asyncio.current_task(loop)
                task.add_done_callback(frame.task_done, context=outside())
        elif self.theirs is None:
            task = asyncio.Task(coro, loop=loop, **options)
        else:
            task = self.theirs(loop, coro, **options)
        return task


class _Hooks:
    """The loop's methods, as a run's code gets them."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._call_soon, self._call_at, self._call_later = loop.call_soon, loop.call_at, loop.call_later
        self._run_in_executor, self._call_soon_threadsafe = loop.run_in_executor, loop.call_soon_threadsafe
        self._time, self._set_task_factory = loop.time, loop.set_task_factory

    def set_task_factory(self, factory: Any) -> None:
        self._set_task_factory(factory if isinstance(factory, _TaskFactory) else _TaskFactory(factory))

    def restore_task_factory(self) -> None:
        if isinstance(factory := self._loop.get_task_factory(), _TaskFactory):
            self._set_task_factory(factory.theirs)

    def time(self) -> float:
        frame = current.get()
        if frame is None or frame.call is not None or frame.ex.closed:
            return self._time()
        return frame.ex.clock.read()

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> asyncio.Handle:
        frame = current.get() if context is None else context.get(current)
        if frame is None:
            return self._call_soon(callback, *args, context=context)
        owner = getattr(callback, "__self__", None)
        if context is None:
            # A timeout whose deadline has passed skips the loop's timers, and a replay may not find that it has.
            if frame.call is None and type(owner) is asyncio.Timeout:
                return self.call_later(0, callback, *args)
        elif owner is not frame.ex.root and type(owner) is not tasks.RunTask and isinstance(owner, asyncio.Task):  # noqa: SIM102
            if getattr(callback, "__name__", "") in _TASK_STEPS:
                tasks.adopt(frame, owner)
        frame.callbacks += 1
        frame.ex.callbacks += 1
        run = contained if frame.call is not None else Turns.of(frame.ex).take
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
            return Timers.of(frame.ex).add(when - frame.ex.clock.shown, callback, args, context)
        if frame is not None:
            callback, args = contained, (callback, *args)
        if (asker := current.get()) is not None and asker.call is None and not asker.ex.closed:
            when += self._time() - asker.ex.clock.shown  # It was worked out on the run's clock.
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
        return Timers.of(frame.ex).add(delay, callback, args, context)

    def run_in_executor(self, executor: Executor | None, fn: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":
        frame = current.get()
        if frame is None:
            return self._run_in_executor(executor, fn, *args)
        job = ThreadJob(frame, fn, args, in_default_pool=executor is None)
        if executor is None or isinstance(executor, ThreadPoolExecutor):
            return job.watch(self._run_in_executor(executor, job.run))
        return job.watch(self._run_in_executor(executor, fn, *args))
