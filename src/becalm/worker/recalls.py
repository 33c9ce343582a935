"""Waking the runs that parked for a limit. Every worker does this, so no crash can leave them asleep."""

from becalm.runtime.gate.queues import most_waiting
from becalm.store import scopes
from becalm.store.group_commit.session import Session
from becalm.store.limits import parked
from becalm.store.scopes import Sql

EVERY_S = 0.1


class Recalls:
    def __init__(self, session: Session) -> None:
        self._session, self._looked_at = session, 0.0
        self.more_soon = False
        """Whether runs will be woken so soon that the worker is not idle."""

    async def look(self, *, may_be_idle: bool, among: Sql = scopes.TRUE) -> None:
        """With no limit set, this asks nothing of the store. `among` are the runs that the worker would take."""
        session, room = self._session, most_waiting(self._session.worker.concurrency)
        if not session.rules.limits:
            self.more_soon = False
        elif may_be_idle or not 0 <= session.now() - self._looked_at < EVERY_S:
            self._looked_at = session.now()
            due = await session.read(lambda tx: parked.due(tx, room))
            self.more_soon = bool(due.moving)
            if may_be_idle and due.moving:
                mine = scopes.both(Sql("r.agent IN (?...)", (session.worker.agents,)), among)
                self.more_soon = await session.read(lambda tx: parked.any_among(tx, due.moving, mine))
            if due.recalls or due.over:
                await session.transact(lambda batch: parked.recall(batch.tx, room))
