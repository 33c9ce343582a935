"""The ledger's rows, and the reads that check the rest of the store against it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from becalm.store.connection import Tx, columns
from becalm.store.ledger import seals
from becalm.store.runs.journals import as_bytes, decrypted

_ENTRY = columns("place int, event int, body bytes")
_TILE = columns("level int, number int, hashes bytes")
_LOGGED = columns("n int, run text, seq int")
_EVENT = "SELECT n, at, kind, actor, via, run, reason, data FROM events"
_LINKS_AT_ONCE = 500
_LAST = 2**63 - 1


class EventRow(NamedTuple):
    """An event exactly as it is stored, which is what its entry's digest covers."""

    n: int
    at: float
    kind: str
    actor: str
    via: str
    run: str | None
    reason: str | None
    data: str


class EntryRow(NamedTuple):
    place: int
    event: int
    body: bytes


class JournalHead(NamedTuple):
    n: int
    id: str
    status: str
    seq: int
    hash: bytes
    seal: bytes | None
    needs_seal: bool


def create(tx: Tx, pepper: bytes) -> None:
    tx.insert("ledger", pepper=pepper, sealed_by="")


def lock(tx: Tx) -> None:
    """Keep other signers off until the commit."""
    tx.run("UPDATE ledger SET sealed_by = sealed_by")


def pepper(tx: Tx) -> bytes | None:
    """None if there is no ledger."""
    found = tx.value("SELECT pepper FROM ledger")
    return None if found is None else as_bytes(found)


def keys(tx: Tx) -> list[dict[str, object]]:
    found = tx.run("SELECT public, handover FROM ledger_keys ORDER BY n")
    return [{"key": key, "handover": handover} for key, handover in found]


def add_key(tx: Tx, public: str, handover: str | None) -> None:
    n = tx.value("SELECT coalesce(max(n), 0) + 1 FROM ledger_keys")
    tx.insert("ledger_keys", n=n, public=public, handover=handover)


def head(tx: Tx, at_most: int = _LAST) -> bytes | None:
    note = tx.value("SELECT note FROM ledger_heads WHERE size <= ? ORDER BY size DESC LIMIT 1", at_most)
    return None if note is None else as_bytes(note)


def end(tx: Tx) -> tuple[int, int]:
    """How many entries there are, and the number of the last one's event."""
    for place, event in tx.run("SELECT place, event FROM ledger_entries ORDER BY place DESC LIMIT 1"):
        return (place + 1, event) if type(place) is type(event) is int else (0, 0)
    return 0, 0


def append(tx: Tx, entries: Sequence[EntryRow], tiles: Sequence[tuple[int, int, bytes]], note: bytes) -> None:
    tx.bulk("INSERT INTO ledger_entries (place, event, body) SELECT * FROM given", _ENTRY, entries)
    upsert = """INSERT INTO ledger_tiles (level, number, hashes) SELECT * FROM given WHERE true
                ON CONFLICT (level, number) DO UPDATE SET hashes = excluded.hashes"""
    tx.bulk(upsert, _TILE, tiles)
    tx.insert("ledger_heads", size=entries[-1].place + 1, note=note)


def tile(tx: Tx, level: int, number: int) -> bytes:
    return as_bytes(tx.value("SELECT hashes FROM ledger_tiles WHERE level = ? AND number = ?", level, number) or b"")


def entries(tx: Tx, start: int, stop: int) -> list[EntryRow]:
    return _entries(tx, "place >= ? AND place < ? ORDER BY place", start, stop)


def entries_for(tx: Tx, events: Sequence[int]) -> list[EntryRow]:
    return _entries(tx, "event IN (?...) ORDER BY place", list(events))


def entries_before(tx: Tx, event: int | None, limit: int) -> list[EntryRow]:
    return _entries(tx, "event < ? ORDER BY event DESC LIMIT ?", _LAST if event is None else event, limit)


