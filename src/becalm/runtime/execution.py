"""One stretch of a run: verify its checkpoint, replay it, go on live, then park or end."""

import asyncio
import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from becalm.model.errors import BadInput, Refused
from becalm.model.status import FINAL
from becalm.runtime import checkpoint, journal, outside_io
from becalm.runtime.calls import abandon, dispatch, unawaited
from becalm.runtime.calls.output import Output
from becalm.runtime.calls.unclaimed import Unclaimed
from becalm.runtime.gate.cancels import Cancellation
from becalm.runtime.gate.stops import Stops
from becalm.runtime.parking import Parking
from becalm.runtime.replay import nondeterminism, patches
from becalm.runtime.replay.validation import Replay
from becalm.runtime.scheduler import branches, hooks, subprocesses
from becalm.runtime.scheduler.exits import EXITS
from becalm.runtime.scheduler.patching import Installer
from becalm.runtime.scheduler.tasks import OwnTasks
from becalm.runtime.scheduler.teardown import Teardown
from becalm.runtime.scheduler.threads import are_working
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.state.agents import Agent, decode_input, encode_result
from becalm.runtime.state.execution import Abandoned, Ending, Execution, Rehearsal, current, outside
from becalm.runtime.state.lifecycle import CHECKPOINTING, CLOSED, LIVE, REPLAYING, VALIDATING
from becalm.runtime.workspace.workspace import Workspace
from becalm.store.group_commit.batch import LOST, Write
from becalm.store.runs import inbox
from becalm.store.runs.checkpoints import Checkpoint
from becalm.store.runs.claims import Release

POLL_S, PATIENCE_S = 0.05, 2.0
"""An early validation that gets nowhere is given up before a resume would refuse it: it may only be short of a lock."""


def load(agent: Agent[..., Any], stored: Checkpoint) -> Execution:
    """Verify a checkpoint, and make an execution of it. Raises BrokenChain."""
    ex = Execution(agent, stored)
    for _, decision in stored.decisions:
        journal.note(ex, decision)
    Replay(ex), Unclaimed(ex)  # They start from the journal as it now stands.
    nondeterminism.Drawn(ex)  # Made on first use, each of the agent's threads could get its own, and the same ids.
    return ex


async def host(ex: Execution, give_way: Callable[[], Awaitable[None]]) -> Release | None:
    """Work the claimed run. Returns how it was left, or None if the claim was lost.

    `give_way` is awaited once a hold has parked it, before its tasks are cancelled.
    """
    parked = False
    with hooked():
        try:
            hear_rules(ex)
            if ex.stop is None:
                OwnTasks.of(ex).start(_validate(ex))
                await Parking.of(ex).until_ready()
            ex.move(CHECKPOINTING)  # Before the cancel, so that a `finally` block in the agent cannot start a call.
            if ex.lost:
                return None
            ex.cut_off += [call.inner for call in ex.open if call.inner is not None and are_working(call.inner)]
            write = checkpoint.last_write(ex)
            if write.release is not None and ex.has_leftover_threads:
                write.release = replace(write.release, in_flight=True)
            if await journal.submit(ex, write) is LOST or write.release is None:
                return None
            parked = write.release.status not in FINAL and not write.release.in_flight
            if parked and ex.holds:
                await give_way()
            return write.release
        finally:
            await close(ex, parked=parked)


@asynccontextmanager
async def rehearse(ex: Execution, rehearsal: Rehearsal) -> AsyncIterator[str | None]:
    """Replay without going live, and give why the checkpoint would be refused. The agent stays suspended meanwhile."""
    ex.rehearsal = rehearsal
    with hooked():
        _start_agent(ex)
        replay = asyncio.Task(_replay(ex), context=outside())
        try:
            while ex.refusal is None and not replay.done():
                await asyncio.wait([replay], timeout=POLL_S)
            replay.cancel()
            yield ex.refusal or replay.result()
        finally:
            replay.cancel()
            await close(ex)


async def validate_early(ex: Execution) -> str | None:
    """Replay a run that is not claimed, and return why it would be refused, if that is known.

    If it then `waits_to_go_live`, `take_up` can make it the claimed run's execution. Otherwise `close` it.
    """
    ex.early = True
    if ex.history.files.ever:  # Its files are part of its checkpoint, and putting them in place takes a claim.
        ex.make_void()
        return None
    _start_agent(ex)
    replay = asyncio.Task(_replay(ex), context=outside())
    try:
        received, polls = ex.received, 0
        while not replay.done() and not ex.void and polls * POLL_S < PATIENCE_S:
            await asyncio.wait([replay], timeout=POLL_S)
            received, polls = ex.received, polls + 1 if received == ex.received else 0
    finally:
        is_done = not replay.cancel()
    if ex.void or not is_done or replay.exception() is not None:
        ex.make_void()
        return ex.refusal
    if (refusal := replay.result()) is None:
        Replay.of(ex).forget_steps()
    return refusal


