"""Waking the runs that parked for a limit. Every worker does this, so no crash can leave them asleep."""

import math

from becalm.runtime.gate.queues import most_waiting
from becalm.store import scopes
from becalm.store.limits import parked
from becalm.store.scopes import Sql
from becalm.worker.host import Host

EVERY_S = 0.1


class Recalls:
    """A worker that is full leaves this to others: a run that is woken gives up its place in line."""

    def __init__(self, host: Host, among: Sql) -> None:
        self._host, self._looked_at, self.more_soon = host, 0.0, False
        self._mine = scopes.both(Sql("r.agent IN (?...)", (host.session.worker.agents,)), among)

    async def look(self, *, may_be_idle: bool) -> float:
        session = self._host.session
        if not session.rules.limits or len(self._host.tasks) >= session.worker.concurrency:
            self.more_soon = False
        elif may_be_idle or not 0 <= session.now() - self._looked_at < EVERY_S:
            self._looked_at, room = session.now(), most_waiting(session.worker.concurrency)
            due = await session.read(lambda tx: parked.due(tx, room))
            self.more_soon = bool(due.moving)
            if may_be_idle and due.moving:
                self.more_soon = await session.read(lambda tx: parked.any_among(tx, due.moving, self._mine))
            if due.recalls or due.over:
                await session.transact(
                    lambda batch: parked.recall(batch.tx, room, batch.rules.holds.merged(batch.tx.now))
                )
        return EVERY_S if self.more_soon else math.inf
