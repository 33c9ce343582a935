"""Telling whether a process on this machine is verifiably gone, and what it left running."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil  # It is slow to load, and most commands never need it.

TAGS = "BECALM_STARTED_BY"
"""The variable that names the worker's process and the attempt from which a process descends."""


@cache
def machine() -> str:
    """Equal for two processes only if a process id means the same to both."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')} {socket.gethostname()}"
    except OSError:
        return f"{socket.gethostname()} {_output('sysctl', '-n', 'kern.bootsessionuuid') or os.getpid()}"


def start_of(pid: int) -> str | None:
    """When the process started, which tells it from a later one with the same id. None if it is gone.

    Not psutil's `create_time`, which moves when the clock is set, so that a live worker would count as gone.
    """
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        state, started = fields[0], fields[19]
    except (OSError, IndexError):
        state, _, started = _output("ps", "-o", "stat=,lstart=", "-p", str(pid)).partition(" ")
    return None if state.startswith(("Z", "X")) else started.strip()


def is_gone(on_machine: str, pid: int, started: str) -> bool:
    if on_machine != machine():
        return False
    now = start_of(pid)
    return now is None or bool(now and started and now != started)


def is_stopped(on_machine: str, pid: int, started: str) -> bool:
    """Whether it is there but suspended, and so may go on at any time."""
    import psutil

    with suppress(psutil.Error):
        here = on_machine == machine() and not is_gone(on_machine, pid, started)
        return here and psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False


def tag_of(pid: int, started: str) -> str:
    return f"{pid}@{'-'.join(started.split())}"


def own_tag() -> str:
    return _tag_of_live(os.getpid())


def descendants(tag: str, open_file: str) -> list[str]:
    """The id and name of each process that has the tag or, as a plain fork does, a file open whose name ends so."""
    return [f"{each.pid} ({name})" for each, name in _found(tag, open_file)]


def kill_tagged(tag: str) -> bool:
    """Returns whether there was any."""
    import psutil

    killed = False
    for each, _ in _found(tag, None):
        with suppress(psutil.Error):
            each.kill()
            killed = True
    return killed


def _found(tag: str, open_file: str | None) -> Iterator[tuple["psutil.Process", str]]:
    import psutil

    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            each = psutil.Process(pid)
            tagged = tag in each.environ().get(TAGS, "").split()
            if tagged or (open_file and any(file.path.endswith(open_file) for file in each.open_files())):
                yield each, each.name()


@cache
def _tag_of_live(pid: int) -> str:
    return tag_of(pid, start_of(pid) or "")


def _output(*command: str) -> str:
    try:
        env = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "TZ": "UTC", "LC_ALL": "C"}
        return subprocess.run(command, capture_output=True, text=True, timeout=5, env=env).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""
