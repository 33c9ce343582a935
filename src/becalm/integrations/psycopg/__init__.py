"""Effects that commit with your own PostgreSQL database, through psycopg."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from becalm.integrations._extras import needs
from becalm.integrations._transactions.databases import AwaitedDatabase, BlockingDatabase
from becalm.integrations._transactions.links import Driver, Link, done, ended_too_soon, entered, is_passing_state
from becalm.model.errors import BadInput, NotHappened

with needs("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.rows import tuple_row

__all__ = ["AsyncDatabase", "Database"]


class Database(BlockingDatabase[psycopg.Connection[Any]]):
    """Your database, for plain `def` effects. `name` is their upstream.

    `connect` is a URL, or a function that gives a connection for a `with`, such as a pool's `connection`.
    """

    def __init__(self, name: str, connect: str | Callable[[], Any]) -> None:
        super().__init__(name, _Psycopg(connect, psycopg.Connection, psycopg.Cursor))


class AsyncDatabase(AwaitedDatabase[psycopg.AsyncConnection[Any]]):
    """As `Database`, for async effects."""

    def __init__(self, name: str, connect: str | Callable[[], Any]) -> None:
        super().__init__(name, _Psycopg(connect, psycopg.AsyncConnection, psycopg.AsyncCursor))


class _Psycopg(Driver):
    def __init__(self, connect: str | Callable[[], Any], kind: Any, cursor: Any) -> None:
        if isinstance(connect, str):
            try:
                conninfo_to_dict(connect)
            except psycopg.Error:  # Its message may hold a password.
                raise BadInput("That is not a PostgreSQL URL. Write postgresql://user@host/database.") from None
            connect = partial(kind.connect, connect)
        elif not callable(connect):
            raise BadInput("Each effect needs a connection of its own. Give a URL, or a function: pool.connection.")
        self._connect, self._kind, self._cursor = connect, kind, cursor

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Link]:
        async with entered(await done(self._connect())) as connection:
            if not isinstance(connection, self._kind):
                raise BadInput(f"It needs a psycopg {self._kind.__name__}, and got a {type(connection).__name__}.")
            # After a stray ROLLBACK, psycopg begins another transaction with these settings, and it can write nothing.
            autocommit, read_only = connection.autocommit, connection.read_only
            await done(connection.set_autocommit(False))
            await done(connection.set_read_only(True))
            try:
                async with entered(connection.transaction()):
                    link = _Link(connection, self._cursor)
                    await link.run("SET TRANSACTION READ WRITE")
                    yield link
            finally:
                if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                    await done(connection.set_autocommit(autocommit))
                    await done(connection.set_read_only(read_only))

    def may_pass(self, error: BaseException) -> bool:
        if not isinstance(error, psycopg.Error):
            return False
        return is_passing_state(error.sqlstate) if error.sqlstate else isinstance(error, psycopg.OperationalError)


class _Link(Link):
    is_postgres = True

    def __init__(self, connection: Any, cursor: Any) -> None:
        self._connection, self._cursor = connection, cursor

    async def run(self, sql: str, **params: object) -> list[tuple[Any, ...]]:
        # The connection's own cursors may have other rows or placeholders.
        async with entered(self._cursor(self._connection, row_factory=tuple_row)) as cursor:
            await done(cursor.execute(re.sub(r":(\w+)", r"%(\1)s", sql), params or None, prepare=False))
            return await done(cursor.fetchall()) if cursor.description else []

    async def lend(self, body: Callable[[Any], Any]) -> Any:
        """psycopg itself refuses `commit()` and `rollback()` inside `transaction()`."""
        try:
            return await done(body(self._connection))
        except psycopg.Rollback as error:  # The enclosing `transaction()` would swallow it.
            raise NotHappened("The effect raised psycopg.Rollback.") from error
        except psycopg.errors.ReadOnlySqlTransaction as error:
            raise ended_too_soon() from error
        except psycopg.ProgrammingError as error:
            if "forbidden within a Transaction" in str(error):
                raise ended_too_soon() from error
            raise
