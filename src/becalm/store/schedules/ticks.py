"""Starting or skipping a schedule's ticks.

The runs, the events and the schedule's progress commit together under the store's lock, so any number of workers may
try. A run's id names its tick, so that not even a clock that goes back gives a tick a second one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from becalm.journal import storage
from becalm.journal.entries import start_entry
from becalm.model.actor import SYSTEM, Actor
from becalm.model.scope import Scope, Subject
from becalm.rules import schedules as rules
from becalm.rules.holds import Hold, covering
from becalm.rules.schedules import LABEL, Cause, Schedule, Skip
from becalm.store import events, scopes
from becalm.store.connection import Tx
from becalm.store.events import NewEvent
from becalm.store.holds import holds
from becalm.store.restores import restores
from becalm.store.runs import restored_runs, runs, started
from becalm.store.runs.runs import NewRun
from becalm.store.schedules import schedules
from becalm.store.scopes import Sql


def holds_bearing_on(tx: Tx, these: Sequence[Schedule]) -> list[Hold]:
    """All that `holds_on` needs to be given for any of these."""
    return holds.bearing_on(tx, [each.run_id(each.next_tick) for each in these])


def holds_on(tx: Tx, schedule: Schedule, in_force: Sequence[Hold]) -> list[Hold]:
    """The holds that would cover its next run. One on an upstream lets a run start, and stops only some calls."""
    return [hold for hold in covering(in_force, _subject(tx, schedule)) if hold.scope.uses is None]


def in_the_way(tx: Tx, schedule: Schedule) -> str | None:
    """One of its runs that has not ended, unless they may overlap."""
    if schedule.overlap == "allow":
        return None
    own = scopes.both(Sql("r.parent IS NULL"), scopes.covered(Scope(selector=f"{LABEL}={schedule.name}")))
    return next((run.id for run in runs.find(tx, scopes.both(runs.UNFINISHED, own), limit=1)), None)


def needs_advancing(tx: Tx, schedule: Schedule, in_force: Sequence[Hold]) -> bool:
    if schedule.next_tick > tx.now:
        return schedule.next_tick > schedule.timing.after(tx.now)  # The clock has gone back.
    return not holds_on(tx, schedule, in_force) and not (schedule.overlap == "wait" and in_the_way(tx, schedule))


def advance(tx: Tx, name: str) -> int:
    """Start or skip whatever is still due, and return how many it started. Needs an exclusive transaction."""
    schedule = schedules.named(tx, name)
    if schedule is None or not needs_advancing(tx, schedule, holds_bearing_on(tx, [schedule])):
        return 0
    restored_at, busy = restores.standing(tx).restored_at, in_the_way(tx, schedule) is not None
    decision = rules.decide(schedule, tx.now, busy=busy, late_for=_late_for(tx, schedule), restored_at=restored_at)
    schedule = _start(tx, skip(tx, SYSTEM, schedule, decision.skips), decision.start, restored_at)
    schedules.note_progress(tx, replace(schedule, next_tick=decision.next_tick))
    return len(decision.start)


def skip(tx: Tx, actor: Actor, schedule: Schedule, skips: Sequence[Skip]) -> Schedule:
    """Put skipped ticks on record, and return the schedule with them counted."""
    for each in skips:
        facts: dict[str, Any] = {"ticks": each.ticks, "first": each.first, "last": each.last, "cause": each.cause}
        events.add(tx, actor, "skipped", reason=rules.BECAUSE[each.cause], schedule=schedule.name, **facts)
        schedule = schedule.skipping(each)
    return schedule


def _start(tx: Tx, schedule: Schedule, ticks: Sequence[int], restored_at: float) -> Schedule:
    ids = [schedule.run_id(tick) for tick in ticks]
    taken = {run.id for run in runs.with_ids(tx, ids)} | started.pruned(tx, ids).keys()
    fresh = {id: tick for id, tick in zip(ids, ticks, strict=True) if id not in taken}
    if not fresh:
        return schedule
    labels, input = _labels(tx, schedule), schedules.input_of(tx, schedule.name)
    new = [NewRun(id, schedule.agent, labels, _first_entry(schedule, input, tick)) for id, tick in fresh.items()]
    told = [
        NewEvent("start", id, data={"agent": schedule.agent, "seq": 0, "head": head.hex(), "schedule": schedule.name})
        for id, head in zip(fresh, runs.create(tx, new), strict=True)
    ]
    events.add_all(tx, SYSTEM, told)
    restored_runs.add_repeats(tx, [id for id, tick in fresh.items() if tick <= restored_at])
    return replace(schedule, started=schedule.started + len(new), last_run=new[-1].id, last_started_at=tx.now)


def _first_entry(schedule: Schedule, input: schedules.Input, tick: int) -> bytes:
    tree: Any = input.tree
    if schedule.time_as is not None:
        tree = tree | {schedule.time_as: schedule.timing.local(tick).isoformat()}
    return storage.to_bytes(start_entry(schedule.run_id(tick), schedule.agent, tree, from_json=input.from_json))


def _labels(tx: Tx, schedule: Schedule) -> dict[str, str]:
    return runs.published_agent(tx, schedule.agent)[1] | schedule.labels | {LABEL: schedule.name}


def _subject(tx: Tx, schedule: Schedule) -> Subject:
    return Subject((schedule.run_id(schedule.next_tick),), (schedule.agent,), _labels(tx, schedule))


def _late_for(tx: Tx, schedule: Schedule) -> Cause:
    since = schedule.next_tick
    if holds.unheld_seconds(tx, _subject(tx, schedule), since) < tx.now - since:
        return "hold"
    if schedule.overlap == "wait" and schedule.last_run is not None:
        return "overlap" if any(run.updated_at > since for run in runs.with_ids(tx, [schedule.last_run])) else "outage"
    return "outage"
