"""What happens when code makes a call."""

import asyncio
from contextvars import ContextVar, copy_context
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any, NoReturn

from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.journal.entries import Entry
from becalm.journal.record import Record
from becalm.model.errors import Refused, UsageError
from becalm.runtime.calls import abandon, context_changes, effects, steps, streams
from becalm.runtime.calls.reruns import passing
from becalm.runtime.checkpoint import Ending
from becalm.runtime.gate import budgets, gate
from becalm.runtime.replay.edited_requests import MISPLACED, digest_of
from becalm.runtime.scheduler import tasks
from becalm.runtime.scheduler.exits import EXITS
from becalm.runtime.scheduler.order import order_of
from becalm.runtime.state.arguments import Arguments
from becalm.runtime.state.execution import Abandoned, Call, Frame, current, frame_for
from becalm.runtime.state.specs import CallSpec

YIELD_EVERY = 2000
"""A long replay lets the worker's other runs have a turn this often."""

edit_listener: ContextVar[tuple[Frame | None, dict[str, object]]] = ContextVar("becalm_edit", default=(None, {}))
"""Code that has to know what reviewers changed in its calls sets its frame here, and a dict to be filled."""


async def make_call(spec: CallSpec, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    """Return the call's recorded outcome, or run it once every check lets it go."""
    frame = frame_for(spec.name)
    ex = frame.ex
    if frame.forgotten is not None and not frame.in_effect and not frame.closed:
        ex.fail(frame.forgotten)
    if ex.shut or frame.closed:
        await ex.turn_away(frame, spec.name)
    if (task := asyncio.current_task()) is not ex.root and task is not None and task.get_loop() is ex.loop:
        tasks.adopt(frame, task)  # One that was started eagerly has not been near the loop yet.
    if ex.substitute is not None:
        spec = ex.substitute(spec)
    if frame.call is not None:
        _enter(frame, spec)
    arguments = Arguments(spec, args, kwargs)
    if (passes := passing.get()) is not None and passes.frame is frame:
        key = sha256(f"{spec.name} ".encode() + arguments.canonical).digest()
        call, outcome = await passes.once(key, partial(_made, frame, spec, arguments))
    else:
        call, outcome = await _made(frame, spec, arguments)
    if "changes" in outcome and (objects := context_changes.around(frame)) is not None:
        await _change_again(call, outcome["changes"], objects)
    tree = _receive(call, outcome)
    return await _decoded(call, tree) if type(tree) is dict or type(tree) is list else tree


async def _made(frame: Frame, spec: CallSpec, arguments: Arguments) -> tuple[Call, Entry]:
    ex = frame.ex
    try:
        call, record = _identify(frame, spec, arguments)
    except Refused as error:
        await _refuse(frame, MISPLACED, error)
    if frame.call is not None:
        call.earlier = ex.unclaimed.running_as(call.id)
    if record is None or record.outcome is None or call.earlier or not ex.replay.hand_over_now(frame, record):
        outcome = await _outcome(call, record)
    else:
        outcome = record.outcome
        if record.number % YIELD_EVERY == 0:
            await asyncio.sleep(0)
    if frame.call is not None and frame.call.estimate:
        await _return_to_step(frame, frame.call, call)
    return call, outcome


async def _return_to_step(frame: Frame, step: Call, inner: Call) -> None:
    """A step that declared a cost goes on only with room for the rest of it."""
    if step.reservation is not None or frame.calls or frame.in_effect or not budgets.left_of_estimate(step):
        return
    spec = replace(step.spec, builtin=gate.readmit)
    try:
        await _outcome(Call(frame, spec, step.arguments, f"{inner.id}-room", 0), None)
    except asyncio.CancelledError:
        frame.ex.unclaimed.abandoned(inner)  # Its outcome was never received.
        raise


def _enter(frame: Frame, spec: CallSpec) -> None:
    outer = frame.call
    if outer is None:
        return
    if asyncio.get_running_loop() is not frame.ex.loop:
        raise UsageError(
            f"{spec.name} was called from another event loop. Make {outer.spec.name} an async def and await it there."
        )
    if frame.in_effect and spec.kind in ("handover", "wait"):
        raise UsageError(
            f"{spec.name} cannot be used inside an effect, where a run cannot park. Move it to the agent or a step."
        )
    if outer.spec.kind == "step" and not frame.counts and (outer.record is None or outer.record.began is None):
        frame.ex.log.note(outer.entry("began"))
    if spec.builtin is None or spec.kind != "step":  # `now` and `uuid` need no room, and wait only for a hold.
        budgets.release_around(frame)


def _identify(frame: Frame, spec: CallSpec, arguments: Arguments) -> tuple[Call, Record | None]:
    digest = digest_of(frame, arguments)
    nth = frame.nths.get(spec.name, 0)
    frame.nths[spec.name] = nth + 1
    while True:
        count = frame.counts.get(digest, 0)
        frame.counts[digest] = count + 1
        id = f"{digest}-{count}"
        if id not in frame.asked:  # Otherwise a call with changed arguments stands in its place.
            break
    replay = frame.ex.replay
    records = frame.ex.history.records
    record = replay.twins.match(frame, digest, count, arguments) if spec.loose else records.get(id)
    record = record or replay.stand_in(frame, arguments, nth)
    if record is None and frame.call is not None:
        replay.twins.check_step(frame, arguments)
    if record is None and spec.loose:
        while id in records or id in frame.asked:  # Those are its twins'.
            count += 1
            id = f"{digest}-{count}"
        frame.asked.add(id)
    if record is not None:
        id = record.id
        frame.asked.add(id)
        replay.unasked.pop(id, None)
    return Call(frame, spec, arguments, id, nth), record


async def _outcome(call: Call, record: Record | None) -> Entry:
    ex, frame = call.ex, call.frame
    call.future, call.asker = ex.loop.create_future(), asyncio.current_task(ex.loop)
    frame.calls[call] = None
    is_new = record is None or record.outcome is None
    if record is None or record.outcome is None or call.earlier:
        start(call)
    elif frame.call is None and not ex.replay.finished:
        ex.replay.waiting[record], call.context = call, copy_context()
    else:
        order_of(frame).replay(call, record.outcome, record.position)
    try:
        outcome = await call.future
        if ex.replay.rereading and is_new:
            ex.replay.rereading.pop(frame, None)
        return outcome
    except asyncio.CancelledError:
        frame.setbacks += 1
        abandon.by_agent(call)
        raise
    finally:
        frame.calls.pop(call, None)


def start(call: Call) -> None:
    """The call gets a task of its own, so that nothing the agent does can cut it off halfway."""
    context = copy_context()
    context.run(current.set, None)
    call.task = asyncio.Task(_perform(call), loop=call.ex.loop, context=context)
    call.ex.open[call] = None


async def _perform(call: Call) -> None:
    ex, spec = call.ex, call.spec
    try:
        if not ex.live:
            await asyncio.shield(ex.replay.validated)
        if ex.previews:
            await streams.recorded(call)
        if call.earlier is not None:
            await abandon.supersede(call.earlier)
        record = call.record
        if record is None and call.frame.call is None and not spec.keep and (suspect := ex.made_up.suspect(call)):
            await ex.made_up.check(call, *suspect)
        if record is not None and record.outcome is not None:
            order_of(call.frame).replay(call, record.outcome, record.position)
        elif spec.builtin is not None:
            await spec.builtin(call)
        elif spec.kind == "effect" or (record is not None and record.is_deed):
            await effects.perform(call)
        else:
            await steps.perform(call)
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
        if not call.recording:
            ex.close_call(call)


def _tell_of_edit(call: Call) -> None:
    frame, edit = edit_listener.get()
    if frame is call.frame and call.record is not None and call.record.decision is not None:
        edit.update(call.record.decision.get("edit", {}))


def _receive(call: Call, outcome: Entry) -> Tree:
    """The recorded result. Raises the recorded error."""
    ex = call.ex
    if ex.ending is not None and ex.ending.next_input is not None and call.frame.call is None:
        ex.unclaimed.abandoned(call)  # The next cycle's input is fixed, so a message in this outcome is still unread.
    elif ex.unclaimed.loose:
        ex.unclaimed.received(call)
    if call.frame.call is None:
        ex.made_up.received += 1
    if "clock" in outcome:
        ex.timers.clock.reach(outcome)
    if call.spec.review is not None:
        _tell_of_edit(call)
    if "error" in outcome or "fault" in outcome:
        fault = outcome.get("fault")
        error = UsageError(fault) if fault else codec.decode_error(outcome["error"], call.arguments.result_context())
        ex.errors.note(error, call.id, outcome)
        call.frame.setbacks += 1
        raise error
    return outcome["result"]


async def _change_again(call: Call, changes: Tree, objects: context_changes.Carried) -> None:
    try:
        objects.apply(await _decoded(call, changes), made_here=call.changes is not None)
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
