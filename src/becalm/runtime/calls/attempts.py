"""One attempt of a call's body."""

import asyncio
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any

from becalm.journal import codec
from becalm.journal.codec import Context, Tree
from becalm.journal.entries import Entry
from becalm.journal.masking import Mask, mask_for
from becalm.model.duration import human
from becalm.model.errors import Refused, Unstorable, UsageError
from becalm.runtime.calls import abandon, context_changes, spans, unawaited
from becalm.runtime.calls.ignored import Watch
from becalm.runtime.replay.edited_requests import MISPLACED
from becalm.runtime.scheduler import subprocesses
from becalm.runtime.scheduler.hooks import in_own_thread
from becalm.runtime.state.arguments import invoke
from becalm.runtime.state.execution import Call, Frame, current

THREAD_POLL_S = 0.01
MAX_TRACE = 4000


class Attempt:
    value: object = None
    error: BaseException | None = None
    timed_out = False
    """The error is that of the call's own timeout."""
    interrupted = False
    """becalm cancelled it, so whatever it returned or raised does not count."""
    fault: str | None = None


async def attempt(call: Call, trees: Mapping[str, Tree]) -> Attempt:
    """Run the body on its own copy of these arguments."""
    spec = call.spec
    values = call.arguments.values(trees)
    # The integrations' own calls ignore what they need to make a request.
    watched = call.arguments.ignored and not str(getattr(spec.fn, "__module__", "")).startswith("becalm.")
    watch = Watch(call.arguments.ignored, values) if watched else None
    if (objects := context_changes.around(call.frame)) is not None and call.snapshot is None:
        call.snapshot = objects.snapshot()
    try:
        running = run(call, partial(invoke, spec, values), spec.is_async)
        result = await (spans.traced(call, running) if spans.API in sys.modules else running)
    finally:
        if watch is not None:
            watch.close()
    if result.error is None and not result.interrupted:
        _check_arguments(
            call, result, call.arguments.changed(values, trees) if call.arguments.contexts else None, watch
        )
    if objects is not None:
        _note_changes(call, result, objects)
    if call.inner is not None and (call.inner.forgotten or call.inner.unstarted) and not result.interrupted:
        _check_awaits(call, call.inner, result)
    if call.inner is not None and call.inner.asked and not result.interrupted:
        _check_loans(call, call.inner, result)
    return result


def _check_loans(call: Call, frame: Frame, result: Attempt) -> None:
    try:
        call.ex.replay.twins.check_step(frame)
    except Refused as error:
        result.interrupted = True  # With no outcome, it runs again once the code is put right.
        call.ex.refuse(f"Run {call.ex.run.id} was not resumed: {MISPLACED}. {error}")


def _note_changes(call: Call, result: Attempt, objects: context_changes.Carried) -> None:
    where = f"what {call.spec.name} changed in its context"
    try:
        changes = objects.changes_since(call.snapshot)
        call.changes = codec.encode(changes, where, _recording(call)) if changes else None
        codec.check_size(len(codec.dumps(call.changes)), where)
    except Unstorable as error:
        call.changes = None
        result.fault = f"{error} A replay could not repeat that change. Keep an id there, or return the value."


def _check_arguments(call: Call, result: Attempt, changed: str | None, watch: Watch | None) -> None:
    name = call.spec.name
    if watch is not None and (session := watch.uncommitted()):
        # An error, because it is not known to have happened: that depends on a commit which may never come.
        result.error = UsageError(
            f"{name} left uncommitted writes in its argument {session}. A park would roll them back, "
            "and a replay would not make them again. Commit inside the call."
        )
    elif watch is not None and (session := watch.committed_for_others()):
        result.fault = (
            f"{name} wrote or dropped rows that were added to its argument {session} outside it, "
            "and a replay would add them again. Add and commit them inside one call."
        )
    elif changed := changed or (watch.changed() if watch is not None else None):
        result.fault = (
            f"{name} changed its argument {changed}, and a replay could not repeat that. Return the new value instead."
        )


