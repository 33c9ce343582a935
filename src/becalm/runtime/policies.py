"""The policies that a call can declare. Journals name their classes by this module, so it must not move."""

import random
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput
from becalm.model.names import check_id

Errors = type[BaseException] | Sequence[type[BaseException]]


def error_types(given: Errors, what: str) -> tuple[type[BaseException], ...]:
    types = tuple(given) if isinstance(given, Sequence) else (given,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in types):
        raise BadInput(f"{what} takes an exception class or several, such as {what}=ConnectionError.")
    return types


def is_among(error: BaseException | None, types: tuple[type[BaseException], ...]) -> bool:
    """Whether the error is of one of these classes, or is a group, as from a TaskGroup, of none but such errors."""
    if isinstance(error, types):
        return True
    return isinstance(error, BaseExceptionGroup) and all(is_among(member, types) for member in error.exceptions)


@dataclass(frozen=True)
class Retry:
    """How often to try a call that raises. A pause or a crash never uses up an attempt."""

    attempts: int = 3
    """Tries in all, the first included."""
    _: KW_ONLY
    on: Errors = Exception
    backoff: Duration = "100ms"
    """The wait before the second attempt. It doubles each time, and up to a quarter is taken off at random."""
    max_backoff: Duration = "30s"

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise BadInput(f"Retry needs 1 or more attempts, not {self.attempts!r}.")
        error_types(self.on, "on")
        seconds(self.backoff, "backoff")
        seconds(self.max_backoff, "max_backoff")


def backoff_s(retry: Retry | None, failures: int, error: BaseException) -> float | None:
    """How long to wait after this failure, or None if there is no further attempt."""
    if retry is None or failures >= retry.attempts or not is_among(error, error_types(retry.on, "on")):
        return None
    longest = min(seconds(retry.backoff) * 2.0 ** min(failures - 1, 64), seconds(retry.max_backoff))
    return longest * _jitter.uniform(0.75, 1.0)


_jitter = random.Random()  # Its own generator, so that an agent that seeds `random` is not disturbed.


@dataclass(frozen=True, kw_only=True)
class Review:
    """Who must approve a call before it runs. `when` and `summary` are given the call's arguments by name."""

    when: Callable[..., object] | None = None
    """Whether this call needs a review; always, if not given. If it raises, the call is reviewed."""
    summary: str | Callable[..., str] | None = None
    """Shown beside the arguments."""
    by: str | None = None
    """The group whose members may decide."""
    quorum: int = 1
    """How many different people must approve."""
    timeout: Duration | None = None
    """After this long, not counting holds, the call raises Rejected."""
    editable: Sequence[str] = ()
    """The parameters that a reviewer may change."""

    def __post_init__(self) -> None:
        if type(self.quorum) is not int or self.quorum < 1:
            raise BadInput(f"A review's quorum must be 1 or more, not {self.quorum!r}.")
        if self.when is not None and not callable(self.when):
            raise BadInput("A review's `when` must be a function of the call's arguments. Leave it out to mean always.")
        if self.by is not None:
            check_id(self.by, "review group")
        if self.timeout is not None:
            seconds(self.timeout, "review timeout")
        if isinstance(self.editable, str):
            object.__setattr__(self, "editable", (self.editable,))
