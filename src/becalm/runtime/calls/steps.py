"""Running a step until it has an outcome."""

from becalm.journal import entries
from becalm.model.errors import Rejected, Unstorable, UsageError
from becalm.runtime import journal
from becalm.runtime.calls import attempts
from becalm.runtime.calls.attempts import Outcome
from becalm.runtime.calls.unclaimed import Unclaimed
from becalm.runtime.gate.checks import gate
from becalm.runtime.policies import backoff_s
from becalm.runtime.state.attempts import Attempt
from becalm.runtime.state.execution import Abandoned, Call


async def perform(call: Call) -> Outcome:
    """Make attempts until one succeeds, or fails for good."""
    while True:
        if (record := call.record) is not None and record.failure is not None:
            await attempts.back_off(call, record.failure.get("retry_at", 0.0))
        attempt = Attempt(call, call.arguments.trees)
        try:
            if not await gate.admit(attempt):
                continue
        except (Rejected, UsageError) as error:
            return call.entry("outcome", **attempts.error_fields(call, error)), None
        if call.abandoned:
            gate.release(call, "unused")
            raise Abandoned
        await attempts.run(attempt)
        if attempt.interrupted:
            call.started_at = None
            gate.release(call, "interrupted")
            continue
        if call.met_a_doubt and attempt.error is not None:
            # As its outcome, the error would outlast the doubt, and the effect around it could never finish.
            gate.release(call, "failed")
            if not call.future.done():
                call.future.set_exception(attempt.error)
            raise Abandoned
        entry = _entry_for(attempt)
        write = gate.release(call, attempt.ended, entry, attempt.error)
        if entry["is"] == "outcome":
            Unclaimed.of(call.ex).before_outcome(call)
            return entry, write
        await journal.append(call.ex, entry, write)
        call.started_at = None


def _entry_for(attempt: Attempt) -> entries.Outcome | entries.Failed:
    call, now = attempt.call, attempt.call.ex.now()
    error = UsageError(attempt.fault) if attempt.fault else attempt.error
    if error is None:
        try:
            return call.entry("outcome", result=attempts.encode_result(call, attempt.value), at=now)
        except Unstorable as unstorable:
            error = unstorable
    fields = attempts.error_fields(call, error)
    if error is attempt.error and gate.excuse(attempt):
        return call.entry("failed", at=now, retry_at=now, excused=True, **fields)
    failures = 1 + (call.record.failures if call.record else 0)
    # Trying again cannot mend a mistake in the code.
    wait_s = None if isinstance(error, UsageError) else backoff_s(call.spec.retry, failures, error)
    if wait_s is None:
        return call.entry("outcome", at=now, **fields)
    return call.entry("failed", at=now, retry_at=now + wait_s, **fields)
