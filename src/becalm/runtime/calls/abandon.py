"""What happens to a call that the code stops waiting for."""

from becalm.runtime.state.execution import Call, Frame, settle


def by_agent(call: Call) -> None:
    """The code cancelled the call, or the task that was waiting for it."""
    ex = call.ex
    if ex.sealed or call.abandoned:
        return
    if not call.frame.in_effect and _waits_for_pause(call):
        # Without the pause this call would have gone, so what the agent does next must not count.
        ex.make_void()
        for outer in call.frame.enclosing():
            interrupt(outer)
    abandon(call)


def abandon(call: Call) -> None:
    """A step is cancelled. An effect that began runs to its end, and is then unclaimed."""
    call.abandoned = True
    call.frame.calls.pop(call, None)
    call.future.cancel()
    if call.inner is not None and call.spec.kind == "step":
        # Losing its inner calls ends the body with an error that is none of its own doing.
        call.interrupted = call.interrupted or bool(call.inner.calls)
        close(call.inner)
    call.ex.unclaimed.abandoned(call)
    call.ex.parking.wake(call)
    if call.in_body and call.spec.kind == "step":
        call.ex.spawn(_cancel_body(call))


def unanswered(call: Call) -> None:
    """The call will have no outcome. An effect around it cannot park, so it must not be left waiting."""
    if call.frame.in_effect:
        call.future.cancel()


async def supersede(call: Call) -> None:
    """Wait until an abandoned call is not in flight. The call that waits does whatever is then left to do."""
    if call in call.ex.open:
        call.superseded = call.ex.loop.create_future()
        call.ex.parking.wake(call)
        await call.superseded


def close(frame: Frame) -> None:
    """The body has ended or is being cancelled: it makes no further call."""
    frame.closed = True
    for call in list(frame.calls):
        abandon(call)


def interrupt(call: Call) -> None:
    """Cancel a step's body, so that it goes back to the gate and runs again later."""
    if call.in_body and call.task is not None and call.inner is not None and not call.interrupted:
        call.interrupted = True
        close(call.inner)
        call.task.cancel()


async def _cancel_body(call: Call) -> None:
    # The same cancellation may yet reach a call that waits for a hold. Then this step is left to finish.
    await settle(call.frame)
    if call.in_body and call.task is not None and not (call.ex.void and call.inner and not call.inner.counts):
        call.interrupted = True
        call.task.cancel()


def _waits_for_pause(call: Call) -> bool:
    if call.wait is not None:
        return call.wait.kind in ("hold", "budget")
    return call.inner is not None and not call.inner.in_effect and any(map(_waits_for_pause, call.inner.calls))
