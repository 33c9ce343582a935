"""What a worker keeps of the rules in the store, and how it catches up with a change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from becalm.journal.seals import SealKey
from becalm.rules.breakers import Breaker
from becalm.rules.budgets import Budget
from becalm.rules.limits import Limit
from becalm.rules.priorities import Order
from becalm.store import priorities, run_keys
from becalm.store.budgets import budgets
from becalm.store.connection import Tx
from becalm.store.holds import breakers, holds
from becalm.store.holds.in_force import InForce
from becalm.store.ledger import seals
from becalm.store.limits import limits
from becalm.store.schedules import schedules


@dataclass(frozen=True, slots=True)
class Rules:
    """The holds, budgets, breakers, limits, order and seal in force."""

    version: int = -1
    holds: InForce = field(default_factory=InForce)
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

    def doubted(self) -> "Rules":
        """Have the next refresh read everything, since the store may have lost a change that these have."""
        return replace(self, version=-1)

    def refreshed(self, tx: Tx) -> "Rules":
        if tx.rules == self.version:
            return self
        if 0 <= self.version < tx.rules:
            changed = holds.changed_after(tx, self.version)
            in_force = self.holds.after(changed, tx.now)
            if len(changed) == tx.rules - self.version:  # Each took a version, so nothing else has changed.
                return replace(self, version=tx.rules, holds=in_force)
        else:
            in_force = InForce().after(holds.in_force(tx), tx.now)
        return Rules(
            tx.rules,
            in_force,
            budgets.all_budgets(tx),
            breakers.all_breakers(tx),
            limits.all_limits(tx),
            priorities.order(tx),
            seals.sealed_by(tx),
            self.seal_key,
            scheduled=schedules.agents(tx),
            fleet_keys=run_keys.fleet_keys(tx),
        )
