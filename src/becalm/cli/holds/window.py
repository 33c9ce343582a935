"""`window`: pause, run a command, resume."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, NoReturn

import typer

from becalm.cli import output, signals
from becalm.cli.command import ERROR, REFUSED, Command, Commands, exit_status
from becalm.cli.holds.pause import SIGNALLED, Ramp, Request, place_hold, report_resume, resume_progress, summary
from becalm.cli.options import Cli, Standing, option
from becalm.model.duration import human, seconds
from becalm.model.errors import BadInput, BecalmError, StoreUnavailable
from becalm.model.names import counted, shell
from becalm.model.scope import standing_scope

commands = Commands()

FORWARDED = (*signals.STOPS, signal.SIGHUP)
RETRY_S = 0.25
STDERR = 2


@dataclass
class Window:
    hold: str | None
    quiet: bool
    in_flight: list[Any]
    silent_workers: list[str]
    seconds_to_quiet: float | None
    command_status: int | None = None
    """None if the command did not start. Negative for the signal that killed it."""
    lifted: bool = False
    seconds_held: float | None = None
    seconds_to_resume: float | None = None
    resumed: int = 0
    queued: int = 0
    refused: list[str] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)


class _WithCommand(Command):
    """Click would add the words after `--` to the run ids."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@commands.add(cls=_WithCommand)
def window(
    cli: Cli,
    scope: Standing,
    request: Request,
    ramp: Ramp = "0s",
    allow_unknown: Annotated[
        bool, option("--allow-unknown", "Go on although the scope names something that no run has.")
    ] = False,
) -> None:
    """Pause, run a command once the scope is quiet, and resume.

    The hold stays if quiet is not reached, if the command fails, or if this process is stopped.
    The command finds the hold's id in BECALM_HOLD.
    """
    command: list[str] = cli.context.meta["command"]
    if not command:
        raise BadInput("Put the command to run after --, as in: becalm window --all --reason deploy -- ./migrate.sh")
    seconds(ramp, "ramp")  # Now, and not after the command has run.
    # A hold on a mistyped name is quiet at once, while the runs that were meant go on.
    if not allow_unknown and (unknown := cli.fleet._unknown_name(standing_scope(scope.ids, scope.where))):
        raise BadInput(
            f"{unknown} Nothing was held and the command was not started, since other runs would go on under it.\n"
            "See what there is: becalm ls\nIf the scope is right, add --allow-unknown."
        )
    began = time.monotonic()
    paused, status = place_hold(cli, scope, request)
    quiet_s = paused.seconds if paused.quiet else None
    report = Window(paused.hold, paused.quiet, paused.in_flight, paused.silent_workers, quiet_s)
    if status or paused.hold is None:
        cli.emit(paused if paused.dry_run else report, f"{summary(paused)}\nThe command was not started.")
        raise typer.Exit(status)
    output.note(f"Quiet in {human(paused.seconds)} under hold {paused.hold}. Running: {' '.join(map(shell, command))}")
    try:
        report.command_status, received = _run(command, paused.hold, keep_stdout_clear=cli.json)
    except OSError as error:
        _keep_hold(cli, report, f"{shell(command[0])} could not start: {error.strerror}.", ERROR)
    if received:
        _keep_hold(cli, report, f"The command was interrupted by {_name(received)}.", SIGNALLED + received)
    if code := report.command_status:
        how = f"was killed by {_name(-code)}" if code < 0 else f"failed with status {code}"
        _keep_hold(cli, report, f"The command {how}.", ERROR)
    status = _resume(cli, report, paused.hold, ramp, request.timeout, began)
    cli.emit(report, lambda: _describe(report))
    raise typer.Exit(status)


def _run(command: list[str], hold: str, *, keep_stdout_clear: bool) -> tuple[int, int | None]:
    """The command's status, and the first signal that this process got meanwhile."""
    import subprocess

    received: list[int] = []
    child = None

    def forward(number: int) -> None:
        received.append(number)
        # Ctrl-C has reached the command already, and many programs take a second one as "skip the clean-up".
        if child is not None and not (number == signal.SIGINT and _in_foreground()):
            child.send_signal(number)

    heeded = [number for number in FORWARDED if signal.getsignal(number) != signal.SIG_IGN]  # As under nohup.
    with signals.handling(forward, heeded):
        env = {**os.environ, "BECALM_HOLD": hold}
        started = subprocess.Popen(command, env=env, stdout=STDERR if keep_stdout_clear else None)
        child, early = started, received[:1]
        for number in early:
            child.send_signal(number)
        return child.wait(), next(iter(received), None)


def _in_foreground() -> bool:
    for stream in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(stream) == os.getpgrp()
    return False


def _name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def _keep_hold(cli: Cli, report: Window, why: str, status: int) -> NoReturn:
    cli.emit(report, lambda: None)
    hold = report.hold or ""
    output.error(f"{why}\nHold {hold} stays in place. Once it is safe to go on: becalm resume {shell(hold)}")
    raise typer.Exit(status)


def _resume(cli: Cli, report: Window, hold: str, ramp: str, timeout: str, began: float) -> int:
    """The command may have restarted the store's database or its server, so this waits for it to be back."""
    deadline = time.monotonic() + seconds(timeout)
    lifted_early = None
    with output.Progress() as progress:
        while True:
            try:
                if lifted_early is None:
                    lifted_early = hold not in [each.id for each in cli.fleet.holds(lifted=0)]
                report.seconds_held = round(time.monotonic() - began, 3)
                state = cli.fleet.resume(
                    hold, ramp=ramp, timeout=timeout, progress=lambda state: progress.update(resume_progress(state))
                )
                break
            except StoreUnavailable as error:
                if time.monotonic() > deadline:
                    _keep_hold(cli, report, f"The command succeeded, but the store is away. {error}", ERROR)
                progress.update("Waiting for the store to come back")
                time.sleep(RETRY_S)
            except BecalmError as error:  # Its token may have expired meanwhile.
                _keep_hold(
                    cli, report, f"The command succeeded, but the hold was not lifted. {error}", exit_status(error)
                )
    report.lifted, report.seconds_to_resume = True, state.seconds
    report.resumed, report.queued = state.resumed, state.queued
    report.refused, report.holds = state.refused, state.holds
    status = report_resume(cli, state)
    if lifted_early:
        output.warn(f"Hold {hold} was lifted while the command ran, so runs may have moved. See by whom: becalm holds")
    return REFUSED if lifted_early else status


def _describe(report: Window) -> None:
    output.fields(
        {
            "Hold": f"{report.hold} (lifted)",
            "To quiet": output.span(report.seconds_to_quiet),
            "Held": output.span(report.seconds_held),
            "To resume": f"{output.span(report.seconds_to_resume)} ({counted(report.resumed, 'run')})",
        }
    )
