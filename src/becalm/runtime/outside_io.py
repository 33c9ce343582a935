"""A warning for I/O in agent code outside calls, which every resume would repeat."""

import logging
import sys
from functools import cache

from becalm.runtime.frames import current
from becalm.runtime.stacks import suspended_line, users_line

log = logging.getLogger("becalm")

_EVENTS = {
    "socket.connect": "opens a connection",
    "socket.sendto": "sends a datagram",
    "subprocess.Popen": "starts a process",
    "os.system": "starts a process",
    "os.posix_spawn": "starts a process",
}
_warned: set[str] = set()


@cache
def watch() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[object, ...]) -> None:
    if event in _EVENTS and (frame := current.get()) is not None and frame.call is None:
        line = users_line(sys._getframe()) or suspended_line(frame.ex.root) or frame.ex.agent.name
        if line not in _warned:
            _warned.add(line)
            log.warning(
                "%s %s outside any call, so every resume will do it again. "
                "Move it into a @becalm.step or @becalm.effect.",
                line,
                _EVENTS[event],
            )
