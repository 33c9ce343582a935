"""Looking after the store: creating it, pruning it, and checking that it can keep the promises."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Unpack

from becalm.fleet.actions import Operator
from becalm.fleet.selection import Changed
from becalm.fleet.workers import served_agents, worker_infos
from becalm.model.duration import Duration, seconds
from becalm.model.errors import NoKey, StoreError
from becalm.model.names import shell
from becalm.model.scope import Where, passing_scope
from becalm.store import encrypting, events, run_keys, scopes
from becalm.store.connection import Tx
from becalm.store.database import Store
from becalm.store.engines import checkup
from becalm.store.engines.checkup import Finding
from becalm.store.events import NewEvent
from becalm.store.limits import limits
from becalm.store.migrations import FORMAT
from becalm.store.restores import restores, watermarks
from becalm.store.runs import contents, output, runs, started
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql
from becalm.workspaces import outside

PRUNE_AT_ONCE = 200
PATIENCE_S = 10.0
MAX_NAMED = 10


@dataclass(frozen=True)
class Initialised:
    store: str
    format: int
    previous_format: int | None
    """None if the store is new."""


def init(op: Operator) -> Initialised:
    """Create the store, or upgrade it to this release's format. Safe to repeat, and to run from many places at once."""
    return Initialised(op.store.dialect.shown, FORMAT, op.store.init() or None)


def _would_prune(tx: Tx, before_time: float, selected: Sql) -> list[str]:
    """Pruning a failed run frees its descendants, which may have failed too."""
    failed: list[int] = []
    while True:
        found = runs.find(tx, scopes.both(runs.prunable(before_time, failed), selected))
        known, failed = failed, [run.n for run in found if run.status == "failed"]
        if failed == known:
            return [run.id for run in found]


