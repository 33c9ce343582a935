"""Telling an upstream's "slow down" from its failures."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from becalm.model.duration import seconds
from becalm.model.errors import BadInput, SlowDown
from becalm.rules.slowdowns import MAX_RETRY_AFTER_S
from becalm.runtime.gate.breakers import http_status
from becalm.runtime.state.execution import Call
from becalm.runtime.state.raised_errors import RaisedErrors

_WAITING_CANNOT_HELP = re.compile(
    r"insufficient[_ ](quota|balance|credits?|funds)|billing[_ ]hard[_ ]limit|spend(ing)?[_ ]limit|credit balance"
    r"|(daily|monthly) (quota|limit)|per[_ ]?(day|month)|request too large",
    re.IGNORECASE,
)
"""Providers answer 429 for these too."""


def slow_down_in(call: Call, error: BaseException | None) -> SlowDown | None:
    """Return what the upstream asked for, if the error says to slow down.

    A bare status counts only if the call names its upstream: one step may fetch from a thousand sites.
    """
    if error is None or RaisedErrors.of(call.ex).causes(error):  # An inner call has had its own tries.
        return None
    if vars(error).get("becalm_chunks"):  # The agent has read a part of the answer.
        return None
    for each in _causes(error):
        if isinstance(each, SlowDown):
            return _within_reason(each.retry_after, call.ex.session.now())
        if call.spec.uses is not None and (status := http_status(each)) is not None:
            return slow_down_for(status, _headers(each), _text(each), call.ex.session.now())
    return None


def slow_down_for(status: int, headers: Mapping[str, str], body: str, now: float) -> SlowDown | None:
    """The same, for an HTTP response. The headers' names are in lower case."""
    if status not in (429, 529) or _WAITING_CANNOT_HELP.search(body):
        return None
    with suppress(KeyError, ValueError):
        return _within_reason(float(headers["retry-after-ms"]) / 1000, now)
    return _within_reason(headers.get("retry-after"), now)


def _within_reason(retry_after: Any, now: float) -> SlowDown | None:
    wait_s = _seconds(retry_after, now)
    return None if wait_s is not None and wait_s > MAX_RETRY_AFTER_S else SlowDown(wait_s)


def _seconds(retry_after: Any, now: float) -> float | None:
    """An upstream may send anything, and what cannot be read counts as no header."""
    with suppress(TypeError, ValueError):
        return wait_s if (wait_s := float(retry_after)) >= 0 else None
    with suppress(BadInput):
        return seconds(retry_after)
    with suppress(TypeError, ValueError, OverflowError, AttributeError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - now)
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Not an error's context: code that met a 429 and then broke has broken."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _headers(error: BaseException) -> dict[str, str]:
    for holder in (getattr(error, "response", None), error):
        if (headers := getattr(holder, "headers", None)) is not None and hasattr(headers, "items"):
            return {str(name).lower(): value for name, value in headers.items()}
    return {}


def _text(error: BaseException) -> str:
    said = ""
    with suppress(Exception):  # A response that was never read raises an error of its client's.
        said = str(error)
        said += str(error.response.text)  # type: ignore[attr-defined]
    return said
