"""Running a call's function, and encoding what it gives."""

import asyncio
import inspect
import sys
import traceback
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from becalm.journal import codec, entries
from becalm.journal.codec import Context, Tree
from becalm.journal.record import Record
from becalm.model.duration import human
from becalm.model.errors import Refused, Unstorable, UsageError
from becalm.runtime.calls import abandon, context_changes, spans, unawaited
from becalm.runtime.calls.ignored import Watch
from becalm.runtime.calls.output import Output
from becalm.runtime.calls.unclaimed import Unclaimed
from becalm.runtime.gate.checks import gate
from becalm.runtime.gate.files import FileTurns
from becalm.runtime.replay.edited_requests import MISPLACED, EditedRequests
from becalm.runtime.scheduler import subprocesses
from becalm.runtime.scheduler.threads import in_own_thread
from becalm.runtime.state.arguments import invoke
from becalm.runtime.state.attempts import Attempt
from becalm.runtime.state.execution import Call, Frame, current
from becalm.runtime.state.raised_errors import RaisedErrors
from becalm.runtime.state.waits import Wait, WaitPolicy
from becalm.store.group_commit.batch import Write

THREAD_POLL_S = 0.01
MAX_TRACE = 4000
BACKOFF = WaitPolicy(
    name="backoff",
    stops="nothing",
    is_pause=False,
    stay_s=30.0,
    status="waiting",
    woken_by="time",
    rank=3,
    queued_if_stopped=True,
)

Outcome = tuple[entries.Outcome, Write | None]
"""A call's outcome, and the write that is to carry it if that has more to say."""


async def run(attempt: Attempt) -> None:
    """Run the call's function on its own copy of the arguments, and check that a replay could stand in for it."""
    call, trees = attempt.call, attempt.arguments
    spec, arguments = call.spec, call.arguments
    values = arguments.values(trees)
    if Output in call.ex.parts:
        Output.of(call.ex).attempt_begins(call)
    # The integrations' own calls ignore what they need to make a request.
    watched = arguments.ignored and not str(getattr(spec.fn, "__module__", "")).startswith("becalm.")
    watch = Watch(arguments.ignored, values) if watched else None
    if (context := context_changes.around(call.frame)) is not None and call.snapshot is None:
        call.snapshot = context.snapshot()
    try:
        running = run_function(attempt, partial(invoke, spec, values), spec.is_async)
        await (spans.traced(attempt, running) if spans.API in sys.modules else running)
    finally:
        if watch is not None:
            watch.close()
    if attempt.error is None and not attempt.interrupted and (arguments.contexts or watch is not None):
        _check_arguments(attempt, arguments.changed(values, trees) if arguments.contexts else None, watch)
    if context is not None:
        _note_changes(attempt, context)
    if (frame := call.inner) is not None and (frame.forgotten or frame.unstarted) and not attempt.interrupted:
        _check_awaits(attempt, frame)
    if frame is not None and frame.asked and not attempt.interrupted:
        _check_edited_requests(attempt, frame)


async def back_off(call: Call, retry_at: float) -> None:
    """Wait until a failed call may be tried again."""

    async def look() -> Wait | None:
        due = call.ex.session.now() >= retry_at
        return None if due else Wait(BACKOFF, f"{call.spec.name} failed and will be tried again.", retry_at)

    await gate.wait_for(call, look)


def first_arguments(call: Call, record: Record) -> dict[str, Tree]:
    """Return the arguments of an effect's first attempt."""
    intent = record.intent
    sent: dict[str, Tree] = call.ex.history.parts.unpack(intent.get("sent", record.args) if intent else record.args)
    call.arguments.with_defaults()  # So that a secret default is at hand.
    return sent


def _check_edited_requests(attempt: Attempt, frame: Frame) -> None:
    call = attempt.call
    try:
        EditedRequests.of(call.ex).check_step(frame)
    except Refused as error:
        attempt.interrupted = True  # With no outcome, it runs again once the code is put right.
        call.ex.refuse(f"Run {call.ex.run.id} was not resumed: {MISPLACED}. {error}")


def _note_changes(attempt: Attempt, context: context_changes.Tracked) -> None:
    call = attempt.call
    where = f"what {call.spec.name} changed in its context"
    try:
        changes = context.changes_since(call.snapshot)
        call.changes = codec.encode(changes, where, _recording(call)) if changes else None
        codec.check_size(len(codec.dumps(call.changes)), where)
    except Unstorable as error:
        call.changes = None
        attempt.fault = f"{error} A replay could not repeat that change. Keep an id there, or return the value."


def _check_arguments(attempt: Attempt, changed: str | None, watch: Watch | None) -> None:
    name = attempt.call.spec.name
    if watch is not None and (session := watch.uncommitted()):
        # An error, because it is not known to have happened: that depends on a commit which may never come.
        attempt.error = UsageError(
            f"{name} left uncommitted writes in its argument {session}. A park would roll them back, "
            "and a replay would not make them again. Commit inside the call."
        )
        if attempt.call.spec.conclusive:  # Its own transaction has committed, which an error would deny.
            attempt.fault, attempt.error = str(attempt.error), None
    elif watch is not None and (session := watch.committed_for_others()):
        attempt.fault = (
            f"{name} wrote or dropped rows that were added to its argument {session} outside it, "
            "and a replay would add them again. Add and commit them inside one call."
        )
    elif changed := changed or (watch.changed() if watch is not None else None):
        attempt.fault = (
            f"{name} changed its argument {changed}, and a replay could not repeat that. Return the new value instead."
        )


