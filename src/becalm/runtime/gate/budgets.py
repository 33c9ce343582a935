"""What an attempt reserves from budgets, and what it is charged."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from becalm.journal.entries import AboutCall
from becalm.model.money import picos
from becalm.rules.budgets import Amounts, Budget, Cost
from becalm.runtime import journal
from becalm.runtime.gate import breakers
from becalm.runtime.gate.gate import LOOK_AGAIN, Check, Gate, Need
from becalm.runtime.gate.kept_reservations import KeptReservation
from becalm.runtime.state.arguments import by_name
from becalm.runtime.state.attempts import Attempt, Ended
from becalm.runtime.state.execution import Call
from becalm.runtime.state.waits import NEVER, Wait, WaitPolicy
from becalm.store.budgets.accounts import Charge, Reservation
from becalm.store.group_commit.batch import Batch, Write
from becalm.store.keyring import for_log

log = logging.getLogger("becalm")

BUDGET = WaitPolicy(name="budget", stops="all_timers", is_pause=True, stay_s=NEVER, status="queued", woken_by="polling")

_reservations = count()


class Budgets(Check):
    """Reserves an attempt's estimate before it starts, and charges its cost when it ends."""

    def needs(self, attempt: Attempt) -> Need | None:
        call = attempt.call
        if not call.ex.budgets or call.frame.in_effect or not (budgets := budgets_for(call)):
            return None
        estimate = _estimate(attempt)
        if (kept := KeptReservation.of(call.ex).take(attempt, estimate)) is not None:
            call.spend.reservation = kept
            return None
        return _reservation(call, budgets, estimate, partial(setattr, call.spend, "reservation"))

    def release(
        self, call: Call, how: Ended, write: Write, entry: AboutCall | None, error: BaseException | None
    ) -> None:
        spend = call.spend
        if (how == "inner_call" and spend.reservation is None) or (how == "parked" and not spend.reported):
            return
        watched = breakers.watched(call, how, error) if call.spec.uses else None
        if spend.reservation is None and not spend.reported and not call.ex.budgets and not watched:
            return
        charge = write.charge = _charge(call, how, watched)
        if charge.reservation and how == "done" and entry and "result" in entry and call.spec.kind == "step":
            KeptReservation.of(call.ex).ask_to_keep(call, charge)
        if charge.cost.usd or charge.cost.tokens:
            usd, tokens = charge.cost.usd, charge.cost.tokens
            if entry is None:
                journal.note(call.ex, call.entry("spent") | {"usd": usd, "tokens": tokens})
            else:
                entry["usd"], entry["tokens"] = usd, tokens


def budgets_for(call: Call) -> list[Budget]:
    return [budget for budget in call.ex.budgets if budget.scope.uses in (None, call.spec.uses)]


def left_of_estimate(step: Call) -> int:
    """Return what a step declared, less what it and its inner calls have cost."""
    history, record = step.ex.history, step.record
    spent = sum(inner.usd for inner in history.under({step.id})) + (record.usd if record else 0)
    return max(0, (step.spend.estimate or 0) - spent)


async def reserve_again(gate: Gate, stand_in: Call) -> None:
    """Reserve what is left of a step's estimate, which it gave back for an inner call. `stand_in` waits in its name."""
    frame = stand_in.frame

    def keep(reservation: Reservation) -> None:
        if step is None or list(frame.calls) != [stand_in]:  # The step has ended, or has made another inner call.
            return journal.send(frame.ex, Write(frame.ex.claim, charge=Charge.unused(reservation), budgets=budgets))
        step.spend.reservation = reservation
        if step.record is not None and step.record.usd:  # It reports its own cost, so silence means none.
            step.spend.usd = step.spend.usd or 0
        return None

    while (step := frame.call) is not None and (budgets := budgets_for(step)):
        await gate.wait(stand_in)
        if await gate.take(stand_in, [_reservation(step, budgets, Amounts(left_of_estimate(step), 0, 0), keep)]):
            break
    if not stand_in.future.done():
        stand_in.future.set_result({"is": "outcome", "call": stand_in.id})


def _reservation(call: Call, budgets: Sequence[Budget], amounts: Amounts, keep: Callable[[Reservation], None]) -> Need:
    ex, id = call.ex, f"{call.ex.run.fence}-{next(_reservations)}"

    def take(batch: Batch) -> object:
        verdict = batch.accounts.reserve(ex.run, id, call.spec.name, budgets, amounts)
        if verdict == "wait":
            why = "Other calls have reserved what is left of a budget."
            return Wait(BUDGET, why, sooner=ex.session.reservation_freed)
        return LOOK_AGAIN if verdict == "trip" else verdict

    return Need(take, keep, budgets)


def _estimate(attempt: Attempt) -> Amounts:
    """Ask the call what it may cost. An estimate that fails counts as none, which budgets treat with the most care."""
    call, trees = attempt.call, attempt.arguments
    spec, record, spend = call.spec, call.record, call.spend
    usd, tokens, spend.estimate = spec.reserve_usd, None, None
    try:
        if callable(usd):
            usd = usd(**by_name(spec, usd, call.arguments.values(trees)))
        spend.estimate = None if usd is None else picos(usd, "reserve_usd")
        if spec.reserve_tokens is not None:
            tokens = spec.reserve_tokens(**by_name(spec, spec.reserve_tokens, call.arguments.values(trees)))
    except Exception as error:
        log.warning("The cost of %s could not be estimated: %s", spec.name, for_log(call.mask(repr(error))))
    # Entering a step again after a pause is not another call.
    spend.counted = record is not None and record.began is not None and record.failure is None
    return Amounts(spend.estimate, tokens, 0 if spend.counted else 1)


def _charge(call: Call, how: Ended, watched: tuple[str, bool] | None) -> Charge:
    """Work out what the attempt cost, and clear its account for the next."""
    spend, set_aside = call.spend, how in ("inner_call", "parked")
    reservation, usd, tokens, estimated = spend.reservation, spend.usd, spend.tokens, spend.estimated
    silent = spend.unpriced or (usd is None and spend.estimate is None and how == "done" and not spend.counted)
    if reservation is not None:
        # Silence is not proof that nothing was spent.
        cut = how in ("timed_out", "interrupted")
        if usd is None and reservation.amount.usd and (cut or (how == "done" and spend.estimate is not None)):
            usd, estimated = reservation.amount.usd, True
        if tokens is None and reservation.amount.tokens and cut:
            tokens, estimated = reservation.amount.tokens, True
    cost = Cost(usd or 0, tokens or 0, 0 if spend.counted or how == "unused" else 1)
    sets_price = how == "done" or set_aside or spend.reported
    spend.reservation = spend.usd = spend.tokens = None
    spend.counted, spend.estimated = set_aside, False
    name = spend.billed_as or call.spec.name
    return Charge(name, cost, budgets_for(call), reservation, estimated, silent, sets_price, watched)
