"""Validating the code against the journal, by handing it the recorded outcomes in their order."""

import asyncio
from collections import deque
from typing import TYPE_CHECKING

from becalm.journal import codec
from becalm.journal.entries import Entry
from becalm.journal.history import Event
from becalm.journal.record import Record
from becalm.runtime.calls import dispatch
from becalm.runtime.replay.edited_requests import Twins
from becalm.runtime.replay.mismatch import explain
from becalm.runtime.state.arguments import Arguments
from becalm.runtime.state.execution import Call, Frame, settle

if TYPE_CHECKING:
    from becalm.runtime.execution import Execution

POLL_S = 0.005
MAX_GUESSED_TIMERS = 1000
# How long a stalled replay is given: when the cause is plain, when a branch waits for something that
# becalm cannot see, and when nothing suggests that the code has changed (a lock that another run holds).
PLAIN_GRACE_S, BRANCH_GRACE_S, BLIND_GRACE_S = 0.05, 5.0, 300.0


class Replay:
    def __init__(self, ex: "Execution", *, rewinding: bool) -> None:
        history = ex.history
        self._ex, self.rewinding = ex, rewinding
        self._events: deque[tuple[int, Event]] = deque(history.events or ())
        history.events = None
        self.unasked = {id: record for id, record in history.records.items() if not record.parent and record.required}
        self.waiting: dict[Record, Call] = {}
        """Calls that the code has asked for, whose recorded outcome has not had its turn."""
        self.twins = Twins(ex)
        self.rereading: dict[Frame, set[object]] = {}
        """Recorded streams that a frame's code may still be reading, until something new reaches that code."""
        self.finished = False
        self.validated: asyncio.Future[None] = ex.loop.create_future()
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
        if self._events and self._events[0][1] is record:
            self._events.popleft()
            return True
        return False

    def stand_in(self, frame: Frame, arguments: Arguments, nth: int) -> Record | None:
        """The recorded call in the same place, if its outcome may stand although the arguments changed."""
        if self.finished if frame.call is None else frame.id not in self._ex.history.records:
            return None
        if frame.by_place is None:
            records = self._ex.history.records.values()
            frame.by_place = {
                (r.name, r.nth): r for r in records if r.parent == frame.id and (r.required or r.optional)
            }
        spec = arguments.spec
        record = frame.by_place.get((spec.name, nth))
        if record is None or record.id in frame.asked:
            return None
        stands = record.kind == spec.kind and (spec.keep or self._differs_only_in_ignored(record, arguments))
        return record if record.accepted or stands else None

    def _differs_only_in_ignored(self, record: Record, arguments: Arguments) -> bool:
        """A deploy may have begun to ignore a parameter that was recorded."""
        if not (ignore := arguments.spec.ignore):
            return False
        recorded = self._ex.history.parts.unpack(record.args)
        compared = {name: tree for name, tree in recorded.items() if name not in ignore}
        return compared.keys() != recorded.keys() and codec.canonical(compared) == codec.canonical(arguments.trees)

    async def run(self) -> str | None:
        """Returns why the checkpoint is refused, or None once the code has asked for every recorded call."""
        top = self._ex.top
        while True:
            await settle(top)
            if self._advance():
                continue
            if not self._events and not self.unasked:
                if (refusal := self.twins.refusal()) is None:
                    self.finished = True
                elif await self._may_yet_go_on():
                    continue
                return refusal
            if await self._unstall():
                continue
            if not self.rewinding:
                return explain(self._ex, self._missing(), self.new_calls())
            self._rewind()

    def new_calls(self) -> list[Call]:
        """Calls that wait for the replay to end, and that the journal does not require."""
        return [
            call for call in self._ex.top.calls if call.task is not None and not (call.record and call.record.required)
        ]

    def _advance(self) -> bool:
        """Deliver the next event, if the code is ready for it."""
        if not self._events:
            return False
        event = self._events[0][1]
        if not isinstance(event, Record):
            if not self._signal(event):
                return False
        elif event in self.waiting:
            self._deliver(event)
        elif event not in self._early and not event.optional:
            return False
        self._events.popleft()
        return True

    def _signal(self, entry: Entry) -> bool:
        ex = self._ex
        if entry["is"] == "cancel":
            ex.deliver_cancel()
        elif not ex.timers.replay(entry):
            if ex.top.threads:
                return False
            ex.timers.missed_timeouts += entry["timer"].startswith("timeout")
        return True

    def _deliver(self, record: Record) -> None:
        call = self.waiting.pop(record)
        if not call.future.done() and record.outcome is not None:
            call.future.set_result(record.outcome)

    async def _unstall(self) -> bool:
        """Try, in order of harmlessness, whatever might get the code moving again."""
        ex = self._ex
        if ex.top.threads:
            await asyncio.sleep(POLL_S)
            return True
        wanted = [record for record, call in self.waiting.items() if not call.future.done()]
        if wanted and not self.rewinding:
            record = min(wanted, key=lambda record: record.position)
            self._early.add(record)
            self._deliver(record)
            return True
        if ex.ending is not None and not ex.top.tasks:
            return False
        return self._guess_timer() or await self._stirs_within(self._grace_s(bool(wanted)))

    async def _may_yet_go_on(self) -> bool:
        """Whether the code, which has had every outcome, is still on its way to a pending call."""
        top = self._ex.top
        if top.threads:
            await asyncio.sleep(POLL_S)
            return True
        at_rest = (top.calls or self._ex.ending is not None) and not top.tasks
        return self._guess_timer() or await self._stirs_within(PLAIN_GRACE_S if at_rest else BRANCH_GRACE_S)

    def _guess_timer(self) -> bool:
        """A deploy may have added a sleep, or changed a timeout that the journal says fired."""
        timers = self._ex.timers
        timer = (
            timers.earliest(sleep=True) if self._guesses < MAX_GUESSED_TIMERS + len(self._ex.top.asked) * 10 else None
        )
        if timer is None and timers.missed_timeouts:
            timers.missed_timeouts -= 1
            timer = timers.earliest(sleep=False)
        if timer is not None:
            self._guesses += 1
            timer.deliver()
        return timer is not None

    def _grace_s(self, out_of_turn: bool) -> float:
        top, missing = self._ex.top, self._missing()
        askers = {call.asker for call in top.calls}
        if not askers and self._ex.ending is None:
            return BLIND_GRACE_S
        leaves = top.tasks.keys() - set(top.tasks.values())
        replaced = any((call.spec.name, call.nth) == (missing.name, missing.nth) for call in self.new_calls())
        return PLAIN_GRACE_S if replaced or out_of_turn or leaves <= askers else BRANCH_GRACE_S

    async def _stirs_within(self, grace_s: float) -> bool:
        ex = self._ex
        asked, deadline = (
            (len(ex.top.asked), len(ex.top.calls), ex.ending, len(ex.timers.pending)),
            ex.loop.time() + grace_s,
        )
        while ex.loop.time() < deadline:
            await asyncio.sleep(POLL_S)
            if asked != (len(ex.top.asked), len(ex.top.calls), ex.ending, len(ex.timers.pending)):
                return True
        return False

    def _missing(self) -> Record:
        recorded = (event for _, event in self._events if isinstance(event, Record) and event.id in self.unasked)
        return next(recorded, None) or next(iter(self.unasked.values()))

    def _rewind(self) -> None:
        """Set aside everything from the first difference on."""
        ex = self._ex
        rest = [event.id for _, event in self._events if isinstance(event, Record) and event not in self._early]
        start = self._events[0][0] if self._events else ex.history.position + 1
        ex.log.note({"is": "set_aside", "calls": list(dict.fromkeys([*rest, *self.unasked])), "from": start})
        ex.unclaimed.rescan()
        self._events.clear()
        self.unasked.clear()
        for call in self.waiting.values():
            if not call.future.done():
                call.context.run(dispatch.start, call)
        self.waiting.clear()
