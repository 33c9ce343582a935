"""A transaction on an engine, and a session inside it whose own commits and rollbacks are only savepoints."""

import re
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from sqlalchemy import Connection, event, exc, text

from becalm.integrations._transactions.links import Driver, Link, done, ended_too_soon, entered, is_passing_state
from becalm.model.errors import BadInput

_ENDINGS = ("commit", "rollback")
_ROLLBACK = re.compile(r"\s*(ROLLBACK|ABORT)\b(?!(\s+(WORK|TRANSACTION))?\s+TO\b)", re.IGNORECASE)


class Sessions(Driver):
    def __init__(self, engine: Any, maker: Any) -> None:
        self._engine, self._maker = engine, maker

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Link]:
        async with entered(self._engine.connect()) as connection:
            link = _Link(connection, self._maker)
            await link.blocking(_begin)
            yield link
            await link.blocking(Connection.commit)

    def may_pass(self, error: BaseException) -> bool:
        if not isinstance(error, exc.DBAPIError):
            return isinstance(error, exc.TimeoutError)  # The pool had no connection free.
        busy = getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
        never_connected = isinstance(error, exc.OperationalError) and error.statement is None
        passing = is_passing_state(getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None))
        return busy or passing or never_connected or error.connection_invalidated


def _begin(connection: Connection) -> None:
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "postgresql":
        if connection.dialect.detect_autocommit_setting(connection.connection.dbapi_connection):  # type: ignore[arg-type]
            connection.execution_options(isolation_level="READ COMMITTED")
        connection.begin()
        return
    if getattr(driver, "autocommit", None) is True:
        raise BadInput("sqlite3 ignores commit() with autocommit=True. Take that out of the engine's connect_args.")
    connection.begin()
    # Python's driver begins only at the first write, and until then releasing a savepoint would commit.
    if not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


class _Link(Link):
    def __init__(self, connection: Any, maker: Any) -> None:
        self._connection, self._maker = connection, maker
        self.is_postgres = connection.dialect.name == "postgresql"
        self._tried_to_end = False

    async def blocking(self, fn: Callable[[Connection], Any]) -> Any:
        connection = self._connection
        return fn(connection) if isinstance(connection, Connection) else await connection.run_sync(fn)

    async def run(self, sql: str, **params: object) -> list[tuple[Any, ...]]:
        result = await done(self._connection.execute(text(sql), params))
        return [tuple(row) for row in result] if result.returns_rows else []

    async def lend(self, body: Callable[[Any], Any]) -> Any:
        await self.blocking(self._guard)
        try:
            async with entered(self._maker(bind=self._connection, join_transaction_mode="create_savepoint")) as session:
                value = await done(body(session))
                await done(session.commit())
        except Exception as error:
            if self._tried_to_end:
                raise ended_too_soon() from error
            raise
        finally:
            await self.blocking(self._drop_guard)
        if self._tried_to_end:
            raise ended_too_soon()
        return value

    def _guard(self, connection: Connection) -> None:
        """The session's connection is within the function's reach too."""
        for name in _ENDINGS:
            event.listen(connection, name, self._refuse)
        event.listen(connection, "before_cursor_execute", self._refuse_rollback)
        self._authorize_with(connection, self._authorize)

    def _drop_guard(self, connection: Connection) -> None:
        for name in _ENDINGS:
            event.remove(connection, name, self._refuse)
        event.remove(connection, "before_cursor_execute", self._refuse_rollback)
        if not connection.invalidated and not connection.closed:
            self._authorize_with(connection, None)

    def _refuse(self, connection: Connection) -> NoReturn:
        self._tried_to_end = True
        connection.invalidate()  # SQLAlchemy now takes the transaction for over, and would pool it still open.
        raise ended_too_soon()

    def _refuse_rollback(self, connection: Connection, cursor: object, statement: str, *_: object) -> None:
        """PostgreSQL cannot be made to refuse one, and what followed would be outside the transaction."""
        if _ROLLBACK.match(statement):
            self._tried_to_end = True
            raise ended_too_soon()

    def _authorize_with(self, connection: Connection, authorizer: Callable[..., int] | None) -> None:
        if not self.is_postgres:
            driver: Any = connection.connection.dbapi_connection
            if connection.dialect.is_async:
                driver.run_async(lambda inner: inner.set_authorizer(authorizer))
            else:
                driver.set_authorizer(authorizer)

    def _authorize(self, action: int, *_: object) -> int:
        """SQLite asks this of every statement, however it is sent."""
        if action != sqlite3.SQLITE_TRANSACTION:
            return sqlite3.SQLITE_OK
        self._tried_to_end = True
        return sqlite3.SQLITE_DENY
