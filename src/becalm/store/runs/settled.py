"""The runs whose journals have the outcome of every effect that they began."""

from collections.abc import Sequence

from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.runs import runs, started
from becalm.store.runs.restored_runs import LISTED
from becalm.store.scopes import Sql

_AT_REST = Sql("r.worker IS NULL AND r.unsure = 0 AND NOT EXISTS (SELECT 1 FROM ghosts g WHERE g.run = r.n)")


def among(tx: Tx, ids: Sequence[str]) -> set[str]:
    """A run that the store has never heard of is not among them: a restore may have forgotten it."""
    found = runs.find(tx, scopes.both(Sql("r.id IN (?...)", (list(ids),)), _AT_REST, scopes.negate(LISTED)))
    return {run.id for run in found} | started.pruned(tx, ids).keys()
