"""What needs a person: the one list behind `becalm status` and the console's first page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from becalm.fleet.holds import pausing
from becalm.fleet.notifications import NotifierInfo
from becalm.fleet.schedules import ScheduleInfo
from becalm.fleet.workers import WorkerInfo
from becalm.model.duration import human
from becalm.model.names import counted, shell
from becalm.rules import long_histories
from becalm.store import hold_timing, overview
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.runs import runs as run_rows
from becalm.store.runs.restored_runs import LOST_COMMITS
from becalm.store.scopes import Sql, both
from becalm.store.workers import early_validations

LONG_RUNS_LISTED = 3
STUCK_S = 10.0
"""A pause that is not quiet after this long is listed, as is one that a silent or blocked worker is in the way of."""

_STOPPED = {"in_doubt": "with an effect in doubt", "refused": "with a refused checkpoint", "failed": "failed"}


@dataclass(frozen=True)
class Need:
    """One thing that needs a person."""

    kind: Literal[
        "restore", "pause", "worker", "runs", "run", "reviews", "holds", "agent", "schedule", "notifier", "cost"
    ]
    about: str
    """The hold, worker, status, run, cause, agent, schedule, notifier or call. Empty for reviews."""
    what: str
    next: str
    """What to type or do."""


def needs(
    tx: Tx,
    runs: Mapping[str, int],
    workers: Sequence[WorkerInfo],
    without_worker: Mapping[str, int],
    schedules: Sequence[ScheduleInfo],
    notifiers: Sequence[NotifierInfo],
    without_cost: Sequence[str],
) -> list[Need]:
    """The most pressing first."""
    return [
        *_pauses(tx, workers),
        *_workers(workers),
        *_runs(tx, runs),
        *(
            Need("holds", cause, f"{counted(count, 'hold')} placed by {cause}", f"becalm resume {shell(cause)}")
            for cause, count in sorted(holds.count_by_cause(tx).items())
        ),
        *(
            Need("agent", agent, f"No live worker knows {agent} ({counted(count, 'run')})", "becalm worker FILE")
            for agent, count in without_worker.items()
        ),
        *_schedules(schedules),
        *undelivered(notifiers),
        *(
            Need(
                "cost",
                name,
                f"{name} is under a dollar budget, but reports no cost",
                "call becalm.spend(usd=...) in it",
            )
            for name in without_cost
        ),
    ]


def _pauses(tx: Tx, workers: Sequence[WorkerInfo]) -> Iterator[Need]:
    if holds.count(tx, both(Sql("id = ?", (LOST_COMMITS,)), holds.ACTIVE)):
        yield Need("restore", LOST_COMMITS, "The store went back in time", "becalm recovery")
    troubled = {worker.id for worker in workers if worker.because}
    for hold in holds.find(tx, Sql("awaits = 'quiet' AND cause IS NULL")):
        in_the_way, waited_s = hold_timing.obstacles(tx, hold), tx.now - hold.placed_at
        silent = pausing.stragglers(tx, hold, in_the_way, waited_s)[1]
        if in_the_way and (waited_s >= STUCK_S or silent or troubled & in_the_way):
            what = f"Hold {hold.id} is not quiet after {human(waited_s)}"
            yield Need("pause", hold.id, what, f"becalm holds {shell(hold.id)}")


def _workers(workers: Sequence[WorkerInfo]) -> Iterator[Need]:
    for each in workers:
        forget = f"becalm workers forget {shell(each.id)}"
        if each.because:
            yield Need("worker", each.id, f"Worker {each.id}: {each.because}", "becalm workers")
        elif each.state == "silent":
            yield Need("worker", each.id, f"Worker {each.id} is silent", f"once it has stopped: {forget}")
        elif each.state == "dead" and (each.runs or each.lost):
            yield Need(
                "worker", each.id, f"Worker {each.id} has died with {counted(each.runs + each.lost, 'run')}", forget
            )


def _runs(tx: Tx, runs: Mapping[str, int]) -> Iterator[Need]:
    for status, how in _STOPPED.items():
        if runs[status]:
            yield Need("runs", status, f"{counted(runs[status], 'run')} {how}", f"becalm ls --status {status}")
    if refused := early_validations.would_be_refused(tx):
        count, ((run, _),) = len(refused), early_validations.refusals(tx, [min(refused)])
        what = f"{counted(count, 'paused run')} would be refused at a resume" + f", such as {run}" * (count > 1)
        yield Need("run", run, what, f"becalm show {shell(run)}")
    if (tally := overview.tally(tx)).oldest_review_at is not None:
        what = f"{counted(tally.reviews, 'open review')}, the oldest for {human(tx.now - tally.oldest_review_at)}"
        yield Need("reviews", "", what, "becalm reviews")


def _schedules(schedules: Sequence[ScheduleInfo]) -> Iterator[Need]:
    for each in schedules:
        if each.because:
            what = f"Schedule {each.name} {stands(each)}: {each.because.splitlines()[0]}"
            remedy = f"becalm resume {shell(each.holds[0])}" if each.holds else "becalm schedule ls"
            yield Need("schedule", each.name, what, remedy)
        for skip in (skip for skip in each.skips[:3] if skip.recent):
            what = f"Schedule {each.name} skipped {counted(skip.ticks, 'tick')}: {skip.because}"
            yield Need("schedule", each.name, what, "becalm schedule ls")


def long_runs(tx: Tx) -> Iterator[Need]:
    """Looking for these reads every unfinished run, so the console's first page leaves them out."""
    for run in run_rows.find(tx, run_rows.longer_than(long_histories.LONG_ENTRIES), limit=LONG_RUNS_LISTED):
        yield Need("run", run.id, long_histories.describe(run.id, run.head_seq - run.base_seq), long_histories.REMEDY)


def stands(schedule: ScheduleInfo) -> str:
    return f"has {counted(schedule.due, 'tick')} due" if schedule.due else "cannot start runs"


def undelivered(notifiers: Sequence[NotifierInfo]) -> Iterator[Need]:
    for each in (each for each in notifiers if each.failing):
        pages, name = counted(each.unsent if each.stopped else each.failing, "page"), shell(each.name)
        remedy = f"becalm notify set {name} URL" if each.stopped else f"becalm notify test {name}"
        yield Need("notifier", each.name, f"{pages} to {each.name} failed to be delivered. {each.error}", remedy)
