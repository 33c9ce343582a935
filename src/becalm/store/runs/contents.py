"""The stored objects that make up the files of a run's workspace."""

from collections.abc import Collection, Mapping, Sequence

from becalm.store.connection import Tx
from becalm.store.runs.runs import RunRow
from becalm.workspaces import outside

_INSERT = "INSERT INTO contents (run, digest, cycle, at, url, data) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (run, digest)"
_AT_ONCE = 500


def add(tx: Tx, run: RunRow, objects: Mapping[str, bytes]) -> None:
    for digest, data in objects.items():
        sql = f"{_INSERT} DO UPDATE SET cycle = excluded.cycle, data = excluded.data"
        tx.run(sql, run.n, digest, run.base_seq, tx.now, None, data)


def add_outside(tx: Tx, run: RunRow, digest: str, url: str) -> str:
    """Note an object that is about to be put outside the store, and return where it belongs."""
    sql = f"{_INSERT} DO UPDATE SET cycle = excluded.cycle, url = coalesce(contents.url, excluded.url) RETURNING url"
    return str(tx.value(sql, run.n, digest, run.base_seq, tx.now, url, None))


def find(tx: Tx, run: int, digest: str) -> bytes | str | None:
    """Return an object, or its URL for `fetched`."""
    rows = tx.run("SELECT data, url FROM contents WHERE run = ? AND digest = ?", run, digest)
    return next((url if data is None else data for data, url in rows), None)


def fetched(found: bytes | str | None) -> bytes | None:
    """Finish `find`. This may be slow, so no transaction should be open."""
    return outside.get(found) if isinstance(found, str) else found


def carry_over(tx: Tx, run: int, digests: Collection[str], cycle: int) -> None:
    """Say that the cycle which `continue_as_new` begins needs these."""
    ordered = sorted(digests)
    for at in range(0, len(ordered), _AT_ONCE):
        tx.run(
            "UPDATE contents SET cycle = ? WHERE run = ? AND digest IN (?...)", cycle, run, ordered[at : at + _AT_ONCE]
        )


def delete(tx: Tx, runs: Sequence[int]) -> None:
    _delete(tx, "run IN (?...)", list(runs))


def runs_with_earlier_cycles(tx: Tx, among: Collection[int]) -> set[int]:
    sql = "SELECT DISTINCT c.run FROM contents c JOIN runs r ON r.n = c.run WHERE c.cycle < r.base_seq"
    return set(tx.column(sql)).intersection(among) if among else set()


def delete_earlier_cycles(tx: Tx, run: int, before_time: float) -> None:
    _delete(tx, "run = ? AND at < ? AND cycle < (SELECT base_seq FROM runs WHERE n = ?)", run, before_time, run)


def unused(tx: Tx) -> list[str]:
    """Some of the objects outside the store that are left to delete."""
    return tx.column("SELECT url FROM unused_contents LIMIT ?", _AT_ONCE)


def forget_unused(tx: Tx, urls: Sequence[str]) -> None:
    tx.run("DELETE FROM unused_contents WHERE url IN (?...)", list(urls))


def _delete(tx: Tx, where: str, *params: object) -> None:
    tx.run(f"INSERT INTO unused_contents SELECT url FROM contents WHERE url IS NOT NULL AND {where}", *params)
    tx.run(f"DELETE FROM contents WHERE {where}", *params)
