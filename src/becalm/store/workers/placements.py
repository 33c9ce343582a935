"""Which Temporal workflows stand for which runs, and which of them must be woken.

What is due is worked out from the runs' own rows every time, so a wake-up that gets lost is simply due again.
"""

from collections.abc import Sequence
from typing import NamedTuple

from becalm.store.connection import Tx, columns
from becalm.store.runs import runs
from becalm.store.scopes import Sql

_ROW = columns("run text, queue text, workflow text, instance text")


class Placement(NamedTuple):
    run: str
    queue: str
    workflow: str
    instance: str = ""

    @classmethod
    def own(cls, run: str, queue: str) -> "Placement":
        """The workflow that becalm starts for a run that has none."""
        return cls(run, queue, f"{queue}:{run}")


def run_named(id: str) -> Sql:
    return Sql("r.id = ?", (id,))


def ready(tx: Tx, queue: str, where: Sql, limit: int) -> list[Placement]:
    """The workflows of the oldest of these ready runs, apart from those that were woken lately."""
    found = tx.run(
        f"""SELECT r.id, p.workflow, p.instance FROM runs r LEFT JOIN placements p ON p.run = r.id AND p.queue = ?
            WHERE {where.text} AND coalesce(p.quiet_until, 0) <= ? ORDER BY r.ready_at, r.n LIMIT ?""",
        queue,
        *where.params,
        tx.now,
        limit,
    )
    return [
        Placement.own(run, queue) if workflow is None else Placement(run, queue, workflow, instance)
        for run, workflow, instance in found
    ]


def ended(tx: Tx, queue: str, limit: int) -> list[Placement]:
    """The workflows whose run ended somewhere else, as when an operator cancels it."""
    found = tx.run(
        f"""SELECT run, queue, workflow, instance FROM placements p WHERE queue = ? AND quiet_until <= ?
            AND NOT EXISTS (SELECT 1 FROM runs r WHERE r.id = p.run AND {runs.UNFINISHED.text}) LIMIT ?""",
        queue,
        tx.now,
        limit,
    )
    return [Placement(*row) for row in found]


def unanswered(tx: Tx, queue: str) -> int:
    return int(tx.value("SELECT count(*) FROM placements WHERE queue = ? AND quiet_until > ?", queue, tx.now))


def save(tx: Tx, placed: Sequence[Placement], quiet_s: float) -> None:
    tx.bulk(
        """INSERT INTO placements (run, queue, workflow, instance, quiet_until) SELECT *, ? FROM given WHERE true
           ON CONFLICT (run, queue, workflow)
           DO UPDATE SET instance = excluded.instance, quiet_until = excluded.quiet_until""",
        _ROW,
        placed,
        tx.now + quiet_s if quiet_s else 0.0,
    )


def note_woken(tx: Tx, due: Sequence[Placement], quiet_s: float) -> list[Placement]:
    """Returns those that no other worker has just undertaken to wake."""
    found = tx.bulk(
        """INSERT INTO placements (run, queue, workflow, instance, quiet_until) SELECT *, ? FROM given WHERE true
           ON CONFLICT (run, queue, workflow) DO UPDATE SET quiet_until = excluded.quiet_until
           WHERE placements.quiet_until <= ? RETURNING run, queue, workflow, instance""",
        _ROW,
        sorted(due),  # In one order, so that two workers cannot deadlock.
        tx.now + quiet_s,
        tx.now,
    )
    return [Placement(*row) for row in found]


def drop(tx: Tx, placed: Placement) -> None:
    tx.run("DELETE FROM placements WHERE run = ? AND queue = ? AND workflow = ? AND instance = ?", *placed)
