"""The agent's own event-loop timers: `asyncio.sleep`, `timeout`, `wait_for` and the like.

Each firing is a journal entry and takes its turn among the outcomes, so a replay fires the same timers
in the same order without waiting for them.
"""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any

from becalm.journal import entries
from becalm.runtime import journal
from becalm.runtime.scheduler import order
from becalm.runtime.state.clock import real_time
from becalm.runtime.state.execution import Execution, Part, outside

HEAD_START_S = 0.02
"""What arrived while the run was parked comes before a timeout that fell due meanwhile."""
STALL_S = 1.0
"""A timeout's delay is worked out from its deadline, so it comes out shorter if the process stalls in between."""


class Timer(asyncio.TimerHandle):
    """What the agent's code gets in place of a timer of the event loop."""

    ready = True

    def __init__(
        self,
        timers: "Timers",
        id: str,
        delay: float,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        context: Context,
    ) -> None:
        loop = timers.ex.loop
        self.timers, self.id, self.delay = timers, id, min(max(delay, 0.0), 1e12)
        self.callback, self.args, self.context = callback, args, context
        self.counted_from = real_time(loop)
        self.due = self.counted_from + self.delay
        self.task = asyncio.current_task(loop)
        self.armed: asyncio.TimerHandle | None = None
        self.entry: entries.Timer | None = None
        """The record of its firing."""
        super().__init__(timers.ex.clock.shown + self.delay, callback, args, loop, context)
        self.deadline = self.when() if timers.ex.clock.used else None
        """On the run's clock, if that had started."""

    @property
    def is_sleep(self) -> bool:
        return self.id.startswith("sleep")

    def cancel(self) -> None:
        asyncio.Handle.cancel(self)
        self.timers.pending.pop(self.id, None)
        self.disarm()

    def disarm(self) -> None:
        if self.armed is not None:
            self.armed.cancel()
            self.armed = None

    def deliver(self) -> None:
        self.timers.pending.pop(self.id, None)
        self.timers.ex.clock.reach(self.entry)
        if not self.cancelled():
            self.timers.ex.clock.reach_deadline(self.deadline)
            self.timers.ex.top.errors_met += not self.is_sleep
            self.timers.ex.loop.call_soon(self.callback, *self.args, context=self.context)


class Timers(Part):
    """The timers that the agent's own code has set."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.pending: dict[str, Timer] = {}
        self.missed_timeouts = 0
        self._counts = {"sleep": 0, "timeout": 0}
        self._replayed: dict[str, float] | None = {}
        """The delay of each timeout made during the replay. None once the run is live."""
        self._stopped_at: float | None = None

    def add(
        self, delay: float, callback: Callable[..., object], args: tuple[Any, ...], context: Context | None
    ) -> Timer:
        kind = "sleep" if getattr(callback, "__name__", "") == "_set_result_unless_cancelled" else "timeout"
        self._counts[kind] += 1
        id = f"{kind} {self._counts[kind]}"
        timer = self.pending[id] = Timer(self, id, delay, callback, args, context or copy_context())
        if self._replayed is None:
            self._arm(timer)
        elif kind == "timeout":
            self._replayed[id] = timer.delay
        return timer

    def replay(self, entry: entries.Timer) -> bool:
        """Fire the timer that this entry records. False if the code has not made it."""
        id, delay = entry["timer"], entry["delay"]
        self.ex.clock.reach(entry)
        timer = self.pending.get(id)
        if id.startswith("timeout") and self._replayed is not None:
            if _alike(self._replayed.get(id, -1.0), delay):
                if timer is None:
                    return True  # As on the first pass, it was cancelled before its turn.
            else:  # A deploy that adds or removes a timeout shifts the numbers.
                timer = next((t for t in self.pending.values() if not t.is_sleep and _alike(t.delay, delay)), timer)
        if timer is not None:
            timer.deliver()
        return timer is not None

    def earliest(self, *, sleep: bool) -> Timer | None:
        return min((t for t in self.pending.values() if t.is_sleep == sleep), key=lambda t: t.due, default=None)

    def go_live(self, park: entries.Park | None, parked_s: float) -> None:
        """Start the timers that are left, each with the time that it had when the run parked."""
        self._replayed = None
        self.ex.clock.go_live(park, parked_s)
        now = real_time(self.ex.loop)
        saved = {id: (delay, left) for id, delay, left in park.get("timers", ())} if park else {}
        for timer in self.pending.values():
            delay, left = saved.get(timer.id, (-1.0, 0.0))
            same = delay >= 0 and (timer.is_sleep or _alike(delay, timer.delay))
            timer.counted_from = now
            timer.due = now + (max(min(left, timer.delay) - parked_s, HEAD_START_S) if same else timer.delay)
            self._arm(timer)

    def left(self) -> list[tuple[str, float, float]]:
        """(id, delay, seconds left) for each timer."""
        return [(timer.id, timer.delay, self._left(timer)) for timer in self.pending.values()]

    def skip(self, seconds: float) -> None:
        """Bring the timers forward, for a test that has moved the clock."""
        self.ex.clock.skip(seconds)
        for timer in self.pending.values():
            timer.due -= seconds
            self._arm(timer)

    def stop(self) -> None:
        if self._stopped_at is None:
            self._stopped_at = real_time(self.ex.loop)
            self.ex.clock.stop()

    def start(self) -> None:
        if self._stopped_at is None:
            return
        now = real_time(self.ex.loop)
        for timer in self.pending.values():
            timer.due, timer.counted_from = now + self._left(timer), now
            self._arm(timer)
        self._stopped_at = None
        self.ex.clock.start()

    def close(self) -> None:
        for timer in self.pending.values():
            timer.disarm()
        self.pending.clear()

    def _left(self, timer: Timer) -> float:
        now = real_time(self.ex.loop) if self._stopped_at is None else max(self._stopped_at, timer.counted_from)
        return max(0.0, timer.due - now)

    def _arm(self, timer: Timer) -> None:
        timer.disarm()
        timer.armed = outside().run(self.ex.loop.call_at, timer.due, self._due, timer)

    def _due(self, timer: Timer) -> None:
        ex = self.ex
        if ex.over or ex.void or (self._stopped_at is not None and not self._fires_while_stopped(timer)):
            return
        del self.pending[timer.id]
        timer.entry = {"is": "timer", "timer": timer.id, "delay": round(timer.delay, 3)}
        if self.ex.clock.used:
            timer.entry["clock"] = self.ex.clock.ticks(timer.deadline)
        journal.note(ex, timer.entry)
        order.add(ex.top, timer)

    def _fires_while_stopped(self, timer: Timer) -> bool:
        """A timeout around nothing but calls in flight still ends them, as it would with no pause."""
        guarded = [call for call in self.ex.top.calls if timer.task in list(self.ex.top.lineage(call.asker))]
        return bool(guarded) and all(call not in self.ex.waiting and call.inner_waits == 0 for call in guarded)


def _alike(one: float, other: float) -> bool:
    return one >= 0 and math.isclose(one, other, rel_tol=0.1, abs_tol=STALL_S)
