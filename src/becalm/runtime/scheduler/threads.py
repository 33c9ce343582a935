"""Counting the threads that a run's code waits for. It cannot park, or finish a replay, while they run."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from becalm.runtime.scheduler.portals import Portal, post, waiting_only_for
from becalm.runtime.state.execution import Frame

_pool_jobs: set[Portal] = set()
_waiting: set[Portal] = set()
"""The jobs that calls have given to pools, and the calls' own threads that are waiting for some other thread."""


class ThreadJob:
    """Work for a thread. It is the frame's until its result has arrived or, if nobody waits, the thread has ended."""

    def __init__(
        self, frame: Frame, fn: Callable[..., Any], args: tuple[Any, ...], *, in_default_pool: bool = False
    ) -> None:
        self._frame, self._fn, self._args, self._in_default_pool = frame, fn, args, in_default_pool
        self.pool: Any = None
        self._has_grown_pool = False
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
            return Portal(self._frame, on_first_call=self._grow_pool).work(partial(self._fn, *self._args))
        finally:
            if self._has_grown_pool:
                with self.pool._shutdown_lock:
                    self.pool._max_workers -= 1
            post(self._frame.ex.loop, self._part_done)

    def _grow_pool(self) -> None:
        """Make up for this thread while it blocks in calls. They may need the same pool, as to look up a host."""
        if self._in_default_pool and self.pool is not None:
            with self.pool._shutdown_lock:
                self._has_grown_pool = True
                self.pool._max_workers += 1
                self.pool._adjust_thread_count()

    def _arrived(self, future: object) -> None:
        if self._claimed.acquire(blocking=False):  # It never started, and now never will.
            self._part_done()
        self._part_done()

    def _part_done(self) -> None:
        self._parts -= 1
        if self._parts == 0:
            self._frame.threads -= 1
            self._frame.ex.changed()


def for_call(frame: Frame, job: Callable[[], Any]) -> Any:
    """Do a job that a call's function gave to another thread, unless that call was given up among its inner calls."""
    if frame.counts and frame.call is not None and (frame.call.interrupted or (frame.ex.over and not frame.closed)):
        raise asyncio.CancelledError
    portal = Portal(frame, counted=False)
    with _among(_pool_jobs, portal):
        return portal.work(job)


@contextmanager
def waiting_for_others(portal: Portal | None, condition: threading.Condition) -> Iterator[None]:
    """Goes around a thread's wait on a future, a queue or an event. It ends there if its run has parked."""
    if portal is None or not portal.counted or portal.frame.call is None:
        yield
        return
    frame, ex = portal.frame, portal.frame.ex
    had_left = ex.over
    with _among(_waiting, portal):
        yield
    if ex.over and not had_left and frame.counts and not (frame.closed or frame.in_effect or frame in ex.cut_off):
        condition.notify()  # What woke this thread is now for the next that waits.
        raise asyncio.CancelledError


def are_working(frame: Frame) -> bool:
    """Whether a call's threads are doing anything. Not if they only wait for pools' jobs that are blocked in calls."""
    if not frame.threads or frame.threads > sum(portal.frame is frame for portal in list(_waiting)):
        return bool(frame.threads)
    jobs = [portal for portal in list(_pool_jobs) if portal.frame is frame]
    return not jobs or not all(portal.is_blocked for portal in jobs)


@contextmanager
def _among(portals: set[Portal], portal: Portal) -> Iterator[None]:
    def tell_the_run() -> None:
        if portal.frame.calls:
            portal.post(portal.frame.ex.changed)

    portals.add(portal)
    tell_the_run()
    try:
        yield
    finally:
        portals.discard(portal)
        tell_the_run()


def in_own_thread(frame: Frame, name: str, fn: Callable[[], Any]) -> "asyncio.Future[Any]":
    """Run a call's function in the thread that waits for it, or else a new one.

    A pool would make a run's calls queue behind other runs' hung ones.
    """
    loop, call = frame.ex.loop, frame.call
    future: asyncio.Future[Any] = loop.create_future()
    job = ThreadJob(frame, fn, ())

    def hand_back(set_outcome: Callable[[Any], None], outcome: object) -> None:
        if not future.done():
            set_outcome(outcome)

    def work() -> None:
        outcome: tuple[Callable[[Any], None], object]
        being_handled = sys.exception()
        try:
            outcome = (future.set_result, job.run())
        except StopIteration as error:  # A future cannot hold one.
            outcome = (future.set_exception, RuntimeError(f"{name} raised {error!r}"))
        except BaseException as error:
            outcome = (future.set_exception, _apart_from(being_handled, error))
        post(loop, partial(hand_back, *outcome))

    # A timeout has to free the caller, and its thread cannot be taken back.
    if call is not None and call.spec.timeout_s is None and (portal := waiting_only_for(call)) is not None:
        portal.lend(work)
    else:
        threading.Thread(target=work, name=f"becalm-{name}", daemon=True).start()
    return job.watch(future)


def _apart_from(callers: BaseException | None, error: BaseException) -> BaseException:
    """Unlink a call's error from one that its caller is handling in the same thread."""
    link = error
    while link.__context__ is not None and link.__context__ is not callers:
        link = link.__context__
    link.__context__ = None
    return error
