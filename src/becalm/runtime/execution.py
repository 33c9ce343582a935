"""One stretch of a run: validate the checkpoint, replay it, then go on live until the run ends or parks."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from becalm.journal.codec import Tree
from becalm.journal.entries import Entry
from becalm.model.errors import BadInput, Refused
from becalm.rules.budgets import Budget
from becalm.rules.holds import Hold, covering
from becalm.rules.tripwires import Tripwires
from becalm.runtime import checkpoint as leaving
from becalm.runtime.calls import abandon, unawaited
from becalm.runtime.calls.streams import Preview
from becalm.runtime.calls.unclaimed import Unclaimed
from becalm.runtime.checkpoint import Ending
from becalm.runtime.gate import gate
from becalm.runtime.journal import Log
from becalm.runtime.parking import Parking
from becalm.runtime.replay import patches
from becalm.runtime.replay.nondeterminism import MadeUp
from becalm.runtime.replay.validation import POLL_S, Replay
from becalm.runtime.scheduler import hooks
from becalm.runtime.scheduler.exits import EXITS
from becalm.runtime.scheduler.order import Signal, order_of
from becalm.runtime.scheduler.teardown import Teardown
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.state.agents import Agent, decode_input, encode_result
from becalm.runtime.state.execution import Abandoned, Call, Frame, current, outside, settle
from becalm.runtime.state.raised_errors import RaisedErrors
from becalm.runtime.state.specs import CallSpec
from becalm.store.group_commit.batch import LOST, Batch, Claim, Write
from becalm.store.group_commit.session import Session
from becalm.store.runs import inbox
from becalm.store.runs.checkpoints import Checkpoint
from becalm.store.runs.claims import Release


class Execution:
    """Making one raises BrokenChain if the checkpoint's hash chain is not whole."""

    session: Session
    """Set by `host`. A rehearsal has none, so it cannot write or run a call."""
    substitute: Callable[[CallSpec], CallSpec] | None = None
    """How the test harness swaps a call's body. The call passes the gate all the same."""

    def __init__(self, agent: Agent[..., Any], checkpoint: Checkpoint) -> None:
        self.loop, self.thread = asyncio.get_running_loop(), threading.get_ident()
        hooks.install(self.loop)
        self.made_up = MadeUp(self)
        self.agent, self.run, self.subject = agent, checkpoint.run, checkpoint.run.subject
        self.claim = Claim.of(self.run)
        self.history = checkpoint.history()
        self.parked_before = self.history.parts.unpack(self.history.park["pending"]) if self.history.park else []
        self.log = Log(self)
        for _, decision in checkpoint.decisions:
            self.log.note(decision)
        self._decisions = [n for n, _ in checkpoint.decisions]
        self._parked_s, self.restored = checkpoint.parked_s, checkpoint.restored

        self.top = Frame(self, None)
        self.root: asyncio.Task[None] | None = None
        self.state: dict[str, Any] = {}
        self.open: dict[Call, None] = {}
        """Calls that have no recorded outcome and have not been given up."""
        self.strays: list[Frame] = []
        """Steps that were cut off while a thread of theirs was running."""
        self.previews: set[Preview] = set()
        self.helpers: set[asyncio.Task[None]] = set()
        self.stirs = self.delivering = self.pokes = 0
        self.replay = Replay(self, rewinding=any(entry["is"] == "rewind" for _, entry in checkpoint.decisions))
        self.timers, self.parking, self.unclaimed = Timers(self), Parking(self), Unclaimed(self)
        self.errors, self._teardown = RaisedErrors(), Teardown(self)

        self.holds: list[Hold] = []
        self.budgets: Sequence[Budget] = ()
        self.tripwires = Tripwires()
        self.cancel = self.run.cancel
        self.stop: str | None = None
        """Why no call may start, if that is so for the whole run."""
        self.ending: Ending | None = None
        self.refusal: str | None = None
        self.fault: Exception | None = None
        self.failed_with: Exception | None = None
        self.validating = self.live = self.draining = self.lost = self.cancelling = False
        self.void = False
        """The agent has acted on something that only a pause caused. Nothing more is delivered to it."""
        self.shut = False
        """New calls are turned away."""
        self.sealed = False
        """The checkpoint is decided."""
        self.closed = False
        """The claim is given up, and the agent's tasks are being cancelled."""

    async def host(self, session: Session, tripwires: Tripwires, poke: tuple[int, str | None] | None) -> Release | None:
        """Work the claimed run. Returns how it was left, or None if the claim was lost."""
        self.session, self.tripwires = session, tripwires
        self.pokes, self.cancel = poke or (0, self.cancel)
        self.hear_rules()
        self._think_again()
        try:
            if self.stop is None:
                self.spawn(self._validate())
                await self.parking.until_at_rest()
            # Sealed before the cancel, so that a `finally` block in the agent cannot start a call.
            self.sealed = self.shut = True
            if self.lost:
                return None
            write = leaving.last_write(self)
            if write.release is not None and self.has_strays:
                write.release = replace(write.release, in_flight=True)
            return None if await self.log.submit(write) is LOST else write.release
        finally:
            await self.close()

    async def rehearse(self) -> str | None:
        """Replay without going live. Returns why the checkpoint would be refused. Call `close` afterwards."""
        self._start_agent()
        replay = asyncio.Task(self._replay(), context=outside())
        try:
            while self.refusal is None and not replay.done():
                await asyncio.wait([replay], timeout=0.05)
        finally:
            replay.cancel()
        return self.refusal or replay.result()

    async def close(self) -> None:
        self.sealed = self.shut = self.closed = True
        await self._teardown.run()

    def hear_rules(self) -> None:
        rules = self.session.rules
        holds = covering(rules.holds, self.subject)
        self.budgets = [budget for budget in rules.budgets if budget.scope.covers(self.subject)]
        if holds != self.holds:
            self.holds = holds
            self._think_again()

    def hear_poke(self, pokes: int, cancel: str | None) -> None:
        if pokes > self.pokes:
            self.pokes, self.cancel = pokes, cancel
            self._begin_clean_up()
            self._think_again()

    def drain(self) -> None:
        self.draining = True
        self._think_again()

    def lose(self) -> None:
        self.lost = True
        self.make_void()

    def make_void(self) -> None:
        self.void = True
        self._think_again()

    def refuse(self, because: str) -> None:
        self.refusal = self.refusal or because
        self.make_void()

    def fail(self, error: Exception) -> None:
        """End the run for a mistake in its code, whatever that code catches.

        A run that got this far under code or a release that allowed it is refused instead, and so waits for a deploy.
        """
        self.failed_with = error
        if self.sealed:
            return
        if self.replay.replaying or self.history.parked_in_format_1:
            self.refuse(f"Run {self.run.id} was not resumed: {error}")
        else:
            self.end(Ending(error=error))
            self.wind_down()

    def crash(self, error: Exception) -> None:
        """A fault in becalm itself. The run must be treated as if its worker had died."""
        self.fault = error
        self.make_void()

    def deliver_cancel(self) -> None:
        self.cancelling = False
        if self.root is not None:
            self.root.cancel()

    def end(self, ending: Ending) -> None:
        if self.ending is None and not self.sealed:
            self.ending = ending
            self.parking.stir()

    def close_call(self, call: Call) -> None:
        """The call's outcome is durable, or it will have none."""
        call.started_at = None
        del self.open[call]
        if call.superseded is not None and not call.superseded.done():
            call.superseded.set_result(None)
        if call.abandoned:
            self.unclaimed.ended(call)
        elif call.spec.kind == "step" and call.inner and not call.inner.counts and call.outcome is not None:
            call.inner = None  # Or the two would wait, in a cycle, for the garbage collector.
            # Nothing can ask for it again, and a run may make millions. But a reviewer's edit is yet to be read.
            if not call.frame.id and call.spec.review is None:
                self.history.records.pop(call.id, None)
        self.parking.stir()

    def wind_down(self) -> None:
        """Once the agent has ended, see through the effects that it left behind, and drop its other calls."""
        if self.ending is not None and not self.void:
            self.shut = True
            for call in list(self.top.calls):
                if call.spec.kind != "effect" or self.ending.error is not None:
                    abandon.abandon(call)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Start a task of becalm's own, which ends with the execution."""
        task = asyncio.Task(work, loop=self.loop, context=outside())
        self.helpers.add(task)
        task.add_done_callback(self._helper_done, context=outside())

    async def turn_away(self, frame: Frame, name: str) -> None:
        await self._teardown.turn_away(frame, name)

    def now(self) -> float:
        """The store's time, as the journal keeps it: to the millisecond."""
        return int(self.session.now() * 1000) / 1000

    def state_tree(self) -> Tree:
        return leaving.state_tree(self.state)

    @property
    def has_strays(self) -> bool:
        return any(frame.threads for frame in self.strays)

    @property
    def identity(self) -> dict[str, Any]:
        worker = self.session.worker
        return {"version": self.agent.version, "owner": self.agent.owner, "code": worker.code, "worker": worker.id}

    def _helper_done(self, task: "asyncio.Task[None]") -> None:
        self.helpers.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.crash(error)

    def _think_again(self) -> None:
        whole = next((hold for hold in self.holds if hold.scope.uses is None), None)
        if whole is not None:
            self.stop = gate.describe(whole)
        elif self.cancel == "now":
            self.stop = "The run is being cancelled."
        else:
            self.stop = "Its worker is stopping." if self.draining else "The run is parking." if self.void else None
        self.parking.wake_all()

    async def _validate(self) -> None:
        self._start_agent()
        if (refusal := await self._replay()) is not None:
            return self.refuse(refusal)
        if self.void or self.sealed:
            return None
        self._note_changes()

        def take_decisions(batch: Batch) -> tuple[None, tuple[bytes, ...]]:
            inbox.mark(batch.tx, self._decisions, taken=True)
            return None, ()

        self.validating = True
        with suppress(Abandoned):
            await self.log.commit(Write(self.claim, action=take_decisions, validated=True))
            self.live = True
            self.log.go_live()
            self.timers.go_live(self.history.park, self._parked_s)
            self._begin_clean_up()
            self.replay.validated.set_result(None)
        self.validating = False
        return self.parking.stir()

    async def _replay(self) -> str | None:
        """Returns why the checkpoint is refused."""
        if (refusal := await self.replay.run()) is not None or self.replay.rewinding:
            return refusal
        while self.top.threads and patches.lacking(self):  # The code may be on its way to the patch.
            await asyncio.sleep(POLL_S)
            await settle(self.top)
        return patches.refusal(self, self._no_longer_pending())

    def _no_longer_pending(self) -> list[Entry]:
        asked = {call.id for call in self.top.calls} | self.top.asked
        gone = [each for each in self.parked_before if "parent" not in each and each["call"] not in asked]
        records = self.history.records
        return [each for each in gone if each["call"] not in records or not records[each["call"]].required]

    def _note_changes(self) -> None:
        if gone := self._no_longer_pending():
            self.log.note(
                {
                    "is": "changed",
                    "was": [each["name"] for each in gone],
                    "now": [call.spec.name for call in self.replay.new_calls()],
                }
            )

    def _begin_clean_up(self) -> None:
        if self.cancel == "clean_up" and self.live and not self.history.cancelled and not self.sealed:
            self.cancelling = True
            self.log.note({"is": "cancel"})
            order_of(self.top).add(Signal(self.deliver_cancel))

    def _start_agent(self) -> None:
        context = outside()
        context.run(current.set, self.top)
        self.root = asyncio.Task(self._run_agent(), name=f"becalm run {self.run.id}", context=context)

    async def _run_agent(self) -> None:
        try:
            args, kwargs = decode_input(self.agent, self.history.start)
        except (Refused, BadInput) as error:
            if isinstance(error, BadInput) and not self.history.records:
                return self.end(Ending(error=error))
            return self.refuse(f"Run {self.run.id} was not resumed: the code no longer takes its input. {error}")
        except EXITS as error:
            return self.end(Ending(error=error))
        try:
            result = await self.agent.fn(*args, **kwargs)
            if (forgotten := unawaited.forgotten(self.top)) is not None:
                return self.fail(forgotten)
            return self.end(Ending(result=encode_result(self.agent, result)))
        except GeneratorExit:
            raise
        except BaseException as error:
            return self.end(Ending(error=error))
