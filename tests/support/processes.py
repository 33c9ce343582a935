"""Running the real command, and watching the world from a test."""

import json
import os
import subprocess
import sys
import textwrap
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

from support import world
from support.forks import ForkServer

PATIENCE_S = 60
TESTS = Path(__file__).parent.parent
READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_")


def _sleep_between_looks(began):
    """Looking takes CPU time, so a long wait looks less often."""
    time.sleep(min(0.1, 0.01 + (time.monotonic() - began) / 10))


def eventually(look, what="the condition", patience_s=PATIENCE_S):
    """Wait until `look` returns something true, and return that."""
    began = time.monotonic()
    while not (found := look()):
        assert time.monotonic() < began + patience_s, f"Gave up waiting for {what}."
        _sleep_between_looks(began)
    return found


def reaches(fleet, run, *statuses):
    """Wait for a status, and return the run's details."""
    began = time.monotonic()
    while (detail := fleet.show(run)).status not in statuses:
        assert time.monotonic() < began + PATIENCE_S, f"{run} is {detail.status}, not {statuses}: {detail.because}"
        _sleep_between_looks(began)
    return detail


class World:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def lines(self, log):
        return world.lines(log)

    def arrival(self, door, count=1):
        """Wait until code has come to the door this many times. Returns the ids of its processes."""
        eventually(lambda: len(self.lines(f"at-{door}")) >= count, f"{count} at {door}")
        return [int(pid) for pid in self.lines(f"at-{door}")]

    def open(self, door):
        (self.folder / f"open-{door}").touch()


@cache
def _command_server(**read_at_start):
    """Python reads some variables only as it starts, so each set of their values has a server."""
    return ForkServer("support.command_server", env=read_at_start)


class Cli:
    """Runs each command in a forked process of its own. For a new interpreter, give `command` to subprocess."""

    def __init__(self, url, folder, transport=lambda args, env: env):
        self.folder, self.started, self._transport = folder, [], transport
        self.env = {**os.environ, "BECALM_URL": url, "BECALM_ACTOR": "tester", "PYTHONPATH": str(TESTS)}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.started:
            process.kill()
            process.wait()
            print(process.log.read_text(errors="replace"))

    def write(self, source, name="agents.py"):
        """Write a module that can use asyncio, becalm and support.world's functions."""
        header = "import asyncio\nimport becalm\nfrom support.world import *\n"
        (self.folder / name).write_text(header + textwrap.dedent(source))
        return name

    def __call__(self, *args, status=0, input="", env=None):
        """Run a command to its end, and check its exit status."""
        with TemporaryFile("w+") as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
            stdin.write(input)
            stdin.seek(0)
            process = self._start(args, env or self.env, stdin=stdin, stdout=stdout, stderr=stderr)
            process.finish(PATIENCE_S * 2)
            stdout.seek(0)
            stderr.seek(0)
            done = subprocess.CompletedProcess(args, process.returncode, stdout.read(), stderr.read())
        assert status is None or done.returncode == status, f"Exit {done.returncode}:\n{done.stdout}\n{done.stderr}"
        assert "Traceback (most" not in done.stderr, done.stderr
        return done

    def json(self, *args, status=0):
        return json.loads(self(*args, "--json", status=status).stdout)

    def spawn(self, *args):
        """Start a command in the background. Its output is in the file `.log`."""
        log = self.folder / f"process-{len(self.started)}.log"
        with log.open("w") as output:
            process = self._start(args, self.env, stdout=output, stderr=output)
        process.log = log
        self.started.append(process)
        return process

    def worker(self, *args, file="agents.py"):
        return self.spawn("worker", file, *args)

    def work(self, *args, file="agents.py", status=0):
        """Run a worker until the fleet is idle."""
        return self("worker", file, "--until-idle", *args, status=status)

    def command(self, *args):
        return [sys.executable, "-m", "becalm", *map(str, args)]

    def _start(self, args, env, **streams):
        server = _command_server(**{name: env[name] for name in sorted(env) if name.startswith(READ_AT_START)})
        return server.start(list(map(str, args)), cwd=self.folder, env=self._transport(args, env), **streams)
