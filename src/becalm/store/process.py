"""Telling whether a process on this machine is verifiably gone."""

import os
import socket
import subprocess
from functools import cache
from pathlib import Path


@cache
def machine() -> str:
    """Equal for two processes only if a process id means the same to both."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')} {socket.gethostname()}"
    except OSError:
        return f"{socket.gethostname()} {_output('sysctl', '-n', 'kern.bootsessionuuid') or os.getpid()}"


def start_of(pid: int) -> str | None:
    """When the process started, which tells it from a later one with the same id. None if it is gone."""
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


def _output(*command: str) -> str:
    try:
        env = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "TZ": "UTC", "LC_ALL": "C"}
        return subprocess.run(command, capture_output=True, text=True, timeout=5, env=env).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""
