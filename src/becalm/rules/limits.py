"""Whether a limit has room for one more call."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from becalm.model.rates import Rate
from becalm.model.scope import Scope, Subject

Unit = Literal["rate", "tokens", "at_once", "runs"]
SLOWDOWN = "slowdown:"
"""With an upstream's name, it names the limit that becalm sets when that upstream says to slow down."""
BURST = 0.05
"""The share of a period's allowance that may go together. The rest is spread, so that no period holds more than all."""
STAY_S = 10.0
"""A run that will wait longer than this for a limit parks."""
TURN_S = 0.25
"""A worker gives way to another whose calls have gone unserved for this much longer than its own."""
RECALL_EVERY_S, RECALL_AHEAD_S = 0.25, 1.0


class Key(NamedTuple):
    """Names a bucket."""

    limit: str
    unit: Unit
    value: str
    """Of the label that the limit counts apart, or empty."""


@dataclass(frozen=True)
class Limit:
    name: str
    scope: Scope
    rate: Rate | None = None
    tokens: Rate | None = None
    at_once: int | None = None
    runs: int | None = None
    each: str | None = None

    @property
    def is_slowdown(self) -> bool:
        return self.name.startswith(SLOWDOWN)

    @property
    def units(self) -> list[Unit]:
        every: tuple[Unit, ...] = ("rate", "tokens", "at_once", "runs")
        return [unit for unit in every if getattr(self, unit) is not None]

    def keys(self, run: Subject) -> list[Key]:
        """Runs that lack the label share one bucket, so that leaving it off is no way round the limit."""
        value = run.labels.get(self.each, "") if self.each else ""
        return [Key(self.name, unit, value) for unit in self.units]

    def allowance(self, unit: Unit) -> str:
        if self.is_slowdown:
            return f"{self.name.removeprefix(SLOWDOWN)} said to slow down"
        words = {"rate": "calls at {}", "tokens": "tokens at {}", "at_once": "{} at once", "runs": "runs, {} at once"}
        return words[unit].format(getattr(self, unit))

    def describe_wait(self, key: Key) -> str:
        whose = f" for {self.each}={key.value}" if self.each else ""
        return f"waits for the limit {self.name}{whose} ({self.allowance(key.unit)})"


class Waiting(NamedTuple):
    """The calls on one worker that a bucket keeps waiting."""

    calls: int
    priority: int
    served_at: float
    """When the most deserving of their queues last had a turn."""
    until: float
    """If the worker has not asked again by then, it is passed over."""


@dataclass
class Bucket:
    """What has been used of one allowance. All workers share it."""

    used: float = 0.0
    """Of a rate, as of `at`. It drains with time."""
    at: float = 0.0
    slots: list[str] = field(default_factory=list)
    """Each begins with the number and the fence of the run that holds it."""
    waiting: dict[str, Waiting] = field(default_factory=dict)
    granted_at: float = 0.0
    granted: int = 0
    """Since `recalled_at`, when parked runs were last woken for it."""
    recalled_at: float = 0.0

    # Only a slowdown has these. rules/slowdowns.py sets them.
    learnt_rate: float = 0.0
    closed_until: float = 0.0
    cuts: int = 0
    cut_at: float = 0.0
    refusals: int = 0
    """Cuts since the upstream last served a call."""
    refusing_since: float = 0.0

    def rate_of(self, limit: Limit, unit: Unit) -> Rate | None:
        if self.learnt_rate:
            return Rate(self.learnt_rate, 1.0)
        return limit.rate if unit == "rate" else limit.tokens if unit == "tokens" else None

    def catch_up(self, limit: Limit, unit: Unit, now: float) -> None:
        if (rate := self.rate_of(limit, unit)) is not None:
            self.used = max(0.0, self.used - max(0.0, now - self.at) * drain_per_s(rate))
        self.at = now
        self.waiting = {worker: each for worker, each in self.waiting.items() if each.until + TURN_S > now}

    def follow(self, old: Limit, new: Limit, unit: Unit) -> None:
        """Take up a changed rate. At a low one, what a high one let go together could take days to drain."""
        if (before := self.rate_of(old, unit)) and (after := self.rate_of(new, unit)):
            owed = max(0.0, self.used - before.most * BURST)
            self.used = min(self.used, after.most * BURST + owed)

    def opens_in(self, limit: Limit, unit: Unit) -> float:
        """The seconds until it has room, or infinity if that takes a free slot."""
        if (rate := self.rate_of(limit, unit)) is None:
            return 0.0 if len(self.slots) < getattr(limit, unit) else math.inf
        return max(0.0, (self.used - rate.most * BURST) / drain_per_s(rate), self.closed_until - self.at)

    def is_for_another(self, limit: Limit, unit: Unit, worker: str, priority: int, served_at: float) -> bool:
        """Whether its room is for calls on another worker. Otherwise one that frees a slot would always take it again.

        Calls of the same priority are left only as much as can wait for them without going unused.
        """
        others = [each for other, each in self.waiting.items() if other != worker and each.until > self.at]
        if any(each.priority > priority for each in others):
            return True
        ahead = sum(each.priority == priority and each.served_at < served_at - TURN_S for each in others)
        if (rate := self.rate_of(limit, unit)) is None:
            return ahead > 0 and getattr(limit, unit) - len(self.slots) <= ahead
        return ahead > 0 and self.used > rate.most * BURST / 2

    @property
    def calls_waiting(self) -> int:
        return sum(each.calls for each in self.waiting.values())


def drain_per_s(rate: Rate) -> float:
    return rate.most * (1 - BURST) / rate.period_s


def is_moving(limit: Limit, unit: Unit, bucket: Bucket) -> bool:
    """Whether it can be expected to have room soon."""
    opens_in_s = bucket.opens_in(limit, unit)
    return (bucket.at - bucket.granted_at if opens_in_s == math.inf else opens_in_s) < STAY_S


def runs_to_recall(limit: Limit, unit: Unit, bucket: Bucket, most_waiting: int) -> int:
    """How many parked runs to wake, so that the bucket will not go unused, and few of them will park again."""
    since_s = bucket.at - bucket.recalled_at
    if 0 <= since_s < RECALL_EVERY_S:
        return 0
    if (rate := bucket.rate_of(limit, unit)) is None:
        room = max(0, getattr(limit, unit) - len(bucket.slots))
    elif bucket.opens_in(limit, unit) > RECALL_AHEAD_S:
        return 0
    else:
        room = 1 + int(rate.most * BURST) if unit == "rate" else 1
    wanted = room + int(bucket.granted / max(since_s, RECALL_EVERY_S) * RECALL_AHEAD_S) - bucket.calls_waiting
    if wanted > 0 and bucket.calls_waiting < most_waiting:
        return int(wanted)
    return int(bucket.granted > 0 and since_s >= RECALL_AHEAD_S)  # Or runs that never park could keep it for ever.
