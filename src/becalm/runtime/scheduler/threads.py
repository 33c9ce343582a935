"""Counting the threads that a run's code waits for. It cannot park, or finish a replay, while they run."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from becalm.runtime.state.execution import Frame, outside


class ThreadJob:
    """Work for a thread. It is the frame's until its result has arrived or, if nobody waits, the thread has ended."""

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
            self._frame.ex.changed()


def in_own_thread(frame: Frame, name: str, fn: Callable[[], Any]) -> "asyncio.Future[Any]":
    """Run `fn` in a new thread. A pool would make a run's calls queue behind other runs' hung ones."""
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
