"""What an attempt tells a breaker: that its upstream is failing, or that it works."""

import re
from collections.abc import Iterator

from becalm.model.errors import NotHappened, Rejected, UsageError
from becalm.runtime.policies import error_types
from becalm.runtime.state.attempts import Ended
from becalm.runtime.state.execution import Call
from becalm.runtime.state.raised_errors import RaisedErrors
from becalm.runtime.state.specs import CallSpec

NOT_SERVING = (401, 407, 408, 429)
"""The HTTP statuses below 500 that say nothing of the request itself."""
# By name, because each client has classes of its own, which derive from none of Python's.
_UNREACHABLE = re.compile(r"Connect|Timeout|Transport|Network|Unavailable|RateLimit|OperationalError")


def watched(call: Call, how: Ended, error: BaseException | None) -> tuple[str, bool] | None:
    """Return the upstream and whether the attempt failed, if a breaker is to count it."""
    upstream = call.spec.uses
    if upstream is None or how == "excused" or upstream not in call.ex.session.rules.breakers:
        return None
    if error is None:
        return (upstream, False) if how == "done" else None
    from_inner_call = bool(RaisedErrors.of(call.ex).causes(error))
    failed = is_failure(call.spec, error, from_inner_call=from_inner_call)
    # A recorded error may have lost what showed a failure, so passing it on is no sign of health.
    return (upstream, failed) if failed or not from_inner_call else None


def is_failure(spec: CallSpec, error: BaseException, *, from_inner_call: bool) -> bool:
    """Whether the error shows that the upstream is failing. One that shows nothing counts, unless it is expected."""
    if isinstance(error, BaseExceptionGroup):
        return any(is_failure(spec, each, from_inner_call=from_inner_call) for each in error.exceptions)
    for each in _chain(error):
        if (status := http_status(each)) is not None:
            return status >= 500 or status in NOT_SERVING
        if _is_unreachable(each):
            return True
    retried = error_types(spec.retry.on, "on") if spec.retry else ()
    if any(isinstance(error, kind) for kind in retried if kind not in (Exception, BaseException)):
        return True  # Nobody asks again for an answer.
    return not from_inner_call and not isinstance(error, (NotHappened, Rejected, UsageError, *spec.not_happened))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def http_status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "http_status", "status"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return status
    return None


def _is_unreachable(error: BaseException) -> bool:
    from_the_system = isinstance(error, OSError) and error.errno is not None
    return from_the_system or any(_UNREACHABLE.search(kind.__name__) for kind in type(error).__mro__)
