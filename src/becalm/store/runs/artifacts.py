"""Drafts and files kept with a run."""

from becalm.store import run_keys
from becalm.store.connection import Row, Tx
from becalm.store.keyring import OVERHEAD


def save(tx: Tx, run: int, name: str, data: bytes) -> None:
    key = run_keys.for_writing_numbered(tx, [run]).get(run)
    stored, encrypted = run_keys.under(key, data), int(key is not None)
    tx.upsert("artifacts", "run, name", run=run, name=name, data=stored, encrypted=encrypted, saved_at=tx.now)


def get(tx: Tx, run: int, name: str) -> bytes | None:
    if not (rows := tx.run("SELECT data, encrypted FROM artifacts WHERE run = ? AND name = ?", run, name)):
        return None
    data: bytes = rows[0][0]
    return run_keys.decrypted(tx, [(run, data)], "The artifact")[0] if rows[0][1] else data


def of_run(tx: Tx, run: int) -> list[Row]:
    size = f"length(data) - encrypted * {OVERHEAD}"
    return tx.rows(f"SELECT name, {size} AS size, saved_at FROM artifacts WHERE run = ? ORDER BY name", run)
