"""Runs of failures and of identical calls, which the loop tripwires watch."""

from dataclasses import dataclass

from becalm.journal.entries import Entry
from becalm.journal.record import Record


@dataclass(slots=True)
class Streak:
    digest: str | None
    """What the repeated calls have in common, or None for a run of failures."""
    usd_before: int
    count: int = 0
    usd: int = 0
    """What the run has spent since it began. In a loop, the costly call is often not the one that fails."""
    last: Entry | None = None


class Streaks:
    def __init__(self) -> None:
        self._by_name: dict[str, Streak] = {}
        self._usd = 0

    def get(self, name: str) -> Streak | None:
        if (streak := self._by_name.get(name)) is not None:
            streak.usd = self._usd - streak.usd_before
        return streak

    def note(self, record: Record, entry: Entry) -> None:
        if record.kind not in ("step", "effect") or entry.get("noted"):
            return
        digest = None if "error" in entry else record.id.partition("-")[0]
        streak = self._by_name.get(record.name)
        if streak is None or streak.digest != digest:
            streak = self._by_name[record.name] = Streak(digest, self._usd)
        streak.count += 1
        self._usd += entry.get("usd", 0)
        streak.last = entry

    def reset(self, name: str) -> None:
        self._by_name.pop(name, None)
