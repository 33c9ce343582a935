"""Verifying a store or a published folder, from the first entry to the last."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from becalm.journal.seals import SealKey
from becalm.ledger import entries, journals, layout, rehashing, signing
from becalm.ledger import rows as acted_on
from becalm.ledger.keyfile import Key
from becalm.ledger.layout import Folder
from becalm.ledger.notes import Head, PublicKey
from becalm.ledger.rehashing import Rewritten
from becalm.ledger.stored import NoLedger, Stored
from becalm.ledger.tree import WIDTH, ReadTile, Tree, first_difference, width_of
from becalm.ledger.trust import Diverged, Keyring, check_grown_from
from becalm.model.errors import BadInput, NotVerified, StoreError
from becalm.store.connection import Tx
from becalm.store.database import Store
from becalm.store.ledger import ledger, seals


@dataclass(frozen=True)
class Witness:
    """A head from earlier, kept where the store's keepers cannot change it."""

    name: str
    head: Head
    folder: Folder | None = None

    @classmethod
    def at(cls, path: Path) -> "Witness":
        if path.is_dir():
            folder = Folder(path)
            return cls(str(path / layout.CHECKPOINT), folder.head, folder)
        head = layout.read_head(path)
        if head is None:
            raise BadInput(f"There is no file {path}. --against takes a published folder, or its checkpoint file.")
        return cls(str(path), head)

    def signer(self, keyring: Keyring) -> PublicKey:
        key = keyring.signer(self.head)
        if key is None:
            raise NotVerified(
                f"None of this ledger's keys signed {self.name}. The key was swapped, or that is another ledger's head."
            )
        return key

    def check(self, head: Head, hashes: Tree, read: ReadTile) -> None:
        try:
            check_grown_from(self.head, self.name, head, hashes)
        except Diverged as error:
            if self.folder is None or (index := _first_unlike(self.folder, head, read)) is None:
                raise
            raise NotVerified(f"Entry {index} is not the one that was published. {error}", index) from None


def _first_unlike(earlier: Folder, head: Head, read: ReadTile) -> int | None:
    for number in range(-(-earlier.head.size // WIDTH)):
        theirs = earlier.tile(0, number, width_of(0, number, earlier.head.size))
        ours = read(0, number, width_of(0, number, head.size))[: len(theirs)]
        if ours != theirs:
            return number * WIDTH + first_difference(ours, theirs)
    return None


@dataclass(frozen=True)
class Checked:
    """What a verification covered, and the key that it trusted."""

    head: Head
    key: PublicKey
    pinned: bool = True
    journals: int = 0
    unsigned: int = 0
    sealed: bool = False


def verify_folder(folder: Folder, keyring: Keyring, trusted: PublicKey, witness: Witness | None) -> Checked:
    keyring.check(folder.head, trusted)
    rehashing.check(folder.bundles(), folder.tile, folder.head)
    if witness is not None:
        witness.signer(Keyring([*keyring.keys, (trusted, None)]))
        witness.check(folder.head, folder.tree, folder.tile)
    return Checked(folder.head, trusted)


def verify_store(store: Store, key: Key | None, trusted: PublicKey | None, witness: Witness | None) -> Checked:
    # If it cannot be signed, what follows finds out why. An auditor's access may also be read-only.
    with suppress(NotVerified, NoLedger, StoreError):
        signing.catch_up(store, key, {witness.name: witness.head} if witness else {})
    witnesses = [witness] if witness else []
    witnesses += [Witness(name, head) for name, head in signing.remembered(key).items()]
    with store.read() as tx:
        if ledger.pepper(tx) is None and (witnesses or trusted):
            raise NotVerified("Entry 0 is missing: this store has no ledger. It was rolled back, or is another.", 0)
        stored = Stored(tx)
        signer = witness.signer(stored.keyring) if witness else None
        trusted = trusted or (key.public if key else signer)
        stored.keyring.check(stored.head, trusted or stored.keyring.first_unbroken)
        last = _check_entries(stored)
        for each in witnesses:
            each.check(stored.head, stored.tree, stored.tile)
        after = 0
        while events := ledger.events_after(tx, after, signing.AT_ONCE):
            journals.check_logged_heads(tx, events)
            after = events[-1].n
        seal_key = _seal_key(tx, key) if key and key.public == stored.keyring.current else None
        count = journals.check_all(tx, seal_key)
        acted_on.check_all(tx)
        return Checked(
            stored.head,
            trusted or stored.keyring.first_unbroken,
            pinned=trusted is not None,
            journals=count,
            unsigned=ledger.count_events_after(tx, last),
            sealed=seal_key is not None,
        )


def _check_entries(stored: Stored) -> int:
    """Returns the number of the last event that is signed."""
    try:
        rehashing.check(_bundles_matching_events(stored), stored.tile, stored.head)
    except Rewritten as error:
        raise _narrowed(stored, error.start, error.stop) from None
    return stored.last_event()


def _bundles_matching_events(stored: Stored) -> Iterator[Sequence[bytes]]:
    after = -1
    for rows in stored.bundles():
        events = ledger.events_after(stored.tx, after, len(rows))
        fault = None
        for row, event in zip(rows, [*events, None], strict=False):
            if event is None or event.n != row.event:
                added = event is not None and ledger.events_numbered(stored.tx, [row.event] * (type(row.event) is int))
                how = "is out of order, or an event was slipped in before it" if added else "has lost its event"
                fault = NotVerified(f"Entry {row.place} {how}.", row.place)
            elif not stored.stands_for(row, event):
                fault = NotVerified(f"Entry {row.place} and its event differ: one of them was changed.", row.place)
            if fault:
                yield [row.body for row in rows if row.place <= (fault.entry or 0)]  # An earlier fault comes first.
                raise fault
        yield [row.body for row in rows]
        after = rows[-1].event


def _narrowed(stored: Stored, start: int, stop: int) -> Rewritten:
    """The store's earlier heads and its events are only hints here: the ledger has failed already."""

    def head_by(size: int) -> Head | None:
        with suppress(NotVerified):
            return Head.parse(ledger.head(stored.tx, size) or b"", "It")
        return None

    def fails(size: int) -> bool:
        head = head_by(size)
        return head is not None and head.size <= size and stored.tree.root(head.size) != head.root

    if (failing := bisect_left(range(stop + 1), True, start + 1, key=fails)) <= stop:
        holding = head_by(failing - 1)
        start, stop = max(start, min(holding.size, failing - 1) if holding else 0), failing
    for at in range(start, stop, WIDTH):
        rows = ledger.entries(stored.tx, at, min(at + WIDTH, stop))
        for row, event in zip(rows, ledger.events_after(stored.tx, rows[0].event - 1, len(rows)), strict=True):
            if row.body != entries.entry_for(event, stored.salts):
                return Rewritten(row.place, row.place + 1)
    return Rewritten(start, stop)


def _seal_key(tx: Tx, key: Key) -> SealKey | None:
    if seals.sealed_by(tx) == key.seal.id:
        return key.seal
    if not seals.has_ticket(tx, key.seal):
        raise NotVerified("The sealing of journals was switched off by an edit to the store.")
    return key.takes_over
