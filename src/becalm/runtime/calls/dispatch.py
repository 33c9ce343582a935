"""What happens when code makes a call: it gets its recorded outcome, or runs and has its outcome recorded."""

import asyncio
import threading
from collections.abc import Iterable
from contextvars import ContextVar, copy_context
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any, NoReturn

from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.journal.entries import Outcome
from becalm.journal.record import Record
from becalm.model.errors import Refused, UsageError
from becalm.runtime import journal
from becalm.runtime.calls import abandon, context_changes, effects, next_step, steps
from becalm.runtime.calls.output import Output
from becalm.runtime.calls.reruns import rerunning
from becalm.runtime.calls.streams import Streams
from becalm.runtime.calls.unclaimed import Unclaimed
from becalm.runtime.gate import budgets
from becalm.runtime.gate.checks import gate
from becalm.runtime.gate.files import FileTurns, changed_files
from becalm.runtime.replay import nondeterminism
from becalm.runtime.replay.edited_requests import MISPLACED
from becalm.runtime.replay.identity import identify
from becalm.runtime.replay.validation import Replay
from becalm.runtime.scheduler import order, portals, tasks
from becalm.runtime.scheduler.exits import EXITS
from becalm.runtime.scheduler.teardown import Teardown
from becalm.runtime.state.arguments import Arguments
from becalm.runtime.state.execution import Abandoned, Call, Ending, Execution, Frame, Unstarted, current, frame_for
from becalm.runtime.state.raised_errors import RaisedErrors
from becalm.runtime.state.specs import CallSpec
from becalm.store.group_commit.batch import LOST, Write

YIELD_EVERY = 2000
"""A long replay lets the worker's other runs have a turn this often."""

edit_listener: ContextVar[tuple[Frame | None, dict[str, object]]] = ContextVar("becalm_edit", default=(None, {}))
"""Code that has to know what reviewers changed in its calls sets its frame here, and a dict to be filled."""


async def make_call(
    spec: CallSpec, args: tuple[object, ...], kwargs: dict[str, object], made: Unstarted | None = None
) -> Any:
    """Return the call's recorded outcome, or run it once every check lets it go."""
    if made is not None:
        made.frame.unstarted.pop(made, None)
    frame = current.get() or frame_for(spec.name)
    ex = frame.ex
    if threading.get_ident() != ex.thread:  # In an event loop of the thread's own, such as `asyncio.run`'s.
        return portals.block(spec.name, partial(make_call, spec, args, kwargs))
    if frame.forgotten is not None and not frame.in_effect and not frame.closed:
        abandon.fail(ex, frame.forgotten)
    if frame.closed or not ex.takes_calls:
        await Teardown.of(ex).turn_away(frame, spec.name)
    if (task := asyncio.current_task(ex.loop)) is not ex.root:
        tasks.adopt(frame, task)  # One that was started eagerly has not been near the loop yet.
    if ex.substitute is not None:
        spec = ex.substitute(spec)
    if not ex.live and (replayed := next_step.take(frame, spec, args, kwargs)) is not None:
        if ex.received % YIELD_EVERY == 0:
            await asyncio.sleep(0)
        if type(tree := replayed["result"]) is not dict and type(tree) is not list:
            return tree
        return await _decoded(Call(frame, spec, Arguments(spec, args, kwargs, None), replayed["call"], 0), tree)
    if frame.call is not None:
        _begin_inner_call(frame, frame.call, spec)
    arguments = Arguments(spec, args, kwargs, ex.paths)
    if (reruns := rerunning.get()) is not None and reruns.frame is frame:
        key = sha256(f"{spec.name} ".encode() + arguments.canonical).digest()
        call, outcome = await reruns.once(key, partial(_call_and_outcome, frame, arguments))
    else:
        call, outcome = await _call_and_outcome(frame, arguments)
    if ex.paths is not None:
        outcome = ex.paths.local(ex.history.parts.unpack(outcome))
    if "changes" in outcome and (context := context_changes.around(frame)) is not None:
        await _change_again(call, outcome["changes"], context)
    tree = _receive(call, outcome)
    return await _decoded(call, tree) if type(tree) is dict or type(tree) is list else tree


