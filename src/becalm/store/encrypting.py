"""Encrypting what a store already holds, and moving its runs' keys to a new key of the fleet.

Each works in small transactions while the workers go on, and takes up where it stood if it is run again.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from becalm.model.actor import Actor
from becalm.model.errors import Refused
from becalm.store import amending, events, run_keys
from becalm.store.connection import Tx, columns
from becalm.store.database import Store
from becalm.store.keyring import MARK, TEXT_MARK, is_encrypted
from becalm.store.runs import claims, journals
from becalm.store.schedules import schedules
from becalm.workspaces import outside

AT_ONCE = 500
_REWRAPPED = columns("run text, wrapped bytes")


class Column(NamedTuple):
    """One that holds a run's values as bytes."""

    table: str
    key: str
    """With `run`, it tells the rows apart."""
    name: str
    at_once: int = AT_ONCE
    flag: str | None = None
    """The column that says which values are encrypted, where a plain one could begin with the mark."""

    def is_plain(self) -> tuple[str, list[bytes]]:
        """The condition, and its parameters."""
        if self.flag:
            return f"{self.table}.{self.flag} = 0", []
        return f"substr({self.table}.{self.name}, 1, {len(MARK)}) <> ?", [MARK]


COLUMNS = (
    Column("journal", "seq", "body"),
    Column("inbox", "n", "body"),
    Column("output", "place", "body"),
    Column("reviews", "n", "request"),
    Column("reviews", "n", "response"),
    Column("artifacts", "name", "data", 4, flag="encrypted"),
    Column("contents", "digest", "data", 4),
)


def encrypt_all(store: Store, actor: Actor) -> int:
    """Returns the number of values that were plain."""
    with store.write() as tx:
        tx.run("UPDATE fleet_keys SET plain_left = 2 WHERE plain_left = 1")
    count = 0
    for column in COLUMNS:
        for places in _plain(store, column):
            with store.write() as tx:
                count += _encrypt(tx, column, places)
    count += _encrypt_outside(store) + _encrypt_reasons(store, actor)
    with store.write() as tx:
        count += schedules.encrypt_inputs(tx)
    return count


def has_plain_left(tx: Tx) -> bool:
    return bool(tx.value("SELECT max(plain_left) FROM fleet_keys"))


def note_all_encrypted(tx: Tx) -> None:
    """Unless a worker that lacks the key has stored more since `encrypt_all` began."""
    tx.run("UPDATE fleet_keys SET plain_left = 0 WHERE plain_left = 2")


def begin_rotation(tx: Tx, actor: Actor, reason: str | None) -> None:
    """Have the newest key of this process wrap all new keys."""
    run_keys.require(tx)
    if (new := tx.keyring.newest) != run_keys.fleet_keys(tx)[-1]:
        n, plain_left = tx.run("SELECT max(n), max(plain_left) FROM fleet_keys")[0]
        tx.run("DELETE FROM fleet_keys WHERE id = ?", new)
        tx.insert("fleet_keys", n=n + 1, id=new, plain_left=plain_left)
        events.add(tx, actor, "encryption", reason=reason, key=new)
        tx.change_rules()


def rewrap_some(tx: Tx, after: str) -> list[str]:
    """Return the runs whose keys it moved to the newest key. With none left, the older keys are no longer needed."""
    new = run_keys.fleet_keys(tx)[-1]
    old = "SELECT run, fleet_key, wrapped FROM run_keys WHERE fleet_key <> ? AND run > ? ORDER BY run LIMIT ?"
    rows = []
    for run, fleet_key, wrapped in tx.run(old, new, after, AT_ONCE) or tx.run(old, new, "", AT_ONCE):
        if (secret := tx.keyring.unwrap(fleet_key, wrapped)) is None:
            raise Refused(
                f"The key of run {run} is damaged. Restore its row in run_keys from a backup, or erase the run."
            )
        rows.append((run, tx.keyring.wrap(new, secret)))
    update = "UPDATE run_keys SET wrapped = given.wrapped, fleet_key = ? FROM given WHERE run_keys.run = given.run"
    tx.bulk(update, _REWRAPPED, rows, new)
    if not rows and tx.run("DELETE FROM fleet_keys WHERE id <> ? RETURNING id", new):
        tx.change_rules()
    return [run for run, _ in rows]


