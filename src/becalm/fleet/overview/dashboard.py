"""The fleet and its holds as the console draws them."""

from dataclasses import dataclass

from becalm.fleet.holds import pausing
from becalm.fleet.holds.listing import HoldInfo, hold_infos, named_hold
from becalm.fleet.holds.pausing import InFlight
from becalm.fleet.selection import Run
from becalm.model.scope import Scope
from becalm.model.status import FINAL, STATUSES
from becalm.store import overview, scopes
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.runs import runs

MAX_DRAWN = 320


@dataclass(frozen=True)
class Picture:
    counts: dict[str, int]
    """Unfinished runs by status."""
    drawn: list[Run]
    """All of them, or as many as can be drawn, oldest first."""


@dataclass(frozen=True)
class HoldPicture:
    hold: HoldInfo
    runs: Picture
    in_flight: list[InFlight]
    """The longest first."""
    silent_workers: list[str]


def of_hold(tx: Tx, id: str) -> HoldPicture:
    hold = named_hold(tx, id)
    in_the_way = pausing.obstacles(tx, hold) if hold.lifted_at is None else set()
    in_flight, silent = pausing.stragglers(tx, hold, in_the_way, tx.now - hold.placed_at)
    in_flight.sort(key=lambda call: -(call.seconds or 0))
    return HoldPicture(hold_infos(tx, [hold])[0], of_scope(tx, hold.scope), in_flight, silent)


def of_scope(tx: Tx, scope: Scope) -> Picture:
    """The runs that a hold on this scope would cover."""
    covered = scopes.covered(scope)
    counts = runs.count_by_status(tx, scopes.both(runs.UNFINISHED, covered), holds.in_force(tx))
    return Picture({status: counts.get(status, 0) for status in STATUSES if status not in FINAL}, drawn(tx, covered))


def drawn(tx: Tx, where: scopes.Sql = scopes.TRUE) -> list[Run]:
    numbers = overview.first_unfinished(tx, where, MAX_DRAWN)[:MAX_DRAWN]
    return [Run.of(row) for row in runs.with_numbers(tx, numbers, holds.in_force(tx))[::-1]]
