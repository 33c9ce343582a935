"""asyncio keeps tasks in sets, whose order follows memory addresses. A replay needs the same order.

That order decides which branch `as_completed` starts first, which one a TaskGroup cancels first, and how the
sets that `wait` returns iterate.
"""

import asyncio
import zlib
from collections.abc import Collection, Iterable
from typing import Any

from becalm.runtime.frames import Frame, current


class RunTask(asyncio.Task[Any]):
    """A task whose hash is the same in every execution of its run."""

    __slots__ = ("_hash",)

    def __init__(self, frame: Frame, coro: Any, **options: Any) -> None:
        frame.spawned += 1
        # The nonce keeps different runs' tasks from colliding in asyncio's set of all tasks.
        self._hash = zlib.crc32(f"{frame.ex.history.start['nonce']} {frame.id} {frame.spawned}".encode())
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._hash


def keep_coroutines_in_order() -> None:
    """`as_completed` starts `set(coroutines)`, and a coroutine's hash cannot be chosen."""
    vars(asyncio.tasks)["set"] = _set


def _set(items: Iterable[Any] = ()) -> Collection[Any]:
    if current.get() is None:
        return set(items)
    in_order = list(items)
    return dict.fromkeys(in_order) if any(map(asyncio.iscoroutine, in_order)) else set(in_order)
