"""`pause`, `resume` and `holds`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import typer

from becalm.cli import output, signals
from becalm.cli.command import REFUSED, TIMED_OUT, Commands
from becalm.cli.options import Cli, DryRun, Options, Reason, Standing, argument, option
from becalm.cli.workers.listing import workers_table
from becalm.fleet.holds.details import HoldDetail
from becalm.fleet.holds.forecasts import Forecast
from becalm.fleet.holds.listing import HoldInfo
from becalm.fleet.holds.pausing import InFlight, Pause
from becalm.fleet.holds.resuming import Resume
from becalm.model.duration import human
from becalm.model.errors import StoreUnavailable
from becalm.model.names import counted, shell

commands = Commands()

NAMED = 20
SIGNALLED = 128

IfVersion = Annotated[str | None, option("--if-version VERSION", "Refuse if it has changed since `holds` showed this.")]
Ramp = Annotated[str, option("--ramp DURATION", "Let the runs go evenly over this long.")]


@dataclass
class Request(Options):
    """The options with which `pause` and `window` place a hold."""

    reason: Annotated[str, option("--reason TEXT", "Why. Whoever meets the hold sees this.")]
    id: Annotated[str | None, option("--id HOLD", "The hold's id. The same id is the same hold.")] = None
    timeout: Annotated[str, option("--timeout DURATION", "How long to wait for quiet. The hold stays either way.")] = (
        "2m"
    )
    interrupt_steps: Annotated[
        str | None, option("--interrupt-steps DURATION", "After this long, cancel steps in flight. Never effects.")
    ] = None
    dry_run: DryRun = False


class _Interrupted(Exception):
    def __init__(self, state: Pause) -> None:
        self.state = state


@commands.add()
def pause(
    cli: Cli,
    scope: Standing,
    request: Request,
    no_wait: Annotated[bool, option("--no-wait", "Place the hold, and do not wait for quiet.")] = False,
) -> None:
    """Place a hold, and wait until its scope is quiet.

    Calls in flight finish, each run writes its checkpoint, and nothing in the scope starts until `resume`.
    Exits 3 if time runs out first, and 4 if a worker in the way does not answer.
    """
    state, status = place_hold(cli, scope, request, wait=not no_wait)
    cli.emit(state, summary(state))
    raise typer.Exit(status)


def place_hold(cli: Cli, scope: Standing, request: Request, *, wait: bool = True) -> tuple[Pause, int]:
    """How it went, and the exit status for that. Whatever stands in the way has been named on stderr."""
    received: list[int] = []
    named: set[str] = set()
    announced = False

    def tell(state: Pause) -> None:
        nonlocal announced
        if received:
            raise _Interrupted(state)
        if not announced:  # Now, so that the id is known even if this process is killed.
            output.note(f"Placed hold {state.hold}.")
            announced = True
        for worker in state.stuck.keys() - named:
            output.note(f"Worker {worker}: {state.stuck[worker]}")
            named.add(worker)
        progress.update(_progress(state))

    # A signal is acted on between looks, so that it cannot hide whether the hold was placed.
    with signals.handling(received.append), output.Progress() as progress:
        try:
            state = cli.fleet.pause(*scope.ids, wait=wait, progress=tell, **vars(request), **scope.where)
        except _Interrupted as interrupted:
            state = interrupted.state
    if not state.covered and (state.quiet or state.dry_run):
        output.warn("The scope matches no unfinished run. The hold covers any that start later.")
    if wait and not state.quiet and not state.dry_run:
        _name_stragglers(state)
    if received:
        return state, SIGNALLED + received[0]
    return state, 0 if state.quiet or state.dry_run or not wait else REFUSED if state.silent_workers else TIMED_OUT


def summary(state: Pause) -> str:
    if state.hold is None:
        return f"Would hold {counted(state.covered, 'run')}, {state.covered - state.parked:,} of them running."
    parked, resume = f"{state.parked:,} of {state.covered:,} parked", f"becalm resume {shell(state.hold)}"
    if state.quiet:
        return f"Quiet in {human(state.seconds)}: {parked} under hold {state.hold}.\nTo lift it: {resume}"
    return f"Not quiet yet: {parked}. Hold {state.hold} stays in place.\nTo lift it: {resume}"


def _progress(state: Pause) -> str:
    names = [f"{each.run} ({each.name})" if each.name else each.run for each in state.in_flight[:3]]
    more = f" and {len(state.in_flight) - 3:,} more" if len(state.in_flight) > 3 else ""
    return f"{state.parked:,} of {state.covered:,} parked" + (f", waiting for {', '.join(names)}{more}" * bool(names))


def _straggler(each: InFlight) -> str:
    call = f"{each.kind} {each.name}" if each.name else "no call reported"
    blame = ", whose event loop it blocks" if each.blocking else ""
    return f"  {each.run}: {call}{f' for {human(each.seconds)}' if each.seconds else ''}, on {each.worker}{blame}"


def _name_stragglers(state: Pause) -> None:
    if state.in_flight:
        output.note("Still in flight:\n" + "\n".join(map(_straggler, state.in_flight[:NAMED])))
    if len(state.in_flight) > NAMED:
        output.note(f"  and {len(state.in_flight) - NAMED:,} more: becalm ls --status running")
    for worker, why in state.stuck.items():
        output.note(f"Worker {worker}: {why}")
    for worker in (worker for worker in state.silent_workers if worker not in state.stuck):
        output.note(
            f"Worker {worker} does not answer, and may have calls in flight. "
            f"Once you are sure that it has stopped: becalm workers forget {shell(worker)}"
        )
    if not state.silent_workers:
        output.note(f"To go on waiting, repeat the command with --id {shell(state.hold or '')}")


@commands.add()
def resume(
    cli: Cli,
    hold: Annotated[
        str, argument("HOLD", "Its id, or a cause such as budget:NAME or tripwire:CALL, for all its holds.")
    ],
    ramp: Ramp = "0s",
    no_wait: Annotated[bool, option("--no-wait", "Lift the hold, and do not wait for workers.")] = False,
    timeout: Annotated[str, option("--timeout DURATION", "How long to wait for the workers, after the ramp.")] = "2m",
    grant: Annotated[str | None, option("--grant USD", "Add this much to the budget that placed the hold.")] = None,
    if_version: IfVersion = None,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Lift a hold, and wait for the workers to validate each checkpoint.

    Exits 4 if any run is refused.
    """
    with output.Progress() as progress:
        state = cli.fleet.resume(
            hold,
            ramp=ramp,
            wait=not no_wait,
            timeout=timeout,
            grant=grant,
            if_version=if_version,
            reason=reason,
            dry_run=dry_run,
            progress=lambda state: progress.update(resume_progress(state)),
        )
    which = f"{len(state.lifted):,} holds of {state.hold}" if len(state.lifted) > 1 else f"hold {state.hold}"
    if grant is not None and not state.lifted:
        output.warn(f"Hold {state.hold} was already lifted, so nothing was granted.")
    if dry_run:
        cli.emit(state, f"Would lift {which}, which covers {counted(state.queued, 'parked run')}.")
        if state.forecast is not None:
            output.note(f"Validated under the hold so far: {_validated(state.forecast) or 'none'}.")
            _name_refusals(state.forecast)
    elif no_wait:
        cli.emit(state, f"Lifted {which}.")
    else:
        resumed = f"{counted(state.resumed, 'run')} resumed in {human(state.seconds)}"
        cli.emit(state, f"Lifted {which}: {resumed}.")
    raise typer.Exit(report_resume(cli, state, waited=not no_wait and not dry_run))


