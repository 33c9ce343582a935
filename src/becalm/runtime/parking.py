"""Watches for the moment when a run can leave its worker, because it has ended or can only wait."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from becalm.runtime.calls import abandon
from becalm.runtime.scheduler import threads
from becalm.runtime.scheduler.tasks import until_idle
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.scheduler.waiting import POLL_S, Waiting
from becalm.runtime.state.execution import Call, Execution, Part, outside
from becalm.runtime.state.lifecycle import VALIDATING
from becalm.runtime.state.waits import AT_ONCE, NEVER, SOON_S, WaitPolicy

GRACE_S = 0.05
"""How long a branch that is between calls gets to reach the gate."""
THREAD_GRACE_S = 2.0
"""The same, while it awaits a thread and no call is pending. Validation needs one to tell an edited request."""


@dataclass(slots=True, kw_only=True)
class Idle:
    """How a live run stands while none of its calls is in flight."""

    waits: Sequence[tuple[WaitPolicy, float | None]] = ()
    """Each with its seconds left, if it ends by itself."""
    timers: Sequence[float] = ()
    """The seconds left of the agent's own."""
    stopped: bool = False
    void: bool = False
    ended: bool = False
    agent_threads: bool = False
    step_threads: bool = False

    @property
    def must_park(self) -> bool:
        stays = {policy.stay_s for policy, _ in self.waits}
        return NEVER not in stays and (self.stopped or AT_ONCE in stays)

    @property
    def ending_soon(self) -> list[float]:
        """The seconds left of each wait and timer that is not worth parking for."""
        timed = [(left_s, policy.stay_s) for policy, left_s in self.waits if left_s is not None]
        if not any(policy.stops == "all_timers" for policy, _ in self.waits):
            timed += [(left_s, SOON_S) for left_s in self.timers]
        return [left_s for left_s, stay_s in timed if left_s < stay_s]


def stay_s(run: Idle, grace_began: float, now: float) -> float | None:
    """Return 0 if the run leaves its worker now, else the time until that may change by itself, or None."""
    if run.void or (run.ended and not run.waits):
        return 0
    if run.must_park:
        if run.waits and not run.timers and not run.agent_threads:
            return 0
        return max(0.0, grace_began + (THREAD_GRACE_S if run.agent_threads and not run.waits else GRACE_S) - now)
    # Threads are work that parking would throw away.
    if not run.waits or run.agent_threads or run.step_threads or any(each.stay_s == NEVER for each, _ in run.waits):
        return None
    return max(min(soon), 0.0) + POLL_S if (soon := run.ending_soon) else 0


def idle(ex: Execution) -> Idle:
    due, now = Waiting.of(ex).due, ex.session.now()
    return Idle(
        waits=[(wait.policy, due[call] - now if call in due else None) for call, wait in ex.waiting.items()],
        timers=[left_s for _, _, left_s in Timers.of(ex).left()],
        stopped=ex.stop is not None,
        void=ex.void,
        ended=ex.ending is not None,
        agent_threads=bool(ex.top.threads),
        step_threads=any(call.inner is not None and threads.are_working(call.inner) for call in ex.open),
    )


class Parking(Part):
    """Looks at the execution each time that it changes."""

    _grace_began: float | None = None

    async def until_ready(self) -> None:
        """Return once the last write can be decided."""
        ex = self.ex
        while True:
            if ex.ending is not None and ex.ending.error is None and ex.takes_calls:
                await until_idle(ex.top)  # Or a pause could decide whether a task just started makes its call.
            wait_s = self._wait_s()
            if wait_s == 0:
                await until_idle(ex)
                if self._wait_s() == 0:
                    return
                continue
            change: asyncio.Future[None] = ex.loop.create_future()
            ex.next_change = change
            timer = None if wait_s is None else outside().run(ex.loop.call_later, wait_s, ex.changed)
            try:
                await change
            finally:
                ex.next_change = None
                if timer is not None:
                    timer.cancel()

    def _wait_s(self) -> float | None:
        """As `stay_s`, for an execution in any state."""
        ex = self.ex
        if ex.fault is not None:
            if any(call.running and call.busy for call in ex.open) or ex.has_leftover_threads:
                return POLL_S  # The worker lives on, so calls in flight end before the run is given up.
            raise ex.fault
        if not ex.validated.done():
            return 0 if ex.stop and ex.lifecycle is not VALIDATING else None
        abandon.wind_down(ex)
        ex.cut_off = [frame for frame in ex.cut_off if frame.threads]
        ended = ex.ending is not None and not ex.void
        if ex.delivering or any(call.busy for call in ex.open) or (ex.cut_off and (ex.waiting or not ended)):
            self._grace_began = None
            return _interrupt_steps(ex)
        run, now, waiting = idle(ex), ex.loop.time(), Waiting.of(ex)
        if run.must_park and self._grace_began is None:
            self._grace_began = now
        if not run.must_park and not run.void:  # The store's clock can jump, and this loop's timers do not follow it.
            for call in [call for call, until in waiting.due.items() if until <= ex.session.now()]:
                waiting.wake(call)
        return stay_s(run, self._grace_began or now, now)


def _interrupt_steps(ex: Execution) -> float | None:
    """Cancel the steps that a hold has run out of patience with. Returns the time until the next such limit."""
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


def _can_be_interrupted(call: Call) -> bool:
    """Whether it is an async step. A plain `def` has to be waited for anyway, so its outcome may as well be kept."""
    inner = call.inner
    return inner is not None and not inner.in_effect and (call.spec.is_async or not inner.threads)
