"""Priorities and the label that takes turns, and what they come to for each run."""

import json
from collections.abc import Sequence

from becalm.model.scope import Scope
from becalm.rules.priorities import Order, Priority
from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.scopes import Sql

_MAY_RUN = Sql("r.status NOT IN ('done', 'cancelled')")


def order(tx: Tx) -> Order:
    sql = "SELECT turns, name, scope, level FROM fleet LEFT JOIN priorities ON 1 = 1 ORDER BY level DESC, name"
    found = tx.run(sql)
    ranked = [Priority(name, Scope.from_json(json.loads(scope)), level) for _, name, scope, level in found if name]
    return Order(ranked, found[0][0])


def save(tx: Tx, priority: Priority) -> None:
    scope = json.dumps(priority.scope.to_json())
    tx.upsert("priorities", "name", name=priority.name, scope=scope, level=priority.level)
    _changed(tx)


def remove(tx: Tx, name: str) -> None:
    tx.run("DELETE FROM priorities WHERE name = ?", name)
    _changed(tx)


def set_turns(tx: Tx, label: str | None) -> None:
    tx.run("UPDATE fleet SET turns = ?", label)
    _changed(tx)


def rank(tx: Tx, numbers: Sequence[int]) -> None:
    """Give these runs their priority and their turn, because they are new or have new labels."""
    if standing := order(tx):
        _rank(tx, standing, Sql("r.n IN (?...)", (list(numbers),)))


def _changed(tx: Tx) -> None:
    tx.change_rules()
    _rank(tx, order(tx), _MAY_RUN)
    tx.run(
        """UPDATE limit_waits SET priority = r.priority, turn = coalesce(r.turn, '')
           FROM runs r WHERE r.n = limit_waits.run"""
    )


def _rank(tx: Tx, standing: Order, these: Sql) -> None:
    """Mirrors `Order.level_of` and `Order.turn_of`."""
    covered = [(scopes.covered(each.scope), each.level) for each in standing.priorities]
    cases = " ".join(f"WHEN {scope.text} THEN {level:d}" for scope, level in covered)
    value = Sql("coalesce((SELECT value FROM tags WHERE run = r.n AND key = ?), '')", (standing.turns or "",))
    turn = value if standing else Sql("NULL")
    tx.run(
        f"UPDATE runs AS r SET priority = {f'CASE {cases} ELSE 0 END' if cases else 0}, turn = {turn.text} "
        f"WHERE {these.text}",
        *(param for scope, _ in covered for param in scope.params),
        *turn.params,
        *these.params,
    )
