"""becalm, at its defaults."""

import asyncio

from system import Body

import becalm


class System:
    async def open(self, url: str, body: Body, *, charging: bool) -> None:
        call = (becalm.effect if charging else becalm.step)(body)

        @becalm.agent
        async def counter(run: int, steps: int) -> None:
            for number in range(steps):
                await call(run, number)

        self._agent, self._fleet, self._url = counter, becalm.Fleet(url), url
        await self._fleet.init.aio()
        self._worker = await becalm.Worker(counter, url=url).__aenter__()

    async def start(self, runs: int, steps: int) -> None:
        for run in range(runs):
            self._fleet.start(self._agent, run, steps)

    async def pause(self) -> None:
        await self._fleet.pause.aio(all=True, id="benchmark", reason="benchmark")

    async def resume(self) -> None:
        await self._fleet.resume.aio("benchmark", wait=False)

    async def finish(self) -> None:
        while await self._fleet.ls.aio(status=["queued", "running"], limit=1):
            await asyncio.sleep(0.05)

    async def recover(self) -> None:
        await self.finish()
