"""The one place that every call passes. Each check answers "go" or "wait, because…"."""

# The annotations of inner functions would otherwise be evaluated for every call.
from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import count, takewhile
from typing import Literal, TypeVar

from becalm.journal.codec import Tree
from becalm.journal.entries import Entry
from becalm.journal.streaks import Streak
from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope, Subject
from becalm.rules import tripwires
from becalm.rules.budgets import Amounts, Budget
from becalm.rules.holds import Hold, covering
from becalm.runtime.gate import budgets as costs
from becalm.runtime.state.execution import Abandoned, Call, Wait
from becalm.store.budgets.accounts import Reservation
from becalm.store.group_commit.batch import Batch, Rules
from becalm.store.holds import holds

T = TypeVar("T")

LEASE_POLL_S = 0.01

_reservations = count()
_NO_STORE = Wait("store", "The store cannot be reached.")
_CANCELLING = Wait("store", "The run is being cancelled.")
_NO_ROOM = Wait("budget", "Other calls have reserved what is left of a budget.")


def check(call: Call) -> Wait | None:
    """What stops any call from starting just now."""
    ex = call.ex
    if ex.lost or call.superseded or (call.abandoned and not (call.record and call.record.unsure)):
        raise Abandoned
    if ex.stop is not None and not call.frame.in_effect:
        return Wait("hold", ex.stop)
    if ex.holds and (hold := _stopping(call, ex.holds)):
        return Wait("hold", describe(hold), upstream=hold.scope.uses)
    if not ex.session.leased:
        return _NO_STORE
    return _CANCELLING if ex.cancelling and not call.frame.in_effect else None


def describe(hold: Hold) -> str:
    return f"Held by {hold.id}: {hold.reason}"


async def clear(call: Call) -> None:
    while (wait := check(call)) is not None:
        if wait is not _NO_STORE:
            costs.release_around(call.frame)
        await call.ex.parking.wait(call, wait)


async def until(call: Call, look: Callable[[], Awaitable[T | Wait]]) -> T:
    """Wait for something outside the run, looking again whenever there is news and no hold."""
    ex = call.ex
    await clear(call)
    while True:
        call.pokes_seen = ex.pokes
        found = await look()
        if not isinstance(found, Wait):
            return found
        if call.pokes_seen == ex.pokes and check(call) is None:
            await ex.parking.wait(call, found)
        while (wait := check(call)) is not None:
            # Under a hold the run should still say what it is really waiting for. But a hold on an upstream
            # parks the run only through a call that waits for it, and a wait that ends soon would keep it here.
            shows_through = wait.kind == "hold" and (wait.upstream is None or found.kind not in ("backoff", "timer"))
            await ex.parking.wait(call, found if shows_through else wait, timed=False)


async def back_off(call: Call, retry_at: float) -> None:
    async def look() -> Wait | None:
        due = call.ex.session.now() >= retry_at
        return None if due else Wait("backoff", f"{call.spec.name} failed and will be tried again.", retry_at)

    await until(call, look)


async def admit(call: Call, trees: Mapping[str, Tree], intent: Entry | None = None) -> bool:
    """Let a cleared call go, or return False after waiting, so that the caller thinks again.

    A reservation and an effect's intent are written in a commit that checks the holds once more.
    """
    ex = call.ex
    if (wait := check(call)) is not None:
        await ex.parking.wait(call, wait)
        return False
    streak = ex.history.streaks.latest.get(call.spec.name)
    if streak and not call.frame.in_effect and ex.tripwires.trips(call.id, streak):
        await _trip(call, streak)
        return False
    budgets = costs.budgets_for(call) if ex.budgets and not call.frame.in_effect else ()
    if intent is None and not budgets:
        call.started_at = ex.session.now()
        return True
    need = costs.estimate(call, trees) if budgets else Amounts()
    call.started_at = ex.session.now()
    verdict = await _reserve(call, budgets, need, intent)
    if verdict in ("wait", "held"):
        call.started_at = None
        if verdict == "wait" and check(call) is None:
            await ex.parking.wait(call, _NO_ROOM)
        return False
    call.reservation = verdict if isinstance(verdict, Reservation) else None
    while not ex.session.leased and not ex.lost:  # This process may have been frozen since the commit.
        await asyncio.sleep(LEASE_POLL_S)
    if ex.lost:
        raise Abandoned
    return True


