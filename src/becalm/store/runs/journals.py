"""Journal rows."""

from collections.abc import Mapping, Sequence

from becalm.store import run_keys
from becalm.store.connection import Query, Tx, columns
from becalm.store.keyring import RunKey, is_encrypted
from becalm.store.runs.compression import MIN_BYTES, compressed, expanded

Links = list[tuple[int, bytes, bytes]]
_ROW = columns("run int, seq int, body bytes, hash bytes")
_HASH_BYTES = 32
_FROM = columns("run int, seq int")


def append(tx: Tx, rows: Sequence[tuple[int, int, bytes, bytes]], keys: Mapping[int, RunKey]) -> None:
    """Add (run, seq, body, hash)."""
    tx.ask(adding(rows, keys))


def adding(rows: Sequence[tuple[int, int, bytes, bytes]], keys: Mapping[int, RunKey]) -> Query:
    """Return the statement for `append`. The hash could confirm a guess of the body, so both are encrypted together."""
    rows = [row if len(row[2]) < MIN_BYTES else (row[0], row[1], compressed(row[2]), row[3]) for row in rows]
    if keys:
        rows = [
            (run, seq, keys[run].encrypt(body + hash), b"") if run in keys else (run, seq, body, hash)
            for run, seq, body, hash in rows
        ]
    return Query("INSERT INTO journal (run, seq, body, hash) SELECT * FROM given", (), _ROW, rows)


def links(tx: Tx, starts: Sequence[tuple[int, int]]) -> dict[int, Links]:
    """For each (run, seq), that run's entries from seq on."""
    found: dict[int, Links] = {run: [] for run, _ in starts}
    select = """SELECT j.run, j.seq, j.body, j.hash FROM given CROSS JOIN journal j
                WHERE j.run = given.run AND j.seq >= given.seq"""
    marked = set()
    with tx.by_index():
        rows = tx.bulk(select, _FROM, starts)
    for run, seq, body, hash in rows:
        if type(body) is not bytes or type(hash) is not bytes or type(seq) is not int:
            seq, body, hash = seq if type(seq) is int else -1, as_bytes(body), as_bytes(hash)
        if body < b"\1":  # The marks of encryption and compression begin with a zero.
            marked.add(run)
        found[run].append((seq, body, hash))
    for entries in found.values():
        entries.sort()
    keys = run_keys.for_reading(tx, [run for run in marked if not all(hash for _, _, hash in found[run])])
    for run in marked:
        found[run] = [(seq, *_opened(keys.get(run), body, hash)) for seq, body, hash in found[run]]
    return found


def decrypted(tx: Tx, rows: Sequence[tuple[int, object, object]]) -> list[tuple[bytes, bytes]]:
    """Return the body and the hash of each (run, body, hash) as they were written. Raises NoKey."""
    keys = run_keys.for_reading(tx, {run for run, body, _ in rows if is_encrypted(body) and type(run) is int})
    return [_opened(keys.get(run), as_bytes(body), as_bytes(hash)) for run, body, hash in rows]


def _opened(key: RunKey | None, body: bytes, hash: bytes) -> tuple[bytes, bytes]:
    """What cannot be decrypted is left as it is, and then fails the check of the chain."""
    both = key.decrypt(body) if key is not None and is_encrypted(body) else None
    return (expanded(body), hash) if both is None else (expanded(both[:-_HASH_BYTES]), both[-_HASH_BYTES:])


def first_entries(tx: Tx, runs: Sequence[int]) -> dict[int, bytes]:
    found = tx.run("SELECT run, body, hash FROM journal WHERE run IN (?...) AND seq = 0", list(runs))
    return {run: body for (run, _, _), (body, _) in zip(found, decrypted(tx, found), strict=True)}


def as_bytes(value: object) -> bytes:
    """SQLite lets an edit leave any type in any column. Such a row must fail validation, not crash it."""
    return value if isinstance(value, bytes) else str(value).encode(errors="replace")
