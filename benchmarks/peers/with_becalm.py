"""becalm, at its defaults."""

import asyncio
import threading
from typing import Any

from system import Ask, Body, Pay

import becalm


def work(agent: Any, url: str) -> None:
    """Give the worker an event loop of its own, as `becalm worker` does."""
    threading.Thread(target=asyncio.run, args=[becalm.Worker(agent, url=url).run()], daemon=True).start()


class System:
    async def open(self, url: str, body: Body, *, charging: bool) -> None:
        call = (becalm.effect if charging else becalm.step)(body)

        @becalm.agent
        async def counter(run: int, steps: int) -> None:
            for number in range(steps):
                await call(run, number)

        self._agent, self._fleet, self._url = counter, becalm.Fleet(url), url
        await self._fleet.init.aio()

    async def start(self, runs: int, steps: int) -> None:
        for run in range(runs):
            self._fleet.start(self._agent, run, steps)
        work(self._agent, self._url)

    async def pause(self) -> None:
        await self._fleet.pause.aio(all=True, id="benchmark", reason="benchmark")

    async def resume(self) -> None:
        await self._fleet.resume.aio("benchmark", wait=False)

    async def finish(self) -> None:
        while await self._fleet.ls.aio(status=["queued", "running"], limit=1):
            await asyncio.sleep(0.05)

    async def recover(self) -> None:
        work(self._agent, self._url)
        await self.finish()


class Conversations:
    """Under one shared budget, which the peers do not have."""

    async def open(self, url: str, ask: Ask, pay: Pay) -> None:
        @becalm.step(reserve_usd="0.01")
        async def turn(run: int, transcript: list[str]) -> str:
            becalm.spend(usd="0.01")
            return await ask(run, transcript)

        reviewed = becalm.effect(review=becalm.Review())(pay)

        @becalm.agent
        async def talker(run: int, turns: int) -> None:
            transcript: list[str] = []
            for _ in range(turns):
                transcript.append(await turn(run, transcript))
            await reviewed(run)

        self._agent, self._fleet, self._url = talker, becalm.Fleet(url), url
        await self._fleet.init.aio()
        await self._fleet.set_budget.aio("shared", all=True, usd=1_000_000)

    async def start(self, runs: int, turns: int) -> None:
        self._unapproved = runs
        for run in range(runs):
            self._fleet.start(self._agent, run, turns)
        work(self._agent, self._url)

    async def approve(self) -> None:
        while self._unapproved:
            for review in await self._fleet.reviews.aio():
                await self._fleet.approve.aio(review.id)
                self._unapproved -= 1
            await asyncio.sleep(0.01)
