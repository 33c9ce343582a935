"""DBOS. It has no pause, so its workflows are cancelled and resumed."""

import asyncio
import sqlite3
from contextlib import closing

from dbos import DBOS, SetWorkflowID
from system import Ask, Body, Pay


def configure(url: str) -> None:
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            db.execute("PRAGMA journal_mode = WAL")
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "CRITICAL", "enable_otlp": False})


class System:
    async def open(self, url: str, body: Body, *, charging: bool) -> None:
        configure(url)
        step = DBOS.step()(body)

        @DBOS.workflow()
        async def counter(run: int, steps: int) -> None:
            for number in range(steps):
                await step(run, number)

        self._workflow, self._ids = counter, ["run-0"]
        DBOS.launch()

    async def start(self, runs: int, steps: int) -> None:
        self._ids = [f"run-{run}" for run in range(runs)]
        await asyncio.gather(*(self._start(run, steps) for run in range(runs)))

    async def _start(self, run: int, steps: int) -> None:
        with SetWorkflowID(self._ids[run]):
            await DBOS.start_workflow_async(self._workflow, run, steps)

    async def pause(self) -> None:
        await DBOS.cancel_workflows_async(self._ids)

    async def resume(self) -> None:
        await DBOS.resume_workflows_async(self._ids)

    async def finish(self) -> None:
        while await DBOS.list_workflows_async(status=["PENDING", "ENQUEUED"], limit=1, load_input=False):
            await asyncio.sleep(0.05)

    async def recover(self) -> None:
        await self.finish()


class Conversations(System):
    async def open(self, url: str, ask: Ask, pay: Pay) -> None:
        configure(url)
        turn, paying = DBOS.step()(ask), DBOS.step()(pay)

        @DBOS.workflow()
        async def talker(run: int, turns: int) -> None:
            transcript: list[str] = []
            for _ in range(turns):
                transcript.append(await turn(run, transcript))
            if await DBOS.recv_async("review", timeout_seconds=600):
                await paying(run)

        self._workflow = talker
        DBOS.launch()

    async def approve(self) -> None:
        await asyncio.gather(*(DBOS.send_async(run, True, "review") for run in self._ids))
