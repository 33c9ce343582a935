"""The threads of a plain `def` agent: its own, its pools' jobs, and those that it starts.

They are to it what tasks are to an `async def`. They take turns, and their sleeps and timeouts are the run's timers.
For that becalm has to see them wait, so it patches the one wait on which futures, events and queues are built.
"""

import asyncio
import concurrent.futures
import inspect
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import partial, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from becalm.runtime import libraries, stacks
from becalm.runtime.scheduler import patching, portals, threads
from becalm.runtime.scheduler.patching import Patches
from becalm.runtime.scheduler.portals import Job, Portal
from becalm.runtime.state.execution import Execution, Frame, Part

T = TypeVar("T")


async def in_thread(frame: Frame, fn: Callable[[], T], start: Callable[[Job], object] | None = None) -> T:
    """Run blocking code in a new thread, as part of this task. Unless it is inside a call, it takes turns."""

    def start_thread(job: Job) -> None:
        threading.Thread(target=job, name=f"becalm run {frame.ex.run.id}", daemon=True).start()

    with patching.process.in_use(_watch_threads):
        return await Portal(frame, takes_turns=frame.call is None).run(fn, start or start_thread)


class _Future(Future[Any]):
    """A future whose hash is the same in every execution, since `as_completed` and `wait` keep them in sets."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self._number = number

    def __hash__(self) -> int:
        return self._number


class Branches(Part):
    """The threads that the agent's threads have started."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.started = 0
        self.tasks: dict[asyncio.Task[None], set[asyncio.Task[Any]]] = {}
        """Each with the tasks from which it descends, since the lineage ends at one that has ended."""
        self.pools: WeakKeyDictionary[object, tuple[asyncio.Semaphore, dict[Future[Any], None]]] = WeakKeyDictionary()
        """For each pool, its room and its unfinished jobs. They get threads of their own, so runs never queue."""

    def start(
        self,
        parent: Portal,
        fn: Callable[[], Any],
        room: asyncio.Semaphore | None = None,
        start: Callable[[Job], object] | None = None,
    ) -> "Future[Any]":
        """Have `fn` run in its turn, once there is room."""
        self.started += 1
        top, future, context = self.ex.top, _Future(self.started), copy_context()

        began = False

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn())
                except BaseException as error:
                    future.set_exception(error)

        async def branch() -> None:
            nonlocal began
            async with room or nullcontext():
                began = True
                await in_thread(top, job, start)

        def ended(task: "asyncio.Task[None]") -> None:
            del self.tasks[task]
            if not began:
                future.cancel()
                future.set_running_or_notify_cancel()

        def create_task() -> None:
            task = self.ex.loop.create_task(branch(), context=context)
            above = (each for near in top.lineage(parent.task) for each in (near, *self.tasks.get(near, ())))
            top.tasks[task], self.tasks[task] = parent.task, {each for each in above if not each.done()}
            task.add_done_callback(ended, context=context)
            if self.ex.closed:
                task.cancel()

        parent.post(create_task)
        return future


