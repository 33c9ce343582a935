"""A worker's part in noticing that the store went back in time: it vouches for its commits, and leaves a mark."""

import logging

from becalm.store.connection import Identity, Tx
from becalm.store.database import Store
from becalm.store.holds import holds
from becalm.store.restores import restores
from becalm.store.restores.watermarks import Watermark
from becalm.store.runs.restored_runs import LOST_COMMITS
from becalm.store.workers import workers

log = logging.getLogger("becalm")


class Forgotten(Exception):
    """The store lacks commits that it had confirmed."""


class RestoreCheck:
    def __init__(self, store: Store, worker: str) -> None:
        self.identity: Identity | None = None
        """That of the database which it last checked."""
        self._store, self._worker, self._marks = store, worker, store.watermarks()
        self._mark: Watermark | None = None
        self._outdone: list[Watermark] = []

    def check(self, confirmed: int, *, waited_s: float) -> bool:
        """Hold the fleet if the store went back. False while that is undecided. Raises Forgotten."""
        where = self._store.dialect.shown
        with self._store.transaction("exclusive") as tx:
            self.find_commits(tx, confirmed)
            workers.vouch(tx, self._worker)
            if (standing := restores.check(tx, where, self._marks, waited_s=waited_s)) is None:
                return False
            identity, outdone = tx.identity, restores.outdone(tx, where, standing, self._marks)
            hold = holds.named(tx, LOST_COMMITS)
        if hold is not None and hold.lifted_at is None:
            log.warning("The fleet is held. %s See what to do: becalm recovery", hold.reason)
        self._marks.close()
        self.identity, self._outdone = identity, outdone
        self._mark = Watermark(standing.fleet, where, standing.restored_at, self._worker, 0)
        return True

    def follow(self, tx: Tx) -> None:
        """Another process may have found that the store went back, and later marks belong to the new history."""
        if self._mark is not None and restores.standing(tx).restored_at != self._mark.restored_at:
            self.identity = None

    def find_commits(self, tx: Tx, confirmed: int) -> None:
        """Raises Forgotten unless the store has this many of the worker's commits."""
        if confirmed and workers.last_commits(tx, [self._worker]).get(self._worker, 0) < confirmed:
            raise Forgotten

    def note(self, commit: int) -> None:
        """Leave a mark that this commit is durable."""
        if self._mark is not None:
            self._marks.write(self._mark._replace(position=commit), keep_open=True)
        while self._outdone:
            self._marks.delete(self._outdone.pop())

    def close(self) -> None:
        self._marks.close()
