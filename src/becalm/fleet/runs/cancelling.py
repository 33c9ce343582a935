"""Cancelling runs."""

import sys
from collections.abc import Sequence
from typing import Unpack

from becalm.fleet.actions import Operator
from becalm.fleet.selection import Changed, select
from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.model.actor import Actor
from becalm.model.scope import Where, passing_scope
from becalm.model.status import FINAL
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.events import NewEvent
from becalm.store.runs import checkpoints, claims, runs
from becalm.store.runs.claims import Release
from becalm.store.runs.runs import RunRow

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
        named = select(tx, scope, runs.UNFINISHED)
        family = {run.n: run for run in (*named, *runs.descendants(tx, [run.id for run in named]))}
        chosen = [run for _, run in sorted(family.items()) if run.status not in FINAL]
        skipped = {run.id: f"It is {run.status}." for run in named if run.status in FINAL}
        if chosen and not dry_run:
            runs.ask_to_cancel(tx, [run.n for run in chosen], "clean_up" if clean_up else "now")
            told = [NewEvent("cancel", run.id, reason, {"agent": run.agent, "clean_up": clean_up}) for run in chosen]
            events.add_all(tx, op.actor, told)
            parked = [run for run in chosen if run.worker is None and not (clean_up and run.fence)]
            skipped |= end_parked(op.actor, tx, parked)
    return Changed([run.id for run in chosen if run.id not in skipped], skipped, dry_run)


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
