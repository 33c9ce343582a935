"""Every error that becalm raises on purpose. A message names the cause and what to do next."""

from typing import Any


class BecalmError(Exception):
    """The base of becalm's own errors."""


class BadInput(BecalmError, ValueError):
    """An argument, a file or an option is not acceptable. Nothing was changed."""


class NotFound(BecalmError, LookupError):
    """No run, hold, worker or artifact has that id."""


class Conflict(BecalmError):
    """The request contradicts what the store already holds. Nothing was changed."""


class Refused(BecalmError):
    """A checkpoint failed validation, or an action would break a promise."""


class Forbidden(Refused):
    """The token is missing or not valid, or its role, groups or scope do not allow this."""


class NotVerified(Refused):
    """The ledger, a published folder or a receipt is not what was signed. `entry` is the first bad one, if known."""

    def __init__(self, message: str, entry: int | None = None) -> None:
        super().__init__(message)
        self.entry = entry


class StoreError(BecalmError):
    """The store is missing, is not a becalm store, or has a format that this release cannot use."""


class StoreUnavailable(StoreError):
    """The store cannot be reached or written just now. Trying again may work."""


class NoKey(BecalmError):
    """The store is encrypted, and this process lacks its key. Nothing is damaged."""


class TimedOut(BecalmError, TimeoutError):
    """What was waited for did not happen in time."""


class UsageError(BecalmError):
    """Agent code used becalm in a way that cannot be made safe, such as a call outside a run."""


class Unstorable(UsageError):
    """A value cannot be recorded with its exact type, or is past a limit."""


class NotHappened(BecalmError):
    """Raised by an effect or its `reconcile` function to state that the effect did not happen."""


class Unsettled(BecalmError):
    """An attempt of a transactional effect did not get through to its database. It never reaches the agent."""


class SlowDown(NotHappened):
    """Raised by a step or an effect to state that its upstream did not act, and asked for fewer calls.

    `retry_after` is a duration, or the text of a Retry-After header.
    """

    def __init__(self, retry_after: Any = None) -> None:
        super().__init__("The upstream said to slow down.")
        self.retry_after = retry_after


class RunFailed(BecalmError):
    """The run that was awaited failed or was cancelled."""


class CommandFailed(BecalmError):
    """A command that was run with `check=True` failed or timed out. `result` is its CommandResult."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Rejected(BecalmError):
    """A review was rejected or expired, so the call did not run."""

    def __init__(self, reason: str, by: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.by = by
