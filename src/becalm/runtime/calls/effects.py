"""Running an effect until it has an outcome, without ever repeating it on a guess."""

from collections.abc import Mapping
from functools import partial

from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.journal.entries import Entry
from becalm.journal.record import Record
from becalm.model.errors import BadInput, NotHappened, Rejected, Unstorable, UsageError
from becalm.model.names import shell
from becalm.model.typed import coerce_result
from becalm.runtime.calls import attempts, doubts
from becalm.runtime.calls.attempts import Attempt
from becalm.runtime.calls.steps import ending_of
from becalm.runtime.gate import budgets, gate, restores, reviews
from becalm.runtime.policies import Retry, backoff_s, is_among
from becalm.runtime.state.arguments import by_name
from becalm.runtime.state.execution import Abandoned, Call
from becalm.runtime.state.specs import is_async
from becalm.store.connection import Tx
from becalm.store.runs import inbox, restored_runs
from becalm.store.workers import workers

UNDER_THE_SAME_KEY = Retry(attempts=3)
"""For an idempotent effect with no policy of its own: asking again is how its outcome is learned."""
LOOK_UPS = Retry(attempts=3)


async def perform(call: Call) -> None:
    try:
        while not await _advance(call):
            call.started_at = None
    except (Rejected, UsageError) as error:
        call.ex.log.finish(call, call.entry("outcome", **attempts.error_fields(call, error)))


async def _advance(call: Call) -> bool:
    """Take the next action that the journal calls for. True once the outcome is recorded."""
    record = call.record
    if record is not None and record.taken and call.abandoned:
        raise Abandoned
    # Not only before a first attempt: in a step that is entered again, another call may since have done this deed.
    if record is None or record.intent is None or not (record.is_deed or _has_failed_for_good(record)):
        await gate.clear(call)
        if await call.ex.unclaimed.take_over(call):
            return False
    if record is None or record.intent is None:
        reviewed = call.spec.review is not None or (record is not None and record.review is not None)
        if reviewed and restores.may_have_run(call) and (record is None or record.decision is None):
            # Asked first, reviewers might reject what was approved and done in the time that the store forgot.
            unapproved = call.entry("intent", key=call.key, idempotent_s=None)
            await call.ex.log.append(restores.forgotten_intent(call, unapproved))
            return False
        return await _try(call, await reviews.approved_arguments(call) if reviewed else call.arguments.with_defaults())
    if record.known is not None:
        return await _finish_with_known(call, record, record.known)
    failure = record.failure
    may_retry = failure is None or "retry_at" in failure
    if failure is not None and _has_failed_for_good(record):
        fields = {name: failure[name] for name in ("error", "trace", "causes") if name in failure}
        call.ex.log.finish(call, call.entry("outcome", noted=True, **fields))
        return True
    if may_retry and failure is not None and (not record.unsure or _key_holds(call, record)):
        await gate.back_off(call, failure["retry_at"])
    await gate.clear(call)
    if record.failure is not failure or record.known is not None:
        return False
    forgotten = restores.may_have_run(call) and not (failure or {}).get("happened")
    if forgotten or not record.unsure or (may_retry and _key_holds(call, record)):
        return await _try(call, _sent(call, record))
    await _recover(call, record)
    return False


def _has_failed_for_good(record: Record) -> bool:
    return not record.unsure and not record.taken and record.failure is not None and "retry_at" not in record.failure


def _sent(call: Call, record: Record) -> dict[str, Tree]:
    """The arguments of the first attempt."""
    unpack = call.ex.history.parts.unpack
    sent: dict[str, Tree] = unpack((record.intent or {}).get("sent", record.args))
    call.arguments.with_defaults()  # So that a secret default is at hand.
    return sent


def _key_holds(call: Call, record: Record) -> bool:
    """Whether the upstream would know the key, going by both the code that sent it and the present code."""
    intent, spec = record.intent or {}, call.spec
    if spec.idempotent_s is None or intent.get("idempotent_s") is None or record.other_key:
        return False
    return bool(call.ex.session.now() < intent["at"] + min(spec.idempotent_s, intent["idempotent_s"]))


async def _try(call: Call, trees: Mapping[str, Tree]) -> bool:
    ex, spec = call.ex, call.spec
    intent = call.entry("intent", key=call.key, idempotent_s=spec.idempotent_s)
    if not (call.record and call.record.intent) and (call.record is not None or trees != call.arguments.trees):
        intent["sent"] = dict(trees)
    if restores.may_have_run(call):
        await ex.log.append(restores.forgotten_intent(call, intent))
        return False
    if not await gate.admit(call, trees, ex.log.small(intent)):
        return False
    if (record := call.record) is not None and record.unknown and not _key_holds(call, record):
        budgets.settle(call, "unused")  # The key ran out while the intent waited for the store.
        return False
    attempt = await attempts.attempt(call, trees)
    entry = _entry_for(call, attempt)
    charge = budgets.charge(call, ending_of(attempt), entry, attempt.error)
    if entry["is"] == "outcome":
        ex.unclaimed.leaving(call)
        ex.log.finish(call, entry, charge)
        return True
    try:
        await ex.log.append(entry, charge)
    except Abandoned:
        ex.log.leave_evidence(call, entry)
        raise
    return False


