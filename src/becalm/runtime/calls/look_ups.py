"""Learning whether an effect happened: from its look-up, or else from a person."""

from collections import Counter
from functools import partial

from becalm.journal.entries import FailedFields
from becalm.journal.record import Record
from becalm.model.errors import NotHappened, SlowDown, Unstorable
from becalm.model.names import shell
from becalm.rules.slowdowns import MAX_REFUSALS
from becalm.runtime import journal
from becalm.runtime.calls import attempts
from becalm.runtime.calls.doubts import wait_for_a_person
from becalm.runtime.gate import refusals
from becalm.runtime.gate.checks import gate
from becalm.runtime.gate.files import FileTurns
from becalm.runtime.policies import Retry, backoff_s
from becalm.runtime.state.arguments import by_name
from becalm.runtime.state.attempts import Attempt
from becalm.runtime.state.execution import Call
from becalm.runtime.state.specs import is_async
from becalm.store.connection import Tx
from becalm.store.runs import inbox, restored_runs
from becalm.store.workers import workers

LOOK_UPS = Retry(attempts=3)
WHILE_REFUSED = Retry(attempts=MAX_REFUSALS, backoff="500ms", max_backoff="15s")
"""For a look-up that is told to slow down."""


async def find_out(call: Call, record: Record) -> None:
    """Record what the look-up says, or wait in doubt."""
    ex, wakeups_seen = call.ex, call.ex.wakeups
    failure: FailedFields = record.failure or {}
    if (record.presumed or record.other_key) and await _is_cleared(call):
        if record.presumed:
            return await journal.append(ex, call.entry("looked_up"))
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
    return await wait_for_a_person(call, record, f"{call.spec.name} {why}", wakeups_seen)


async def _is_cleared(call: Call) -> bool:
    """Whether a person has said that the run made no effect which the store forgot."""
    ex = call.ex
    if not await ex.session.transact(lambda batch: restored_runs.among(batch.tx, [ex.run.n]), exclusive=False):
        ex.restored = None
    return ex.restored is None


def _against_a_no(tx: Tx, run: int, key: str) -> str | None:
    """Why a look-up that finds nothing cannot be believed."""
    # In this order, because a worker leaves its evidence before it drops its stale claim.
    stale = workers.stale_claimants(tx, run)
    if inbox.returned(tx, run, key):
        return "returned on a worker that had lost the run, but the look-up did not find it"
    return f"may still be in flight on {stale[0]}, which lost its lease" if stale else None


async def _look_up(call: Call, record: Record, *, trust_no: bool) -> str | None:
    """Record what `reconcile` says, or return why that proves nothing."""
    ex, reconcile = call.ex, call.spec.reconcile
    if reconcile is None:
        return "it has no look-up"
    tries: Counter[Retry] = Counter()
    while True:
        if ex.paths is not None:
            await FileTurns.of(ex).begin(gate, call)
        await gate.wait(call)
        arguments = by_name(call.spec, reconcile, call.arguments.values(attempts.first_arguments(call, record)), skip=1)
        call.started_at = ex.session.now()
        found = Attempt(call, {})
        await attempts.run_function(found, partial(reconcile, call.key, **arguments), is_async(reconcile))
        call.started_at = None
        if _says_no(found.error):
            if not trust_no:
                return "the look-up did not find it yet"
            await journal.append(ex, call.entry("looked_up"))
            return None
        if found.error is None:
            try:
                await journal.append(ex, call.entry("looked_up", result=attempts.encode_result(call, found.value)))
            except Unstorable as error:
                return f"the look-up found it, but its result could not be stored. {error}"
            return None
        said = refusals.slow_down_in(call, found.error)
        retry, told_s = (LOOK_UPS, 0.0) if said is None else (WHILE_REFUSED, said.retry_after or 0.0)
        tries[retry] += 1
        if (wait_s := backoff_s(retry, tries[retry], found.error)) is None:
            return f"the look-up raised {found.error!r}"
        await attempts.back_off(call, ex.session.now() + told_s + wait_s)


def _says_no(error: BaseException | None) -> bool:
    """SlowDown says that the look-up did not happen, and nothing about the effect."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_says_no, error.exceptions))
    return isinstance(error, NotHappened) and not isinstance(error, SlowDown)
