"""Telling afterwards whether a transaction committed."""

import secrets

from becalm.store.connection import Tx

KEPT_S = 3600.0

Stamp = tuple[float, str]


def leave_stamp(tx: Tx) -> Stamp:
    # Not the server's transaction id: after a crash, another transaction may be given the same one.
    stamp = (tx.now, secrets.token_hex(8))
    tx.run("DELETE FROM commits WHERE at < ?", tx.now - KEPT_S)
    tx.run("INSERT INTO commits (at, token) VALUES (?, ?)", *stamp)
    return stamp


def landed(tx: Tx, stamp: Stamp) -> bool:
    """Needs the store's lock, so that the transaction in question is over."""
    return bool(tx.run("SELECT 1 FROM commits WHERE at = ? AND token = ?", *stamp))
