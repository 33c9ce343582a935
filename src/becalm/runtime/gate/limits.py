"""Calls wait for room under their limits, and go again when an upstream has said to slow down."""

from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import replace

from becalm.journal.entries import AboutCall
from becalm.model.scope import Scope
from becalm.rules import slowdowns
from becalm.rules.limits import BURST, Key, Limit
from becalm.runtime import journal
from becalm.runtime.gate import refusals
from becalm.runtime.gate.gate import Check, Gate
from becalm.runtime.gate.queues import Lane, Queues, Waiter
from becalm.runtime.scheduler.waiting import Waiting
from becalm.runtime.state.arguments import by_name
from becalm.runtime.state.attempts import Attempt, Ended
from becalm.runtime.state.execution import Call, Execution, Part
from becalm.runtime.state.waits import NEVER, SOON_S, Wait, WaitPolicy
from becalm.store.group_commit.batch import Batch, Write
from becalm.store.limits import parked
from becalm.store.limits.grants import Ask, Return
from becalm.store.runs import runs

LIMIT = WaitPolicy(
    name="limit",
    stops="all_timers",
    is_pause=False,
    stay_s=SOON_S,
    status="waiting",
    woken_by="rules",
    rank=3,
    queued_if_stopped=True,
)
BRIEF_LIMIT = replace(LIMIT, stay_s=NEVER)
"""Until the queue finds the wait long. A run that parked for its other branches each time would never get its turn."""


