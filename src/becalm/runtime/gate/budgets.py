"""What an attempt reserves from budgets, and what it is charged."""

import logging
from collections.abc import Mapping
from typing import Literal

from becalm.journal.codec import Tree
from becalm.journal.entries import Entry
from becalm.model.money import picos
from becalm.rules.budgets import Amounts, Budget, Cost
from becalm.runtime.calls.attempts import mask_of
from becalm.runtime.gate import breakers
from becalm.runtime.state.arguments import by_name
from becalm.runtime.state.execution import Call, Frame
from becalm.store.budgets.accounts import Charge, Reservation
from becalm.store.group_commit.batch import Write

log = logging.getLogger("becalm")

Ending = Literal["done", "failed", "timed_out", "cut", "unused", "entered"]


def budgets_for(call: Call) -> list[Budget]:
    return [budget for budget in call.ex.budgets if budget.scope.uses in (None, call.spec.uses)]


def estimate(call: Call, trees: Mapping[str, Tree]) -> Amounts:
    """An estimate that cannot be made counts as none, which the budget treats with the most care."""
    spec, record = call.spec, call.record
    usd, tokens, call.estimate = spec.reserve_usd, None, None
    try:
        if callable(usd):
            usd = usd(**by_name(spec, usd, call.arguments.values(trees)))
        call.estimate = None if usd is None else picos(usd, "reserve_usd")
        if spec.reserve_tokens is not None:
            tokens = spec.reserve_tokens(**by_name(spec, spec.reserve_tokens, call.arguments.values(trees)))
    except Exception as error:
        log.warning("The cost of %s could not be estimated: %s", spec.name, mask_of(call)(repr(error)))
    # Entering a step again after a pause is not another call.
    call.counted = record is not None and record.began is not None and record.failure is None
    return Amounts(call.estimate, tokens, 0 if call.counted else 1)


def charge(call: Call, ending: Ending, entry: Entry | None = None, error: BaseException | None = None) -> Charge | None:
    """Close the attempt's account, and write its cost into the entry."""
    reservation, usd, tokens = call.reservation, call.usd, call.tokens
    watched = _watched(call, ending, error) if call.spec.uses else None
    if reservation is None and usd is None and tokens is None and not call.ex.budgets and not watched:
        return None
    estimated = call.estimated
    silent = call.unpriced or (usd is None and call.estimate is None and ending == "done" and not call.counted)
    if reservation is not None:
        # Silence is not proof that nothing was spent.
        cut = ending in ("timed_out", "cut")
        if usd is None and reservation.amount.usd and (cut or (ending == "done" and call.estimate is not None)):
            usd, estimated = reservation.amount.usd, True
        if tokens is None and reservation.amount.tokens and cut:
            tokens, estimated = reservation.amount.tokens, True
    cost = Cost(usd or 0, tokens or 0, 0 if call.counted or ending == "unused" else 1)
    if entry is not None and (cost.usd or cost.tokens):
        entry.update(usd=cost.usd, tokens=cost.tokens)
    sets_price = ending in ("done", "entered") or call.usd is not None or call.tokens is not None
    call.reservation = call.usd = call.tokens = None
    call.counted, call.estimated = ending == "entered", False
    name = call.billed_as or call.spec.name
    return Charge(name, cost, budgets_for(call), reservation, estimated, silent, sets_price, watched)


def _watched(call: Call, ending: Ending, error: BaseException | None) -> tuple[str, bool] | None:
    upstream = call.spec.uses
    if upstream is None or upstream not in call.ex.session.rules.breakers:
        return None
    if error is None:
        return (upstream, False) if ending == "done" else None
    from_inner_call = bool(call.ex.errors.causes(error))
    failed = breakers.is_failure(call.spec, error, from_inner_call=from_inner_call)
    # A recorded error may have lost what showed a failure, so passing it on is no sign of health.
    return (upstream, failed) if failed or not from_inner_call else None


def settle(call: Call, ending: Ending) -> None:
    """Charge an attempt that has no outcome to record."""
    entry = call.entry("spent")
    if (owed := charge(call, ending, entry)) is not None:
        if "usd" in entry:
            call.ex.log.note(entry)
        call.ex.log.send(Write(call.ex.claim, charge=owed))


def left_of_estimate(step: Call) -> int:
    """What a step declared, less what it and its inner calls have cost."""
    history, record = step.ex.history, step.record
    spent = sum(inner.usd for inner in history.under({step.id})) + (record.usd if record else 0)
    return max(0, (step.estimate or 0) - spent)


def give_back(step: Call, reservation: Reservation) -> None:
    unused = Charge(step.spec.name, Cost(), (), reservation, sets_price=False)
    step.ex.log.send(Write(step.ex.claim, charge=unused))


def release_around(frame: Frame) -> None:
    """A step must not hold room that its inner calls need, nor hold it while they wait."""
    if frame.call is not None and frame.call.reservation is not None and not frame.in_effect:
        settle(frame.call, "entered")
