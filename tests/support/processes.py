"""Running the real command, and watching the world from a test."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from support import world

PATIENCE_S = 60
TESTS = Path(__file__).parent.parent


def eventually(look, what="the condition", patience_s=PATIENCE_S):
    """Wait until `look` returns something true, and return that."""
    deadline = time.monotonic() + patience_s
    while not (found := look()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.01)
    return found


def reaches(fleet, run, *statuses):
    """Wait for a status, and return the run's details."""
    deadline = time.monotonic() + PATIENCE_S
    while (detail := fleet.show(run)).status not in statuses:
        assert time.monotonic() < deadline, f"{run} is {detail.status}, not {statuses}: {detail.because}"
        time.sleep(0.01)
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


class Cli:
    def __init__(self, url, folder):
        self.folder, self.started = folder, []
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

    def __call__(self, *args, status=0, **options):
        """Run a command to its end, and check its exit status."""
        options = {"cwd": self.folder, "env": self.env, "timeout": PATIENCE_S * 2} | options
        done = subprocess.run(self.command(*args), capture_output=True, text=True, **options)
        assert status is None or done.returncode == status, f"Exit {done.returncode}:\n{done.stdout}\n{done.stderr}"
        assert "Traceback (most" not in done.stderr, done.stderr
        return done

    def json(self, *args, status=0):
        return json.loads(self(*args, "--json", status=status).stdout)

    def spawn(self, *args):
        """Start a command in the background. Its output is in the file `.log`."""
        log = self.folder / f"process-{len(self.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(self.command(*args), cwd=self.folder, env=self.env, stdout=output, stderr=output)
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
