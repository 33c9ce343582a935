"""Which key seals the journals, and the change from one key, or none, to the next."""

from hmac import compare_digest

from becalm.journal.seals import SealKey
from becalm.model.actor import SYSTEM
from becalm.store import events
from becalm.store.connection import Tx, columns
from becalm.store.runs.journals import as_bytes
from becalm.store.runs.runs import RunRow

_SEAL = columns("n int, seal bytes")
_AT_ONCE = 2000
NEEDED = "(status != 'done' OR parent IS NOT NULL)"
"""The runs whose journals a worker may still read, or whose last head was logged by someone without the key."""


def is_needed(run: RunRow) -> bool:
    """As NEEDED, for a row at hand."""
    return run.status != "done" or run.parent is not None


def sealed_by(tx: Tx) -> str:
    return str(tx.value("SELECT sealed_by FROM ledger") or "")


def has_ticket(tx: Tx, key: SealKey) -> bool:
    ticket = tx.value("SELECT ticket FROM ledger")
    return ticket is not None and compare_digest(as_bytes(ticket), key.ticket(sealed_by(tx)))


def issue_ticket(tx: Tx, key: SealKey, sealed_by: str) -> None:
    tx.run("UPDATE ledger SET sealed_by = ?, ticket = ?", sealed_by, key.ticket(sealed_by))
    tx.change_rules()


def take_over(tx: Tx, key: SealKey, previous: SealKey | None, worker: str) -> None:
    """Seal the runs that `previous` accepts or, without it, all of them as they stand. Needs an exclusive lock."""
    select = f"""SELECT n, id, head_seq, head_hash, seal, worker IS NOT NULL FROM runs
                 WHERE n > ? AND {NEEDED} ORDER BY n LIMIT {_AT_ONCE}"""
    count = after = 0
    while page := tx.run(select, after):
        sealed = [
            (n, key.open_seal(id) if running else key.seal(id, as_bytes(head)))
            for n, id, seq, head, seal, running in page
            if previous is None or previous.accepts(id, seq, as_bytes(head), None if seal is None else as_bytes(seal))
        ]
        tx.bulk("UPDATE runs SET seal = given.seal FROM given WHERE runs.n = given.n", _SEAL, sealed)
        count, after = count + len(sealed), page[-1][0]
    tx.run("UPDATE ledger SET sealed_by = ?, ticket = NULL", key.id)
    tx.change_rules()
    events.add(tx, SYSTEM, "seal", worker=worker, runs=count, checked=previous is not None)
