"""Code that reads a step's output before it is recorded, as the reader of a stream does.

A crash would bring other output. So that the journal never holds a call that rests on words which were lost,
the calls of such code wait until the step has its outcome. Other branches go on.
"""

import asyncio
from typing import Any

from becalm.runtime.state.execution import Call, Execution, Frame, Part


class Streams(Part):
    """The steps whose output is being read ahead of their outcome."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.being_read: dict[Preview, None] = {}

    async def until_recorded(self, call: Call) -> None:
        """Wait until all the output that the calling code may have read is durable."""
        for preview in self.read_by(call.frame, call.asker):
            await preview.over.wait()

    def read_by(self, frame: Frame, task: "asyncio.Task[Any] | None") -> "list[Preview]":
        """Return those that this code may have read, the one that it read last first."""
        return [preview for preview in reversed(self.being_read) if preview.reaches(frame, task)]


class Preview:
    """One attempt's output, and the tasks that have read some of it."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._readers: set[asyncio.Task[Any]] = set()
        self._awaiting_readers: set[asyncio.Task[Any]] = set()
        self.over = asyncio.Event()

    def read(self) -> None:
        """Note that the current task is being handed some of the output."""
        if (task := asyncio.current_task()) is not None:
            being_read = Streams.of(self.call.ex).being_read
            being_read[self] = being_read.pop(self, None)
            self._readers.add(task)
            self._awaiting_readers.update(self.call.frame.lineage(task))

    def reaches(self, frame: Frame, task: "asyncio.Task[Any] | None") -> bool:
        return frame is self.call.frame and (
            task in self._awaiting_readers or not self._readers.isdisjoint(frame.lineage(task))
        )

    def spoil(self) -> None:
        """Make whatever was read of it not count, because the step was interrupted and will run again."""
        if self._readers:
            self.call.ex.make_void()
        self.end()

    def end(self) -> None:
        Streams.of(self.call.ex).being_read.pop(self, None)
        self.over.set()
