"""Starting a run's children. Those that it spawns together share one write, and so a few statements."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from becalm.journal import codec, storage
from becalm.journal.entries import Outcome
from becalm.model.errors import Conflict
from becalm.runtime import journal
from becalm.runtime.scheduler import order
from becalm.runtime.scheduler.tasks import OwnTasks
from becalm.runtime.state.execution import Call, Execution, Part
from becalm.store.group_commit.batch import Batch, Write
from becalm.store.runs import families, runs, started
from becalm.store.runs.runs import NewRun


class Start(NamedTuple):
    call: Call
    child: NewRun
    head: Outcome
    """The call's outcome, but for its result or its error."""


class ChildStarts(Part):
    """Gathers the starts that are asked for in one turn of the event loop."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self._gathered: list[tuple[Start, asyncio.Future[bool]]] = []

    async def start(self, start: Start) -> bool:
        """Create the child and record the call's outcome, or return False because a cancel or a hold came first."""
        ex = self.ex
        if start.child.agent in ex.subject.agents:  # Its family's tripwire can stop any one of them.
            return await self._commit([start])
        if not self._gathered:
            OwnTasks.of(ex).start(self._commit_gathered())
        done: asyncio.Future[bool] = ex.loop.create_future()
        self._gathered.append((start, done))
        return await done

    async def _commit_gathered(self) -> None:
        gathered, self._gathered = self._gathered, []
        try:
            recorded = await self._commit([start for start, _ in gathered])
        except Exception as error:
            for done in (done for _, done in gathered if not done.done()):
                done.set_exception(error)
        else:
            for done in (done for _, done in gathered if not done.done()):
                done.set_result(recorded)

    async def _commit(self, starts: Sequence[Start]) -> bool:
        ex = self.ex

        def action(batch: Batch) -> tuple[list[Outcome], list[bytes]]:
            outcomes = _create(ex, batch, starts)
            return outcomes, [storage.to_bytes(outcome) for outcome in outcomes]

        for start in starts:
            order.reserve(start.call)
        # Another worker could be giving a run the same id, or counting a child of the same family.
        exclusive = any(call.arguments.trees.get("id") or child.agent in ex.subject.agents for call, child, _ in starts)
        outcomes = await journal.commit(ex, Write(ex.claim, calls=len(starts), action=action, exclusive=exclusive))
        for outcome in outcomes:
            ex.history.apply(outcome)
        for place, start in enumerate(starts):
            order.release(start.call, outcomes[place] if outcomes else None)
        return bool(outcomes)


def _create(ex: Execution, batch: Batch, starts: Sequence[Start]) -> list[Outcome]:
    """Return an outcome for each, or none."""
    tx, ids = batch.tx, [start.child.id for start in starts]
    if runs.cancel_of(tx, ex.run.n) != ex.cancel:
        return []  # A cancel has already gone through this run's children, and would miss these.
    taken = {id: f"Run {id} has already run and was pruned" for id in started.pruned(tx, ids)}
    taken |= {run.id: f"There is already a run {run.id}" for run in runs.with_ids(tx, ids)}
    outcomes: list[Outcome] = []
    new = []
    for _, child, head in starts:
        if (why := taken.get(child.id)) is not None:
            outcomes.append({**head, "error": codec.encode_error(Conflict(f"{why}. Give the child another id."))})
            continue
        if not families.admit(tx, ex.run, child.agent, ex.tripwires, batch.rules.holds):
            return []
        taken[child.id] = f"There is already a run {child.id}"
        new.append(child)
        outcomes.append({**head, "result": child.id, "at": tx.now})
    if new:
        runs.create(tx, new)
    return outcomes
