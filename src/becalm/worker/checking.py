"""Learning before a deploy which runs the new code cannot continue. No call runs and nothing is written."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from becalm.fleet.fleet import Fleet
from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.model.errors import StoreUnavailable
from becalm.model.scope import Where, passing_scope
from becalm.model.status import FINAL
from becalm.runtime import execution
from becalm.runtime.replay.mismatch import as_forecast
from becalm.runtime.state.execution import Rehearsal
from becalm.store.runs import checkpoints
from becalm.store.runs.checkpoints import Checkpoint
from becalm.worker.loading import Agents

AT_ONCE, LOAD_AT_ONCE = 200, 50


@dataclass(frozen=True)
class Finding:
    """A run that the code cannot continue, and why."""

    id: str
    agent: str
    because: str


@dataclass
class Checked:
    """What `check` found."""

    ok: list[str] = field(default_factory=list)
    refused: list[Finding] = field(default_factory=list)
    failing: list[Finding] = field(default_factory=list)
    """Runs among `ok` whose agent raises before its next call."""
    missing: dict[str, list[str]] = field(default_factory=dict)
    """Runs that were not checked, by the agent that the code lacks."""


async def check(
    fleet: Fleet, agents: Agents, ids: Sequence[str], where: Where, progress: Callable[[int, int], None]
) -> Checked:
    """Replay the runs in a scope: by default, every unfinished one."""
    scope, checked = passing_scope(ids, where, required=False), Checked()
    found = fleet._to_check(scope)
    for _, id, agent in found:
        if agent not in agents:
            checked.missing.setdefault(agent, []).append(id)
    numbers = [n for n, _, agent in found if agent in agents]
    room = asyncio.Semaphore(AT_ONCE)

    async def check_one(checkpoint: Checkpoint) -> None:
        try:
            await _rehearse(agents, checkpoint, Rehearsal(partial(fleet._object, checkpoint.run.n)), checked)
        finally:
            room.release()
        progress(len(checked.ok) + len(checked.refused), len(numbers))

    tasks = []
    for at in range(0, len(numbers), LOAD_AT_ONCE):
        for checkpoint in fleet._checkpoints(numbers[at : at + LOAD_AT_ONCE]):
            await room.acquire()
            tasks.append(asyncio.create_task(check_one(checkpoint)))
    await asyncio.gather(*tasks)
    checked.ok.sort()
    for findings in (checked.refused, checked.failing):
        findings.sort(key=lambda finding: finding.id)
    return checked


async def _rehearse(agents: Agents, checkpoint: Checkpoint, rehearsal: Rehearsal, checked: Checked) -> None:
    run = checkpoint.run
    try:
        with checkpoints.reading():
            ex = execution.load(agents[run.agent], checkpoint)
    except NewerRelease as error:
        because = f"Run {run.id} would wait for a newer worker. {error}"
        return checked.refused.append(Finding(run.id, run.agent, because))
    except BrokenChain as error:
        because = f"Run {run.id} would be refused: {error}, so its checkpoint was changed or damaged."
        return checked.refused.append(Finding(run.id, run.agent, because))
    try:
        async with execution.rehearse(ex, rehearsal) as refusal:
            raised = ex.ending.error if ex.ending else None
    except StoreUnavailable as error:
        refusal = f"Run {run.id} could not be checked. {error}"
    except Exception as error:
        refusal = f"Run {run.id} would be stopped by a fault in becalm itself: {error!r}"
    if refusal is not None:
        return checked.refused.append(Finding(run.id, run.agent, as_forecast(refusal)))
    if raised is not None and run.status not in FINAL and not ex.history.cancelled:
        checked.failing.append(Finding(run.id, run.agent, f"{type(raised).__name__}: {raised}"))
    return checked.ok.append(run.id)
