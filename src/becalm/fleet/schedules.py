"""Setting schedules, and seeing what they started and skipped."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from becalm.fleet.actions import Operator
from becalm.fleet.results import from_row
from becalm.fleet.runs import starting
from becalm.fleet.runs.starting import NOTHING, Target
from becalm.fleet.workers import served_agents, worker_infos
from becalm.model.duration import Duration
from becalm.model.errors import BadInput, NotFound, Refused
from becalm.model.names import brief, check_id, check_labels, shell, suggestion
from becalm.model.timing import Timing, read_timing
from becalm.rules.holds import Hold
from becalm.rules.schedules import BECAUSE, LABEL, Cause, Missed, Overlap, Schedule, Skip
from becalm.runtime.state.agents import Agent
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.schedules import schedules as rows
from becalm.store.schedules import ticks
from becalm.store.schedules.schedules import Input

MAX_NAME = 200
"""It leaves room in a run's id for the tick."""
UPCOMING = 3
RECENT_S = 86_400


@dataclass(frozen=True)
class Skipped:
    """Ticks in a row that started no run."""

    ticks: int
    first: float
    last: float
    cause: Cause
    because: str
    recent: bool
    """It was in the last 24 hours, or no later tick has started a run since."""


@dataclass(frozen=True)
class ScheduleInfo:
    name: str
    agent: str
    labels: dict[str, str]
    cron: str | None
    zone: str
    every_seconds: int | None
    summary: str
    overlap: Overlap
    missed: Missed
    time_as: str | None
    upcoming: list[str]
    """Its next ticks, in its time zone and ISO 8601."""
    due: int
    """Ticks whose time has come, and that have been neither started nor skipped."""
    due_since: float | None
    because: str | None
    """Why it starts no run at present."""
    holds: list[str]
    started: int
    last_run: str | None
    skipped: int
    skips: list[Skipped]
    """The latest, newest first."""


def set_schedule(
    op: Operator,
    name: str,
    agent: Agent[..., Any] | str,
    *args: object,
    cron: str | None = None,
    zone: str | None = None,
    every: Duration | None = None,
    input: object = NOTHING,
    labels: Mapping[str, str] | None = None,
    overlap: Overlap = "skip",
    missed: Missed = "latest",
    time_as: str | None = None,
    reason: str | None = None,
    dry_run: bool = False,
) -> ScheduleInfo:
    """Start a run at each tick of `cron` in `zone` (by default UTC), or `every` interval. The input is as for `start`.

    `overlap` is for a tick that finds an earlier run unfinished, and `missed` for ticks that passed under a hold or
    with no worker. The parameter `time_as` is given the tick's time. Setting a schedule again replaces it, and keeps
    its place if its times are the same.
    """
    timing, labels = read_timing(cron, zone, every), check_labels(labels)
    _check_name(name, labels)
    _check_policies(overlap, missed)
    target = starting.target_of(op, agent, labels | {LABEL: name})
    given = _input(target, timing, args, input, time_as)
    if not dry_run:
        op.store.create_if_embedded()
    with op.changing(dry_run) as tx:
        settings: dict[str, Any] = {"agent": target.name, "overlap": overlap, "missed": missed, "time_as": time_as}
        schedule = Schedule(name=name, labels=labels, timing=timing, next_tick=timing.after(tx.now), **settings)
        if (old := rows.named(tx, name)) is not None:
            if old.timing != timing:
                dropped = [] if dry_run else Skip.of(_due(old, tx.now), "change", tx.now)
                old = replace(ticks.skip(tx, op.actor, old, dropped), timing=timing, next_tick=schedule.next_tick)
            schedule = replace(old, labels=labels, **settings)
        if not dry_run:
            rows.save(tx, schedule, given)
            events.add(tx, op.actor, "schedule_set", reason=reason, **_recorded(schedule))
        return _infos(tx, [schedule])[0]


def remove_schedule(op: Operator, name: str, *, reason: str | None = None, dry_run: bool = False) -> ScheduleInfo:
    """Remove a schedule, and return it as it stood. The runs that it started go on."""
    name = check_id(name, "schedule name")
    with op.changing(dry_run) as tx:
        if (schedule := rows.named(tx, name)) is None:
            hint = suggestion(name, (each.name for each in rows.all_schedules(tx)))
            raise NotFound(f"There is no schedule {shell(name)}.{hint} See what there is: becalm schedule ls")
        (info,) = _infos(tx, [schedule])
        if not dry_run:
            rows.remove(tx, name)
            events.add(tx, op.actor, "schedule_removed", reason=reason, **_recorded(schedule))
        return info


