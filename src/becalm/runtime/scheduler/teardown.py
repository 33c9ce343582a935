"""Stopping an agent's tasks once its run has been given up."""

import asyncio
import logging
from typing import Any

from becalm.model.errors import UsageError
from becalm.runtime.scheduler.tasks import OwnTasks
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.state.execution import Execution, Frame, Part

log = logging.getLogger("becalm")

ROUNDS, ROUND_S = 4, 0.5
MAX_TURNED_AWAY = 1000
"""Code that catches everything and tries again is left suspended after this many calls that can no longer be made."""
_stuck: list[object] = []
"""Tasks that would not stop. Collecting one would throw into it, and it would spin for ever."""


class Teardown(Part):
    """Cancels what is left of the agent, and deals with the calls that it still makes."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self._frames = [ex.top]
        self._turned_away = 0

    async def run(self) -> None:
        ex = self.ex
        Timers.of(ex).close()
        self._frames += [call.inner for call in ex.open if call.inner is not None and not call.inner.closed]
        for _ in range(ROUNDS):
            if not (tasks := self._alive()):
                return
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=ROUND_S)
            for task in tasks:
                if task.done() and not task.cancelled():
                    task.exception()  # What a parked agent raises is ignored, and must not be logged as lost.
        if tasks := self._alive():
            _stuck.extend(tasks)
            log.warning(
                "Run %s keeps catching CancelledError, so its code is left suspended. Let that error pass.", ex.run.id
            )

    async def turn_away(self, frame: Frame, name: str) -> None:
        """Raise or wait for ever in place of a call that can no longer be made."""
        ex = self.ex
        if frame.closed and frame.call is not None and not ex.closed:
            if frame.call.interrupted or frame.call.abandoned:
                if frame.call.spec.kind == "step" and frame is frame.call.inner:
                    frame.call.interrupted = True  # However its function now ends, that is no outcome.
                await asyncio.sleep(0)
                raise asyncio.CancelledError
            raise UsageError(
                f"{name} was called by a task that outlived {frame.call.spec.name}. Await the task inside that call."
            )
        if not ex.closed and frame.call is not None and not ex.over:
            return  # The agent has ended, and this is part of an effect that is being seen through.
        self._turned_away += 1
        if ex.closed and self._turned_away <= MAX_TURNED_AWAY:
            await asyncio.sleep(0)  # An agent that catches everything and loops must not block the worker.
            raise asyncio.CancelledError
        await ex.loop.create_future()

    def _alive(self) -> "list[asyncio.Task[Any]]":
        ex = self.ex
        tasks = [ex.root, *OwnTasks.of(ex).running, *(call.task for call in ex.open)]
        tasks += [task for frame in self._frames for task in frame.tasks]
        return [task for task in tasks if task is not None and not task.done()]
