"""pydantic-ai's own suite for durable engines."""

import asyncio

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import becalm
from becalm.integrations._models.calls import Models
from becalm.integrations._tools.calls import Tools
from becalm.integrations.pydantic_ai.engine import Durability


class Engine:
    """Each run parks after its answer, so that a new execution must replay and validate all of it."""

    name = "becalm"

    def __init__(self, fleet, url):
        self.fleet, self.url = fleet, url

    def durability(self):
        return Durability(Models({}), Tools(None))

    async def run(self, agent, prompt):
        @becalm.agent
        async def subject():
            try:
                self.output = (await agent.run(prompt)).output
            except Exception as error:
                self.output = error
            while True:
                await becalm.receive("again")

        self.subject = subject
        return await self._work(self.fleet.start(subject).id)

    async def recover(self, run, *, after=None):
        if after is None:
            self.fleet.send(run.id, "again", None)
        else:
            self.fleet.rewind(run.id, to=self._calls(run.id)[after - 1].number)
        return await self._work(run.id)

    async def _work(self, id):
        self.output = None
        worker = becalm.Worker([self.subject], url=self.url)
        await asyncio.to_thread(asyncio.run, worker.run(until_idle=True))
        detail = self.fleet.show(id)
        assert detail.status == "waiting", detail.because
        done, failed = ([call.name for call in self._calls(id) if call.status == each] for each in ("done", "failed"))
        return EngineRun(id, self.output, done, failed=failed)

    def _calls(self, id):
        timeline = self.fleet.show(id, last=1000).timeline
        return [call for call in timeline if call.name != "receive again" and call.status != "set_aside"]


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, fleet, url):
        return Engine(fleet, url)
