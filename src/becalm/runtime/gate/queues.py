"""A worker's calls that wait for limits. It asks the store for all of them at once, so a long queue costs no more."""

import asyncio
from collections.abc import Sequence
from itertools import count, islice
from typing import TYPE_CHECKING, NamedTuple

from becalm.rules.limits import STAY_S, Key
from becalm.rules.slowdowns import Refusal
from becalm.runtime.scheduler.waiting import Waiting
from becalm.runtime.state.clock import real_time
from becalm.runtime.state.execution import Call, Execution, outside
from becalm.store.group_commit.batch import Batch, Fault, Write
from becalm.store.limits import grants
from becalm.store.limits.grants import Ask, Asking, Grants, Return

if TYPE_CHECKING:
    from becalm.store.group_commit.session import Session

REMEMBERED_S, JUDGE_EVERY_S = 60.0, 0.25
ASKED_AT_ONCE = 256


class Lane(NamedTuple):
    """Calls that have all this in common wait in one queue. One queue never holds up another."""

    keys: tuple[Key, ...]
    priority: int
    turn: str


class Waiter:
    """One attempt, from when it joins a queue until it has given back what it took."""

    granted = False
    stopped_by: Key | None = None
    is_long = False
    """Whether its run had better park."""

    def __init__(self, call: Call, lane: Lane, ask: Ask, *, recalled: bool) -> None:
        self.call, self.lane, self.ask, self.recalled = call, lane, ask, recalled
        self.since = call.ex.session.now()


