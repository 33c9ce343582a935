"""Starting a ledger, and replacing its key."""

import os
import re
import secrets
from dataclasses import replace
from pathlib import Path

from becalm.ledger import files, keyfile, signing, trust
from becalm.ledger.entries import Salts
from becalm.ledger.keyfile import Key
from becalm.ledger.notes import NAME
from becalm.ledger.stored import Stored
from becalm.ledger.tree import Edge
from becalm.model.actor import Actor
from becalm.model.errors import BadInput, Conflict
from becalm.model.names import brief
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.database import Store
from becalm.store.ledger import ledger, seals
from becalm.store.restores import restores


def start(store: Store, actor: Actor, origin: str | None) -> bool:
    """Returns False if there is a ledger already."""
    if origin is not None and not (isinstance(origin, str) and re.fullmatch(NAME, origin)):
        raise BadInput(
            f"The origin {brief(origin)} cannot be used. Give up to 255 ASCII characters without a space or a plus, "
            "such as example.com/agents."
        )
    path = keyfile.place(store)
    with store.write() as tx:
        if ledger.pepper(tx) is not None:
            if origin not in (None, existing := Stored(tx).head.origin):
                raise Conflict(f"This store's ledger is {existing}, and an origin never changes. Leave out --origin.")
            return False
        key = _first_key(path, origin, f"becalm/{restores.standing(tx).fleet}")
        ledger.create(tx, pepper := secrets.token_bytes(32))
        ledger.add_key(tx, str(key.public), None)
        seals.issue_ticket(tx, key.seal, "")
        events.add(tx, actor, "key", key=str(key.public))
        head = signing.sign_now(tx, Edge(0, lambda *_: b""), Salts(pepper), key)
    key.remember(head)
    return True


def rotate(store: Store, actor: Actor, *, lost: bool, reason: str | None) -> None:
    path = keyfile.place(store)
    waiting = Path(f"{path}.next")
    old = keyfile.load(path)
    earlier = {} if lost else signing.remembered(old)
    with store.write() as tx:
        stored = Stored(tx)
        new, head = keyfile.load(waiting), None
        # A rotation that was cut off after its commit needs only to be finished.
        if new is None or new.public != stored.keyring.current:
            holder = old if old and old.public == stored.keyring.current else None
            if holder is None and not lost:
                raise Conflict(
                    f"The ledger's current key is not at {path}. Name its file with {keyfile.VARIABLE} or, "
                    "if it is gone for good: becalm ledger rotate --lost"
                )
            edge = signing.checked_edge(stored, holder, earlier)
            stored.last_event()
            new = _successor(tx, path, stored.head.origin, holder, lost)
            new.save(waiting)
            note = trust.handover(holder.private, new.public, edge.size) if holder and not lost else None
            ledger.add_key(tx, str(new.public), note)
            events.add(tx, actor, "key", reason=reason, key=str(new.public), lost=lost)
            head = signing.sign_now(tx, edge, stored.salts, new)
    with store.write() as tx:  # The lock keeps two rotations from crossing.
        _put_in_place(Stored(tx), waiting, path)
    replace(new, path=path).remember(head)


def _first_key(path: Path, origin: str | None, default_origin: str) -> Key:
    key = keyfile.load(path)
    if key is None:
        key = Key.new(path, origin or default_origin)
        with files.explained("write", path):
            keyfile.head_path(path).unlink(missing_ok=True)
        key.save(path)
    elif key.last_signed() is not None or key.public.name != (origin or default_origin):
        # Otherwise it is what an interrupted `init` left.
        raise Conflict(
            f"{path} is the key of the ledger {key.public.name}, and this store has none. If it once had, the store "
            f"was rolled back or replaced. To start a new ledger, move that file away or set {keyfile.VARIABLE}."
        )
    return key


def _successor(tx: Tx, path: Path, origin: str, old: Key | None, lost: bool) -> Key:
    new = Key.new(path, origin)
    if old is None:
        seals.issue_ticket(tx, new.seal, seals.sealed_by(tx))
        return new
    # What the seals must be is taken from the key and its ticket, and not from a row that anyone could blank.
    unused = seals.has_ticket(tx, old.seal)
    seals.issue_ticket(tx, new.seal, seals.sealed_by(tx) if unused else old.seal.id)
    former = () if lost else (*old.former, old.public)
    return replace(new, former=former, takes_over=old.takes_over if unused else old.seal)


def _put_in_place(stored: Stored, waiting: Path, path: Path) -> None:
    new = keyfile.load(waiting)
    if new is None or new.public != stored.keyring.current:
        return
    old = keyfile.load(path)
    with files.locked(path.parent), files.explained("write", path):
        if not new.former:
            # Nothing vouches for it, so it starts from the store as it is. What it displaces may be evidence.
            aside = f"replaced-{old.public.id.hex() if old else new.public.id.hex()}"
            for each in (keyfile.head_path(path), path):
                if each.exists():
                    os.replace(each, f"{each}.{aside}")
        os.replace(waiting, path)
        files.sync(path.parent)
