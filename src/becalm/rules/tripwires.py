"""When a run is going round in circles."""

from dataclasses import dataclass

from becalm.journal.repeats import Repeats
from becalm.model.money import show_usd

MAX_FAILURES = 20
MAX_FAMILY, MAX_DEPTH = 1000, 25
MAX_CRASHES = 5
SUSPECT_CRASHES = 3
"""From this many crashes without progress a worker takes such runs one at a time, to find the culprit."""


@dataclass(frozen=True)
class Tripwires:
    max_failures: int | None = MAX_FAILURES
    max_repeats: int | None = None
    max_family: int | None = MAX_FAMILY
    max_depth: int | None = MAX_DEPTH

    def trips(self, call_id: str, repeats: Repeats) -> bool:
        """Whether this call must not run, after these calls of its name."""
        if repeats.digest is None:
            return bool(self.max_failures and repeats.count >= self.max_failures)
        return bool(self.max_repeats and repeats.count >= self.max_repeats and call_id.startswith(repeats.digest))


def describe(name: str, repeats: Repeats, usd: int) -> str:
    """The text holds no arguments."""
    if repeats.digest is None:
        error = repeats.last["error"].get("class", "an error")
        return f"{name} failed {repeats.count} times in a row, last with {error}, at a cost of {show_usd(usd)}"
    return f"{name} ran {repeats.count} times in a row with the same arguments, at a cost of {show_usd(usd)}"
