"""Drafts and files kept with a run."""

from becalm.store import run_keys
from becalm.store.connection import Row, Tx
from becalm.store.keyring import MARK, OVERHEAD


def save(tx: Tx, run: int, name: str, data: bytes) -> None:
    tx.upsert("artifacts", "run, name", run=run, name=name, data=run_keys.encrypted(tx, run, data), saved_at=tx.now)


def get(tx: Tx, run: int, name: str) -> bytes | None:
    data: bytes | None = tx.value("SELECT data FROM artifacts WHERE run = ? AND name = ?", run, name)
    return data and run_keys.decrypted(tx, [(run, data)], "The artifact")[0]


def of_run(tx: Tx, run: int) -> list[Row]:
    size = f"length(data) - CASE WHEN substr(data, 1, {len(MARK)}) = ? THEN {OVERHEAD} ELSE 0 END"
    return tx.rows(f"SELECT name, {size} AS size, saved_at FROM artifacts WHERE run = ? ORDER BY name", MARK, run)