def _check_awaits(call: Call, frame: Frame, result: Attempt) -> None:
    if (error := unawaited.forgotten(frame) if result.error is None else frame.forgotten) is None:
        return
    if frame.in_effect:  # Whatever else it did has happened, and must be recorded.
        result.fault = str(error)
        call.ex.errors.note(error, call.id, {})
    else:
        result.interrupted = True  # With no outcome, it runs again once it is mended.
    call.ex.fail(error)


async def run(call: Call, body: Callable[[], Any], is_async: bool) -> Attempt:
    ex, spec = call.ex, call.spec
    if call.id in ex.history.records:
        ex.unclaimed.entering(call)
    frame = call.inner = Frame(ex, call)
    token = current.set(frame)
    call.in_body, call.interrupted = True, False
    result = Attempt()
    try:
        # A thread cannot be stopped, and an effect is in flight until it returns: a timeout would gain nothing.
        if spec.timeout_s is None or (frame.in_effect and not is_async):
            result.value = await (body() if is_async else _threaded(frame, spec.name, body))
        else:
            async with asyncio.timeout(spec.timeout_s) as call.deadline:
                result.value = await (body() if is_async else _threaded(frame, spec.name, body))
    except GeneratorExit:
        raise
    except BaseException as error:
        if ex.closed:
            subprocesses.kill_all(frame)
            raise asyncio.CancelledError from None
        result.timed_out = isinstance(error, TimeoutError) and call.deadline is not None and call.deadline.expired()
        result.error = _too_slow(call) if result.timed_out else _plain(call, error)
    finally:
        call.in_body, call.deadline = False, None
    current.reset(token)
    if ex.closed:
        raise asyncio.CancelledError
    if call.interrupted and call.task is not None:
        call.task.uncancel()
        result.interrupted = True
    while (result.timed_out or result.interrupted) and subprocesses.kill_all(frame):
        await asyncio.sleep(THREAD_POLL_S)
    if frame.counts or result.error is not None or result.interrupted:
        await _clean_up(call, frame, cut_off=result.error is not None or result.interrupted)
    frame.closed = True
    return result


async def _threaded(frame: Frame, name: str, body: Callable[[], Any]) -> Any:
    value = await in_own_thread(frame, name, partial(copy_context().run, body))
    # A plain `def` wrapper around an async function returns its coroutine.
    return await value if inspect.iscoroutine(value) else value


def _too_slow(call: Call) -> TimeoutError:
    return TimeoutError(f"{call.spec.name} did not finish within {human(call.spec.timeout_s or 0)}.")


def _plain(call: Call, error: BaseException) -> BaseException:
    """An error that is safe to raise in the agent."""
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
        call.ex.strays.append(frame)


def encode_result(call: Call, value: object) -> Tree:
    """Raises Unstorable."""
    if value is None or type(value) is bool or (type(value) is int and abs(value) < 2**53):
        return value
    where = f"the result of {call.spec.name}"
    tree = value if type(value) is str else codec.encode(value, where, _recording(call))
    if type(tree) is not str or len(tree) > codec.MAX_BYTES // 8:
        codec.check_size(len(codec.dumps(tree)), where)
    return tree


def error_fields(call: Call, error: BaseException) -> Entry:
    fields: Entry = {"error": codec.encode_error(error, _recording(call)), "trace": mask_of(call)(trace_of(error))}
    if causes := call.ex.errors.causes(error):
        fields["causes"] = causes
    return fields


def mask_of(call: Call) -> Mask:
    """Masks the secrets and ignored arguments of this call, and of those that it is inside."""
    return mask_for(
        lambda: (
            value
            for each in (call, *call.frame.enclosing())
            if each.spec.builtin is None
            for value in each.arguments.unrecorded()
        )
    )


def _recording(call: Call) -> Context:
    context = call.arguments.result_context()
    context.mask = mask_of(call)
    return context


def trace_of(error: BaseException) -> str:
    """Where the error came from, without becalm's own frames."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/becalm/runtime/" not in frame.filename]
    return "".join(traceback.format_list(frames))[-MAX_TRACE:]
