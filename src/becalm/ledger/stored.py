"""The ledger as one transaction sees it. Nothing here is believed until it has been checked against a key."""

from collections.abc import Iterator
from functools import lru_cache

from becalm.ledger import entries
from becalm.ledger.entries import Salts
from becalm.ledger.notes import Head
from becalm.ledger.tree import HASH, HEIGHT, WIDTH, Tree
from becalm.ledger.trust import Keyring
from becalm.model.errors import NotFound, NotVerified
from becalm.store import amending
from becalm.store.connection import Tx
from becalm.store.ledger import ledger
from becalm.store.ledger.ledger import EntryRow, EventRow


class NoLedger(NotFound):
    """The store's ledger was never started."""


class Stored:
    """The store's ledger: its keys, its latest head, its tiles and its entries."""

    def __init__(self, tx: Tx) -> None:
        pepper = ledger.pepper(tx)
        if pepper is None:
            raise NoLedger("This store has no ledger. Start one: becalm ledger init")
        self.tx, self.salts, self.keyring = tx, Salts(pepper), Keyring.of(ledger.keys(tx))
        self.head = Head.parse(ledger.head(tx) or b"", "What the store has as its latest head")
        self._tile = lru_cache(maxsize=16)(lambda level, number: ledger.tile(tx, level, number))
        self._vouched = lru_cache(maxsize=1024)(lambda run: amending.vouched_for(ledger.events_of_runs(tx, [run])))
        self.tree = Tree(self.head.size, self.tile)

    def tile(self, level: int, number: int, width: int) -> bytes:
        hashes = self._tile(level, number)[: width * HASH]
        if len(hashes) < width * HASH:
            first = (number * WIDTH + len(hashes) // HASH) << HEIGHT * level
            raise NotVerified(f"The store lacks the hash of entry {first}.", first)
        return hashes

    def bundle(self, number: int, width: int) -> list[EntryRow]:
        start = number * WIDTH
        found = ledger.entries(self.tx, start, start + width)
        for place in range(start, start + width):
            if place - start >= len(found) or found[place - start].place != place:
                raise NotVerified(f"Entry {place} is missing.", place)
        return found

    def bundles(self, first: int = 0) -> Iterator[list[EntryRow]]:
        for start in range(first * WIDTH, self.head.size, WIDTH):
            yield self.bundle(start // WIDTH, min(WIDTH, self.head.size - start))

    def stands_for(self, row: EntryRow, event: EventRow) -> bool:
        """Whether this is the event's entry."""
        salt = self.salts.of_event(event.n)
        if entries.stands_for(row.body, salt, entries.event_text(event)):
            return True
        if entries.fields_of(row.body).get("run") != self.salts.pseudonym("run", event.run):
            return False
        return entries.stands_for_amended(row.body, salt, event, self._vouched(str(event.run)))

    def last_event(self) -> int:
        size, event = ledger.end(self.tx)
        if size < self.head.size:
            raise NotVerified(f"Entry {size} is missing.", size)
        if size > self.head.size:
            raise NotVerified(f"Entry {self.head.size} was added without a signature.", self.head.size)
        return event
