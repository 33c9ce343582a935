"""Reserving against and charging to budgets within one transaction, written back in a few statements."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope
from becalm.rules import budgets as rules
from becalm.rules.budgets import Account, Amounts, Bucket, Budget, Cost
from becalm.store import events
from becalm.store.budgets import budgets, spend
from becalm.store.budgets.spend import Price, Total
from becalm.store.connection import Query, Rows, Tx, columns
from becalm.store.holds import holds
from becalm.store.runs.runs import RunRow

_NEW = columns("run int, id text, reservation text")
_OLD = columns("run int, id text")
UNPRICED = ""
"""Calls that have no price yet count as guesses under this one name, so that they go one at a time."""


class Reservation(NamedTuple):
    id: str
    name: str
    amount: Cost
    buckets: tuple[tuple[Bucket, str | None], ...]
    """Where it is reserved and, if it went there with no estimate, the name under which it counts as a guess."""
    estimate: Amounts = Amounts()
    rules: int = -1
    """The version of the rules under which it was made."""


@dataclass(slots=True)
class Charge:
    """What an attempt cost."""

    name: str
    cost: Cost
    budgets: Sequence[Budget]
    reservation: Reservation | None
    estimated: bool = False
    silent: bool = False
    """It reported no dollars."""
    sets_price: bool = True
    watched: tuple[str, bool] | None = None
    """If a breaker watches its upstream: that upstream, and whether the attempt failed."""
    keep: bool = False
    """Its run would like to keep the reservation for its next call."""
    kept: bool = False
    """The answer to that, once the commit is durable."""

    @classmethod
    def unused(cls, reservation: Reservation) -> "Charge":
        return cls(reservation.name, Cost(), (), reservation, sets_price=False)


@lru_cache(maxsize=256)
def _as_text(name: str, amount: Cost, places: tuple[tuple[Bucket, str | None], ...]) -> str:
    return json.dumps([name, amount, places])


def _need(estimate: Amounts, price: Price | None) -> Amounts:
    usd, tokens, calls = estimate
    if price is None:
        return estimate
    return Amounts(price.usd if usd is None else usd, price.tokens if tokens is None else tokens, calls)


def _amount(need: Amounts) -> Cost:
    return Cost(need.usd or 0, need.tokens or 0, need.calls or 0)


def opening_queries(buckets: Sequence[Bucket], calls: Collection[str]) -> Sequence[Query]:
    """Lock these buckets' budgets, and read their accounts and these calls' prices, as a transaction begins."""
    return budgets.lock({bucket.budget for bucket in buckets}), budgets.ask_accounts(buckets), spend.ask_prices(calls)


class Accounts:
    """The budgets' accounts as one transaction changes them.

    `answers` are those to `opening_queries`. To touch a budget that those did not lock, it must be exclusive.
    """

    def __init__(self, tx: Tx, answers: Sequence[Rows] = ()) -> None:
        locked, accounts, prices = answers or ((), (), ())
        self._tx, self._locked = tx, {name for (name,) in locked}
        self._known = budgets.accounts_in(accounts)
        self._accounts: dict[Bucket, Account] = {}
        """Those that are in use, and will be written back."""
        self._prices = spend.prices_in(prices)
        self._new_prices: dict[str, Price] = {}
        self._opened: list[tuple[int, str, str]] = []
        self._closed: list[tuple[int, str]] = []
        self._spend: dict[tuple[int, str, str], Total] = {}

    @property
    def freed(self) -> bool:
        return bool(self._closed)

    def fetch(self, buckets: Sequence[Bucket]) -> None:
        """Read many accounts in one statement."""
        if any(bucket.budget not in self._locked for bucket in buckets):
            self._tx.require_exclusive()
        missing = list({bucket for bucket in buckets if bucket not in self._known})
        self._known |= budgets.accounts(self._tx, missing)

    def reserve(
        self, run: RunRow, id: str, name: str, covering: Sequence[Budget], estimate: Amounts
    ) -> Reservation | Literal["wait", "trip"]:
        """Reserve in every covering budget or in none. A trip places its hold."""
        price = self._price(name)
        need, places, full = _need(estimate, price), [], False
        for budget in covering:
            bucket = budget.bucket(run.id, self._tx.now)
            verdict = rules.decide(budget, self._account(bucket), need)
            if verdict == "trip":
                shortfall = rules.describe_shortfall(budget, self._accounts[bucket], need)
                self._hold(run, budget, bucket, need, f"Budget {budget.name} has no room for {name}: {shortfall}.")
                return "trip"
            guess = (name if price else UNPRICED) if rules.is_guess(budget, estimate) else None
            guessing = 0 if guess is None else self._accounts[bucket].guesses.get(guess, 0)
            full = full or verdict == "wait" or guessing >= rules.guesses_at_once(price.calls if price else 0)
            places.append((bucket, guess))
        if full:
            return "wait"
        reservation = Reservation(id, name, _amount(need), tuple(places), estimate, self._tx.rules)
        for bucket, guess in places:
            account = self._accounts[bucket]
            account.reserved, account.tripped = account.reserved.plus(reservation.amount), False
            if guess is not None:
                account.guesses[guess] = account.guesses.get(guess, 0) + 1
        self._opened.append((run.n, id, _as_text(name, reservation.amount, reservation.buckets)))
        return reservation

    def charge(self, run: RunRow, charge: Charge) -> None:
        reserved_in = self._release(run, charge.reservation)
        for budget in charge.budgets:
            # Spend counts in the period that admitted it.
            bucket = reserved_in.get(budget.name) or budget.bucket(run.id, self._tx.now)
            account = self._count(budget, bucket, charge.cost)
            if not account.tripped and rules.passed_cap(budget, account, charge.cost):
                self._overspend(run, budget.name, bucket, charge)
        if charge.budgets and charge.sets_price:
            self._learn_price([charge])
        self._add_spend(run, charge)

    def charge_and_keep(self, charges: Iterable[tuple[RunRow, Charge]]) -> None:
        """Make these charges, and let each keep its reservation if the budgets have plenty of room.

        Those with reservations alike are decided together, so that one step costs next to nothing.
        """
        alike: defaultdict[object, list[tuple[RunRow, Charge]]] = defaultdict(list)
        for each in charges:
            charge = each[1]
            alike[charge.name, charge.reservation and charge.reservation[1:]].append(each)
        for group in alike.values():
            self._charge_alike(group)

    def _charge_alike(self, group: Sequence[tuple[RunRow, Charge]]) -> None:
        (first_run, first), charges = group[0], [charge for _, charge in group]
        total = Cost(*map(sum, zip(*[charge.cost for charge in charges], strict=True)))
        places = [(budget, budget.bucket(first_run.id, self._tx.now)) for budget in first.budgets]
        if (held := first.reservation) is None or not self._has_plenty(held, places, total):
            for run, charge in group:
                charge.kept = False
                self.charge(run, charge)
            return
        for budget, bucket in places:
            self._count(budget, bucket, total)
        self._learn_price(charges)
        kept = self._is_priced_right(held)
        for run, charge in group:
            charge.kept = kept
            self._add_spend(run, charge)
            if not kept:
                self._release(run, charge.reservation)

    def _has_plenty(self, held: Reservation, places: Sequence[tuple[Budget, Bucket]], cost: Cost) -> bool:
        """Whether the rules and the period are as they were, and no cap is near."""
        if held.rules != self._tx.rules or [at for at, _ in held.buckets] != [at for _, at in places]:
            return False
        return all(rules.has_plenty(budget, self._account(bucket), cost) for budget, bucket in places)

    def _is_priced_right(self, held: Reservation) -> bool:
        """Whether a new reservation would be as large, and calls that go on a guess leave room for others."""
        price = self._price(held.name)
        if price is None or _amount(_need(held.estimate, price)) != held.amount:
            return False
        most = rules.guesses_at_once(price.calls) // 2
        return all(
            guess is None or (guess != UNPRICED and self._accounts[bucket].guesses.get(guess, 0) <= most)
            for bucket, guess in held.buckets
        )

    def _count(self, budget: Budget, bucket: Bucket, cost: Cost) -> Account:
        account = self._account(bucket)
        account.spent = account.spent.plus(cost)
        if rules.passed_warning(budget, account, cost):
            self._warn(budget, bucket)
        if bucket.run:
            together = self._account(Bucket(bucket.budget, bucket.period, ""))
            together.spent = together.spent.plus(cost)
        return account

    def _add_spend(self, run: RunRow, charge: Charge) -> None:
        if (cost := charge.cost).usd or cost.tokens:
            key, total = (run.n, charge.name, run.agent), Total(cost, int(charge.estimated))
            if (earlier := self._spend.get(key)) is not None:
                total = Total(earlier.cost.plus(cost), earlier.estimated + total.estimated)
            self._spend[key] = total

    def charge_lost(self, runs: Sequence[RunRow]) -> None:
        """Charge in full what runs with no worker still have reserved: the money may well have been spent."""
        by_number = {run.n: run for run in runs}
        found = self._tx.run("SELECT run, id, reservation FROM reservations WHERE run IN (?...)", list(by_number))
        standing = {budget.name: budget for budget in budgets.all_budgets(self._tx)} if found else {}
        for n, id, text in found:
            name, amount, buckets = json.loads(text)
            lost = Reservation(id, name, Cost(*amount), tuple((Bucket(*at), guess) for at, guess in buckets))
            covering = [standing[bucket.budget] for bucket, _ in lost.buckets if bucket.budget in standing]
            self.charge(by_number[n], Charge(name, lost.amount, covering, lost, estimated=True, sets_price=False))

    def flush(self) -> None:
        tx = self._tx
        if self._accounts:
            all_locked = all(bucket.budget in self._locked for bucket in self._accounts)
            standing = self._locked if all_locked else set(tx.column("SELECT name FROM budgets"))
            budgets.save_accounts(tx, {key: value for key, value in self._accounts.items() if key.budget in standing})
            tx.bulk("INSERT INTO reservations (run, id, reservation) SELECT * FROM given", _NEW, self._opened)
            tx.bulk("DELETE FROM reservations WHERE (run, id) IN (SELECT run, id FROM given)", _OLD, self._closed)
            spend.save_prices(tx, self._new_prices)
        if self._spend:
            spend.add(tx, self._spend)

    def _release(self, run: RunRow, reservation: Reservation | None) -> dict[str, Bucket]:
        if reservation is None:
            return {}
        self._closed.append((run.n, reservation.id))
        for bucket, guess in reservation.buckets:
            account = self._account(bucket)
            account.reserved = account.reserved.minus(reservation.amount)
            if guess is not None and (others := account.guesses.pop(guess, 1) - 1):
                account.guesses[guess] = others
            if min(account.reserved) < 0:  # The budget was removed and set again meanwhile.
                account.reserved = Cost(*(max(0, unit) for unit in account.reserved))
        return {bucket.budget: bucket for bucket, _ in reservation.buckets}

    def _account(self, bucket: Bucket) -> Account:
        if bucket not in self._accounts:
            self.fetch([bucket])
            self._accounts[bucket] = self._known[bucket]
        return self._accounts[bucket]

    def _price(self, name: str) -> Price | None:
        if name not in self._prices:
            self._prices[name] = spend.price(self._tx, name)
        return self._prices[name]

    def _learn_price(self, charges: Sequence[Charge]) -> None:
        """The charges have one name."""
        last = charges[-1]
        old = self._price(last.name) or Price(0, 0, False, 0)
        most_usd, most_tokens, calls = old.usd, old.tokens, old.calls
        for charge in charges:
            usd, tokens, _ = charge.cost
            calls += 1
            if usd > most_usd or tokens > most_tokens:
                # A call that costs far more than any before it shows that those were no guide.
                calls = 1 if usd > 2 * most_usd or tokens > 2 * most_tokens else calls
                most_usd, most_tokens = max(usd, most_usd), max(tokens, most_tokens)
        silent = last.silent and any(budget.cap.usd is not None for budget in last.budgets)
        self._prices[last.name] = self._new_prices[last.name] = Price(most_usd, most_tokens, silent, calls)

    def _warn(self, budget: Budget, bucket: Bucket) -> None:
        reason = f"Budget {budget.name} has spent {rules.describe(budget, self._accounts[bucket])}."
        scope = budget.scope.to_json()
        events.add(
            self._tx, SYSTEM, "budget_warning", run=bucket.run or None, reason=reason, budget=budget.name, scope=scope
        )

    def _overspend(self, run: RunRow, name: str, bucket: Bucket, charge: Charge) -> None:
        """Trip now, since there may be no next call to do so. The worker may have known an earlier cap."""
        budget, account = budgets.named(self._tx, name), self._accounts[bucket]
        if (
            budget is not None
            and budget.each_run == bool(bucket.run)
            and rules.passed_cap(budget, account, charge.cost)
        ):
            reason = f"Budget {name} was overspent by {charge.name}: it has spent {rules.describe(budget, account)}."
            self._hold(run, budget, bucket, Amounts(), reason)

    def _hold(self, run: RunRow, budget: Budget, bucket: Bucket, need: Amounts, reason: str) -> None:
        scope = Scope(ids=(bucket.run,), uses=budget.scope.uses) if budget.each_run else budget.scope
        account = self._accounts[bucket]
        account.tripped = True
        unit = rules.short_of(budget, account, account.spent, need)
        detail = {"budget": budget.name, "run": bucket.run, "need": need, "unit": unit, "by": run.id}
        holds.place(self._tx, SYSTEM, scope, reason, kind="budget", detail=detail)