def _validated(forecast: Forecast) -> str | None:
    counts = {"passed": forecast.validated, "would be refused": forecast.refused}
    return ", ".join(f"{count:,} {how}" for how, count in counts.items() if count) or None


def _name_refusals(forecast: Forecast) -> None:
    for each in forecast.refusals:
        output.note(each.because if each.run in each.because else f"Run {each.run} would be refused: {each.because}")
    if more := forecast.refused - len(forecast.refusals):
        output.note(f"And {more:,} more. To see them all: becalm check FILE")


def resume_progress(state: Resume) -> str:
    return f"{state.resumed:,} of {state.resumed + state.queued + len(state.refused):,} resumed"


def report_resume(cli: Cli, state: Resume, *, waited: bool = True) -> int:
    """Say on stderr what did not resume, and return the exit status."""
    for other in state.holds:
        output.note(f"Hold {other} still applies: becalm resume {shell(other)}")
    if state.refused:
        output.note(f"Refused: {counted(len(state.refused), 'run')}. Nothing ran for them. See why:", "red")
        output.note("\n".join(f"  becalm show {shell(run)}" for run in state.refused[:NAMED]))
    if len(state.refused) > NAMED:
        output.note(f"  and {len(state.refused) - NAMED:,} more: becalm ls --status refused")
    if state.queued and waited:
        left = f"Queued: {counted(state.queued, 'run')}"
        if state.timed_out:
            output.note(f"{left}, which the workers had not validated in time. See: becalm status")
        elif _no_live_worker(cli):
            output.note(f"{left}, with no worker there to take them. Start one: becalm worker FILE")
        else:
            output.note(f"{left}, until a worker that knows their agent has room. See: becalm status")
    return REFUSED if state.refused else TIMED_OUT if state.timed_out else 0


