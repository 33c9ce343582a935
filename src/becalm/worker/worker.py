"""The built-in worker: claims ready runs, and drains when told to stop."""

import asyncio
import logging
import math
import os
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any, Self

from becalm.model.duration import Duration, human, seconds
from becalm.model.errors import BadInput, TimedOut
from becalm.model.names import visible
from becalm.notify.dispatcher import FINISH_S, Dispatcher
from becalm.rules.tripwires import MAX_DEPTH, MAX_FAILURES, MAX_FAMILY, SUSPECT_CRASHES, Tripwires
from becalm.runtime import execution
from becalm.runtime.scheduler import subprocesses
from becalm.runtime.state.agents import Agent
from becalm.runtime.state.execution import outside
from becalm.store import scopes
from becalm.store.database import Store
from becalm.store.group_commit.batch import Batch
from becalm.store.group_commit.session import Session
from becalm.store.runs import claims, runs
from becalm.store.runs.runs import RunRow
from becalm.store.workers import workers
from becalm.worker import collector, loading, watchdog
from becalm.worker.blocked_loop import BlockedLoop
from becalm.worker.duties import Duties
from becalm.worker.host import Host

log = logging.getLogger("becalm")

CONCURRENCY = 200
CLAIM_AT_ONCE = 100
"""Small enough that workers which wake together each get a share."""
IDLE_S, RAMP_S = 1.0, 0.05
LAST_PAGES_S = 30.0
"""How long a worker that exits because it is idle gives to pages: there may be nobody else to send them."""


