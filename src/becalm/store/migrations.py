"""Creating a store, and bringing one from an older format to the current one."""

import secrets
from collections.abc import Callable, Mapping
from pathlib import Path

from becalm.model.errors import StoreError
from becalm.store.connection import Tx
from becalm.store.holds import holds

FORMAT = 2
LEAVING, RETIRED, ARRIVING = FORMAT + 1000, FORMAT + 2000, FORMAT + 3000
"""What the two stores of a move have in place of a format, so that no release uses them."""
_CLOSED = {
    LEAVING: "is being moved. If that was cut off, run it again, or stay here: becalm move --call-off",
    RETIRED: "is retired, because its fleet has moved. Point --url or BECALM_URL to the new store.",
    ARRIVING: "is being filled by `becalm move`. If that was cut off, run it again on the old store.",
}


def _from_format_1(tx: Tx) -> None:
    tx.script(schema(tx.types, "2"))
    holds.fill_copied_columns(tx)


UPGRADES: dict[int, Callable[[Tx], None]] = {1: _from_format_1}
"""For each older format, what turns it into the next. All of them run in one transaction."""


class Closed(StoreError):
    """The store has a part in a move."""


def migrate(tx: Tx, where: str, *, upgrade: bool) -> int:
    """Create the store or, if allowed, upgrade it. Returns the format that it had, 0 for none."""
    try:
        found = tx.begin_migration()
        if found == 0:
            tx.script(schema(tx.types, "*"))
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
    if found in _CLOSED:
        raise Closed(f"The store at {where} {_CLOSED[found]}")
    if found > FORMAT:
        raise StoreError(
            f"The store at {where} has format {found}, from a newer release; this one reads format {FORMAT}. "
            "It was left as it is. Upgrade: pip install --upgrade becalm"
        )
    if found < FORMAT:
        raise StoreError(f"The store at {where} has the older format {found}. Upgrade it: becalm init")


def schema(types: Mapping[str, str], format: str) -> str:
    """The SQL that makes this format from the one before it, or with "*" a whole new store."""
    files = Path(__file__).with_name("schema").glob(f"{format}/*.sql")
    in_order = sorted(files, key=lambda file: (int(file.parent.name), file.name))
    sql = "\n".join(file.read_text(encoding="utf-8") for file in in_order)
    for name, type in types.items():
        sql = sql.replace(f"{{{name}}}", type)
    return sql