def _no_live_worker(cli: Cli) -> bool:
    try:
        return not any(worker.state == "live" for worker in cli.fleet.workers())
    except StoreUnavailable:  # The hold is lifted, so this must not turn into an error.
        return False


@commands.add()
def interrupt(
    cli: Cli,
    hold: Annotated[str, argument("HOLD", "Its id, or a cause.")],
    after: Annotated[str, option("--after DURATION", "Give the steps this much longer first.")] = "0s",
    if_version: IfVersion = None,
    reason: Reason = None,
) -> None:
    """Cancel the steps that keep a hold from quiet. They run again once it is lifted. Never effects."""
    found = cli.fleet.interrupt_steps(hold, after=after, if_version=if_version, reason=reason)
    done = f"The steps in the way of {hold} are being interrupted. See what is left: becalm holds {shell(hold)}"
    cli.emit(found, f"Hold {hold} is quiet, so there is nothing to interrupt." if found.quiet else done)


@commands.add()
def holds(
    cli: Cli,
    hold: Annotated[str | None, argument("HOLD", "Show this hold or cause, and what is in its way.")] = None,
    lifted: Annotated[int, option("--lifted N", "How many lifted ones to list.")] = 20,
) -> None:
    """List holds, with each one's time to quiet, time held and time to resume."""
    if hold is not None:
        detail = cli.fleet.hold(hold)
        return cli.emit(detail, lambda: _describe(detail))
    found = cli.fleet.holds(lifted=lifted)
    return cli.emit(found, lambda: holds_table(found) if found else output.note("There are no holds."))


def _describe(detail: HoldDetail) -> None:
    holds_table(detail.holds)
    output.fields(
        {
            "Holds": f"{detail.count:,} in all" if detail.count > len(detail.holds) else None,
            "Tripped by": ", ".join(dict.fromkeys(hold.run for hold in detail.holds if hold.run)),
            "Runs": ", ".join(f"{count:,} {status}" for status, count in detail.runs.items() if count) or "none",
            "Validated": _validated(detail.forecast),
            "Ramp ends in": output.span(detail.ramp_seconds_left),
            "Version": detail.version,
        }
    )
    output.table(None, [[_straggler(each).strip()] for each in detail.in_flight[:NAMED]], "Still in flight")
    workers_table(detail.workers, "Workers in the way")
    holds_table(detail.other_holds, "Other holds on its runs")
    steps = any(each.kind == "step" for each in detail.in_flight) and detail.interrupt_at is None
    remedies = [f"becalm interrupt {shell(detail.name)}"] if steps else []
    remedies += [f"once it has stopped: becalm workers forget {shell(worker)}" for worker in detail.silent_workers]
    output.table(None, [[each] for each in remedies], "To reach quiet")
    _name_refusals(detail.forecast)


def holds_table(holds: Sequence[HoldInfo], title: str | None = None) -> None:
    rows = [
        [
            hold.id,
            "lifted" if not hold.active else "quiet" if hold.quiet else "pausing",
            hold.scope,
            *map(output.span, (hold.seconds_to_quiet, hold.seconds_held, hold.seconds_to_resume)),
            hold.actor,
            hold.reason,
        ]
        for hold in holds
    ]
    output.table(["HOLD", "STATE", "SCOPE", "TO QUIET", "HELD", "TO RESUME", "BY", "REASON"], rows, title)
