"""Running a step until it has an outcome."""

from becalm.journal.entries import Entry
from becalm.model.errors import Rejected, Unstorable, UsageError
from becalm.runtime.calls import attempts
from becalm.runtime.calls.attempts import Attempt
from becalm.runtime.gate import budgets, gate, reviews
from becalm.runtime.policies import backoff_s
from becalm.runtime.state.execution import Abandoned, Call


async def perform(call: Call) -> None:
    ex = call.ex
    while True:
        record, trees = call.record, call.arguments.trees
        if record is not None and record.failure is not None:
            await gate.back_off(call, record.failure.get("retry_at", 0.0))
        try:
            if call.spec.review is not None or (record is not None and record.review is not None):
                trees = await reviews.approved_arguments(call)
            if not await gate.admit(call, trees):
                continue
        except (Rejected, UsageError) as error:
            return ex.log.finish(call, call.entry("outcome", **attempts.error_fields(call, error)))
        if call.abandoned:
            budgets.settle(call, "unused")
            raise Abandoned
        attempt = await attempts.attempt(call, trees)
        if attempt.interrupted:
            call.started_at = None
            budgets.settle(call, "cut")
            continue
        if call.met_a_doubt and attempt.error is not None:
            # As its outcome, the error would outlast the doubt, and the effect around it could never finish.
            budgets.settle(call, "failed")
            if not call.future.done():
                call.future.set_exception(attempt.error)
            raise Abandoned
        entry = _entry_for(call, attempt)
        charge = budgets.charge(call, ending_of(attempt), entry, attempt.error)
        if entry["is"] == "outcome":
            ex.unclaimed.leaving(call)
            return ex.log.finish(call, entry, charge)
        await ex.log.append(entry, charge)
        call.started_at = None


def ending_of(attempt: Attempt) -> budgets.Ending:
    return "done" if attempt.error is None else "timed_out" if isinstance(attempt.error, TimeoutError) else "failed"


def _entry_for(call: Call, attempt: Attempt) -> Entry:
    now = call.ex.now()
    error = UsageError(attempt.fault) if attempt.fault else attempt.error
    if error is None:
        try:
            return call.entry("outcome", result=attempts.encode_result(call, attempt.value), at=now)
        except Unstorable as unstorable:
            error = unstorable
    fields = attempts.error_fields(call, error)
    failures = 1 + (call.record.failures if call.record else 0)
    # Trying again cannot mend a mistake in the code.
    wait_s = None if isinstance(error, UsageError) else backoff_s(call.spec.retry, failures, error)
    if wait_s is None:
        return call.entry("outcome", at=now, **fields)
    return call.entry("failed", at=now, retry_at=now + wait_s, **fields)
