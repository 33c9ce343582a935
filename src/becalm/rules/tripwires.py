"""When a run is going round in circles."""

from dataclasses import dataclass

from becalm.journal.streaks import Streak
from becalm.model.money import show_usd

MAX_FAILURES = 20
MAX_CRASHES = 5
SUSPECT_CRASHES = 3
"""From this many crashes without progress a worker takes such runs one at a time, to find the culprit."""


@dataclass(frozen=True)
class Tripwires:
    max_failures: int | None = MAX_FAILURES
    max_repeats: int | None = None

    def tripped(self, name: str, digest: str, streak: Streak | None) -> str | None:
        """Why the next call of this name must not run, if it must not. The text holds no arguments."""
        if streak is None:
            return None
        if streak.digest is None and self.max_failures and streak.count >= self.max_failures:
            error = (streak.last or {}).get("error", {}).get("class", "an error")
            what = f"{name} failed {streak.count} times in a row, last with {error}"
        elif streak.digest == digest and self.max_repeats and streak.count >= self.max_repeats:
            what = f"{name} ran {streak.count} times in a row with the same arguments"
        else:
            return None
        return f"{what}, at a cost of {show_usd(streak.usd)}"
