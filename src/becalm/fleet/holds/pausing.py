"""Placing a hold, and waiting for its scope to be quiet."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Unpack

from becalm.fleet.actions import Operator
from becalm.fleet.workers import trouble
from becalm.model.duration import Duration, seconds
from becalm.model.errors import Conflict, StoreUnavailable
from becalm.model.names import check_id, check_text
from becalm.model.scope import Scope, Where, standing_scope
from becalm.rules.holds import Hold
from becalm.store import hold_timing, scopes
from becalm.store.connection import Tx
from becalm.store.hold_timing import obstacles
from becalm.store.holds import holds
from becalm.store.runs import runs
from becalm.store.workers import workers
from becalm.store.workers.workers import WorkerRow

POLL_S, SLOW_POLL_S, TELL_S = 0.004, 0.05, 0.2
LONGEST_REST_S, SILENT_S = 2.0, 1.5
MAX_NAMED = 500


@dataclass(frozen=True)
class InFlight:
    run: str
    worker: str
    name: str | None = None
    """The call, if its worker has reported it."""
    kind: str | None = None
    seconds: float | None = None
    blocking: bool = False
    """Its run blocks the worker's event loop, and so keeps the worker's other calls from ending."""


@dataclass(frozen=True)
class Pause:
    hold: str | None
    """None in a dry run."""
    quiet: bool
    seconds: float
    """From the request until quiet, or until the wait ended."""
    in_flight: list[InFlight] = field(default_factory=list)
    silent_workers: list[str] = field(default_factory=list)
    """Workers in the way of quiet that do not answer and are not known to be dead."""
    covered: int = 0
    """Unfinished runs in the scope."""
    parked: int = 0
    dry_run: bool = False
    stuck: dict[str, str] = field(default_factory=dict)
    """For each worker in the way whose event loop is blocked, or that left a process running: the cause."""


def pause(
    op: Operator,
    *ids: str,
    reason: str,
    id: str | None = None,
    wait: bool = True,
    timeout: Duration = "2m",
    interrupt_steps: Duration | None = None,
    dry_run: bool = False,
    progress: Callable[[Pause], None] | None = None,
    **where: Unpack[Where],
) -> Pause:
    """Place a hold and wait until its scope is quiet. At the timeout it does not raise: check `quiet`.

    The hold stays either way, and the same `id` is the same hold until that is lifted. With `interrupt_steps`, steps
    (never effects) that are still in flight after that long are cancelled, to run again later.
    """
    began = op.began()
    scope, timeout_s = standing_scope(ids, where), seconds(timeout, "timeout")
    check_text(reason, "reason")
    id = None if id is None else check_id(id, "hold id")
    interrupt_s = None if interrupt_steps is None else seconds(interrupt_steps, "--interrupt-steps")
    if dry_run:
        with op.store.read() as tx:
            covered, running = _count(tx, scopes.covered_by_ids(scope))
        return Pause(None, False, 0.0, covered=covered, parked=covered - running, dry_run=True)
    hold = op.once(_place, op, scope, reason, id, interrupt_s)
    return _wait(op, hold, began, timeout_s if wait else 0.0, progress)


def _place(op: Operator, scope: Scope, reason: str, id: str | None, interrupt_s: float | None) -> Hold:
    with op.store.write() as tx:
        hold = holds.named(tx, id) if id else None
        if hold is None or hold.lifted_at is not None:
            hold = holds.place(tx, op.actor, scope, reason, id=id)
        elif hold.scope != scope:
            raise Conflict(f"Hold {hold.id} is in place with another scope ({hold.scope}). Use another --id.")
        if interrupt_s is not None:
            holds.interrupt_steps(tx, op.actor, hold, interrupt_s)
    return hold


def _wait(op: Operator, hold: Hold, began: float, timeout_s: float, progress: Callable[[Pause], None] | None) -> Pause:
    state = Pause(hold.id, False, 0.0)
    watching_since, tell_at = time.monotonic(), 0.0
    while True:
        waited_s = time.monotonic() - began
        try:
            if waited_s >= tell_at:
                _sweep(op, time.monotonic() - watching_since)
            with op.store.read() as tx:
                in_the_way = obstacles(tx, hold)
                if not in_the_way or waited_s >= min(tell_at, timeout_s):
                    hold = holds.numbered(tx, hold.number)
                    state = _survey(tx, hold, in_the_way, time.monotonic() - began)
        except StoreUnavailable:
            watching_since = time.monotonic()
        if state.quiet:
            return state
        if waited_s >= timeout_s:
            return replace(state, seconds=round(waited_s, 3))
        # Each look counts runs. With very many, it must leave the store time to park them.
        look_s = time.monotonic() - began - waited_s
        if waited_s >= tell_at:
            tell_at, look_s = waited_s + max(TELL_S, min(10 * look_s, LONGEST_REST_S)), 0.0
            if progress is not None:
                progress(state)
        time.sleep(POLL_S if waited_s < 1 else max(SLOW_POLL_S, min(3 * look_s, TELL_S)))


def _sweep(op: Operator, watched_s: float) -> None:
    """There may be no live worker left to notice a dead one."""
    began = time.monotonic()
    with op.store.read() as tx:
        dead = workers.overdue(tx, watched_s).finished
    if dead:
        with op.store.write() as tx:
            workers.sweep(tx, watched_s if time.monotonic() - began < SILENT_S else 0.0)
            hold_timing.note_quiet(tx)


def _survey(tx: Tx, hold: Hold, in_the_way: set[str], waited_s: float) -> Pause:
    if hold.lifted_at is not None:
        raise Conflict(
            f"Hold {hold.id} was lifted while this waited, so its scope is not quiet. See who did: becalm holds"
        )
    covered, running = _count(tx, scopes.covered_by_ids(hold.scope))
    in_flight, silent = stragglers(tx, hold, in_the_way, waited_s)
    blocking = (worker for worker in workers.all_workers(tx) if worker.id in in_the_way) if in_the_way else ()
    stuck = {worker.id: why for worker in blocking if (why := trouble(worker, tx.now))}
    return Pause(
        hold.id, not in_the_way, round(waited_s, 3), in_flight, silent, covered, covered - running, stuck=stuck
    )


def stragglers(tx: Tx, hold: Hold, in_the_way: set[str], waited_s: float) -> tuple[list[InFlight], list[str]]:
    """The calls that these workers still have in flight, and those of the workers that do not answer."""
    if not in_the_way:
        return [], []
    where = scopes.covered(hold.scope)
    blocking = [worker for worker in workers.all_workers(tx) if worker.id in in_the_way]
    silent = [
        worker.id
        for worker in blocking
        if worker.lease_ran_out(tx.now) or tx.now - worker.seen_at > max(0.75, min(SILENT_S, waited_s))
    ]
    held = workers.placed(tx, where, MAX_NAMED)
    culprits = {(worker.id, (worker.report.get("blocked") or {}).get("run")) for worker in blocking}
    calls = _in_flight(tx, hold, blocking, [*held, *workers.stale_claims(tx, where)])
    calls = [replace(call, blocking=(call.worker, call.run) in culprits) for call in calls]
    return sorted(calls, key=likeliest_to_blame), silent


def likeliest_to_blame(call: InFlight) -> tuple[bool, bool, float]:
    """Sorts first whatever blocks an event loop, then effects, then the longest."""
    return not call.blocking, call.kind != "effect", -(call.seconds or 0)


def _in_flight(tx: Tx, hold: Hold, blocking: list[WorkerRow], held: list[tuple[str, str]]) -> list[InFlight]:
    found = []
    for worker in blocking:
        mine = {run for holder, run in held if holder == worker.id}
        heard = worker.report.get("rules", -1) >= hold.number
        calls = [
            call
            for call in worker.report.get("in_flight", ())
            if (hold.number in call["holds"] if heard else call["run"] in mine)
        ]
        found += [
            InFlight(
                call["run"], worker.id, call["name"], call["kind"], call["since"] and round(tx.now - call["since"], 3)
            )
            for call in calls
            if call["run"] in mine or hold.scope.uses
        ]
        if hold.scope.uses is None or not heard:
            found += [InFlight(run, worker.id) for run in sorted(mine - {call["run"] for call in calls})]
    return found


def _count(tx: Tx, where: scopes.Sql) -> tuple[int, int]:
    """Unfinished runs, and how many of them are on a worker."""
    stale = {run for _, run in workers.stale_claims(tx, where)}
    running = runs.count(tx, scopes.both(runs.RUNNING, where)) + len(stale)
    covered = runs.count(tx, scopes.both(runs.UNFINISHED, where))
    return covered, min(running, covered)