def _entry_for(call: Call, attempt: Attempt) -> Entry:
    spec, record, error = call.spec, call.record, attempt.error
    now = call.ex.now()
    if error is None:
        try:
            entry = call.entry("outcome", result=attempts.encode_result(call, attempt.value), at=now)
        except Unstorable as unstorable:
            return call.entry("failed", at=now, unknown=True, happened=True, **attempts.error_fields(call, unstorable))
        return entry | {"fault": attempt.fault} if attempt.fault else entry
    # becalm's own timeout proves nothing, even if `not_happened` names a base class of it.
    unknown = attempt.timed_out or not is_among(error, (NotHappened, *spec.not_happened))
    entry = call.entry("failed", at=now, unknown=unknown, **attempts.error_fields(call, error))
    retry = spec.retry or (UNDER_THE_SAME_KEY if unknown and spec.idempotent_s else None)
    if (wait_s := backoff_s(retry, 1 + (record.failures if record else 0), error)) is not None:
        entry["retry_at"] = now + wait_s
    return entry


async def _recover(call: Call, record: Record) -> None:
    """Learn whether the effect happened: by looking it up, or else from a person."""
    ex, failure, pokes_seen = call.ex, record.failure or {}, call.ex.pokes
    if (record.presumed or record.other_key) and await _is_cleared(call):
        if record.presumed:
            return await ex.log.append(call.entry("looked_up"))
        record.other_key = False
        return None
    if failure.get("happened"):
        why = f"happened, but its result could not be stored. {failure['error']['message']}"
    elif call.spec.reconcile is None and record.presumed:
        why = "may have happened after the time that the store was restored to"
    elif call.spec.reconcile is None:
        error = failure.get("error")
        cause = f"raised {error['class']}: {error['message']}".removesuffix(": ") if error else "was cut off"
        late = call.spec.idempotent_s and (not failure or "retry_at" in failure)
        why = f"may have happened: it {cause}" + (
            ", and its idempotency key can no longer be relied on" if late else ""
        )
    else:
        # Asked first: a "no" counts only if the earlier worker had stopped before the look-up began.
        doubt = await ex.session.transact(lambda batch: _against_a_no(batch.tx, ex.run.n, call.key), exclusive=False)
        if doubt is None and record.other_key:
            doubt = "may have happened after the time that the store was restored to, under another key"
        problem = await _look_up(call, record, trust_no=doubt is None)
        if problem is None:
            return None
        why = doubt or f"may have happened: {problem}"
    if record.presumed or record.other_key:
        why += f". If the run made no effect after that time, use `becalm recovery clear {shell(ex.run.id)}`"
    return await doubts.wait_for_a_person(call, record, f"{call.spec.name} {why}", pokes_seen)


async def _is_cleared(call: Call) -> bool:
    """Whether a person has said that the run made no effect which the store forgot."""
    ex = call.ex
    if not await ex.session.transact(lambda batch: restored_runs.among(batch.tx, [ex.run.n]), exclusive=False):
        ex.restored = None
    return ex.restored is None


def _against_a_no(tx: Tx, run: int, key: str) -> str | None:
    """Why a look-up that finds nothing cannot be believed."""
    # In this order, because a worker leaves its evidence before it stops being a ghost.
    ghosts = workers.stale_claimants(tx, run)
    if inbox.returned(tx, run, key):
        return "returned on a worker that had lost the run, but the look-up did not find it"
    return f"may still be in flight on {ghosts[0]}, which lost its lease" if ghosts else None


async def _look_up(call: Call, record: Record, *, trust_no: bool) -> str | None:
    """Record what `reconcile` says, or return why that settles nothing."""
    ex, reconcile = call.ex, call.spec.reconcile
    if reconcile is None:
        return "it has no look-up"
    for failures in range(1, LOOK_UPS.attempts + 1):
        await gate.clear(call)
        arguments = by_name(call.spec, reconcile, call.arguments.values(_sent(call, record)), skip=1)
        call.started_at = ex.session.now()
        found = await attempts.run(call, partial(reconcile, call.key, **arguments), is_async(reconcile))
        call.started_at = None
        if is_among(found.error, (NotHappened,)):
            if not trust_no:
                return "the look-up did not find it yet"
            await ex.log.append(call.entry("looked_up"))
            return None
        if found.error is None:
            try:
                await ex.log.append(call.entry("looked_up", result=attempts.encode_result(call, found.value)))
            except Unstorable as error:
                return f"the look-up found it, but its result could not be stored. {error}"
            return None
        if (wait_s := backoff_s(LOOK_UPS, failures, found.error)) is not None:
            await gate.back_off(call, ex.session.now() + wait_s)
    return f"the look-up raised {found.error!r}"


async def _finish_with_known(call: Call, record: Record, known: Entry) -> bool:
    ex, result = call.ex, known["result"]
    if known.get("json"):
        try:
            value = coerce_result(call.spec.fn, codec.decode(ex.history.parts.unpack(result)))
            result = attempts.encode_result(call, value)
        except (BadInput, Unstorable) as error:
            await doubts.wait_for_a_person(
                call, record, f"{call.spec.name} happened, but the result given for it does not fit. {error}"
            )
            return False
    found = {"found": True} if known["is"] == "looked_up" and restores.finding_repeats_the_past(call) else {}
    changes = {"changes": ex.history.parts.unpack(known["changes"])} if "changes" in known else {}
    ex.log.finish(call, call.entry("outcome", result=ex.history.parts.unpack(result), at=ex.now(), **found, **changes))
    return True
