"""Code that reads a step's output before it is recorded, as the reader of a stream does.

A crash would bring other output. So that the journal never holds a call that rests on words which were lost,
the calls of such code wait until the step has its outcome. Other branches go on.
"""

import asyncio
from typing import Any

from becalm.runtime.state.execution import Call, Execution, Part


class Streams(Part):
    """The steps whose output is being read ahead of their outcome."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.being_read: set[Preview] = set()

    async def until_recorded(self, call: Call) -> None:
        """Wait until all the output that the calling code may have read is durable."""
        for preview in [preview for preview in self.being_read if preview.reaches(call)]:
            await preview.over.wait()


class Preview:
    """One attempt's output, and the tasks that have read some of it."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._readers: set[asyncio.Task[Any]] = set()
        self._awaiting_readers: set[asyncio.Task[Any]] = set()
        self.over = asyncio.Event()

    def read(self) -> None:
        """Note that the current task is being handed some of the output."""
        if (task := asyncio.current_task()) is not None:
            Streams.of(self._call.ex).being_read.add(self)
            self._readers.add(task)
            self._awaiting_readers.update(self._call.frame.lineage(task))

    def reaches(self, call: Call) -> bool:
        return call.frame is self._call.frame and (
            call.asker in self._awaiting_readers or not self._readers.isdisjoint(call.frame.lineage(call.asker))
        )

    def spoil(self) -> None:
        """Make whatever was read of it not count, because the step was interrupted and will run again."""
        if self._readers:
            self._call.ex.make_void()
        self.end()

    def end(self) -> None:
        Streams.of(self._call.ex).being_read.discard(self)
        self.over.set()
