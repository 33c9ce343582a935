"""Checking journals' seals where no worker does, so that nothing is shown or rehearsed that a worker would refuse."""

import logging
from collections.abc import Sequence
from functools import cache

from becalm.journal.seals import SealKey
from becalm.ledger import keyfile
from becalm.model.errors import BecalmError
from becalm.model.names import visible
from becalm.store.connection import Tx
from becalm.store.database import Store
from becalm.store.ledger import seals
from becalm.store.runs.runs import RunRow

log = logging.getLogger("becalm")


def own_keys(store: Store) -> list[SealKey]:
    """The keys that the store's journals may be sealed with. Operators need none."""
    try:
        key = keyfile.find(store)
    except BecalmError as error:
        _warn_once(visible(str(error)))
        return []
    return [] if key is None else [each for each in (key.seal, key.takes_over) if each is not None]


@cache
def _warn_once(why: str) -> None:
    """`show --follow` and the console ask again and again."""
    log.warning("Seals were not checked. %s", why)


def checked(tx: Tx, keys: Sequence[SealKey], rows: Sequence[RunRow]) -> list[RunRow]:
    if not keys:
        return list(rows)
    sealed_by = seals.sealed_by(tx)
    key = next((each for each in keys if each.id == sealed_by), None)
    return [row.checked(key) if seals.is_needed(row) else row for row in rows]
