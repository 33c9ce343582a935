"""Lifting a hold, and reporting what the workers made of each checkpoint."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from becalm.fleet.actions import Operator
from becalm.fleet.holds.forecasts import Forecast, forecast
from becalm.fleet.holds.listing import check_version, named_holds
from becalm.model.actor import Actor
from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput, Refused, StoreUnavailable
from becalm.model.money import Usd, dollars, picos
from becalm.model.names import shell
from becalm.model.status import FINAL
from becalm.rules import budgets as rules
from becalm.rules.budgets import Account, Amounts, Budget
from becalm.rules.holds import Hold
from becalm.store import census, events, hold_timing, scopes
from becalm.store.budgets import budgets
from becalm.store.connection import Row, Tx
from becalm.store.events import NewEvent
from becalm.store.holds import holds
from becalm.store.runs import claims, runs
from becalm.store.workers import workers
from becalm.store.workers.workers import WorkerRow

POLL_S, SLOW_POLL_S = 0.01, 0.1


@dataclass(frozen=True)
class Resume:
    hold: str
    resumed: int = 0
    """Runs whose checkpoint a worker has validated since."""
    refused: list[str] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)
    """Other holds that still apply to some of its runs."""
    seconds: float = 0.0
    queued: int = 0
    """Runs that are free to go, and that no worker has validated yet."""
    timed_out: bool = False
    dry_run: bool = False
    lifted: list[str] = field(default_factory=list)
    """The holds that this lifted or, in a dry run, would lift."""
    forecast: Forecast | None = None
    """In a dry run, what the workers have found so far by validating its runs while it is on."""


def resume(
    op: Operator,
    hold: str,
    *,
    ramp: Duration = 0,
    wait: bool = True,
    timeout: Duration = "2m",
    grant: Usd | None = None,
    if_version: str | None = None,
    reason: str | None = None,
    dry_run: bool = False,
    progress: Callable[[Resume], None] | None = None,
) -> Resume:
    """Lift a hold, letting its runs go evenly over `ramp`, and wait for the live workers to validate them.

    `hold` is an id, or a cause such as budget:nightly or tripwire:search, which lifts every hold that has it.
    A budget's hold raises Refused while the budget is spent, unless `grant` adds enough dollars to it (to each
    held run, if it is a budget for each run). With `if_version`, as `hold` gave it, it raises Conflict if
    any was lifted or placed since. Check `refused` and `timed_out`.
    """
    began = op.began()
    ramp_s, timeout_s = seconds(ramp, "ramp"), seconds(timeout, "timeout")
    state, fences = op.once(_lift, op, hold, ramp_s, grant, if_version, reason, dry_run)
    if wait and not dry_run:
        state = _wait(op, state, fences, began + ramp_s + timeout_s, progress)
        if state.resumed and not state.queued:
            with suppress(StoreUnavailable), op.store.transaction("shared") as tx:
                hold_timing.note_resumed(tx)  # The workers look only now and then.
    return replace(state, seconds=round(time.monotonic() - began, 3))


def _lift(
    op: Operator, hold: str, ramp_s: float, grant: Usd | None, if_version: str | None, reason: str | None, dry_run: bool
) -> tuple[Resume, dict[int, int]]:
    """Also returns the fence of each run to wait for. It writes last, so that a client's reply is in that commit."""
    with op.store.read() as tx:
        found = named_holds(tx, hold)
        where = scopes.both(runs.UNFINISHED, scopes.covered_by_any((each.scope for each in found), by_index=True))
        parked = [row for row in claims.progress(tx, where, ()) if row["ready"] or row["status"] == "refused"]
        these = holds.among([each.number for each in found])
        others = census.other_holds(tx, these, where)
        foreseen = forecast(tx, {row["n"] for row in parked}) if dry_run else None
    with op.changing(dry_run) as tx:
        lifted = holds.find(tx, scopes.both(holds.ACTIVE, these))
        check_version(hold, lifted, if_version)
        if lifted:
            _make_room(tx, op.actor, hold, lifted, grant, reason, dry_run=dry_run)
        if lifted and not dry_run:
            for each in lifted:
                holds.lift(tx, op.actor, each, ramp_s, reason)
            hold_timing.note_resumed(tx)  # It may have no run to wait for.
    state = Resume(hold, holds=others, queued=len(parked), dry_run=dry_run, lifted=[each.id for each in lifted])
    return replace(state, forecast=foreseen), {row["n"]: row["fence"] for row in parked}


