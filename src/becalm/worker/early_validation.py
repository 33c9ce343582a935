"""Validating paused runs while their hold is on, so that lifting it leaves little to do, and holds no surprise.

It claims nothing, and an execution has no session until its run is claimed, so it can neither write nor run a call.
"""

import asyncio
import logging
import math
import time
from dataclasses import replace
from functools import partial

from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.model.errors import NoKey
from becalm.runtime import execution
from becalm.runtime.checkpoint import storable
from becalm.runtime.replay.mismatch import as_forecast
from becalm.runtime.state.execution import Execution, outside
from becalm.store.connection import Tx
from becalm.store.group_commit.batch import Batch, Write
from becalm.store.keyring import fault_for_log
from becalm.store.runs import checkpoints
from becalm.store.runs.checkpoints import Checkpoint
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql
from becalm.store.workers import early_validations
from becalm.store.workers.early_validations import Finding, State
from becalm.worker.host import Host
from becalm.worker.kept import Suspended

log = logging.getLogger("becalm")

QUIET_S = 0.5
"""How long a hold must have been quiet. One that is lifted sooner would only be slowed down."""
LOOK_S = 0.25
AT_ONCE = 20
REST, LONG_REST = 20, 500
"""After a look that found nothing, it waits from so many to so many times as long, as the rules grow older."""
REST_BESIDE_LIVE_RUNS = 3
TURN_S = 0.01
STALL_S = 2.0
"""A live run that gets nowhere for this long may be waiting for a lock or a semaphore that a kept execution has."""


