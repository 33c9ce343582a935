"""Choosing among ready runs by priority, with the values of a label taking turns."""

from collections.abc import Callable
from typing import TypeVar

from becalm.rules.priorities import Order
from becalm.rules.tripwires import SUSPECT_CRASHES
from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.runs import claims
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql

T = TypeVar("T")


class Turns:
    """One worker's place in the round. Each worker goes round by itself, so they have nothing to agree on."""

    def __init__(self) -> None:
        self._last: dict[int, str] = {}
        """By level, the value that had the latest turn."""

    def claim(self, tx: Tx, order: Order, worker: str, where: Sql, limit: int, *, suspects: int) -> list[RunRow]:
        """As `claims.claim`."""

        def take(these: Sql, most: int) -> list[RunRow]:
            nonlocal suspects
            found = claims.claim(tx, worker, these, most, suspects=suspects)
            suspects -= sum(run.crashes >= SUSPECT_CRASHES for run in found)
            return found

        return self.share(tx, order, where, limit, take)

    def share(self, tx: Tx, order: Order, where: Sql, limit: int, take: Callable[[Sql, int], list[T]]) -> list[T]:
        """Share `limit` places among these runs. `take` gives at most so many of the runs that meet a condition."""
        if not order:
            return take(where, limit)
        taken: list[T] = []
        for level in order.levels:
            due = self._due(tx, level, where, limit - len(taken))
            while due and (room := limit - len(taken)):
                most, turn = max(1, room // len(due)), due.pop(0)
                found = take(scopes.both(where, Sql("r.priority = ? AND r.turn = ?", (level, turn))), most)
                new = [each for each in found if each not in taken]
                taken += new
                self._last[level] = turn
                if len(new) == most:
                    due.append(turn)
        return taken

    def _due(self, tx: Tx, level: int, where: Sql, limit: int) -> list[str]:
        """Up to `limit` values that have such runs at this level, from the one whose turn is next."""
        found: list[str] = []
        last = self._last.get(level)
        while len(found) < limit:
            later = Sql("r.turn IS NOT NULL") if last is None else Sql("r.turn > ?", (last,))
            sql = f"SELECT r.turn FROM runs r WHERE r.priority = ? AND {later.text} AND {where.text}"
            turn = tx.value(f"{sql} ORDER BY r.turn LIMIT 1", level, *later.params, *where.params)
            if turn in found or (turn is None and last is None):
                break
            found += [] if turn is None else [turn]
            last = turn
        return found
