"""Whether a budget has room for one more attempt."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from math import isqrt
from typing import Literal, NamedTuple

from becalm.model.money import show_usd
from becalm.model.scope import Scope

Period = Literal["hour", "day", "month"]
PERIOD_FORMATS: dict[Period, str] = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "month": "%Y-%m"}
WARN_PERCENT = 80
_PRESENT = {None: "", "hour": " this hour", "day": " today", "month": " this month"}


class Cost(NamedTuple):
    usd: int = 0
    """In picodollars, so that sums are exact."""
    tokens: int = 0
    calls: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.usd + other.usd, self.tokens + other.tokens, self.calls + other.calls)

    def minus(self, other: "Cost") -> "Cost":
        return Cost(self.usd - other.usd, self.tokens - other.tokens, self.calls - other.calls)


class Amounts(NamedTuple):
    """A cap or an estimate. None is a unit that has no cap, or no estimate."""

    usd: int | None = None
    tokens: int | None = None
    calls: int | None = None


class Bucket(NamedTuple):
    budget: str
    period: str
    run: str
    """Empty for what all of the budget's runs have spent together."""


@dataclass(frozen=True)
class Budget:
    name: str
    scope: Scope
    cap: Amounts
    each_run: bool
    per: Period | None

    def bucket(self, run_id: str, now: float) -> Bucket:
        period = time.strftime(PERIOD_FORMATS[self.per], time.gmtime(now)) if self.per else ""
        return Bucket(self.name, period, run_id if self.each_run else "")


@dataclass
class Account:
    spent: Cost = Cost()  # noqa: RUF009
    reserved: Cost = Cost()  # noqa: RUF009
    granted: int = 0
    guesses: dict[str, int] = field(default_factory=dict)
    """How many attempts with no estimate of their own are in flight, by the call's name."""
    tripped: bool = False
    """It has placed a hold, and has admitted nothing since."""


def cap_of(budget: Budget, account: Account) -> Amounts:
    cap = budget.cap
    return cap._replace(usd=cap.usd + account.granted) if account.granted and cap.usd is not None else cap


def is_guess(budget: Budget, need: Amounts) -> bool:
    cap = budget.cap
    return (cap.usd is not None and need.usd is None) or (cap.tokens is not None and need.tokens is None)


def guesses_at_once(calls: int) -> int:
    """How many calls may be in flight on a price that was learnt from this many.

    Those may all have been cache hits, and each call in flight can pass the cap by whatever it really costs.
    """
    return max(1, isqrt(calls), calls // 10)


def decide(budget: Budget, account: Account, need: Amounts) -> Literal["go", "wait", "trip"]:
    """Only settled spend trips a budget: a reservation may yet come back unused."""
    if short_of(budget, account, account.spent.plus(account.reserved), need):
        return "trip" if short_of(budget, account, account.spent, need) else "wait"
    return "go"


def has_plenty(budget: Budget, account: Account, cost: Cost) -> bool:
    """Whether, with this cost added, reservations take at most half of what is left in each unit."""
    units = zip(cap_of(budget, account), account.spent, cost, account.reserved, strict=True)
    return all(cap is None or spent + more + 2 * reserved <= cap for cap, spent, more, reserved in units)


def short_of(budget: Budget, account: Account, used: Cost, need: Amounts) -> str | None:
    """The first unit that has no room for the need beside what is used."""
    for unit, cap in enumerate(cap_of(budget, account)):
        if cap is not None and used[unit] + (1 if (wanted := need[unit]) is None else wanted) > cap:
            return Amounts._fields[unit]
    return None


def passed_cap(budget: Budget, account: Account, cost: Cost) -> bool:
    """Whether this cost, just added, is in a unit that is now overspent."""
    units = zip(cap_of(budget, account), account.spent, cost, strict=True)
    return any(cap is not None and added and spent > cap for cap, spent, added in units)


def passed_warning(budget: Budget, account: Account, cost: Cost) -> bool:
    """Whether this cost, just added, took a unit past the mark. A raised cap so gets a warning of its own."""
    spent = account.spent
    for unit, cap in enumerate(cap_of(budget, account)):
        if cap is not None and (spent[unit] - cost[unit]) * 100 < cap * WARN_PERCENT <= spent[unit] * 100:
            return True
    return False


def describe(budget: Budget, account: Account) -> str:
    """For example "$4.00 of $5.00, 12 of 100 calls today"."""
    cap, spent = cap_of(budget, account), account.spent
    parts = [] if cap.usd is None else [f"{show_usd(spent.usd)} of {show_usd(cap.usd)}"]
    parts += [] if cap.tokens is None else [f"{spent.tokens:,} of {cap.tokens:,} tokens"]
    parts += [] if cap.calls is None else [f"{spent.calls:,} of {cap.calls:,} calls"]
    return ", ".join(parts) + _PRESENT[budget.per]


def describe_all_runs(budget: Budget, account: Account) -> str:
    """For example "$1.00 for each run; $40.00 in all today"."""
    caps, spent = _in_capped_units(budget, budget.cap), _in_capped_units(budget, account.spent)
    return f"{caps} for each run; {spent} in all{_PRESENT[budget.per]}"


def describe_shortfall(budget: Budget, account: Account, need: Amounts) -> str:
    """The need is named because one costly call can trip a budget that has spent nothing."""
    needs = _in_capped_units(budget, Amounts(need.usd or None, need.tokens or None))
    return f"it has spent {describe(budget, account)}" + (f", and the next call reserves {needs}" if needs else "")


def _in_capped_units(budget: Budget, amounts: Amounts | Cost) -> str:
    shows: tuple[Callable[[int], str], ...] = (show_usd, "{:,} tokens".format, "{:,} calls".format)
    units = zip(shows, amounts, budget.cap, strict=True)
    return ", ".join(show(amount) for show, amount, cap in units if amount is not None and cap is not None)
