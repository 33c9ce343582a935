"""Cancelling runs."""

import sys
import time
from collections.abc import Sequence
from typing import Unpack

from becalm.fleet.actions import Operator
from becalm.fleet.selection import Changed, select
from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.model.actor import Actor
from becalm.model.scope import Where, passing_scope
from becalm.model.status import FINAL
from becalm.store import events, scopes
from becalm.store.connection import Tx
from becalm.store.events import NewEvent
from becalm.store.holds import holds
from becalm.store.runs import checkpoints, claims, runs
from becalm.store.runs.claims import Release
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql

AT_ONCE = 2000
WORKERS_TURN_S = 0.012
"""SQLite has no queue for its lock, and one who has waited long asks every 10 ms."""
_CANCELLED = Release("cancelled", event="cancelled")


def cancel(
    op: Operator,
    *ids: str,
    clean_up: bool = False,
    reason: str | None = None,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> Changed:
    """End runs and their children. A call in flight finishes first, and an effect in doubt must be resolved first.

    With `clean_up` the agent gets CancelledError, and may make calls while it unwinds.
    """
    scope = passing_scope(ids, where)
    with op.changing(dry_run) as tx:
        skipped = {
            run.id: f"It is {run.status}." for run in (select(tx, scope) if scope.ids else ()) if run.status in FINAL
        }
        named = scopes.selected(scope, holds.merged(tx), tx.now)
        numbers = runs.unfinished_families(tx, named if scope.ids else scopes.both(named, runs.UNFINISHED))
        parts, chosen = [numbers[at : at + AT_ONCE] for at in range(0, len(numbers), AT_ONCE)], []
        for part in parts:
            found = runs.ids_and_agents(tx, part)
            chosen += [id for id, _ in found]
            if not dry_run:
                runs.ask_to_cancel(tx, part, "clean_up" if clean_up else "now")
                told = [NewEvent("cancel", id, reason, {"agent": agent, "clean_up": clean_up}) for id, agent in found]
                events.add_all(tx, op.actor, told)
        if parts and not dry_run:
            skipped |= _end(op, tx, parts[0], clean_up)
    # No call of theirs starts any more, and a worker that takes one ends it. So workers get a turn between the parts.
    for part in () if dry_run else parts[1:]:
        with op.store.read() as tx:
            left = runs.exists(tx, _to_end(part, clean_up))
        if left:
            time.sleep(WORKERS_TURN_S)
            with op.store.write() as tx:
                skipped |= _end(op, tx, part, clean_up)
    return Changed([id for id in chosen if id not in skipped], skipped, dry_run)


def _end(op: Operator, tx: Tx, numbers: Sequence[int], clean_up: bool) -> dict[str, str]:
    return end_parked(op.actor, tx, runs.find(tx, _to_end(numbers, clean_up))[::-1])


def _to_end(numbers: Sequence[int], clean_up: bool) -> Sql:
    """Those that need no worker: none has them, and they have nothing to clean up."""
    parked = Sql(f"r.worker IS NULL AND r.status {runs.NOT_FINAL} AND r.cancel IS NOT NULL")
    return scopes.both(runs.numbered(numbers), parked, Sql("r.fence = 0") if clean_up else scopes.TRUE)


def end_parked(actor: Actor, tx: Tx, parked: Sequence[RunRow]) -> dict[str, str]:
    """End these runs as cancelled, apart from those with an effect that may have happened.

    Returns the runs that are left to a newer worker, which alone can tell that, with the reason.
    """
    ended, left = [], {}
    for run in parked:
        try:
            name = _open_effect(tx, run) if run.unsure else None
        except NewerRelease as error:
            left[run.id] = f"It may have an effect in doubt, so a newer worker will finish cancelling it. {error}"
            runs.requeue(tx, [run.n])
        else:
            ended.append((run, run.head_seq, run.head_hash, _CANCELLED if name is None else _in_doubt(run, name)))
    if ended:
        claims.release(tx, ended, actor)
    return left


def _in_doubt(run: RunRow, name: str) -> Release:
    because = f"{name} may have happened, and the run cannot end until that is known."
    event = None if run.status == "in_doubt" else "in_doubt"
    return Release("in_doubt", because, unsure=True, wakeups_seen=sys.maxsize, event=event, data={"names": [name]})


def _open_effect(tx: Tx, run: RunRow) -> str | None:
    try:
        return next((record.name for record in checkpoints.load(tx, [run])[0].decided_history().unsure()), None)
    except BrokenChain:
        return None  # Nothing can be learned from it, and cancelling is the only way to be rid of it.
