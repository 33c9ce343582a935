"""Recording when a hold's scope fell quiet, and when its runs had all resumed, in the commit that makes it so."""

import time
from itertools import groupby

from becalm.rules.holds import Hold, only_run
from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.runs import runs
from becalm.store.scopes import Sql
from becalm.store.workers import workers


def obstacles(tx: Tx, hold: Hold) -> set[str]:
    """The workers that stand in the way of quiet. Once there are none, there will be none while it is held."""
    covered = scopes.covered_by_ids(hold.scope)
    holding = set(workers.load_by_worker(tx, covered))
    if hold.scope.uses is not None:
        heard = [worker for worker in workers.all_workers(tx) if worker.report.get("rules", -1) >= hold.number]
        holding -= {worker.id for worker in heard if hold.number not in worker.report["delays"]}
    return holding | {worker for worker, _ in workers.stale_claims(tx, covered)}


def quiet_among(tx: Tx, active: list[Hold]) -> set[int]:
    """The numbers of those that are quiet. There can be a hold on every run, so such holds share one query."""
    unknown = [hold for hold in active if hold.quiet_at is None]
    single = {hold.number: run for hold in unknown if (run := only_run(hold.scope)) and not hold.scope.uses}
    busy = workers.busy_families(tx, list(single.values())) if single else set()
    in_the_way = {
        hold.number
        for hold in unknown
        if (single[hold.number] in busy if hold.number in single else obstacles(tx, hold))
    }
    return {hold.number for hold in active} - in_the_way


def awaiting(tx: Tx, moment: str) -> list[Hold]:
    return holds.find(tx, Sql("awaits = ?", (moment,)))


def note_quiet(tx: Tx, found: list[Hold] | None = None) -> list[Hold]:
    """Record which of these holds, or of all that await it, have fallen quiet. Returns those that may be yet to."""
    found = awaiting(tx, "quiet") if found is None else found
    # The usual pause needs no answer from the store, so the commit that parks its runs waits for none.
    wide = {hold.number: hold for hold in found if hold.scope.uses is None and not only_run(hold.scope)}
    quiet = quiet_among(tx, [hold for hold in found if hold.number not in wide])
    _note(tx, "quiet", sorted(quiet))
    for number, hold in wide.items():
        covered, params = scopes.covered(hold.scope)
        claimed = f"SELECT 1 FROM runs r WHERE r.worker IS NOT NULL AND ({covered})"
        stale = f"SELECT 1 FROM ghosts g CROSS JOIN runs r WHERE r.n = g.run AND ({covered})"
        _note(tx, "quiet", [number], Sql(f"NOT EXISTS ({claimed}) AND NOT EXISTS ({stale})", (*params, *params)))
    return [hold for hold in found if hold.number not in quiet]


def note_resumed(tx: Tx) -> bool:
    """Record the lifted holds whose runs have all been validated. Returns whether any other's are yet to be.

    A run that is refused, or that another hold covers, is not waited for. Holds that were lifted together count as one.
    """
    found = sorted(awaiting(tx, "resumed"), key=_lifted_at)
    if not found:
        return False
    free = scopes.negate(scopes.held(holds.merged_active(tx), tx.now))
    done: list[int] = []
    for at, group in groupby(found, _lifted_at):
        together = list(group)
        covered = scopes.covered_by_any((hold.scope for hold in together), by_index=True)
        ready = scopes.both(Sql("r.ready_at <= ? AND r.status <> 'refused'", (at,)), scopes.UNMARKED, covered, free)
        claimed = Sql("r.worker IS NOT NULL AND r.validated < r.fence AND r.created_at <= ?", (at,))
        if not runs.exists(tx, scopes.both(claimed, covered)) and not runs.exists(tx, ready):
            done += [hold.number for hold in together]
    _note(tx, "resumed", done)
    return len(done) < len(found)


def _lifted_at(hold: Hold) -> float:
    return hold.lifted_at or 0.0


def _note(tx: Tx, moment: str, numbers: list[int], only_if: Sql = scopes.TRUE) -> None:
    if numbers:
        tx.lock_fleet_row()
        now = tx.now if tx.is_alone else tx.now + time.monotonic() - tx.began  # Others may have parked runs since.
        sql = (
            f"UPDATE holds SET {moment}_at = ?, awaits = NULL WHERE number IN (?...) AND awaits = ? AND {only_if.text}"
        )
        tx.run(sql, now, numbers, moment, *only_if.params)
