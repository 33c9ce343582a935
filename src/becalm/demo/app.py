"""The application's own database. It has no unique keys, so anything done twice shows as two rows."""

import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

import apsw

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE files (path BLOB, lines INTEGER, sha256 TEXT);
    CREATE TABLE reads (path BLOB);
    CREATE TABLE charges (customer TEXT, cents INTEGER, key TEXT, pid INTEGER);
    CREATE TABLE quotes (cents INTEGER);
    CREATE TABLE mails (recipient TEXT);
    CREATE TABLE outages (upstream TEXT);
"""
MIGRATION = """
    BEGIN;
    ALTER TABLE files RENAME TO documents;
    ALTER TABLE documents RENAME COLUMN lines TO line_count;
    ALTER TABLE documents ADD COLUMN release INTEGER NOT NULL DEFAULT 1;
    COMMIT;
"""


class Database:
    def __init__(self, path: Path) -> None:
        self._db, self._lock = apsw.Connection(str(path)), threading.Lock()
        self._db.set_busy_timeout(30_000)

    def run(self, sql: str, *params: Any) -> list[tuple[Any, ...]]:
        with self._lock:
            return self._db.execute(sql, params).fetchall()

    def count(self, rows: str, *params: Any) -> int:
        return int(self.run(f"SELECT count(*) FROM {rows}", *params)[0][0])


@cache
def database() -> Database:
    """As a worker finds it."""
    return Database(Path(os.environ["DEMO_DATABASE"]))
