"""The runs that may have gone further than their journals say, because the store went back in time."""

from collections.abc import Sequence
from typing import NamedTuple

from becalm.store.connection import Tx
from becalm.store.scopes import Sql

LOST_COMMITS = "lost-commits"
"""The id of the hold that a restore places."""
LISTED = Sql("r.n IN (SELECT run FROM restored_runs) AND r.status NOT IN ('done', 'cancelled')")


class Restored(NamedTuple):
    since: float
    """Its forgotten effects came after this time."""
    seq: int
    """The head of its journal at the restore, or -1 if it was started afterwards."""
    same_past: bool
    """The journal up to there is what the forgotten effects followed."""


def add_all(tx: Tx, since: float) -> None:
    """Every run that can still move. A failed one may have been retried."""
    tx.run(
        """INSERT INTO restored_runs (run, since, seq, same_past)
           SELECT n, ?, head_seq, 1 FROM runs WHERE status NOT IN ('done', 'cancelled')
           ON CONFLICT (run) DO UPDATE SET seq = excluded.seq,
               same_past = CASE WHEN restored_runs.seq = excluded.seq THEN restored_runs.same_past ELSE 0 END""",
        since,
    )


def add_new(tx: Tx, numbers: Sequence[int]) -> None:
    """Of these new runs, those that may repeat a forgotten one: under the hold, or as the child of a listed run."""
    tx.run(
        """INSERT INTO restored_runs (run, since, seq, same_past)
           SELECT r.n, f.restored_to, -1, 0 FROM fleet f CROSS JOIN runs r WHERE f.restored_at > 0 AND r.n IN (?...)
           AND (EXISTS (SELECT 1 FROM restored_runs p WHERE p.run = r.parent)
                OR EXISTS (SELECT 1 FROM holds WHERE id = ? AND lifted_at IS NULL))""",
        list(numbers),
        LOST_COMMITS,
    )


def add_repeats(tx: Tx, ids: Sequence[str]) -> None:
    """These new runs may repeat forgotten ones, although the hold is lifted."""
    if ids:
        tx.run(
            """INSERT INTO restored_runs (run, since, seq, same_past)
               SELECT r.n, f.restored_to, -1, 0 FROM fleet f CROSS JOIN runs r WHERE r.id IN (?...)""",
            list(ids),
        )


def among(tx: Tx, numbers: Sequence[int]) -> dict[int, Restored]:
    found = tx.run("SELECT run, since, seq, same_past FROM restored_runs WHERE run IN (?...)", list(numbers))
    return {run: Restored(since, seq, bool(same_past)) for run, since, seq, same_past in found}


def clear(tx: Tx, numbers: Sequence[int]) -> None:
    tx.run("DELETE FROM restored_runs WHERE run IN (?...)", list(numbers))
