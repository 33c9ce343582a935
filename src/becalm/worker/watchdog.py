"""Noticing code that blocks the event loop, and with it every run on the worker."""

import asyncio
import bdb
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from becalm.runtime.stacks import is_plumbing, users_line
from becalm.runtime.state.execution import outside

log = logging.getLogger("becalm")

BLOCKED_S = 0.5


@dataclass(frozen=True)
class Block:
    """A stretch in which one line has kept the event loop from turning."""

    task: "asyncio.Task[Any] | None"
    line: str
    since: float
    """On this process's monotonic clock."""
    seconds: float
    """How long it was watched. The time that the whole process was frozen is left out, as no run is to blame for it."""


@contextmanager
def watching(loop: asyncio.AbstractEventLoop, tell: Callable[[Block | None], None]) -> Iterator[None]:
    """From a thread of its own, calls `tell` again and again while the loop is blocked, and with None afterwards."""
    stopped = threading.Event()
    threading.Thread(
        target=_watch, args=(loop, threading.get_ident(), tell, stopped), name="becalm-watch", daemon=True
    ).start()
    try:
        yield
    finally:
        stopped.set()


def _watch(
    loop: asyncio.AbstractEventLoop, thread: int, tell: Callable[[Block | None], None], stopped: threading.Event
) -> None:
    warned: set[str] = set()
    while not stopped.wait(BLOCKED_S / 2):
        answered = threading.Event()
        try:
            loop.call_soon_threadsafe(answered.set, context=outside())
        except RuntimeError:
            return
        task, since, seconds = asyncio.current_task(loop), time.monotonic(), 0.0
        while not answered.wait(BLOCKED_S) and not stopped.is_set():
            line = _blocking_line(thread, in_task=task is not None)
            if task is not asyncio.current_task(loop) or line is None:  # It is merely busy with many runs.
                task, since, seconds = asyncio.current_task(loop), time.monotonic(), 0.0
                tell(None)
                continue
            seconds += BLOCKED_S
            tell(Block(task, line, since, seconds))
            if line not in warned:
                warned.add(line)
                log.warning(
                    "%s blocks the event loop, so no other run moves and no pause can land. "
                    "Await it, or make its call a plain `def`.",
                    line,
                )
        tell(None)


def _blocking_line(thread: int, *, in_task: bool) -> str | None:
    """The user's line if there is one, else a library's: agents may be installed as a package. None in a debugger."""
    innermost = sys._current_frames().get(thread)
    if innermost is None:
        return None
    stack = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(innermost)]
    if any(file == bdb.__file__ for file, _ in stack):
        return None
    file, line = stack[0]
    return users_line(innermost) or (f"{file}:{line}" if in_task and not is_plumbing(file) else None)
