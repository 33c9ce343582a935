"""One group commit: the writes of all of a worker's runs, each checked against its claim's fence."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from becalm.journal.seals import SealKey
from becalm.model.errors import StoreError
from becalm.rules.budgets import Budget
from becalm.store import run_keys
from becalm.store.budgets.accounts import Accounts, Charge, opening_queries
from becalm.store.connection import NeedsExclusive, Query, Rows, Tx, columns
from becalm.store.group_commit.appends import Appends, Claim
from becalm.store.group_commit.rules import Rules
from becalm.store.holds import breakers
from becalm.store.runs import claims
from becalm.store.runs.claims import Release
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import HAS_A_WORKER

_CLAIM = columns("n int, fence int")

LOST: Any = object()
"""The result of a write whose claim has passed to someone else."""


Action = Callable[["Batch"], tuple[Any, Sequence[bytes]]]
"""Decides something inside the commit, and returns its result and the entries to add. It may be run many times."""


@dataclass(slots=True, eq=False)
class Write:
    """What one run, or the worker itself, wants in the next commit."""

    claim: Claim | None
    entries: Sequence[bytes] = ()
    calls: int = 0
    charge: Charge | None = None
    action: Action | None = None
    exclusive: bool = False
    """Its transaction must be alone. An action that seldom needs that can call `Tx.require_exclusive` instead."""
    first: bool = False
    """Its action waits for rows that workers share, so it goes before any that may lock a run's."""
    release: Release | None = None
    validated: bool = False
    budgets: Sequence[Budget] = ()
    """Budgets whose accounts the action will need."""
    then: Callable[[Any], None] | None = None
    """Called on the event loop with the result, once the write is durable."""

    @property
    def only_adds(self) -> bool:
        """Whether it has entries, and nothing else to do."""
        return bool(self.entries) and not (self.action or self.charge or self.release or self.validated)

    @classmethod
    def doing(cls, claim: Claim | None, change: Callable[[Tx], object], **options: Any) -> "Write":
        """Return a write whose action only changes the store, and adds no entry."""
        return cls(claim, action=lambda batch: (change(batch.tx), ()), **options)


@dataclass(frozen=True, slots=True)
class Fault:
    """The result of a write whose action raised."""

    error: Exception


class ActionFailed(Exception):
    """The transaction must be rolled back, for the action may have written. The same writes can then be tried again."""


def lost_claims(writes: Sequence[Write]) -> Query:
    """The (run, fence) of each of their claims that has passed to someone else.

    Only an exclusive transaction takes a claim from its worker, so the answer holds until the commit.
    """
    sql = f"""SELECT n, fence FROM given
              WHERE fence IS DISTINCT FROM (SELECT r.fence FROM runs r WHERE r.n = given.n AND {HAS_A_WORKER})"""
    return Query(sql, (), _CLAIM, [(write.claim.run.n, write.claim.run.fence) for write in writes if write.claim])


def budget_queries(writes: Sequence[Write]) -> Sequence[Query]:
    """Lock the budgets that these writes need, and read what they have counted."""
    charges = [write.charge for write in writes if write.charge and write.charge.budgets]
    needed = [charge.budgets for charge in charges] + [write.budgets for write in writes if write.budgets]
    if not needed:
        return ()
    by_name = {budget.name: budget for budgets in needed for budget in budgets}
    now = time.time()  # If the store is in another period, its account is read later.
    return opening_queries([budget.bucket("", now) for budget in by_name.values()], {each.name for each in charges})


