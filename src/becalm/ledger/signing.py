"""Turning events into entries. They are written only together with the signed head that covers them."""

from collections.abc import Mapping, Sequence

from becalm.ledger import entries, keyfile, tree
from becalm.ledger.entries import Salts
from becalm.ledger.keyfile import Key
from becalm.ledger.notes import Head
from becalm.ledger.stored import Stored
from becalm.ledger.tree import Edge, Tile
from becalm.ledger.trust import check_grown_from
from becalm.model.errors import NotVerified
from becalm.store.connection import Tx
from becalm.store.database import Store
from becalm.store.ledger import ledger
from becalm.store.ledger.ledger import EntryRow, EventRow

AT_ONCE = 4096

Earlier = Mapping[str, Head]
"""Heads that the ledger must have grown from, by what to call them."""


def _signed(events: Sequence[EventRow], edge: Edge, salts: Salts, key: Key) -> tuple[list[EntryRow], list[Tile], Head]:
    """New entries, the tiles that they change, and the signed head that covers them."""
    rows = [EntryRow(place, each.n, entries.entry_for(each, salts)) for place, each in enumerate(events, edge.size)]
    full = edge.extend(b"".join(tree.leaf_hash(row.body) for row in rows))
    return rows, full + edge.unfinished(), Head.sign(key.private, edge.size, edge.root())


def catch_up(store: Store, key: Key | None, earlier: Earlier | None = None) -> None:
    """Sign every event that exists now, unless there is no key here or it has been retired."""
    while key is not None and sign_some(store, key, earlier):
        pass


def sign_some(store: Store, key: Key, earlier: Earlier | None = None) -> bool:
    """Returns whether more may be waiting. Only other signers wait for it, and the work is done before they must."""
    earlier = {**remembered(key), **(earlier or {})}
    with store.read() as tx:
        stored = Stored(tx)
        edge = checked_edge(stored, key, earlier)
        events = ledger.events_after(tx, stored.last_event(), AT_ONCE)
    if not events or stored.keyring.current != key.public:
        if all(head.size < stored.head.size for head in earlier.values()):
            key.remember(stored.head)
        return False
    rows, tiles, head = _signed(events, edge, stored.salts, key)
    with store.transaction("shared") as tx:
        ledger.lock(tx)
        if ledger.head(tx) != stored.head.note:
            # Another signer was first. This signature is dropped unseen, so there is no fork.
            return ledger.end(tx)[1] < events[-1].n or len(events) == AT_ONCE
        ledger.append(tx, rows, tiles, head.note)
    key.remember(head)
    return len(events) == AT_ONCE


def sign_now(tx: Tx, edge: Edge, salts: Salts, key: Key) -> Head | None:
    """Sign some of the waiting events inside an exclusive transaction. None if there are none."""
    events = ledger.events_after(tx, ledger.end(tx)[1], AT_ONCE)
    if not events:
        return None
    rows, tiles, head = _signed(events, edge, salts, key)
    ledger.append(tx, rows, tiles, head.note)
    return head


def remembered(key: Key | None) -> dict[str, Head]:
    last = key.last_signed() if key else None
    return {str(keyfile.head_path(key.path)): last} if key and last else {}


def checked_edge(stored: Stored, key: Key | None, earlier: Earlier) -> Edge:
    """What to build on. A key must never sign a head that contradicts another, whatever the store now says."""
    stored.keyring.check(stored.head, key.public if key else stored.keyring.current)
    edge = Edge(stored.head.size, stored.tile)
    if edge.root() != stored.head.root:
        raise NotVerified("The ledger's hashes do not lead to its signed head. See: becalm ledger verify")
    for what, head in earlier.items():
        check_grown_from(head, what, stored.head, stored.tree)
    return edge
