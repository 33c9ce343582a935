"""Why a call may not go yet, and how its run behaves meanwhile."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

AT_ONCE, NEVER = 0.0, math.inf
SOON_S = 1.0
"""A wait that ends this soon costs less than parking and replaying."""


@dataclass(frozen=True, kw_only=True, slots=True)
class WaitPolicy:
    """How a kind of wait behaves. What can break a promise has no default, so each kind has to state it."""

    name: str
    """What a checkpoint and `show` call it."""
    stops: Literal["all_timers", "call_timeouts", "nothing"]
    """What it stops. A wait that is none of the agent's doing must not use up the agent's timeouts."""
    is_pause: bool
    """Whether the call would have gone but for this. If the agent cancels it, what follows does not count."""
    stay_s: float
    """The run stays on its worker if the wait ends this soon. Or it parks AT_ONCE, or NEVER."""
    status: Literal["in_doubt", "review", "queued", "waiting"]
    """Of a run that parks in it. A queued run is ready for a worker, unless a hold covers it."""
    woken_by: Literal["time", "store", "rules", "polling", "calls"]
    """Its `until`; a write to the store for this run; a change of the rules; a short timer; or the run's own calls."""
    rank: int = 9
    """A run that waits for several things names the one with the lowest rank."""
    queued_if_stopped: bool = False
    """Whether a run that is stopped in it parks as queued, so that it shows as paused."""


@dataclass(frozen=True, slots=True)
class Wait:
    """One call's wait."""

    policy: WaitPolicy
    why: str
    until: float | None = None
    """When to look again, on the store's clock."""
    upstream: str | None = None
    ref: str | None = None
    """What it waits for: a review, a topic, a child, or the effect that is in doubt."""
    sooner: Callable[[], asyncio.Future[None]] | None = None
    """Gives a future that is done when looking again is worthwhile."""
    reported: bool = False
    """Whether its worker tells the store of it, so that `show` can name it while the run is running."""
    answer_schema: dict[str, Any] | None = field(default=None, compare=False)
    """The JSON Schema of a value that a person may give to end it."""

    @property
    def stops_time(self) -> bool:
        return self.policy.stops == "all_timers"
