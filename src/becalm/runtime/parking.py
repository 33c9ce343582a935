"""Calls that may not go simply wait. This watches for the moment when the whole run can rest."""

import asyncio
from typing import TYPE_CHECKING

from becalm.runtime.calls import abandon
from becalm.runtime.state.clock import real_time
from becalm.runtime.state.execution import Call, Wait, WaitKind, outside, settle

if TYPE_CHECKING:
    from becalm.runtime.execution import Execution

GRACE_S = 0.05
"""How long a branch that is between calls gets to reach the gate."""
THREAD_GRACE_S = 2.0
"""The same, while it awaits a thread and no call is pending. Validation needs one to tell an edited request."""
LINGER_S = {"backoff": 30.0, "other": 1.0}
"""A run whose wait ends this soon keeps its slot, because parking and replaying would cost more."""
LOOK_AGAIN_S = 0.05


class Parking:
    def __init__(self, ex: "Execution") -> None:
        self._ex = ex
        self.waiting: dict[Call, Wait] = {}
        self._timed: dict[Call, float] = {}
        """When, on the store's clock, each waiting call is to look again."""
        self._time_stoppers = 0
        self._asleep: asyncio.Future[None] | None = None
        self._calm_since: float | None = None

    async def wait(self, call: Call, wait: Wait, *, timed: bool = True) -> None:
        """Returns when it is worth looking again. If the run parks first, it never returns."""
        ex = self._ex
        wake = call.wake = ex.loop.create_future()
        timer, settlement = None, ex.session.reservation_freed() if wait.kind == "budget" else None

        def on_settlement(_: object) -> None:
            if wake is call.wake:
                self.wake(call)

        if wait.kind in ("store", "budget"):
            timer = ex.loop.call_later(LOOK_AGAIN_S, self.wake, call)
            if settlement is not None:
                settlement.add_done_callback(on_settlement)
        elif timed and wait.until is not None:
            self._timed[call] = wait.until
            timer = ex.loop.call_later(wait.until - ex.session.now(), self.wake, call)
        self._begin(call, wait)
        try:
            await wake
        finally:
            self._end(call)
            if timer is not None:
                timer.cancel()
            if settlement is not None:
                settlement.remove_done_callback(on_settlement)

    def wake(self, call: Call) -> None:
        if call.wake is not None and not call.wake.done() and not self._ex.sealed:
            call.wake.set_result(None)
            self._end(call)

    def wake_all(self, kind: WaitKind | None = None) -> None:
        for call, wait in list(self.waiting.items()):
            if kind in (None, wait.kind):
                self.wake(call)
        self.stir()

    def stir(self) -> None:
        """Something has changed that may let the run rest."""
        ex, asleep = self._ex, self._asleep
        if asleep is not None and (self.waiting or ex.stop or ex.holds or ex.ending) and not asleep.done():
            asleep.set_result(None)

    async def until_at_rest(self) -> None:
        while True:
            if (ending := self._ex.ending) is not None and ending.error is None and not self._ex.shut:
                await settle(self._ex.top)  # Or a pause could decide whether a task just started makes its call.
            patience_s = self._patience_s()
            if patience_s == 0:
                await settle(self._ex)
                if self._patience_s() == 0:
                    return
                continue
            asleep = self._asleep = self._ex.loop.create_future()
            timer = None if patience_s is None else outside().run(self._ex.loop.call_later, patience_s, self.stir)
            try:
                await asleep
            finally:
                self._asleep = None
                if timer is not None:
                    timer.cancel()

    def _patience_s(self) -> float | None:
        """0 if the run can rest now; else how long until that may change by itself, if it may."""
        ex = self._ex
        if ex.fault is not None:
            if any(call.in_body and call.busy for call in ex.open) or ex.has_strays:
                return LOOK_AGAIN_S  # The worker lives on, so calls in flight end before the run is given up.
            raise ex.fault
        if not ex.live:
            return 0 if ex.stop and not ex.validating else None
        ex.wind_down()
        ended = ex.ending is not None and not ex.void
        ex.strays = [frame for frame in ex.strays if frame.threads]
        if ex.delivering or any(call.busy for call in ex.open) or (ex.strays and (self.waiting or not ended)):
            self._calm_since = None
            return self._interrupt_steps()
        kinds = {wait.kind for wait in self.waiting.values()}
        if ex.lost or ex.void or (ended and not kinds):
            return 0
        if kinds & {"store", "budget"}:
            return None
        if ex.stop or kinds & {"hold", "doubt"}:
            return self._grace_s() if not kinds or ex.timers.pending or ex.top.threads else 0
        return self._linger_s() if kinds and not ex.top.threads else None

    def _grace_s(self) -> float:
        now = self._ex.loop.time()
        if self._calm_since is None:
            self._calm_since = now
        grace_s = THREAD_GRACE_S if self._ex.top.threads and not self.waiting else GRACE_S
        return max(0.0, self._calm_since + grace_s - now)

    def _linger_s(self) -> float | None:
        ex, now = self._ex, self._ex.session.now()
        ends = [(until - now, self.waiting[call].kind) for call, until in self._timed.items()]
        for call in [call for call, until in self._timed.items() if until <= now]:
            self.wake(call)  # The store's clock can jump, and this loop's timers do not follow it.
        ends += [(left_s, "timer") for _, _, left_s in ex.timers.left()]
        soon = [left_s for left_s, kind in ends if left_s < LINGER_S.get(kind, LINGER_S["other"])]
        # A step's own threads, like the agent's, are work that parking would throw away.
        if any(call.inner is not None and call.inner.threads for call in ex.open):
            return None
        return max(min(soon), 0.0) + LOOK_AGAIN_S if soon else 0

    def _interrupt_steps(self) -> float | None:
        """Cancel the steps that a hold has run out of patience with. Returns the time until the next such limit."""
        ex = self._ex
        next_s = None
        for hold in ex.holds:
            if hold.interrupt_at is None:
                continue
            if (left_s := hold.interrupt_at - ex.session.now()) > 0:
                next_s = left_s if next_s is None else min(next_s, left_s)
                continue
            for call in list(ex.open):
                if call.busy and _can_be_interrupted(call) and hold.stops(call.upstreams):
                    abandon.interrupt(call)
        return next_s

    def _begin(self, call: Call, wait: Wait) -> None:
        call.wait = self.waiting[call] = wait
        if wait.stops_time:
            self._time_stoppers += 1
            self._ex.timers.stop()
        for outer in call.frame.enclosing():
            outer.inner_waits += 1
            _stop_clock(outer, wait)
        self.stir()

    def _end(self, call: Call) -> None:
        wait = self.waiting.pop(call, None)
        call.wait = call.wake = None
        self._timed.pop(call, None)
        if wait is None:
            return
        if wait.stops_time:
            self._time_stoppers -= 1
            if not self._time_stoppers and not self._ex.sealed:
                self._ex.timers.start()
        for outer in call.frame.enclosing():
            outer.inner_waits -= 1
            if not outer.inner_waits:
                _start_clock(outer)


def _can_be_interrupted(call: Call) -> bool:
    """A plain `def` has to be waited for all the same, so its outcome may as well be kept."""
    inner = call.inner
    return inner is not None and not inner.in_effect and (call.spec.is_async or not inner.threads)


def _stop_clock(call: Call, wait: Wait) -> None:
    """A call's timeout leaves out the time that its inner calls spend at the gate."""
    deadline = call.deadline
    if (
        (wait.stops_time or wait.kind == "review")
        and deadline
        and not deadline.expired()
        and (when := deadline.when()) is not None
    ):
        call.time_left = when - call.ex.loop.time()
        deadline.reschedule(None)


def _start_clock(call: Call) -> None:
    if call.deadline is not None and call.time_left is not None:
        outside().run(call.deadline.reschedule, real_time(call.ex.loop) + call.time_left)
    call.time_left = None