def prune(
    op: Operator,
    *ids: str,
    older_than: Duration,
    reason: str | None = None,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> Changed:
    """Delete runs that finished longer ago than `older_than`, with their journals. Their ids stay taken."""
    scope = passing_scope(ids, where, required=False)
    age_s = seconds(older_than, "--older-than")
    with op.store.read() as tx:
        selected = scopes.selected(scope, (), tx.now)
        if dry_run:
            return Changed(_would_prune(tx, tx.now - age_s, selected), dry_run=True)
        old = scopes.both(runs.prunable(tx.now - age_s), selected)
    pruned: list[str] = []
    while True:  # In parts, so that workers can commit in between.
        with op.store.write() as tx:
            found = runs.find(tx, old, limit=PRUNE_AT_ONCE)
            delete_runs(op, tx, found, reason)
        if not found:
            _prune_earlier_cycles(op, age_s, selected)
            delete_unused_contents(op)
            with op.store.write() as tx:
                limits.delete_unused_buckets(tx)
            return Changed(pruned)
        pruned += [run.id for run in found]


def delete_runs(
    op: Operator, tx: Tx, found: Sequence[RunRow], reason: str | None, *, remember_inputs: bool = True
) -> None:
    """Delete the runs, keep their ids taken, and put their last heads on record."""
    started.remember_pruned(tx, found, with_inputs=remember_inputs)
    contents.delete(tx, [run.n for run in found])
    runs.delete(tx, [run.n for run in found])
    told = [
        NewEvent("prune", run.id, reason, {"agent": run.agent, "seq": run.head_seq, "head": run.head_hash.hex()})
        for run in found
    ]
    events.add_all(tx, op.actor, told)


def _prune_earlier_cycles(op: Operator, age_s: float, selected: Sql) -> None:
    """An endless run is never pruned, so its output and its old files from before its last `continue_as_new` are."""
    with op.store.read() as tx:
        endless = [run.n for run in runs.find(tx, scopes.both(runs.CONTINUED, selected))]
        with_files = contents.runs_with_earlier_cycles(tx, endless)
    for run in with_files:
        with op.store.write() as tx:
            contents.delete_earlier_cycles(tx, run, tx.now - age_s)
    while endless:
        with op.store.write() as tx:
            if not output.delete_earlier_cycles(tx, tx.now - age_s, endless, 50 * PRUNE_AT_ONCE):
                return


def delete_unused_contents(op: Operator) -> None:
    """Delete what was kept outside the store. A row goes only after its object, so a later prune finishes the job."""
    while True:
        with op.store.read() as tx:
            if not (urls := contents.unused(tx)):
                return
        for url in urls:
            outside.delete(url)
        with op.store.write() as tx:
            contents.forget_unused(tx, urls)


@dataclass(frozen=True)
class Checkup:
    store: str
    ok: bool
    """No finding is a problem. There may be warnings."""
    findings: list[Finding]


def doctor(op: Operator) -> Checkup:
    """Check the store's reach, format and durability, and the workers. Changes nothing."""
    store, findings = Store(op.store.url, patience_s=PATIENCE_S), []
    try:
        with store.read() as tx:
            findings.append(Finding("store", "ok", f"{store.dialect.shown} answers."))
            findings.append(Finding("format", "ok", f"Format {tx.format}, as this release uses."))
            findings += [*_encryption(tx), *_workers(tx)]
            findings += checkup.examine(store.dialect, tx)
        with store.transaction("exclusive") as tx:
            checkup.try_writing(tx)
            history = list(_history(tx, store))
        findings += [Finding("writing", "ok", "The store takes writes."), *history]
    except StoreError as error:
        findings.append(Finding("writing" if findings else "store", "problem", str(error)))
    finally:
        store.close()
    return Checkup(store.dialect.shown, all(each.status != "problem" for each in findings), findings)


def _history(tx: Tx, store: Store) -> Iterator[Finding]:
    standing = restores.standing(tx)
    if sign := restores.judge(
        tx, store.dialect.shown, standing, store.watermarks().read(standing.fleet), 0.0
    ).went_back:
        yield Finding("restore", "problem", f"The store may have gone back in time: {sign}. See: becalm recovery")
    folder = watermarks.state_folder()
    if not os.access(next(each for each in (folder, *folder.parents) if os.path.exists(each)), os.W_OK):
        remedy = "Name a folder that lasts with XDG_STATE_HOME."
        yield Finding("restore", "warning", f"{folder} cannot be written, so some restores go unnoticed. {remedy}")


def _encryption(tx: Tx) -> Iterator[Finding]:
    if keys := run_keys.fleet_keys(tx):
        try:
            run_keys.require(tx)
            yield Finding("encryption", "ok", f"The store is encrypted with the key {keys[-1]}.")
        except NoKey as error:
            yield Finding("encryption", "problem", str(error))
        if len(keys) > 1 or encrypting.has_plain_left(tx):
            yield Finding("encryption", "warning", "Encrypting or a rotation is not finished. See: becalm key status")


def _workers(tx: Tx) -> Iterator[Finding]:
    team = worker_infos(tx)
    for worker in (worker for worker in team if worker.state == "silent"):
        yield Finding(
            "workers",
            "warning",
            f"{worker.id} (process {worker.pid} on {worker.host}) is silent. "
            f"Once you know that it has stopped: becalm workers forget {shell(worker.id)}",
        )
    yield from (Finding("workers", "warning", f"{worker.id}: {worker.because}") for worker in team if worker.because)
    served = served_agents(team)
    if alone := sorted(runs.unfinished_by_agent(tx).keys() - served):
        names = ", ".join(alone[:MAX_NAMED]) + (" and others" if len(alone) > MAX_NAMED else "")
        yield Finding("agents", "warning", f"No live worker knows {names}. Start one: becalm worker FILE")
    else:
        live = sum(worker.state == "live" for worker in team)
        yield Finding("agents", "ok", f"No unfinished run lacks a worker. Live workers: {live}.")
