"""What a run's workflow asks of a worker: start the run, execute it until it parks, or cancel it."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError

from becalm.fleet.fleet import Fleet
from becalm.journal import codec
from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.model import numbers
from becalm.model.errors import BadInput, Conflict, NotFound, Unstorable
from becalm.model.names import check_id, shell
from becalm.runtime.state.execution import outside
from becalm.store.connection import Tx
from becalm.store.group_commit.batch import Batch
from becalm.store.holds import holds
from becalm.store.runs import checkpoints, runs
from becalm.store.runs.claims import Release
from becalm.store.runs.runs import RunRow
from becalm.store.workers import placements
from becalm.store.workers.placements import Placement
from becalm.worker.host import Host
from becalm.worker.temporal_workflow import CANCEL, EXECUTE, HEARTBEAT_TIMEOUT, START

T = TypeVar("T")

WAKE_AGAIN_S = 10.0
PASSED_OVER_S = 1.0
"""How soon a run is offered again after it reached a worker that could not take it."""
MAX_RESULT_BYTES = 1_000_000
_FIELDS = {"agent": str, "id": str, "labels": dict, "input": object}


class Activities:
    def __init__(self, host: Host, fleet: Fleet, suspects: Callable[[], int]) -> None:
        self._host, self._fleet, self._suspects = host, fleet, suspects
        self._claiming_a_suspect = asyncio.Lock()
        self.busy: set[asyncio.Task[Any]] = set()
        """The work that needs the host's session."""

    @activity.defn(name=START)
    async def start(self, request: Any) -> str:
        try:
            run = _run_id(request)
            placed = _placement(run)
            # Noted first, so that no second workflow is started for the new run.
            await self._keep(self._transact(lambda tx: placements.save(tx, [placed], WAKE_AGAIN_S)))
            if "agent" in request:
                agent = self._host.agents.get(request["agent"], request["agent"])
                given = {name: numbers.unpacked(request[name]) for name in ("input", "labels") if name in request}
                await self._fleet.start.aio(agent, id=run, **given)
        except (BadInput, Conflict, Unstorable) as error:
            raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from None
        return run

    @activity.defn(name=EXECUTE)
    async def execute(self, request: dict[str, Any]) -> dict[str, Any]:
        return await self._keep(self._execute(_placement(request["follow"]), bool(request["result"])))

    @activity.defn(name=CANCEL)
    async def cancel(self, request: Any) -> None:
        with suppress(BadInput, NotFound):  # It was never started.
            run = request["follow"] if isinstance(request, dict) and "follow" in request else _run_id(request)
            await self._fleet.cancel.aio(run, reason=f"Temporal workflow {activity.info().workflow_id} was cancelled.")

    async def _keep(self, work: Coroutine[Any, Any, T]) -> T:
        """Temporal may give up on an activity at any time, and that must never cut a call off."""
        if self._host.draining:
            work.close()
            raise ApplicationError("The worker is stopping.", next_retry_delay=timedelta(milliseconds=100))
        task = asyncio.Task(work, context=outside())
        self.busy.add(task)
        task.add_done_callback(self.busy.discard)
        while not task.done():
            activity.heartbeat()
            await asyncio.wait([task], timeout=HEARTBEAT_TIMEOUT.total_seconds() / 10)
        return task.result()

    async def _execute(self, placed: Placement, with_result: bool) -> dict[str, Any]:
        started = await self._claim(placed, suspects=0)
        if not started:
            async with self._claiming_a_suspect:  # One at a time, or several would find room for one.
                started = await self._claim(placed, suspects=1) if self._suspects() else []
        if started:
            await asyncio.wait(started)
        left = await self._host.session.read(lambda tx: _standing(tx, placed.run, with_result))
        if "error" in left or left["status"] == "done":
            await self._transact(lambda tx: placements.drop(tx, placed))
        return left

    async def _claim(self, placed: Placement, *, suspects: int) -> list[asyncio.Task[Release | None]]:
        host = self._host
        # An execution outlives an activity that Temporal gave up on, so Temporal's count of slots is not enough.
        room = len(host.tasks) < host.session.worker.concurrency

        def claim(batch: Batch) -> list[RunRow]:
            claimed = (
                host.claim(batch, placements.run_named(placed.run), 1, suspects=suspects, named=True) if room else []
            )
            placements.save(batch.tx, [placed], 0.0 if claimed else PASSED_OVER_S)
            return claimed

        return host.start(await host.session.transact(claim, exclusive=False))

    async def _transact(self, action: Callable[[Tx], None]) -> None:
        await self._host.session.transact(lambda batch: action(batch.tx), exclusive=False)


def _placement(run: str) -> Placement:
    info = activity.info()
    return Placement(run, info.task_queue, info.workflow_id or "", info.workflow_run_id or "")


def _run_id(request: Any) -> str:
    fits = isinstance(request, dict) and all(
        isinstance(value, _FIELDS.get(name, ())) for name, value in request.items()
    )
    if not fits or ("agent" not in request and request.keys() != {"id"}):
        raise BadInput(
            'The workflow takes {"agent": NAME, "input": JSON, "id": ID, "labels": {...}} to start a run, '
            'of which only "agent" is required, or {"id": ID} to await one that exists.'
        )
    return check_id(request.get("id", activity.info().workflow_id), "run id")


def _standing(tx: Tx, id: str, with_result: bool) -> dict[str, Any]:
    """What Temporal is told. An agent's data goes into its history only for a workflow that asked for it."""
    found = runs.find(tx, placements.run_named(id), holds.merged(tx))
    if not found:
        return {"id": id, "status": "unknown", "type": "NotFound", "error": f"There is no run {shell(id)}."}
    (run,) = found
    left: dict[str, Any] = {"id": id, "status": run.status}
    if run.status in ("failed", "cancelled"):
        why = f": {run.because}" if with_result and run.because else f". See why: becalm show {shell(id)}"
        return left | {"type": "RunFailed", "error": f"Run {id} is {run.status}{why}"}
    if run.status != "done" or not with_result:
        return left
    try:
        end = checkpoints.ending(tx, run)
        result = codec.display(end and end.get("result"))
    except BrokenChain as error:
        return left | {"type": "Refused", "error": f"Run {id} is done, but {error}."}
    except NewerRelease as error:
        return left | {"type": "Refused", "error": f"Run {id} is done. {error}"}
    if len(json.dumps(result)) > MAX_RESULT_BYTES:
        error_text = f"Run {id} is done, but its result is too large for Temporal. Read it with Fleet.result."
        return left | {"type": "ResultTooLarge", "error": error_text}
    return left | {"result": result}
