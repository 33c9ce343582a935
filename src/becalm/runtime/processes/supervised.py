"""The worker's side of a program that runs under the supervisor."""

import asyncio
import marshal
import math
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from becalm.model.names import new_id
from becalm.store.workers import process

SUPERVISOR = Path(__file__).with_name("supervisor.py")
READ_BYTES = 2**16
POLL_S = 0.002
MAX_LAST_READS = 32
"""Enough for the largest pipe. Only a process that escaped could go on filling it."""
_INHERITED = ("PATH", "LANG", "LANGUAGE", "TZ")

Reader = Callable[[bytes], None]


@dataclass(frozen=True)
class Exit:
    status: int
    timed_out: bool


def private_environment(root: Path, beside: Path) -> dict[str, str]:
    """Return the variables for a program in a workspace, with none that could hold a secret of the worker's."""
    env = {name: value for name, value in os.environ.items() if name in _INHERITED or name.startswith("LC_")}
    for name, folder in (("HOME", beside / "home"), ("TMPDIR", beside / "tmp")):
        folder.mkdir(parents=True, exist_ok=True)
        env[name] = str(folder)
    # Or git, in a workspace with no repository, would find one that the workspace lies in.
    return env | {"GIT_CEILING_DIRECTORIES": str(root.parent)}


class Program:
    """A program that is running. Its output goes to two functions, which the event loop calls."""

    stdin: asyncio.WriteTransport

    def __init__(self, *, has_stdin: bool, stdout: Reader, stderr: Reader) -> None:
        self._loop, self.tag = asyncio.get_running_loop(), new_id("program")
        self._line, theirs = socket.socketpair()
        # It has the worker's tag, so a worker is not known dead before it. It lacks the call's, so it is not killed
        # along with the call's other processes.
        env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        with theirs:
            self._supervisor = Context().run(
                lambda: subprocess.Popen(
                    [sys.executable, "-I", "-S", SUPERVISOR, str(os.getpid()), str(theirs.fileno())],
                    stdin=subprocess.PIPE if has_stdin else subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=env | {process.TAGS: process.own_tag()},
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            )
        self._line.setblocking(False)
        pipes = ((self._supervisor.stdout, stdout), (self._supervisor.stderr, stderr))
        self._pipes: dict[IO[bytes], Reader] = {pipe: reader for pipe, reader in pipes if pipe is not None}
        for pipe in self._pipes:
            os.set_blocking(pipe.fileno(), False)
            self._loop.add_reader(pipe, self._read, pipe)
        self._ending: asyncio.Task[Exit | None] | None = None

    async def start(self, args: Sequence[str], cwd: Path, env: Mapping[str, str], timeout_s: float) -> None:
        if self._supervisor.stdin is not None:
            self.stdin, _ = await self._loop.connect_write_pipe(asyncio.Protocol, self._supervisor.stdin)
        env = {**env, process.TAGS: f"{process.own_tag()} {self.tag}"}
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        orders = (list(map(os.fsencode, args)), bytes(cwd), variables, timeout_s)
        await self._loop.sock_sendall(self._line, marshal.dumps(orders))

    async def wait(self) -> Exit:
        """Return once the program and all its descendants are gone, and their output has been handed over."""
        if (ended := await asyncio.shield(self._ended())) is None:
            raise ChildProcessError("The process that watched over the command was killed, so the command was too.")
        return ended

    async def end(self) -> None:
        """Kill what is left, and wait for that even if cancelled, since nothing may be writing when a call ends."""
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
        await to_the_end(self._ended())

    def children(self) -> set[int]:
        """Return the program's process id, and those of the descendants whose parents have ended."""
        import psutil

        with suppress(psutil.NoSuchProcess):
            return {each.pid for each in psutil.Process(self._supervisor.pid).children()}
        return set()

    async def end_children(self, *, but: set[int]) -> None:
        """Kill the other children, and theirs in turn, while the program goes on."""
        while others := self.children() - but:
            for pid in others:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            await asyncio.sleep(POLL_S)

    def _ended(self) -> "asyncio.Task[Exit | None]":
        # The task belongs to no run, so that it is not cancelled with the run's own.
        self._ending = self._ending or asyncio.Task(self._see_out(), loop=self._loop, context=Context())
        return self._ending

    async def _see_out(self) -> Exit | None:
        report = b""
        with self._line, suppress(ConnectionError):
            while data := await self._loop.sock_recv(self._line, READ_BYTES):
                report += data
        status, timed_out, found_all = marshal.loads(report) if report else (0, False, False)
        while (not found_all and process.kill_tagged(self.tag)) or self._supervisor.poll() is None:
            await asyncio.sleep(POLL_S)
        for pipe in self._pipes:
            for _ in range(MAX_LAST_READS):
                if not self._read(pipe):
                    break
            self._loop.remove_reader(pipe)
            pipe.close()
        if hasattr(self, "stdin") and (self.stdin.get_write_buffer_size() or not self.stdin.is_closing()):
            self.stdin.abort()
        return Exit(status, timed_out) if report else None

    def _read(self, pipe: IO[bytes]) -> bool:
        try:
            data = os.read(pipe.fileno(), READ_BYTES)
        except BlockingIOError:
            return False
        if data:
            self._pipes[pipe](data)
        else:
            self._loop.remove_reader(pipe)
        return bool(data)


@asynccontextmanager
async def running(
    args: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    has_stdin: bool,
    stdout: Reader,
    stderr: Reader,
    timeout_s: float = math.inf,
) -> AsyncIterator[Program]:
    """Run a program with exactly this environment. Nothing of it is left after the block."""
    program = Program(has_stdin=has_stdin, stdout=stdout, stderr=stderr)
    try:
        await program.start(args, cwd, env, timeout_s)
        yield program
    finally:
        await program.end()


async def to_the_end(task: "asyncio.Future[Any]") -> None:
    """Wait for a task, and only then raise any cancellation that came meanwhile."""
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        raise cancelled
