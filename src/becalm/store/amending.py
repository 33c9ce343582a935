"""Changing what a run's events say of its values, to erase or to encrypt them.

The ledger has signed each event as it was. So a later event of the run names each one that was changed, with a
digest of what it now says, and is signed in its turn. Anyone who can write to the store can add such an event, so it
excuses only values that are gone or encrypted.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

from becalm.model.actor import Actor
from becalm.store import events, run_keys
from becalm.store.connection import Tx, columns
from becalm.store.events import NewEvent
from becalm.store.keyring import is_encrypted
from becalm.store.ledger.ledger import EventRow, events_of_runs

KINDS = ("erase", "encrypt")
_ERASED = (events.VALUE, events.HIDDEN_VALUE, "message")
_ROW = columns("n int, reason text, data text")


def erase(tx: Tx, actor: Actor, runs: Sequence[str], reason: str | None) -> None:
    amended = _amend(tx, runs, lambda event: (None, without_values(json.loads(event.data))))
    events.add_all(tx, actor, [NewEvent("erase", run, reason, {"amended": amended[run]}) for run in runs])


def encrypt(tx: Tx, actor: Actor, runs: Sequence[str]) -> int:
    """Returns the number of events that were changed."""
    keys = run_keys.for_writing(tx, runs)

    def hidden(event: EventRow) -> tuple[str | None, dict[str, Any]]:
        told = events.hidden(
            NewEvent(event.kind, event.run, event.reason, json.loads(event.data)), keys[str(event.run)]
        )
        return told.reason, told.data

    amended = _amend(tx, runs, hidden)
    events.add_all(tx, actor, [NewEvent("encrypt", run, data={"amended": each}) for run, each in amended.items()])
    return sum(map(len, amended.values()))


def can_be_amended(event: EventRow) -> bool:
    return event.run is not None and event.kind not in events.PLAIN_KINDS


def without_values(data: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in data.items() if name not in _ERASED}


def vouched_for(of_one_run: Iterable[EventRow]) -> set[str]:
    """The digests of what these events say that they changed others to."""
    found: set[str] = set()
    for event in (each for each in of_one_run if each.kind in KINDS):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            found.update(json.loads(event.data)["amended"].values())
    return found


def is_amended(event: EventRow, data: dict[str, Any], vouched: set[str]) -> bool:
    """Whether it has no value left that can be read, and is as an event of its run says that it was made."""
    is_readable = events.VALUE in data or (event.reason and not is_encrypted(event.reason))
    return can_be_amended(event) and not is_readable and _digest(event) in vouched


def _amend(
    tx: Tx, runs: Sequence[str], change: Callable[[EventRow], tuple[str | None, dict[str, Any]]]
) -> dict[str, dict[str, str]]:
    amended: dict[str, dict[str, str]] = defaultdict(dict)
    rows = []
    for event in events_of_runs(tx, runs):
        if can_be_amended(event):
            reason, data = change(event)
            if (reason, data) != (event.reason, json.loads(event.data)):
                now = event._replace(reason=reason, data=json.dumps(data))
                amended[str(event.run)][str(event.n)] = _digest(now)
                rows.append((now.n, now.reason, now.data))
    tx.bulk(
        "UPDATE events SET reason = given.reason, data = given.data FROM given WHERE events.n = given.n", _ROW, rows
    )
    return amended


def _digest(event: EventRow) -> str:
    return sha256(json.dumps(event, default=repr).encode()).hexdigest()
