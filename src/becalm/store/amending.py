"""Changing what a run's events say of its values, to erase or to encrypt them.

The ledger has signed each event as it was. So a later event of the run names each one that was changed, with a
digest of what it now says, and is signed in its turn.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import Any

from becalm.model.actor import Actor
from becalm.store import events, run_keys
from becalm.store.connection import Tx, columns
from becalm.store.events import NewEvent
from becalm.store.ledger.ledger import EventRow, events_of_runs

KINDS = ("erase", "encrypt")
_ERASED = (events.VALUE, events.HIDDEN_VALUE, "message")
_ROW = columns("n int, reason text, data text")


def erase(tx: Tx, actor: Actor, runs: Sequence[str], reason: str | None) -> None:
    def without_values(event: EventRow) -> tuple[str | None, dict[str, Any]]:
        return None, {name: value for name, value in json.loads(event.data).items() if name not in _ERASED}

    amended = _amend(tx, runs, without_values)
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


def vouch_for(event: EventRow, others: Iterable[EventRow]) -> bool:
    """Whether one of the run's other events says that it changed this one to what it now is."""
    for other in () if event.kind in events.PLAIN_KINDS else others:
        if other.kind in KINDS and other.run == event.run and other.n > event.n:
            try:
                if json.loads(other.data)["amended"][str(event.n)] == _digest(event):
                    return True
            except (ValueError, LookupError, TypeError):
                continue
    return False


def _amend(
    tx: Tx, runs: Sequence[str], change: Callable[[EventRow], tuple[str | None, dict[str, Any]]]
) -> dict[str, dict[str, str]]:
    amended: dict[str, dict[str, str]] = defaultdict(dict)
    rows = []
    for event in events_of_runs(tx, runs):
        if event.kind not in events.PLAIN_KINDS:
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
