"""Drafts and files kept with a run."""

from becalm.store.connection import Row, Tx


def save(tx: Tx, run: int, name: str, data: bytes) -> None:
    tx.run(
        """INSERT INTO artifacts (run, name, data, saved_at) VALUES (?, ?, ?, ?)
           ON CONFLICT (run, name) DO UPDATE SET data = excluded.data, saved_at = excluded.saved_at""",
        run,
        name,
        data,
        tx.now,
    )


def get(tx: Tx, run: int, name: str) -> bytes | None:
    data: bytes | None = tx.value("SELECT data FROM artifacts WHERE run = ? AND name = ?", run, name)
    return data


def of_run(tx: Tx, run: int) -> list[Row]:
    return tx.rows("SELECT name, length(data) AS size, saved_at FROM artifacts WHERE run = ? ORDER BY name", run)
