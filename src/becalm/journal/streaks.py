"""Runs of failures and of identical calls, which the loop tripwires watch."""

from dataclasses import dataclass

from becalm.journal.entries import Failed, Outcome
from becalm.journal.record import Record


@dataclass(slots=True)
class Streak:
    digest: str | None
    """What the repeated calls have in common, or None for a run of failures."""
    usd_before: int
    last: Outcome | Failed
    count: int = 1


class Streaks:
    def __init__(self) -> None:
        self.latest: dict[str, Streak] = {}
        """By the calls' name."""
        self._usd = 0

    def note(self, record: Record, entry: Outcome | Failed) -> None:
        if record.kind not in ("step", "effect") or "noted" in entry:
            return
        digest = None if "error" in entry else record.id.partition("-")[0]
        streak = self.latest.get(record.name)
        if streak is None or streak.digest != digest:
            self.latest[record.name] = Streak(digest, self._usd, entry)
        else:
            streak.count, streak.last = streak.count + 1, entry
        if "usd" in entry:
            self._usd += entry["usd"]

    def spent_during(self, streak: Streak) -> int:
        """By the whole run. In a loop, the costly call is often not the one that fails."""
        return self._usd - streak.usd_before

    def reset(self, name: str) -> None:
        self.latest.pop(name, None)
