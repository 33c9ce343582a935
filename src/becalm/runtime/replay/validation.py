"""Validating the code against the journal, by handing it the recorded outcomes in their order."""

import asyncio
from collections import deque
from collections.abc import Callable

from becalm.journal import entries
from becalm.journal.history import Event
from becalm.journal.record import Record
from becalm.runtime import journal
from becalm.runtime.gate.cancels import Cancellation
from becalm.runtime.gate.stops import Stops
from becalm.runtime.replay.edited_requests import EditedRequests
from becalm.runtime.replay.mismatch import explain
from becalm.runtime.scheduler.tasks import until_idle
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.state.execution import Call, Execution, Frame, Part

POLL_S = 0.005
MAX_GUESSED_TIMERS = 1000
# How long a stalled replay is given: when the cause is plain, when a branch waits for something that
# becalm cannot see, and when nothing suggests that the code has changed (a lock that another run holds).
PLAIN_GRACE_S, BRANCH_GRACE_S, BLIND_GRACE_S = 0.05, 5.0, 300.0


class Replay(Part):
    """The agent's way through its journal."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        history = ex.history
        self.events: deque[tuple[int, Event]] = deque(history.events or ())
        """What is yet to reach the agent, with its place in the journal."""
        history.events = None
        self.unasked = {id: record for id, record in history.records.items() if not record.parent and record.required}
        self.waiting: dict[Record, Call] = {}
        """Calls that the code has asked for, whose recorded outcome has not had its turn."""
        self.rereading: dict[Frame, set[object]] = {}
        """Recorded streams that a frame's code may still be reading, until something new reaches that code."""
        self.finished = False
        self._early: set[Record] = set()
        self._guesses = 0

    @property
    def replaying(self) -> bool:
        return not self.finished and bool(self.unasked or self.waiting)

    def repeats(self, frame: Frame) -> bool:
        """Whether this code is being handed what it has had before. A stream's chunks come after its outcome."""
        return self.replaying or bool(self.rereading.get(frame))

    def hand_over_now(self, frame: Frame, record: Record) -> bool:
        """Whether the outcome can be returned at once, because no other branch could come between."""
        if frame.tasks:
            return False
        if frame.call is not None or self.finished:
            return True
        if self.events and self.events[0][1] is record:
            self.events.popleft()
            return True
        return False

    async def run(self, run_anew: Callable[[list[Call]], None]) -> str | None:
        """Return why the checkpoint is refused, or None once the code has asked for every recorded call.

        `run_anew` is given the calls that were waiting for outcomes which a rewind has set aside.
        """
        top = self.ex.top
        while True:
            await until_idle(top)
            if self._advance():
                continue
            if not self.events and not self.unasked:
                if top.threads and not top.calls and self.no_longer_pending():  # It may be on its way to them.
                    await asyncio.sleep(POLL_S)
                    continue
                if (refusal := EditedRequests.of(self.ex).refusal()) is None:
                    self.finished = True
                elif await self._may_yet_go_on():
                    continue
                return refusal
            if await self._unstall():
                continue
            if not self.ex.rewinding:
                return explain(self.ex, self._missing(), self.new_calls())
            run_anew(self._rewind())

    def new_calls(self) -> list[Call]:
        """Return the calls that wait for the replay to end, and that the journal does not require."""
        return [
            call for call in self.ex.top.calls if call.task is not None and not (call.record and call.record.required)
        ]

    def no_longer_pending(self) -> list[entries.Pending]:
        """Return the checkpoint's pending calls that this code does not make."""
        asked = {call.id for call in self.ex.top.calls} | self.ex.top.asked
        return [each for each in self.ex.pending_only() if "parent" not in each and each["call"] not in asked]

    def note_changes(self) -> None:
        if gone := self.no_longer_pending():
            now = [call.spec.name for call in self.new_calls()]
            journal.note(self.ex, {"is": "changed", "was": [each["name"] for each in gone], "now": now})

    def forget_steps(self) -> None:
        """Drop the records of the plain steps that it has replayed, as a live execution does when each has ended."""
        ex, history = self.ex, self.ex.history
        needed = {record.parent for record in history.records.values()} | {each["call"] for each in ex.was_pending}
        needed |= {each.source.partition(":")[2].partition("/")[0] for each in ex.emitted if each.source}
        needed |= {call.id for call in ex.top.calls}
        for id in ex.top.asked - needed:
            record = history.records.get(id)
            if record and record.kind == "step" and record.outcome and not record.began and not record.review:
                del history.records[id]
        ex.top.by_place = None

    def _advance(self) -> bool:
        """Deliver the next event, if the code is ready for it."""
        if not self.events:
            return False
        event = self.events[0][1]
        if not isinstance(event, Record):
            if not self._signal(event):
                return False
        elif event in self.waiting:
            self._deliver(event)
        elif event not in self._early and not event.optional:
            return False
        self.events.popleft()
        return True

    def _signal(self, entry: entries.Timer | entries.Cancel | entries.Stop) -> bool:
        ex = self.ex
        if entry["is"] == "cancel":
            Cancellation.of(ex).deliver()
        elif entry["is"] == "stop":
            if (ex.top.threads and Stops.of(ex).entered < entry["blocks"]) or Stops.of(ex).waits_for_threads():
                return False
            Stops.of(ex).deliver(entry["blocks"])
        elif not Timers.of(ex).replay(entry):
            if ex.top.threads:
                return False
            Timers.of(ex).missed_timeouts += entry["timer"].startswith("timeout")
        return True

    def _deliver(self, record: Record) -> None:
        call = self.waiting.pop(record)
        if not call.future.done() and record.outcome is not None:
            call.future.set_result(record.outcome)

    async def _unstall(self) -> bool:
        """Try, in order of harmlessness, whatever might get the code moving again."""
        ex = self.ex
        if ex.top.threads:
            await asyncio.sleep(POLL_S)
            return True
        wanted = [record for record, call in self.waiting.items() if not call.future.done()]
        if wanted and not self.ex.rewinding:
            record = min(wanted, key=lambda record: record.position)
            self._early.add(record)
            self._deliver(record)
            return True
        if ex.ending is not None and not ex.top.tasks:
            return False
        return self._guess_timer() or await self._moves_within(self._grace_s(bool(wanted)))

    async def _may_yet_go_on(self) -> bool:
        """Whether the code, which has had every outcome, is still on its way to a pending call."""
        top = self.ex.top
        if top.threads:
            await asyncio.sleep(POLL_S)
            return True
        at_rest = (top.calls or self.ex.ending is not None) and not top.tasks
        return self._guess_timer() or await self._moves_within(PLAIN_GRACE_S if at_rest else BRANCH_GRACE_S)

    def _guess_timer(self) -> bool:
        """Fire a timer early, since a deploy may have added a sleep or changed a timeout that is recorded as fired."""
        timers = Timers.of(self.ex)
        timer = (
            timers.earliest(sleep=True) if self._guesses < MAX_GUESSED_TIMERS + len(self.ex.top.asked) * 10 else None
        )
        if timer is None and timers.missed_timeouts:
            timers.missed_timeouts -= 1
            timer = timers.earliest(sleep=False)
        if timer is not None:
            self._guesses += 1
            timer.deliver()
        return timer is not None

    def _grace_s(self, out_of_turn: bool) -> float:
        top, missing = self.ex.top, self._missing()
        askers = {call.asker for call in top.calls}
        if not askers and self.ex.ending is None:
            return BLIND_GRACE_S
        leaves = top.tasks.keys() - set(top.tasks.values())
        replaced = any((call.spec.name, call.nth) == (missing.name, missing.nth) for call in self.new_calls())
        return PLAIN_GRACE_S if replaced or out_of_turn or leaves <= askers else BRANCH_GRACE_S

    async def _moves_within(self, grace_s: float) -> bool:
        ex = self.ex

        def standing() -> object:
            return len(ex.top.asked), len(ex.top.calls), ex.ending, len(Timers.of(ex).pending)

        before, deadline = standing(), ex.loop.time() + grace_s
        while standing() == before and ex.loop.time() < deadline:
            await asyncio.sleep(POLL_S)
        return standing() != before

    def _missing(self) -> Record:
        recorded = (event for _, event in self.events if isinstance(event, Record) and event.id in self.unasked)
        return next(recorded, None) or next(iter(self.unasked.values()))

    def _rewind(self) -> list[Call]:
        """Set aside everything from the first difference on, and return the calls that waited for it."""
        ex = self.ex
        rest = [event.id for _, event in self.events if isinstance(event, Record) and event not in self._early]
        start = self.events[0][0] if self.events else ex.history.position + 1
        journal.note(ex, {"is": "set_aside", "calls": list(dict.fromkeys([*rest, *self.unasked])), "from": start})
        self.events.clear()
        self.unasked.clear()
        waiting, self.waiting = self.waiting, {}
        return [call for call in waiting.values() if not call.future.done()]
