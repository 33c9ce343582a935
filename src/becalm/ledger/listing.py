"""Entries for people to read, each checked on its own against the signed head."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from becalm.ledger import entries, tree
from becalm.ledger.stored import Stored
from becalm.model.errors import NotVerified
from becalm.store import events as stored_events
from becalm.store.ledger import ledger
from becalm.store.ledger.ledger import EntryRow, EventRow

Standing = Literal["verified", "unsigned", "failed"]


@dataclass(frozen=True)
class LedgerEntry:
    """An entry of the ledger, with the event that it stands for."""

    index: int | None
    """None until it is signed."""
    event: int
    at: float | None
    kind: str
    actor: str
    via: str
    run: str | None
    reason: str | None
    data: dict[str, Any]
    """Private, like `run` and `reason`."""
    public: dict[str, Any] | None
    """The entry as it is published."""
    status: Standing


def page(stored: Stored, believed: bool, run: str | None, limit: int, before: int | None) -> list[LedgerEntry]:
    """Newest first. An entry whose event is gone is listed too, and so is an event that has no entry."""
    numbers = {event.n for event in ledger.events_before(stored.tx, before, limit, run)}
    if run is None:
        numbers |= {row.event for row in ledger.entries_before(stored.tx, before, limit) if type(row.event) is int}
    return for_events(stored, believed, sorted(numbers, reverse=True)[:limit])


def for_events(stored: Stored, believed: bool, numbers: Sequence[int]) -> list[LedgerEntry]:
    """`believed` is whether the head has passed its own checks."""
    rows = {row.event: row for row in ledger.entries_for(stored.tx, numbers)}
    events = {event.n: event for event in ledger.events_numbered(stored.tx, numbers)}
    last = ledger.end(stored.tx)[1]
    listed = []
    for n in numbers:
        row, event = rows.get(n), events.get(n)
        sound = believed and row is not None and event is not None and _is_sound(stored, row, event)
        listed.append(shown(n, row, event, "verified" if sound else "unsigned" if n > last else "failed"))
    told = stored_events.shown(stored.tx, [(each.run, each.reason, each.data) for each in listed])
    return [replace(each, reason=reason, data=data) for each, (reason, data) in zip(listed, told, strict=True)]


def shown(n: int, row: EntryRow | None, event: EventRow | None, status: Standing) -> LedgerEntry:
    public = None if row is None else entries.fields_of(row.body)
    told = event._asdict() if event else {**(public or {}), "run": None}
    return LedgerEntry(
        None if row is None else row.place,
        n,
        told["at"] if isinstance(told.get("at"), float) else None,
        str(told.get("kind")),
        str(told.get("actor")),
        str(told.get("via")),
        None if told.get("run") is None else str(told["run"]),
        None if told.get("reason") is None else str(told["reason"]),
        entries.fields_of(event.data) if event else {},
        public,
        status,
    )


def _is_sound(stored: Stored, row: EntryRow, event: EventRow) -> bool:
    head = stored.head
    if type(row.place) is int and stored.stands_for(row, event):
        with suppress(NotVerified):
            proof = stored.tree.inclusion(row.place)
            return tree.includes(head.root, head.size, row.place, tree.leaf_hash(row.body), proof)
    return False
