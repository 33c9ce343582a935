"""Hands outcomes to a frame's code one at a time, in the journal's order."""

from becalm.journal.entries import Outcome
from becalm.runtime.scheduler.tasks import OwnTasks, until_idle
from becalm.runtime.state.execution import Call, Deliveries, Event, Frame


def reserve(call: Call) -> None:
    """Keep a place for an outcome that is being written."""
    call.ready = False
    (call.frame.deliveries or _deliveries(call.frame)).new.append(call)


def release(call: Call, outcome: Outcome | None) -> None:
    """Let a reserved place have its turn: the outcome is durable, or there is none after all."""
    frame, deliveries = call.frame, call.frame.deliveries or _deliveries(call.frame)
    call.outcome, call.ready = outcome, True
    if outcome is None:
        deliveries.new.remove(call)
    elif not frame.tasks and not deliveries.under_way and deliveries.new[0] is call:
        _deliver(frame, deliveries.new.popleft())  # With no other branch there is nothing to race.
    if deliveries.new:
        deliver_soon(frame)


def add(frame: Frame, event: Event) -> None:
    _deliveries(frame).new.append(event)
    deliver_soon(frame)


def put_back(frame: Frame, event: Event) -> None:
    """Keep first place for an event that has found, in its turn, that it is not ready."""
    _deliveries(frame).new.appendleft(event)


def replay(call: Call, outcome: Outcome, position: int) -> None:
    """Deliver a recorded outcome, after any earlier ones that the code is waiting for."""
    call.outcome = outcome
    _deliveries(call.frame).recorded[call] = position
    deliver_soon(call.frame)


def being_written(frame: Frame) -> list[Call]:
    return [item for item in _deliveries(frame).new if isinstance(item, Call) and not item.ready]


def _deliveries(frame: Frame) -> Deliveries:
    if frame.deliveries is None:
        frame.deliveries = Deliveries()
    return frame.deliveries


def deliver_soon(frame: Frame) -> None:
    deliveries = _deliveries(frame)
    if not deliveries.under_way:
        deliveries.under_way = True
        frame.ex.delivering += 1
        OwnTasks.of(frame.ex).start(_deliver_in_turn(frame, deliveries))


async def _deliver_in_turn(frame: Frame, deliveries: Deliveries) -> None:
    new, recorded = deliveries.new, deliveries.recorded
    while True:
        await until_idle(frame)
        if recorded:
            call = min(recorded, key=recorded.__getitem__)
            del recorded[call]
            _deliver(frame, call)
        elif new and new[0].ready:
            _deliver(frame, new.popleft())
        else:
            break
    deliveries.under_way = False
    frame.ex.delivering -= 1
    frame.ex.changed()


def _deliver(frame: Frame, item: Call | Event) -> None:
    if frame.ex.over or (frame.ex.void and not frame.in_effect):  # An effect runs to its end.
        return
    if not isinstance(item, Call):
        item.deliver()
    elif item.outcome is not None and not item.future.done():
        item.future.set_result(item.outcome)
