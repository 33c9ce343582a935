"""Breakers: holds that place themselves when an upstream is down."""

from dataclasses import dataclass

from becalm.fleet.actions import Operator
from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput, NotFound
from becalm.model.names import brief, check_id, shell, suggestion
from becalm.rules.breakers import Breaker
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.holds import breakers as rows
from becalm.store.holds import holds

MAX_RUNS = 1000


@dataclass(frozen=True)
class BreakerInfo:
    upstream: str
    runs: int
    within_seconds: float
    percent: int
    attempts: int
    """Like `failures`, within its window and since it last tripped."""
    failures: int
    hold: str | None
    """The hold that it placed, until somebody lifts it."""


def set_breaker(
    op: Operator,
    upstream: str,
    *,
    runs: int = 5,
    within: Duration = "1m",
    percent: int = 50,
    reason: str | None = None,
    dry_run: bool = False,
) -> BreakerInfo:
    """Hold an upstream once, `within` this long, `percent` of its calls have failed, in this many different `runs`."""
    for option, count, most in (("--runs", runs, MAX_RUNS), ("--percent", percent, 100)):
        if type(count) is not int or not 1 <= count <= most:
            raise BadInput(f"{option} takes a whole number from 1 to {most:,}, not {brief(count)}.")
    breaker = Breaker(check_id(upstream, "upstream"), runs, seconds(within, "--within"), percent)
    if breaker.within_s < 1:
        raise BadInput("--within must be at least 1s.")
    with op.changing(dry_run) as tx:
        if not dry_run:
            rows.save(tx, breaker)
            events.add(tx, op.actor, "breaker_set", reason=reason, **vars(breaker))
        return _info(tx, breaker)


def breakers(tx: Tx) -> list[BreakerInfo]:
    """Every breaker, with how its upstream's latest calls went."""
    return [_info(tx, breaker) for breaker in rows.all_breakers(tx).values()]


def remove_breaker(op: Operator, upstream: str, *, reason: str | None = None, dry_run: bool = False) -> BreakerInfo:
    """Remove a breaker, and return it as it stood. Its hold stays until it is lifted."""
    upstream = check_id(upstream, "upstream")
    with op.changing(dry_run) as tx:
        known = rows.all_breakers(tx)
        if upstream not in known:
            hint = suggestion(upstream, known)
            raise NotFound(f"There is no breaker for {shell(upstream)}.{hint} See what there is: becalm breaker ls")
        info = _info(tx, known[upstream])
        if not dry_run:
            rows.remove(tx, upstream)
            events.add(tx, op.actor, "breaker_removed", reason=reason, upstream=upstream)
        return info


def _info(tx: Tx, breaker: Breaker) -> BreakerInfo:
    tally = rows.tally_of(tx, breaker)
    hold = next((id for _, id in holds.names(tx, holds.of_cause(f"breaker:{breaker.upstream}"))), None)
    return BreakerInfo(
        breaker.upstream, breaker.runs, breaker.within_s, breaker.percent, tally.attempts, tally.failures, hold
    )