def take_up(ex: Execution, claimed: Checkpoint) -> None:
    """Give an execution that was validated early the claim on its run."""
    ex.early, ex.parked_s = False, claimed.parked_s
    ex.run = ex.claim.run = claimed.run


def hooked(*more: Installer) -> AbstractContextManager[None]:
    """Apply the patches that runs need, for the length of a `with`. The last such block to end undoes them."""
    in_process = [outside_io.watch_process, nondeterminism.watch_random_bytes, unawaited.watch_coroutines, *more]
    if "psycopg" in sys.modules:
        in_process.append(outside_io.watch_psycopg)
    return hooks.installed(in_process, [outside_io.watch_loop, subprocesses.tag_loop_processes])


def hear_rules(ex: Execution) -> None:
    """Take up the rules as the store last gave them."""
    rules, held_by = ex.session.rules, ex.holds
    ex.holds = rules.holds.covering(ex.subject)
    ex.budgets = [budget for budget in rules.budgets if budget.scope.covers(ex.subject)]
    if ex.holds != held_by or any(wait.policy.woken_by == "rules" for wait in ex.waiting.values()):
        ex.look_again()


def hear_wakeup(ex: Execution, wakeups: int, cancel: str | None) -> None:
    """Take up the news that the store has something for this run."""
    if wakeups > ex.wakeups:
        ex.wakeups, ex.cancel = wakeups, cancel
        Cancellation.of(ex).begin()
        if Stops in ex.parts:
            Stops.of(ex).look()
        ex.look_again()


async def _validate(ex: Execution) -> None:
    if ex.root is None:  # Otherwise it was validated early.
        _start_agent(ex)
        if (refusal := await _replay(ex)) is not None:
            return ex.refuse(refusal)
    if ex.void or ex.over:
        return None
    Replay.of(ex).note_changes()
    taken = [n for n, _ in ex.decisions]
    ex.move(VALIDATING)
    with suppress(Abandoned):
        await journal.commit(ex, Write.doing(ex.claim, lambda tx: inbox.mark(tx, taken, taken=True), validated=True))
        ex.move(LIVE)
        while ex.early_writes:
            journal.send(ex, ex.early_writes.pop(0))
        if ex.emitted or Output in ex.parts:
            Output.of(ex).go_live()
        Timers.of(ex).go_live(ex.history.park, ex.parked_s)
        Cancellation.of(ex).begin()
        if Stops in ex.parts:
            Stops.of(ex).look()
        ex.validated.set_result(None)
    if ex.lifecycle is VALIDATING:
        ex.move(REPLAYING)
    return ex.changed()


async def _replay(ex: Execution) -> str | None:
    """Return why the checkpoint is refused, if it is."""
    refusal = await Replay.of(ex).run(partial(dispatch.run_anew, ex))
    if refusal is None and not ex.rewinding:
        refusal = await patches.refusal(ex)
    if refusal is None and ex.history.files.ever:
        with suppress(Abandoned):
            refusal = await Workspace.of(ex).validate()
    return refusal


def _start_agent(ex: Execution) -> None:
    if ex.history.files.ever:
        Workspace(ex)
    context = outside()
    context.run(current.set, ex.top)
    ex.root = asyncio.Task(_run_agent(ex), name=f"becalm run {ex.run.id}", context=context)


async def _run_agent(ex: Execution) -> None:
    try:
        args, kwargs = decode_input(ex.agent, ex.paths.local(ex.history.start) if ex.paths else ex.history.start)
    except (Refused, BadInput) as error:
        if isinstance(error, BadInput) and not ex.history.records:
            return ex.end(Ending(error=error))
        return ex.refuse(f"Run {ex.run.id} was not resumed: the code no longer takes its input. {error}")
    except EXITS as error:
        return ex.end(Ending(error=error))
    try:
        code = partial(ex.agent.fn, *args, **kwargs)
        result = await (code() if inspect.iscoroutinefunction(code) else branches.in_thread(ex.top, code))
        if inspect.iscoroutine(result) and not inspect.iscoroutinefunction(code):
            result = await result  # A plain `def` wrapper around an async function returns its coroutine.
        if (forgotten := unawaited.forgotten(ex.top)) is not None:
            return abandon.fail(ex, forgotten)
        return ex.end(Ending(result=encode_result(ex.agent, result)))
    except GeneratorExit:
        raise
    except BaseException as error:
        return ex.end(Ending(error=error))


async def close(ex: Execution, *, parked: bool = False) -> None:
    """Cancel what is left of the agent."""
    ex.move(CLOSED)
    try:
        await Teardown.of(ex).run()
    finally:
        if Workspace in ex.parts:
            Workspace.of(ex).close(parked=parked)