async def _call_and_outcome(frame: Frame, arguments: Arguments) -> tuple[Call, Outcome]:
    replay = Replay.of(frame.ex)
    try:
        call, record = identify(replay, frame, arguments)
    except Refused as error:
        await _refuse(frame, MISPLACED, error)
    if frame.call is not None:
        call.earlier = Unclaimed.of(frame.ex).running_as(call.id)
        call.needs_a_task = changed_files(frame.ex, record) or call.earlier is not None
    if record is None or record.outcome is None or call.needs_a_task or not replay.hand_over_now(frame, record):
        outcome = await _wait_for_outcome(replay, call, record)
    else:
        outcome = record.outcome
        if record.number % YIELD_EVERY == 0:
            await asyncio.sleep(0)
    if frame.call is not None and frame.call.spend.estimate:
        await _return_to_step(replay, frame.call, call)
    return call, outcome


async def _wait_for_outcome(replay: Replay, call: Call, record: Record | None) -> Outcome:
    ex, frame = call.ex, call.frame
    call.future = asyncio.Future(loop=ex.loop)
    call.asker = ex.root if frame.call is None and not frame.tasks else asyncio.current_task(ex.loop)
    frame.calls[call] = None
    is_new = record is None or record.outcome is None
    if record is None or record.outcome is None or call.needs_a_task:
        _start(call)
    elif frame.call is None and not replay.finished:
        replay.waiting[record], call.context = call, copy_context()
    else:
        order.replay(call, record.outcome, record.position)
    try:
        outcome = await call.future
        if replay.rereading and is_new:
            replay.rereading.pop(frame, None)
        return outcome
    except asyncio.CancelledError:
        frame.errors_met += 1
        abandon.by_agent(call)
        raise
    finally:
        frame.calls.pop(call, None)


def run_anew(ex: Execution, calls: Iterable[Call]) -> None:
    """Start the calls whose recorded outcomes a rewind has set aside."""
    Unclaimed.of(ex).rescan()
    for call in calls:
        call.context.run(_start, call)


def _start(call: Call) -> None:
    """Give the call a task of its own, so that nothing the agent does can cut it off halfway."""
    context = copy_context()
    context.run(current.set, None)
    call.task = asyncio.Task(_perform(call), loop=call.ex.loop, context=context)
    call.ex.open[call] = None


async def _perform(call: Call) -> None:
    ex, spec, being_written = call.ex, call.spec, False
    try:
        if not ex.live:
            await asyncio.shield(ex.validated)
        if Streams in ex.parts:
            await Streams.of(ex).until_recorded(call)
        if call.earlier is not None:
            await abandon.supersede(call.earlier)
        record = call.record
        if record is None and call.frame.call is None and not spec.keep and (suspect := nondeterminism.suspect(call)):  # noqa: SIM102
            if (mistake := await nondeterminism.confirm(call, *suspect)) is not None:
                abandon.fail(ex, mistake)
        if record is not None and record.outcome is not None:
            if changed_files(ex, record):
                await FileTurns.of(ex).change_again(gate, call)
            return order.replay(call, record.outcome, record.position)
        if spec.builtin is not None:
            outcome, write = await spec.builtin(call), None
        elif spec.kind == "effect" or (record is not None and record.may_have_happened):
            outcome, write = await effects.perform(call)
        else:
            outcome, write = await steps.perform(call)
        if outcome is not None:
            if ex.paths is not None:
                await FileTurns.of(ex).add_changes(gate, call, outcome)
            _record(call, outcome, write or Write(ex.claim))
            being_written = True
    except Abandoned:
        abandon.unanswered(call)
    except Refused as error:
        ex.refuse(f"Run {ex.run.id} cannot go on: {error}")
        abandon.unanswered(call)
    except EXITS as error:  # From a rule or a validator. The call stays as it stood.
        ex.end(Ending(error=error))
        abandon.unanswered(call)
    except Exception as error:
        ex.crash(error)
    finally:
        call.task = None
        if not being_written:
            _close(call)


def _record(call: Call, outcome: Outcome, write: Write) -> None:
    """Send an outcome to the store. The agent gets it only once it is durable."""
    if call.ex.over:
        raise Abandoned
    if call.changes is not None:
        outcome["changes"] = call.changes
    order.reserve(call)
    journal.add(call.ex, outcome)
    write.calls, write.then = 1, partial(_committed, call, outcome)
    journal.send(call.ex, write)


