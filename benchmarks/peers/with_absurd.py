"""Absurd. It has no pause, so each task checks a flag in its own process and then waits for an event."""

import asyncio
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from absurd_sdk import AsyncAbsurd
from system import LANES, Ask, Body, Pay


class System:
    async def open(self, url: str, body: Body, *, charging: bool) -> None:
        async def counter(params: dict[str, int], context: Any) -> None:
            for number in range(params["steps"]):
                if self._held:
                    await context.await_event("resume")
                await context.step(f"step-{number}", partial(body, params["run"], number))

        await self._serve(url, counter, claim_s=1 if charging else 120)

    async def _serve(self, url: str, task: Any, *, claim_s: int) -> None:
        self._db = await psycopg.AsyncConnection.connect(url, autocommit=True)
        if not await self._count("pg_namespace WHERE nspname = 'absurd'"):
            absurdctl = Path(sys.executable).with_name("absurdctl")
            subprocess.run([absurdctl, "init", "-d", url], check=True, capture_output=True)
        self._held, self._claim_s, self._workers = False, claim_s, []
        self._clients = [AsyncAbsurd(url) for _ in range(LANES)]
        for client in self._clients:
            client.register_task("agent")(task)
        await self._clients[0].create_queue()

    async def start(self, runs: int, steps: int) -> None:
        for run in range(runs):
            await self._clients[0].spawn("agent", {"run": run, "steps": steps})
        self._work(runs)

    def _work(self, runs: int) -> None:
        options = {"concurrency": -(-runs // LANES), "poll_interval": 0.02, "claim_timeout": self._claim_s}
        self._workers = [asyncio.create_task(client.start_worker(**options)) for client in self._clients[:runs]]

    async def pause(self) -> None:
        self._held = True
        await self._until_none("state = 'running'", 0.005)

    async def resume(self) -> None:
        self._held = False
        await self._clients[0].emit_event("resume")

    async def finish(self) -> None:
        await self._until_none("state <> 'completed'", 0.05)

    async def recover(self) -> None:
        self._work(1)
        await self.finish()

    async def _until_none(self, where: str, poll_s: float) -> None:
        while await self._count(f"absurd.t_default WHERE {where}"):
            await asyncio.sleep(poll_s)

    async def _count(self, rows: str) -> int:
        return (await (await self._db.execute(f"SELECT count(*) FROM {rows}")).fetchall())[0][0]


class Conversations(System):
    async def open(self, url: str, ask: Ask, pay: Pay) -> None:
        async def talker(params: dict[str, int], context: Any) -> None:
            run, transcript = params["run"], []
            for number in range(params["steps"]):
                transcript.append(await context.step(f"turn-{number}", partial(ask, run, transcript)))
            await context.await_event(f"review-{run}")
            await context.step("pay", partial(pay, run))

        await self._serve(url, talker, claim_s=120)

    async def start(self, runs: int, steps: int) -> None:
        self._runs = runs
        await super().start(runs, steps)

    async def approve(self) -> None:
        for run in range(self._runs):
            await self._clients[0].emit_event(f"review-{run}")
