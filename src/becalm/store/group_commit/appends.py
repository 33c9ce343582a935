"""The entries that one commit adds to its runs' journals, chained to their heads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from becalm.journal import chain
from becalm.store.connection import Query, columns
from becalm.store.group_commit.rules import Rules
from becalm.store.keyring import RunKey
from becalm.store.runs import journals
from becalm.store.runs.runs import RunRow

Head = tuple[int, bytes, int]
"""A journal's last seq and hash, and how many calls it has."""

_HEAD = columns("n int, seq int, hash bytes, calls int, seal bytes")
_MOVE_HEADS = """UPDATE runs SET head_seq = given.seq, head_hash = given.hash, calls = given.calls,
                     seal = coalesce(given.seal, runs.seal) FROM given WHERE runs.n = given.n"""


@dataclass(slots=True, eq=False)
class Claim:
    """The right to write one run's journal. Only the writer moves its head."""

    run: RunRow
    seq: int
    hash: bytes
    calls: int

    @classmethod
    def of(cls, run: RunRow) -> "Claim":
        return cls(run, run.head_seq, run.head_hash, run.calls)


class Appends:
    """Leaves the claims as they are, since the commit may fail."""

    def __init__(self) -> None:
        self.heads: dict[Claim, Head] = {}
        """Where each claim stands once this has committed."""
        self._rows: list[tuple[int, int, bytes, bytes]] = []

    def head(self, claim: Claim) -> Head:
        return self.heads.get(claim) or (claim.seq, claim.hash, claim.calls)

    def add(self, claim: Claim, entries: Sequence[bytes], calls: int) -> None:
        seq, hash, earlier_calls = self.head(claim)
        for body in entries:
            seq, hash = seq + 1, chain.link(hash, body)
            self._rows.append((claim.run.n, seq, body, hash))
        self.heads[claim] = (seq, hash, earlier_calls + calls)

    def keys(self) -> dict[int, RunKey]:
        """Return the keys that came with the claims. One from before the store was encrypted has none."""
        return {claim.run.n: claim.run.key for claim in self.heads if claim.run.key is not None}

    def statements(self, rules: Rules, keys: Mapping[int, RunKey]) -> list[Query]:
        # A worker whose key is not the store's leaves the seal alone: its runs were given open ones.
        key = rules.seal_key if rules.has_the_key else None
        heads = [(c.run.n, *head, key and key.seal(c.run.id, head[1])) for c, head in self.heads.items()]
        return [Query(_MOVE_HEADS, (), _HEAD, heads), journals.adding(self._rows, keys)]
