"""Commands that run agents' code: `worker` and `run`."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from becalm.cli import output, signals
from becalm.cli.command import ERROR, REFUSED, Commands, exit_status, reading_files
from becalm.cli.options import Cli, Options, argument, option
from becalm.cli.runs import look
from becalm.cli.runs.start import Input, Labels, NewId, given_input
from becalm.model.duration import human, seconds
from becalm.model.errors import BadInput, BecalmError, StoreUnavailable, TimedOut
from becalm.model.names import parse_labels

if TYPE_CHECKING:
    from becalm.worker.health import Probes
    from becalm.worker.loading import Agents
    from becalm.worker.supervised import Supervised
    from becalm.worker.worker import Worker

commands = Commands()
log = logging.getLogger("becalm")

GRACE_S = 3.0
MAX_PROCESSES = 512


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

    def worker(self, agents: "Agents", url: str | None, settings: "Settings") -> "Worker":
        given: dict[str, Any] = {name: value for name, value in vars(settings).items() if value is not None}
        if self.temporal is not None:
            from becalm.worker.temporal import TemporalWorker

            given |= {"address": self.temporal, "namespace": self.namespace, "task_queue": self.task_queue}
            return TemporalWorker(agents.values(), url=url, **given)
        if self.namespace is not None or self.task_queue is not None:
            raise BadInput("--namespace and --task-queue belong to Temporal. Add --temporal ADDRESS.")
        from becalm.worker.worker import Worker

        return Worker(agents.values(), url=url, **given)

    def set_up_logging(self) -> None:
        from becalm.worker import logs

        logs.stamp_records()
        if self.log_format is LogFormat.json:
            logs.log_as_json()
        _log_to_stderr(logging.INFO)

    def report(self, error: str) -> None:
        """Say why the worker is about to exit."""
        if self.log_format is LogFormat.json:
            log.error("%s", error)
        else:
            output.error(error)

    def fail(self, error: BecalmError) -> NoReturn:
        self.report(str(error))
        signals.end_process(exit_status(error))

    @contextmanager
    def serving(self, probes: "Probes") -> Iterator[None]:
        if self.health is None:
            yield
            return
        from becalm.worker import health

        with health.serving(self.health, probes) as url:
            log.info("Probes are answered at %s/livez and %s/readyz.", url, url)
            yield


@dataclass
class Settings(Options):
    """How a worker treats its runs. Those left out keep the Worker's own defaults."""

    drain: Annotated[str, option("--drain DURATION", "How long calls in flight get after SIGTERM or Ctrl-C.")] = "25s"
    max_failures: Annotated[
        int | None, option("--max-failures N", "Hold a run when a call fails N times in a row. 0 is never.")
    ] = None
    max_repeats: Annotated[
        int | None, option("--max-repeats N", "Hold a run when it makes the same call N times in a row.")
    ] = None
    max_family: Annotated[
        int | None, option("--max-family N", "Hold an agent that spawns itself N times. 0 is never.")
    ] = None
    max_depth: Annotated[
        int | None, option("--max-depth N", "Hold an agent that spawns itself N levels deep. 0 is never.")
    ] = None


@dataclass
class FleetSettings(Settings):
    """Also how it shares a fleet with other workers."""

    concurrency: Annotated[
        int | None, option("--concurrency N", "How many runs at once, in each process. By default 200.")
    ] = None
    lease: Annotated[str | None, option("--lease DURATION", "After this much silence, others may take its runs.")] = (
        None
    )
    dead_after: Annotated[
        str | None, option("--dead-after DURATION", "After this much silence, a person is paged.")
    ] = None


@commands.add()
def worker(
    cli: Cli,
    sources: Annotated[list[str], argument("FILE|MODULE", "Where the agents are defined.")],
    settings: FleetSettings,
    hosting: Hosting,
    until_idle: Annotated[bool, option("--until-idle", "Exit once no run is running or ready.")] = False,
    processes: Annotated[
        int | None, option("--processes N", "Work in N processes, to use N cores. One that crashes is replaced.")
    ] = None,
) -> None:
    """Work on runs until stopped.

    On SIGTERM or Ctrl-C it lets calls in flight finish, parks its runs and exits 0. A call that outlasts --drain
    counts as a crash, and the exit status is 3.
    """
    from becalm.worker.supervised import Supervised

    if (supervised := Supervised.if_so()) is not None:
        _work_supervised(supervised, cli, sources, settings, hosting, until_idle)
    elif processes is not None:
        _stopped(cli, *_supervise(processes, settings, hosting))
    else:
        from becalm.worker.health import WorkerProbes

        agents, built = _build(cli, sources, settings, hosting)
        with _agents_printing(cli), hosting.serving(WorkerProbes(built)):
            drained = _work(built, seconds(settings.drain), hosting.fail, until_idle=until_idle)
        _stopped(cli, agents, drained)
    _end_soon(0)


def _build(cli: Cli, sources: list[str], settings: Settings, hosting: Hosting) -> tuple[list[str], "Worker"]:
    from becalm.worker import loading

    with _agents_printing(cli), reading_files():
        agents = loading.gather(sources)
    built = hosting.worker(agents, cli.url, settings)
    hosting.set_up_logging()
    return sorted(agents), built


def _stopped(cli: Cli, agents: list[str], drained: bool) -> None:
    log.info("The worker has stopped, and its runs are parked." if drained else "No run is running or ready.")
    cli.emit({"agents": agents, "stopped": "drained" if drained else "idle"}, lambda: None)


