"""Hold rows."""

import json
from collections.abc import Sequence
from typing import Any

from becalm.model.actor import Actor
from becalm.model.names import new_id
from becalm.model.scope import Scope, Subject
from becalm.rules import holds as rules
from becalm.rules.holds import Hold, HoldKind
from becalm.store import events, scopes
from becalm.store.connection import Tx, columns
from becalm.store.scopes import Sql

NEVER = 1e18
"""The `ends_at` of a hold that is not lifted."""
ACTIVE = Sql("ends_at >= 1e18")
_COLUMNS = ", ".join(Hold.__annotations__)
_COPIED = columns("number int, cause text, run text, uses text")
_NUMBER_RUNS = "UPDATE holds SET run_number = (SELECT r.n FROM runs r WHERE r.id = holds.run) WHERE uses IS NULL"


def place(
    tx: Tx,
    actor: Actor,
    scope: Scope,
    reason: str,
    *,
    id: str | None = None,
    kind: HoldKind = "pause",
    detail: dict[str, Any] | None = None,
) -> Hold:
    id = id or new_id("hold")
    number = tx.change_rules()
    as_json = {"scope": json.dumps(scope.to_json()), "detail": json.dumps(detail or {})}
    row = {"number": number, "id": id, "kind": kind, "reason": reason, "actor": actor.name, "placed_at": tx.now}
    timing = {"awaits": "quiet"} if _any_on_a_worker(tx, scope) else {"quiet_at": tx.now}
    tx.insert("holds", **row, **as_json, **copied(kind, detail or {}, scope), **timing, changed=number)
    if (alone := rules.only_run(scope)) is not None:
        tx.run(f"{_NUMBER_RUNS} AND number = ?", number)
        _mark_runs(tx, [alone])
    run = scope.ids[0] if len(scope.ids) == 1 else None
    events.add(
        tx, actor, "hold", run=run, reason=reason, hold=id, cause=kind, scope=scope.to_json(), detail=detail or {}
    )
    return numbered(tx, number)


def _any_on_a_worker(tx: Tx, scope: Scope) -> bool:
    covered, params = scopes.covered_by_ids(scope)
    claimed = scopes.HAS_A_WORKER if scope.ids else "r.worker IS NOT NULL"
    sql = f"""SELECT 1 FROM runs r WHERE {claimed} AND ({covered})
              UNION ALL SELECT 1 FROM ghosts g CROSS JOIN runs r WHERE r.n = g.run AND ({covered}) LIMIT 1"""
    return bool(tx.run(sql, *params, *params))


def copied(kind: str, detail: dict[str, Any], scope: Scope) -> dict[str, str | None]:
    """The columns that only repeat others."""
    return {"cause": rules.cause_of(kind, detail), "run": rules.only_run(scope), "uses": scope.uses}


def fill_copied_columns(tx: Tx) -> None:
    given = [(hold.number, *copied(hold.kind, hold.detail, hold.scope).values()) for hold in _select(tx, "")]
    sql = """UPDATE holds SET cause = given.cause, run = given.run, uses = given.uses
             FROM given WHERE holds.number = given.number"""
    tx.bulk(sql, _COPIED, given)
    tx.run(_NUMBER_RUNS)
    _mark_runs(tx, tx.column(f"SELECT run FROM holds WHERE run IS NOT NULL AND {ACTIVE.text}"))


def _mark_runs(tx: Tx, ids: Sequence[str]) -> None:
    """Take these runs out of the indexes that claims read, or put them back, as their own holds now have it."""
    own = "SELECT min(coalesce(uses, '')) FROM holds WHERE run = runs.id AND lifted_at IS NULL"
    tx.run(f"UPDATE runs SET held_for = ({own}) WHERE id IN (?...)", list(ids))


def lift(tx: Tx, actor: Actor, hold: Hold, ramp_s: float, reason: str | None) -> None:
    lifted = {"lifted_at": tx.now, "lifted_by": actor.name, "ramp_s": ramp_s, "ends_at": tx.now + ramp_s}
    tx.update("holds", "number", hold.number, **lifted, awaits="resumed", changed=tx.change_rules())
    if (alone := rules.only_run(hold.scope)) is not None:
        _mark_runs(tx, [alone])
    events.add(tx, actor, "release", reason=reason, hold=hold.id, cause=hold.kind, ramp_s=ramp_s)


def interrupt_steps(tx: Tx, actor: Actor, hold: Hold, after_s: float, reason: str | None = None) -> None:
    tx.update("holds", "number", hold.number, interrupt_at=tx.now + after_s, changed=tx.change_rules())
    events.add(tx, actor, "interrupt", reason=reason, hold=hold.id, after_s=after_s)


def in_force(tx: Tx) -> list[Hold]:
    """The holds that are not lifted, and those whose ramp is still running."""
    return sorted(_select(tx, "WHERE ends_at > ?", tx.now), key=lambda hold: hold.number)


