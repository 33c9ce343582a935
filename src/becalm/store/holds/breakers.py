"""Breaker rows, and counting attempts against them."""

import json
from collections.abc import Sequence

from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope
from becalm.rules.breakers import Breaker, Tally, tripped
from becalm.rules.holds import Hold
from becalm.store.connection import Tx
from becalm.store.holds import holds


def all_breakers(tx: Tx) -> dict[str, Breaker]:
    found = tx.run("SELECT upstream, runs, within_s, percent FROM breakers ORDER BY upstream")
    return {row[0]: Breaker(*row) for row in found}


def save(tx: Tx, breaker: Breaker) -> None:
    remove(tx, breaker.upstream)
    tx.insert("breakers", **vars(breaker), tally="{}")


def remove(tx: Tx, upstream: str) -> None:
    tx.change_rules()
    tx.run("DELETE FROM breakers WHERE upstream = ?", upstream)


def tally_of(tx: Tx, breaker: Breaker) -> Tally:
    tally = Tally(**json.loads(tx.value("SELECT tally FROM breakers WHERE upstream = ?", breaker.upstream) or "{}"))
    tally.forget_old(breaker, tx.now)
    return tally


def count(tx: Tx, breaker: Breaker, in_force: Sequence[Hold], attempts: Sequence[tuple[str, bool]]) -> None:
    """Count each (run id, whether it failed), and hold the upstream if it is down."""
    scope = Scope(uses=breaker.upstream)
    if any(hold.lifted_at is None and hold.scope == scope for hold in in_force):
        return  # These were in flight when the hold landed, and say nothing of the upstream after it.
    tx.run("UPDATE breakers SET tally = tally WHERE upstream = ?", breaker.upstream)  # Locks it before it is read.
    tally = tally_of(tx, breaker)
    tally.add(breaker, tx.now, len(attempts), [run for run, failed in attempts if failed])
    if reason := tripped(breaker, tally):
        holds.place(tx, SYSTEM, scope, reason, kind="breaker", detail={"upstream": breaker.upstream})
        tally = Tally()
    tx.run("UPDATE breakers SET tally = ? WHERE upstream = ?", json.dumps(vars(tally)), breaker.upstream)
