"""Running an effect until it has an outcome, without ever repeating it on a guess."""

from collections.abc import Mapping
from typing import Any

from becalm.journal import codec, entries
from becalm.journal.codec import Tree
from becalm.journal.record import Known, Record
from becalm.model.conversion import coerce_result
from becalm.model.errors import BadInput, NotHappened, Rejected, SlowDown, Unsettled, Unstorable, UsageError
from becalm.rules import effects as rules
from becalm.rules.effects import Action
from becalm.runtime import journal
from becalm.runtime.calls import attempts, doubts, look_ups
from becalm.runtime.calls.attempts import Outcome
from becalm.runtime.calls.unclaimed import Unclaimed
from becalm.runtime.gate import restores
from becalm.runtime.gate.checks import gate
from becalm.runtime.policies import Retry, backoff_s, is_among
from becalm.runtime.state.attempts import Attempt
from becalm.runtime.state.execution import Abandoned, Call
from becalm.runtime.state.raised_errors import RaisedErrors

UNDER_THE_SAME_KEY = Retry(attempts=3)
"""For an idempotent effect with no policy of its own: asking again is how its outcome is learned."""
UNTIL_SETTLED = Retry(attempts=2**53)
"""A tripwire holds the run if that goes on for long."""


async def perform(call: Call) -> Outcome:
    """Take one action after another, as the effect's record calls for, until there is an outcome."""
    try:
        while (outcome := await _advance(call)) is None:
            call.started_at = None
    except (Rejected, UsageError) as error:
        return call.entry("outcome", **attempts.error_fields(call, error)), None
    return outcome


async def _advance(call: Call) -> Outcome | None:
    record = call.record
    if record is not None and record.taken and call.abandoned:
        raise Abandoned
    if rules.may_take_over(record):
        await gate.wait(call)
        if await Unclaimed.of(call.ex).take_over(call):
            return None
    action = _next_action(call)
    if record is not None and action in (Action.TRY_AGAIN, Action.FIND_OUT):
        failure = record.failure
        if (retry_at := rules.retry_at(record, key_holds=_key_holds(call))) is not None:
            await attempts.back_off(call, retry_at)
        await gate.wait(call)
        if record.failure is not failure:
            return None
        action = _next_action(call)  # The key may have run out meanwhile.
    if action is Action.PRESUME:
        await restores.presume(call, call.entry("intent", key=call.key, idempotent_s=None))
        return None
    if record is None or action is Action.TRY:
        return await _try(call, call.arguments.with_defaults())
    if action is Action.TRY_AGAIN:
        return await _try(call, attempts.first_arguments(call, record))
    if action is Action.RETURN and record.known:
        return await _known_result(call, record, record.known)
    if action is Action.RAISE and record.failure:
        fields: Any = {name: value for name, value in record.failure.items() if name in ("error", "trace", "causes")}
        return call.entry("outcome", noted=True, **fields), None
    await look_ups.find_out(call, record)
    return None


def _next_action(call: Call) -> Action:
    reviewed, restored = call.spec.review is not None, restores.may_have_run(call)
    return rules.next_action(call.record, reviewed=reviewed, restored=restored, key_holds=_key_holds(call))


def _key_holds(call: Call) -> bool:
    return rules.key_holds(call.record, call.spec.idempotent_s, call.ex.session.now())


async def _try(call: Call, arguments: Mapping[str, Tree]) -> Outcome | None:
    """Make one attempt. The gate writes its intent, and a failure is written here."""
    attempt = Attempt(call, arguments, is_effect=True)
    if not await gate.admit(attempt):
        return None
    if (record := call.record) is not None and record.unknown and not _key_holds(call):
        gate.release(call, "unused")  # The key ran out while the intent waited for the store.
        return None
    await attempts.run(attempt)
    entry = _entry_for(attempt)
    write = gate.release(call, attempt.ended, entry, attempt.error)
    if entry["is"] == "outcome":
        Unclaimed.of(call.ex).before_outcome(call)
        return entry, write
    try:
        await journal.append(call.ex, entry, write)
    except Abandoned:
        journal.leave_evidence(call, entry)
        raise
    return None


def _entry_for(attempt: Attempt) -> entries.Outcome | entries.Failed:
    call, error = attempt.call, attempt.error
    spec, record, now = call.spec, call.record, call.ex.now()
    if error is None:
        try:
            outcome = call.entry("outcome", result=attempts.encode_result(call, attempt.value), at=now)
        except Unstorable as unstorable:
            return call.entry("failed", at=now, unknown=True, happened=True, **attempts.error_fields(call, unstorable))
        return outcome | {"fault": attempt.fault} if attempt.fault else outcome
    # An inner call's SlowDown says nothing of what this effect did before it.
    stated = () if RaisedErrors.of(call.ex).is_passed_on(error, SlowDown) else (NotHappened,)
    # becalm's own timeout proves nothing, even if `not_happened` names a base class of it.
    unknown = attempt.timed_out or not is_among(error, (*stated, *spec.not_happened))
    entry = call.entry("failed", at=now, unknown=unknown, **attempts.error_fields(call, error))
    retry = spec.retry or (UNDER_THE_SAME_KEY if unknown and spec.idempotent_s else None)
    if spec.conclusive and isinstance(error, Unsettled):
        entry["unknown"], retry = True, UNTIL_SETTLED
    elif spec.conclusive:
        entry["unknown"], entry["conclusive"], retry = False, True, spec.retry
    # With a look-up it stays unknown, and goes again only after a "no".
    if (not entry["unknown"] or _key_holds(call) or spec.reconcile is not None) and gate.excuse(attempt):
        return entry | {"retry_at": now, "excused": True}
    if (wait_s := backoff_s(retry, 1 + (record.failures if record else 0), error)) is not None:
        entry["retry_at"] = now + wait_s
    return entry


async def _known_result(call: Call, record: Record, known: Known) -> Outcome | None:
    """Make an outcome of the result that a person, a look-up or an earlier call gave."""
    ex, result = call.ex, known["result"]
    unpack = ex.history.parts.unpack
    if known.get("json"):
        try:
            result = attempts.encode_result(call, coerce_result(call.spec.fn, codec.decode(unpack(result))))
        except (BadInput, Unstorable) as error:
            why = f"{call.spec.name} happened, but the result given for it does not fit. {error}"
            await doubts.wait_for_a_person(call, record, why)
            return None
    fields: entries.OutcomeFields = {"result": unpack(result), "at": ex.now()}
    if known["is"] == "looked_up" and restores.finding_repeats_the_past(call):
        fields["found"] = True
    if known["is"] == "outcome" and "changes" in known:
        fields["changes"] = unpack(known["changes"])
    return call.entry("outcome", **fields), None
