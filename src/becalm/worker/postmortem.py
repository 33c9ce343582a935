"""Running an agent's real code against its journal, up to the call that it was about to make."""

import asyncio
import inspect
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, Literal

from becalm.fleet.budgets import Spent
from becalm.fleet.runs import timeline
from becalm.fleet.runs.bundles import Bundle
from becalm.fleet.runs.timeline import PendingCall
from becalm.journal import codec
from becalm.model.money import dollars
from becalm.runtime import execution, journal, stacks
from becalm.runtime.replay.mismatch import as_forecast
from becalm.runtime.scheduler.tasks import until_idle
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.state.agents import Agent
from becalm.runtime.state.execution import Execution, Rehearsal

PATIENCE_S, POLL_S = 5.0, 0.005

Stack = list[tuple[FrameType, int]]


@dataclass(frozen=True)
class Replayed:
    """Where a replay stopped, and what it had come to."""

    id: str
    agent: str
    status: str
    """As the store had it."""
    stopped: Literal["pending", "returned", "raised", "continued", "waiting", "refused"]
    because: str | None
    calls: int
    pending: list[PendingCall]
    no_longer_pending: list[PendingCall]
    """Calls that the checkpoint lists, and that this code does not make."""
    state: dict[str, Any]
    result: Any
    error: str | None
    usd: Decimal
    tokens: int
    spend: dict[str, Spent]
    where: list[str]
    """The agent's stack, outermost first."""


@asynccontextmanager
async def replay(
    agent: Agent[..., Any], bundle: Bundle, folder: Path | None = None
) -> AsyncIterator[tuple[Replayed, Stack]]:
    """Replay a bundle, with its workspace in `folder` if given. Inside the block the agent is still suspended."""
    ex = execution.load(agent, bundle.checkpoint)
    async with execution.rehearse(ex, Rehearsal(bundle.fetch, folder)) as refusal:
        if refusal is None:
            await _reach_next_call(ex)
        stack = _stack(ex)
        yield _report(ex, bundle, refusal or ex.refusal, stack), stack


def debug(agent: Agent[..., Any], stack: Stack) -> None:
    """Open pdb in the agent's own frame. `down` leads towards the call."""
    import pdb

    own = getattr(inspect.unwrap(agent.fn), "__code__", None)
    start = next((place for place, (frame, _) in enumerate(stack) if frame.f_code is own), 0)

    class Debugger(pdb.Pdb):
        def get_stack(self, f: FrameType | None, t: TracebackType | None) -> tuple[Stack, int]:
            return stack, start

    # A suspended coroutine's frames are not linked to each other, so pdb is given them as a traceback.
    trace = None
    for frame, line in reversed(stack):
        trace = TracebackType(trace, frame, frame.f_lasti, line)
    debugger = Debugger(nosigint=True)
    debugger.reset()
    debugger.interaction(None, trace)


async def _reach_next_call(ex: Execution) -> None:
    """Let the agent go on to its next call, since the journal may end while it sleeps or waits for a thread."""
    deadline = ex.loop.time() + PATIENCE_S
    while ex.ending is None and ex.refusal is None and ex.loop.time() < deadline:
        if ex.top.calls and not ex.top.threads:
            return
        if not ex.top.threads and (timer := Timers.of(ex).earliest(sleep=True)) is not None:
            timer.deliver()
        else:
            await asyncio.sleep(POLL_S)
        await until_idle(ex.top)


def _report(ex: Execution, bundle: Bundle, refusal: str | None, stack: Stack) -> Replayed:
    run, ending = bundle.checkpoint.run, ex.ending
    pending, dropped = _pending(ex)
    stopped: Any = "pending" if pending else "waiting"
    if refusal is not None:
        stopped, pending, dropped = "refused", [], []
    elif ending is not None:
        stopped = "raised" if ending.error is not None else "returned" if ending.next_input is None else "continued"
    error = ending.error if ending else None
    return Replayed(
        run.id,
        run.agent,
        run.status,
        stopped,
        run.because if refusal is None else as_forecast(refusal),
        sum(record.outcome is not None for id, record in ex.history.records.items() if id in ex.top.asked),
        pending,
        dropped,
        codec.display(journal.state_tree(ex)),
        codec.display(ending.result) if ending else None,
        None if error is None else f"{type(error).__name__}: {error}",
        dollars(sum(each["usd"] for each in bundle.spend.values())),
        sum(each["tokens"] for each in bundle.spend.values()),
        {
            name: Spent(dollars(each["usd"]), each["tokens"], each["calls"], each["estimated"])
            for name, each in bundle.spend.items()
        },
        [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in stack],
    )


def _pending(ex: Execution) -> tuple[list[PendingCall], list[PendingCall]]:
    """Return the pending calls, and those that are no longer made. Those inside a step are the checkpoint's."""
    history = ex.history
    parents = {each["call"]: each.get("parent") for each in timeline.still_pending(history)}
    made = {call.id: call for call in ex.top.calls if call.task}
    pending, dropped, explained = [], [], set()
    for call in timeline.pending(history):
        own = history.records.get(call.id)
        inner = history.records.get(parents.get(call.id) or (own.parent if own else ""))
        around = [inner, *history.ancestors(inner)][::-1] if inner else []
        outermost = around[0].id if around else call.id
        if outermost not in made:
            dropped.append(call)
            continue
        explained.add(outermost)
        inside = "".join(f"\nInside {history.describe(step)}, as the checkpoint has it." for step in around[::-1])
        pending.append(replace(call, why=call.why + inside))
    pending += [
        PendingCall(id, call.spec.name, call.spec.kind, codec.display(call.arguments.trees), "replay", "")
        for id, call in made.items()
        if id not in explained
    ]
    return pending, dropped


def _stack(ex: Execution) -> Stack:
    if ex.ending is not None:
        frames = list(traceback.walk_tb(ex.ending.error.__traceback__ if ex.ending.error else None))
    else:
        asker = next((call.asker for call in ex.top.calls), None)
        tasks = [task for task in ex.top.lineage(asker) if task is not ex.root]
        frames = [(frame, frame.f_lineno) for task in (ex.root, *tasks[::-1]) for frame in stacks.suspended(task)]
    own = ex.agent.fn.__code__.co_filename
    return [
        (frame, line)
        for frame, line in frames
        if frame.f_code.co_filename == own or not stacks.is_plumbing(frame.f_code.co_filename)
    ]
