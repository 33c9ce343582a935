"""Which of a schedule's due ticks start a run, and which are skipped."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from becalm.model.timing import Timing

Overlap = Literal["skip", "wait", "allow"]
Missed = Literal["latest", "skip", "all"]
Cause = Literal["hold", "outage", "overlap", "restore", "change"]

LABEL = "schedule"
"""Each run that a schedule starts has its name under this key."""
LATE_S = 60
"""A tick counts as missed after this long, or once the next is due."""
STARTS_AT_ONCE = 100
SKIPS_KEPT = 10
BECAUSE: dict[Cause, str] = {
    "hold": "a hold covered it",
    "outage": "no worker was there to start it",
    "overlap": "an earlier run had not ended",
    "restore": "the store was restored, and may have forgotten runs that it started",
    "change": "its times were changed",
}


@dataclass(frozen=True)
class Skip:
    """Ticks in a row that started no run, for one cause."""

    ticks: int
    first: int
    last: int
    cause: Cause
    at: float

    @classmethod
    def of(cls, ticks: Sequence[int], cause: Cause, at: float) -> list["Skip"]:
        return [cls(len(ticks), ticks[0], ticks[-1], cause, at)] if ticks else []


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """What was set, and how far it has come."""

    name: str
    agent: str
    labels: dict[str, str]
    timing: Timing
    overlap: Overlap
    missed: Missed
    time_as: str | None
    next_tick: int
    """The earliest that has been neither started nor skipped."""
    started: int = 0
    last_run: str | None = None
    last_started_at: float | None = None
    skipped: int = 0
    skips: list[Skip] = field(default_factory=list)
    """The latest, newest first."""

    def run_id(self, tick: int) -> str:
        return f"{self.name}-{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}"

    def skipping(self, skip: Skip) -> "Schedule":
        """Ticks that are skipped one by one for the same cause are listed together."""
        skips = [skip, *self.skips]
        if self.skips and (old := self.skips[0]).cause == skip.cause and self.timing.after(old.last) == skip.first:
            skips[:2] = [replace(skip, ticks=old.ticks + skip.ticks, first=old.first)]
        return replace(self, skipped=self.skipped + skip.ticks, skips=skips[:SKIPS_KEPT])


class Decision(NamedTuple):
    start: Sequence[int]
    skips: list[Skip]
    next_tick: int


def decide(schedule: Schedule, now: float, *, busy: bool, late_for: Cause, restored_at: float) -> Decision:
    """Deal with the due ticks of a schedule that is not held, and need not wait for an earlier run.

    `busy` says that one of its runs has not ended, and `late_for` why ticks were missed, if any were.
    """
    timing = schedule.timing
    due = timing.between(schedule.next_tick, now)
    if not due:  # The time zone's rules have changed since that tick was worked out.
        return Decision((), [], timing.after(now))
    if schedule.missed == "all":
        start = due[: STARTS_AT_ONCE if schedule.overlap == "allow" else 1]
        return Decision(start, [], timing.after(start[-1]))
    next_tick, forgotten = timing.after(due[-1]), bisect_right(due, restored_at)
    skips, due = Skip.of(due[:forgotten], "restore", now), due[forgotten:]
    if not due or next_tick <= now or (schedule.missed == "skip" and now - due[-1] > LATE_S):
        return Decision((), skips + Skip.of(due, late_for, now), next_tick)
    skips += Skip.of(due[:-1], late_for, now)
    if busy:
        return Decision((), skips + Skip.of(due[-1:], "overlap", now), next_tick)
    return Decision(due[-1:], skips, next_tick)
