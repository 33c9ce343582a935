"""What resuming a hold would come to, as far as the workers have validated its runs while it is on."""

from dataclasses import dataclass, field

from becalm.store.connection import Tx
from becalm.store.workers import early_validations

MAX_LISTED = 20


@dataclass(frozen=True)
class Refusal:
    run: str
    because: str
    """With what to do about it."""


@dataclass(frozen=True)
class Forecast:
    validated: int = 0
    """Runs whose checkpoints have passed with the code of a live worker."""
    refused: int = 0
    """Runs that the live workers would refuse."""
    refusals: list[Refusal] = field(default_factory=list)
    """The oldest of those, and no more than 20."""


def forecast(tx: Tx, runs: set[int]) -> Forecast:
    refused = early_validations.would_be_refused(tx) & runs
    listed = early_validations.refusals(tx, sorted(refused)[:MAX_LISTED])
    return Forecast(len(early_validations.passed(tx) & runs), len(refused), [Refusal(*each) for each in listed])
