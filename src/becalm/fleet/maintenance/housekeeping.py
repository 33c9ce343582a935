"""Looking after the store itself."""

from dataclasses import dataclass
from typing import Unpack

from becalm.fleet.operator import Operator
from becalm.fleet.selection import Changed
from becalm.model.duration import Duration, seconds
from becalm.model.scope import Where, passing_scope
from becalm.store import events, scopes
from becalm.store.connection import Tx
from becalm.store.events import NewEvent
from becalm.store.migrations import FORMAT
from becalm.store.runs import runs, started
from becalm.store.scopes import Sql

PRUNE_AT_ONCE = 200


@dataclass(frozen=True)
class Initialised:
    store: str
    format: int
    previous_format: int | None
    """None if the store is new."""


def init(op: Operator) -> Initialised:
    """Create the store, or upgrade it to this release's format. Safe to repeat, and to run from many places at once."""
    return Initialised(op.store.dialect.shown, FORMAT, op.store.init() or None)


def _would_prune(tx: Tx, before_time: float, selected: Sql) -> list[str]:
    """Pruning a failed run frees its descendants, which may have failed too."""
    failed: list[int] = []
    while True:
        found = runs.find(tx, scopes.both(runs.prunable(before_time, failed), selected))
        known, failed = failed, [run.n for run in found if run.status == "failed"]
        if failed == known:
            return [run.id for run in found]


def prune(
    op: Operator,
    *ids: str,
    older_than: Duration,
    reason: str | None = None,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> Changed:
    """Delete runs that finished longer ago than `older_than`, with their journals. Their ids stay taken."""
    scope = passing_scope(ids, where, required=False)
    age_s = seconds(older_than, "--older-than")
    with op.store.read() as tx:
        selected = scopes.selected(scope, (), tx.now)
        if dry_run:
            return Changed(_would_prune(tx, tx.now - age_s, selected), dry_run=True)
        old = scopes.both(runs.prunable(tx.now - age_s), selected)
    pruned: list[str] = []
    while True:  # In parts, so that workers can commit in between.
        with op.store.write() as tx:
            found = runs.find(tx, old, limit=PRUNE_AT_ONCE)
            started.remember_pruned(tx, found)
            runs.delete(tx, [run.n for run in found])
            told = [
                NewEvent(
                    "prune", run.id, reason, {"agent": run.agent, "seq": run.head_seq, "head": run.head_hash.hex()}
                )
                for run in found
            ]
            events.add_all(tx, op.actor, told)
        if not found:
            return Changed(pruned)
        pruned += [run.id for run in found]
