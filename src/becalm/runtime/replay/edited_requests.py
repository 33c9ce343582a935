"""Matching calls that differ only in loose arguments, such as one conversation put to a model with two prompts.

A call whose loose arguments have changed may be the recorded one after an edit, or another that a deploy has put in
its place. It is lent the recorded outcome, and the run is refused unless the code then goes on as it did before.
"""

from typing import Any

from becalm.journal.codec import Tree
from becalm.journal.entries import Pending
from becalm.journal.record import Record
from becalm.model.errors import Refused
from becalm.model.names import shell
from becalm.runtime.state.arguments import Arguments
from becalm.runtime.state.execution import Execution, Frame, Part

MAX_GAP = 64
"""Calls that were only pending leave gaps among the ids."""
CLEARLY_MORE_ALIKE = 0.2
MISPLACED = "a recorded answer might go to another request"


class EditedRequests(Part):
    """The outcomes that were lent to such calls, by frame."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self._lent: dict[Frame, dict[Record, Arguments]] = {}
        self._went_on: set[Frame] = set()

    def match(self, frame: Frame, digest: str, count: int, arguments: Arguments, *, replayed: bool) -> Record | None:
        """Return this call's record, if any. Raises Refused if another call may have been given its outcome.

        Threads can make parallel branches ask in another order than they did, so the count alone does not decide.
        """
        records = self.ex.history.records
        ids = (f"{digest}-{number}" for number in range(count + MAX_GAP))
        unasked = [records[id] for id in ids if id in records and id not in frame.asked]
        if (same := next((each for each in unasked if self._same(each.args, arguments)), None)) is not None:
            return same
        lent = [each for each in self._lent.get(frame, ()) if _digest(each.id) == digest]
        if (its_own := next((each for each in lent if self._same(each.args, arguments)), None)) is not None:
            raise Refused(self._explain(its_own, "the code goes on to make the recorded one as well"))
        pending = [each for each in self.ex.pending_only() if _digest(each["call"]) == digest]
        if any(self._same(each["args"], arguments) for each in pending):
            return None
        if (record := self._to_lend(unasked, arguments)) is not None:
            if not record.accepted and "error" not in (record.outcome or ()):
                self._lent.setdefault(frame, {})[record] = arguments
            return record
        if lent and not pending and not (replayed and frame.call is None) and not self._borne_out(frame, lent[-1]):
            raise Refused(self._explain(lent[-1], "the code goes on to make another like it"))
        return None

    def refusal(self) -> str | None:
        """Return why a replay that has asked for every recorded call is still in question."""
        ex = self.ex
        for each in self._pending_after_a_loan(ex.top):
            if each["call"] not in ex.top.asked and not self._is_asked_again(each):
                return f"Run {ex.run.id} was not resumed: {MISPLACED}. {self._passed_over(ex.top, each)}"
        return None

    def check_step(self, frame: Frame, new: Arguments | None = None) -> None:
        """Raises Refused if a step makes this new call, or ends, without going on to a call that was pending in it.

        A step is entered after validation, so this is the last chance to tell.
        """
        if frame not in self._lent or frame in self._went_on or not (pending := self._pending_after_a_loan(frame)):
            return None
        for each in pending:
            if _digest(each["call"]) in frame.counts or (new is not None and self._is_an_edit_of(each, frame, new)):
                return self._went_on.add(frame)
        raise Refused(self._passed_over(frame, pending[0]))

    def _pending_after_a_loan(self, frame: Frame) -> list[Pending]:
        """Return the calls that were pending in this code, if only they can show that it was lent the right outcome."""
        ex = self.ex
        if not (lent := self._lent.get(frame)):
            return []
        last = max(lent, key=lambda record: record.position)
        if self._likeness(last, lent[last]) > 1 or last.position > ex.history.park_position:
            return []
        if self._borne_out(frame, last):
            return []
        return [each for each in ex.pending_only() if each.get("parent", "") == frame.id]

    def _passed_over(self, frame: Frame, pending: Pending) -> str:
        last = max(self._lent[frame], key=lambda record: record.position)
        return self._explain(last, f"the code no longer goes on to the {pending['name']} that was pending")

    def _is_asked_again(self, pending: Pending) -> bool:
        top = self.ex.top
        return _digest(pending["call"]) in top.counts or any(
            call.id == pending["call"] or self._is_an_edit_of(pending, top, call.arguments) for call in top.calls
        )

    def _is_an_edit_of(self, pending: Pending, frame: Frame, new: Arguments) -> bool:
        """Whether this is the pending call with another conversation: its instructions stay, or are the edited ones."""
        if (likeness := new.spec.likeness) is None or new.spec.name != pending["name"]:
            return False
        was = self._loose(pending["args"], new)
        return likeness(was, new.trees) > 1 or any(
            likeness(self._loose(record.args, new), was) > 1 and likeness(edited.trees, new.trees) > 1
            for record, edited in self._lent[frame].items()
        )

    def _to_lend(self, unasked: list[Record], arguments: Arguments) -> Record | None:
        """Return the next in order, unless another is clearly more like the call."""
        likeness = {each: self._likeness(each, arguments) for each in unasked if each.outcome or each.required}
        if self.ex.rewinding:  # It must be able to part a call from an outcome that is not its own.
            likeness = {each: alike for each, alike in likeness.items() if alike > 1 or each.accepted}
        best = max(likeness.values(), default=0)
        return next((each for each, alike in likeness.items() if alike + CLEARLY_MORE_ALIKE >= best), None)

    def _borne_out(self, frame: Frame, record: Record) -> bool:
        """Whether the code must go on to a later recorded call."""
        lent, records = self._lent[frame], self.ex.history.records
        later = (each for each in records.values() if each.parent == frame.id and each.number > record.number)
        return any(each.required and each not in lent for each in later)

    def _same(self, recorded: Tree, arguments: Arguments) -> bool:
        """Whether the loose arguments are as recorded. One that was not yet recorded then cannot differ."""
        return all(tree == arguments.trees.get(name) for name, tree in self._loose(recorded, arguments).items())

    def _likeness(self, record: Record, arguments: Arguments) -> float:
        likeness = arguments.spec.likeness
        return 0 if likeness is None else likeness(self._loose(record.args, arguments), arguments.trees)

    def _loose(self, recorded: Tree, arguments: Arguments) -> dict[str, Any]:
        trees = self.ex.history.parts.unpack(recorded)
        return {name: trees[name] for name in arguments.spec.loose & trees.keys()}

    def _explain(self, record: Record, why: str) -> str:
        ex, run = self.ex, shell(self.ex.run.id)
        return (
            f"A request with other instructions or settings stands in the place of call {record.number}, and {why}.\n"
            f"  recorded  {ex.history.describe(record, 120)}\n"
            f"If a request was added, removed or moved, put that change behind becalm.patched, or send the requests "
            f"again from there: becalm rewind {run}\n"
            f"If this one was only edited, let its outcome stand: becalm accept {run} --name {shell(record.name)}"
        )


def _digest(id: str) -> str:
    return id.partition("-")[0]
