"""The few actions that take or give less over HTTP than in Python. Each route is made from the function here."""

import threading
from collections.abc import Callable
from typing import Any

from becalm.fleet.fleet import Fleet
from becalm.fleet.holds.listing import HoldInfo
from becalm.fleet.ledger import Verified
from becalm.fleet.selection import MAX_LIMIT
from becalm.ledger.listing import LedgerEntry
from becalm.model.errors import Conflict
from becalm.web.paging import Cursor, Page, number_in, sliced

_verifying = threading.Lock()


def holds(fleet: Fleet, limit: int = 100, cursor: Cursor = None) -> Page[HoldInfo]:
    enough = min((number_in(cursor) or 0) + limit + 1, MAX_LIMIT)
    return sliced(fleet.holds(lifted=enough), limit, cursor)


def ledger(fleet: Fleet, limit: int, before: int | None, run: str | None = None) -> list[LedgerEntry]:
    return fleet.ledger(run=run, before=before, limit=limit).entries


def verify_ledger(fleet: Fleet) -> Verified:
    """Only the store, since a path would name one of the server's files. It reads all of it, so one at a time."""
    if not _verifying.acquire(blocking=False):
        raise Conflict("The ledger is being verified for someone else. Try again shortly.")
    try:
        return fleet.verify_ledger()
    finally:
        _verifying.release()


def forget_worker(fleet: Fleet, worker: str, reason: str | None = None) -> dict[str, str]:
    fleet.forget_worker(worker, reason=reason)
    return {"forgotten": worker}


VARIANTS: dict[str, Callable[..., Any]] = {fn.__name__: fn for fn in (holds, ledger, verify_ledger, forget_worker)}