def merged(tx: Tx) -> list[Hold]:
    """As `in_force`, with stand-ins for the holds on single runs. Only for the conditions in `scopes`.

    Budgets and tripwires can place a hold on every run, and reading each would take most of a command's time.
    """
    active = any_such(tx, Sql(f"run IS NOT NULL AND {ACTIVE.text}"))
    ramping = any_such(tx, Sql("ends_at > ? AND ends_at < ? AND run || '' IS NOT NULL", (tx.now, NEVER)))
    return [*bearing_on(tx, ()), *scopes.stand_ins(active=active, ramping=ramping)]


def merged_active(tx: Tx) -> list[Hold]:
    return [hold for hold in merged(tx) if hold.lifted_at is None]


def bearing_on(tx: Tx, runs: Sequence[str], since: float | None = None) -> list[Hold]:
    """As `in_force`, without the holds on single runs other than these. With `since`, also those that ended later."""
    time = tx.now if since is None else since
    found = _select(tx, "WHERE run IS NULL AND ends_at > ?", time)
    # The sum keeps the planner off the index of ends, where it would go through every active hold.
    found += _select(tx, "WHERE run IN (?...) AND ends_at + 0 > ?", list(runs), time) if runs else []
    return sorted(found, key=lambda hold: hold.number)


def any_such(tx: Tx, where: Sql) -> bool:
    return bool(tx.run(f"SELECT 1 FROM holds WHERE {where.text} LIMIT 1", *where.params))


def among(numbers: Sequence[int]) -> Sql:
    return Sql("number IN (?...)", (list(numbers),))


def find(tx: Tx, where: Sql) -> list[Hold]:
    return _select(tx, f"WHERE {where.text} ORDER BY number", *where.params)


def of_cause(cause: str) -> Sql:
    return Sql(f"cause = ? AND {ACTIVE.text}", (cause,))


def called(name: str) -> Sql:
    """The active holds that have this id or this cause."""
    return Sql("(id = ? OR cause = ?) AND lifted_at IS NULL", (name, name))


def last_lifted(tx: Tx, cause: str) -> float | None:
    at: float | None = tx.value("SELECT max(lifted_at) FROM holds WHERE cause = ?", cause)
    return at


def names(tx: Tx, where: Sql) -> list[tuple[int, str]]:
    """The number and the id of each, oldest first."""
    return sorted(tx.run(f"SELECT number, id FROM holds WHERE {where.text}", *where.params))


def count_and_sum(tx: Tx, where: Sql) -> tuple[int, int]:
    """How many there are, and the sum of their numbers."""
    count, total = tx.run(f"SELECT count(*), sum(number) FROM holds WHERE {where.text}", *where.params)[0]
    return count, int(total or 0)


def count_by_cause(tx: Tx) -> dict[str, int]:
    return dict(tx.run(f"SELECT cause, count(*) FROM holds WHERE cause IS NOT NULL AND {ACTIVE.text} GROUP BY cause"))


def changed_after(tx: Tx, version: int) -> list[Hold]:
    """Those that were placed, lifted or told to interrupt since this version of the rules."""
    # With no upper end, PostgreSQL expects a third of the table, and reads all of it.
    return _select(tx, "WHERE changed > ? AND changed < ?", version, 2**62)


def latest(tx: Tx, where: Sql, limit: int, skip: int = 0) -> list[Hold]:
    sql = f"SELECT number FROM holds WHERE {where.text} ORDER BY number DESC LIMIT ? OFFSET ?"  # Sorts no whole rows.
    return find(tx, among(tx.column(sql, *where.params, limit, skip)))[::-1]


def count(tx: Tx, where: Sql) -> int:
    return int(tx.value(f"SELECT count(*) FROM holds WHERE {where.text}", *where.params))


def stored_after(tx: Tx, number: int, limit: int) -> list[dict[str, Any]]:
    """Rows exactly as they are stored, oldest first."""
    return tx.rows("SELECT * FROM holds WHERE number > ? ORDER BY number LIMIT ?", number, limit)


def named(tx: Tx, id: str) -> Hold | None:
    """An id can be used again once its hold is lifted; this is its latest hold."""
    return next(iter(_select(tx, "WHERE id = ? ORDER BY number DESC LIMIT 1", id)), None)


def active_named(tx: Tx, id: str) -> Hold | None:
    hold = named(tx, id)
    return hold if hold is not None and hold.lifted_at is None else None


def numbered(tx: Tx, number: int) -> Hold:
    return _select(tx, "WHERE number = ?", number)[0]


def unheld_seconds(tx: Tx, run: Subject, since: float) -> float:
    """The time since `since`, less what the run spent under a hold."""
    return tx.now - since - rules.held_seconds(bearing_on(tx, run.ids, since), run, since, tx.now)


def _select(tx: Tx, clause: str, *params: object) -> list[Hold]:
    found = tx.rows(f"SELECT {_COLUMNS} FROM holds {clause}", *params)
    for row in found:
        row.update(scope=Scope.from_json(json.loads(row["scope"])), detail=json.loads(row["detail"]))
    return [Hold(**row) for row in found]
