"""The workflow that stands for a run in Temporal. It decides nothing: the store says what the run does next.

Open workflows are replayed against this code, so a change to its commands needs `workflow.patched`.
"""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, is_cancelled_exception

RUN, WAKE = "becalm.run", "becalm.wake"
START, EXECUTE, CANCEL = "becalm.start", "becalm.execute", "becalm.cancel"

HEARTBEAT_TIMEOUT = timedelta(seconds=10)
EXECUTIONS_PER_HISTORY = 100
_SHORT, _ENDLESS = timedelta(minutes=1), timedelta(days=3650)
_FOR_EVER = RetryPolicy(maximum_interval=timedelta(seconds=10))


def following(run: str, *, result: bool) -> dict[str, Any]:
    """The input of a workflow for a run that exists."""
    return {"follow": run, "result": result}


@workflow.defn(name=RUN, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, request: Any = None) -> dict[str, Any]:
        try:
            if not (isinstance(request, dict) and request.keys() == {"follow", "result"}):
                request = following(await self._start(request), result=True)
            return await self._follow(request)
        except BaseException as error:
            if is_cancelled_exception(error):
                await workflow.execute_activity(CANCEL, request, start_to_close_timeout=_SHORT, retry_policy=_FOR_EVER)
            raise

    async def _start(self, request: Any) -> str:
        run: str = await workflow.execute_activity(
            START,
            request,
            start_to_close_timeout=_SHORT,
            retry_policy=_FOR_EVER,
            # Otherwise the run could be created after the attempt to cancel it.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        return run

    async def _follow(self, request: dict[str, Any]) -> dict[str, Any]:
        for _ in range(EXECUTIONS_PER_HISTORY):
            self._woken = False  # Before the activity, so that a wake-up that comes during it counts.
            left: dict[str, Any] = await workflow.execute_activity(
                EXECUTE,
                request,
                start_to_close_timeout=_ENDLESS,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_FOR_EVER,
                cancellation_type=workflow.ActivityCancellationType.ABANDON,
            )
            workflow.set_current_details(left["status"])
            if "error" in left:
                raise ApplicationError(left["error"], type=left["type"], non_retryable=True)
            if left["status"] == "done":
                return left
            await workflow.wait_condition(lambda: self._woken)
        return workflow.continue_as_new(request)
