"""Looking at one hold, or at all those of a cause: what is in the way of quiet, and what keeps its runs paused."""

from contextlib import suppress
from dataclasses import dataclass, replace

from becalm.fleet.actions import Operator
from becalm.fleet.holds import listing, pausing
from becalm.fleet.holds.forecasts import Forecast, forecast
from becalm.fleet.holds.listing import HoldInfo
from becalm.fleet.holds.pausing import InFlight
from becalm.fleet.workers import WorkerInfo, at_risk, worker_infos
from becalm.model.duration import Duration, seconds
from becalm.model.errors import Conflict, NoKey
from becalm.model.names import check_text
from becalm.rules.holds import Hold
from becalm.store import hold_timing, scopes
from becalm.store.census import Census
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.scopes import Sql

MAX_LISTED = 20


@dataclass(frozen=True)
class HoldDetail:
    name: str
    """The id or the cause that was asked for."""
    version: str
    """Pass it as `if_version` to act only on the holds that you saw."""
    count: int
    holds: list[HoldInfo]
    """The newest of them, and no more than 20."""
    quiet: bool
    runs: dict[str, int]
    """The unfinished runs that they cover, by status."""
    in_flight: list[InFlight]
    """Whatever blocks an event loop, then effects, then the longest."""
    workers: list[WorkerInfo]
    """Those that stand in the way of quiet."""
    silent_workers: list[str]
    interrupt_at: float | None
    other_holds: list[HoldInfo]
    """Active holds that also cover some of these runs, and no more than 20."""
    ramp_seconds_left: float | None
    forecast: Forecast
    """What the workers have found so far by validating its runs while it is on."""


def hold(tx: Tx, hold: str) -> HoldDetail:
    """One hold, or all those of a cause such as budget:nightly, with whatever is in the way of quiet or of its runs."""
    return with_runs(tx, hold, 0)[0]


def with_runs(tx: Tx, name: str, most: int) -> tuple[HoldDetail, list[int]]:
    """Also returns the numbers of some of the runs that it covers."""
    (newest, these), census = _newest(tx, name), Census(tx)
    (count, total), active = holds.count_and_sum(tx, these), newest[0].lifted_at is None
    covered = census.under(these)
    unquiet = holds.find(tx, scopes.both(these, holds.ACTIVE, Sql("quiet_at IS NULL")))
    quiet = hold_timing.quiet_among(tx, unquiet)
    calls: list[InFlight] = []
    in_the_way, silent = set[str](), set[str]()
    for each in [each for each in unquiet if each.number not in quiet][:MAX_LISTED]:
        in_the_way |= (obstacles := hold_timing.obstacles(tx, each))
        flying, unheard = pausing.stragglers(tx, each, obstacles, tx.now - each.placed_at)
        calls, silent = calls + flying, silent | set(unheard)
    stops_every_call = active and not holds.count(tx, scopes.both(these, Sql("uses IS NOT NULL")))
    ramp_s = 0.0 if newest[0].lifted_at is None else newest[0].lifted_at + newest[0].ramp_s - tx.now
    detail = HoldDetail(
        name=name,
        version=listing.version_of(count * active, total * active),
        count=count,
        holds=listing.hold_infos(tx, newest),
        quiet=active and not in_the_way,
        runs=census.by_status(covered, all_held=stops_every_call),
        in_flight=_with_unreported_effects(tx, list(dict.fromkeys(calls)), silent),
        workers=[worker for worker in worker_infos(tx) if worker.id in in_the_way] if in_the_way else [],
        silent_workers=sorted(silent),
        interrupt_at=newest[0].interrupt_at,
        other_holds=listing.hold_infos(tx, census.holds_over(covered, these, MAX_LISTED)),
        ramp_seconds_left=round(ramp_s, 3) if ramp_s > 0 else None,
        forecast=forecast(tx, covered) if active else Forecast(),
    )
    return detail, census.first(covered, most)


def _with_unreported_effects(tx: Tx, calls: list[InFlight], silent: set[str]) -> list[InFlight]:
    """A worker that fell silent may have begun effects after its last report. The journals have them."""
    effects: dict[tuple[str, str], str] = {}
    with suppress(NoKey):  # Pausing needs no key.
        for worker in silent & {call.worker for call in calls if call.name is None}:
            effects |= {(worker, each.run): each.name for each in at_risk(tx, worker)}
    named = [
        replace(call, name=name, kind="effect")
        if not call.name and (name := effects.get((call.worker, call.run)))
        else call
        for call in calls
    ]
    return sorted(named, key=pausing.likeliest_to_blame)


def interrupt_steps(
    op: Operator, hold: str, *, after: Duration = 0, if_version: str | None = None, reason: str | None = None
) -> HoldDetail:
    """Cancel the steps that keep a hold from quiet, now or `after` so long. They run again once it is lifted.

    Nothing interrupts an effect, a plain `def`, or a worker whose event loop is blocked.
    """
    after_s = seconds(after, "delay")
    with op.store.read() as tx:  # A write sees what a confined token may not.
        named = holds.among([each.number for each in listing.named_holds(tx, hold)])
    with op.store.write() as tx:
        active = holds.find(tx, scopes.both(holds.ACTIVE, named))
        listing.check_version(hold, active, if_version)
        if not active:
            raise Conflict(f"Hold {hold} is lifted, so no step was interrupted.")
        quiet = hold_timing.quiet_among(tx, active)
        for each in (each for each in active if each.number not in quiet):
            holds.interrupt_steps(tx, op.actor, each, after_s, reason)
    with op.store.read() as tx:
        return with_runs(tx, hold, 0)[0]


def _newest(tx: Tx, name: str) -> tuple[list[Hold], Sql]:
    """The newest of the holds that go by this name, and a condition for all of them.

    A cause that has no active hold stands for those that were lifted last.
    """
    if found := holds.latest(tx, these := holds.of_cause(check_text(name, "hold id")), MAX_LISTED):
        return found, these
    if (at := holds.last_lifted(tx, name)) is not None:
        these = Sql("cause = ? AND lifted_at = ?", (name, at))
        return holds.latest(tx, these, MAX_LISTED), these
    named = listing.named_hold(tx, name)
    return [named], Sql("number = ?", (named.number,))
