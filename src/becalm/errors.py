"""The errors that becalm raises, and those that a call raises to say that it did not happen."""

from becalm.model.errors import (
    BadInput,
    BecalmError,
    CommandFailed,
    Conflict,
    NotFound,
    NotHappened,
    NotVerified,
    Refused,
    Rejected,
    RunFailed,
    SlowDown,
    StoreError,
    StoreUnavailable,
    TimedOut,
    Unstorable,
    UsageError,
)

__all__ = [
    "BadInput",
    "BecalmError",
    "CommandFailed",
    "Conflict",
    "NotFound",
    "NotHappened",
    "NotVerified",
    "Refused",
    "Rejected",
    "RunFailed",
    "SlowDown",
    "StoreError",
    "StoreUnavailable",
    "TimedOut",
    "Unstorable",
    "UsageError",
]