async def readmit(stand_in: Call) -> None:
    """Reserve again what is left of a step's estimate, which it gave back for an inner call."""
    frame = stand_in.frame
    while (step := frame.call) is not None and (budgets := costs.budgets_for(step)):
        await clear(stand_in)
        verdict = await _reserve(step, budgets, Amounts(costs.left_of_estimate(step), 0, 0), None)
        if isinstance(verdict, Reservation):
            if list(frame.calls) != [stand_in]:  # The step has ended, or has made another inner call.
                costs.give_back(step, verdict)
            else:
                step.reservation = verdict
                if step.record is not None and step.record.usd:  # It reports its own cost, so silence means none.
                    step.usd = step.usd or 0
            break
        if verdict == "wait" and check(stand_in) is None:
            await stand_in.ex.parking.wait(stand_in, _NO_ROOM)
    if not stand_in.future.done():
        stand_in.future.set_result({})


async def _reserve(
    call: Call, budgets: Sequence[Budget], need: Amounts, intent: Entry | None
) -> Reservation | Literal["go", "wait", "held"]:
    ex, id = call.ex, f"{call.ex.run.fence}-{next(_reservations)}"
    seen = ex.session.rules

    def action(batch: Batch) -> tuple[Reservation | Literal["go", "wait", "held"], Entry | None]:
        if batch.rules.version != seen.version and _concerns(ex.subject, seen, batch.rules):
            return "held", None  # The gate looks again, with the new holds and budgets.
        verdict = batch.accounts.reserve(ex.run, id, call.spec.name, budgets, need) if budgets else "go"
        if verdict == "wait":
            return "wait", None
        return ("held", None) if verdict == "trip" else (verdict, intent and {**intent, "at": batch.tx.now})

    return await ex.log.decide(action, exclusive=bool(budgets), budgets=budgets)


def _concerns(run: Subject, seen: Rules, now: Rules) -> bool:
    """Another run's hold is no reason to go round again: there may be thousands of them, one after another."""
    new = takewhile(lambda hold: hold.number > seen.version, reversed(now.holds))
    return now.budgets != seen.budgets or bool(covering(new, run))


async def _trip(call: Call, streak: Streak) -> None:
    ex, name = call.ex, call.spec.name
    usd = ex.history.streaks.spent_during(streak)
    what = tripwires.describe(name, streak, usd)
    detail = {"agent": ex.run.agent, "name": name, "count": streak.count, "usd": usd}

    def action(batch: Batch) -> tuple[None, Entry | None]:
        if any(hold.kind == "tripwire" for hold in covering(batch.rules.holds, ex.subject)):
            return None, None  # A parallel call tripped it first.
        holds.place(batch.tx, SYSTEM, Scope(ids=(ex.run.id,)), f"Tripwire: {what}.", kind="tripwire", detail=detail)
        return None, {"is": "tripped", "name": name}

    await ex.log.decide(action, exclusive=True)


def _stopping(call: Call, holds: Iterable[Hold]) -> Hold | None:
    upstreams = call.upstreams
    if call.frame.in_effect:
        # The effect cannot park, so holds wait for its end; but it may not newly reach a held upstream.
        entered = {outer.spec.uses for outer in call.frame.enclosing()}
        return next((hold for hold in holds if hold.scope.uses in set(upstreams) - entered), None)
    return next((hold for hold in holds if hold.stops(upstreams)), None)
