"""The queue for each lock."""

from collections.abc import Sequence

from becalm.store.connection import Tx
from becalm.store.runs import runs


def ask(tx: Tx, name: str, run: int) -> str:
    """Join the queue, unless the run is in it. Returns the id of the run that has the lock."""
    tx.require_exclusive()
    tx.run("INSERT INTO locks (name, run) VALUES (?, ?) ON CONFLICT DO NOTHING", name, run)
    return str(
        tx.value("SELECT r.id FROM locks l JOIN runs r ON r.n = l.run WHERE name = ? ORDER BY l.n LIMIT 1", name)
    )


def leave(tx: Tx, run: int, names: Sequence[str]) -> None:
    _wake_next(tx, tx.column("DELETE FROM locks WHERE run = ? AND name IN (?...) RETURNING name", run, list(names)))


def leave_all(tx: Tx, numbers: Sequence[int]) -> None:
    if numbers:
        _wake_next(tx, tx.column("DELETE FROM locks WHERE run IN (?...) RETURNING name", list(numbers)))


def _wake_next(tx: Tx, names: list[str]) -> None:
    if names:
        first = "SELECT min(n) FROM locks WHERE name IN (?...) GROUP BY name"
        # Or two runs that leave together would each wake only the other.
        tx.in_commit_order(lambda: runs.wake(tx, tx.column(f"SELECT run FROM locks WHERE n IN ({first})", names)))
