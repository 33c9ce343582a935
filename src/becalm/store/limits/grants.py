"""One worker's turn at the buckets: it gives back what its calls have done with, and takes what is free."""

import heapq
import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from becalm.model.actor import SYSTEM
from becalm.model.duration import human
from becalm.model.scope import Scope
from becalm.rules import slowdowns
from becalm.rules.limits import Bucket, Key, Limit, Waiting, drain_per_s
from becalm.rules.slowdowns import Refusal
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.limits import limits as rows
from becalm.store.runs.runs import RunRow

SOONEST_S, SLOT_POLL_S, LATEST_S = 0.02, 0.25, 1.0
LATE_S = 0.15
"""How late a worker may be in asking again, before others stop leaving room for it."""


class Ask(NamedTuple):
    """What one attempt takes."""

    run: RunRow
    number: int
    """Tells apart a run's attempts."""
    tokens: int

    def slot(self, key: Key) -> str:
        return rows.slot_name(self.run, 0 if key.unit == "runs" else self.number)


class Asking(NamedTuple):
    """A queue of attempts that need the same buckets."""

    keys: Sequence[Key]
    priority: int
    served_at: float
    asks: Sequence[Ask]
    """Those at its front."""
    length: int


class Return(NamedTuple):
    """What an attempt gives back, or owes."""

    keys: Sequence[Key]
    ask: Ask
    tokens: int = 0
    """How many more it used than it took."""
    unused: bool = False
    answered: bool = False
    run_slots: bool = False
    """Whether its run gives up its own slots, which outlast its attempts."""


class Stop(NamedTuple):
    """What keeps the rest of a queue waiting."""

    key: Key
    opens_in_s: float
    """0 if that is not known."""
    each_s: float
    """How long each of its calls then takes to be let through, or 0 if that is not known."""


class Grants(NamedTuple):
    granted: list[int]
    """How many of each queue may go."""
    stops: dict[int, Stop]
    ask_again_s: float


def exchange(
    tx: Tx,
    limits: Mapping[str, Limit],
    worker: str,
    queues: Sequence[Asking],
    returns: Sequence[Return],
    refusals: Sequence[Refusal],
) -> Grants:
    """It locks only the buckets that it names."""
    limits = _with_slowdowns(tx, limits, refusals)
    keys = {key for queue in queues for key in queue.keys} | {key for each in returns for key in each.keys}
    keys.update(slowdowns.key_for(each.upstream) for each in refusals)
    standing = (key for key in keys if key.limit in limits and key.unit in limits[key.limit].units)
    buckets = rows.lock_buckets(tx, standing)
    now = tx.now + time.monotonic() - tx.began  # It may have waited for the lock.
    for key, bucket in buckets.items():
        bucket.catch_up(limits[key.limit], key.unit, now)
    for returned in returns:
        _give_back(buckets, returned)
    for refusal in refusals:
        _slow_down(tx, buckets[slowdowns.key_for(refusal.upstream)], refusal)
    if queues:
        rows.free_lost_slots(tx, list(buckets.values()))
    grants = _Round(limits, buckets, worker, now).serve(queues)
    rows.save_buckets(tx, buckets)
    return grants


def _with_slowdowns(tx: Tx, limits: Mapping[str, Limit], refusals: Sequence[Refusal]) -> Mapping[str, Limit]:
    for refusal in refusals:
        if (limit := slowdowns.limit_for(refusal.upstream, refusal.scope)).name not in limits:
            rows.save(tx, limit)
            events.add(tx, SYSTEM, "slowdown", limit=limit.name, upstream=refusal.upstream)
            limits = {**limits, limit.name: limit}
    return limits


def _give_back(buckets: Mapping[Key, Bucket], returned: Return) -> None:
    for key in returned.keys:
        if (bucket := buckets.get(key)) is None:
            continue
        if key.unit == "at_once" or returned.run_slots:
            bucket.slots = [slot for slot in bucket.slots if slot != returned.ask.slot(key)]
        elif key.unit == "tokens":
            bucket.used = max(0.0, bucket.used + returned.tokens)
        elif key.unit == "rate" and returned.unused:
            bucket.used = max(0.0, bucket.used - 1)
        elif bucket.learnt_rate and returned.answered:
            slowdowns.note_answer(bucket)


