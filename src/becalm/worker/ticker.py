"""A worker's part in schedules: it starts the due ticks of those whose agent it knows."""

import logging
import math
from functools import partial

from becalm.model.errors import BadInput, Refused
from becalm.model.names import visible
from becalm.rules.schedules import Schedule
from becalm.store import run_keys, scopes
from becalm.store.connection import Tx
from becalm.store.group_commit.batch import Batch
from becalm.store.schedules import schedules, ticks
from becalm.store.scopes import Sql
from becalm.worker.host import Host

log = logging.getLogger("becalm")

SOONEST_S = 0.01
WAITING_S = 0.5
"""How often it looks while a tick waits for an earlier run, or for a hold."""


class Ticker:
    """Asks the store only when a tick is due, the rules have changed, or the clock has gone back."""

    more_soon = False

    def __init__(self, host: Host, among: Sql) -> None:
        self._session = host.session
        self._agents = host.agents if among == scopes.TRUE else {}  # A worker for one family starts no other.
        self._rules, self._looked_at, self._due_at = -1, 0.0, math.inf
        self._warned: set[str] = set()

    async def look(self, *, may_be_idle: bool) -> float:
        session, rules = self._session, self._session.rules
        if rules.scheduled.isdisjoint(self._agents):
            return math.inf
        if may_be_idle or rules.version != self._rules or not self._looked_at - 1 <= session.now() < self._due_at:
            self._rules = rules.version
            while True:
                names, self._looked_at, self._due_at = await session.read(self._look)
                if not names:
                    break
                self._due_at = self._looked_at  # There may be more than one transaction takes.
                started = await session.transact(partial(_advance, names))
                if started or not may_be_idle:
                    break
        return max(SOONEST_S, self._due_at - session.now())

    def _look(self, tx: Tx) -> tuple[list[str], float, float]:
        """Return the schedules to advance, the time, and when to look again if there are none."""
        known = (each for each in schedules.all_schedules(tx) if each.agent in self._agents)
        own = [each for each in known if self._can_read(tx, each)]
        times = [each.next_tick if each.next_tick > tx.now else tx.now + WAITING_S for each in own]
        in_force = ticks.holds_bearing_on(tx, own)
        names = [each.name for each in own if ticks.needs_advancing(tx, each, in_force) and run_keys.can_read(tx)]
        return names, tx.now, min(times, default=math.inf)

    def _can_read(self, tx: Tx, schedule: Schedule) -> bool:
        """One that this machine cannot work out is left to other workers, and stops no other schedule."""
        try:
            schedule.timing.after(schedule.next_tick)
            schedules.check_input(tx, schedule)
        except (BadInput, Refused) as error:
            if schedule.name not in self._warned:
                log.warning("This worker starts no run of the schedule %s. %s", visible(schedule.name), error)
            self._warned.add(schedule.name)
            return False
        return True


def _advance(names: list[str], batch: Batch) -> int:
    return sum(ticks.advance(batch.tx, name) for name in names)
