"""A lock that runs take in turn, on whichever workers they are. A run keeps it while it is parked, until it ends."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from hashlib import sha256

from becalm.journal.entries import Outcome
from becalm.runtime import journal
from becalm.runtime.calls.builtins import builtin, returning
from becalm.runtime.calls.dispatch import make_call
from becalm.runtime.gate.checks import gate
from becalm.runtime.state.execution import Call, Execution, Frame, Part, frame_for, outside
from becalm.runtime.state.waits import SOON_S, Wait, WaitPolicy
from becalm.store.group_commit.batch import Write
from becalm.store.runs import locks

LOCK = WaitPolicy(
    name="lock", stops="nothing", is_pause=False, stay_s=SOON_S, status="waiting", woken_by="store", rank=5
)


class Locks(Part):
    """The locks that the run's code has asked for. The store knows only runs, so its branches take turns here."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.branches: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        if not ex.live:
            ex.validated.add_done_callback(self._leave_those_passed, context=outside())

    def leave(self, names: list[str]) -> None:
        """This is not recorded: a replay passes the same point, and makes up for a crash once it is live."""
        ex = self.ex
        if names and ex.live and not ex.void:
            journal.send(ex, Write.doing(ex.claim, partial(locks.leave, run=ex.run.n, names=names)))

    def _leave_those_passed(self, validated: object) -> None:
        self.leave([_digest(name) for name, lock in self.branches.items() if not lock.locked()])


@asynccontextmanager
async def locked(name: str) -> AsyncIterator[str]:
    """Wait for the lock, first come first served. Gives a key that is this turn's alone, and the same in a replay."""
    frame = frame_for("A lock")
    own = Locks.of(frame.ex)
    async with own.branches[name]:
        try:
            yield await make_call(_LOCK, (name,), {})
        finally:
            if not _will_be_entered_again(frame):
                own.leave([_digest(name)])


async def holder(ex: Execution, name: str) -> str:
    """Ask for the lock without waiting, and return the id of the run that has it.

    A run that failed has given its locks up, and `retry` takes it past the recorded wait. So ask before relying on one.
    """
    found: str = await journal.commit(
        ex, Write.doing(ex.claim, partial(locks.ask, name=_digest(name), run=ex.run.n), exclusive=True)
    )
    return found


async def _lock(call: Call) -> Outcome:
    name = call.arguments.trees["name"]

    async def look() -> Wait | None:
        run = await holder(call.ex, name)
        return None if run == call.ex.run.id else Wait(LOCK, f"It waits for {name}, which run {run} has.", ref=run)

    await gate.wait_for(call, look)
    return returning(call, call.key)


def _will_be_entered_again(frame: Frame) -> bool:
    calls = list(frame.enclosing())
    return any(call.interrupted for call in calls) and not any(call.abandoned for call in calls)


def _digest(name: str) -> str:
    return sha256(name.encode(errors="backslashreplace")).hexdigest()[:32]


_LOCK = builtin("lock", "wait", lambda name: None, _lock)
