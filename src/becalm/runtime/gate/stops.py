"""Stopping one turn of an agent, which then goes on with the next."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from becalm.runtime import journal
from becalm.runtime.gate.gate import Check
from becalm.runtime.gate.leases import STORE
from becalm.runtime.scheduler import order
from becalm.runtime.scheduler.tasks import OwnTasks, until_idle
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.state.execution import Call, Execution, Part
from becalm.runtime.state.waits import Wait
from becalm.store.group_commit.batch import Write
from becalm.store.runs import inbox

POLL_S = 0.005
PATIENCE_S = 2.0
"""How long a stop waits for a thread while others are in calls. It may be waiting for a lock that one of them has."""


class Stops(Part):
    """The agent's `stoppable` blocks. A stop takes its turn among the outcomes, so a replay meets it there too."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.entered = self.under_way = self._taken_upto = 0
        """Counts of blocks, and of looks and stops under way; and the last stop's place in the inbox."""
        self.open: dict[int, Callable[[], None]] = {}
        """What stops each open block, by its number."""
        self._waiting_since: float | None = None

    def look(self) -> None:
        """See whether a stop has been asked for. No call starts, and the run does not park, until that is known."""
        if self.open and self.ex.live:
            self.under_way, self.ex.delivering = self.under_way + 1, self.ex.delivering + 1
            OwnTasks.of(self.ex).start(self._look())

    def waits_for_threads(self) -> bool:
        """Whether the next stop waits until the agent's threads block. A replay could not find where it met them."""
        top = self.ex.top
        if not top.threads or not (top.calls or Timers.of(self.ex).pending):
            self._waiting_since = None
            return bool(top.threads)
        self._waiting_since = self._waiting_since or time.monotonic()
        return time.monotonic() < self._waiting_since + PATIENCE_S

    def deliver(self, blocks: int) -> None:
        self._waiting_since = None
        for number in [number for number in self.open if number <= blocks]:
            self.open.pop(number)()

    async def _look(self) -> None:
        ex = self.ex
        found = await ex.session.read(lambda tx: inbox.stops(tx, ex.run.n, self._taken_upto))
        ex.delivering -= 1
        if found and found[-1] > self._taken_upto and self.open and not ex.void and not ex.over:
            self._taken_upto = found[-1]
            journal.add(ex, {"is": "stop", "blocks": self.entered})
            journal.send(ex, Write.doing(ex.claim, lambda tx: inbox.mark(tx, found, taken=True)))
            order.add(ex.top, _Stop(self, self.entered))
        else:
            self.done()

    def done(self) -> None:
        self.under_way -= 1
        self.ex.look_again()


@dataclass
class _Stop:
    stops: Stops
    blocks: int
    ready: bool = True

    def deliver(self) -> None:
        ex = self.stops.ex
        if self.stops.open and self.stops.waits_for_threads():
            self.ready = False
            order.put_back(ex.top, self)
            OwnTasks.of(ex).start(self._once_threads_block())
        else:
            self.stops.deliver(self.blocks)
            OwnTasks.of(ex).start(self._once_it_has_arrived())

    async def _once_threads_block(self) -> None:
        while self.stops.waits_for_threads():
            await asyncio.sleep(POLL_S)
        self.ready = True
        order.deliver_soon(self.stops.ex.top)

    async def _once_it_has_arrived(self) -> None:
        await until_idle(self.stops.ex.top)
        self.stops.done()


class Stop(Check):
    """Stops calls while a stop may be on its way to the agent."""

    def blocks(self, call: Call) -> Wait | None:
        if Stops in call.ex.parts and Stops.of(call.ex).under_way and not call.frame.in_effect:
            return Wait(STORE, "Its turn may have been stopped.")
        return None