def _plain(store: Store, column: Column) -> Iterator[list[tuple[int, Any]]]:
    """Yield the places of plain values. They are looked for without the store's lock, since that can take long."""
    (table, key, name, at_once, _), (plain, params) = column, column.is_plain()
    select = f"SELECT run, {key} FROM {table} WHERE length({name}) > 0 AND {plain}"
    after: tuple[Any, ...] = ()
    while True:
        further = f"AND (run, {key}) > (?, ?)" if after else ""
        with store.read() as tx:
            places = tx.run(f"{select} {further} ORDER BY run, {key} LIMIT ?", *params, *after, at_once)
        if not places:
            return
        yield [(run, place) for run, place in places]
        after = places[-1]


def _encrypt(tx: Tx, column: Column, places: Sequence[tuple[int, Any]]) -> int:
    (table, key, name, _, flag), (plain, params) = column, column.is_plain()
    keys, kind = (
        run_keys.for_writing_numbered(tx, {run for run, _ in places}),
        "text" if key in ("name", "digest") else "int",
    )
    mine = f"{table}.run = given.run AND {table}.{key} = given.place"
    hash = "journal.hash" if table == "journal" else "NULL"
    select = f"SELECT given.run, given.place, {table}.{name}, {hash} FROM given CROSS JOIN {table} WHERE {mine}"
    rows = [
        (run, place, keys[run].encrypt(journals.as_bytes(value) + journals.as_bytes(hash or b"")))
        for run, place, value, hash in tx.bulk(
            f"{select} AND {plain}", columns(f"run int, place {kind}"), places, *params
        )
        if run in keys
    ]
    shape = columns(f"run int, place {kind}, value bytes")
    if table == "journal":
        tx.bulk(f"UPDATE journal SET body = given.value, hash = ? FROM given WHERE {mine}", shape, rows, b"")
    else:
        also = f", {flag} = 1" if flag else ""
        tx.bulk(f"UPDATE {table} SET {name} = given.value{also} FROM given WHERE {mine}", shape, rows)
    return len(rows)


def _encrypt_outside(store: Store) -> int:
    with store.read() as tx:
        objects = tx.run("SELECT run, digest, url FROM contents WHERE plain_outside = 1")
    count = 0
    for run, digest, url in objects:
        with store.write() as tx:
            key = run_keys.for_writing_numbered(tx, [run]).get(run)
            is_claimed = tx.run("SELECT 1 FROM runs WHERE n = ? AND worker IS NOT NULL", run)
        if (data := outside.get(url)) is None:  # A worker notes an object first, and may be about to put it.
            if is_claimed:
                with store.write() as tx:
                    tx.run("UPDATE fleet_keys SET plain_left = 1")
            continue
        if key is not None and not is_encrypted(data):
            outside.put(url, key.encrypt(data))
            count += 1
        with store.write() as tx:
            tx.run("UPDATE contents SET plain_outside = 0 WHERE run = ? AND digest = ?", run, digest)
    return count


def _encrypt_reasons(store: Store, actor: Actor) -> int:
    """Why runs stand as they do, and what their events say."""
    plain = f"IS NOT NULL AND substr({{}}, 1, {len(TEXT_MARK)}) <> ?"
    with store.read() as tx:
        runs = tx.column(
            f"SELECT id FROM runs WHERE status IN (?...) AND because {plain.format('because')}",
            list(claims.TELLING),
            TEXT_MARK,
        )
        told = f"kind = 'resolve' OR (NOT kind IN (?...) AND reason {plain.format('reason')})"
        runs += tx.column(
            f"SELECT run FROM events WHERE run IS NOT NULL AND ({told})", list(events.PLAIN_KINDS), TEXT_MARK
        )
    ids, count = sorted(set(runs)), 0
    for at in range(0, len(ids), AT_ONCE):
        with store.write() as tx:
            some = ids[at : at + AT_ONCE]
            rows = tx.run(
                "SELECT id, because FROM runs WHERE id IN (?...) AND status IN (?...)", some, list(claims.TELLING)
            )
            rows = [(id, because) for id, because in rows if because and not is_encrypted(because)]
            for (id, _), because in zip(rows, run_keys.hidden(tx, [(id, text) for id, text in rows]), strict=True):
                tx.update("runs", "id", id, because=because)
            count += len(rows) + amending.encrypt(tx, actor, some)
    return count
