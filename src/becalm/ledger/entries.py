"""What the public sees of an event. A field is private unless it is listed here."""

import json
from hashlib import blake2b, sha256
from typing import Any

from becalm.store import amending
from becalm.store.ledger.ledger import EventRow

SALT_BYTES = 16
KEPT_DIGITS = 32
MAX_FIELD = 2048
"""In characters of JSON. It keeps an entry well below the format's 65,535 bytes."""

_IDENTITY = ("agent", "version", "owner", "code", "worker", "status", "seq", "head", "damaged")
_DECISION = ("agent", "name")
HEAD_KINDS = ("start", "parked", "in_doubt", "refused", "continued", "done", "failed", "cancelled", "prune")
"""The events that carry a journal's head."""
PUBLIC: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(HEAD_KINDS, _IDENTITY),
    **dict.fromkeys(("review", "approve", "reject", "answer", "expire", "accept", "retry", "cancel"), _DECISION),
    **dict.fromkeys(("edit", "edit_checked", "dropped"), _DECISION),
    "resolve": ("name", "happened"),
    "rewind": ("agent", "to"),
    "hold": ("cause",),
    "release": ("cause",),
    "skipped": ("ticks", "cause"),
    "token": ("token", "holder", "role"),
    "revoke": ("token", "holder"),
    "encryption": ("key",),
    "forget": ("worker",),
    "key": ("key", "lost"),
    "seal": ("worker", "checked"),
}
_LINKING = ("hold", "review", "budget", "limit", "priority", "schedule")
"""Shown by pseudonym, as runs are, so that anyone can tell which release lifted which hold."""

_dumps = json.JSONEncoder(separators=(",", ":"), default=repr).encode


class Salts:
    """Every salt comes from one secret, and none gives it away."""

    def __init__(self, pepper: bytes) -> None:
        self._key = sha256(pepper).digest()

    def of_event(self, n: int) -> bytes:
        return self._derive(f"event {n}")

    def pseudonym(self, field: str, value: object) -> str:
        return self._derive(f"{field} {value!a}").hex()

    def _derive(self, text: str) -> bytes:
        return blake2b(text.encode(), key=self._key, digest_size=SALT_BYTES).digest()


def event_text(event: EventRow) -> str:
    return _dumps(event)


def digest(salt: bytes, text: str) -> str:
    return sha256(salt + text.encode()).hexdigest()


def entry_for(event: EventRow, salts: Salts) -> bytes:
    data = fields_of(event.data)
    entry: dict[str, Any] = {"at": event.at, "kind": event.kind, "actor": event.actor, "via": event.via}
    if event.run is not None:
        entry["run"] = salts.pseudonym("run", event.run)
    for name in _LINKING:
        if name in data:
            entry[name] = salts.pseudonym(name, data[name])
    for name in PUBLIC.get(event.kind, ()):
        if data.get(name) is not None:
            entry[name] = data[name]
    salt = salts.of_event(event.n)
    if amending.can_be_amended(event):
        entry["kept"] = _kept(salt, event, data)
    entry["event"] = digest(salt, event_text(event))
    text = _dumps(entry)
    if len(text) > MAX_FIELD:
        text = _dumps({name: value for name, value in entry.items() if len(_dumps(value)) <= MAX_FIELD})
    return text.encode()


def stands_for(entry: bytes, salt: bytes, text: str) -> bool:
    """Only the digest is compared, so an entry stays valid when a later release would show other fields."""
    return entry.endswith(f'"event":"{digest(salt, text)}"}}'.encode())


def stands_for_amended(entry: bytes, salt: bytes, event: EventRow, vouched: set[str]) -> bool:
    """Whether the event was erased or encrypted since it was signed, on the word of another of its run's events.

    All but its values must be as it was. An entry from format 1 bears out only the fields that it shows.
    """
    shown, data = fields_of(entry), fields_of(event.data)
    if "kept" in shown:
        same = shown["kept"] == _kept(salt, event, data)
    else:
        now = data | event._asdict()
        same = all(shown[name] == now.get(name) for name in shown.keys() - {"event", "run", *_LINKING})
    return same and amending.is_amended(event, data, vouched)


def _kept(salt: bytes, event: EventRow, data: dict[str, Any]) -> str:
    """A digest of what erasing and encrypting leave of the event."""
    left = [event.n, event.at, event.kind, event.actor, event.via, event.run, amending.without_values(data)]
    return digest(salt, _dumps(left))[:KEPT_DIGITS]


def fields_of(text: str | bytes) -> dict[str, Any]:
    """A damaged row must be reported by `verify`, and must not stop the rows after it from being signed."""
    try:
        found = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}
