"""The few actions that take or give less over HTTP than in Python. Each route is made from the function here."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from becalm.fleet.fleet import Fleet
from becalm.fleet.holds.listing import HoldInfo
from becalm.fleet.ledger import Verified
from becalm.ledger.listing import LedgerEntry
from becalm.model.errors import Conflict
from becalm.web.paging import Cursor, Page, number_in, page_of

_verifying = threading.Lock()


def holds(fleet: Fleet, limit: int = 100, cursor: Cursor = None) -> Page[HoldInfo]:
    return hold_page(fleet, limit, cursor)


def hold_page(fleet: Fleet, limit: int, cursor: str | None, besides: Sequence[str] = ()) -> Page[HoldInfo]:
    start = number_in(cursor) or 0
    return page_of(fleet._hold_page(start, limit + 1, besides), limit, lambda _: start + limit)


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