class Limited(Part):
    """What a run's calls wait for, and what they have taken."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.waiters: dict[Call, Waiter] = {}
        self.tokens: dict[Call, int] = {}
        """What steps had used when they made calls of their own."""
        self.run_slots: dict[Key, Limit | None] = {}
        """Each with the limit as it stood. A run keeps them until it leaves its worker."""
        self.recalled = {each["call"] for each in ex.was_pending if each["waits"] == LIMIT.name}


class Limits(Check):
    """Keeps an attempt in a queue until all its buckets have room. It must be the last check that prepares."""

    def prepare(self, gate: Gate, attempt: Attempt) -> Awaitable[bool] | None:
        session = attempt.call.ex.session
        if not session.rules.limits and Queues not in session.parts:
            return None
        return _wait_for_room(gate, attempt) if _keys(attempt.call) and not gate.blocks(attempt.call) else None

    def turned_back(self, call: Call) -> None:
        if Limited in call.ex.parts and (waiter := Limited.of(call.ex).waiters.pop(call, None)):
            Queues.of(call.ex.session).leave(waiter)

    def excuses(self, attempt: Attempt) -> bool:
        call = attempt.call
        refused = call.record.excused if call.record else 0
        return refused < slowdowns.MAX_REFUSALS and refusals.slow_down_in(call, attempt.error) is not None

    def release(
        self, call: Call, how: Ended, write: Write, entry: AboutCall | None, error: BaseException | None
    ) -> None:
        if error is not None and (said := refusals.slow_down_in(call, error)) is not None:
            _report(call, said.retry_after)
        if Limited not in call.ex.parts or (waiter := (limited := Limited.of(call.ex)).waiters.get(call)) is None:
            return
        if how == "inner_call":
            if call.spend.reservation is not None:  # The budgets' check is about to clear its account.
                limited.tokens[call] = limited.tokens.get(call, 0) + (call.spend.tokens or 0)
        elif not waiter.granted or how == "unused":
            if how == "parked" and waiter.stopped_by is not None and not call.ex.stop:
                _park(waiter, waiter.stopped_by)
            self.turned_back(call)
        else:
            _settle(limited.waiters.pop(call), how, limited.tokens.pop(call, 0) + (call.spend.tokens or 0))


def _keys(call: Call) -> list[Key]:
    ex, spec = call.ex, call.spec
    limits, upstream = ex.session.rules.limits, _upstream(call)
    keys = [
        key
        for limit in limits.values()
        if limit.scope.uses in (None, spec.uses) and not limit.is_slowdown and limit.scope.covers(ex.subject)
        for key in limit.keys(ex.subject)
        if key.unit != "runs" or Limited.of(ex).run_slots.get(key) is not limit
    ]
    slowed = slowdowns.key_for(upstream)
    return [*keys, slowed] if slowed.limit in limits or Queues.of(ex.session).has_refused(upstream) else keys


def _lane(call: Call, tokens: int) -> Lane:
    order, run = call.ex.session.rules.order, call.ex.subject
    keys = (key for key in _keys(call) if tokens or key.unit != "tokens")
    return Lane(tuple(keys), order.level_of(run), order.turn_of(run))


async def _wait_for_room(gate: Gate, attempt: Attempt) -> bool:
    call = attempt.call
    ex, limited, queues = call.ex, Limited.of(call.ex), Queues.of(call.ex.session)
    ask = Ask(ex.run, next(queues.numbers), _expected_tokens(attempt, queues))
    waiter = limited.waiters[call] = Waiter(call, _lane(call, ask.tokens), ask, recalled=call.id in limited.recalled)
    limited.recalled.discard(call.id)
    waiter.granted, may_go = not waiter.lane.keys, False
    if not waiter.granted:
        queues.join(waiter)
    try:
        while not waiter.granted and not gate.blocks(call) and _lane(call, ask.tokens) == waiter.lane:
            if waiter.stopped_by is not None and any(key.unit in ("at_once", "runs") for key in waiter.lane.keys):
                _free_enclosing_slots(call)
                _free_run_slots(waiter)
            await Waiting.of(ex).wait(call, _wait(waiter))
        may_go = waiter.granted and not gate.blocks(call)
    finally:
        if not may_go:
            limited.waiters.pop(call, None)
            queues.leave(waiter)
    if may_go and (run_slots := [key for key in waiter.lane.keys if key.unit == "runs"]):
        limited.run_slots |= {key: ex.session.rules.limits.get(key.limit) for key in run_slots}
        Waiting.of(ex).wake_all(LIMIT, BRIEF_LIMIT)  # Its other calls need no longer queue for those.
    return may_go


def _wait(waiter: Waiter) -> Wait:
    """A long wait has no end of its own, so its run parks, and is woken when there is room."""
    call, key = waiter.call, waiter.stopped_by
    if key is None or (limit := call.ex.session.rules.limits.get(key.limit)) is None:
        return Wait(BRIEF_LIMIT, f"{call.spec.name} asks its limits for room.")
    policy = LIMIT if waiter.is_long else BRIEF_LIMIT
    return Wait(policy, f"{call.spec.name} {limit.describe_wait(key)}.", ref=limit.name, reported=True)


def _expected_tokens(attempt: Attempt, queues: Queues) -> int:
    """Its own estimate, else what the last call of its name used, else so much that few such calls go together."""
    call, spec = attempt.call, attempt.call.spec
    limits = call.ex.session.rules.limits
    rates = [rate.most for key in _keys(call) if key.unit == "tokens" and (rate := limits[key.limit].tokens)]
    if not rates:
        return 0
    if (estimate := spec.reserve_tokens) is not None:
        with suppress(Exception):  # One that fails counts as none.
            if (tokens := estimate(**by_name(spec, estimate, call.arguments.values(attempt.arguments)))) is not None:
                return tokens
    return queues.tokens_by_call.get(spec.name, 1 + int(min(rates) * BURST))


def _free_enclosing_slots(call: Call) -> None:
    """Calls that kept their slots while their inner calls waited for slots could wait for each other for ever."""
    for outer in call.frame.enclosing():
        waiter = Limited.of(call.ex).waiters.get(outer)
        if waiter is not None and (slots := [key for key in waiter.lane.keys if key.unit == "at_once"]):
            waiter.lane = waiter.lane._replace(keys=tuple(key for key in waiter.lane.keys if key not in slots))
            Queues.of(call.ex.session).give_back(Return(slots, waiter.ask))


def _free_run_slots(waiter: Waiter) -> None:
    """A run would now park and so give them up, but inside an effect it cannot."""
    call, limited = waiter.call, Limited.of(waiter.call.ex)
    waits_for_a_run = waiter.is_long and waiter.stopped_by is not None and waiter.stopped_by.unit == "runs"
    if waits_for_a_run and call.frame.in_effect and limited.run_slots:
        Queues.of(call.ex.session).give_back(Return(list(limited.run_slots), waiter.ask, run_slots=True))
        limited.run_slots = {}


def _settle(waiter: Waiter, how: Ended, tokens: int) -> None:
    call, queues = waiter.call, Queues.of(waiter.call.ex.session)
    waiter.granted = False
    if how in ("timed_out", "interrupted"):  # Silence is not proof that nothing was used.
        tokens = max(tokens, waiter.ask.tokens)
    keys = [key for key in waiter.lane.keys if key.unit == "at_once" or key == slowdowns.key_for(_upstream(call))]
    if counted := [key for key in _keys(call) if key.unit == "tokens"]:
        if how == "done":
            queues.tokens_by_call[call.spec.name] = tokens
        keys += counted if tokens != waiter.ask.tokens else []
    if keys:
        queues.give_back(Return(keys, waiter.ask, tokens - waiter.ask.tokens, answered=how == "done"))


def _park(waiter: Waiter, key: Key) -> None:
    ex, lane = waiter.call.ex, waiter.lane
    limit = ex.session.rules.limits.get(key.limit)

    def action(batch: Batch) -> tuple[None, Sequence[bytes]]:
        if limit is not None and batch.rules.limits.get(key.limit) == limit:
            parked.add(batch.tx, ex.run, key, lane.priority, lane.turn)
        else:  # It was changed just now, and whoever did so has woken only the runs that had parked.
            runs.wake(batch.tx, [ex.run.n])
        return None, ()

    journal.send(ex, Write(ex.claim, action=action))


def _report(call: Call, retry_after_s: float | None) -> None:
    ex, uses = call.ex, call.spec.uses
    scope = Scope(agent=ex.run.agent) if uses is None else Scope(uses=uses)
    earlier, began_at = call.record.excused if call.record else 0, call.started_at or ex.session.now()
    Queues.of(ex.session).report(slowdowns.Refusal(_upstream(call), scope, retry_after_s, began_at, earlier))


def _upstream(call: Call) -> str:
    """Calls that name no upstream are slowed by their own name."""
    return call.spec.uses or call.spec.name
