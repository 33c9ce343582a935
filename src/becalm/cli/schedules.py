"""`schedule`."""

from collections.abc import Sequence
from typing import Annotated, Any

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, DryRun, Reason, argument, option
from becalm.cli.runs.start import Input, Labels, given_input
from becalm.fleet.attention import stands
from becalm.fleet.results import utc
from becalm.fleet.schedules import ScheduleInfo, Skipped
from becalm.model.names import counted, parse_labels

commands = Commands()
schedule = commands.group("schedule", "Start runs by a cron expression, or at an interval.")

Name = Annotated[str, argument("NAME", "The schedule's name.")]


@schedule.add("set")
def set_schedule(
    cli: Cli,
    name: Name,
    agent: Annotated[str, argument("AGENT", "The agent's name.")],
    cron: Annotated[str | None, option("--cron EXPRESSION", "Five fields, such as '30 2 * * *'.")] = None,
    zone: Annotated[str | None, option("--zone ZONE", "The time zone of --cron. By default UTC.")] = None,
    every: Annotated[str | None, option("--every DURATION", "An interval, in place of --cron.")] = None,
    input: Input = None,
    label: Labels = None,
    overlap: Annotated[str, option("--overlap skip|wait|allow", "If an earlier run has not ended.")] = "skip",
    missed: Annotated[str, option("--missed latest|skip|all", "Which missed ticks start a run after all.")] = "latest",
    time_as: Annotated[str | None, option("--time-as PARAMETER", "Give this parameter the tick's time.")] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> None:
    """Set a schedule, or replace one.

    To pause one: becalm pause -l schedule=NAME
    """
    options: dict[str, Any] = {"overlap": overlap, "missed": missed, "time_as": time_as, **given_input(input)}
    options |= {"labels": parse_labels(label or []), "reason": reason, "dry_run": dry_run}
    found = cli.fleet.set_schedule(name, agent, cron=cron, zone=zone, every=every, **options)
    done = "Would set" if dry_run else "Set"
    cli.emit(found, f"{done} schedule {name}: {agent}, {found.summary}.\nNext: {', '.join(found.upcoming)}")
    if found.because:
        output.note(found.because)


@schedule.default
@schedule.add("ls")
def list_schedules(cli: Cli) -> None:
    """List schedules, with their next ticks and what they have skipped."""
    found = cli.fleet.schedules()
    cli.emit(found, lambda: _list(found) if found else output.note("There are no schedules."))


@schedule.add("rm")
def remove_schedule(cli: Cli, name: Name, reason: Reason = None, dry_run: DryRun = False) -> None:
    """Remove a schedule. The runs that it started go on."""
    found = cli.fleet.remove_schedule(name, reason=reason, dry_run=dry_run)
    dropped = f", with {counted(found.due, 'tick')} still due" if found.due else ""
    cli.emit(found, f"{'Would remove' if dry_run else 'Removed'} schedule {name}{dropped}.")


def schedules_table(schedules: Sequence[ScheduleInfo], title: str | None = None) -> None:
    rows = [
        [each.name, each.agent, each.summary, next(iter(each.upcoming), None), each.started, each.skipped or None]
        for each in schedules
    ]
    output.table(["SCHEDULE", "AGENT", "TICKS", "NEXT", "STARTED", "SKIPPED"], rows, title)


def _list(schedules: Sequence[ScheduleInfo]) -> None:
    schedules_table(schedules)
    stopped = [[each.name, stands(each), line] for each in schedules for line in (each.because or "").splitlines()]
    output.table(None, stopped, "Not starting runs")
    skips = [[each.name, skip.ticks, _span(skip), skip.because] for each in schedules for skip in each.skips]
    output.table(["SCHEDULE", "TICKS", "WHEN", "WHY"], skips, "Skipped")


def _span(skip: Skipped) -> str:
    return utc(skip.first) if skip.ticks == 1 else f"{utc(skip.first)} to {utc(skip.last)}"
