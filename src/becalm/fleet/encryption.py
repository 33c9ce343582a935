"""Encryption at rest: how it stands, encrypting what is stored already, and changing the fleet's key."""

from dataclasses import dataclass, replace

from becalm.fleet.actions import Operator
from becalm.model.errors import Conflict
from becalm.store import encrypting, run_keys
from becalm.store.connection import Tx
from becalm.store.keyring import VARIABLE


@dataclass(frozen=True)
class Encryption:
    keys: list[str]
    """The ids of the keys that it takes to read the store: none if it is not encrypted, and two in a rotation."""
    missing: list[str]
    """Those of them that are not at hand here."""
    plain_left: bool
    """It may still hold values from before it had a key, or from a worker that lacked it."""
    changed: int = 0
    """The values that were just encrypted, or the runs' keys that were just moved."""


def encryption(tx: Tx) -> Encryption:
    """Whether the store is encrypted, and with which keys."""
    keys = list(run_keys.fleet_keys(tx))
    return Encryption(keys, [id for id in keys if not tx.keyring.has(id)], encrypting.has_plain_left(tx))


def encrypt(op: Operator) -> Encryption:
    """Encrypt what the store holds from before it had a key. Workers may go on, and it is safe to repeat."""
    with op.store.write() as tx:
        run_keys.require(tx)
        tx.keyring.check()
        run_keys.fleet_key_for_writing(tx)
    count = encrypting.encrypt_all(op.store, op.actor)
    op.store.wipe_free_space()
    with op.store.write() as tx:
        encrypting.note_all_encrypted(tx)
        return _changed(tx, count)


def rotate_key(op: Operator, *, reason: str | None = None) -> Encryption:
    """Wrap every run's key with the first key that is configured, so that the others can be thrown away."""
    with op.store.write() as tx:
        if not run_keys.fleet_keys(tx):
            raise Conflict(
                f"The store is not encrypted, so it has no key to replace. Set {VARIABLE}, and: becalm key encrypt"
            )
        encrypting.begin_rotation(tx, op.actor, reason)
    count, moved = 0, [""]
    while moved:
        with op.store.write() as tx:
            moved = encrypting.rewrap_some(tx, moved[-1])
        count += len(moved)
    op.store.wipe_free_space()  # The old key could open what is left there.
    with op.store.read() as tx:
        return _changed(tx, count)


def _changed(tx: Tx, count: int) -> Encryption:
    return replace(encryption(tx), changed=count)
