"""Creating a store, and bringing one from an older format to the current one."""

import secrets
from collections.abc import Callable
from importlib import resources

from becalm.model.errors import StoreError
from becalm.store.connection import Tx

FORMAT = 1
UPGRADES: dict[int, Callable[[Tx], None]] = {}
"""For each older format, what turns it into the next. All of them run in one transaction."""


def migrate(tx: Tx, where: str, *, upgrade: bool) -> int:
    """Create the store or, if allowed, upgrade it. Returns the format that it had, 0 for none."""
    try:
        found = tx.begin_migration()
        if found == 0:
            tx.script(_schema(tx))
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


def _schema(tx: Tx) -> str:
    files = sorted(resources.files("becalm.store").joinpath("schema").iterdir(), key=lambda file: file.name)
    sql = "\n".join(file.read_text(encoding="utf-8") for file in files if file.name.endswith(".sql"))
    for name, type in tx.types.items():
        sql = sql.replace(f"{{{name}}}", type)
    return sql