def _slow_down(tx: Tx, bucket: Bucket, refusal: Refusal) -> None:
    slowdowns.note_refusal(bucket, refusal)
    if slowdowns.needs_a_person(bucket):
        if not _is_held(tx, refusal.scope):
            lasted = human(bucket.at - bucket.refusing_since)
            reason = f"{refusal.upstream} has said to slow down for {lasted}, and has served no call in that time."
            holds.place(tx, SYSTEM, refusal.scope, reason, kind="breaker", detail={"upstream": refusal.upstream})
        bucket.refusals = 0


def _is_held(tx: Tx, scope: Scope) -> bool:
    return any(hold.lifted_at is None and hold.scope == scope for hold in holds.bearing_on(tx, scope.ids))


class _Round:
    """Shares out what is free: by priority, and then to the queue that has gone longest without a turn."""

    def __init__(self, limits: Mapping[str, Limit], buckets: Mapping[Key, Bucket], worker: str, now: float) -> None:
        self._limits, self._buckets, self._worker, self._now = limits, buckets, worker, now

    def serve(self, queues: Sequence[Asking]) -> Grants:
        granted, stops = [0] * len(queues), {}
        waiting: dict[Key, Waiting] = {}
        ask_again_s = LATEST_S
        turns = [(-queue.priority, queue.served_at, 0, place) for place, queue in enumerate(queues)]
        heapq.heapify(turns)
        while turns:
            _, served_at, served, place = heapq.heappop(turns)
            queue = queues[place]
            ask, keys = queue.asks[served], [key for key in queue.keys if key in self._buckets]
            if (stopped := self._stop(keys, ask, queue.priority, served_at)) is not None:
                stops[place], again_s = stopped
                ask_again_s, key = min(ask_again_s, again_s), stops[place].key
                first = waiting.get(key) or Waiting(0, queue.priority, served_at, self._now + again_s + LATE_S)
                waiting[key] = first._replace(calls=first.calls + queue.length - served)
                continue
            self._take(keys, ask)
            granted[place] += 1
            if granted[place] < len(queue.asks):
                heapq.heappush(turns, (-queue.priority, self._now, granted[place], place))
        for bucket in self._buckets.values():
            bucket.waiting.pop(self._worker, None)
        for key, mine in waiting.items():
            self._buckets[key].waiting[self._worker] = mine
        return Grants(granted, stops, ask_again_s)

    def _stop(self, keys: Sequence[Key], ask: Ask, priority: int, served_at: float) -> tuple[Stop, float] | None:
        """The bucket that will keep this attempt longest, if any, and when to ask again."""
        found = []
        for key in keys:
            bucket, limit = self._buckets[key], self._limits[key.limit]
            if key.unit == "runs" and ask.slot(key) in bucket.slots:
                continue
            opens_in_s = bucket.opens_in(limit, key.unit)
            if opens_in_s or bucket.is_for_another(limit, key.unit, self._worker, priority, served_at):
                rate = bucket.rate_of(limit, key.unit)
                each_s = (ask.tokens if key.unit == "tokens" else 1) / drain_per_s(rate) if rate else 0.0
                if opens_in_s == math.inf:  # Slots that have long been taken are not looked at so often.
                    again_s, opens_in_s = min(SLOT_POLL_S, (self._now - bucket.granted_at) / 10), 0.0
                else:
                    again_s = min(LATEST_S, opens_in_s)
                found.append((Stop(key, opens_in_s, each_s), max(SOONEST_S, again_s)))
        return max(found, key=lambda each: (each[1], each[0].opens_in_s), default=None)

    def _take(self, keys: Sequence[Key], ask: Ask) -> None:
        for key in keys:
            bucket = self._buckets[key]
            if key.unit in ("rate", "tokens"):
                bucket.used += 1 if key.unit == "rate" else ask.tokens
            elif ask.slot(key) not in bucket.slots:
                bucket.slots.append(ask.slot(key))
            bucket.granted, bucket.granted_at = bucket.granted + 1, self._now
