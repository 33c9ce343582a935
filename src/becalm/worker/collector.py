"""When the garbage collector runs in a worker: less often while it is busy, and once when many runs have left."""

import asyncio
import gc

from becalm.runtime.scheduler.patching import Patches
from becalm.runtime.state.execution import outside

YOUNG_OBJECTS = 20_000
"""A group commit keeps thousands of objects alive for milliseconds. By default each would be examined many times."""
WORTH_RUNS, CALM_S = 100, 1.0


def relax(patches: Patches) -> None:
    """Raise the first threshold until the last worker in the process stops."""
    young, *older = before = gc.get_threshold()
    patches.on_restore(lambda: gc.set_threshold(*before))
    if 0 < young < YOUNG_OBJECTS:
        gc.set_threshold(YOUNG_OBJECTS, *older)


class Leftovers:
    """An execution that has ended is garbage in cycles, which a process that has gone idle would keep for ever."""

    def __init__(self) -> None:
        self._count = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, live: int) -> None:
        """A collection looks at the `live` executions too, so it waits until there are as many that are not."""
        self._count += 1
        if self._count >= max(WORTH_RUNS, live) and gc.isenabled():
            self.cancel()
            self._timer = asyncio.get_running_loop().call_later(CALM_S, self._collect, context=outside())

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _collect(self) -> None:
        self._count = 0
        gc.collect()
