"""Hands outcomes to a frame's code one at a time, in the journal's order."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from becalm.journal.entries import Entry
from becalm.runtime.state.execution import Call, Frame, settle


class Happening(Protocol):
    @property
    def ready(self) -> bool: ...

    def deliver(self) -> None: ...


@dataclass(frozen=True)
class Signal:
    deliver: Callable[[], None]
    ready = True


class Order:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._live: deque[Call | Happening] = deque()
        self._recorded: dict[Call, int] = {}
        self._pumping = False

    def reserve(self, call: Call) -> None:
        """Keep a place for an outcome that is being written."""
        call.ready = False
        self._live.append(call)

    def release(self, call: Call, outcome: Entry | None) -> None:
        """The outcome is durable, or there is none after all."""
        call.outcome, call.ready = outcome, True
        if outcome is None:
            self._live.remove(call)
        elif not self._frame.tasks and not self._pumping and self._live[0] is call:
            # With no other branch there is nothing to race, so the turns are not needed.
            self._deliver(self._live.popleft())
        if self._live:
            self._pump_soon()

    def awaited(self) -> list[Call]:
        """The calls whose outcomes are being written."""
        return [item for item in self._live if isinstance(item, Call) and not item.ready]

    def add(self, happening: Happening) -> None:
        self._live.append(happening)
        self._pump_soon()

    def replay(self, call: Call, outcome: Entry, position: int) -> None:
        """Deliver a recorded outcome, after any earlier ones that the code is waiting for."""
        call.outcome = outcome
        self._recorded[call] = position
        self._pump_soon()

    def _pump_soon(self) -> None:
        if not self._pumping:
            self._pumping = True
            self._frame.ex.delivering += 1
            self._frame.ex.spawn(self._pump())

    async def _pump(self) -> None:
        while True:
            await settle(self._frame)
            if self._recorded:
                call = min(self._recorded, key=self._recorded.__getitem__)
                del self._recorded[call]
                self._deliver(call)
            elif self._live and self._live[0].ready:
                self._deliver(self._live.popleft())
            else:
                break
        self._pumping = False
        self._frame.ex.delivering -= 1
        self._frame.ex.parking.stir()

    def _deliver(self, item: Call | Happening) -> None:
        ex = self._frame.ex
        if ex.sealed or (ex.void and not self._frame.in_effect):  # An effect runs to its end.
            return
        if not isinstance(item, Call):
            item.deliver()
        elif item.outcome is not None and not item.future.done():
            item.future.set_result(item.outcome)


def order_of(frame: Frame) -> Order:
    if frame.order is None:
        frame.order = Order(frame)
    return frame.order
