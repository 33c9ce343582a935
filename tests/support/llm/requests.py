"""Every adapter that makes model requests, worked by a worker inside the test's process."""

import importlib
from dataclasses import dataclass

import pytest

import becalm
from support.embedded import work
from support.llm.adapters import ADAPTERS
from support.llm.jobs import MODELS, Job
from support.llm.rig import RUN
from support.llm.server import script

AWAITED = [name for name, adapter in ADAPTERS.items() if name != "mcp" and "async" in adapter["STYLES"]]
CASES = [(name, wire) for name in AWAITED for wire in ADAPTERS[name]["WIRES"]]


def askers(*wires):
    """Run a test with each adapter, once for each of these wires that it has. With none, only for its first."""
    cases = [(name, wire) for name, wire in CASES if wire in (wires or ADAPTERS[name]["WIRES"][:1])]
    return pytest.mark.parametrize("asker", cases, ids="-".join, indirect=True)


@dataclass
class Asker:
    fleet: object
    url: str
    server: object
    adapter: str
    wire: str

    async def ask(self, instructions="Help with the shop.", prompt=None, **job):
        """Have the adapter's agent answer one prompt."""
        adapter = importlib.import_module(f"support.llm.adapters.{self.adapter}")
        job = {"model": MODELS[self.wire], "instructions": instructions, "adapter": adapter} | job
        return await adapter.chat(Job(self.url, self.server.url, self.wire, **job), prompt or script())

    def deploy(self, code, status="done"):
        """Lift every hold, and work the run with this as its agent's code. Returns the run."""
        importlib.import_module(f"support.llm.adapters.{self.adapter}")

        @becalm.agent
        async def assistant():
            return await code()

        self.fleet.start(assistant, id=RUN)
        for hold in self.fleet.holds():
            self.fleet.resume(hold.id, wait=False)
        work(self.url, assistant)
        run = self.fleet.show(RUN)
        assert run.status == status, f"{run.status}: {run.because}\n{run.error}\n{run.trace}"
        return run

    def pause_at_request(self, number):
        self.server.on_request = lambda request: (
            len(self.server.requests) == number and self.fleet.pause(all=True, reason="test", wait=False)
        )
