"""What a worker keeps of the rules in the store, and how it catches up with a change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from becalm.journal.seals import SealKey
from becalm.rules.breakers import Breaker
from becalm.rules.budgets import Budget
from becalm.rules.holds import Hold
from becalm.rules.limits import Limit
from becalm.rules.priorities import Order
from becalm.store import priorities, run_keys
from becalm.store.budgets import budgets
from becalm.store.connection import Tx
from becalm.store.holds import breakers, holds
from becalm.store.ledger import seals
from becalm.store.limits import limits
from becalm.store.schedules import schedules


@dataclass(frozen=True, slots=True)
class Rules:
    """The holds, budgets, breakers, limits, order and seal in force."""

    version: int = -1
    holds: Sequence[Hold] = ()
    budgets: Sequence[Budget] = ()
    breakers: Mapping[str, Breaker] = field(default_factory=dict)
    limits: Mapping[str, Limit] = field(default_factory=dict)
    order: Order = field(default_factory=Order)
    sealed_by: str = ""
    seal_key: SealKey | None = None
    """This worker's key. It never comes from the store, so no edit there can turn the checking off."""
    scheduled: frozenset[str] = frozenset()
    """The agents that have a schedule."""
    fleet_keys: Sequence[str] = ()
    """The ids of the keys that the store is encrypted with."""

    @property
    def has_the_key(self) -> bool:
        """Whether this worker seals as the store now does: with the same key, or with none."""
        return self.sealed_by == (self.seal_key.id if self.seal_key else "")

    def refreshed(self, tx: Tx) -> "Rules":
        if tx.rules == self.version:
            return self
        # When runs trip one after another, reading every hold again for each of them would be quadratic.
        if self.holds and len(new := holds.placed_after(tx, self.version)) == tx.rules - self.version:
            return replace(self, version=tx.rules, holds=[*self.holds, *new])
        return Rules(
            tx.rules,
            holds.in_force(tx),
            budgets.all_budgets(tx),
            breakers.all_breakers(tx),
            limits.all_limits(tx),
            priorities.order(tx),
            seals.sealed_by(tx),
            self.seal_key,
            scheduled=schedules.agents(tx),
            fleet_keys=run_keys.fleet_keys(tx),
        )
