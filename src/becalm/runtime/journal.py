"""An execution's side of its journal."""

# The annotations of inner functions would otherwise be evaluated for every call.
from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from becalm.journal import codec
from becalm.journal.entries import Entry
from becalm.rules.budgets import Budget
from becalm.runtime.calls import abandon
from becalm.runtime.scheduler.order import order_of
from becalm.runtime.state.execution import Abandoned, Call
from becalm.store.budgets.accounts import Charge
from becalm.store.group_commit.batch import LOST, Batch, Write
from becalm.store.runs import inbox

if TYPE_CHECKING:
    from becalm.runtime.execution import Execution

T = TypeVar("T")

PACK_FROM_BYTES = 1024
MAX_NOTES = 256
_PACKED = ("args", "result", "sent", "state", "pending", "changes")


class Log:
    def __init__(self, ex: Execution) -> None:
        self._ex = ex
        self._notes: list[bytes] = []
        self._early: list[Write] = []

    def note(self, entry: Entry) -> None:
        """Add an entry that need not be durable until a later one is."""
        self._add(entry)
        if len(self._notes) >= MAX_NOTES and self._ex.live:
            self.send(Write(self._ex.claim))

    async def append(self, entry: Entry, charge: Charge | None = None) -> None:
        self._add(entry)
        await self.commit(Write(self._ex.claim, charge=charge))

    def finish(self, call: Call, outcome: Entry, charge: Charge | None = None) -> None:
        """Record an outcome and, once it is durable, deliver it and close the call."""
        self._refuse_if_sealed()
        if call.changes is not None:
            outcome["changes"] = call.changes
        order_of(call.frame).reserve(call)
        self._add(outcome)
        call.recording = True
        write = Write(self._ex.claim, (), 1, charge)
        write.then = partial(self._recorded, call, outcome)
        self.send(write)

    def _recorded(self, call: Call, outcome: Entry, result: object) -> None:
        if result is LOST:
            self._ex.lose()
            self.leave_evidence(call, outcome)
            abandon.unanswered(call)
        else:
            order_of(call.frame).release(call, outcome)
        self._ex.close_call(call)

    def leave_evidence(self, call: Call, entry: Entry) -> None:
        """The run is another worker's now, but whoever resolves the doubt should know what this one learned."""
        ex, key = self._ex, call.key
        if call.spec.kind == "effect":
            evidence = {**entry, "name": call.spec.name, "worker": ex.session.worker.id}

            def action(batch: Batch) -> tuple[None, Sequence[bytes]]:
                inbox.add_evidence(batch.tx, ex.run.n, key, evidence)
                return None, ()

            ex.session.send(Write(None, action=action, exclusive=True))

    async def decide(
        self,
        action: Callable[[Batch], tuple[T, Entry | None]],
        *,
        exclusive: bool,
        budgets: Sequence[Budget] = (),
        finishing: Call | None = None,
    ) -> T:
        """Decide something in the store, and in the same commit add the entry that the action returns.

        With `finishing`, that entry is the call's outcome.
        """

        def encoded(batch: Batch) -> tuple[tuple[T, Entry | None], Sequence[bytes]]:
            result, entry = action(batch)
            return (result, entry), () if entry is None else (codec.dumps(entry),)

        if finishing is not None:
            order_of(finishing.frame).reserve(finishing)
        write = Write(
            self._ex.claim, calls=int(finishing is not None), action=encoded, exclusive=exclusive, budgets=budgets
        )
        result: T
        result, entry = await self.commit(write)
        if entry is not None:
            self._ex.history.apply(entry)
        if finishing is not None:
            order_of(finishing.frame).release(finishing, entry)
        return result

    def pack(self, entry: Entry) -> Entry:
        """Replace what the journal already holds of the entry's large values by references."""
        packed, parts = self._ex.history.parts.pack({name: entry[name] for name in _PACKED if name in entry})
        if parts:
            self.note({"is": "parts", "parts": parts})
        return {**entry, **packed}

    def small(self, entry: Entry) -> Entry:
        """An entry made ready for `decide`."""
        return entry if len(codec.dumps(entry)) < PACK_FROM_BYTES else self.pack(entry)

    def send(self, write: Write) -> None:
        self._ex.session.send(self._with_notes(write))

    def submit(self, write: Write) -> asyncio.Future[Any]:
        return self._ex.session.submit(self._with_notes(write))

    def _with_notes(self, write: Write) -> Write:
        write.entries, self._notes = [*self._notes, *write.entries] if write.entries else self._notes, []
        if write.charge is not None and write.charge.exclusive:
            write.exclusive = True
        return write

    async def commit(self, write: Write) -> Any:
        self._refuse_if_sealed()
        result = await self.submit(write)
        if result is LOST:
            self._ex.lose()
            raise Abandoned
        return result

    def when_live(self, write: Write) -> None:
        """Submit a write now or, if the checkpoint is not yet validated, once it is."""
        self._early.append(write)
        if self._ex.live:
            self.go_live()

    def go_live(self) -> None:
        early, self._early = self._early, []
        for write in early:
            self.send(write)

    def discard_notes(self) -> None:
        self._notes = []

    def _refuse_if_sealed(self) -> None:
        # A step that was waiting inside when the run parked may end before it is cancelled. That must not count.
        if self._ex.sealed:
            raise Abandoned

    def _add(self, entry: Entry) -> None:
        body = codec.dumps(entry)
        if len(body) >= PACK_FROM_BYTES and entry["is"] != "parts":
            entry = self.pack(entry)
            body = codec.dumps(entry)
        self._ex.history.apply(entry)  # First, so that an entry which cannot be read is never written.
        self._notes.append(body)
