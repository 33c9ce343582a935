"""Holds as operators see them: whether each is quiet, and how long it took."""

from dataclasses import dataclass, replace

from becalm.fleet.actions import Operator
from becalm.fleet.holds.pausing import obstacles
from becalm.fleet.results import from_row
from becalm.fleet.selection import check_limit
from becalm.model.errors import NotFound
from becalm.model.names import check_id, shell
from becalm.model.scope import Scope
from becalm.rules.holds import Hold
from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.holds import holds as rows
from becalm.store.runs import runs


@dataclass(frozen=True)
class HoldInfo:
    id: str
    active: bool
    scope: str
    kind: str
    reason: str
    actor: str
    placed_at: float
    lifted_at: float | None
    lifted_by: str | None
    quiet: bool
    seconds_to_quiet: float | None
    seconds_held: float
    seconds_to_resume: float | None
    cause: str | None
    """For a hold that becalm placed, what `resume` takes to lift all that share it, such as budget:nightly."""


def holds(op: Operator, *, lifted: int = 20) -> list[HoldInfo]:
    """Every active hold, then up to `lifted` of the latest lifted ones, newest first."""
    check_limit(lifted)
    with op.store.read() as tx:
        active = rows.active(tx)[::-1]
        past = [hold for hold in rows.latest(tx, len(active) + lifted) if hold.lifted_at is not None]
        return hold_infos(tx, [*active, *past[:lifted]])


def named_hold(tx: Tx, id: str) -> Hold:
    if (hold := rows.named(tx, check_id(id, "hold id"))) is None:
        raise NotFound(f"There is no hold {shell(id)}. See what there is: becalm holds")
    return hold


def quiet_at(tx: Tx, hold: Hold) -> float | None:
    """When its scope fell quiet. If nobody was waiting for that, when the last of its runs parked."""
    if hold.quiet_at is not None or hold.lifted_at is not None or obstacles(tx, hold):
        return hold.quiet_at
    last = None if hold.scope.uses else runs.last_change(tx, scopes.both(runs.UNFINISHED, scopes.covered(hold.scope)))
    return max(hold.placed_at, last or 0.0)


def hold_infos(tx: Tx, found: list[Hold]) -> list[HoldInfo]:
    quiet = _quiet_at_for_named_runs(tx, [hold for hold in found if hold.quiet_at is None and hold.lifted_at is None])
    return [_hold_info(tx, hold, quiet[hold.number] if hold.number in quiet else quiet_at(tx, hold)) for hold in found]


def _quiet_at_for_named_runs(tx: Tx, found: list[Hold]) -> dict[int, float | None]:
    """Budgets and tripwires can place a hold on every run, so `quiet_at` is found for all of those together."""
    named = [hold for hold in found if hold.scope.ids and hold.scope == Scope(ids=hold.scope.ids)]
    ids = tuple({id for hold in named for id in hold.scope.ids})
    if not named:
        return {}
    busy, last = obstacles(tx, replace(named[0], scope=Scope(ids=ids))), runs.last_change_by_family(tx, ids)
    return {
        hold.number: None
        if busy and obstacles(tx, hold)
        else max(hold.placed_at, *(last.get(id, 0.0) for id in hold.scope.ids))
        for hold in named
    }


def _hold_info(tx: Tx, hold: Hold, quiet: float | None) -> HoldInfo:
    return from_row(
        HoldInfo,
        hold,
        active=hold.lifted_at is None,
        scope=str(hold.scope),
        quiet=quiet is not None and hold.lifted_at is None,
        seconds_to_quiet=_between(hold.placed_at, quiet),
        seconds_held=round((hold.lifted_at or tx.now) - hold.placed_at, 3),
        seconds_to_resume=_between(hold.lifted_at, hold.resumed_at),
    )


def _between(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else round(end - start, 3)
