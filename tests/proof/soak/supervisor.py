"""Worker processes, kept going as a supervisor would."""

import multiprocessing.connection
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

from proof.soak import worker, world

# Forked from a process that has imported becalm, a worker starts in milliseconds.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["proof.soak.preload"])
# Starting a process asks after all the others, and a status that two threads ask for at once is lost.
_asking = threading.Lock()


class Slot:
    """The place of one worker. `link` is its way to the store."""

    def __init__(self, soak, link):
        self._soak, self.link = soak, link
        self._process = self.name = self.lease_s = None

    def fill(self, release, lease_s, concurrency):
        """Start a worker, unless one is running."""
        if self._process is not None and self._status() is not None:
            self._clear(expected=worker.STORE_WAS_AWAY)
        if self._process is None:
            options = {"lease": lease_s, "dead_after": lease_s, "concurrency": concurrency}
            with _asking:
                self._process = FORKS.Process(
                    target=worker.work, args=(dict(os.environ), self.link.url, release, options)
                )
                self._process.start()
            self.name, self.lease_s = world.name_of(self._process.pid), lease_s

    def in_flight(self):
        return self._soak.world.in_flight(self.name)

    def is_frozen(self):
        with suppress(OSError):
            return Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"
        return False

    def signal(self, number):
        if self._status() is None:
            os.kill(self._process.pid, number)

    def kill(self):
        """Returns the kinds of the calls that this cut off, or None if the worker had already gone."""
        if self._process is None:
            return None
        world.note("died", process=self.name)
        self._process.kill()
        self._await_exit()
        if self._status() == 0:
            self._clear(expected=0)
            return None
        return self._clear(expected=-signal.SIGKILL)

    def ask_to_stop(self):
        world.note("stopping", process=self.name, drain_s=worker.DRAIN_S)
        self._process.terminate()

    def stop(self):
        self.ask_to_stop()
        self._await_exit()
        self._clear(expected=0)

    def _status(self):
        with _asking:
            return self._process.exitcode

    def _await_exit(self):
        multiprocessing.connection.wait([self._process.sentinel])

    def _clear(self, expected):
        if (status := self._status()) not in (expected, worker.STORE_WAS_AWAY):
            self._soak.problems.append(f"worker {self.name} exited with status {status}")
        with _asking:
            self._process.close()
        self._process = None
        return self._soak.world.end_calls_of(self.name)
