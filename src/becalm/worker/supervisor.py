"""Keeping several worker processes running, and draining them as one. It runs no agent's code, and has no store."""

import json
import logging
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from becalm.model.duration import human
from becalm.worker import health, relay
from becalm.worker.supervised import BEAT_S, LINE, STOPS

log = logging.getLogger("becalm")

FIRST_DELAY_S, LONGEST_DELAY_S = 0.5, 30.0
STEADY_S = 60.0
"""After a process that lasted this long, the delay starts again from the shortest."""
POLL_S, LAST_LINES_S = 0.05, 0.5
ERROR, TIMED_OUT = 1, 3


@dataclass
class Outcome:
    """How the processes ended, taken together."""

    agents: list[str] = field(default_factory=list)
    drained: bool = False
    errors: dict[str, int] = field(default_factory=dict)
    """Each message once, in order, with its exit status."""


@dataclass
class _Process:
    popen: subprocess.Popen[bytes]
    said: dict[str, Any] = field(default_factory=dict)
    """The latest of each: agents (once it is up), not_live, not_ready, stopped, and error with status and may_pass."""
    heard_at: float = field(default_factory=time.monotonic)
    overdue: bool = False

    def describe_end(self) -> str:
        status = self.popen.returncode
        how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
        return f"Worker process {self.popen.pid} {how}."


class Supervisor:
    """Each place for a process has a thread, which starts it, listens to it, stops it and replaces it."""

    def __init__(self, command: Sequence[str], count: int, *, patience_s: float, lease_s: float) -> None:
        """A process that is still there `patience_s` after it was told to stop is killed."""
        self._command, self._patience_s, self._lease_s = command, patience_s, lease_s
        self._processes: list[_Process | None] = [None] * count
        self._kill_at: float | None = None
        self._outcome = Outcome()

    def run(self) -> Outcome:
        """Return once every process has ended: because of `stop`, because it is idle, or because one cannot start."""
        threads = [threading.Thread(target=self._keep, args=(place,)) for place in range(len(self._processes))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self._outcome.drained = self._kill_at is not None
        return self._outcome

    def stop(self) -> None:
        """Begin the drain. Safe to call more than once, and from any thread or signal handler."""
        self._kill_at = self._kill_at or time.monotonic() + self._patience_s

    def not_live(self) -> str | None:
        """One that has ended is no reason: it is about to be replaced."""
        return self._first_reason("not_live", health.BLOCKED_LEASES * self._lease_s)

    def not_ready(self) -> str | None:
        if self._kill_at is not None:
            return health.DRAINING
        if not all(process and "not_ready" in process.said for process in self._processes):
            return health.STARTING
        return self._first_reason("not_ready", self._lease_s)

    def _first_reason(self, probe: str, silence_s: float) -> str | None:
        for process in self._processes:
            if process is None or probe not in process.said:
                continue
            silent = time.monotonic() - process.heard_at > silence_s + BEAT_S
            if why := "It does not answer." if silent else process.said[probe]:
                return f"Process {process.popen.pid}: {why}"
        return None

    def _keep(self, place: int) -> None:
        # A process inherits this, so that a Ctrl-C cannot reach it before it has its handler.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
        delay_s, replacing = FIRST_DELAY_S, False
        while self._kill_at is None:
            began = time.monotonic()
            try:
                process = self._run_one(place)
            except OSError as error:
                return self._fail(f"Cannot start a worker process: {error.strerror}. Give --processes fewer.", ERROR)
            if not self._is_to_be_replaced(process, replacing):
                return None
            delay_s = FIRST_DELAY_S if time.monotonic() - began > STEADY_S else delay_s
            why = " ".join(filter(None, [process.describe_end(), process.said.get("error")]))
            with relay.writing:
                log.warning("%s Another starts in %s.", why, human(delay_s))
            start_at = time.monotonic() + delay_s
            while self._kill_at is None and time.monotonic() < start_at:
                time.sleep(POLL_S)
            delay_s, replacing = min(2 * delay_s, LONGEST_DELAY_S), True
        return None

    def _is_to_be_replaced(self, process: _Process, replacing: bool) -> bool:
        """If not, and it ended badly, the command fails."""
        said, status, stopping = process.said, process.popen.returncode, self._kill_at is not None
        if said.get("stopped") == "idle" or (
            stopping and ("stopped" in said or (status == 0 and not said.get("agents")))
        ):
            return False
        # What kept a replacement from starting may pass, as it did not keep the first one. Unless it says otherwise.
        if not stopping and ("agents" in said or (replacing and said.get("may_pass", True))):
            return True
        if process.overdue:
            self._fail(
                f"Worker process {process.popen.pid} outlasted the drain and was killed, which counts as a crash. "
                "Allow more time with --drain.",
                TIMED_OUT,
            )
        elif "error" in said:
            self._fail(said["error"], said["status"])
        elif "agents" in said:
            self._fail(f"{process.describe_end()} It had not parked its runs, which counts as a crash.", ERROR)
        elif not stopping:
            self._fail(f"{process.describe_end()} It had yet to start. Try it without --processes.", ERROR)
        return False

    def _fail(self, error: str, status: int) -> None:
        self._outcome.errors.setdefault(error, status)
        self.stop()

    def _run_one(self, place: int) -> _Process:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                env, pipe = os.environ | {LINE: str(theirs.fileno())}, subprocess.PIPE
                popen = subprocess.Popen(self._command, env=env, pass_fds=[theirs.fileno()], stdout=pipe, stderr=pipe)
            relays = [relay.start(source, to) for source, to in ((popen.stdout, 1), (popen.stderr, 2)) if source]
            process = self._processes[place] = _Process(popen)
            self._follow(process, ours)
        self._processes[place] = None
        for thread in relays:
            thread.join(LAST_LINES_S)  # Something that it started may keep the pipe open.
        return process

    def _follow(self, process: _Process, line: socket.socket) -> None:
        """Until it has ended. The end of the line does not tell that, since a fork of it may keep that open."""
        popen, told, unread = process.popen, False, bytearray()
        while True:
            ended = popen.poll() is not None
            for facts in _received(line, unread):
                process.said, process.heard_at = process.said | facts, time.monotonic()
                self._outcome.agents = facts.get("agents", self._outcome.agents)
            if ended:
                return
            if self._kill_at is not None and not told:
                told = True
                popen.terminate()
            elif self._kill_at is not None and time.monotonic() > self._kill_at:
                process.overdue = True
                popen.kill()
            time.sleep(POLL_S)


def _received(line: socket.socket, unread: bytearray) -> Iterator[dict[str, Any]]:
    with suppress(BlockingIOError):
        while chunk := line.recv(65536, socket.MSG_DONTWAIT):
            unread += chunk
    *whole, unread[:] = unread.split(b"\n")
    return map(json.loads, whole)
