"""What a worker does while one run blocks its event loop: it says so, holds that run, and lets the others go."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from becalm.fleet.runs.cancelling import end_parked
from becalm.model.actor import SYSTEM
from becalm.model.duration import human
from becalm.model.errors import StoreError
from becalm.model.scope import Scope
from becalm.runtime.state.execution import Call, Execution, outside
from becalm.store.connection import Tx
from becalm.store.database import Store
from becalm.store.group_commit.session import LOCK_PATIENCE_S
from becalm.store.holds import holds
from becalm.store.runs import runs
from becalm.store.workers import workers
from becalm.worker.host import Host
from becalm.worker.watchdog import Block

TRIPWIRE = "blocking"


class BlockedLoop:
    """Acts on a block, in the watchdog's thread. `patience_s` gives how long a block may last before that."""

    def __init__(self, url: str, host: Host, patience_s: Callable[[], float]) -> None:
        self._url, self._host, self._patience_s = url, host, patience_s
        self._held: tuple[Execution, float] | None = None

    def hear(self, block: Block | None) -> None:
        host, before = self._host, self._host.blocked
        if block is None:
            host.blocked = None
        else:
            culprit, seconds = self._owner(block.task), block.seconds
            since = before["since"] if before else host.session.now() - seconds
            host.blocked = {"run": culprit and culprit.run.id, "line": block.line, "since": since}
            if seconds >= self._patience_s():
                with suppress(StoreError):  # The writer reports that, and this is tried again.
                    self._act(block, culprit, seconds)
        if (before is None) != (block is None):
            host.session.report_now()

    def _act(self, block: Block, culprit: Execution | None, seconds: float) -> None:
        to_hold = culprit if self._held != (culprit, block.since) else None
        with closing(Store(self._url, patience_s=LOCK_PATIENCE_S)) as store:
            with store.read() as tx:
                if to_hold is None and not self._to_give_up(tx, culprit):
                    return
            with store.write() as tx:
                if to_hold is not None:
                    _hold(tx, to_hold, block.line, seconds)
                given_up = self._to_give_up(tx, culprit)
                workers.give_up(tx, self._host.session.worker.id, given_up)
                end_parked(SYSTEM, tx, [run for run in runs.with_numbers(tx, given_up) if run.cancel == "now"])
        self._held = None if culprit is None else (culprit, block.since)
        for execution in list(self._host.executions.values()):
            if execution.run.n in given_up:
                with suppress(RuntimeError):  # The loop has closed.
                    execution.loop.call_soon_threadsafe(execution.lose, context=outside())

    def _to_give_up(self, tx: Tx, culprit: Execution | None) -> list[int]:
        """An effect in flight would go in doubt elsewhere, and the culprit keeps its outcome if it ever gets one."""
        executions = list(self._host.executions.values())
        in_effects = {each.run.n for each in executions if any(map(_is_in_an_effect, list(each.open)))}
        return [
            run.n
            for run in runs.find(tx, workers.held_by(self._host.session.worker.id))
            if run.n not in in_effects and (culprit is None or run.n != culprit.run.n or run.cancel == "now")
        ]

    def _owner(self, task: "asyncio.Task[Any] | None") -> Execution | None:
        for execution in list(self._host.executions.values()) if task is not None else ():
            calls = list(execution.open)
            frames = [execution.top, *(call.inner for call in calls if call.inner is not None)]
            if task in (execution.root, *(call.task for call in calls)) or any(task in each.tasks for each in frames):
                return execution
        return None


def _is_in_an_effect(call: Call) -> bool:
    return call.spec.kind == "effect" and call.started_at is not None


def _hold(tx: Tx, culprit: Execution, line: str, seconds: float) -> None:
    reason = (
        f"Tripwire: {line} blocked its worker's event loop for {human(round(seconds, 1))}. "
        "Await it, or make its call a plain `def`."
    )
    detail = {"agent": culprit.run.agent, "name": TRIPWIRE}
    holds.place(tx, SYSTEM, Scope(ids=(culprit.run.id,)), reason, kind="tripwire", detail=detail)