def _supervise(count: int, settings: FleetSettings, hosting: Hosting) -> tuple[list[str], bool]:
    """Run this very command in each process. Returns their agents, and whether a signal stopped them."""
    from becalm.store.workers.workers import LEASE_S
    from becalm.worker.supervisor import Supervisor

    if not 1 <= count <= MAX_PROCESSES:
        raise BadInput(f"--processes takes a number from 1 to {MAX_PROCESSES}, not {count}. Give one for each core.")
    # Unbuffered, since they print to pipes. And no file in this folder may stand in for a module that becalm imports.
    command = [sys.executable, "-u", "-P", "-m", "becalm", *sys.argv[1:]]
    patience_s = seconds(settings.drain, "drain") + GRACE_S + 1  # Each times its own drain, unless it is frozen.
    supervisor = Supervisor(command, count, patience_s=patience_s, lease_s=seconds(settings.lease or LEASE_S, "lease"))
    hosting.set_up_logging()
    signals.on_stop(lambda _: supervisor.stop())
    with hosting.serving(supervisor):
        outcome = supervisor.run()
    for error in outcome.errors:
        hosting.report(error)
    if outcome.errors:
        _end_soon(next(iter(outcome.errors.values())))
    return outcome.agents, outcome.drained


def _work_supervised(
    supervisor: "Supervised", cli: Cli, sources: list[str], settings: Settings, hosting: Hosting, until_idle: bool
) -> None:
    """The supervisor answers probes, and says how it all ended."""
    from becalm.worker.health import WorkerProbes

    def fail(error: BecalmError) -> NoReturn:
        supervisor.tell(error=str(error), status=exit_status(error), may_pass=isinstance(error, StoreUnavailable))
        signals.end_process(exit_status(error))

    try:
        agents, built = _build(cli, sources, settings, hosting)
    except BecalmError as error:
        fail(error)
    built._on_up = partial(supervisor.tell, agents=agents)
    supervisor.probes = WorkerProbes(built) if hosting.health else None
    with _agents_printing(cli):
        drained = _work(built, seconds(settings.drain), fail, until_idle=until_idle)
    supervisor.tell(stopped="drained" if drained else "idle")


@commands.add()
def run(
    cli: Cli,
    target: Annotated[str, argument("FILE:AGENT", "A file or module, and an agent in it.")],
    settings: Settings,
    input: Input = None,
    id: NewId = None,
    label: Labels = None,
) -> None:
    """Start one run and work on it here, until it ends or parks.

    The same --id picks the same run up again. Exits 1 if the run fails, and 4 if it is refused.
    """
    from becalm.worker import loading
    from becalm.worker.single import work_only

    given, labels = given_input(input), parse_labels(label or [])
    with _agents_printing(cli), reading_files():
        agent, agents = loading.one_agent(target)
    built = Hosting().worker(agents, cli.url, settings)
    # Picking a run up again should not need its input typed again.
    if id is None or input is not None or not _exists(cli, id, agent.name):
        id = cli.fleet.start(agent, id=id, labels=labels, **given).id
    output.note(f"Working on run {id}.")
    log.addFilter(lambda record: getattr(record, "run", None) != id)  # How it went is printed below.
    _log_to_stderr(logging.WARNING)
    with _agents_printing(cli):
        _work(work_only(built, id), seconds(settings.drain), Hosting().fail, until_idle=True)
    found = cli.fleet.show(id)
    cli.emit(found, lambda: look.outcome(found))
    _end_soon({"failed": ERROR, "cancelled": ERROR, "refused": REFUSED}.get(found.status, 0))


def _exists(cli: Cli, id: str, agent: str) -> bool:
    try:
        return bool(cli.fleet.ls(id, agent=agent))
    except BecalmError:
        return False


def _work(worker: "Worker", drain_s: float, fail: Callable[[BecalmError], NoReturn], *, until_idle: bool) -> bool:
    """Returns whether a signal stopped it."""
    import asyncio

    overdue: list[threading.Timer] = []

    def drain(_: int) -> None:
        worker.stop()
        if not overdue:
            # The worker times its own drain, unless a call has blocked the event loop.
            overdue.append(signals.after(drain_s + GRACE_S, lambda: fail(_blocked(drain_s))))

    signals.on_stop(drain)
    # Not asyncio.run, which on the way out waits for calls that ignore their cancellation.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        loop.run_until_complete(worker.run(until_idle=until_idle))
    except BecalmError as error:
        fail(error)
    for timer in overdue:
        timer.cancel()
    return bool(overdue)


def _blocked(drain_s: float) -> TimedOut:
    return TimedOut(
        f"The drain took longer than {human(drain_s)} (a call blocks the event loop), which counts as a crash. "
        "Allow more time with --drain."
    )


def _end_soon(status: int) -> NoReturn:
    """Exit in the usual way, so that exit handlers run, unless a thread that an agent left behind prevents it."""
    for number in signals.STOPS:
        signal.signal(number, signal.SIG_IGN)  # Python would restore the default, which kills, as it exits.
    signals.after(GRACE_S, lambda: signals.end_process(status))
    raise typer.Exit(status)


def _agents_printing(cli: Cli) -> AbstractContextManager[object]:
    return redirect_stdout(sys.stderr if cli.json else sys.stdout)


def _log_to_stderr(level: int) -> None:
    """An application that set up logging when it was imported keeps its own handlers."""
    if not log.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        log.addHandler(handler)
    if log.level == logging.NOTSET:
        log.setLevel(level)
