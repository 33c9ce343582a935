"""Runs executions for claimed runs, and keeps them informed. How runs get claimed is the caller's business."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from becalm.model.errors import BecalmError, StoreError
from becalm.model.names import visible
from becalm.rules.tripwires import Tripwires
from becalm.runtime import execution
from becalm.runtime.state.agents import Agent, input_schema
from becalm.runtime.state.execution import Execution, outside
from becalm.runtime.state.lifecycle import CLOSED
from becalm.runtime.state.specs import CallSpec
from becalm.store import run_keys, scopes
from becalm.store.group_commit.appends import Claim
from becalm.store.group_commit.batch import LOST, Batch
from becalm.store.group_commit.rules import Rules
from becalm.store.group_commit.session import Session
from becalm.store.group_commit.writer import News
from becalm.store.keyring import for_log
from becalm.store.runs import checkpoints, claims, runs
from becalm.store.runs.checkpoints import Checkpoint
from becalm.store.runs.claims import Release
from becalm.store.runs.runs import RunRow
from becalm.store.runs.turns import Turns
from becalm.store.scopes import Sql
from becalm.store.workers import workers
from becalm.store.workers.workers import WorkerRow
from becalm.worker import faults
from becalm.worker.collector import Leftovers
from becalm.worker.kept import Kept, Suspended
from becalm.worker.long_histories import tell_if_long
from becalm.worker.sealing import Sealing
from becalm.workspaces import outside as outside_contents
from becalm.workspaces.folders import Folders

log = logging.getLogger("becalm")

MAX_REPORTED = 500
THREAD_POLL_S = 0.05
MANY_RUNS, PARKING_S = 50, 0.1


class Host:
    """A worker's executions, and its link to the store."""

    def __init__(
        self,
        url: str,
        worker: WorkerRow,
        agents: Mapping[str, Agent[..., Any]],
        tripwires: Tripwires,
        on_change: Callable[[], None],
        session: Callable[..., Session] = Session,
    ) -> None:
        self.agents, self._tripwires, self._on_change = agents, tripwires, on_change
        self.tasks: dict[asyncio.Task[Release | None], RunRow] = {}
        self.executions: dict[tuple[int, int], Execution] = {}
        """By run and fence."""
        self._outlived: dict[Execution, asyncio.Task[None]] = {}
        """Those that ended while a step's thread was running, each with the task that waits for it."""
        self.draining = False
        self.blocked: dict[str, Any] | None = None
        """The run and the line that block the event loop, and since when."""
        self.substitute: Callable[[CallSpec], CallSpec] | None = None
        self._wakeups: dict[tuple[int, int], tuple[int, str | None]] = {}
        self._rules = self._version = -1
        self._any_hold = False
        self._leftovers, self._folders = Leftovers(), Folders()
        outside_contents.configured()  # A mistake in the setting stops the worker, and no run.
        self.session = session(url, worker, on_news=self._hear, report=self.report)
        self._sealing = Sealing(url, self.session)
        self.turns = Turns()
        self.kept = Kept(worker.id, self._leftovers)
        self.validating: asyncio.Task[None] | None = None
        """The task that validates paused runs early."""

    async def register(self) -> None:
        schemas = {name: input_schema(agent) for name, agent in self.agents.items()}

        def publish(batch: Batch) -> None:
            run_keys.switch_on(batch.tx)
            run_keys.require(batch.tx)
            for name, agent in self.agents.items():
                runs.publish_agent(batch.tx, name, schemas[name], agent.labels)
            workers.sweep(batch.tx, watched_s=0.0)

        try:
            await self.session.transact(publish)
            await self._sealing.start()
        except BecalmError:
            await self.retire()
            raise

    def ready(self, batch: Batch, among: Sql) -> Sql:
        if not self.has_the_keys(batch.rules):
            return scopes.FALSE
        in_force = batch.rules.holds.merged(batch.tx.now)
        return scopes.both(claims.ready(list(self.agents), self.session.worker.code, in_force, batch.tx.now), among)

    def claim(self, batch: Batch, among: Sql, limit: int, *, suspects: int = 1, named: bool) -> list[RunRow]:
        """Claim ready runs. Call this inside a transaction, and pass what it returns to `start`.

        `named` says that `among` lists runs, which are best found and then sorted. Otherwise it reads no backlog.
        """
        ready, worker = self.ready(batch, among), self.session.worker.id
        with nullcontext() if named else batch.tx.by_index():
            claimed = self.turns.claim(batch.tx, batch.rules.order, worker, ready, limit, suspects=suspects)
        for place, run in enumerate(claimed):
            labels = self.agents[run.agent].labels
            if run.fence == 1 and labels.keys() - run.labels.keys():  # It was started before any worker knew them.
                runs.add_labels(batch.tx, run, labels)
                claimed[place] = replace(run, labels={**labels, **run.labels})
        if keys := run_keys.for_writing(batch.tx, [run.id for run in claimed] if batch.rules.fleet_keys else []):
            claimed = [replace(run, key=keys[run.id]) for run in claimed]
        return [run.checked(batch.rules.seal_key) for run in claimed]

    def has_the_keys(self, rules: Rules) -> bool:
        return rules.has_the_key and not self._missing_key(rules)

    def _missing_key(self, rules: Rules) -> str | None:
        return next((id for id in rules.fleet_keys if not self.session.keyring.has(id)), None)

    def start(self, claimed: Sequence[RunRow]) -> list[asyncio.Task[Release | None]]:
        if not claimed:
            return []
        kept = self.kept.take([run.n for run in claimed])
        loading = asyncio.Task(self.session.read(lambda tx: self.kept.load(tx, claimed, kept)), context=outside())
        started = [
            asyncio.Task(self._execute(loading, place, run, kept.get(run.n)), context=outside())
            for place, run in enumerate(claimed)
        ]
        for task, run in zip(started, claimed, strict=True):
            self.tasks[task] = run
            task.add_done_callback(self._finished)
        return started

    def has_one_call(self) -> bool:
        """Whether all its runs together have no more than one call open."""
        return len(self.tasks) == 1 and all(len(ex.open) <= 1 for ex in self.executions.values())

    def drain(self) -> None:
        self.draining = True
        self._stop_validating()
        for ex in list(self.executions.values()):
            ex.drain()
        self.session.report_now()

    async def retire(self) -> None:
        """Leave the fleet, once every execution has ended."""
        while self.tasks:
            await asyncio.wait(list(self.tasks))
            await asyncio.sleep(0)
        self._stop_validating()
        if self.validating is not None:
            await asyncio.wait([self.validating])
        await self.kept.close_all()
        for task in self._outlived.values():
            task.cancel()
        if not self.session.failed.done():
            await self.session.retire()
            await self._sealing.finish()
        await self._remove_folders()

    def halt(self) -> None:
        """Stop as a crash would: nothing more is written."""
        self._sealing.stop()
        self.session.close()
        self._stop_validating()
        for ex in self.executions.values():
            ex.move(CLOSED)

    async def abort(self) -> None:
        """Halt, and cancel what is left."""
        self.halt()
        if tasks := [*self.tasks, *self._outlived.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.5)
        await self.kept.close_all(timeout_s=0.5)
        self._leftovers.cancel()
        await self._remove_folders()

    def _stop_validating(self) -> None:
        if self.validating is not None and not self.validating.cancelling():
            self.validating.cancel()
        self.kept.discard(list(self.kept.by_run))

    async def _remove_folders(self) -> None:
        if self._folders.in_use:
            await asyncio.to_thread(self._folders.close)

    async def _load(self, loading: asyncio.Task[list[Checkpoint]], place: int, kept: Suspended | None) -> Execution:
        """Return the execution that was kept for a claimed run, if nothing has changed, or else a new one."""
        try:
            checkpoint = (await asyncio.shield(loading))[place]
        except BaseException:
            if kept is not None:
                self.kept.close(kept.ex)
            raise
        if kept is not None:
            if not checkpoint.whole and kept.ex.waits_to_go_live:
                execution.take_up(kept.ex, checkpoint)
                return kept.ex
            await self.kept.close(kept.ex)  # First, since its code may have a lock that the new one needs.
        if not checkpoint.whole:
            (checkpoint,) = await self.session.read(partial(checkpoints.load, runs=[checkpoint.run]))
        with checkpoints.reading():
            return execution.load(self.agents[checkpoint.run.agent], checkpoint)

    async def _execute(
        self, loading: asyncio.Task[list[Checkpoint]], place: int, run: RunRow, kept: Suspended | None
    ) -> Release | None:
        key, claim = (run.n, run.fence), Claim.of(run)
        try:
            ex = self.executions[key] = await self._load(loading, place, kept)
            del loading, kept
            claim = ex.claim
            ex.session, ex.tripwires, ex.substitute = self.session, self._tripwires, self.substitute
            ex.folders = self._folders
            ex.wakeups, ex.cancel = self._wakeups.get(key, (0, ex.cancel))
            if self.draining or self._missing_key(self.session.rules):
                ex.drain()
            try:
                left = await execution.host(ex, self._let_others_park)
            finally:
                del self.executions[key]
            tell_if_long(ex)
            if left is not None and left.in_flight:
                self._outlived[ex] = asyncio.Task(self._await_threads(ex), context=outside())
        except StoreError:
            raise
        except Exception as error:
            write = faults.last_write(claim, self.session.worker.code, error)
            left = None if await self.session.submit(write) is LOST else write.release
        if left is None:
            log.warning("Run %s was taken over by another worker.", visible(run.id))
            await self.session.transact(lambda batch: workers.end_stale_claim(batch.tx, *key))
        elif left.event in ("failed", "refused", "in_doubt"):
            because = visible(for_log(left.because or ""), lines=True)
            log.warning("Run %s is %s: %s", visible(run.id), left.status, because, extra={"run": run.id})
        return left

    async def _let_others_park(self) -> None:
        """Cancelling a parked run's tasks takes half as long as parking it, and would put off quiet."""
        if len(self.executions) >= MANY_RUNS:
            await asyncio.sleep(PARKING_S)

    async def _await_threads(self, ex: Execution) -> None:
        try:
            while ex.has_leftover_threads:
                await asyncio.sleep(THREAD_POLL_S)
            with suppress(BecalmError):  # The session has failed, and the worker stops for that.
                await self.session.transact(lambda batch: workers.end_stale_claim(batch.tx, ex.run.n, ex.run.fence))
        finally:
            del self._outlived[ex]

    def _finished(self, task: asyncio.Task[Release | None]) -> None:
        del self.tasks[task]
        self._leftovers.add(live=len(self.tasks))
        if not task.cancelled() and (error := task.exception()) is not None and not self.session.failed.done():
            self.session.failed.set_exception(error)
        self._on_change()

    def _hear(self, news: News) -> None:
        if news.lost_all:
            for ex in list(self.executions.values()):
                ex.lose()
        if news.rules.version != self._rules:
            for ex in [*self.executions.values(), *self._outlived]:
                execution.hear_rules(ex)
            self._any_hold = bool(news.rules.holds)  # First: `report` reads the two in the other order.
            self._rules = news.rules.version
            if missing := self._missing_key(news.rules):
                log.warning("This worker parks its runs and takes no more: it lacks the store's key, %s.", missing)
                for ex in list(self.executions.values()):
                    ex.drain()
            self.session.report_now()
        if news.version != self._version:
            self._version = news.version
            self._wakeups = {(n, fence): (wakeups, cancel) for n, fence, wakeups, cancel in news.wakeups}
            for key, wakeup in self._wakeups.items():
                if key in self.executions:
                    execution.hear_wakeup(self.executions[key], *wakeup)
            self._on_change()

    def report(self) -> dict[str, Any]:
        """Say what is in flight. This runs in the writer's thread, so that it works while the event loop is blocked."""
        rules = self._rules  # Read first: a call that starts later has passed a gate that knew these.
        any_hold = self._any_hold
        delays: set[int] = set()
        held: list[dict[str, Any]] = []
        others: list[dict[str, Any]] = []
        for ex in [*self.executions.values(), *self._outlived]:
            if len(held if ex.holds else others) >= MAX_REPORTED:
                if not any_hold:
                    break
                if not ex.holds or not any(hold.scope.uses for hold in ex.holds):
                    continue
            flying = [(call, call.started_at) for call in list(ex.open)]
            flying += [(frame.call, 0.0) for frame in list(ex.cut_off) if frame.call and frame.threads]
            for call, since in flying:
                if since is None:
                    continue
                stopped_by = [hold for hold in ex.holds if hold.stops(call.upstreams)]
                delays.update(hold.number for hold in stopped_by if hold.scope.uses is not None)
                found = {"run": ex.run.id, "name": call.spec.name, "kind": call.spec.kind, "since": since or None}
                (held if stopped_by else others).append(found | {"holds": [hold.number for hold in stopped_by]})
        return {
            "rules": rules,
            "delays": sorted(delays),
            "in_flight": (held + others)[:MAX_REPORTED],
            "waits": self._waits(),
            "draining": self.draining,
            "blocked": self.blocked,
        }

    def _waits(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for ex in [ex for ex in list(self.executions.values()) if ex.waiting][:MAX_REPORTED]:
            if whys := sorted({wait.why for wait in list(ex.waiting.values()) if wait.reported}):
                found[ex.run.id] = whys
        return found
