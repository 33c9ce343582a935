"""Moving a fleet from one store to another, so that at no moment can both be used.

Each store's format says how far the move has come, and every release refuses a format that is not its own. The source
is frozen, the target is filled and compared, the source is retired, and only then does the target open.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from becalm.model.errors import Conflict, Refused, StoreError
from becalm.store import migrations, tables
from becalm.store.connection import Mode, Tx
from becalm.store.database import Store
from becalm.store.migrations import ARRIVING, FORMAT, LEAVING, RETIRED
from becalm.store.tables import Sum, Table

PATIENCE_S = 600.0
"""One store's transaction waits while the other works."""
_OWN = ("format", "identity", "move", "moved_to")
"""The columns of `fleet` that are about the database, and stay with it."""


class Standing(NamedTuple):
    fleet: str
    format: int
    move: str
    moved_to: str


def move(source: Store, target: Store, check: Callable[[Tx], None], arrive: Callable[[Tx], None]) -> dict[str, int]:
    """Return the number of rows in each table, or nothing if the move had finished before.

    `check` may refuse the source as it is frozen, and `arrive` is given the target just before it opens.
    """
    with _open(source, "read") as tx:
        mine = _standing(tx, source)
        if mine.format == FORMAT:
            check(tx)
    if mine.format == RETIRED:
        if _is_finished(mine, source, target):
            return {}
        return _copy_and_switch(source, target, mine.move, arrive)
    id = _prepare(target, mine)
    with _open(source, "exclusive") as tx:
        if _standing(tx, source).format == RETIRED:
            raise _overtaken()
        check(tx)
        tx.run("UPDATE fleet SET format = ?, move = ?, moved_to = ?", LEAVING, id, target.dialect.shown)
        tx.wake_workers()
    try:
        return _copy_and_switch(source, target, id, arrive)
    except BaseException:
        with suppress(StoreError, Conflict):
            call_off(source, id)
        raise


def call_off(source: Store, id: str | None = None) -> bool:
    """Open a frozen source again, and return whether it was frozen. Its copy has never been open."""
    with _open(source, "exclusive") as tx:
        mine = _standing(tx, source)
        if mine.format == RETIRED:
            raise Conflict(f"It is too late for that: the fleet is at {mine.moved_to}. Run the move again to be sure.")
        if is_frozen := mine.format == LEAVING and id in (None, mine.move):
            tx.run("UPDATE fleet SET format = ?, moved_to = ''", FORMAT)
        return is_frozen


def _is_finished(mine: Standing, source: Store, target: Store) -> bool:
    """For a source that is retired. Only the target of that very move may be finished."""
    with suppress(StoreError), _open(target, "read") as tx:
        if tx.format in (FORMAT, ARRIVING) and tx.value("SELECT move FROM fleet") == mine.move:
            return tx.format == FORMAT
    raise Conflict(f"The fleet at {source.dialect.shown} has moved to {mine.moved_to}. Only that store can be used.")


def _prepare(target: Store, mine: Standing) -> str:
    """Create the target if need be, and close it to all but this move. Returns the move's id."""
    with suppress(migrations.Closed):
        target.upgrade()
    with _open(target, "exclusive") as tx:
        fleet = tx.value("SELECT id FROM fleet")
        used = tx.run("SELECT 1 FROM events UNION ALL SELECT 1 FROM workers LIMIT 1")
        is_its_own = tx.format in (ARRIVING, RETIRED) and fleet == mine.fleet
        if not is_its_own and (tx.format != FORMAT or used):
            raise Conflict(f"{target.dialect.shown} is in use, or holds another fleet. Move to a new file or database.")
        tx.run("UPDATE fleet SET id = ?, format = ?, move = ?", mine.fleet, ARRIVING, id := secrets.token_hex(8))
    return id


def _copy_and_switch(source: Store, target: Store, id: str, arrive: Callable[[Tx], None]) -> dict[str, int]:
    attempt = secrets.token_hex(8)

    @contextmanager
    def filling(first: bool = False) -> Iterator[Tx]:
        """Of two attempts at once, only the later goes on."""
        with _open(target, "exclusive") as tx:
            move, filler = tx.run("SELECT move, moved_to FROM fleet")[0]
            if tx.format != ARRIVING or move != id or not (first or filler == attempt):
                raise _overtaken()
            yield tx

    others = [table for table in tables.all_tables() if table.name != "fleet"]
    with filling(first=True) as tx:
        tx.run("UPDATE fleet SET moved_to = ?", attempt)
        for table in others:
            tx.run(f"DELETE FROM {table.name}")
    sums: dict[Table, Sum] = {}
    with _open(source, "read") as old:
        (fleet,) = old.rows("SELECT * FROM fleet")
        for table in others:
            sums[table] = Sum(int(old.value(f"SELECT count(*) FROM {table.name}")))
            for rows in tables.pages(old, table):
                sums[table] = sums[table].with_rows(table, rows)._replace(rows=sums[table].rows)
                with filling() as tx:
                    tables.insert(tx, table, rows)
    with filling() as tx:
        for table in others:
            if tables.sum_of(tx, table) != sums[table]:
                raise Refused(
                    f"The copy of the table {table.name} differs from the original, so the fleet has not moved."
                )
            if table.serial is not None:
                tx.number_on(table.name, table.serial)
        settings = {name: value for name, value in fleet.items() if name not in _OWN}
        tx.update("fleet", "move", id, **settings, format=FORMAT, identity="", moved_to="")
        arrive(tx)
        with _open(source, "exclusive") as old:
            if not old.run(
                "UPDATE fleet SET format = ? WHERE move = ? AND format <> ? RETURNING 1", RETIRED, id, FORMAT
            ):
                raise _overtaken()
    return {table.name: total.rows for table, total in sums.items()}


def _standing(tx: Tx, store: Store) -> Standing:
    if tx.format not in (LEAVING, RETIRED):
        migrations.check_format(tx.format, store.dialect.shown)
    return Standing(*tx.run("SELECT id, format, move, moved_to FROM fleet")[0])


def _overtaken() -> Conflict:
    return Conflict("Another `becalm move` has taken this one over, or called it off. See how it stands: becalm doctor")


@contextmanager
def _open(store: Store, mode: Mode) -> Iterator[Tx]:
    """A transaction, whatever the store's format."""
    with closing(store.dialect.connect(create=False, patience_s=PATIENCE_S)) as tx:
        tx.keyring = store.keyring
        tx.begin(mode)
        yield tx
        tx.commit()
