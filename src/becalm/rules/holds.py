"""Which runs and calls a hold stops, and for how long it stopped them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from becalm.model.scope import Scope, Subject

HoldKind = Literal["pause", "budget", "tripwire", "crashes", "breaker"]
_NAMED_BY = {"budget": "budget", "tripwire": "name", "crashes": "agent", "breaker": "upstream"}


@dataclass(frozen=True)
class Hold:
    """A stored request to pause."""

    number: int
    id: str
    scope: Scope
    kind: HoldKind
    reason: str
    actor: str
    detail: dict[str, Any]
    placed_at: float
    interrupt_at: float | None
    quiet_at: float | None
    lifted_at: float | None
    lifted_by: str | None
    ramp_s: float
    resumed_at: float | None

    @property
    def cause(self) -> str | None:
        """What the holds that becalm placed for one reason share, such as budget:nightly. `resume` takes it."""
        return cause_of(self.kind, self.detail)

    @property
    def run(self) -> str | None:
        """The run that tripped it, if becalm placed it and knows of one."""
        return self.detail.get("by") or (only_run(self.scope) if self.cause else None)

    def describe(self) -> str:
        return f"Held by {self.id}: {self.reason}"

    def stops(self, upstreams: Iterable[str]) -> bool:
        """Whether it stops a call that needs these upstreams, in a run that it covers."""
        return self.scope.uses is None or self.scope.uses in upstreams

    def released_share(self, now: float) -> float:
        """The share of covered runs that may go: none while held, then rising over the ramp."""
        if self.lifted_at is None:
            return 0.0
        return 1.0 if self.ramp_s <= 0 else min(1.0, (now - self.lifted_at) / self.ramp_s)

    def is_ramping(self, now: float) -> bool:
        return self.lifted_at is not None and self.released_share(now) < 1


def cause_of(kind: str, detail: dict[str, Any]) -> str | None:
    return f"{kind}:{detail[_NAMED_BY[kind]]}" if kind in _NAMED_BY else None


def only_run(scope: Scope) -> str | None:
    """The run, if the scope is one run and no more than an upstream besides."""
    return scope.ids[0] if len(scope.ids) == 1 and scope.agent is None and scope.selector is None else None


def covering(holds: Iterable[Hold], run: Subject) -> list[Hold]:
    return [hold for hold in holds if hold.lifted_at is None and hold.scope.covers(run)]


def held_seconds(holds: Iterable[Hold], run: Subject, since: float, now: float) -> float:
    """How much of the time since `since` the run spent under at least one hold."""
    spans = sorted(
        (hold.placed_at, now if hold.lifted_at is None else hold.lifted_at)
        for hold in holds
        if hold.scope.uses is None and hold.scope.covers(run)
    )
    total, counted_to = 0.0, since
    for start, end in spans:
        if end > counted_to:
            total += end - max(start, counted_to)
            counted_to = end
    return total