class Queues:
    """Each worker has one, made when a call first meets a limit."""

    def __init__(self, session: "Session") -> None:
        self._session, self._loop = session, asyncio.get_running_loop()
        self.numbers = count(1)
        self.tokens_by_call: dict[str, int] = {}
        """What the latest call of each name used."""
        self._queues: dict[Lane, dict[Waiter, None]] = {}
        self._served_at: dict[Lane, float] = {}
        self._returns: list[Return] = []
        self._refusals: list[Refusal] = []
        self._refusals_sent: list[Refusal] = []
        self._asking = self._ask_at_once = False
        self._timer: asyncio.TimerHandle | None = None
        self._judged_at = 0.0
        """0 while some waiter has yet to be told what stops it."""

    @classmethod
    def of(cls, session: "Session") -> "Queues":
        if cls not in session.parts:
            session.parts[cls] = cls(session)
        queues: Queues = session.parts[cls]
        return queues

    def has_refused(self, upstream: str) -> bool:
        """Whether the upstream has said to slow down, and the store's rules do not say so yet."""
        return any(each.upstream == upstream for each in (*self._refusals, *self._refusals_sent))

    def join(self, waiter: Waiter) -> None:
        if (queue := self._queues.get(waiter.lane)) is None:
            self._queues[waiter.lane] = {waiter: None}
            self._ask_soon()
        elif waiter.recalled:  # It has had its wait, while it was parked.
            self._queues[waiter.lane] = {**{each: None for each in queue if each.recalled}, waiter: None, **queue}
        else:
            queue[waiter] = None
        self._judged_at = 0.0
        if self._timer is not None and self._timer.when() > real_time(self._loop) + grants.SOONEST_S:
            self._ask_in(grants.SOONEST_S)  # If it is to park, another run can have its place the sooner.

    def leave(self, waiter: Waiter) -> None:
        """Take back an attempt that will not start."""
        if waiter.granted:
            waiter.granted = False
            self.give_back(Return(waiter.lane.keys, waiter.ask, -waiter.ask.tokens, unused=True))
        elif self._remove(waiter) and waiter.lane not in self._queues:
            self.give_back(Return(waiter.lane.keys, waiter.ask))  # So that the buckets stop leaving room for it.

    def give_back(self, returned: Return) -> None:
        self._returns.append(returned)
        if not self._queues or any(key.unit != "rate" for key in returned.keys):
            self._ask_soon()

    def report(self, refusal: Refusal) -> None:
        self._refusals.append(refusal)
        self._ask_soon()

    def _remove(self, waiter: Waiter) -> bool:
        if waiter not in (queue := self._queues.get(waiter.lane, {})):
            return False
        del queue[waiter]
        if not queue:
            del self._queues[waiter.lane]
        return True

    def _ask_soon(self) -> None:
        if not self._ask_at_once and not self._asking:
            self._ask_in(0.0)
        self._ask_at_once = True

    def _ask_in(self, seconds: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = outside().run(self._loop.call_later, seconds, self._ask)

    def _ask(self) -> None:
        waiters = [list(islice(queue, ASKED_AT_ONCE)) for queue in self._queues.values()]
        asking = [
            Asking(lane.keys, lane.priority, self._served_at.get(lane, 0.0), [each.ask for each in first], len(queue))
            for (lane, queue), first in zip(self._queues.items(), waiters, strict=True)
        ]
        returns, refusals, worker = self._returns, self._refusals, self._session.worker.id
        self._ask_at_once, self._timer = False, None
        if not (asking or returns or refusals):
            return
        self._returns, self._refusals, self._refusals_sent, self._asking = [], [], refusals, True

        def action(batch: Batch) -> tuple[Grants, Sequence[bytes]]:
            return grants.exchange(batch.tx, batch.rules.limits, worker, asking, returns, refusals), ()

        self._session.send(Write(None, action=action, first=True, then=lambda it: self._hear(waiters, it)))

    def _hear(self, waiters: Sequence[Sequence[Waiter]], answer: Grants | Fault) -> None:
        self._refusals_sent = []
        if isinstance(answer, Fault):
            for waiter in (waiter for queue in waiters for waiter in queue if self._remove(waiter)):
                waiter.call.ex.crash(answer.error)
        else:
            self._let_go(waiters, answer)
            self._judge([(waiters[place][0].lane, stop) for place, stop in answer.stops.items()])
        self._asking = False
        stopped = () if isinstance(answer, Fault) else {waiters[place][0].lane for place in answer.stops}
        if self._ask_at_once or any(lane not in stopped for lane in self._queues):
            self._ask_in(0.0)
        elif self._queues or self._returns:
            self._ask_in(answer.ask_again_s if isinstance(answer, Grants) else 0.0)

    def _let_go(self, waiters: Sequence[Sequence[Waiter]], answer: Grants) -> None:
        now = self._session.now()
        self._served_at = {lane: at for lane, at in self._served_at.items() if at > now - REMEMBERED_S}
        for queue, granted in zip(waiters, answer.granted, strict=True):
            for waiter in queue[:granted]:
                self._served_at[waiter.lane], waiter.granted = now, True
                if self._remove(waiter):
                    Waiting.of(waiter.call.ex).wake(waiter.call)
                else:
                    self.leave(waiter)

    def _judge(self, stops: Sequence[tuple[Lane, grants.Stop]]) -> None:
        """Tell each waiter what stops it, and whether its wait is long.

        Runs that wait may fill half of the worker. Those nearest the front of each queue stay, so that one tenant at
        its limit leaves room for the others.
        """
        now, room = self._session.now(), most_waiting(self._session.worker.concurrency)
        if 0 <= now - self._judged_at < JUDGE_EVERY_S:
            return
        self._judged_at = now
        staying: set[Execution] = set()
        places = [
            (-lane.priority, place, waiter, stop)
            for lane, stop in stops
            for place, waiter in enumerate(self._queues.get(lane, ()))
        ]
        for _, place, waiter, stop in sorted(places, key=lambda each: each[:2]):
            ex, stalled_s = waiter.call.ex, now - max(waiter.since, self._served_at.get(waiter.lane, 0.0))
            is_long = max(stop.opens_in_s + place * stop.each_s, stalled_s) > STAY_S
            if not is_long and len(staying) < room:
                staying.add(ex)
            is_long = is_long or ex not in staying
            # The buckets of one limit take turns at stopping a queue, and that is no news.
            if is_long != waiter.is_long or waiter.stopped_by is None or waiter.stopped_by.limit != stop.key.limit:
                Waiting.of(ex).wake(waiter.call)
            waiter.is_long, waiter.stopped_by = is_long, stop.key


def most_waiting(concurrency: int) -> int:
    return max(1, concurrency // 2)
