"""Jumps over the waits that keep a run on its worker: back-offs, `asyncio.sleep`, and very short timers."""

import asyncio

from becalm.runtime import parking
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.state.execution import Execution
from becalm.store import clock, scopes
from becalm.store.group_commit.batch import Batch
from becalm.store.runs import claims, runs
from becalm.worker.host import Host

POLL_S = 0.005
WORTH_S = 0.02


async def skip_waits(host: Host) -> None:
    while True:
        callbacks = _callbacks(host)
        await asyncio.sleep(POLL_S)
        if callbacks == _callbacks(host) and (idle_s := _idle_s(host)) > WORTH_S:
            await _skip(host, idle_s)


async def _skip(host: Host, idle_s: float) -> None:
    def advance(batch: Batch) -> float:
        tx = batch.tx
        if runs.exists(tx, host.ready(batch, scopes.TRUE)) or runs.count(tx, runs.RUNNING) != len(host.executions):
            return 0.0
        due = claims.next_due(tx)
        seconds = idle_s if due is None else min(idle_s, due - tx.now)
        clock.advance(tx, seconds)
        return seconds

    callbacks = _callbacks(host)
    if skipped_s := await host.session.transact(advance):
        await host.session.transact(lambda batch: None)  # This commit brings the new time.
        still_idle = callbacks == _callbacks(host) and _idle_s(host) > 0
        for ex in host.executions.values():
            if still_idle:
                Timers.of(ex).skip(skipped_s)
            ex.look_again()


def _callbacks(host: Host) -> dict[tuple[int, int], int]:
    return {key: ex.callbacks for key, ex in host.executions.items()}


def _idle_s(host: Host) -> float:
    """How long nothing at all will happen on this worker."""
    if len(host.tasks) != len(host.executions):
        return 0.0
    return min(map(_lingers_s, host.executions.values()), default=0.0)


def _lingers_s(ex: Execution) -> float:
    working = ex.delivering or ex.top.threads or any(call.busy for call in ex.open)
    if working or not ex.live or ex.stop or any(wait.stops_time for wait in ex.waiting.values()):
        return 0.0
    run = parking.idle(ex)
    ends = [*run.timers, *(left_s for _, left_s in run.waits if left_s is not None)]
    return min(ends, default=0.0) if run.ending_soon or not run.waits else 0.0
