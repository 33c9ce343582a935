"""Holds as operators see them: whether each is quiet, and how long it took."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from becalm.fleet.actions import Operator
from becalm.fleet.results import from_row
from becalm.fleet.selection import check_limit
from becalm.model.errors import Conflict, NotFound
from becalm.model.names import check_id, check_text, shell
from becalm.rules.holds import Hold
from becalm.store import hold_timing, scopes
from becalm.store.connection import Tx
from becalm.store.holds import holds as rows

_LIFTED = scopes.negate(rows.ACTIVE)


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
    run: str | None
    """The run that tripped it."""


def holds(op: Operator, *, lifted: int = 20) -> list[HoldInfo]:
    """Every active hold, then up to `lifted` of the latest lifted ones, newest first."""
    check_limit(lifted)
    with op.store.read() as tx:
        return hold_infos(tx, [*rows.find(tx, rows.ACTIVE)[::-1], *rows.latest(tx, _LIFTED, lifted)])


def page(tx: Tx, skip: int, limit: int, besides: Sequence[str] = ()) -> list[HoldInfo]:
    """A part of what `holds` lists, without the active holds of these causes."""
    listed = scopes.both(rows.ACTIVE, scopes.Sql("NOT coalesce(cause, '') IN (?...)", (list(besides),)))
    active = rows.latest(tx, listed, limit, skip)
    passed = 0 if active else max(0, skip - rows.count(tx, listed))
    return hold_infos(tx, [*active, *rows.latest(tx, _LIFTED, limit - len(active), passed)])


def named_hold(tx: Tx, id: str) -> Hold:
    if (hold := rows.named(tx, check_id(id, "hold id"))) is None:
        raise NotFound(f"There is no hold {shell(id)}. See what there is: becalm holds")
    return hold


def named_holds(tx: Tx, name: str) -> list[Hold]:
    """The active holds of this cause, oldest first, or else the hold with this id."""
    check_text(name, "hold id")
    return rows.find(tx, rows.of_cause(name)) or [named_hold(tx, name)]


def version_of(count: int, total: int) -> str:
    """From how many holds are active, and the sum of their numbers. Numbers only rise, so any change shows in one."""
    return sha256(f"{count} {total}".encode()).hexdigest()[:16]


def check_version(name: str, active: Sequence[Hold], if_version: str | None) -> None:
    if if_version is not None and (
        not active or if_version != version_of(len(active), sum(hold.number for hold in active))
    ):
        how = "is no longer as you saw it" if active else "was lifted since you saw it"
        raise Conflict(f"Hold {name} {how}, so nothing was changed. Look at it again: becalm holds {shell(name)}")


def hold_infos(tx: Tx, found: list[Hold]) -> list[HoldInfo]:
    quiet = hold_timing.quiet_among(tx, [hold for hold in found if hold.lifted_at is None])
    return [
        from_row(
            HoldInfo,
            hold,
            active=hold.lifted_at is None,
            scope=str(hold.scope),
            quiet=hold.number in quiet,
            seconds_to_quiet=_between(hold.placed_at, hold.quiet_at),
            seconds_held=round((hold.lifted_at or tx.now) - hold.placed_at, 3),
            seconds_to_resume=_between(hold.lifted_at, hold.resumed_at),
        )
        for hold in found
    ]


def _between(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else round(end - start, 3)
