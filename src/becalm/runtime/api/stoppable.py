"""`stoppable`: a part of the agent that its user may cut short."""

import asyncio
from types import TracebackType
from typing import Any, Self

from becalm.model.errors import UsageError
from becalm.runtime.gate.stops import Stops
from becalm.runtime.scheduler import portals
from becalm.runtime.scheduler.branches import Branches
from becalm.runtime.state.execution import frame_for


class stoppable:
    """A block that `Fleet.stop_turn` cancels, as a timeout would. The agent goes on after it, and `stopped` says so.

    Use `async with`, or `with` in a plain `def`.
    """

    stopped = False

    async def __aenter__(self) -> Self:
        frame = frame_for("becalm.stoppable()")
        if frame.call is not None:
            raise UsageError(f"stoppable cannot be used inside {frame.call.spec.name}. Put it around that call.")
        task: Any = asyncio.current_task()
        ex, stops = frame.ex, Stops.of(frame.ex)
        threads = Branches.of(ex).tasks if portals.serves(task) else {}
        earlier = set(threads)

        def stop() -> None:
            self.stopped = True
            for each in [*(each for each in threads if each not in earlier and task in threads[each]), task]:
                each.cancel()

        stops.entered += 1
        self._stops, self._number, self._task, self._cancelling = stops, stops.entered, task, task.cancelling()
        stops.open[self._number] = stop
        stops.look()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        self._stops.open.pop(self._number, None)
        return self.stopped and self._task.uncancel() <= self._cancelling and isinstance(error, asyncio.CancelledError)

    def __enter__(self) -> Self:
        return portals.call("becalm.stoppable()", self.__aenter__)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        return bool(portals.leave(self, kind, error, trace))