class Batch:
    """Applies the writes of one commit inside its transaction."""

    def __init__(self, tx: Tx, rules: Rules, accounts: Sequence[Rows] = ()) -> None:
        """`accounts` are the answers to `budget_queries`."""
        self.tx = tx
        self.accounts = Accounts(tx, accounts)
        self.appends = Appends()
        self._rules = rules

    @property
    def rules(self) -> Rules:
        self._rules = self._rules.refreshed(self.tx)
        return self._rules

    def seal_with(self, key: SealKey) -> None:
        """Use this key in this commit and in all later ones."""
        self._rules = replace(self.rules, seal_key=key)

    def apply(self, writes: Sequence[Write], lost: Collection[tuple[int, int]]) -> list[Any]:
        """`lost` is the answer to `lost_claims`."""
        if not lost:
            return self._apply_all(writes)
        kept = [write for write in writes if not write.claim or (write.claim.run.n, write.claim.run.fence) not in lost]
        results = dict(zip(kept, self._apply_all(kept), strict=True))
        return [results.get(write, LOST) for write in writes]

    def _apply_all(self, writes: Sequence[Write]) -> list[Any]:
        """Rows are locked in this order: budgets, breakers, limits' buckets, runs, prices, the fleet's."""
        if any(budget.each_run for budget in self._rules.budgets):
            self._fetch_accounts(writes)
        self.accounts.charge_and_keep(
            [(write.claim.run, write.charge) for write in writes if write.charge and write.charge.keep and write.claim]
        )
        if self._rules.breakers:
            self._count_attempts(writes)
        if self._rules.limits:
            by_write = {write: self._apply(write) for write in sorted(writes, key=lambda write: not write.first)}
            results = [by_write[write] for write in writes]
        else:
            results = list(map(self._apply, writes))
        self._append()
        standing = [(write, write.claim) for write in writes if (write.validated or write.release) and write.claim]
        released = self._note_standing(standing) if standing else []
        self.accounts.flush()
        if released and self._rules.budgets:  # A reservation that outlived its claim would hold its room for ever.
            accounts = Accounts(self.tx)
            accounts.charge_lost(released)
            accounts.flush()
        return results

    def _note_standing(self, standing: Sequence[tuple[Write, Claim]]) -> list[RunRow]:
        """Returns the runs that have left the worker."""
        if validated := [claim.run.n for write, claim in standing if write.validated]:
            claims.note_validated(self.tx, validated)
        if released := [
            (claim.run, *self.appends.head(claim)[:2], write.release) for write, claim in standing if write.release
        ]:
            claims.release(self.tx, released)
        return [run for run, *_ in released]

    def _apply(self, write: Write) -> Any:
        result, entries, claim, made = None, write.entries, write.claim, write.calls
        if claim is not None and write.charge is not None and not write.charge.keep:
            self.accounts.charge(claim.run, write.charge)
        if write.action is not None:
            try:
                result, decided = write.action(self)
            except Exception as error:
                if isinstance(error, StoreError | NeedsExclusive) or write.then is None:
                    raise
                fault = Fault(error)
                write.entries = () if write.release or write.validated else entries  # Those go only with their action.
                write.action, write.release, write.validated = lambda batch: (fault, ()), None, False
                raise ActionFailed from error
            entries, made = [*entries, *decided], made if decided else 0
        if claim is not None and entries:
            self.appends.add(claim, entries, made)
        return result

    def _count_attempts(self, writes: Sequence[Write]) -> None:
        attempts: dict[str, list[tuple[str, bool]]] = {}
        for write in writes:
            if write.charge and write.charge.watched and write.claim:
                upstream, failed = write.charge.watched
                attempts.setdefault(upstream, []).append((write.claim.run.id, failed))
        for upstream in sorted(attempts.keys() & self.rules.breakers.keys()):
            breakers.count(self.tx, self.rules.breakers[upstream], self.rules.holds.wide, attempts[upstream])

    def _fetch_accounts(self, writes: Sequence[Write]) -> None:
        self.accounts.fetch(
            [
                budget.bucket(write.claim.run.id, self.tx.now)
                for write in writes
                for budget in write.budgets or (write.charge.budgets if write.charge else ())
                if write.claim and budget.each_run
            ]
        )

    def _append(self) -> None:
        keys = {}
        if self.rules.fleet_keys:
            keys = self.appends.keys()
            keys |= run_keys.for_writing_numbered(self.tx, {claim.run.n for claim in self.appends.heads} - keys.keys())
        for statement in self.appends.statements(self.rules, keys):
            self.tx.ask(statement)
