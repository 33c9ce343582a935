"""The agent's own code runs one piece at a time: a callback on the loop, or a thread until it next blocks."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from becalm.runtime.scheduler.exits import contained
from becalm.runtime.state.execution import Execution, Part, outside

REMEMBERED_TURNS = 512
MAX_LOOP_TURNS = 100
TURN_S = 0.5
"""How long others wait for a thread. It may be blocked where becalm cannot see, as on a lock that one of them has."""


class Turns(Part):
    """Lets the agent's threads go first come, first served, so that a replay interleaves them the same way."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.recent: deque[tuple[float, float]] = deque(maxlen=REMEMBERED_TURNS)
        """When its code last ran, by the machine's clock. A time within those is one that it read itself."""
        self.holder: object | None = None
        self._began: dict[object, float] = {}
        self._queue: deque[tuple[object, Callable[[], None]]] = deque()
        self._over: asyncio.Event | None = None
        self._limit: asyncio.TimerHandle | None = None

    def take(self, callback: Callable[..., object], *args: Any) -> None:
        """Run a callback on the loop."""
        began = time.time()
        try:
            contained(callback, *args)
        finally:
            self.recent.append((began, time.time()))

    def ask(self, thread: object, go: Callable[[], None]) -> None:
        """Call `go` when it is this thread's turn."""
        if self.ex.closed or (self.holder is None and not self.ex.top.tasks):
            self._begin(thread, go)
            return
        self._queue.append((thread, go))
        if self.holder is None:
            self._pass_on()
        else:
            self._set_limit()

    def end(self, thread: object) -> None:
        """Note that the thread has blocked or ended."""
        if (began := self._began.pop(thread, None)) is not None:
            self.recent.append((began, time.time()))
        if self.holder is thread:
            self._pass_on()

    async def over(self) -> None:
        """Wait for the end of the present turn."""
        self._over = self._over or asyncio.Event()
        self._set_limit()
        await self._over.wait()

    def _set_limit(self) -> None:
        self._limit = self._limit or outside().run(self.ex.loop.call_later, TURN_S, self._pass_on)

    def _pass_on(self) -> None:
        if self._limit is not None:
            self._limit.cancel()
        if self._over is not None:
            self._over.set()
        self.holder = self._limit = self._over = None
        while self._queue and self.ex.closed:
            self._begin(*self._queue.popleft())
        if self._queue:
            self.holder = object()
            self._after_tasks(self.holder, -1, MAX_LOOP_TURNS)

    def _after_tasks(self, holder: object, callbacks: int, turns_left: int) -> None:
        """Begin the next thread's turn once the agent's tasks have nothing ready to run, or the two would race."""
        if self.holder is not holder:
            return
        if (now := self.ex.top.callbacks) != callbacks and turns_left:
            self.ex.loop.call_soon(self._after_tasks, holder, now, turns_left - 1, context=outside())
            return
        self._begin(*self._queue.popleft())
        if self._queue:
            self._set_limit()

    def _begin(self, thread: object, go: Callable[[], None]) -> None:
        self.holder, self._began[thread] = thread, time.time()
        go()
