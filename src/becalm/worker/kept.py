"""The executions that a worker has validated during a hold, and keeps suspended until it claims their runs."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from becalm.runtime import execution
from becalm.runtime.state.execution import Execution, outside
from becalm.runtime.state.lifecycle import CLOSED
from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.runs import checkpoints, runs
from becalm.store.runs.checkpoints import Checkpoint
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql
from becalm.store.workers import early_validations
from becalm.worker.collector import Leftovers

MAX_BYTES = 256 * 2**20
BYTES_PER_ENTRY = 300
MAX_NAMED = 1000
"""A claim that named all that a large worker keeps would read them all for each hundred that it takes."""
FIRST_PICK_S = 0.25
"""After a hold is lifted, how long a worker leaves alone the runs that another keeps."""


class Suspended(NamedTuple):
    ex: Execution
    head: Checkpoint
    """What it was built from, with only the last entry of the journal."""
    size: int
    """An estimate of its memory, in bytes."""

    @classmethod
    def of(cls, ex: Execution, whole: Checkpoint) -> "Suspended":
        return cls(ex, whole.head(), sum(2 * len(body) + BYTES_PER_ENTRY for _, body, _ in whole.links))


class Kept:
    """Each takes one of the worker's free places, until a claimed run needs that."""

    def __init__(self, worker: str, leftovers: Leftovers) -> None:
        self._worker, self._leftovers = worker, leftovers
        self.by_run: dict[int, Suspended] = {}
        self._size = 0
        self._closing: set[asyncio.Task[None]] = set()
        self._rules, self._first_pick_until = -1, 0.0
        self.first_pick_s = 0.0
        """For how much longer, from its latest claim, the worker passes over what others keep."""

    def has_room(self, places: int) -> bool:
        return len(self.by_run) < places and self._size < MAX_BYTES

    def add(self, suspended: Suspended) -> None:
        self.by_run[suspended.ex.run.n] = suspended
        self._size += suspended.size

    def take(self, numbers: Sequence[int]) -> dict[int, Suspended]:
        taken = {n: self.by_run.pop(n) for n in numbers if n in self.by_run}
        self._size -= sum(each.size for each in taken.values())
        return taken

    def discard(self, numbers: Sequence[int]) -> list[RunRow]:
        """Returns the runs of those that it had."""
        taken = self.take(numbers).values()
        for each in taken:
            self.close(each.ex)
        return [each.ex.run for each in taken]

    def close(self, ex: Execution) -> asyncio.Task[None]:
        """Cancel the code of an execution that never went live."""
        ex.move(CLOSED)
        self._closing.add(task := asyncio.Task(execution.close(ex), context=outside()))
        task.add_done_callback(self._closing.discard)
        self._leftovers.add(live=len(self.by_run))
        return task

    async def close_all(self, timeout_s: float | None = None) -> None:
        self.discard(list(self.by_run))
        if self._closing:
            await asyncio.wait(self._closing, timeout=timeout_s)

    def in_claiming_order(self, rules: int, *, by_priority: bool) -> list[tuple[Sql, bool]]:
        """Conditions on the runs to claim, in turn, and whether each lists runs. This runs in the writer's thread."""
        if rules != self._rules:
            self._first_pick_until = time.monotonic() + FIRST_PICK_S * (self._rules >= 0)
            self._rules = rules
        self.first_pick_s = max(0.0, self._first_pick_until - time.monotonic())
        own = [(runs.numbered(list(self.by_run)[:MAX_NAMED]), True)] if self.by_run and not by_priority else []
        return [*own, (early_validations.not_kept_by_others(self._worker) if self.first_pick_s else scopes.TRUE, False)]

    def load(self, tx: Tx, claimed: Sequence[RunRow], taken: Mapping[int, Suspended]) -> list[Checkpoint]:
        """Return the checkpoints of claimed runs: only the head for one that can go on as it is kept."""
        found: dict[int, Checkpoint] = {}
        if taken:
            unedited = early_validations.still_kept(tx, self._worker, list(taken))
            heads = checkpoints.load(tx, [run for run in claimed if run.n in unedited], whole=False)
            found = {each.run.n: each for each in heads if each.follows(taken[each.run.n].head)}
        if cold := [run for run in claimed if run.n not in found]:
            found |= {each.run.n: each for each in checkpoints.load(tx, cold)}
        return [found[run.n] for run in claimed]
