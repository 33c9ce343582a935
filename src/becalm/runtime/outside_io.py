"""A warning for I/O in agent code outside calls, which every resume would repeat."""

import logging
import os
import sys
import sysconfig
from functools import cache
from types import FrameType

from becalm.runtime.frames import current

log = logging.getLogger("becalm")

_EVENTS = {
    "socket.connect": "opens a connection",
    "socket.sendto": "sends a datagram",
    "subprocess.Popen": "starts a process",
    "os.system": "starts a process",
    "os.posix_spawn": "starts a process",
}
_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<",
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
)
_warned: set[str] = set()


@cache
def watch() -> None:
    sys.addaudithook(_audit)


def users_line(frame: FrameType | None) -> str | None:
    """The innermost line on this stack that is not a library's."""
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        if frame.f_code.co_name == "_run_once":  # Beyond this is whoever started the event loop.
            break
        frame = frame.f_back
    return None


def _audit(event: str, arguments: tuple[object, ...]) -> None:
    if event in _EVENTS and (frame := current.get()) is not None and frame.call is None:
        line = users_line(sys._getframe()) or _suspended_line(frame.ex.root) or frame.ex.agent.name
        if line not in _warned:
            _warned.add(line)
            log.warning(
                "%s %s outside any call, so every resume will do it again. "
                "Move it into a @becalm.step or @becalm.effect.",
                line,
                _EVENTS[event],
            )


def _suspended_line(task: object) -> str | None:
    """Where the agent waits, for I/O that a library does in a task or thread of its own."""
    line, awaited = None, getattr(task, "get_coro", lambda: None)()
    while (frame := getattr(awaited, "cr_frame", None)) is not None:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        awaited = getattr(awaited, "cr_await", None)
    return line