def _committed(call: Call, outcome: Outcome, result: object) -> None:
    if result is LOST:
        call.ex.lose()
        journal.leave_evidence(call, outcome)
        abandon.unanswered(call)
    else:
        order.release(call, outcome)
    _close(call)


def _close(call: Call) -> None:
    """Forget a call whose outcome is durable, or that will have none."""
    ex, call.started_at = call.ex, None
    del ex.open[call]
    if Output in ex.parts:
        Output.of(ex).call_closed(call)
    if FileTurns in ex.parts:
        FileTurns.of(ex).call_closed(call)
    if call.superseded is not None and not call.superseded.done():
        call.superseded.set_result(None)
    if call.abandoned:
        Unclaimed.of(ex).ended(call)
    elif call.spec.kind == "step" and call.inner and not call.inner.counts and call.outcome is not None:
        call.inner = None  # Or the two would wait, in a cycle, for the garbage collector.
        # Nothing can ask for it again, and a run may make millions. But a reviewer's edit is yet to be read.
        if not call.frame.id and call.spec.review is None:
            ex.history.records.pop(call.id, None)
    ex.changed()


def _receive(call: Call, outcome: Outcome) -> Tree:
    """Return the recorded result, or raise the recorded error."""
    ex, unclaimed = call.ex, Unclaimed.of(call.ex)
    if ex.ending is not None and ex.ending.next_input is not None and call.frame.call is None:
        unclaimed.abandoned(call)  # The next cycle's input is fixed, so a message in this outcome is still unread.
    elif unclaimed.effects:
        unclaimed.received(call)
    if call.frame.call is None:
        ex.received += 1
    if "clock" in outcome:
        ex.clock.reach(outcome)
    if call.spec.review is not None and call.record is not None and call.record.decision is not None:
        frame, edit = edit_listener.get()
        if frame is call.frame:
            edit.update(call.record.decision.get("edit", {}))
    if "error" in outcome or "fault" in outcome:
        fault = outcome.get("fault")
        error = UsageError(fault) if fault else codec.decode_error(outcome["error"], call.arguments.result_context())
        RaisedErrors.of(ex).note(error, call.id, outcome)
        call.frame.errors_met += 1
        raise error
    return outcome["result"]


def _begin_inner_call(frame: Frame, outer: Call, spec: CallSpec) -> None:
    if frame.in_effect and spec.kind in ("handover", "wait"):
        raise UsageError(
            f"{spec.name} cannot be used inside an effect, where a run cannot park. Move it to the agent or a step."
        )
    if outer.spec.kind == "step" and not frame.counts and (outer.record is None or outer.record.began is None):
        journal.note(frame.ex, outer.entry("began"))
    if spec.builtin is None or spec.kind != "step":  # `now` and `uuid` need no room, and wait only for a hold.
        gate.release_step(frame)


async def _return_to_step(replay: Replay, step: Call, inner: Call) -> None:
    """Wait until there is room for the rest of what the step declared that it would cost."""
    frame = inner.frame
    if step.spend.reservation is not None or frame.calls or frame.in_effect or not budgets.left_of_estimate(step):
        return
    spec = replace(step.spec, builtin=partial(budgets.reserve_again, gate))
    try:
        await _wait_for_outcome(replay, Call(frame, spec, step.arguments, f"{inner.id}-room", 0), None)
    except asyncio.CancelledError:
        Unclaimed.of(frame.ex).abandoned(inner)  # Its outcome was never received.
        raise


async def _change_again(call: Call, changes: Tree, context: context_changes.Tracked) -> None:
    try:
        context.apply(await _decoded(call, changes), made_here=call.changes is not None)
    except Refused as error:
        await _refuse(call.frame, f"what {call.spec.name} changed cannot be changed again", error)


async def _decoded(call: Call, tree: Tree) -> Any:
    try:
        return codec.decode(call.ex.history.parts.unpack(tree), call.arguments.result_context())
    except Refused as error:
        await _refuse(call.frame, f"the recorded result of {call.spec.name} cannot be loaded", error)


async def _refuse(frame: Frame, because: str, error: Refused) -> NoReturn:
    ex = frame.ex
    ex.refuse(f"Run {ex.run.id} was not resumed: {because}. {error}")
    if not frame.in_effect:
        for outer in frame.enclosing():
            abandon.interrupt(outer)
        await ex.loop.create_future()
    raise error