def gaps(tx: Tx, after: int, before: int | None, limit: int) -> list[int]:
    """The numbers of events between these two that were signed and are gone, newest first.

    Where the entry has gone too, the number is only as near as its neighbours tell.
    """
    before = _LAST if before is None else before
    below = _entries(tx, "event <= ? ORDER BY event DESC LIMIT 1", after)
    top = _entries(tx, "event >= ? ORDER BY event LIMIT 1", before) or entries_before(tx, before, 1)
    if not top or any(type(number) is not int for row in (*below, *top) for number in row[:2]):
        return []
    (first, after), (last, upto) = below[0][:2] if below else (-1, 0), top[0][:2]
    # Counting is far quicker than matching, and nearly always enough.
    if tx.value("SELECT count(*) FROM events WHERE n > ? AND n <= ?", after, upto) == last - first:
        return []
    sql = """SELECT event FROM ledger_entries e WHERE place > ? AND place <= ?
                 AND NOT EXISTS (SELECT 1 FROM events WHERE n = e.event)
             UNION SELECT event - 1 FROM ledger_entries e WHERE place > ? AND place <= ? AND place > 0
                 AND NOT EXISTS (SELECT 1 FROM ledger_entries p WHERE p.place = e.place - 1)
                 AND NOT EXISTS (SELECT 1 FROM events WHERE n = e.event - 1)"""
    return sorted((n for n in tx.column(sql, first, last, first, last) if n < before), reverse=True)[:limit]


def _entries(tx: Tx, where: str, *params: object) -> list[EntryRow]:
    found = tx.run(f"SELECT place, event, body FROM ledger_entries WHERE {where}", *params)
    return [EntryRow(place, event, as_bytes(body)) for place, event, body in found]


def events_after(tx: Tx, n: int, limit: int) -> list[EventRow]:
    return _events(tx, "n > ? ORDER BY n LIMIT ?", n, limit)


def events_before(tx: Tx, n: int | None, limit: int, run: str | None) -> list[EventRow]:
    of_run, params = ("", ()) if run is None else ("run = ? AND ", (run,))
    return _events(tx, f"{of_run}n < ? ORDER BY n DESC LIMIT ?", *params, _LAST if n is None else n, limit)


def events_numbered(tx: Tx, numbers: Sequence[int]) -> list[EventRow]:
    return _events(tx, "n IN (?...)", list(numbers))


def events_of_runs(tx: Tx, runs: Sequence[str]) -> list[EventRow]:
    return _events(tx, "run IN (?...) ORDER BY n", list(runs))


def count_events_after(tx: Tx, n: int) -> int:
    return int(tx.value("SELECT count(*) FROM events WHERE n > ?", n))


def latest_events(tx: Tx, runs: Sequence[str], kinds: Sequence[str]) -> dict[str | None, EventRow]:
    latest = "SELECT max(n) FROM events WHERE run IN (?...) AND kind IN (?...) GROUP BY run"
    return {event.run: event for event in events_numbered(tx, tx.column(latest, list(runs), list(kinds)))}


def _events(tx: Tx, where: str, *params: object) -> list[EventRow]:
    return list(map(EventRow._make, tx.run(f"{_EVENT} WHERE {where}", *params)))


def journal_hashes(tx: Tx, logged: Sequence[tuple[int, str, int]]) -> dict[int, bytes]:
    """For each (event, run id, seq), the hash that the run's journal has there, if it has one."""
    select = """SELECT given.n, r.n, CASE WHEN length(j.hash) = 0 THEN j.body END, j.hash
                FROM given CROSS JOIN runs r CROSS JOIN journal j
                WHERE r.id = given.run AND j.run = r.n AND j.seq = given.seq"""
    found = tx.bulk(select, _LOGGED, logged)
    plain = decrypted(tx, [(run, body, hash) for _, run, body, hash in found])
    return {row[0]: hash for row, (_, hash) in zip(found, plain, strict=True)}


def journal_heads(tx: Tx, after: int | None, limit: int) -> list[JournalHead]:
    select = f"SELECT n, id, status, head_seq, head_hash, seal, {seals.NEEDED} FROM runs WHERE n > ? ORDER BY n LIMIT ?"
    return [
        JournalHead(n, str(id), status, seq, as_bytes(hash), None if seal is None else as_bytes(seal), needed)
        for n, id, status, seq, hash, seal, needed in tx.run(select, -_LAST if after is None else after, limit)
    ]


def links(tx: Tx, first: int, last: int) -> Iterator[tuple[int, int, bytes, bytes]]:
    """(run, seq, body, hash) for the runs numbered `first` to `last`, in order, a few at a time."""
    select = """SELECT run, seq, body, hash FROM journal WHERE (run, seq) > (?, ?) AND run <= ?
                ORDER BY run, seq LIMIT ?"""
    after = (first, -_LAST)
    while page := tx.run(select, *after, last, _LINKS_AT_ONCE):
        plain = decrypted(tx, [(run, body, hash) for run, _, body, hash in page])
        for (run, seq, _, _), (body, hash) in zip(page, plain, strict=True):
            yield run, seq, body, hash
        after = page[-1][:2]
