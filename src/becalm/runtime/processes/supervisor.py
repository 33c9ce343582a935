"""The process between a worker and a program. It ends all of the program's descendants, even if the worker is killed.

It is a script with only the standard library, so that it starts quickly. Its arguments are the worker's process id and
a socket. It reads its orders there, takes the socket's end as the order to stop, and reports once nothing is left.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
LOOK_S = 0.1
"""How often it checks on the worker, whose end of the socket stays open for as long as a fork of the worker lives."""
GRACE_S = 2.0
"""From SIGTERM to SIGKILL at a timeout. The files are kept then, so a program gets to remove its locks."""


def main(worker: int, line: int) -> None:
    os.set_inheritable(line, False)
    with open(line, "rb", closefd=False) as orders:
        args, cwd, env, timeout_s = marshal.load(orders)
    # Orphans then become its children, whatever they do to their session or their environment.
    adopts = sys.platform == "linux" and ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, the program does not inherit this.
    if (program := os.fork()) == 0:
        become(args, cwd, env)
    os.close(0)  # Or the worker could not tell that nobody reads any more.
    try:
        status, timed_out = watch(program, worker, line, signals, timeout_s)
    finally:
        end_all(program, adopts)
    with suppress(OSError):
        os.write(line, marshal.dumps((status, timed_out, adopts)))


def become(args: list[bytes], cwd: bytes, env: dict[bytes, bytes]) -> None:
    """Turn this fork into the program, or exit as a shell would."""
    status = 126
    try:
        os.setsid()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(number, signal.SIG_DFL)
        os.chdir(cwd)
        os.execvpe(args[0], args, env)
    except OSError as error:
        os.write(2, args[0] + f": {error.strerror}\n".encode())
        status = 127 if isinstance(error, FileNotFoundError) else 126
    finally:
        os._exit(status)


def watch(program: int, worker: int, line: int, signals: int, timeout_s: float) -> tuple[int, bool]:
    """Wait until the program ends or is to be ended. Returns its exit status, and whether it ran out of time."""
    deadline, timed_out = time.monotonic() + timeout_s, False
    poll = select.poll()
    poll.register(line, select.POLLIN)
    poll.register(signals, select.POLLIN)
    while os.getppid() == worker and time.monotonic() < deadline + GRACE_S:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == program:
                return os.waitstatus_to_exitcode(ended[1]), timed_out
        if not timed_out and time.monotonic() >= deadline:
            timed_out = True
            send(program, signal.SIGTERM)
        ready = dict(poll.poll(LOOK_S * 1000))
        if line in ready:
            break
        if ready:
            os.read(signals, 4096)
    return -signal.SIGKILL.value, timed_out


def end_all(program: int, adopts: bool) -> None:
    """Kill its children until it has none. One that it may not kill, as under sudo, is waited for."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(program, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for child in children() if adopts else [program]:
                    send(child, signal.SIGKILL)
                time.sleep(0.005)


def send(pid: int, number: int) -> None:
    """Signal a process, or the whole group if it leads one."""
    for target in (-pid, pid):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(target, number)
            return


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
    os._exit(0)