class EarlyValidation:
    """The duty that does so, in a task of its own, for as long as there is a hold or an execution is kept."""

    more_soon = False

    def __init__(self, host: Host, among: Sql) -> None:
        self._host, self._among, self._kept, self._session = host, among, host.kept, host.session
        self._findings: dict[int, Finding] = {}
        """Those that are yet to be stored."""
        self._after = 0
        """The last run that it took in this pass over the paused runs."""
        self._moved: dict[Execution, tuple[int, float]] = {}
        """For each live execution, how many outcomes it has had, and since when."""
        self._stalled = self._crowded = False
        """Whether a live run has stalled, and whether one has displaced a kept one, since the worker was last idle."""
        self._has_begun = False

    async def look(self, *, may_be_idle: bool) -> float:
        host = self._host
        is_wanted = self._any_hold() and not may_be_idle and not host.draining
        if is_wanted and (host.validating is None or host.validating.done()):
            host.validating = asyncio.Task(self._work(), context=outside())
        return math.inf

    async def _work(self) -> None:
        try:
            rest_s, rules, changed_at = QUIET_S, -1, 0.0
            while self._any_hold() or self._kept.by_run:
                await self._rest(rest_s)
                began = time.monotonic()
                await self._drop_outdated()
                found = await self._validate_some()
                if rules != self._session.rules.version:
                    rules, changed_at = self._session.rules.version, began
                took_s = time.monotonic() - began
                rest_s = 0 if found else max(LOOK_S, REST * took_s, min(LONG_REST * took_s, began - changed_at))
        except asyncio.CancelledError:
            if self._has_begun:
                call_off = partial(early_validations.call_off, worker=self._session.worker.id)
                self._session.send(Write.doing(None, call_off))
            raise
        except Exception as error:  # Every run can still be resumed from cold.
            self._kept.discard(list(self._kept.by_run))
            log.error("Paused runs are not validated early for now.", exc_info=fault_for_log(error))
            await asyncio.sleep(60)

    async def _rest(self, seconds: float) -> None:
        for _ in range(math.ceil(seconds / LOOK_S)):
            await asyncio.sleep(LOOK_S)
            self._give_way()

    @property
    def _places(self) -> int:
        return 0 if self._stalled else self._session.worker.concurrency - len(self._host.tasks)

    def _give_way(self) -> None:
        """Let go of the executions whose places live runs have taken, and of all if one of those has stalled."""
        now, before, self._moved = time.monotonic(), self._moved, {}
        for ex in self._host.executions.values():
            received, since = before.get(ex, (-1, now))
            self._moved[ex] = (ex.received, since if received == ex.received else now)
            self._stalled = self._stalled or now - self._moved[ex][1] > STALL_S
        if not self._host.tasks:
            self._stalled = self._crowded = False
        for run in self._kept.discard([*self._kept.by_run][max(0, self._places) :]):
            self._note(run, "passed")
            self._crowded = True

    def _note(self, run: RunRow, state: State, because: str | None = None) -> None:
        self._findings[run.n] = Finding(run, state, because)

    async def _drop_outdated(self) -> None:
        if numbers := list(self._kept.by_run):
            worker = self._session.worker.id
            still = await self._session.read(lambda tx: early_validations.still_kept(tx, worker, numbers))
            self._kept.discard([n for n in numbers if n not in still])

    async def _validate_some(self) -> bool:
        """Returns whether there were any."""
        session, can_keep = self._session, self._kept.has_room(self._places) and not self._crowded
        due = await session.read(partial(self._due, can_keep=can_keep)) if self._has_time() else []
        self._after = due[-1] if due else 0
        if not due and not self._findings:
            return False
        self._has_begun = True
        taken = await session.transact(partial(self._begin, due, can_keep), exclusive=False)
        self._findings = {}
        self._kept.discard([run.n for run in taken])
        async with asyncio.TaskGroup() as group:  # Side by side, since a replay that stalls is given time.
            for run in taken:
                self._give_way()
                if not self._has_time() or not self._is_held(run):
                    self._note(run, "due")
                    continue
                began = time.monotonic()
                if (loaded := await self._load(run)) is not None:
                    await _while_it_moves(group.create_task(self._validate(*loaded)), loaded[0])
                if self._host.tasks:
                    await asyncio.sleep(REST_BESIDE_LIVE_RUNS * (time.monotonic() - began))
        await session.transact(partial(self._begin, [], can_keep), exclusive=False)
        self._findings = {}
        return bool(due)

    def _has_time(self) -> bool:
        """Whether it has room, and no run here is on its way to a pause or back from one."""
        host, rules = self._host, self._session.rules
        if not self._any_hold() or len(host.tasks) >= self._session.worker.concurrency or not host.has_the_keys(rules):
            return False
        return len(host.tasks) == len(host.executions) and not any(ex.stop for ex in host.executions.values())

    def _any_hold(self) -> bool:
        return any(hold.lifted_at is None for hold in self._session.rules.holds.merged(self._session.now()))

    def _is_held(self, run: RunRow) -> bool:
        return bool(self._session.rules.holds.covering(run.subject))

    def _due(self, tx: Tx, *, can_keep: bool) -> list[int]:
        return early_validations.due(
            tx, self._session.worker, self._among, quiet_s=QUIET_S, can_keep=can_keep, after=self._after, limit=AT_ONCE
        )

    def _begin(self, due: list[int], can_keep: bool, batch: Batch) -> list[RunRow]:
        """Store the findings so far, and take these runs."""
        early_validations.record(batch.tx, self._session.worker, self._findings.values())
        taken = early_validations.begin(batch.tx, self._session.worker, due, can_keep=can_keep) if due else []
        return [run.checked(batch.rules.seal_key) for run in taken]

    async def _load(self, run: RunRow) -> tuple[Execution, Checkpoint] | None:
        def read(tx: Tx) -> Checkpoint | None:
            as_claimed = replace(run, fence=run.fence + 1)
            return checkpoints.load(tx, [as_claimed])[0] if checkpoints.is_current(tx, run) else None

        try:
            if (stored := await self._session.read(read)) is not None:
                with checkpoints.reading():
                    return execution.load(self._host.agents[run.agent], stored), stored
            self._note(run, "due")
        except BrokenChain as error:
            because = f"Run {run.id} would be refused: {error}, so its checkpoint was changed or damaged."
            self._note(run, "refused", f"{because}\nRestore its rows from a backup.")
        except (NewerRelease, NoKey):
            self._note(run, "skipped")
        return None

    async def _validate(self, ex: Execution, stored: Checkpoint) -> None:
        run, ex.substitute = stored.run, self._host.substitute
        try:
            if (refusal := await execution.validate_early(ex)) is not None:
                self._note(run, "refused", storable(as_forecast(refusal)))
            elif ex.waits_to_go_live and self._kept.has_room(self._places) and self._is_held(run):
                self._kept.add(Suspended.of(ex, stored))
                self._note(run, "kept")
            else:
                self._note(run, "passed" if ex.waits_to_go_live else "skipped")
        finally:
            if run.n not in self._kept.by_run:
                self._kept.close(ex)


async def _while_it_moves(replay: asyncio.Task[None], ex: Execution) -> None:
    received = -1
    while not replay.done() and received != (received := ex.received):
        await asyncio.wait([replay], timeout=TURN_S)
