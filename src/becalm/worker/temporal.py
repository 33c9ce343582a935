"""A worker whose executions are placed by Temporal. Journals, holds and fences stay in the store."""

import asyncio
import json
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from becalm.fleet.fleet import Fleet
from becalm.model import numbers
from becalm.model.errors import BadInput, BecalmError
from becalm.model.names import check_id, visible
from becalm.runtime.state.agents import Agent
from becalm.runtime.state.execution import outside
from becalm.worker.duties import Duties
from becalm.worker.host import Host
from becalm.worker.worker import Worker

try:
    import temporalio.worker
    from temporalio import converter, runtime
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig

    from becalm.worker.temporal_activities import Activities
    from becalm.worker.temporal_waker import Waker
    from becalm.worker.temporal_workflow import RunWorkflow
except ImportError:
    raise BecalmError("Temporal needs an extra. Install it: pip install 'becalm[temporal]'") from None

log = logging.getLogger("becalm")

TASK_QUEUE = "becalm"
POLL_S = 0.2
CONNECT_S = 30.0
GOODBYE_S = 2.0
STICKY_TIMEOUT = timedelta(seconds=2)
"""How long a workflow waits for the worker that has it cached, which a deploy may have removed."""


class _ExactNumbers(json.JSONDecoder):
    """Packs each number that a float would change, so that it reaches the activity as it was written."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, parse_float=lambda text: numbers.packed(numbers.read_number(text)))


class _Payloads(converter.CompositePayloadConverter):
    def __init__(self) -> None:
        exact = converter.JSONPlainPayloadConverter(decoder=_ExactNumbers)
        usual = converter.DefaultPayloadConverter.default_encoding_payload_converters
        super().__init__(*(exact if each.encoding == exact.encoding else each for each in usual))


class TemporalWorker(Worker):
    """TLS, the API key and the default namespace come from Temporal's own variables and configuration file."""

    def __init__(
        self,
        agents: Iterable[Agent[..., Any]],
        *,
        address: str,
        namespace: str | None = None,
        task_queue: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(agents, **options)
        if not address.strip() or any(character in address for character in "/@ "):
            raise BadInput("Give Temporal's address as HOST:PORT, such as localhost:7233.")  # It may hold a password.
        self._address, self._namespace = address, namespace
        if task_queue is None:
            task_queue = os.environ.get("TEMPORAL_TASK_QUEUE") or TASK_QUEUE
        self._queue = check_id(task_queue, "task queue")
        self._polling: asyncio.Task[None] | None = None
        self._shutdown: asyncio.Task[None] | None = None

    async def run(self, *, until_idle: bool = False) -> None:
        client = await self._connect()
        await self._serve(lambda host: self._place_runs(host, client, until_idle))
        if self._polling is not None:
            # Every run is parked by now. If Temporal does not hear so, it finds out by a heartbeat's timeout.
            await asyncio.wait([self._polling], timeout=GOODBYE_S)
            if self._polling.done() and (error := self._polling.exception()) is not None:
                raise self._unusable(error)

    async def _connect(self) -> Client:
        try:
            config: dict[str, Any] = {**ClientConfig.load_client_connect_config(), "target_host": self._address}
            config["data_converter"] = replace(converter.DataConverter.default, payload_converter_class=_Payloads)
            if self._namespace is not None:
                config["namespace"] = self._namespace
            forwarded = runtime.LoggingConfig(
                runtime.LoggingConfig.default.filter, runtime.LogForwardingConfig(logging.getLogger("temporalio"))
            )
            async with asyncio.timeout(CONNECT_S):
                return await Client.connect(
                    **config, runtime=runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=forwarded))
                )
        except (RuntimeError, ValueError, OSError) as error:
            raise self._unusable(error) from None

    def _unusable(self, error: BaseException) -> BecalmError:
        cause = str(error).partition("\n")[0][:300] or "it did not answer"
        return BecalmError(
            f"Cannot use Temporal at {self._address}: {cause}\n"
            "Check the address, --namespace, and the TEMPORAL_TLS and TEMPORAL_API_KEY variables."
        )

    async def _place_runs(self, host: Host, client: Client, until_idle: bool) -> None:
        activities = Activities(host, Fleet(self._store.url, actor="temporal"), lambda: self._room_for_suspects(host))
        poller = temporalio.worker.Worker(
            client,
            task_queue=self._queue,
            workflows=[RunWorkflow],
            activities=[activities.start, activities.execute, activities.cancel],
            identity=host.session.worker.id,
            build_id=host.session.worker.code,  # Otherwise the SDK hashes every module, on the event loop.
            max_concurrent_activities=self._concurrency,
            graceful_shutdown_timeout=timedelta(seconds=self._drain_s),
            sticky_queue_schedule_to_start_timeout=STICKY_TIMEOUT,
        )
        self._polling = asyncio.Task(poller.run(), context=outside())
        self._polling.add_done_callback(lambda _: self.stop())
        log.info("It takes its runs from the Temporal task queue %s.", visible(self._queue))
        try:
            await self._wake(host, Waker(host, client, self._queue), until_idle)
        finally:
            host.drain()
            self._shutdown = asyncio.Task(poller.shutdown(), context=outside())
        while activities.busy:
            await asyncio.wait(activities.busy)

    async def _wake(self, host: Host, waker: Waker, until_idle: bool) -> None:
        duties = Duties(host)
        while not host.draining:
            self._changed.clear()
            may_be_idle = until_idle and not host.tasks
            await duties.look(may_be_idle=may_be_idle)
            if await waker.wake_due():
                continue
            if may_be_idle and not host.tasks and not duties.more_soon and await host.session.read(waker.idle):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_S):
                    await self._changed.wait()
