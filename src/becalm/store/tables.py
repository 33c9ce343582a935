"""Every table of a store, read and written as plain rows, so that a new one is copied with no code of its own."""

from collections.abc import Iterator
from contextlib import closing
from functools import cache
from hashlib import sha256
from itertools import accumulate, takewhile
from typing import NamedTuple

import apsw

from becalm.store import migrations
from becalm.store.connection import Columns, Rows, Tx

ROWS_AT_ONCE, BYTES_AT_ONCE = 2000, 16 * 2**20
_DECLARED = {"serial": "SERIAL PRIMARY KEY", "bytes": "BYTES", "money": "MONEY"}
_SHAPES = {"TEXT": "text", "DOUBLE PRECISION": "float", "BYTES": "bytes", "MONEY": "money"}


class Table(NamedTuple):
    name: str
    shape: Columns
    key: tuple[str, ...]
    """The columns that tell its rows apart. A table of one row has none."""
    serial: str | None

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.shape]


@cache
def all_tables() -> list[Table]:
    """As the schema declares them, which an empty database is asked to read."""
    with closing(apsw.Connection(":memory:")) as db:

        def column(sql: str, *params: str) -> list[str]:
            return [str(row[0]) for row in db.execute(sql, params)]

        db.execute(migrations.schema(_DECLARED, "*")).fetchall()
        tables = []
        for name in column("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name"):
            types = {
                str(each): str(type) for each, type in db.execute("SELECT name, type FROM pragma_table_info(?)", [name])
            }
            key = column("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", name)
            unique = (
                'SELECT c.name FROM pragma_index_list(?) i, pragma_index_info(i.name) c WHERE i."unique" ORDER BY seqno'
            )
            shape = tuple((each, _SHAPES.get(type, "int")) for each, type in types.items())
            serial = next((each for each, type in types.items() if type == "SERIAL"), None)
            tables.append(Table(name, shape, tuple(key or column(unique, name)), serial))
        return tables


def pages(tx: Tx, table: Table) -> Iterator[Rows]:
    """Yield all its rows, as many at a time as fit in memory with ease."""
    select = f"SELECT {', '.join(table.names)} FROM {table.name}"
    if not table.key:
        yield tx.run(select)
        return
    key, places = ", ".join(table.key), [table.names.index(name) for name in table.key]
    size = " + ".join(f"coalesce(length({name}), 0)" for name, type in table.shape if type == "bytes")
    after: list[object] = []
    while True:
        further = f"WHERE ({key}) > ({', '.join('?' * len(after))}) " * bool(after) + f"ORDER BY {key} LIMIT ?"
        count = ROWS_AT_ONCE
        if size:
            sizes = tx.column(f"SELECT {size} FROM {table.name} {further}", *after, count)
            count = max(1, len(list(takewhile(BYTES_AT_ONCE.__ge__, accumulate(sizes)))))
        if not (rows := tx.run(f"{select} {further}", *after, count)):
            return
        yield rows
        after = [rows[-1][place] for place in places]


def insert(tx: Tx, table: Table, rows: Rows) -> None:
    money = [place for place, (_, type) in enumerate(table.shape) if type == "money"]
    given = (
        [[int(each) if place in money else each for place, each in enumerate(row)] for row in rows] if money else rows
    )
    tx.bulk(f"INSERT INTO {table.name} ({', '.join(table.names)}) SELECT * FROM given", table.shape, given)


class Sum(NamedTuple):
    """Equal for equal rows, in whatever order and database."""

    rows: int = 0
    digest: int = 0

    def with_rows(self, table: Table, rows: Rows) -> "Sum":
        kinds = [{"int": int, "money": int, "float": float, "bytes": bytes}.get(type, str) for _, type in table.shape]
        digest = self.digest
        for row in rows:
            hashed = sha256()
            for kind, value in zip(kinds, row, strict=True):
                data = value if isinstance(value, bytes) else ascii(value if value is None else kind(value)).encode()
                hashed.update(len(data).to_bytes(8) + data)
            digest += int.from_bytes(hashed.digest())
        return Sum(self.rows + len(rows), digest)


def sum_of(tx: Tx, table: Table) -> Sum:
    total = Sum()
    for rows in pages(tx, table):
        total = total.with_rows(table, rows)
    return total
