"""The gate, and what a check in it can do. `checks.py` has the list."""

# The annotations of inner functions would otherwise be evaluated for every call.
from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from becalm.journal.entries import AboutCall, Intent
from becalm.model.scope import Subject
from becalm.rules.budgets import Budget
from becalm.runtime import journal
from becalm.runtime.scheduler.waiting import Waiting
from becalm.runtime.state.attempts import Attempt, Ended
from becalm.runtime.state.execution import Abandoned, Call, Frame
from becalm.runtime.state.waits import AT_ONCE, Wait
from becalm.store.group_commit.batch import Batch, Write
from becalm.store.group_commit.rules import Rules

T = TypeVar("T")

LEASE_POLL_S = 0.01
LOOK_AGAIN = object()
"""What a `take` returns if it has changed the rules, as by placing a hold, so that the gate starts over."""


class Need(NamedTuple):
    """Something that an attempt must take from the store before it starts."""

    take: Callable[[Batch], Any]
    """Runs inside the commit, perhaps twice. Returns what it took, or else a Wait or LOOK_AGAIN."""
    keep: Callable[[Any], None]
    """Is given what was taken, once that is durable."""
    budgets: Sequence[Budget] = ()
    """Those whose accounts `take` will read."""


class Check:
    """One reason why a call may not go. Override what applies. One check serves every run."""

    def prepare(self, gate: Gate, attempt: Attempt) -> Awaitable[bool] | None:
        """Return any work that must come before the attempt. If that gives False, the caller starts over."""
        return None

    def blocks(self, call: Call) -> Wait | None:
        """Return what stops the call just now, from memory. This is asked of becalm's own calls too."""
        return None

    def needs(self, attempt: Attempt) -> Need | None:
        """Return what the attempt must take, in the same commit as an effect's intent."""
        return None

    def turned_back(self, call: Call) -> None:
        """Give back whatever `prepare` took, because another check has stopped the attempt."""

    def excuses(self, attempt: Attempt) -> bool:
        """Return whether the attempt's error is no failure. The call then goes again, with no attempt used up."""
        return False

    def release(
        self, call: Call, how: Ended, write: Write, entry: AboutCall | None, error: BaseException | None
    ) -> None:
        """Give back whatever the attempt took, by adding to the write that carries its entry, if it has one."""