def schedule_infos(tx: Tx) -> list[ScheduleInfo]:
    """Every schedule, with its next ticks and what it has started and skipped."""
    found = rows.all_schedules(tx)
    return _infos(tx, found) if found else []


def _check_name(name: str, labels: Mapping[str, str]) -> None:
    if len(check_id(name, "schedule name")) > MAX_NAME:
        raise BadInput(f"The schedule name has {len(name)} characters. Shorten it to at most {MAX_NAME}.")
    if LABEL in labels:
        raise BadInput(f"A schedule gives its runs the label {LABEL} itself, with its name. Use another key.")


def _check_policies(overlap: str, missed: str) -> None:
    for flag, given, choices in (("--overlap", overlap, get_args(Overlap)), ("--missed", missed, get_args(Missed))):
        if given not in choices:
            raise BadInput(f"{flag} takes {', '.join(choices[:-1])} or {choices[-1]}, not {brief(given)}.")
    if (missed, overlap) == ("all", "skip"):
        raise BadInput(
            "--missed all skips no tick, so say how they are made up: one at a time with --overlap wait, "
            "or together with --overlap allow."
        )
    if (missed, overlap) == ("skip", "wait"):
        raise BadInput("A tick that waits is late, so --missed skip would drop it. Use --missed latest or all.")


def _input(target: Target, timing: Timing, args: Sequence[object], input: object, time_as: str | None) -> Input:
    if time_as is None:
        return Input(*starting.read_input(target, args, input))
    named = {} if input is NOTHING else input
    if args or not isinstance(named, Mapping) or check_id(time_as, "parameter name") in named:
        raise BadInput(
            f"With --time-as, give the rest of the input by name, as a JSON object without {brief(time_as)}."
        )
    sample = timing.local(timing.after(0)).isoformat()
    tree, from_json = starting.read_input(target, (), {**named, time_as: sample})
    if not isinstance(tree, dict) or tree.get(time_as) != sample:
        raise BadInput(f"{target.name} has no parameter {brief(time_as)}. Name one that takes a datetime.")
    return Input(tree, from_json)


def _recorded(schedule: Schedule) -> dict[str, Any]:
    policies = {"overlap": schedule.overlap, "missed": schedule.missed}
    return {"schedule": schedule.name, "agent": schedule.agent, "times": str(schedule.timing), **policies}


def _infos(tx: Tx, schedules: Sequence[Schedule]) -> list[ScheduleInfo]:
    in_force = ticks.holds_bearing_on(tx, schedules)
    served = served_agents(worker_infos(tx))
    return [_info(tx, schedule, ticks.holds_on(tx, schedule, in_force), served) for schedule in schedules]


def _info(tx: Tx, schedule: Schedule, held: list[Hold], served: Collection[str]) -> ScheduleInfo:
    timing, due = schedule.timing, _due(schedule, tx.now)
    reasons = [hold.describe() for hold in held]
    if due and schedule.overlap == "wait" and (run := ticks.in_the_way(tx, schedule)):
        reasons.append(f"It waits for {run} to end.")
    if schedule.agent not in served:
        reasons.append(f"No live worker knows the agent {schedule.agent}.")
    try:
        rows.check_input(tx, schedule)
        upcoming = _upcoming(timing, tx.now)
    except (BadInput, Refused) as error:
        upcoming, reasons = [], [*reasons, str(error)]
    recent_from = min(tx.now - RECENT_S, schedule.last_started_at or 0)
    skips = [from_row(Skipped, s, because=BECAUSE[s.cause], recent=s.at >= recent_from) for s in schedule.skips]
    return from_row(
        ScheduleInfo,
        schedule,
        cron=timing.cron,
        zone=timing.zone,
        every_seconds=timing.every_s,
        summary=str(timing),
        upcoming=upcoming,
        due=len(due),
        due_since=due[0] if due else None,
        because="\n".join(reasons) or None,
        holds=[hold.id for hold in held],
        skips=skips,
    )


def _due(schedule: Schedule, now: float) -> Sequence[int]:
    """A schedule whose time zone this machine lacks can still be listed, replaced and removed."""
    try:
        return schedule.timing.between(schedule.next_tick, now)
    except BadInput:
        return [schedule.next_tick] if schedule.next_tick <= now else []


def _upcoming(timing: Timing, now: float) -> list[str]:
    found = [timing.after(now)]
    while len(found) < UPCOMING:
        found.append(timing.after(found[-1]))
    return [timing.local(tick).isoformat() for tick in found]
