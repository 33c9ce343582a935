"""Counts the boundaries that a run passes, and pauses or crashes it at one of them.

A boundary is wherever the world or the journal has just changed: a body starts, a body ends, or a commit lands.
"""

import asyncio
from collections.abc import Mapping
from typing import Literal

from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope
from becalm.runtime.scheduler import order
from becalm.runtime.state.execution import Call
from becalm.store.group_commit.batch import Batch, Write
from becalm.store.group_commit.session import Session
from becalm.store.holds import holds
from becalm.testing.crashing import CrashableWorker
from becalm.testing.fakes import Fake, Substitutes

Interruption = Literal["pause", "crash"]
HOLD = "stress"
POLL_S = 0.002


class Interrupter(Substitutes):
    """Counts one trial's boundaries, and interrupts it at the boundary `at`."""

    def __init__(self, fakes: Mapping[str, Fake], interruption: Interruption | None, at: int, limit: int) -> None:
        super().__init__(fakes)
        self._interruption, self._at, self.limit = interruption, at, limit
        self.boundaries = 0
        self.when: str | None = None
        """The interruption in words, once it has happened."""
        self._crash_due = self._crashed = False

    def watch(self, worker: CrashableWorker) -> None:
        interrupter = self

        class WatchedSession(Session):
            def send(self, write: Write) -> None:
                if (place := interrupter._place_of(write)) is not None and interrupter._reached(place):
                    super().send(interrupter._interrupting_write())  # It lands in the same commit.
                super().send(write)

        self._worker, worker._session = worker, WatchedSession
        self._crash_due = self._crashed = False

    async def before(self, call: Call) -> None:
        await self._boundary(call, f"as {call.spec.name} began")
        await super().before(call)

    async def after(self, call: Call, how: str) -> None:
        await super().after(call, how)
        self._crash_if_due()
        if how in ("returned", "raised"):
            await self._boundary(call, f"after {call.spec.name} {how}, before that was recorded")

    async def _boundary(self, call: Call, place: str) -> None:
        if not call.frame.in_effect and not call.ex.over:
            if self._reached(place):
                if self._interruption == "pause":
                    await call.ex.session.submit(self._interrupting_write())
                else:
                    self._crash_soon(None)
            while self._crash_due and not self._crashed:
                await asyncio.sleep(POLL_S)
        if call.ex.closed:
            raise asyncio.CancelledError

    def _place_of(self, write: Write) -> str | None:
        if write.claim is None or self._worker.host is None:
            return None
        if write.release is not None:
            return f"as the run {'continued as new' if write.release.continued else f'became {write.release.status}'}"
        if write.validated:
            return "as a worker took the run up"
        ex = self._worker.host.executions.get((write.claim.run.n, write.claim.run.fence))
        if ex is None or not (write.calls or write.entries):
            return None
        # Outcomes are queued for delivery just before they are written.
        frames = [ex.top, *(call.inner for call in ex.open if call.inner is not None)]
        names = [call.spec.name for frame in frames for call in order.being_written(frame)]
        return f"after {names[-1]} was recorded" if write.calls and names else "after a write to the journal"

    def _reached(self, place: str) -> bool:
        self.boundaries += 1
        if self.boundaries > self.limit:
            self._worker.crash()
        if self._interruption is None or self.boundaries != self._at:
            return False
        self.when = f"a {self._interruption} {place} (boundary {self._at})"
        return True

    def _interrupting_write(self) -> Write:
        if self._interruption == "pause":
            return Write(None, action=_place_hold, exclusive=True)
        return Write(None, then=self._crash_soon)

    def _crash_soon(self, _: object) -> None:
        self._crash_due = True
        self._crash_if_due()

    def _crash_if_due(self) -> None:
        # Nobody could say whether an effect that was cut off halfway had happened, so effects reach their end first.
        if self._crash_due and not any(call.spec.kind == "effect" for call in self.running):
            self._crashed = True
            self._worker.crash()


def _place_hold(batch: Batch) -> tuple[None, tuple[bytes, ...]]:
    holds.place(batch.tx, SYSTEM, Scope(), "A stress test.", id=HOLD)
    return None, ()
