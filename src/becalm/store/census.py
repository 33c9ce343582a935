"""The unfinished runs as sets of numbers, for counting them by scope and by the status that people see.

Asked in one query, such a count makes each database test every run, or worse. Here each set comes from one index.
"""

import heapq
import json
from collections.abc import Iterable, Iterator
from functools import cached_property

from becalm.model.scope import Scope
from becalm.model.status import FINAL, STATUSES
from becalm.rules.holds import Hold
from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.runs import runs
from becalm.store.scopes import Sql

MOVING_FIRST = ("running", "in_doubt", "refused", "review", "waiting", "queued")
FEW, HANDFUL = 5000, 100


class Census:
    """It mirrors `scopes.covered` and `scopes.status`."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        sql = f"SELECT r.status, {_joined('r.n')} FROM runs r WHERE {runs.UNFINISHED.text} GROUP BY 1"
        self._stored = {status: set[int]() for status in MOVING_FIRST}
        self._stored |= {status: set(_split(text)) for status, text in tx.run(sql)}

    @cached_property
    def everyone(self) -> set[int]:
        return set[int]().union(*self._stored.values())

    def where(self, condition: Sql) -> set[int]:
        return self._numbers(f"r.n FROM runs r WHERE {runs.UNFINISHED.text} AND ({condition.text})", *condition.params)

    def covered(self, scope: Scope) -> set[int]:
        found = self.everyone
        for term in scope.terms:
            tagged = self._tagged(term.key, term.values)
            found = found - tagged if term.negated else found & tagged
        if scope.ids:
            found = found & (self._with("id", scope.ids) | self._tagged("@run", scope.ids))
        if scope.agent is not None:
            found = found & (self._with("agent", [scope.agent]) | self._tagged("@agent", [scope.agent]))
        return found

    def under(self, these: Sql) -> set[int]:
        """The runs that these holds cover."""
        wider = holds.find(self._tx, scopes.both(these, Sql("run IS NULL")))
        single = {run for _, run in self._on_single_runs(these)} & self.everyone
        return single.union(*(self.covered(hold.scope) for hold in wider))

    def holds_over(self, among: set[int], besides: Sql, limit: int | None = None) -> list[Hold]:
        """The active holds that cover any of these runs, oldest first, apart from those that meet `besides`."""
        others = scopes.both(holds.ACTIVE, Sql(f"NOT coalesce({besides.text}, false)", besides.params))
        wider = holds.find(self._tx, scopes.both(others, Sql("run IS NULL")))
        found = {hold.number for hold in wider if not among.isdisjoint(self.covered(hold.scope))}
        found |= {number for number, run in self._on_single_runs(others) if run in among} if among else set()
        return holds.find(self._tx, holds.among(sorted(found)[:limit]))

    def by_status(self, among: set[int] | None = None, *, all_held: bool = False) -> dict[str, int]:
        """`all_held` spares looking for the holds."""
        shown = {status: found if among is None else found & among for status, found in self._stored.items()}
        is_due = Sql("r.status = 'waiting' AND r.ready_at <= ?", (self._tx.now,))
        due = shown["waiting"] & self.where(is_due) if shown["waiting"] else set()
        ready = shown["queued"] | due if due else shown["queued"]
        held = ready if all_held or not ready else ready & self._held()
        in_a_call = held & self._numbers("run FROM ghosts")
        counts = {status: len(found) for status, found in shown.items()}
        counts |= {"queued": len(ready) - len(held), "paused": len(held) - len(in_a_call)}
        counts |= {"waiting": counts["waiting"] - len(due), "running": counts["running"] + len(in_a_call)}
        return {status: counts[status] for status in STATUSES if status not in FINAL}

    def first(self, among: set[int], most: int) -> list[int]:
        """The oldest of each status, so that a long queue cannot crowd out those that are moving."""
        return [n for status in MOVING_FIRST for n in heapq.nsmallest(most, self._stored[status] & among)][:most]

    def _held(self) -> set[int]:
        found, partial = set[int](), list[Hold]()
        for hold in holds.merged(self._tx):
            if hold is scopes.ON_SINGLE_RUNS:
                found |= {
                    run for _, run in self._on_single_runs(holds.ACTIVE, Sql("h.uses IS NULL OR h.uses = r.needs"))
                }
            elif hold.scope.uses is None and hold.lifted_at is None:
                found |= self.covered(hold.scope)
            else:  # It holds only the runs that need its upstream, or that its ramp has yet to reach.
                partial.append(hold)
        return found | self.where(scopes.held(partial, self._tx.now)) if partial else found

    def _on_single_runs(self, these: Sql, also: Sql = scopes.TRUE) -> Iterator[tuple[int, int]]:
        """The number of each of these holds that is on a single run, with that run's and with each descendant's.

        `also` is a condition on holds with an upstream. The pairs come one by one, because a list of them would set
        off the garbage collector, which then walks through every set.
        """
        single = f"(SELECT number, run, run_number, uses FROM holds WHERE run IS NOT NULL AND ({these.text})) h"
        descendants = "tags t CROSS JOIN runs r WHERE t.key = '@run' AND t.value = h.run AND r.n = t.run"
        for run, reached, params in (
            ("h.run_number", "WHERE h.run_number IS NOT NULL", ()),
            ("r.n", f"CROSS JOIN runs r WHERE h.run_number IS NULL AND r.id = h.run AND ({also.text})", also.params),
            ("r.n", f"CROSS JOIN {descendants} AND ({also.text})", also.params),
        ):
            sql = f"SELECT {_joined('h.number')}, {_joined(run)} FROM {single} {reached}"
            yield from zip(*map(_split, self._tx.run(sql, *these.params, *params)[0]), strict=True)

    def _tagged(self, key: str, values: Iterable[str] | None) -> set[int]:
        if values is None:
            return self._matching("run", "tags", Sql("key = ?", (key,)))
        return self._matching("run", "tags", Sql("key = ? AND value IN (?...)", (key, list(values))))

    def _with(self, column: str, values: Iterable[str]) -> set[int]:
        return self._matching("n", "runs", Sql(f"{column} IN (?...)", (list(values),)))

    def _matching(self, number: str, table: str, where: Sql) -> set[int]:
        """It may include finished runs. While the unfinished are few, naming them spares reading the others."""
        if len(self.everyone) <= FEW:
            where = scopes.both(where, Sql(f"{number} IN (?...)", (list(self.everyone),)))
        return self._numbers(f"{number} FROM {table} WHERE {where.text}", *where.params)

    def _numbers(self, select: str, *params: object) -> set[int]:
        column, _, rest = select.partition(" ")
        return set(_split(self._tx.value(f"SELECT {_joined(column)} {rest}", *params)))


def other_holds(tx: Tx, these: Sql, their_runs: Sql) -> list[str]:
    """The ids of the active holds, besides these, that cover any of their unfinished runs. Oldest first.

    A census reads every unfinished run, so it is taken only if need be.
    """
    others = scopes.both(holds.ACTIVE, scopes.negate(these))
    if not holds.any_such(tx, others):
        return []
    numbers = tx.column(f"SELECT r.n FROM runs r WHERE {their_runs.text} LIMIT {HANDFUL + 1}", *their_runs.params)
    if len(numbers) > HANDFUL:
        census = Census(tx)
        return [hold.id for hold in census.holds_over(census.under(these), these)]
    subjects = [run.subject for run in runs.with_numbers(tx, numbers)]
    bearing = holds.bearing_on(tx, list({id for subject in subjects for id in subject.ids}))
    over = [hold.number for hold in bearing if hold.lifted_at is None and any(map(hold.scope.covers, subjects))]
    return [id for _, id in holds.names(tx, scopes.both(holds.among(over), scopes.negate(these)))]


def _joined(column: str) -> str:
    """One text is read several times faster than a row for each number."""
    return f"string_agg(CAST({column} AS TEXT), ',')"


def _split(text: str | None) -> list[int]:
    return list(json.loads(f"[{text or ''}]"))
