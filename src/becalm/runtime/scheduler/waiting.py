"""Suspends a call while it waits, and stops the timers that its wait's policy names."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.state.clock import real_time
from becalm.runtime.state.execution import Call, Execution, Part, outside
from becalm.runtime.state.waits import Wait, WaitPolicy

POLL_S = 0.05


class Waiting(Part):
    """The calls that wait. Nothing is raised in them: if the run parks first, they never go on."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.due: dict[Call, float] = {}
        """When, on the store's clock, each is to look again."""
        self._woken: dict[Call, asyncio.Future[None]] = {}
        self._stopping_time = 0
        self._time_left: dict[Call, tuple[asyncio.Timeout, float]] = {}
        """Of the enclosing calls' timeouts that are stopped."""
        ex.listeners.append(self.wake_all)

    async def wait(self, call: Call, wait: Wait, *, timed: bool = True) -> None:
        """Return when it is worth looking again."""
        ex = self.ex
        woken = self._woken[call] = ex.loop.create_future()
        timer, sooner = None, None if wait.sooner is None else wait.sooner()

        def wake_sooner(_: object) -> None:
            if woken is self._woken.get(call):
                self.wake(call)

        if wait.policy.woken_by == "polling":
            timer = ex.loop.call_later(POLL_S, self.wake, call)
        elif timed and wait.until is not None:
            self.due[call] = wait.until
            timer = ex.loop.call_later(wait.until - ex.session.now(), self.wake, call)
        if sooner is not None:
            sooner.add_done_callback(wake_sooner)
        self._begin(call, wait)
        try:
            await woken
        finally:
            self._end(call)
            if timer is not None:
                timer.cancel()
            if sooner is not None:
                sooner.remove_done_callback(wake_sooner)

    def wake(self, call: Call) -> None:
        woken = self._woken.get(call)
        if woken is not None and not woken.done() and not self.ex.over:
            woken.set_result(None)
            self._end(call)

    def wake_all(self, *policies: WaitPolicy) -> None:
        """Wake every call, or those that wait under these policies."""
        for call, wait in list(self.ex.waiting.items()):
            if not policies or wait.policy in policies:
                self.wake(call)
        self.ex.changed()

    @contextmanager
    def clock_stopped(self, call: Call) -> Iterator[None]:
        """Stop the timers as a pause does, while becalm works for a call in a way that is none of the agent's doing."""
        self._stop(call, "all_timers")
        try:
            yield
        finally:
            self._go_on(call, "all_timers")

    def _begin(self, call: Call, wait: Wait) -> None:
        self.ex.waiting[call] = wait
        self._stop(call, wait.policy.stops)
        self.ex.changed()

    def _stop(self, call: Call, stops: str) -> None:
        if stops == "all_timers":
            self._stopping_time += 1
            Timers.of(self.ex).stop()
        for outer in call.frame.enclosing():
            outer.inner_waits += 1
            if stops != "nothing":
                self._stop_timeout(outer)

    def _end(self, call: Call) -> None:
        wait = self.ex.waiting.pop(call, None)
        self._woken.pop(call, None)
        self.due.pop(call, None)
        if wait is not None:
            self._go_on(call, wait.policy.stops)

    def _go_on(self, call: Call, stops: str) -> None:
        if stops == "all_timers":
            self._stopping_time -= 1
            if not self._stopping_time and not self.ex.over:
                Timers.of(self.ex).start()
        for outer in call.frame.enclosing():
            outer.inner_waits -= 1
            if not outer.inner_waits and outer in self._time_left:
                deadline, left_s = self._time_left.pop(outer)
                if deadline is outer.deadline:
                    outside().run(deadline.reschedule, real_time(self.ex.loop) + left_s)

    def _stop_timeout(self, call: Call) -> None:
        deadline = call.deadline
        if deadline is not None and not deadline.expired() and (when := deadline.when()) is not None:
            self._time_left[call] = deadline, when - self.ex.loop.time()
            deadline.reschedule(None)