class _Waiter:
    """Stands for the lock that a Condition releases to wake a thread."""

    def __init__(self, portal: Portal) -> None:
        self._portal, self._woken = portal, asyncio.Event()

    def release(self) -> None:
        if threading.get_ident() == self._portal.frame.ex.thread:
            self._woken.set()
        else:
            self._portal.post(self._woken.set)

    async def wait(self, timeout: float | None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._woken.wait()
        return self._woken.is_set()


def _taking_turns() -> Portal | None:
    """Return this thread's portal, if it is running the agent's own code."""
    portal = portals.own()
    return portal if portal is not None and portal.turns is not None else None


def _among_branches() -> Portal | None:
    """The same, if the agent has started other threads. A lone thread can only be waiting for someone else's."""
    portal = _taking_turns()
    return portal if portal is not None and Branches.of(portal.frame.ex).started else None


def _watch_threads(patches: Patches) -> None:
    _watch_waits(patches)
    _watch_pools(patches)
    _watch_starts(patches)


def _watch_waits(patches: Patches) -> None:
    real = import_module("time")
    wait, sleep = threading.Condition.wait, real.sleep

    @wraps(wait)
    def wait_in_run(condition: Any, timeout: float | None = None) -> bool:
        portal = _among_branches()
        if portals.own() is None or not condition._is_owned() or _is_starting():
            return wait(condition, timeout)
        if portal is None or (timeout is not None and timeout <= 0):
            with threads.waiting_for_others(portals.own(), condition):
                return wait(condition, timeout)
        waiter = _Waiter(portal)
        condition._waiters.append(waiter)
        held = condition._release_save()
        try:
            return portal.call(partial(waiter.wait, timeout))
        finally:
            condition._acquire_restore(held)
            with suppress(ValueError):
                condition._waiters.remove(waiter)

    @wraps(sleep)
    def sleep_in_run(seconds: float) -> None:
        if (portal := _taking_turns()) is None or seconds < 0 or libraries.is_allowed(sys._getframe()):
            sleep(seconds)
        else:
            portal.call(partial(asyncio.sleep, seconds))

    def monotonic() -> float:
        return real.monotonic() if (portal := _among_branches()) is None else portal.frame.ex.clock.read()

    patches.replace(threading.Condition, "wait", wait_in_run)
    patches.replace(real, "sleep", staticmethod(sleep_in_run))  # As the original, it never becomes a method.
    # These work out what is left of a timeout. That must come to the same in a replay, and leave held time out.
    patches.replace(import_module("threading"), "_time", monotonic)
    patches.replace(import_module("queue"), "time", monotonic)
    patches.replace(import_module("concurrent.futures._base"), "time", SimpleNamespace(monotonic=monotonic))


def _is_starting() -> bool:
    """Whether this wait is `Thread.start`'s. Whether that waits at all is a race."""
    return sys._getframe(3).f_code.co_qualname == "Thread.start"


def _watch_pools(patches: Patches) -> None:
    pools = concurrent.futures.ThreadPoolExecutor
    submit: Callable[..., Any] = pools.submit
    shutdown = pools.shutdown

    @wraps(submit)
    def submit_as_branch(pool: Any, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (portal := _taking_turns()) is None or pool._shutdown or libraries.is_allowed(sys._getframe()):
            return submit(pool, fn, *args, **kwargs)

        def job() -> Any:
            if sys.version_info >= (3, 14):
                pool._create_worker_context().initialize()
            elif pool._initializer is not None:
                pool._initializer(*pool._initargs)
            if inspect.iscoroutine(result := fn(*args, **kwargs)):
                portals.not_awaited(branches.ex.top, line or "A pool", result)
            return result

        branches, line = Branches.of(portal.frame.ex), stacks.users_line(sys._getframe())
        room, jobs = branches.pools.setdefault(pool, (asyncio.Semaphore(pool._max_workers), {}))
        future = branches.start(portal, job, room)
        jobs[future] = None
        future.add_done_callback(jobs.pop)
        return future

    @wraps(shutdown)
    def shut_down_branches(pool: Any, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if (portal := _among_branches()) is not None and (known := Branches.of(portal.frame.ex).pools.get(pool)):
            for future in list(known[1]) if cancel_futures else ():
                future.cancel()
            while wait and known[1]:
                concurrent.futures.wait(list(known[1]))
        shutdown(pool, wait, cancel_futures=cancel_futures)

    patches.replace(pools, "submit", submit_as_branch)
    patches.replace(pools, "shutdown", shut_down_branches)


def _watch_starts(patches: Patches) -> None:
    start, join = threading.Thread.start, threading.Thread.join
    futures: WeakKeyDictionary[threading.Thread, Future[Any]] = WeakKeyDictionary()

    @wraps(start)
    def start_as_branch(thread: threading.Thread) -> None:
        # A library's own thread may go on to serve calls and other runs.
        portal, caller = _taking_turns(), stacks.starter()
        if portal is None or stacks.is_library(caller.f_code.co_filename) or libraries.is_allowed(caller):
            return start(thread)
        jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        run, vars(thread)["run"] = thread.run, lambda: jobs.get()()
        start(thread)
        futures[thread] = Branches.of(portal.frame.ex).start(portal, partial(_reported, thread, run), start=jobs.put)
        return futures[thread].add_done_callback(lambda _: jobs.put(lambda: None))

    @wraps(join)
    def join_branch(thread: threading.Thread, timeout: float | None = None) -> None:
        if _taking_turns() is None or thread not in futures:
            join(thread, timeout)
        elif concurrent.futures.wait([futures[thread]], timeout).done:
            join(thread)

    patches.replace(threading.Thread, "start", start_as_branch)
    patches.replace(threading.Thread, "join", join_branch)


def _reported(thread: threading.Thread, run: Job) -> None:
    """Report a thread's error as Python does."""
    try:
        run()
    except Exception as error:
        threading.excepthook(threading.ExceptHookArgs([type(error), error, error.__traceback__, thread]))