def _check_awaits(attempt: Attempt, frame: Frame) -> None:
    call = attempt.call
    if (error := unawaited.forgotten(frame) if attempt.error is None else frame.forgotten) is None:
        return
    if frame.in_effect:  # Whatever else it did has happened, and must be recorded.
        attempt.fault = str(error)
        RaisedErrors.of(call.ex).note(error, call.id, {})
    else:
        attempt.interrupted = True  # With no outcome, it runs again once it is mended.
    abandon.fail(call.ex, error)


async def run_function(attempt: Attempt, function: Callable[[], Any], is_async: bool) -> None:
    """Run `function` in a frame of its own, under the call's timeout, and put what comes of it in the attempt."""
    call = attempt.call
    ex, spec = call.ex, call.spec
    if call.id in ex.history.records:
        Unclaimed.of(ex).entering(call)
    frame = call.inner = Frame(ex, call)
    token = current.set(frame)
    call.running, call.interrupted = True, False
    try:
        # A thread cannot be stopped, and an effect is in flight until it returns: a timeout would gain nothing.
        if spec.timeout_s is None or (frame.in_effect and not is_async):
            attempt.value = await (function() if is_async else threaded(frame, spec.name, function))
        else:
            async with asyncio.timeout(spec.timeout_s) as call.deadline:
                attempt.value = await (function() if is_async else threaded(frame, spec.name, function))
    except GeneratorExit:
        raise
    except BaseException as error:
        if ex.closed:
            subprocesses.kill_all(frame)
            raise asyncio.CancelledError from None
        attempt.timed_out = isinstance(error, TimeoutError) and call.deadline is not None and call.deadline.expired()
        attempt.error = _too_slow(call) if attempt.timed_out else _plain(call, error)
    finally:
        call.running, call.deadline = False, None
    current.reset(token)
    if ex.closed:
        raise asyncio.CancelledError
    if call.interrupted and call.task is not None:
        call.task.uncancel()
        attempt.interrupted = True
    while (attempt.timed_out or attempt.interrupted) and subprocesses.kill_all(frame):
        await asyncio.sleep(THREAD_POLL_S)
    if frame.counts or attempt.error is not None or attempt.interrupted:
        await _clean_up(call, frame, cut_off=attempt.error is not None or attempt.interrupted)
    frame.closed = True
    if FileTurns in ex.parts:
        await FileTurns.of(ex).end_processes(call, frame)


async def threaded(frame: Frame, name: str, function: Callable[[], Any]) -> Any:
    """Run a plain function as the body of the call that has this frame."""
    value = await in_own_thread(frame, name, partial(copy_context().run, function))
    # A plain `def` wrapper around an async function returns its coroutine.
    return await value if inspect.iscoroutine(value) else value


def _too_slow(call: Call) -> TimeoutError:
    return TimeoutError(f"{call.spec.name} did not finish within {human(call.spec.timeout_s or 0)}.")


def _plain(call: Call, error: BaseException) -> BaseException:
    """Return an error that is safe to raise in the agent."""
    if isinstance(error, asyncio.CancelledError | SystemExit | KeyboardInterrupt):
        return RuntimeError(f"{call.spec.name} raised {error!r}.").with_traceback(error.__traceback__)
    return error


async def _clean_up(call: Call, frame: Frame, *, cut_off: bool) -> None:
    askers = [inner.asker for inner in frame.calls]
    abandon.close(frame)
    for task in list(frame.tasks):
        # Other tasks may be a shared client's, such as a connection pool's.
        if task in askers or call.interrupted:
            task.cancel()
    if not cut_off:
        return
    while frame.in_effect and frame.threads:
        await asyncio.sleep(THREAD_POLL_S)
    if frame.threads:
        call.ex.cut_off.append(frame)


def encode_result(call: Call, value: object) -> Tree:
    """Return the value as it is recorded. Raises Unstorable."""
    if value is None or type(value) is bool or (type(value) is int and -(2**53) < value < 2**53):
        return value
    where = f"the result of {call.spec.name}"
    tree = value if type(value) is str else codec.encode(value, where, _recording(call))
    if type(tree) is not str or len(tree) > codec.MAX_BYTES // 8:
        codec.check_size(len(codec.dumps(tree)), where)
    return tree


def error_fields(call: Call, error: BaseException) -> entries.Error:
    fields: entries.Error = {"error": codec.encode_error(error, _recording(call)), "trace": call.mask(trace_of(error))}
    if causes := RaisedErrors.of(call.ex).causes(error):
        fields["causes"] = causes
    return fields


def _recording(call: Call) -> Context:
    context = call.arguments.result_context()
    context.mask = call.mask
    return context


def trace_of(error: BaseException) -> str:
    """Return where the error came from, without becalm's own frames."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/becalm/runtime/" not in frame.filename]
    return "".join(traceback.format_list(frames))[-MAX_TRACE:]
