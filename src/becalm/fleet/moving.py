"""Taking a paused fleet, whole, to another store."""

import os
import shutil
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from becalm.fleet.actions import Operator
from becalm.ledger import keyfile
from becalm.model.errors import BadInput, BecalmError, Conflict, StoreError
from becalm.model.names import counted
from becalm.model.scope import Scope
from becalm.store import events, moving
from becalm.store.connection import Tx
from becalm.store.database import Store
from becalm.store.holds import holds
from becalm.store.runs import runs
from becalm.store.workers import workers


@dataclass(frozen=True)
class Moved:
    store: str
    """Where the fleet is now."""
    rows: dict[str, int]
    """How many were copied and compared, by table. Empty if nothing was left to do."""
    holds: list[str]
    """Those on the whole fleet, which are still in place."""


def move(op: Operator, to: str | os.PathLike[str], *, reason: str | None = None) -> Moved:
    """Copy a paused fleet to a new store, compare the copy, and retire this one. If it is cut off, run it again."""
    with closing(Store(to)) as target:
        if target.dialect.shown == op.store.dialect.shown:
            raise BadInput(f"The fleet is at {target.dialect.shown} already. Name the store that it is to go to.")
        with suppress(StoreError), op.store.write():  # A store that went back in time is held for that first.
            pass
        rows = moving.move(op.store, target, _refuse_unless_quiet, partial(_arrive, op, target, reason))
        with target.write() as tx:  # It notes the new database's identity.
            return Moved(target.dialect.shown, rows, _holds_on_all(tx))


def call_off_move(op: Operator) -> bool:
    """Open this store again after a move that was cut off. Returns whether it was frozen."""
    return moving.call_off(op.store)


def _holds_on_all(tx: Tx) -> list[str]:
    return [hold.id for hold in holds.bearing_on(tx, ()) if hold.lifted_at is None and hold.scope == Scope()]


def _refuse_unless_quiet(tx: Tx) -> None:
    if not _holds_on_all(tx):
        raise Conflict("Only a paused fleet can move. Pause it first: becalm pause --all --reason TEXT")
    if busy := runs.count(tx, runs.RUNNING) + int(tx.value("SELECT count(*) FROM ghosts")):
        raise Conflict(f"The fleet is not quiet: {counted(busy, 'run')} may have a call in flight. See: becalm holds")


def _arrive(op: Operator, target: Store, reason: str | None, tx: Tx) -> None:
    for worker in workers.all_workers(tx):  # They hold nothing, and stopped when their store was frozen.
        workers.remove(tx, worker.id)
    events.add(tx, op.actor, "move", reason=reason, source=op.store.dialect.shown, target=target.dialect.shown)
    _bring_ledger_key(op.store, target)


def _bring_ledger_key(source: Store, target: Store) -> None:
    """Unless a variable names it, it is looked for in a place that goes by the store's address."""
    if (key := keyfile.find(source)) is None or (place := keyfile.place(target)) == key.path:
        return
    if (there := keyfile.load(place)) is not None and there.public not in (key.public, *key.former):
        raise Conflict(f"{place} is the key of another ledger, and this one's belongs there. Move it away first.")
    try:
        place.parent.mkdir(0o700, parents=True, exist_ok=True)
        key.save(place)
        with suppress(FileNotFoundError):
            shutil.copyfile(keyfile.head_path(key.path), keyfile.head_path(place))
    except OSError as error:
        raise BecalmError(f"Cannot copy the ledger's key to {place}: {error.strerror}. Check the path.") from None
