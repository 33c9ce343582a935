"""A run's tasks.

asyncio keeps tasks in sets, whose order follows memory addresses. That order decides which branch `as_completed`
starts first, which one a TaskGroup cancels first, and how `wait`'s sets iterate. A replay needs the same order.
"""

import asyncio
import zlib
from collections.abc import Collection, Coroutine, Iterable, Iterator
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from becalm.runtime.scheduler.patching import Patches
from becalm.runtime.scheduler.turns import Turns
from becalm.runtime.state.execution import Execution, Frame, Part, current, outside

MAX_IDLE_TURNS, MAX_THREAD_TURNS = 200, 10_000

_places: "WeakKeyDictionary[object, int]" = WeakKeyDictionary()
"""For each task that a run made without the loop's factory, its place among all the tasks of runs."""
_next_place = count()


class RunTask(asyncio.Task[Any]):
    """A task whose hash is the same in every execution of its run."""

    __slots__ = ("_hash", "place")

    def __init__(self, frame: Frame, coro: Any, **options: Any) -> None:
        frame.spawned += 1
        # The nonce keeps different runs' tasks from colliding in asyncio's set of all tasks.
        self._hash = zlib.crc32(f"{frame.ex.history.start['nonce']} {frame.id} {frame.spawned}".encode())
        super().__init__(coro, **options)
        self.place = next(_next_place)

    def __hash__(self) -> int:
        return self._hash


def adopt(frame: Frame, task: "asyncio.Task[Any] | None") -> None:
    """Make a task the frame's, if it was made with `asyncio.Task(...)` or started eagerly, and so passed no factory."""
    own = frame.ex.root if frame.call is None else frame.call.task
    if own is None or task is None or task is own or task in frame.tasks or task.done():
        return
    if type(task) is not RunTask:
        _places[task] = next(_next_place)
    parent = asyncio.current_task(frame.ex.loop)
    frame.tasks[task] = own if parent is None or parent is task else parent
    task.add_done_callback(frame.task_done, context=outside())


class OwnTasks(Part):
    """The tasks that becalm runs for an execution, and that end with it."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.Task(work, loop=self.ex.loop, context=outside())
        self.running.add(task)
        task.add_done_callback(self._done, context=outside())

    def _done(self, task: "asyncio.Task[None]") -> None:
        self.running.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.ex.crash(error)


async def until_idle(code: Frame | Execution) -> None:
    """Let the event loop turn until this code has nothing ready to run."""
    ex = code if isinstance(code, Execution) else code.ex
    loop_turns = thread_turns = 0
    while loop_turns < MAX_IDLE_TURNS and thread_turns < MAX_THREAD_TURNS:
        before = code.callbacks
        await asyncio.sleep(0)
        turns = ex.parts.get(Turns) if code is ex or code is ex.top else None
        if turns is not None and turns.holder is not None:
            await turns.over()
            loop_turns, thread_turns = 0, thread_turns + 1
        elif code.callbacks == before:
            return
        loop_turns += 1


class _Tasks(set[Any]):
    """An adopted task's hash cannot be chosen, so a set that holds one goes by the order in which they were made."""

    def __iter__(self) -> Iterator[Any]:
        items = list(super().__iter__())
        if any(isinstance(item, asyncio.Task) and item in _places for item in items):
            items.sort(key=lambda item: item.place if type(item) is RunTask else _places.get(item, -1))
        return iter(items)

    def pop(self) -> Any:
        for item in self:
            self.remove(item)
            return item
        return super().pop()


def keep_sets_in_order(patches: Patches) -> None:
    """Give asyncio another `set`, since `as_completed` starts `set(coroutines)` and their hashes cannot be chosen."""
    patches.replace(asyncio.tasks, "set", _set)


def _set(items: Iterable[Any] = ()) -> Collection[Any]:
    if current.get() is None:
        return set(items)
    in_order = list(items)
    if any(map(asyncio.iscoroutine, in_order)):
        return dict.fromkeys(in_order)
    return _Tasks(in_order) if _places else set(in_order)
