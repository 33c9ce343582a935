"""Cancelling runs."""

import sys
from collections.abc import Sequence
from typing import Unpack

from becalm.fleet.operator import Operator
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
            events.add_all(
                tx,
                op.actor,
                [NewEvent("cancel", run.id, reason, {"agent": run.agent, "clean_up": clean_up}) for run in chosen],
            )
            parked = [run for run in chosen if run.worker is None and not (clean_up and run.fence)]
            skipped |= end_parked(op.actor, tx, parked)
    return Changed([run.id for run in chosen if run.id not in skipped], skipped, dry_run)


def end_as_cancelled(actor: Actor, tx: Tx, parked: Sequence[RunRow]) -> None:
    _release(actor, tx, [(run, _CANCELLED) for run in parked])


def end_parked(actor: Actor, tx: Tx, parked: Sequence[RunRow]) -> dict[str, str]:
    """End these runs as cancelled, apart from those with an effect that may have happened.

    Returns the runs that are left to a newer worker, which alone can tell that, with the reason.
    """
    doubts, left = {}, {}
    for run in (run for run in parked if run.unsure):
        try:
            if name := _open_effect(tx, run):
                doubts[run.n] = name
        except NewerRelease as error:
            left[run.id] = f"It may have an effect in doubt, so a newer worker will finish cancelling it. {error}"
            runs.requeue(tx, [run.n])
    _release(actor, tx, [(run, _CANCELLED) for run in parked if run.n not in doubts and run.id not in left])
    for run in (run for run in parked if run.n in doubts):
        because = f"{doubts[run.n]} may have happened, and the run cannot end until that is known."
        event = None if run.status == "in_doubt" else "in_doubt"
        data = {"names": [doubts[run.n]]}
        in_doubt = Release("in_doubt", because, unsure=True, wakeups_seen=sys.maxsize, event=event, data=data)
        _release(actor, tx, [(run, in_doubt)])
    return left


def _open_effect(tx: Tx, run: RunRow) -> str | None:
    try:
        return next((record.name for record in checkpoints.load(tx, [run])[0].decided_history().unsure()), None)
    except BrokenChain:
        return None  # Nothing can be learned from it, and cancelling is the only way to be rid of it.


def _release(actor: Actor, tx: Tx, ended: Sequence[tuple[RunRow, Release]]) -> None:
    if ended:
        claims.release(tx, [(run, run.head_seq, run.head_hash, how) for run, how in ended], actor)
