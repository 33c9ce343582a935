"""What to do next about an effect, going by its record."""

from enum import Enum, auto

from becalm.journal.record import Record


class Action(Enum):
    """The next thing to do about an effect that has no outcome."""

    TRY = auto()
    """Make its first attempt."""
    TRY_AGAIN = auto()
    """Make another, with the same key and arguments."""
    RETURN = auto()
    """Give it the result that is known."""
    RAISE = auto()
    """Give it the error of its last attempt."""
    FIND_OUT = auto()
    """Look it up, or ask a person."""
    PRESUME = auto()
    """Record that it may have run. Asked first, reviewers might reject what was approved and done before a restore."""


def next_action(record: Record | None, *, reviewed: bool, restored: bool, key_holds: bool) -> Action:
    """`restored` says that the store may have forgotten an attempt, and that the journal does not say so yet."""
    if record is None or record.intent is None:
        undecided = reviewed if record is None else record.decision is None and (reviewed or record.review is not None)
        return Action.PRESUME if restored and undecided else Action.TRY
    if record.known is not None:
        return Action.RETURN
    if _has_failed_for_good(record):
        return Action.RAISE
    failure = record.failure
    forgotten = restored and not (failure and failure.get("happened"))
    may_retry = failure is None or "retry_at" in failure
    return Action.TRY_AGAIN if forgotten or not record.unsure or (may_retry and key_holds) else Action.FIND_OUT


def retry_at(record: Record, *, key_holds: bool) -> float | None:
    """Return when its back-off ends, if it failed and can be tried again."""
    return record.failure.get("retry_at") if record.failure and (key_holds or not record.unsure) else None


def key_holds(record: Record | None, idempotent_s: float | None, now: float) -> bool:
    """Whether the upstream would know the key, going by both the code that sent it and the present code."""
    intent = record.intent if record is not None and not record.other_key else None
    if idempotent_s is None or intent is None or intent["idempotent_s"] is None:
        return False
    return now < intent["at"] + min(idempotent_s, intent["idempotent_s"])


def may_take_over(record: Record | None) -> bool:
    """Whether an unclaimed effect could be this one. In a step that is entered again, it can after a failure."""
    return record is None or record.intent is None or not (record.may_have_happened or _has_failed_for_good(record))


def _has_failed_for_good(record: Record) -> bool:
    return not record.unsure and not record.taken and record.failure is not None and "retry_at" not in record.failure
