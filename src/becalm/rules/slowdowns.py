"""Finding the rate that an upstream will take: cut it at each refusal, and raise it with each answer."""

from typing import NamedTuple

from becalm.model.rates import Rate
from becalm.model.scope import Scope
from becalm.rules.limits import SLOWDOWN, Bucket, Key, Limit

FIRST_RATE, LEAST_RATE = 10.0, 1 / 60
"""In calls a second. Calls with no limit are not counted, so the rate that was refused is not known."""
CUT = 0.7
FIRST_WAIT_S, LONGEST_WAIT_S = 1.0, 60.0
MAX_RETRY_AFTER_S = 3600.0
"""An upstream that asks for longer has spent a quota."""
ENDS_AFTER_S = 60.0
HOLD_AFTER_S = 600.0
MAX_REFUSALS = 30
"""Of one call. Further ones are failures, since the upstream may never take this very request."""
SUSPECT_REFUSALS = 3


class Refusal(NamedTuple):
    """An upstream said to slow down."""

    upstream: str
    scope: Scope
    """What to hold if it goes on refusing."""
    retry_after_s: float | None
    began_at: float
    earlier: int
    """How often this call was refused before."""


def limit_for(upstream: str, scope: Scope) -> Limit:
    return Limit(SLOWDOWN + upstream, scope, Rate(FIRST_RATE, 1.0))


def key_for(upstream: str) -> Key:
    return Key(SLOWDOWN + upstream, "rate", "")


def note_refusal(bucket: Bucket, refusal: Refusal) -> None:
    now, wait_s = bucket.at, refusal.retry_after_s
    # Calls that were in flight at the last cut say nothing new, nor does one that is refused while others are served.
    is_news = refusal.began_at >= bucket.cut_at and (refusal.earlier < SUSPECT_REFUSALS or bucket.refusals > 0)
    if is_news or not bucket.cuts:
        bucket.learnt_rate = max(LEAST_RATE, bucket.learnt_rate * CUT) if bucket.cuts else FIRST_RATE
        bucket.refusing_since = bucket.refusing_since if bucket.refusals else now
        bucket.cuts, bucket.refusals, bucket.cut_at = bucket.cuts + 1, bucket.refusals + 1, now
        if wait_s is None or bucket.refusals > SUSPECT_REFUSALS:
            wait_s = max(wait_s or 0.0, min(LONGEST_WAIT_S, FIRST_WAIT_S * 2 ** min(bucket.refusals - 1, 16)))
    bucket.closed_until = max(bucket.closed_until, now + (FIRST_WAIT_S if wait_s is None else wait_s))


def note_answer(bucket: Bucket) -> None:
    """The rate doubles each second until the upstream's own is first met, and after that gains 5% a second."""
    bucket.refusals = 0
    if bucket.waiting:  # A rate that nobody reaches has not been tried.
        bucket.learnt_rate += 1.0 if bucket.cuts == 1 else min(0.05, bucket.learnt_rate / 4)


def needs_a_person(bucket: Bucket) -> bool:
    return bucket.refusals > 1 and bucket.cut_at - bucket.refusing_since >= HOLD_AFTER_S


def is_over(bucket: Bucket) -> bool:
    return not bucket.waiting and bucket.at >= max(bucket.cut_at, bucket.closed_until) + ENDS_AFTER_S
