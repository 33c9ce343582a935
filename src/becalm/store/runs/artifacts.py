"""Drafts and files kept with a run."""

from becalm.store.connection import Row, Tx


def save(tx: Tx, run: int, name: str, data: bytes) -> None:
    tx.upsert("artifacts", "run, name", run=run, name=name, data=data, saved_at=tx.now)


def get(tx: Tx, run: int, name: str) -> bytes | None:
    data: bytes | None = tx.value("SELECT data FROM artifacts WHERE run = ? AND name = ?", run, name)
    return data


def of_run(tx: Tx, run: int) -> list[Row]:
    return tx.rows("SELECT name, length(data) AS size, saved_at FROM artifacts WHERE run = ? ORDER BY name", run)
