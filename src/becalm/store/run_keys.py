"""Each run's key, which the fleet's key wraps. Every value of a run passes through here on its way in or out."""

import json
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from becalm.model.actor import SYSTEM
from becalm.model.errors import NoKey, Refused
from becalm.store.connection import Tx, columns
from becalm.store.keyring import VARIABLE, RunKey, is_encrypted

K = TypeVar("K")

UNREADABLE = "(encrypted)"
_ROW = columns("run text, wrapped bytes")


def fleet_keys(tx: Tx) -> tuple[str, ...]:
    """The ids of the keys that it takes to read the store. The last one wraps new keys."""
    return tuple(tx.column("SELECT id FROM fleet_keys ORDER BY n"))


def switch_on(tx: Tx) -> None:
    """Have all that is written from now on encrypted, if this process has a key. Needs an exclusive transaction."""
    if tx.keyring.is_configured and not fleet_keys(tx):
        tx.keyring.check()
        id = tx.keyring.newest
        tx.insert("fleet_keys", n=1, id=id, plain_left=int(bool(tx.run("SELECT 1 FROM events LIMIT 1"))))
        tx.insert(
            "events", at=tx.now, kind="encryption", actor=SYSTEM.name, via=SYSTEM.via, data=json.dumps({"key": id})
        )
        tx.change_rules()


def can_read(tx: Tx) -> bool:
    return all(map(tx.keyring.has, fleet_keys(tx)))


def require(tx: Tx) -> None:
    for id in fleet_keys(tx):
        tx.keyring.require(id)


def for_writing(tx: Tx, runs: Collection[str]) -> dict[str, RunKey]:
    """Return the keys of these runs, made if need be, or none if the store is not encrypted. Raises NoKey."""
    if not runs or (fleet_key := fleet_key_for_writing(tx)) is None:
        return {}
    found = named(tx, runs)
    new = {run: secrets.token_bytes(32) for run in runs if run not in found}
    rows = [(run, tx.keyring.wrap(fleet_key, secret)) for run, secret in new.items()]
    tx.bulk("INSERT INTO run_keys (run, wrapped, fleet_key) SELECT run, wrapped, ? FROM given", _ROW, rows, fleet_key)
    # What is written under a key that is damaged could never be read, and the run is refused in any case.
    return {run: key or RunKey(secrets.token_bytes(32)) for run, key in found.items()} | {
        run: RunKey(secret) for run, secret in new.items()
    }


def for_writing_numbered(tx: Tx, runs: Collection[int]) -> dict[int, RunKey]:
    if not runs or not (tx.keyring.is_configured or fleet_keys(tx)):
        return {}
    numbers: dict[str, int] = dict(tx.run("SELECT id, n FROM runs WHERE n IN (?...)", list(runs)))
    return {numbers[id]: key for id, key in for_writing(tx, numbers).items()}


def encrypted(tx: Tx, run: int, data: bytes) -> bytes:
    return under(for_writing_numbered(tx, [run]).get(run), data)


def under(key: RunKey | None, data: bytes) -> bytes:
    return data if key is None else key.encrypt(data)


def for_reading(tx: Tx, runs: Collection[int]) -> Mapping[int, RunKey | None]:
    """Return the keys of those that have one, with None for one that is damaged. Raises NoKey."""
    sql = "SELECT r.n, k.fleet_key, k.wrapped FROM runs r JOIN run_keys k ON k.run = r.id WHERE r.n IN (?...)"
    return _find(tx, sql, runs) if runs else {}


def named(tx: Tx, runs: Collection[str]) -> Mapping[str, RunKey | None]:
    return _find(tx, "SELECT run, fleet_key, wrapped FROM run_keys WHERE run IN (?...)", runs) if runs else {}


def readable(tx: Tx, values: Sequence[tuple[int, bytes]]) -> list[bytes | None]:
    """Return each run's value as it was written, or None if it is damaged. Raises NoKey."""
    keys = for_reading(tx, {run for run, stored in values if is_encrypted(stored)})
    return [opened(keys[run], stored) if run in keys else stored for run, stored in values]


def opened(key: RunKey | None, stored: bytes) -> bytes | None:
    if not is_encrypted(stored):
        return stored
    return None if key is None else key.decrypt(stored)


def decrypted(tx: Tx, values: Sequence[tuple[int, bytes]], what: str) -> list[bytes]:
    """As `readable`, for values whose damage nothing else would show."""
    found = readable(tx, values)
    if None in found:
        raise Refused(f"{what} was changed or damaged in the store, and cannot be decrypted. Restore it from a backup.")
    return [each or b"" for each in found]


def shown(tx: Tx, texts: Sequence[tuple[str | None, str | None]]) -> list[str | None]:
    """Return each run's text for a listing. Without the key it says so, since pausing a fleet must not need one."""
    keys: Mapping[str, RunKey | None] = {}
    with suppress(NoKey):
        keys = named(tx, {run for run, text in texts if run is not None and is_encrypted(text)})
    return [
        text if text is None or not is_encrypted(text) else _or_unreadable(keys.get(run or ""), text)
        for run, text in texts
    ]


def hidden(tx: Tx, texts: Sequence[tuple[str, str | None]]) -> list[str | None]:
    """Return each run's text as it is stored."""
    keys = for_writing(tx, {run for run, text in texts if text})
    return [
        keys[run].encrypt_text(text) if text and run in keys and not is_encrypted(text) else text for run, text in texts
    ]


def delete(tx: Tx, runs: Iterable[str]) -> None:
    tx.run("DELETE FROM run_keys WHERE run IN (?...)", list(runs))


def _or_unreadable(key: RunKey | None, text: str) -> str:
    return (key and key.decrypt_text(text)) or UNREADABLE


def fleet_key_for_writing(tx: Tx) -> str | None:
    """Return the id of the key that wraps new keys, if what this process writes is to be encrypted. Raises NoKey."""
    ring = tx.keyring
    if not (ids := fleet_keys(tx)):
        if not ring.is_configured or not ring.is_needed:
            return None
        if tx.run("SELECT 1 FROM workers LIMIT 1"):  # One that had a key would have switched it on.
            raise NoKey(
                f"{VARIABLE} is set here, but the store is not encrypted and its workers have no key. "
                "Nothing was changed. Give it to the workers first, or unset it."
            )
        switch_on(tx)
        return ring.newest
    if not ring.is_needed and not all(map(ring.has, ids)):
        tx.run("UPDATE fleet_keys SET plain_left = 1 WHERE plain_left <> 1")
        return None
    for id in ids:
        ring.require(id)
    return ids[-1]


def _find(tx: Tx, sql: str, runs: Collection[K]) -> dict[K, RunKey | None]:
    found = {run: tx.keyring.unwrap(fleet_key, wrapped) for run, fleet_key, wrapped in tx.run(sql, list(runs))}
    return {run: RunKey(secret) if secret else None for run, secret in found.items()}
