"""What the demo's stories share: a store, an application, worker processes, and the tally."""

import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from becalm.demo import app
from becalm.fleet.fleet import Fleet
from becalm.fleet.runs.details import RunDetail
from becalm.model.errors import TimedOut

PATIENCE_S = 120


@dataclass
class Outcome:
    duplicated: int = 0
    lost: int = 0
    counted: dict[str, int] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    seconds: float = 0.0


class Stage:
    """The fleet, application and workers on which the demo's stories run."""

    def __init__(self, folder: Path, say: Callable[[str, str], None]) -> None:
        """`say` takes a style ("heading", "command" or "text") and a line."""
        self.folder, self._say = folder, say
        self.url = f"sqlite:///{folder}/fleet.db"
        self.fleet = Fleet(self.url, actor="demo")
        self.fleet.init()
        self.app = app.Database(folder / "app.db")
        self.app.run(app.SCHEMA)
        self.workers: list[subprocess.Popen[bytes]] = []
        self.outcome = Outcome()
        # The user's own settings must not reach the demo's processes, nor the demo the user's fleet.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("BECALM_")}
        self.env = inherited | {"no_proxy": "127.0.0.1"}
        self.env |= {"BECALM_URL": self.url, "BECALM_ACTOR": "demo", "DEMO_DATABASE": str(folder / "app.db")}

    def heading(self, text: str) -> None:
        self._say("heading", text)

    def say(self, text: str) -> None:
        for line in text.splitlines():
            self._say("text", line)

    def typed(self, command: str) -> None:
        """Show the command that does what the story does next."""
        self._say("command", f"becalm {command}")

    def command(self, *args: str) -> str:
        self.typed(" ".join(args))
        done = subprocess.run(becalm(*args), env=self.env, cwd=self.folder, capture_output=True, text=True)
        return done.stdout + done.stderr

    def start_workers(self, count: int, *releases: str) -> None:
        modules = [f"becalm.demo.releases.{release}" for release in releases]
        with (self.folder / "workers.log").open("ab") as log:
            for _ in range(count):
                command = becalm("worker", *modules, "--concurrency", "100", "--drain", "5s")
                self.workers.append(subprocess.Popen(command, env=self.env, cwd=self.folder, stdout=log, stderr=log))
        pids = {worker.pid for worker in self.workers}
        self.wait_for(lambda: pids <= {worker.pid for worker in self.fleet.workers()}, "the workers to start")

    def stop_workers(self) -> None:
        stopping, self.workers = self.workers, []
        for worker in stopping:
            worker.terminate()
        for worker in stopping:
            try:
                worker.wait(10)
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.wait()

    def kill_worker(self, pid: int) -> None:
        (worker,) = (worker for worker in self.workers if worker.pid == pid)
        self.workers.remove(worker)
        worker.kill()
        worker.wait()

    def wait_for(self, look: Callable[[], Any], what: str) -> Any:
        deadline = time.monotonic() + PATIENCE_S
        while not (found := look()):
            if time.monotonic() > deadline or any(worker.poll() is not None for worker in self.workers):
                log = (self.folder / "workers.log").read_text(errors="replace")[-2000:]
                raise TimedOut(f"The demo gave up waiting for {what}. Its workers last said:\n{log}")
            time.sleep(0.02)
        return found

    def wait_for_agent(self, agent: str) -> None:
        """Wait until none of the agent's runs is moving."""
        self.wait_for(lambda: not self.fleet.ls(agent=agent, status=["queued", "running"], limit=1), f"{agent} to rest")

    def wait_for_run(self, run: str) -> RunDetail:
        self.wait_for(lambda: self.fleet.ls(run)[0].status not in ("queued", "running"), f"{run} to rest")
        return self.fleet.show(run)

    def tally(self, what: str, expected: Iterable[object], found: Iterable[object]) -> None:
        """Compare what the application's data should hold with what it does."""
        should, does = Counter(expected), Counter(found)
        duplicated, lost = (does - should).total(), (should - does).total()
        self.outcome.duplicated += duplicated
        self.outcome.lost += lost
        self.outcome.counted[what] = does.total()
        self.say(f"Counted {what}: {does.total():,} of {should.total():,}, {duplicated} duplicated, {lost} lost.")


def becalm(*args: str) -> list[str]:
    return [sys.executable, "-m", "becalm", *args]
