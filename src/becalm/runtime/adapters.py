"""All that an integration may use of the runtime."""

from becalm.runtime import journal
from becalm.runtime.api.current_run import MAX_SPEND_USD, MAX_TOKENS, idempotency_key, spend
from becalm.runtime.api.decorators import CallOptions, Recorded, effect, effect_spec, recorded, spec_of, step
from becalm.runtime.api.emitting import emit_text
from becalm.runtime.api.locks import holder, locked
from becalm.runtime.api.waits import ask, now, sleep
from becalm.runtime.calls.abandon import fail
from becalm.runtime.calls.attempts import encode_result, threaded
from becalm.runtime.calls.builtins import builtin, returning
from becalm.runtime.calls.context_changes import tracking
from becalm.runtime.calls.dispatch import edit_listener, make_call
from becalm.runtime.calls.reruns import Reruns
from becalm.runtime.calls.streams import Preview
from becalm.runtime.gate import budgets
from becalm.runtime.gate.checks import gate
from becalm.runtime.gate.refusals import slow_down_for
from becalm.runtime.policies import Retry, Review
from becalm.runtime.processes import supervised
from becalm.runtime.replay.identity import was_recorded
from becalm.runtime.replay.patches import patched
from becalm.runtime.replay.validation import Replay
from becalm.runtime.scheduler import portals
from becalm.runtime.scheduler.tasks import OwnTasks, until_idle
from becalm.runtime.stacks import is_library
from becalm.runtime.state.attempts import Attempt
from becalm.runtime.state.execution import (
    Abandoned,
    Call,
    Execution,
    Frame,
    Part,
    current,
    enclosing_call,
    frame_for,
    outside,
)
from becalm.runtime.state.raised_errors import RaisedErrors
from becalm.runtime.state.specs import CallSpec, is_async
from becalm.runtime.workspace.workspace import Workspace
from becalm.store.group_commit.batch import Write


def has_dollar_cap(call: Call) -> bool:
    return any(budget.cap.usd is not None for budget in budgets.budgets_for(call))


def blame(error: BaseException) -> None:
    """Count a recorded error that reached the agent as data as the cause of whatever it raises next."""
    RaisedErrors.of(frame_for("A stream").ex).note_as_data(error)


def rereading(frame: Frame) -> dict[Frame, set[object]]:
    """Return, by frame, the recorded streams that code may still be reading. Such code counts as replaying."""
    return Replay.of(frame.ex).rereading


async def pass_gate_again(call: Call) -> None:
    """End a step's attempt as failed and wait to begin another, for a library that retries inside the step."""
    call.started_at = None
    gate.release(call, "failed")
    try:
        await journal.commit(call.ex, Write(call.ex.claim))  # A step learns of new holds from the commit before it.
        while not await gate.admit(Attempt(call, call.arguments.trees)):
            pass
    except Abandoned:
        # A library would catch an error and send the request after all. The runtime cancels this wait.
        await call.ex.loop.create_future()
