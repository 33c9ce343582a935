"""A warning for code that blocks the event loop, and with it every run on the worker."""

import asyncio
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from becalm.runtime.frames import outside
from becalm.runtime.stacks import users_line

log = logging.getLogger("becalm")

BLOCKED_S = 0.5


@contextmanager
def watching(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    stopped = threading.Event()
    threading.Thread(
        target=_watch, args=(loop, threading.get_ident(), stopped), name="becalm-watch", daemon=True
    ).start()
    try:
        yield
    finally:
        stopped.set()


def _watch(loop: asyncio.AbstractEventLoop, thread: int, stopped: threading.Event) -> None:
    warned: set[str] = set()
    while not stopped.wait(BLOCKED_S / 2):
        answered = threading.Event()
        try:
            loop.call_soon_threadsafe(answered.set, context=outside())
        except RuntimeError:
            return
        task, line = asyncio.current_task(loop), users_line(sys._current_frames().get(thread))
        # A loop that is merely busy with many runs is in another task by now.
        if answered.wait(BLOCKED_S) or task is not asyncio.current_task(loop) or line is None:
            continue
        line = users_line(sys._current_frames().get(thread)) or line
        if line not in warned:
            warned.add(line)
            log.warning(
                "%s blocks the event loop, so no other run moves and no pause can land. "
                "Await it, or make its call a plain `def`.",
                line,
            )
