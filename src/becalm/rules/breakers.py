"""When an upstream counts as down."""

from dataclasses import dataclass, field

from becalm.model.duration import human

SLOTS = 20
"""The window slides in this many parts, so that a tally stays small however many calls it counts."""


@dataclass(frozen=True)
class Breaker:
    upstream: str
    runs: int
    within_s: float
    percent: int


@dataclass
class Tally:
    slots: list[tuple[float, int, int]] = field(default_factory=list)
    """When each began, its attempts, and how many of them failed."""
    runs: dict[str, float] = field(default_factory=dict)
    """The latest runs to see a failure, and when they did."""

    @property
    def attempts(self) -> int:
        return sum(attempts for _, attempts, _ in self.slots)

    @property
    def failures(self) -> int:
        return sum(failures for _, _, failures in self.slots)

    def forget_old(self, breaker: Breaker, now: float) -> None:
        since = now - breaker.within_s
        self.slots = [slot for slot in self.slots if slot[0] > since]
        self.runs = {run: at for run, at in self.runs.items() if at > since}

    def add(self, breaker: Breaker, now: float, attempts: int, failed_runs: list[str]) -> None:
        self.forget_old(breaker, now)
        fresh = self.slots and now - self.slots[-1][0] < breaker.within_s / SLOTS
        began, earlier, failures = self.slots.pop() if fresh else (now, 0, 0)
        self.slots.append((began, earlier + attempts, failures + len(failed_runs)))
        latest = sorted((self.runs | dict.fromkeys(failed_runs, now)).items(), key=lambda item: item[1])
        self.runs = dict(latest[-breaker.runs :])


def tripped(breaker: Breaker, tally: Tally) -> str | None:
    """Why the upstream must be held, if it must. One run's own mistake, however often repeated, is no outage."""
    if len(tally.runs) < breaker.runs or tally.failures * 100 < tally.attempts * breaker.percent:
        return None
    return (
        f"Breaker: {tally.failures:,} of {tally.attempts:,} calls to {breaker.upstream} failed within "
        f"{human(breaker.within_s)}, in {breaker.runs:,} or more runs."
    )
