"""The options of `worker` that fit it into a platform: Temporal, probes and the log's format."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from becalm.cli import output
from becalm.cli.options import Options, option
from becalm.model.errors import BadInput

if TYPE_CHECKING:
    from becalm.worker.loading import Agents
    from becalm.worker.worker import Worker

log = logging.getLogger("becalm")


class LogFormat(StrEnum):
    text = "text"
    json = "json"


@dataclass
class Hosting(Options):
    health: Annotated[str | None, option("--health HOST:PORT", "Serve /livez and /readyz here.")] = None
    log_format: Annotated[
        LogFormat, option("--log-format", "With json, each log record is a line that names its run and call.")
    ] = LogFormat.text
    temporal: Annotated[
        str | None,
        option(
            "--temporal ADDRESS",
            "Let Temporal place the runs. TLS and the API key come from its TEMPORAL_* variables or its config file.",
            "Temporal",
        ),
    ] = None
    namespace: Annotated[
        str | None, option("--namespace NAME", "By default TEMPORAL_NAMESPACE, else default.", "Temporal")
    ] = None
    task_queue: Annotated[
        str | None, option("--task-queue NAME", "By default TEMPORAL_TASK_QUEUE, else becalm.", "Temporal")
    ] = None

    def worker(self, agents: "Agents", **settings: Any) -> "Worker":
        if self.temporal is not None:
            from becalm.worker.temporal import TemporalWorker

            return TemporalWorker(
                agents.values(), address=self.temporal, namespace=self.namespace, task_queue=self.task_queue, **settings
            )
        if self.namespace is not None or self.task_queue is not None:
            raise BadInput("--namespace and --task-queue belong to Temporal. Add --temporal ADDRESS.")
        from becalm.worker.worker import Worker

        return Worker(agents.values(), **settings)

    def format_logs(self) -> None:
        from becalm.worker import logs

        logs.stamp_records()
        if self.log_format is LogFormat.json:
            logs.log_as_json()

    def report(self, error: str) -> None:
        """Say why the worker is about to exit."""
        if self.log_format is LogFormat.json:
            log.error("%s", error)
        else:
            output.error(error)

    @contextmanager
    def probes(self, worker: "Worker") -> Iterator[None]:
        if self.health is None:
            yield
            return
        from becalm.worker import health

        with health.serving(self.health, worker) as url:
            log.info("Probes are answered at %s/livez and %s/readyz.", url, url)
            yield
