"""Creating a store, and bringing one from an older format to the current one."""

import secrets
from collections.abc import Callable
from pathlib import Path

from becalm.model.errors import StoreError
from becalm.store.connection import Tx

FORMAT = 2
UPGRADES: dict[int, Callable[[Tx], None]] = {1: lambda tx: tx.script(_schema(tx, "2"))}
"""For each older format, what turns it into the next. All of them run in one transaction."""


def migrate(tx: Tx, where: str, *, upgrade: bool) -> int:
    """Create the store or, if allowed, upgrade it. Returns the format that it had, 0 for none."""
    try:
        found = tx.begin_migration()
        if found == 0:
            tx.script(_schema(tx, "*"))
            tx.run("INSERT INTO fleet (id, format) VALUES (?, ?)", secrets.token_hex(8), FORMAT)
        elif found < FORMAT and upgrade:
            for format in range(found, FORMAT):
                UPGRADES[format](tx)
            tx.run("UPDATE fleet SET format = ?", FORMAT)
        else:
            check_format(found, where)
        tx.commit()
    finally:
        tx.rollback()
    return found


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise StoreError(
            f"The store at {where} has format {found}, from a newer release; this one reads format {FORMAT}. "
            "It was left as it is. Upgrade: pip install --upgrade becalm"
        )
    if found < FORMAT:
        raise StoreError(f"The store at {where} has the older format {found}. Upgrade it: becalm init")


def _schema(tx: Tx, format: str) -> str:
    """The SQL that makes this format from the one before it, or with "*" a whole new store."""
    files = Path(__file__).with_name("schema").glob(f"{format}/*.sql")
    in_order = sorted(files, key=lambda file: (int(file.parent.name), file.name))
    sql = "\n".join(file.read_text(encoding="utf-8") for file in in_order)
    for name, type in tx.types.items():
        sql = sql.replace(f"{{{name}}}", type)
    return sql
