"""The statuses of a run."""

from typing import Literal, get_args

Status = Literal[
    "queued", "running", "waiting", "paused", "review", "in_doubt", "refused", "done", "failed", "cancelled"
]
STATUSES: tuple[Status, ...] = get_args(Status)
FINAL: tuple[Status, ...] = ("done", "failed", "cancelled")


def in_words(status: Status) -> str:
    """The status as it reads after "The run is"."""
    return {"review": "waiting for review", "in_doubt": "in doubt"}.get(status, status)
