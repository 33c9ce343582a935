"""A temporary store, and a worker for it."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from becalm.fleet.fleet import Fleet
from becalm.fleet.runs.details import RunDetail
from becalm.runtime.state.agents import Agent
from becalm.runtime.state.execution import outside
from becalm.store import clock
from becalm.store.restores import watermarks
from becalm.testing.crashing import CrashableWorker
from becalm.testing.fakes import Substitutes
from becalm.testing.idling import skip_waits
from becalm.worker import loading
from becalm.worker.host import Host

LEASE = "24h"
"""No peer could take a run over, and a test may sit in a debugger."""


class SandboxWorker(CrashableWorker):
    def __init__(self, agents: Iterable[Agent[..., Any]], url: str, substitutes: Substitutes) -> None:
        super().__init__(agents, url=url, lease=LEASE, dead_after=LEASE)
        self._substitutes = substitutes

    async def _place_runs(self, host: Host, until_idle: bool) -> None:
        host.substitute = self._substitutes.substitute
        skipping = asyncio.Task(skip_waits(host), context=outside())
        try:
            await super()._place_runs(host, until_idle)
        finally:
            skipping.cancel()


class Sandbox:
    """A store in a temporary folder, its fleet, and the agents that its workers serve."""

    def __init__(self, substitutes: Substitutes) -> None:
        self._folder = TemporaryDirectory(prefix="becalm-", ignore_cleanup_errors=True)
        self.url = f"sqlite:///{Path(self._folder.name, 'fleet.db')}"
        self.fleet = Fleet(self.url, actor="test")
        watermarks.temporary_stores.add(self.fleet._store.dialect.shown)
        self.fleet.init()
        self._substitutes = substitutes
        self._agents: dict[str, Agent[..., Any]] = {}

    def serve(self, agent: Agent[..., Any]) -> None:
        self._agents[loading.require_agent(agent).name] = agent

    def worker(self) -> SandboxWorker:
        return SandboxWorker(loading.with_neighbours(self._agents.values()), self.url, self._substitutes)

    def advance(self, seconds: float) -> None:
        with self.fleet._store.write() as tx:
            clock.advance(tx, seconds)

    def show(self, run: str) -> RunDetail:
        """With the exact result."""
        detail = self.fleet.show(run)
        if detail.status != "done":
            # The worker exists only while the test waits for it, so its absence explains nothing.
            reasons = [line for line in (detail.because or "").splitlines() if not line.startswith("No live worker")]
            return replace(detail, because="\n".join(reasons) or None)
        return replace(detail, result=self.fleet.result(run, agent=self._agents.get(detail.agent)))

    def close(self) -> None:
        watermarks.temporary_stores.discard(self.fleet._store.dialect.shown)
        self.fleet._store.close()
        self._folder.cleanup()
