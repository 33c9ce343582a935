"""Hold rows."""

import json
from typing import Any

from becalm.model.actor import Actor
from becalm.model.names import new_id
from becalm.model.scope import Scope, Subject
from becalm.rules import holds as rules
from becalm.rules.holds import Hold, HoldKind
from becalm.store import events
from becalm.store.connection import Tx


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
    tx.insert("holds", number=number, id=id, kind=kind, reason=reason, actor=actor.name, placed_at=tx.now, **as_json)
    run = scope.ids[0] if len(scope.ids) == 1 else None
    events.add(
        tx, actor, "hold", run=run, reason=reason, hold=id, cause=kind, scope=scope.to_json(), detail=detail or {}
    )
    return numbered(tx, number)


def lift(tx: Tx, actor: Actor, hold: Hold, ramp_s: float, reason: str | None) -> None:
    tx.change_rules()
    ends_at = tx.now + ramp_s
    tx.update("holds", "number", hold.number, lifted_at=tx.now, lifted_by=actor.name, ramp_s=ramp_s, ends_at=ends_at)
    events.add(tx, actor, "release", reason=reason, hold=hold.id, cause=hold.kind, ramp_s=ramp_s)


def interrupt_steps(tx: Tx, hold: Hold, after_s: float) -> None:
    tx.change_rules()
    tx.run("UPDATE holds SET interrupt_at = ? WHERE number = ?", tx.now + after_s, hold.number)


def note_quiet(tx: Tx, hold: Hold, at: float) -> None:
    tx.run("UPDATE holds SET quiet_at = ? WHERE number = ? AND quiet_at IS NULL", at, hold.number)


def note_resumed(tx: Tx, hold: Hold, at: float) -> None:
    tx.run("UPDATE holds SET resumed_at = ? WHERE number = ? AND resumed_at IS NULL", at, hold.number)


def in_force(tx: Tx) -> list[Hold]:
    """The holds that are not lifted, and those whose ramp is still running."""
    return _ending_after(tx, tx.now)


def active(tx: Tx) -> list[Hold]:
    return [hold for hold in in_force(tx) if hold.lifted_at is None]


def placed_after(tx: Tx, number: int) -> list[Hold]:
    return _select(tx, "WHERE number > ? ORDER BY number", number)


def latest(tx: Tx, limit: int) -> list[Hold]:
    return _select(tx, "ORDER BY number DESC LIMIT ?", limit)


def named(tx: Tx, id: str) -> Hold | None:
    """An id can be used again once its hold is lifted; this is its latest hold."""
    return next(iter(_select(tx, "WHERE id = ? ORDER BY number DESC LIMIT 1", id)), None)


def numbered(tx: Tx, number: int) -> Hold:
    return _select(tx, "WHERE number = ?", number)[0]


def unheld_seconds(tx: Tx, run: Subject, since: float) -> float:
    """The time since `since`, less what the run spent under a hold."""
    return tx.now - since - rules.held_seconds(_ending_after(tx, since), run, since, tx.now)


def _ending_after(tx: Tx, time: float) -> list[Hold]:
    return sorted(_select(tx, "WHERE ends_at > ?", time), key=lambda hold: hold.number)


def _select(tx: Tx, clause: str, *params: object) -> list[Hold]:
    found = tx.rows(f"SELECT * FROM holds {clause}", *params)
    for row in found:
        del row["ends_at"]
        row.update(scope=Scope.from_json(json.loads(row["scope"])), detail=json.loads(row["detail"]))
    return [Hold(**row) for row in found]
