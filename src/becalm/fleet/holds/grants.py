"""What it takes to lift a budget's hold."""

from collections.abc import Sequence

from becalm.model.actor import Actor
from becalm.model.errors import BadInput, Refused
from becalm.model.money import Usd, dollars, picos
from becalm.model.names import shell
from becalm.model.status import FINAL
from becalm.rules import budgets as rules
from becalm.rules.budgets import Account, Amounts, Budget
from becalm.rules.holds import Hold
from becalm.store import events
from becalm.store.budgets import budgets
from becalm.store.connection import Tx
from becalm.store.events import NewEvent
from becalm.store.runs import runs


def make_room(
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
    by_bucket = {budget.bucket(hold.detail["run"], tx.now): hold for hold in _still_needing_room(tx, held)}
    found = budgets.accounts(tx, list(by_bucket))
    accounts = {bucket: found.get(bucket) or Account() for bucket in by_bucket}
    for bucket, account in accounts.items():
        account.granted += granted
        if rules.decide(budget, account, need := Amounts(*by_bucket[bucket].detail["need"])) == "trip":
            raise Refused(_no_room(named, budget, bucket.run, account, need))
    if granted and not dry_run:
        budgets.save_accounts(tx, accounts)
        data = {"budget": budget.name, "usd": format(dollars(granted), "f")}
        told = [NewEvent("grant", key.run or None, reason, data | {"hold": hold.id}) for key, hold in by_bucket.items()]
        events.add_all(tx, actor, told)


def _still_needing_room(tx: Tx, held: Sequence[Hold]) -> list[Hold]:
    """Otherwise the hold on a runaway that was cancelled could never be lifted."""
    ids = [hold.detail["run"] for hold in held]
    unfinished = {run.id for run in runs.with_ids(tx, ids) if run.status not in FINAL}
    return [hold for hold in held if not hold.detail["run"] or hold.detail["run"] in unfinished]


def _no_room(named: str, budget: Budget, run: str, account: Account, need: Amounts) -> str:
    unit = rules.short_of(budget, account, account.spent, need)
    options = "--usd USD" if unit == "usd" else f"--{unit} N"
    once = f"\nOr add to it once: becalm resume {shell(named)} --grant USD" if unit == "usd" else ""
    return (
        f"Nothing was lifted, because budget {budget.name} has no room{f' for {run}' if run else ''}: "
        f"{rules.describe_shortfall(budget, account, need)}.\n"
        f"Raise it: becalm budget set {shell(budget.name)} {options}{once}"
    )
