"""Journal rows."""

from collections.abc import Sequence

from becalm.store.connection import Tx, columns

Links = list[tuple[int, bytes, bytes]]
_ROW = columns("run int, seq int, body bytes, hash bytes")
_FROM = columns("run int, seq int")


def append(tx: Tx, rows: Sequence[tuple[int, int, bytes, bytes]]) -> None:
    tx.bulk("INSERT INTO journal (run, seq, body, hash) SELECT * FROM given", _ROW, rows)


def links(tx: Tx, starts: Sequence[tuple[int, int]]) -> dict[int, Links]:
    """For each (run, seq), that run's entries from seq on."""
    found: dict[int, Links] = {run: [] for run, _ in starts}
    select = """SELECT j.run, j.seq, j.body, j.hash FROM given CROSS JOIN journal j
                WHERE j.run = given.run AND j.seq >= given.seq"""
    for run, seq, body, hash in tx.bulk(select, _FROM, starts):
        if type(body) is not bytes or type(hash) is not bytes or type(seq) is not int:
            seq, body, hash = seq if type(seq) is int else -1, as_bytes(body), as_bytes(hash)
        found[run].append((seq, body, hash))
    for entries in found.values():
        entries.sort()
    return found


def first_entries(tx: Tx, runs: Sequence[int]) -> dict[int, bytes]:
    found = tx.run("SELECT run, body FROM journal WHERE run IN (?...) AND seq = 0", list(runs))
    return {run: as_bytes(body) for run, body in found}


def as_bytes(value: object) -> bytes:
    """SQLite lets an edit leave any type in any column. Such a row must fail validation, not crash it."""
    return value if isinstance(value, bytes) else str(value).encode(errors="replace")
