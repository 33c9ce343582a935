"""Code that reads a step's output before it is recorded, as the reader of a stream does.

A crash would bring other output. So that the journal never holds a call that rests on words which were lost,
the calls of such code wait until the step has its outcome. Other branches go on.
"""

import asyncio
from typing import Any

from becalm.runtime.state.execution import Call, Frame

Task = asyncio.Task[Any]


class Preview:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._readers: set[Task] = set()
        self._awaiting_readers: set[Task] = set()
        self.over = asyncio.Event()

    def read(self) -> None:
        """The current task is being handed some of the output."""
        if line := _line(self._call.frame, asyncio.current_task()):
            self._call.ex.previews.add(self)
            self._readers.add(line[0])
            self._awaiting_readers.update(line)

    def reaches(self, call: Call) -> bool:
        line = _line(call.frame, call.asker)
        return call.frame is self._call.frame and (
            call.asker in self._awaiting_readers or not self._readers.isdisjoint(line)
        )

    def spoil(self) -> None:
        """The step was interrupted and will run again, so whatever was read of it must not count."""
        if self._readers:
            self._call.ex.make_void()
        self.end()

    def end(self) -> None:
        self._call.ex.previews.discard(self)
        self.over.set()


async def recorded(call: Call) -> None:
    """Wait until all the output that the calling code may have read is durable."""
    for preview in [preview for preview in call.ex.previews if preview.reaches(call)]:
        await preview.over.wait()


def _line(frame: Frame, task: Task | None) -> list[Task]:
    """The task, the one that spawned it, and so on."""
    line = []
    while task is not None:
        line.append(task)
        task = frame.tasks.get(task)
    return line
