"""Rows for the console's forms that were sent, by which any server knows one that is sent again."""

from typing import NamedTuple

from becalm.store.connection import Tx

KEPT_S = 30 * 86_400


class SentForm(NamedTuple):
    digest: str
    age_s: float
    led_to: str | None
    """None until it is dealt with."""


def begin(tx: Tx, id: str, digest: str) -> SentForm | None:
    """Note that the form is being dealt with, or return how it was sent before."""
    tx.run("DELETE FROM forms WHERE at < ?", tx.now - KEPT_S)
    for said, at, led_to in tx.run("SELECT digest, at, led_to FROM forms WHERE id = ?", id):
        return SentForm(said, tx.now - at, led_to)
    tx.insert("forms", id=id, digest=digest, at=tx.now)
    return None


def end(tx: Tx, id: str, led_to: str | None) -> None:
    """With None the form has changed nothing, and may be sent again."""
    if led_to is None:
        tx.run("DELETE FROM forms WHERE id = ?", id)
    else:
        tx.update("forms", "id", id, led_to=led_to)
