"""What a test of an adapter holds: a fleet, a scripted model, and a way to work them in a new process."""

import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.llm.adapters import ADAPTERS
from support.llm.forks import work_in_a_process
from support.llm.jobs import MODELS
from support.llm.server import script

RUN = "run-1"


def adapters(*features, every_wire=False, sync=False):
    """Run a test with each adapter that has these features.

    `sync` is for a test that depends on the calling style. It adds the sync form, on the first wire, of each adapter
    that has both.
    """
    cases = []
    for name, adapter in ADAPTERS.items():
        if set(features) <= set(adapter["FEATURES"]):
            wires, (first, *others) = adapter["WIRES"], adapter["STYLES"]
            cases += [(name, wire, first) for wire in wires[: None if every_wire else 1]]
            cases += [(name, wires[0], style) for style in others if sync]
    return rigs(cases)


def rigs(cases):
    """Run a test with each of these: an adapter, a wire, and "async" or "sync"."""
    return pytest.mark.parametrize("rig", cases, ids="-".join, indirect=True)


@dataclass
class Rig:
    fleet: object
    server: object
    world: object
    adapter: str
    log: Path
    job: dict

    def start(self, *turns, **job):
        """Start the run. `job` sets fields of the Job for every worker of this test."""
        self.job |= job
        self.fleet.start("assistant", script(*turns), id=RUN)

    def work(self, status=None, *, killed=False, **job):
        """Work in a new process until the fleet is idle. Returns the run, after checking its status."""
        job = {"model": MODELS[self.job["wire"]]} | self.job | job
        exit_status = work_in_a_process(self.adapter, job, self.log)
        assert exit_status == (-signal.SIGKILL if killed else 0), self.log.read_text()
        run = self.fleet.show(RUN)
        assert status in (None, run.status), f"{run.status}: {run.because}\n{run.error}\n{run.trace}"
        return run

    def resume(self):
        for hold in self.fleet.holds():
            self.fleet.resume(hold.id, wait=False)

    def pause(self, *_):
        self.fleet.pause(all=True, reason="test", wait=False)

    @property
    def tools_run(self):
        return self.world.lines("tools")

    @property
    def shown(self):
        """The text in the run's live output."""
        return "".join(chunk.value for chunk in self.fleet.output(RUN).chunks if chunk.kind == "text")
