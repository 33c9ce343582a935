"""Counts failures in a row and identical calls in a row, which the tripwires watch."""

from dataclasses import dataclass

from becalm.journal.entries import Failed, Outcome
from becalm.journal.record import Record


@dataclass(slots=True)
class Repeats:
    """Calls of one name in a row that all failed, or all had the same arguments."""

    digest: str | None
    """What the repeated calls have in common, or None if they failed."""
    usd_before: int
    last: Outcome | Failed
    count: int = 1


class RepeatCounter:
    """The latest repeats of each call name in a run."""

    def __init__(self) -> None:
        self.latest: dict[str, Repeats] = {}
        """By the calls' name."""
        self._usd = 0

    def note(self, record: Record, entry: Outcome | Failed) -> None:
        if record.kind not in ("step", "effect") or "noted" in entry:
            return
        digest = None if "error" in entry else record.id.partition("-")[0]
        repeats = self.latest.get(record.name)
        if repeats is None:
            self.latest[record.name] = Repeats(digest, self._usd, entry)
        elif repeats.digest != digest:
            repeats.digest, repeats.usd_before = digest, self._usd
            repeats.count, repeats.last = 1, entry
        else:
            repeats.count, repeats.last = repeats.count + 1, entry
        if "usd" in entry:
            self._usd += entry["usd"]

    def spent_during(self, repeats: Repeats) -> int:
        """By the whole run. In a loop, the costly call is often not the one that fails."""
        return self._usd - repeats.usd_before

    def reset(self, name: str) -> None:
        self.latest.pop(name, None)
