"""What happens to a call that the code stops waiting for."""

from becalm.runtime.calls.unclaimed import Unclaimed
from becalm.runtime.replay.validation import Replay
from becalm.runtime.scheduler.tasks import OwnTasks, until_idle
from becalm.runtime.scheduler.waiting import Waiting
from becalm.runtime.state.execution import Call, Ending, Execution, Frame
from becalm.runtime.state.lifecycle import ENDING, LIVE


def by_agent(call: Call) -> None:
    """Give up a call that the code has cancelled, or whose task it has."""
    ex = call.ex
    if ex.over or call.abandoned:
        return
    if not call.frame.in_effect and _waits_for_pause(call):
        # Without the pause this call would have gone, so what the agent does next must not count.
        ex.make_void()
        for outer in call.frame.enclosing():
            interrupt(outer)
    abandon(call)


def abandon(call: Call) -> None:
    """Cancel a step. An effect that began runs to its end, and is then unclaimed."""
    call.abandoned = True
    call.frame.calls.pop(call, None)
    call.future.cancel()
    if call.inner is not None and call.spec.kind == "step":
        # Losing its inner calls ends its function with an error that is none of its own doing.
        call.interrupted = call.interrupted or bool(call.inner.calls)
        close(call.inner)
    Unclaimed.of(call.ex).abandoned(call)
    Waiting.of(call.ex).wake(call)
    if call.running and call.spec.kind == "step":
        OwnTasks.of(call.ex).start(_cancel_step(call))


def fail(ex: Execution, error: Exception) -> None:
    """End the run for a mistake in its code, whatever that code catches.

    A run that got this far under code or a release that allowed it is refused instead, and so waits for a deploy.
    """
    ex.failed_with = error
    if ex.over:
        return
    if Replay.of(ex).replaying or ex.history.parked_in_format_1:
        ex.refuse(f"Run {ex.run.id} was not resumed: {error}")
    else:
        ex.end(Ending(error=error, at_once=True))
        wind_down(ex)


def wind_down(ex: Execution) -> None:
    """Once the agent has ended, see through the effects that it left behind, and drop its other calls."""
    if ex.ending is not None and not ex.void:
        if ex.lifecycle is LIVE:
            ex.move(ENDING)
        for call in list(ex.top.calls):
            if call.spec.kind != "effect" or ex.ending.error is not None:
                abandon(call)


def unanswered(call: Call) -> None:
    """Cancel the wait for a call that will have no outcome, if that is inside an effect, which cannot park."""
    if call.frame.in_effect:
        call.future.cancel()


async def supersede(call: Call) -> None:
    """Wait until an abandoned call is not in flight. The call that waits does whatever is then left to do."""
    if call in call.ex.open:
        call.superseded = call.ex.loop.create_future()
        Waiting.of(call.ex).wake(call)
        await call.superseded


def close(frame: Frame) -> None:
    """Give up the calls of a function that has ended or is being cancelled, and allow it no more."""
    frame.closed = True
    for call in list(frame.calls):
        abandon(call)


def interrupt(call: Call) -> None:
    """Cancel a step's function, so that it goes back to the gate and runs again later."""
    if call.running and call.task is not None and call.inner is not None and not call.interrupted:
        call.interrupted = True
        close(call.inner)
        call.task.cancel()


async def _cancel_step(call: Call) -> None:
    # The same cancellation may yet reach a call that waits for a hold. Then this step is left to finish.
    await until_idle(call.frame)
    if call.running and call.task is not None and not (call.ex.void and call.inner and not call.inner.counts):
        call.interrupted = True
        call.task.cancel()


def _waits_for_pause(call: Call) -> bool:
    if (wait := call.ex.waiting.get(call)) is not None:
        return wait.policy.is_pause
    return call.inner is not None and not call.inner.in_effect and any(map(_waits_for_pause, call.inner.calls))
