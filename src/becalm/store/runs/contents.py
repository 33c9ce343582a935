"""The stored objects that make up the files of a run's workspace."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from becalm.store import run_keys
from becalm.store.connection import Tx
from becalm.store.keyring import RunKey
from becalm.store.runs.runs import RunRow
from becalm.workspaces import outside

_INSERT = "INSERT INTO contents (run, digest, cycle, at, url, data) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (run, digest)"
_AT_ONCE = 500


def add(tx: Tx, run: RunRow, objects: Mapping[str, bytes]) -> None:
    key = run_keys.for_writing(tx, [run.id] if objects else []).get(run.id)
    for digest, data in objects.items():
        sql = f"{_INSERT} DO UPDATE SET cycle = excluded.cycle, data = excluded.data"
        tx.run(sql, run.n, digest, run.base_seq, tx.now, None, run_keys.under(key, data))


def add_outside(tx: Tx, run: RunRow, digest: str, url: str) -> tuple[str, RunKey | None]:
    """Note an object that is about to be put outside the store. Returns where it belongs, and under which key."""
    sql = f"{_INSERT} DO UPDATE SET cycle = excluded.cycle, url = coalesce(contents.url, excluded.url) RETURNING url"
    url, key = (
        tx.value(sql, run.n, digest, run.base_seq, tx.now, url, None),
        run_keys.for_writing(tx, [run.id]).get(run.id),
    )
    tx.run("UPDATE contents SET plain_outside = ? WHERE run = ? AND digest = ?", int(key is None), run.n, digest)
    return url, key


class Found(NamedTuple):
    """An object as it is stored, or where it is."""

    data: bytes | None
    url: str | None
    key: RunKey | None


def find(tx: Tx, run: int, digest: str) -> Found:
    rows = tx.run("SELECT data, url FROM contents WHERE run = ? AND digest = ?", run, digest)
    data, url = rows[0] if rows else (None, None)
    return Found(data, url, run_keys.for_reading(tx, [run]).get(run))


def fetched(found: Found) -> bytes | None:
    """Return the object, or what is left of a damaged one. This may be slow, so no transaction should be open."""
    data = outside.get(found.url) if found.data is None and found.url else found.data
    return data and (run_keys.opened(found.key, data) or data)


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
