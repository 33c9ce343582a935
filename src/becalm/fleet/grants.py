"""What it takes to lift a budget's hold."""

from becalm.model.actor import Actor
from becalm.model.errors import BadInput, Refused
from becalm.model.money import Usd, dollars, picos
from becalm.model.names import shell
from becalm.rules import budgets as rules
from becalm.rules.budgets import Account, Amounts
from becalm.rules.holds import Hold
from becalm.store import budgets, events
from becalm.store.connection import Tx


def make_room(tx: Tx, actor: Actor, hold: Hold, grant: Usd | None, reason: str | None, *, dry_run: bool) -> None:
    """Add the grant, and raise Refused if the call that tripped the budget would still not fit."""
    granted = 0 if grant is None else picos(grant, "--grant")
    budget = next((each for each in budgets.all_budgets(tx) if each.name == hold.detail.get("budget")), None)
    if grant is not None and (budget is None or budget.cap.usd is None):
        raise BadInput(f"Hold {hold.id} is not for a dollar budget, so there is nothing to grant. Leave out --grant.")
    if budget is None:
        return
    bucket = budget.bucket(hold.detail["run"], tx.now)
    account = budgets.accounts(tx, [bucket]).get(bucket) or Account()
    account.granted += granted
    if rules.decide(budget, account, Amounts(*hold.detail["need"])) == "trip":
        more = "" if budget.cap.usd is None else f", or add to it once: becalm resume {shell(hold.id)} --grant USD"
        raise Refused(
            f"Hold {hold.id} stays: budget {budget.name} has no room, having spent {rules.describe(budget, account)}. "
            f"Raise it with becalm budget set {shell(budget.name)}{more}"
        )
    if granted and not dry_run:
        budgets.save_accounts(tx, {bucket: account})
        events.add(
            tx,
            actor,
            "grant",
            run=bucket.run or None,
            reason=reason,
            budget=budget.name,
            hold=hold.id,
            usd=format(dollars(granted), "f"),
        )