def _wait(
    op: Operator, state: Resume, fences: dict[int, int], deadline: float, progress: Callable[[Resume], None] | None
) -> Resume:
    slow_from = time.monotonic() + 1
    while fences:
        looked = time.monotonic()
        with suppress(StoreUnavailable), op.store.whole.read() as tx:  # Any run may be what fills a worker.
            state, expected = _survey(tx, state, fences)
            if not expected:
                break
        if time.monotonic() > deadline:
            return replace(state, timed_out=True)
        if progress is not None:
            progress(state)
        time.sleep(max(POLL_S if looked < slow_from else SLOW_POLL_S, 3 * (time.monotonic() - looked)))
    return state


def _survey(tx: Tx, state: Resume, fences: dict[int, int]) -> tuple[Resume, bool]:
    """Keep in `fences` only the runs yet to be validated. Also returns whether a worker can be expected to do so."""
    load = workers.load_by_worker(tx, scopes.TRUE)
    live = [worker for worker in workers.all_workers(tx) if not worker.lease_ran_out(tx.now) and not worker.is_gone()]
    free = [
        worker for worker in live if not worker.report.get("draining") and load.get(worker.id, 0) < worker.concurrency
    ]
    resumed, refused, waiting, expected = state.resumed, list(state.refused), {}, False
    for row in claims.progress(tx, runs.numbered(list(fences)), holds.merged_active(tx)):
        if row["validated"] > fences[row["n"]]:
            resumed += 1
        elif row["status"] == "refused" and (row["held"] or not _takers(row, live)):
            refused.append(row["id"])
        elif row["status"] == "running" or (row["ready"] and not row["held"]):
            waiting[row["n"]] = fences[row["n"]]
            expected = expected or (bool(live) if row["status"] == "running" else _takers(row, free))
    fences.clear()
    fences.update(waiting)
    return replace(state, resumed=resumed, refused=sorted(refused), queued=len(waiting)), expected


def _takers(run: Row, among: list[WorkerRow]) -> bool:
    return bool(run["ready"]) and any(
        run["agent"] in worker.agents and worker.code not in run["refused_by"] for worker in among
    )


def _make_room(
    tx: Tx, actor: Actor, named: str, held: Sequence[Hold], grant: Usd | None, reason: str | None, *, dry_run: bool
) -> None:
    """Add the grant, and raise Refused if a call that tripped the budget would still not fit.

    The holds share one cause. `named` is what the operator called them.
    """
    granted = 0 if grant is None else picos(grant, "--grant")
    budget = budgets.named(tx, held[0].detail["budget"]) if held[0].kind == "budget" else None
    if grant is not None and (budget is None or budget.cap.usd is None):
        raise BadInput(f"Hold {named} is not for a dollar budget, so there is nothing to grant. Leave out --grant.")
    if budget is None:
        return
    # A finished run needs no room. Otherwise the hold on a runaway that was cancelled could never be lifted.
    unfinished = {run.id for run in runs.with_ids(tx, [hold.detail["run"] for hold in held]) if run.status not in FINAL}
    needing = [hold for hold in held if not hold.detail["run"] or hold.detail["run"] in unfinished]
    by_bucket = {budget.bucket(hold.detail["run"], tx.now): hold for hold in needing}
    accounts = budgets.accounts(tx, list(by_bucket))
    for bucket, hold in by_bucket.items():
        account = accounts[bucket]
        account.granted += granted
        if rules.decide(budget, account, need := Amounts(*hold.detail["need"])) == "trip":
            raise Refused(_no_room(named, budget, bucket.run, account, need))
    if granted and not dry_run:
        budgets.save_accounts(tx, accounts)
        data = {"budget": budget.name, "usd": format(dollars(granted), "f")}
        told = [NewEvent("grant", key.run or None, reason, data | {"hold": hold.id}) for key, hold in by_bucket.items()]
        events.add_all(tx, actor, told)


def _no_room(named: str, budget: Budget, run: str, account: Account, need: Amounts) -> str:
    unit = rules.short_of(budget, account, account.spent, need)
    options = "--usd USD" if unit == "usd" else f"--{unit} N"
    once = f"\nOr add to it once: becalm resume {shell(named)} --grant USD" if unit == "usd" else ""
    return (
        f"Nothing was lifted, because budget {budget.name} has no room{f' for {run}' if run else ''}: "
        f"{rules.describe_shortfall(budget, account, need)}.\n"
        f"Raise it: becalm budget set {shell(budget.name)} {options}{once}"
    )
