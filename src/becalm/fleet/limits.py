"""Setting limits, and seeing who waits for them."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

from becalm.fleet.actions import Operator
from becalm.model.duration import human
from becalm.model.errors import BadInput, NotFound
from becalm.model.names import brief, check_id, check_labels, shell, suggestion
from becalm.model.rates import parse_rate
from becalm.model.scope import Where, standing_scope
from becalm.rules.limits import SLOWDOWN, Bucket, Key, Limit
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.limits import limits as rows
from becalm.store.limits import parked
from becalm.store.runs.runs import count_covered

MAX_AT_ONCE = 10_000


@dataclass(frozen=True)
class LimitInfo:
    name: str
    scope: str
    rate: str | None
    """Like `tokens`, `at_once` and `runs`, as it was set, or None. A slowdown has only `learnt_rate`."""
    tokens: str | None
    at_once: int | None
    runs: int | None
    each: str | None
    """The label whose values each have all of this to themselves."""
    learnt_rate: float | None
    """For a slowdown, the calls a second that its upstream is now sent."""
    summary: str
    in_flight: int
    """Calls that hold one of its `at_once` slots."""
    waiting: int
    """Calls that wait for it on workers."""
    parked: int
    """Runs that have parked until it has room."""


@dataclass(frozen=True)
class LimitSet(LimitInfo):
    covered: int
    """Unfinished runs in its scope."""
    dry_run: bool


def set_limit(
    op: Operator,
    name: str,
    *ids: str,
    rate: str | None = None,
    tokens: str | None = None,
    at_once: int | None = None,
    runs: int | None = None,
    each: str | None = None,
    reason: str | None = None,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> LimitSet:
    """Slow a scope's calls to a `rate` or to `tokens` in a period, such as "50/s", or to so many calls or runs at once.

    With `each`, every value of that label has a limit of its own. Setting a limit again replaces it. Given no scope
    and no `each`, only the amounts that are named change.
    """
    name, amounts = check_id(name, "limit name"), _amounts(rate, tokens, at_once, runs)
    if name.startswith(SLOWDOWN):
        raise BadInput(f"Names that begin with {SLOWDOWN} are for the limits that becalm sets. Choose another.")
    if each is not None:
        check_labels({each: ""})
    amounts_only = not (ids or each or any(value not in (None, False) for value in where.values()))
    with op.changing(dry_run) as tx:
        if amounts_only and (old := rows.all_limits(tx).get(name)):
            limit = replace(old, **amounts)
        else:
            limit = Limit(name, standing_scope(ids, where), each=each, **amounts)
        if not dry_run:
            rows.save(tx, limit)
            events.add(tx, op.actor, "limit_set", reason=reason, **_recorded(limit))
        return LimitSet(**vars(_infos(tx, [limit])[0]), covered=count_covered(tx, limit.scope), dry_run=dry_run)


def remove_limit(op: Operator, name: str, *, reason: str | None = None, dry_run: bool = False) -> LimitInfo:
    """Remove a limit or end a slowdown, and return it as it stood. The runs that wait for it go on."""
    name = check_id(name, "limit name")
    with op.changing(dry_run) as tx:
        if (limit := (known := rows.all_limits(tx)).get(name)) is None:
            raise NotFound(
                f"There is no limit {shell(name)}.{suggestion(name, known)} See what there is: becalm limit ls"
            )
        (info,) = _infos(tx, [limit])
        if not dry_run:
            rows.remove(tx, name)
            events.add(tx, op.actor, "limit_removed", reason=reason, **_recorded(limit))
        return info


def limit_infos(tx: Tx) -> list[LimitInfo]:
    """Every limit and slowdown, with how many wait for it."""
    limits = list(rows.all_limits(tx).values())
    return _infos(tx, limits) if limits else []


def _infos(tx: Tx, limits: list[Limit]) -> list[LimitInfo]:
    buckets, parked_runs = rows.read_buckets(tx, rows.all_limits(tx)), parked.count_by_limit(tx)
    return [
        _info(
            limit, {key: it for key, it in buckets.items() if key.limit == limit.name}, parked_runs.get(limit.name, 0)
        )
        for limit in limits
    ]


def _info(limit: Limit, buckets: dict[Key, Bucket], parked_runs: int) -> LimitInfo:
    slowed = next((bucket for bucket in buckets.values() if bucket.learnt_rate), None)
    summary = "; ".join(map(limit.allowance, limit.units)) + (f", for each {limit.each}" if limit.each else "")
    if slowed is not None:
        closed_s = slowed.closed_until - slowed.at
        summary += f"; no call for {human(closed_s)}" if closed_s > 0 else f"; calls at {slowed.learnt_rate:.3g}/s"
    return LimitInfo(
        limit.name,
        str(limit.scope),
        None if limit.rate is None or limit.is_slowdown else str(limit.rate),
        None if limit.tokens is None else str(limit.tokens),
        limit.at_once,
        limit.runs,
        limit.each,
        None if slowed is None else slowed.learnt_rate,
        summary,
        in_flight=sum(len(bucket.slots) for key, bucket in buckets.items() if key.unit == "at_once"),
        waiting=sum(bucket.calls_waiting for bucket in buckets.values()),
        parked=parked_runs,
    )


def _amounts(rate: str | None, tokens: str | None, at_once: int | None, most_runs: int | None) -> dict[str, Any]:
    for option, count in (("--at-once", at_once), ("--runs", most_runs)):
        if count is not None and (type(count) is not int or not 1 <= count <= MAX_AT_ONCE):
            raise BadInput(f"{option} takes a whole number from 1 to {MAX_AT_ONCE:,}, not {brief(count)}.")
    rates = {"rate": rate, "tokens": tokens}
    amounts: dict[str, Any] = {unit: parse_rate(it, f"--{unit}") for unit, it in rates.items() if it is not None}
    amounts |= {unit: count for unit, count in (("at_once", at_once), ("runs", most_runs)) if count is not None}
    if not amounts:
        raise BadInput("A limit needs an amount. Give --rate, --tokens, --at-once or --runs.")
    return amounts


def _recorded(limit: Limit) -> dict[str, Any]:
    rates = {"rate": limit.rate and str(limit.rate), "tokens": limit.tokens and str(limit.tokens)}
    counts = {"at_once": limit.at_once, "runs": limit.runs}
    return {"limit": limit.name, "scope": limit.scope.to_json(), **rates, **counts, "each": limit.each}
