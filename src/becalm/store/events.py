"""The record of who did what. Notifications and the ledger only read it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from becalm.model.actor import Actor
from becalm.model.events import DAMAGED, Event
from becalm.store import run_keys
from becalm.store.connection import Tx, columns
from becalm.store.keyring import RunKey, is_encrypted
from becalm.store.scopes import Sql

PLAIN_KINDS = ("hold", "budget_warning", "grant", "prune", "erase", "encrypt")
"""Of a run's events, those that never quote its values. Their reasons are neither encrypted nor erased."""
VALUE, HIDDEN_VALUE = "result", "encrypted_result"
"""The one field of an event's data that may hold a value, and its name once it is encrypted."""
_SHAPE = columns("place int, kind text, run text, reason text, data text")


@dataclass(frozen=True, slots=True)
class NewEvent:
    kind: str
    run: str | None = None
    reason: str | None = None
    data: dict[str, Any] = field(default_factory=dict)


def add(tx: Tx, actor: Actor, kind: str, *, run: str | None = None, reason: str | None = None, **data: object) -> None:
    add_all(tx, actor, [NewEvent(kind, run, reason, data)])


def add_all(tx: Tx, actor: Actor, events: Sequence[NewEvent]) -> None:
    """They are numbered in the order of commits, so a reader that has come to one will find no new one before it."""
    if keys := run_keys.for_writing(tx, {each.run for each in events if each.run is not None and _is_telling(each)}):
        events = [hidden(each, keys[each.run]) if each.run in keys else each for each in events]
    who = dict(zip(("issuer", "subject"), actor.vouched or (), strict=False))
    insert = """INSERT INTO events (at, kind, actor, via, run, reason, data)
                SELECT ?, kind, ?, ?, run, reason, data FROM given ORDER BY place"""
    if rows := [(place, e.kind, e.run, e.reason, json.dumps(e.data | who)) for place, e in enumerate(events)]:
        tx.in_commit_order(lambda: tx.bulk(insert, _SHAPE, rows, tx.now, actor.name, actor.via))


def hidden(event: NewEvent, key: RunKey) -> NewEvent:
    """Return the event as an encrypted store keeps it."""
    if not _is_telling(event):
        return event
    data, reason = dict(event.data), event.reason
    if VALUE in data:
        data[HIDDEN_VALUE] = key.encrypt_text(json.dumps(data.pop(VALUE)))
    return replace(event, data=data, reason=key.encrypt_text(reason) if reason and not is_encrypted(reason) else reason)


def shown(
    tx: Tx, stored: Sequence[tuple[str | None, str | None, dict[str, Any]]]
) -> list[tuple[str | None, dict[str, Any]]]:
    """Return the reason and the data of each (run, reason, data), decrypted as far as the key is at hand."""
    reasons = run_keys.shown(tx, [(run, reason) for run, reason, _ in stored])
    values = run_keys.shown(tx, [(run, data.get(HIDDEN_VALUE)) for run, _, data in stored])
    return [
        (reason, data if value is None else _with_value(data, value))
        for (_, _, data), reason, value in zip(stored, reasons, values, strict=True)
    ]


def _with_value(data: dict[str, Any], text: str) -> dict[str, Any]:
    others = {name: each for name, each in data.items() if name != HIDDEN_VALUE}
    with suppress(ValueError, TypeError):
        return {**others, VALUE: json.loads(text)}
    return {**others, VALUE: run_keys.UNREADABLE}


def _is_telling(event: NewEvent) -> bool:
    return event.kind not in PLAIN_KINDS and bool(event.reason or VALUE in event.data)


def after(tx: Tx, n: int, limit: int) -> list[Event]:
    return _select(tx, "WHERE n > ? ORDER BY n LIMIT ?", n, limit)


def last(tx: Tx) -> int:
    return int(tx.value("SELECT coalesce(max(n), 0) FROM events"))


def between(tx: Tx, after: int, upto: int, kinds: Sequence[str]) -> list[Event]:
    return _select(tx, "WHERE n > ? AND n <= ? AND kind IN (?...) ORDER BY n", after, upto, list(kinds))


def of_kinds(tx: Tx, after: int, kinds: Sequence[str], limit: int) -> list[Event]:
    return _select(tx, "WHERE n > ? AND kind IN (?...) ORDER BY n LIMIT ?", after, list(kinds), limit)


def latest(tx: Tx, where: Sql, limit: int) -> list[Event]:
    """Newest first."""
    return _select(tx, f"WHERE {where.text} ORDER BY n DESC LIMIT ?", *where.params, limit)


def _select(tx: Tx, clause: str, *params: object) -> list[Event]:
    found = [
        _event(*row)
        for row in tx.run(f"SELECT n, at, kind, actor, via, run, reason, data FROM events {clause}", *params)
    ]
    told = shown(tx, [(each.run, each.reason, each.data) for each in found])
    return [replace(each, reason=reason, data=data) for each, (reason, data) in zip(found, told, strict=True)]


def _event(n: int, at: Any, kind: Any, actor: Any, via: Any, run: Any, reason: Any, text: Any) -> Event:
    """A row that someone has damaged must not keep the others from being read."""
    try:
        data = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        data = None
    timely = isinstance(at, float) and 0 <= at < 2**37
    texts = all(isinstance(each, str) for each in (kind, actor, via, run or "", reason or ""))
    if timely and texts and actor and isinstance(data, dict):
        return Event(n, at, kind, actor, via, run, reason, data)
    return Event(n, at if timely else 0.0, DAMAGED, str(actor) or "?", str(via), run and str(run), None, {})
