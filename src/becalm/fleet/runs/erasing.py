"""Erasing what runs held of a customer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from becalm.fleet import maintenance
from becalm.fleet.actions import Operator
from becalm.fleet.selection import Changed, select
from becalm.model.errors import Conflict
from becalm.model.names import counted, shell
from becalm.model.scope import Scope, Where, passing_scope
from becalm.model.status import FINAL, in_words
from becalm.store import amending, run_keys, scopes
from becalm.store.connection import Tx
from becalm.store.limits import limits
from becalm.store.runs import runs, started
from becalm.store.runs.runs import RunRow
from becalm.store.workers import workers


def erase(op: Operator, *ids: str, reason: str | None = None, dry_run: bool = False, **where: Unpack[Where]) -> Changed:
    """Delete finished runs and their children, with all that the store and its free space have of their values.

    Nothing is erased unless all of them can be. A run that was pruned has no labels, so it must be named by its id.
    """
    scope = passing_scope(ids, where)
    with op.store.read() as tx:
        chosen, pruned = _chosen(tx, scope)
        _refuse_those_in_use(tx, chosen)
        kept = _kept_parents(tx, chosen)
    erased = [*pruned, *(run.id for run in chosen)]
    if dry_run:
        return Changed(erased, kept, dry_run=True)
    # Children first, so that if this is cut off, the same scope finds whatever is left.
    newest_first = erased[::-1]
    for at in range(0, len(erased), maintenance.PRUNE_AT_ONCE):
        with op.store.write() as tx:
            some = newest_first[at : at + maintenance.PRUNE_AT_ONCE]
            rows = runs.with_ids(tx, some)
            _refuse_those_in_use(tx, rows, among=chosen)
            maintenance.delete_runs(op, tx, rows, None, remember_inputs=False)
            started.forget_inputs(tx, some)
            amending.erase(tx, op.actor, some, reason)
            run_keys.delete(tx, some)
    with op.store.write() as tx:
        limits.delete_unused_buckets(tx)  # They are named by labels' values.
    op.store.wipe_free_space()
    maintenance.delete_unused_contents(op)
    return Changed(erased, kept)


def _chosen(tx: Tx, scope: Scope) -> tuple[list[RunRow], list[str]]:
    """Return the runs with their descendants, oldest first, and those that were named and are already gone."""
    present = {run.id for run in runs.with_ids(tx, scope.ids)}
    pruned = [id for id in started.pruned(tx, scope.ids) if id not in present] if scope == Scope(ids=scope.ids) else []
    left = tuple(id for id in scope.ids if id not in pruned)
    named = [] if pruned and not left else select(tx, replace(scope, ids=left), scopes.TRUE)
    family = {run.n: run for run in (*named, *runs.descendants(tx, [*pruned, *(run.id for run in named)]))}
    return [run for _, run in sorted(family.items())], pruned


def _refuse_those_in_use(tx: Tx, rows: Sequence[RunRow], among: Sequence[RunRow] | None = None) -> None:
    if unfinished := [run for run in rows if run.status not in FINAL]:
        first = unfinished[0]
        raise Conflict(
            f"{counted(len(unfinished), 'run')} cannot be erased yet: {first.id} is {in_words(first.status)}. "
            f"Let them end, or use the same scope with: becalm cancel {shell(first.id)}"
        )
    for run in rows:
        if run.fence and (stale := workers.stale_claimants(tx, run.n)):
            raise Conflict(f"Run {run.id} may still have a call in flight on {stale[0]}. See: becalm workers")
    for parent, child in _parents(tx, rows, among or rows):
        if parent.status not in ("done", "cancelled"):
            raise Conflict(
                f"Run {child.id} cannot be erased yet: {parent.id} started it, and may still ask for its result. "
                f"Let that end, or erase it too: becalm show {shell(parent.id)}"
            )


def _kept_parents(tx: Tx, chosen: Sequence[RunRow]) -> dict[str, str]:
    return {
        parent.id: f"It is outside the scope, and still has the input and the result of its child {child.id}."
        for parent, child in _parents(tx, chosen, chosen)
    }


def _parents(tx: Tx, rows: Sequence[RunRow], among: Sequence[RunRow]) -> list[tuple[RunRow, RunRow]]:
    """Return each parent that is not among those being erased, with one of its children."""
    going = {run.n for run in among}
    children = {run.parent: run for run in rows if run.parent is not None and run.parent not in going}
    return [(parent, children[parent.n]) for parent in runs.with_numbers(tx, list(children))]
