"""Real processes that skip the cost of imports: each is forked from a server that has made them already.

A server is a module whose `main` imports what it needs and then calls `serve`. Its processes share one hash seed.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe


class ForkServer:
    """The server of a module, with `args` in its sys.argv. It ends when this process does."""

    def __init__(self, module, *args, env):
        self._channel, theirs = socket.socketpair()
        with theirs:
            # Imports make many objects and little garbage, so the collector is off until `serve`.
            program = f"import gc; gc.disable(); import {module}; {module}.main()"
            command = [sys.executable, "-c", program, *args]
            self._server = subprocess.Popen(command, env=env, stdin=theirs, stdout=subprocess.DEVNULL)

    def start(self, job, *, cwd, env, stdout, stderr, stdin=None):
        """Start a process, in which `serve` returns the job. The streams are open files."""
        ours, theirs = Pipe()
        with theirs, open(os.devnull) as nothing:
            files = (theirs, stdin or nothing, stdout, stderr)
            socket.send_fds(self._channel, [b"."], [file.fileno() for file in files])
        ours.send((job, cwd, dict(env)))
        return Process(ours)


class Process:
    """The part of subprocess.Popen that tests use."""

    def __init__(self, parent):
        self._parent, self.pid, self.returncode = parent, parent.recv(), None

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not self._parent.poll(timeout):
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
            with self._parent:
                self._parent.recv()
                self._parent.send("collect it")
                self.returncode = self._parent.recv()
        return self.returncode

    def finish(self, timeout):
        """Wait for its exit status, and kill it if the wait fails."""
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def serve():
    """Fork for each job. Returns the job in its new process, which has the job's folder, variables and streams."""
    gc.freeze()
    gc.enable()
    test, *streams = _fork_for_each_request()
    with Connection(test) as test:
        job, cwd, env = test.recv()
        if child := os.fork():
            _report_on(child, test)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    return job


def _report_on(child, test):
    """Tell the test how the child ended, which only its parent can learn. As with Popen, it is a zombie until then."""
    with suppress(OSError, EOFError):
        test.send(child)
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        test.send("ended")
        test.recv()
        test.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def _fork_for_each_request():
    """Returns the request's file descriptors, in a new process."""
    with socket.socket(fileno=os.dup(0)) as channel:
        while descriptors := socket.recv_fds(channel, 1, 4)[1]:
            if os.fork() == 0:
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:  # Those that have ended.
                    pass
    os._exit(0)
