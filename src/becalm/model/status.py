"""The statuses of a run."""

from typing import Literal, get_args

Status = Literal[
    "queued", "running", "waiting", "paused", "review", "in_doubt", "refused", "done", "failed", "cancelled"
]
STATUSES: tuple[Status, ...] = get_args(Status)
FINAL: tuple[Status, ...] = ("done", "failed", "cancelled")
