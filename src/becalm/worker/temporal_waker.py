"""Carries wake-ups from the store to Temporal."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.group_commit.batch import Batch
from becalm.store.runs import runs
from becalm.store.workers import placements, workers
from becalm.store.workers.placements import Placement
from becalm.worker.host import Host
from becalm.worker.temporal_activities import WAKE_AGAIN_S
from becalm.worker.temporal_workflow import RUN, WAKE, following

log = logging.getLogger("becalm")

AT_ONCE = 50
ENDED_EVERY_S = 1.0
RPC_TIMEOUT = timedelta(seconds=5)


class Waker:
    def __init__(self, host: Host, client: Client, queue: str) -> None:
        self._host, self._client, self._queue = host, client, queue
        self._ended_due = 0.0
        self._away = False

    async def wake_due(self) -> bool:
        """Returns whether more may be due at once."""
        session = self._host.session
        room = min(session.worker.concurrency - len(self._host.tasks), AT_ONCE)
        due = await session.read(lambda tx: self._ready(tx, room) + self._ended(tx))
        if due:
            mine = await session.transact(
                lambda batch: placements.note_woken(batch.tx, due, WAKE_AGAIN_S), exclusive=False
            )
            await self._wake_all(mine)
        return len(due) >= AT_ONCE

    def idle(self, tx: Tx) -> bool:
        batch = Batch(tx, self._host.session.rules)
        return not (
            batch.rules.holds.is_ramping(tx.now)
            or runs.exists(tx, runs.RUNNING)
            or runs.exists(tx, self._host.ready(batch, scopes.TRUE))
            or placements.ended(tx, self._queue, 1)
        )

    def _ready(self, tx: Tx, room: int) -> list[Placement]:
        ready = self._host.ready(Batch(tx, self._host.session.rules), scopes.TRUE)
        if room <= 0 or not placements.ready(tx, self._queue, ready, 1):
            return []
        # A backlog stays in the store, where a hold can reach it and nothing has to be woken again and again.
        slots = sum(worker.concurrency for worker in workers.all_workers(tx))
        room = min(room, max(0, slots - placements.unanswered(tx, self._queue)))
        order = self._host.session.rules.order
        return self._host.turns.share(tx, order, ready, room, lambda *these: placements.ready(tx, self._queue, *these))

    def _ended(self, tx: Tx) -> list[Placement]:
        if (began := time.monotonic()) < self._ended_due:
            return []
        found = placements.ended(tx, self._queue, AT_ONCE)
        if len(found) < AT_ONCE:  # It reads a row for every open workflow, so it gets a small share of the time.
            self._ended_due = began + max(ENDED_EVERY_S, 20 * (time.monotonic() - began))
        return found

    async def _wake_all(self, due: list[Placement]) -> None:
        """A Temporal that does not answer must not use up the worker's drain."""
        waking = asyncio.gather(*map(self._wake, due))
        while not waking.done() and not self._host.draining:
            await asyncio.wait([waking], timeout=0.1)
        waking.cancel()
        with suppress(asyncio.CancelledError):
            await waking

    async def _wake(self, placed: Placement) -> None:
        """A failure needs no retry here: the run stays due."""
        try:
            await self._signal(placed)
        except RPCError as error:
            if not self._away:
                log.warning("Temporal did not take a wake-up (%s). Runs wait until it does.", error.message)
            self._away = True
        else:
            if self._away:
                log.warning("Temporal is back.")
            self._away = False

    async def _signal(self, placed: Placement) -> None:
        if placed.workflow == Placement.own(placed.run, self._queue).workflow:
            await self._client.start_workflow(
                RUN,
                following(placed.run, result=False),
                id=placed.workflow,
                task_queue=self._queue,
                start_signal=WAKE,
                rpc_timeout=RPC_TIMEOUT,
            )
            return
        try:
            handle = self._client.get_workflow_handle(placed.workflow, run_id=placed.instance)
            await handle.signal(WAKE, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            # It was terminated. The run goes on under a workflow of becalm's own.
            await self._host.session.transact(lambda batch: placements.drop(batch.tx, placed), exclusive=False)
