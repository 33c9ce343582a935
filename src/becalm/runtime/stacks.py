"""Finding the user's own code on a stack."""

import asyncio
import os
import sys
import sysconfig
from collections.abc import Iterator
from itertools import takewhile
from types import FrameType
from typing import Any

_BECALM = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLUMBING = (_BECALM, os.path.dirname(asyncio.__file__) + os.sep)
_LIBRARIES = (_BECALM, "<", *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")))
_LOOP_ENTRIES = ("BaseEventLoop._run_once", "Runner.run", "Turns.take")
"""Beyond these is whoever started the event loop. uvloop has no frames of its own."""

blocked: dict[object, int] = {}
"""For each task that makes a thread's calls, that thread."""


def is_plumbing(filename: str) -> bool:
    return filename.startswith(_PLUMBING)


def is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARIES)


def starter() -> FrameType:
    """The frame that called the patched `Thread.start`, which becalm may have wrapped twice."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_name in ("start_as_agent", "start_as_branch"):
        frame = frame.f_back
    return frame


def users_line(frame: FrameType | None) -> str | None:
    """The innermost line on this stack that is not a library's."""
    return next((_line_of(each) for each in running(frame) if not is_library(each.f_code.co_filename)), None)


def running(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames of the task or thread that is running, innermost first."""
    while frame is not None and frame.f_code.co_qualname not in _LOOP_ENTRIES:
        yield frame
        frame = frame.f_back


def suspended_line(task: "asyncio.Task[Any] | None") -> str | None:
    """The innermost line that is not a library's, of those where this task waits."""
    users = [frame for frame in suspended(task) if not is_library(frame.f_code.co_filename)]
    return _line_of(users[-1]) if users else None


def suspended(task: "asyncio.Task[Any] | None") -> Iterator[FrameType]:
    """The frames in which a task waits, outermost first."""
    if (thread := blocked.get(task)) is not None:
        frames = takewhile(
            lambda frame: frame.f_code.co_qualname != "Portal.work", running(sys._current_frames().get(thread))
        )
        yield from reversed(list(frames))
    awaited: Any = None if task is None else task.get_coro()
    while (frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None)) is not None:
        yield frame
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "gi_yieldfrom", None)


def _line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
