"""Effects that began, but whose outcome the present code has not received."""

import asyncio
from functools import partial

from becalm.journal import codec
from becalm.journal.record import Record
from becalm.runtime import journal
from becalm.runtime.calls import doubts
from becalm.runtime.gate.checks import gate
from becalm.runtime.scheduler.tasks import until_idle
from becalm.runtime.scheduler.waiting import Waiting
from becalm.runtime.state.execution import Call, Execution, Part
from becalm.runtime.state.waits import SOON_S, Wait, WaitPolicy

SIBLING_GRACE_S = 2.0
POLL_S = 0.01
EARLIER_CALL = WaitPolicy(
    name="sibling", stops="nothing", is_pause=False, stay_s=SOON_S, status="waiting", woken_by="calls", rank=7
)


class Unclaimed(Part):
    """Keeps track of such effects, so that a later call takes one over and does not repeat it."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.effects: dict[Record, bool] = {}
        """True where that is certain; False where a step that is entered again may yet ask for it."""
        self._running: dict[Call, None] = {}
        """Abandoned effects that have not ended."""
        self.rescan()

    def rescan(self) -> None:
        history = self.ex.history
        for record in history.effects():
            if record.unclaimed or record.optional:
                self.effects[record] = True
            elif record.parent and all(
                outer.outcome is None for outer in history.ancestors(record) if not outer.parent
            ):
                self.effects.setdefault(record, False)

    def abandoned(self, call: Call) -> None:
        record = call.record
        if call.spec.kind in ("effect", "handover"):
            self._running[call] = None
            if call not in self.ex.open:
                self.ended(call)
        elif record is not None and record.began is not None:
            self.effects |= {inner: True for inner in self.ex.history.under({call.id}) if inner.may_have_happened}

    def running_as(self, id: str) -> Call | None:
        """Return the latest abandoned call with this id that has not ended."""
        return next((call for call in reversed(self._running) if call.id == id), None)

    def ended(self, call: Call) -> None:
        if self._running.pop(call, True) is None:
            if (record := call.record) is not None and record.may_have_happened:
                self.effects[record] = True
            Waiting.of(self.ex).wake_all(EARLIER_CALL)

    def entering(self, call: Call) -> None:
        """Note the effects inside a step that is being entered again, and may or may not ask for them."""
        record = call.record
        if (
            record is not None
            and (record.began is not None or record.kind == "effect")
            and call.inner is not None
            and call.inner.counts
        ):
            for inner in self.ex.history.under({call.id}):
                if inner.may_have_happened:
                    self.effects.setdefault(inner, False)

    def before_outcome(self, call: Call) -> None:
        """Record the effects that a step leaves unclaimed. With an outcome it will never be entered again."""
        if self.effects or self._running:
            left = [record for record in self.effects if self._is_under(record, call.id) and not record.unclaimed]
            self.effects |= dict.fromkeys(left, True)
            running = [each.id for each in self._running if call in each.frame.enclosing()]
            if ids := [record.id for record in left] + running:
                journal.note(self.ex, {"is": "unclaimed", "calls": ids})

    def received(self, call: Call) -> None:
        for record, sure in list(self.effects.items()):
            if call.record is not None and record.first is call.record.first:
                self._claim(record)
                if record.unclaimed:
                    journal.note(self.ex, {"is": "claimed", "call": record.ref})
            elif not sure and self._is_under(record, call.id):
                self._claim(record)

    async def take_over(self, call: Call) -> bool:
        """Let a new call take over an unclaimed one, or wait. False if it is an effect of its own."""
        ex, name = self.ex, call.spec.name
        if ex.top.tasks or call.frame.tasks:
            await until_idle(ex)  # A cancellation may still be on its way to an earlier call.
        if not self.effects and not self._running:
            return False
        await self._let_siblings_ask(call)
        if gate.blocks(call) is not None:  # It also ends a call that was given up meanwhile.
            return True
        if any(self._comes_first(other, call) for other in self._running):
            await Waiting.of(ex).wait(call, Wait(EARLIER_CALL, f"An earlier {name} has not ended."))
            return True
        candidates = self._candidates(call)
        same = [
            record
            for record in candidates
            if self._was_said_to_repeat(call, record) or self._same_arguments(record, call)
        ]
        if same:
            self._claim(same[0])
            await journal.append(ex, call.entry("took", ref=same[0].ref))
            return True
        for record in candidates:
            if record.same_effect is None and call.id not in record.apart and self._may_doubt(record, call):
                earlier = ex.history.describe(record)
                why = f"This {name} may repeat, with other arguments, one that already began: {earlier}"
                await doubts.wait_for_a_person(call, record, why, matters=partial(self._stands_between, record, call))
                await gate.wait(call)
                return True
        return False

    def unread_messages(self) -> list[int]:
        """Return the messages that were taken from the inbox for a `receive` that the agent had given up on."""
        results = [record.result for record in self.effects if record.may_have_happened]
        return [each["message"] for each in results if each and each["is"] == "outcome" and "message" in each]

    def _comes_first(self, other: Call, call: Call) -> bool:
        if other.spec.name != call.spec.name or other is call or other in call.frame.enclosing():
            return False
        # An effect cannot park, so it must not wait without need for a call that may.
        effect = _enclosing_effect(call)
        return (
            effect is None or effect in other.frame.enclosing() or other.arguments.canonical == call.arguments.canonical
        )

    def _may_doubt(self, record: Record, call: Call) -> bool:
        """Whether to compare the two. An enclosing effect has itself been compared with what is outside it."""
        effect = _enclosing_effect(call)
        return effect is None or self._is_under(record, effect.id)

    def _was_said_to_repeat(self, call: Call, record: Record) -> bool:
        """Whether this is the call that a person said repeats the effect. Of several, it is the one in its place."""
        in_its_place = (
            other
            for other in self.ex.open
            if (other.frame.id, other.spec.name, other.nth) == (record.parent, record.name, record.nth)
            and not other.abandoned
            and not (other.record and other.record.may_have_happened)
        )
        return bool(record.same_effect) and call.id not in record.apart and next(in_its_place, call) is call

    def _claim(self, record: Record) -> None:
        del self.effects[record]
        Waiting.of(self.ex).wake_all(doubts.DOUBT)

    def _stands_between(self, record: Record, call: Call) -> bool:
        """Whether the doubt still matters. Another branch may claim the effect, or the code give the call up."""
        return record in self.effects and not call.abandoned

    async def _let_siblings_ask(self, call: Call) -> None:
        """Wait for slower branches of a step that is entered again, which may yet ask for the recorded effect."""
        deadline = self.ex.loop.time() + SIBLING_GRACE_S
        frames = [call.frame, *(outer.frame for outer in call.frame.enclosing())]
        while gate.blocks(call) is None and any(not self.effects[record] for record in self._candidates(call)):
            await until_idle(call.frame)
            if not any(frame.tasks for frame in frames if frame.call) or self.ex.loop.time() > deadline:
                return
            await asyncio.sleep(POLL_S)

    def _candidates(self, call: Call) -> list[Record]:
        frames = {frame.id: frame for frame in (call.frame, *(outer.frame for outer in call.frame.enclosing()))}
        waited_for = {each.id for each in self.ex.open if not each.abandoned} | {
            each.id for frame in frames.values() for each in frame.calls
        }
        found = []
        for record, sure in self.effects.items():
            in_use = record.id in waited_for and self.ex.history.records.get(record.id) is record
            if record.name == call.spec.name and record.may_have_happened and not in_use:
                line = (record, *self.ex.history.ancestors(record))
                if sure or any(
                    each.parent in frames and each.parent and each.id not in frames[each.parent].asked for each in line
                ):
                    found.append(record)
        return sorted(found, key=lambda record: record.number)

    def _same_arguments(self, record: Record, call: Call) -> bool:
        return codec.canonical(self.ex.history.parts.unpack(record.args)) == call.arguments.canonical

    def _is_under(self, record: Record, id: str) -> bool:
        return any(outer.id == id for outer in self.ex.history.ancestors(record))


def _enclosing_effect(call: Call) -> Call | None:
    """Return the outermost one."""
    return next(
        (outer for outer in call.frame.enclosing() if outer.spec.kind == "effect" and not outer.frame.in_effect), None
    )
