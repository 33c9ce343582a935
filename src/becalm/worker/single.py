"""`becalm.run`: start one run and work it here."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from becalm.fleet.details import RunDetail
from becalm.fleet.fleet import Fleet
from becalm.fleet.starting import NOTHING
from becalm.model.errors import BadInput, UsageError
from becalm.model.scope import Scope
from becalm.runtime.agents import Agent, defined_agents
from becalm.store import scopes
from becalm.worker.worker import Worker


class _Run:
    """Start one run, or pick it up if the id exists, and work it and its children until it ends or parks.

    `input` gives the arguments by name, as in `Fleet.start`.
    Returns the run as `Fleet.show` does, with its exact result. In async code, use `await becalm.run.aio(...)`.
    """

    def __call__(
        self,
        agent: Agent[..., Any],
        *args: object,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        input: object = NOTHING,
        url: str | os.PathLike[str] | None = None,
    ) -> RunDetail:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise UsageError("becalm.run() cannot be used in a running event loop. Use: await becalm.run.aio(...)")
        return asyncio.run(self.aio(agent, *args, id=id, labels=labels, input=input, url=url))

    async def aio(
        self,
        agent: Agent[..., Any],
        *args: object,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        input: object = NOTHING,
        url: str | os.PathLike[str] | None = None,
    ) -> RunDetail:
        if not isinstance(agent, Agent):
            raise BadInput(f"{agent!r} is not an agent. Mark it with @becalm.agent.")
        fleet = Fleet(url)
        run = await fleet.start.aio(agent, *args, id=id, labels=labels, input=input)
        # Any agent in the process may be spawned. Of two with one name, the one nearest to this agent counts.
        nearest = sorted(defined_agents(), key=lambda each: each.fn.__module__ == agent.fn.__module__)
        worker = Worker({each.name: each for each in (*nearest, agent)}.values(), url=url)
        await work_only(worker, run.id).run(until_idle=True)
        detail = await fleet.show.aio(run.id)
        return (
            replace(detail, result=await fleet.result.aio(run.id, agent=agent)) if detail.status == "done" else detail
        )


def work_only(worker: Worker, run_id: str) -> Worker:
    """Limit a worker to one run and its descendants."""
    worker._among = scopes.covered(Scope(ids=(run_id,)))
    return worker


run = _Run()
