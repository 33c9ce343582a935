"""Getting a fleet going again after its store went back in time."""

import time
from dataclasses import dataclass, field
from typing import Unpack

from becalm.fleet.operator import Operator
from becalm.fleet.selection import Changed, Run, select
from becalm.fleet.workers import worker_infos
from becalm.model.scope import Scope, Where, passing_scope
from becalm.store import events
from becalm.store.events import NewEvent
from becalm.store.holds import holds
from becalm.store.ledger import ledger
from becalm.store.restores import restores
from becalm.store.runs import restored_runs, runs
from becalm.store.runs.restored_runs import LISTED, LOST_COMMITS

POLL_S = 0.1


@dataclass(frozen=True)
class Recovery:
    restored_to: float | None
    """The store may have forgotten whatever came after this time. None if it never went back."""
    hold: str | None = None
    """The hold that the restore placed, until it is lifted."""
    reason: str | None = None
    runs: list[Run] = field(default_factory=list)
    """Those that may have gone further than the store says. Their next effects count as possibly done."""
    silent_workers: list[str] = field(default_factory=list)
    """Workers that the store knows, and that are neither answering nor known to be dead."""
    has_ledger: bool = False


def recovery(op: Operator) -> Recovery:
    """Hold the fleet if the store went back in time, and say what must be looked at before it goes on."""
    store, began = op.store, time.monotonic()
    while True:
        with store.write() as tx:
            standing = restores.check(tx, store.dialect.shown, store.watermarks(), waited_s=time.monotonic() - began)
        if standing is not None:
            break
        time.sleep(POLL_S)
    if not standing.restored_at:
        return Recovery(None)
    with store.read() as tx:
        hold = next((each for each in holds.active(tx) if each.id == LOST_COMMITS), None)
        listed = select(tx, Scope(), LISTED)
        return Recovery(
            standing.restored_to,
            hold.id if hold else None,
            hold.reason if hold else None,
            [Run.of(run) for run in reversed(listed)],
            [worker.id for worker in worker_infos(tx) if worker.state == "silent"],
            ledger.pepper(tx) is not None,
        )


def clear_recovery(
    op: Operator, *ids: str, reason: str | None = None, dry_run: bool = False, **where: Unpack[Where]
) -> Changed:
    """Say that runs made no effect which the store forgot, so that their next effects simply run."""
    scope = passing_scope(ids, where)
    with op.changing(dry_run) as tx:
        named = select(tx, scope, LISTED)[::-1]
        listed = restored_runs.among(tx, [run.n for run in named])
        if not dry_run:
            restored_runs.clear(tx, list(listed))
            runs.wake(tx, [run.n for run in named if run.n in listed and run.status in ("in_doubt", "running")])
            told = [NewEvent("cleared", run.id, reason, {"agent": run.agent}) for run in named if run.n in listed]
            events.add_all(tx, op.actor, told)
    return Changed(
        [run.id for run in named if run.n in listed],
        {run.id: "It is not on the list." for run in named if run.n not in listed},
        dry_run,
    )
