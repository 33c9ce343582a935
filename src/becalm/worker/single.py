"""`becalm.run`: start one run and work it here."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from becalm.fleet.fleet import Fleet
from becalm.fleet.runs.details import RunDetail
from becalm.fleet.runs.starting import NOTHING
from becalm.model.scope import Scope
from becalm.runtime.state.agents import Agent
from becalm.store import scopes
from becalm.worker import loading
from becalm.worker.blocking import Blocking
from becalm.worker.worker import Worker


async def _run(
    agent: Agent[..., Any],
    *args: object,
    id: str | None = None,
    labels: Mapping[str, str] | None = None,
    input: object = NOTHING,
    url: str | os.PathLike[str] | None = None,
) -> RunDetail:
    """Start one run, or pick it up if the id exists, and work it and its children until it ends or parks.

    `input` gives the arguments by name, as in `Fleet.start`.
    Returns the run as `Fleet.show` does, with its exact result. In async code, use `await becalm.run.aio(...)`.
    """
    fleet, worker = Fleet(url), Worker(loading.with_neighbours([loading.require_agent(agent)]), url=url)
    started = await fleet.start.aio(agent, *args, id=id, labels=labels, input=input)
    await work_only(worker, started.id).run(until_idle=True)
    detail = await fleet.show.aio(started.id)
    if detail.status != "done":
        return detail
    return replace(detail, result=await fleet.result.aio(started.id, agent=agent))


run = Blocking(_run, "becalm.run")


def work_only(worker: Worker, run_id: str) -> Worker:
    """Limit a worker to one run and its descendants."""
    worker._among = scopes.covered(Scope(ids=(run_id,)))
    return worker
