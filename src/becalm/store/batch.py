"""One group commit: the writes of all of a worker's runs, each checked against its claim's fence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from becalm.journal import chain
from becalm.journal.seals import SealKey
from becalm.rules.breakers import Breaker
from becalm.rules.budgets import Budget
from becalm.rules.holds import Hold
from becalm.store import breakers, budgets, claims, holds, journals, seals
from becalm.store.books import Books, Charge
from becalm.store.claims import Leave
from becalm.store.connection import Tx, columns
from becalm.store.runs import RunRow

_CLAIM = columns("n int, fence int")
_HEAD = columns("n int, fence int, seq int, hash bytes, calls int, seal bytes")

LOST: Any = object()
"""The result of a write whose claim has passed to someone else."""


@dataclass(frozen=True, slots=True)
class Rules:
    """The holds, budgets, breakers and seal in force."""

    version: int = -1
    holds: Sequence[Hold] = ()
    budgets: Sequence[Budget] = ()
    breakers: Mapping[str, Breaker] = field(default_factory=dict)
    sealed_by: str = ""
    seal_key: SealKey | None = None
    """This worker's key. It never comes from the store, so no edit there can turn the checking off."""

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
            seals.sealed_by(tx),
            self.seal_key,
        )


@dataclass(slots=True, eq=False)
class Claim:
    """The right to write one run's journal. Only the writer's thread moves its head."""

    run: RunRow
    seq: int
    hash: bytes
    calls: int

    @classmethod
    def of(cls, run: RunRow) -> "Claim":
        return cls(run, run.head_seq, run.head_hash, run.calls)


Action = Callable[["Batch"], tuple[Any, Sequence[bytes]]]
"""Decides something inside the commit, and returns its result and the entries to add. It may be run twice."""


@dataclass(slots=True, eq=False)
class Write:
    claim: Claim | None
    bodies: Sequence[bytes] = ()
    calls: int = 0
    action: Action | None = None
    exclusive: bool = False
    charge: Charge | None = None
    leave: Leave | None = None
    validated: bool = False
    budgets: Sequence[Budget] = ()
    """Budgets whose accounts the action will need."""
    then: Callable[[Any], None] | None = None
    """Called on the event loop with the result, a turn sooner than a task that awaits it could run."""


class Batch:
    def __init__(self, tx: Tx, rules: Rules) -> None:
        self.tx = tx
        self.books = Books(tx)
        self.heads: dict[Claim, tuple[int, bytes, int]] = {}
        """Where each claim stands once this has committed."""
        self._rules = rules
        self._rows: list[tuple[Claim, tuple[int, int, bytes, bytes]]] = []

    @property
    def rules(self) -> Rules:
        self._rules = self._rules.refreshed(self.tx)
        return self._rules

    def seal_with(self, key: SealKey) -> None:
        """Use this key in this commit and in all later ones."""
        self._rules = replace(self.rules, seal_key=key)

    def apply(self, writes: Sequence[Write]) -> list[Any]:
        lost = self._lost(writes)
        self._fetch_accounts(writes)
        results = [LOST if write.claim in lost else self._apply(write) for write in writes]
        lost |= self._append()
        self.books.flush()
        if self._rules.breakers:
            self._count_attempts(writes, lost)
        standing = [
            (write, write.claim)
            for write in writes
            if (write.validated or write.leave) and write.claim and write.claim not in lost
        ]
        if validated := [claim.run.n for write, claim in standing if write.validated]:
            claims.note_validated(self.tx, validated)
        if leaving := [(claim.run, *self._head(claim)[:2], write.leave) for write, claim in standing if write.leave]:
            claims.leave(self.tx, leaving)
            if self._rules.budgets:  # A reservation that outlived its run's claim would hold its room for ever.
                books = Books(self.tx)
                books.settle_lost([run for run, *_ in leaving])
                books.flush()
        return (
            [LOST if write.claim in lost else result for write, result in zip(writes, results, strict=True)]
            if lost
            else results
        )

    def _apply(self, write: Write) -> Any:
        result, bodies, claim, made = None, write.bodies, write.claim, write.calls
        if claim is not None and write.charge is not None:
            self.books.settle(claim.run, write.charge)
        if write.action is not None:
            result, decided = write.action(self)
            bodies, made = [*bodies, *decided], made if decided else 0
        if claim is not None and bodies:
            seq, hash, calls = self._head(claim)
            for body in bodies:
                seq, hash = seq + 1, chain.link(hash, body)
                self._rows.append((claim, (claim.run.n, seq, body, hash)))
            self.heads[claim] = (seq, hash, calls + made)
        return result

    def _count_attempts(self, writes: Sequence[Write], lost: set[Claim]) -> None:
        attempts: dict[str, list[tuple[str, bool]]] = {}
        for write in writes:
            if write.charge and write.charge.watched and write.claim and write.claim not in lost:
                upstream, failed = write.charge.watched
                attempts.setdefault(upstream, []).append((write.claim.run.id, failed))
        for upstream in attempts.keys() & self.rules.breakers.keys():
            breakers.count(self.tx, self.rules.breakers[upstream], self.rules.holds, attempts[upstream])

    def _head(self, claim: Claim) -> tuple[int, bytes, int]:
        return self.heads.get(claim) or (claim.seq, claim.hash, claim.calls)

    def _lost(self, writes: Sequence[Write]) -> set[Claim]:
        """Check first the fences of writes that do more than append; moving the heads checks the rest."""
        asking = {w.claim for w in writes if w.claim and (w.action or w.charge or w.leave or w.validated)}
        if not asking:
            return set()
        select = """SELECT r.n, r.fence FROM given CROSS JOIN runs r
                    WHERE r.n = given.n AND r.fence = given.fence AND r.worker IS NOT NULL"""
        held = set(self.tx.bulk(select, _CLAIM, [(claim.run.n, claim.run.fence) for claim in asking]))
        return {claim for claim in asking if (claim.run.n, claim.run.fence) not in held}

    def _fetch_accounts(self, writes: Sequence[Write]) -> None:
        if self._rules.budgets:
            self.books.fetch(
                [
                    budget.bucket(write.claim.run.id, self.tx.now)
                    for write in writes
                    for budget in (write.charge.budgets if write.charge else write.budgets)
                    if write.claim and budget.each_run
                ]
            )

    def _append(self) -> set[Claim]:
        update = """UPDATE runs SET head_seq = given.seq, head_hash = given.hash, calls = given.calls,
                        seal = coalesce(given.seal, runs.seal) FROM given
                    WHERE runs.n = given.n AND runs.fence = given.fence AND runs.worker IS NOT NULL
                    RETURNING runs.n, runs.fence"""
        # A worker whose key is not the store's leaves the seal alone: its runs were given open ones.
        key = self.rules.seal_key if self.rules.has_the_key else None
        heads = [(c.run.n, c.run.fence, *head, key and key.seal(c.run.id, head[1])) for c, head in self.heads.items()]
        moved = self.tx.bulk(update, _HEAD, heads)
        lost: set[Claim] = set()
        if len(moved) < len(self.heads):
            held = set(moved)
            lost = {claim for claim in self.heads if (claim.run.n, claim.run.fence) not in held}
        journals.append(self.tx, [row for claim, row in self._rows if claim not in lost])
        return lost