class Gate:
    """Asks each check in turn. No step or effect starts but through `admit`."""

    def __init__(self, *checks: Check) -> None:
        def overriding(name: str) -> list[Check]:
            return [check for check in checks if getattr(type(check), name) is not getattr(Check, name)]

        self.checks = checks
        self._preparing, self._blocking = overriding("prepare"), overriding("blocks")
        self._needing, self._releasing = overriding("needs"), overriding("release")

    async def admit(self, attempt: Attempt) -> bool:
        """Let the attempt start, or return False after waiting, so that the caller looks at the journal again."""
        call = attempt.call
        ex = call.ex
        for check in self._preparing:
            if (work := check.prepare(self, attempt)) is not None and not await work:
                return False
        intent = journal.packed(ex, attempt.intent()) if attempt.is_effect else None
        if (wait := self.blocks(call)) is not None:
            self._turn_back(call)
            await Waiting.of(ex).wait(call, wait)
            return False
        needs = []
        for check in self._needing:
            if (need := check.needs(attempt)) is not None:
                needs.append(need)
        call.started_at = ex.session.now()
        if intent is None and not needs:
            return True
        if not await self.take(call, needs, intent):
            return False
        while not ex.session.leased and not ex.lost:  # This process may have been frozen since the commit.
            await asyncio.sleep(LEASE_POLL_S)
        if ex.lost:
            raise Abandoned
        return True

    def excuse(self, attempt: Attempt) -> bool:
        """Settle whether an attempt that raised goes again as if it had not been made."""
        attempt.excused = any(check.excuses(attempt) for check in self.checks)
        return attempt.excused

    def _turn_back(self, call: Call) -> None:
        for check in self.checks:
            check.turned_back(call)

    def release(
        self, call: Call, how: Ended, entry: AboutCall | None = None, error: BaseException | None = None
    ) -> Write:
        """End an attempt. Returns the write for its entry. With no entry, anything to be written is sent at once."""
        write = Write(call.ex.claim)
        for check in self._releasing:
            check.release(call, how, write, entry, error)
        if entry is None and (write.charge or write.action):
            journal.send(call.ex, write)
        return write

    def release_step(self, frame: Frame) -> None:
        """Release what a step has taken. Its inner calls may need that, and it must not be held while they wait."""
        if frame.call is not None and not frame.in_effect:
            self.release(frame.call, "inner_call")

    def blocks(self, call: Call) -> Wait | None:
        """Return what stops the call just now. Raises Abandoned if it is never to go."""
        # An abandoned effect that may have happened goes on, so that its outcome is found out.
        if call.ex.lost or call.superseded or (call.abandoned and not (call.record and call.record.unsure)):
            raise Abandoned
        for check in self._blocking:
            if (wait := check.blocks(call)) is not None:
                return wait
        return None

    async def wait(self, call: Call) -> None:
        """Wait until nothing blocks the call."""
        while (wait := self.blocks(call)) is not None:
            if wait.policy.is_pause:
                self.release_step(call.frame)
            await Waiting.of(call.ex).wait(call, wait)

    async def wait_for(self, call: Call, look: Callable[[], Awaitable[T | Wait]]) -> T:
        """Wait for something outside the run, looking again whenever there is news and nothing blocks the call."""
        ex, waiting = call.ex, Waiting.of(call.ex)
        await self.wait(call)
        while True:
            call.wakeups_seen = ex.wakeups
            found = await look()
            if not isinstance(found, Wait):
                return found
            if call.wakeups_seen == ex.wakeups and self.blocks(call) is None:
                await waiting.wait(call, found)
            while (wait := self.blocks(call)) is not None:
                # A paused run should still say what it is really waiting for. But a hold on an upstream parks
                # the run only through a call that waits for it, and a wait that ends soon would keep it here.
                hidden = wait.policy.stay_s == AT_ONCE and (wait.upstream is None or found.policy.woken_by != "time")
                await waiting.wait(call, found if hidden else wait, timed=not hidden)

    async def take(self, call: Call, needs: Sequence[Need], intent: Intent | None = None) -> bool:
        """Take all of these and write the intent, in a commit that checks the rules once more. Or wait, as `admit`."""
        ex, seen = call.ex, call.ex.session.rules

        def action(batch: Batch) -> tuple[tuple[list[object], object], Intent | None]:
            taken: list[object] = []
            if batch.rules.version != seen.version and _concerns(ex.subject, seen, batch.rules):
                return (taken, LOOK_AGAIN), None
            for need in needs:
                if (got := need.take(batch)) is LOOK_AGAIN or isinstance(got, Wait):
                    return (taken, got), None
                taken.append(got)
            return (taken, None), intent and intent | {"at": batch.tx.now}

        budgets = [budget for need in needs for budget in need.budgets]
        taken, refusal = (await journal.decide(ex, action, budgets=budgets))[0]
        for need, got in zip(needs, taken, strict=False):
            need.keep(got)
        if refusal is not None:
            call.started_at = None
            self._turn_back(call)
            if taken:
                self.release(call, "unused")
            if isinstance(refusal, Wait) and self.blocks(call) is None:
                await Waiting.of(ex).wait(call, refusal)
        return refusal is None


def _concerns(run: Subject, seen: Rules, now: Rules) -> bool:
    """Whether the rules changed for this run. Others' holds do not count: there may be thousands, one after another."""
    return now.budgets != seen.budgets or any(hold.number > seen.version for hold in now.holds.covering(run))