class Worker:
    """A worker inside your own process. Use `await worker.run()` or `async with worker:`.

    `agents` are agents, or modules or files that define them; by default, every agent in this process.
    `drain` is how long calls in flight get when it stops. Others may take its runs once it has been silent
    for `lease`, and a person is paged after `dead_after`. A run is held when one call has failed
    `max_failures` times in a row, or has been made `max_repeats` times in a row with the same arguments.
    An agent that spawns itself is held at `max_family` such runs under one, or `max_depth` levels of them.
    """

    def __init__(
        self,
        agents: Agent[..., Any] | Iterable[Agent[..., Any] | ModuleType | str] | None = None,
        *,
        url: str | os.PathLike[str] | None = None,
        concurrency: int = CONCURRENCY,
        drain: Duration = "25s",
        lease: Duration = workers.LEASE_S,
        dead_after: Duration = workers.DEAD_AFTER_S,
        max_failures: int | None = MAX_FAILURES,
        max_repeats: int | None = None,
        max_family: int | None = MAX_FAMILY,
        max_depth: int | None = MAX_DEPTH,
    ) -> None:
        self._drain_s, self._lease_s = seconds(drain, "drain"), seconds(lease, "lease")
        self._dead_after_s = seconds(dead_after, "dead-after")
        if not 0.1 <= self._lease_s <= self._dead_after_s:
            raise BadInput("The lease must be at least 100ms, and no longer than dead-after.")
        if type(concurrency) is not int or not 1 <= concurrency <= 1_000_000:
            raise BadInput(f"The concurrency must be from 1 to 1,000,000, not {concurrency!r}.")
        if min(max_failures or 0, max_repeats or 0, max_family or 0, max_depth or 0) < 0:
            raise BadInput("A tripwire's threshold cannot be negative. Use 0 to turn it off.")
        self._store = Store(url)
        self._agents = loading.gather(agents)
        self._concurrency, self._tripwires = concurrency, Tripwires(max_failures, max_repeats, max_family, max_depth)
        self._among, self._told_to_stop = scopes.TRUE, False
        self._session: Callable[..., Session] = Session
        self._on_up: Callable[[], None] = lambda: None
        self._host: Host | None = None
        self._stopping, self._changed, self._started = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[None] | None = None

    async def run(self, *, until_idle: bool = False) -> None:
        """Work until `stop`, a cancellation or, with `until_idle`, until no run is running or ready.

        It then parks its runs. Raises TimedOut if a call outlasts the drain, which counts as a crash.
        """
        await self._serve(lambda host: self._claim_runs(host, until_idle))

    def stop(self) -> None:
        """Begin the drain. Safe to call more than once, and from any thread or signal handler."""
        self._told_to_stop = True
        if self._loop is None:
            self._stopping.set()
        else:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._stopping.set)

    async def __aenter__(self) -> Self:
        self._task = asyncio.Task(self.run(), context=outside())
        started = asyncio.ensure_future(self._started.wait())
        await asyncio.wait([self._task, started], return_when=asyncio.FIRST_COMPLETED)
        started.cancel()
        if self._task.done():
            await self._task
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        if self._task is not None:
            await self._task

    async def _serve(self, place_runs: Callable[[Host], Coroutine[Any, Any, None]]) -> None:
        """Work until the host has drained. `place_runs` starts its executions."""
        self._loop = asyncio.get_running_loop()
        await asyncio.to_thread(self._open_store)
        with execution.hooked(subprocesses.tag_new_processes, collector.relax):
            await self._host_runs(self._loop, place_runs)

    async def _host_runs(
        self, loop: asyncio.AbstractEventLoop, place_runs: Callable[[Host], Coroutine[Any, Any, None]]
    ) -> None:
        row = workers.WorkerRow(
            sorted(self._agents),
            loading.code_digest(self._agents.values()),
            self._concurrency,
            self._lease_s,
            self._dead_after_s,
        )
        host = self._host = Host(self._store.url, row, self._agents, self._tripwires, self._changed.set, self._session)
        if asyncio.all_tasks() == {asyncio.current_task()}:  # The loop is the worker's own.
            host.session.may_block = host.has_one_call
        working = asyncio.Task(self._work(host, place_runs), context=outside())
        stopping: asyncio.Future[Any] = asyncio.ensure_future(self._stopping.wait())
        blocked = BlockedLoop(self._store.url, host, self._patience_with_blocking)
        dispatcher = Dispatcher(self._store.url)
        dispatcher.start()
        try:
            with watchdog.watching(loop, blocked.hear):
                try:
                    await asyncio.wait([working, stopping, host.session.failed], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    await self._drain(host, working)
            await asyncio.to_thread(dispatcher.finish, FINISH_S if stopping.done() else LAST_PAGES_S)
        finally:
            dispatcher.stop()
            stopping.cancel()
            working.cancel()
            await host.abort()
            self._loop, self._host, self._told_to_stop = None, None, False
            self._stopping, self._changed, self._started = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def _patience_with_blocking(self) -> float:
        if self._among != scopes.TRUE:  # It works one family, so no other run waits.
            return math.inf
        return min(self._lease_s, self._drain_s) if self._told_to_stop else self._lease_s

    def _open_store(self) -> None:
        self._store.create_if_embedded()
        with self._store.read():
            pass
        self._store.close()

    async def _work(self, host: Host, place_runs: Callable[[Host], Coroutine[Any, Any, None]]) -> None:
        await host.register()
        log.info(
            "Worker %s is up on %s, for %s.",
            host.session.worker.id,
            visible(self._store.dialect.shown),
            visible(", ".join(sorted(self._agents))),
        )
        self._started.set()
        self._on_up()
        await place_runs(host)
        await host.retire()

    async def _drain(self, host: Host, working: asyncio.Task[None]) -> None:
        host.drain()
        self._changed.set()
        failed = host.session.failed
        if failed.done() and host.session.leased and host.tasks:  # One run's fault: the others can still park.
            await asyncio.wait(list(host.tasks), timeout=self._drain_s)
        await asyncio.wait([working, failed], timeout=self._drain_s, return_when=asyncio.FIRST_COMPLETED)
        if failed.done():
            return failed.result()
        if working.done():
            return working.result()
        calls = ", ".join(f"{call['name']} in {call['run']}" for call in host.report()["in_flight"][:5])
        raise TimedOut(
            f"The drain took longer than {human(self._drain_s)} ({calls or 'the store did not answer'}), "
            "which counts as a crash. Allow more time with --drain."
        )

    async def _claim_runs(self, host: Host, until_idle: bool) -> None:
        duties = Duties(host, self._among)
        while not host.draining:
            self._changed.clear()
            may_be_idle = until_idle and not host.tasks
            look_in_s = await duties.look(may_be_idle=may_be_idle)
            limit = min(self._concurrency - len(host.tasks), CLAIM_AT_ONCE)
            sleep_s = IDLE_S
            if limit > 0:
                claimed, sleep_s, busy = await self._claim(host, limit, may_be_idle)
                host.start(claimed)
                if len(claimed) == limit:
                    continue
                if not busy and not host.tasks and not duties.more_soon:
                    return
            with suppress(TimeoutError):
                async with asyncio.timeout(min(sleep_s, look_in_s)):
                    await self._changed.wait()

    async def _claim(self, host: Host, limit: int, may_be_idle: bool) -> tuple[list[RunRow], float, bool]:
        """Return the runs claimed, how long until more may be ready, and whether there may be more to do."""
        suspects, kept = self._room_for_suspects(host), host.kept

        def claim(batch: Batch) -> tuple[list[RunRow], float, bool]:
            tx = batch.tx
            # Asked before the claim, so that a run which another worker parks in between is not missed.
            busy = not may_be_idle or runs.exists(tx, scopes.both(runs.RUNNING, self._among))
            claimed: list[RunRow] = []
            for these, named in kept.in_claiming_order(batch.rules.version, by_priority=bool(batch.rules.order)):
                left = suspects - sum(run.crashes >= SUSPECT_CRASHES for run in claimed)
                if len(claimed) < limit:
                    among, room = scopes.both(these, self._among), limit - len(claimed)
                    claimed += host.claim(batch, among, room, suspects=left, named=named or self._among != scopes.TRUE)
            if batch.rules.holds.is_ramping(tx.now):
                return claimed, RAMP_S, True
            due, sleep_s = claims.next_due(tx), kept.first_pick_s or IDLE_S
            return claimed, sleep_s if due is None else min(sleep_s, due - tx.now), busy

        return await host.session.transact(claim, exclusive=False)

    def _room_for_suspects(self, host: Host) -> int:
        for run in host.tasks.values():
            ex = host.executions.get((run.n, run.fence))
            if run.crashes >= SUSPECT_CRASHES and (ex is None or ex.claim.calls == run.calls):
                return 0  # It has yet to finish a call.
        return 1
