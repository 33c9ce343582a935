"""Effects that commit with your own PostgreSQL or SQLite database, through SQLAlchemy."""

from typing import Any

from becalm.integrations._extras import needs
from becalm.integrations._transactions.databases import AwaitedDatabase, BlockingDatabase
from becalm.model.errors import BadInput

with needs("sqlalchemy"):
    from sqlalchemy import Engine
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_sessionmaker
    from sqlalchemy.orm import Session, sessionmaker

    from becalm.integrations.sqlalchemy.sessions import Sessions

__all__ = ["AsyncDatabase", "Database"]


class Database(BlockingDatabase[Session]):
    """Your database, for plain `def` effects. `name` is their upstream, and `bind` an engine or a `sessionmaker`."""

    def __init__(self, name: str, bind: Engine | sessionmaker[Any]) -> None:
        super().__init__(name, _sessions(bind, Engine, sessionmaker))


class AsyncDatabase(AwaitedDatabase[AsyncSession]):
    """As `Database`, for async effects."""

    def __init__(self, name: str, bind: AsyncEngine | async_sessionmaker[Any]) -> None:
        super().__init__(name, _sessions(bind, AsyncEngine, async_sessionmaker))


def _sessions(bind: Any, engines: Any, makers: Any) -> Sessions:
    maker = makers(bind) if isinstance(bind, engines) else bind
    options = maker.kw if isinstance(maker, makers) else {}
    # With `binds`, some writes would go through connections of their own.
    if not isinstance(engine := options.get("bind"), engines) or options.get("binds"):
        raise BadInput(
            f"Give an {engines.__name__}, or a {makers.__name__} that is bound to just one. "
            "Database is for blocking engines, and AsyncDatabase for async ones."
        )
    routing = options.get("sync_session_class") or getattr(maker.class_, "sync_session_class", maker.class_)
    if routing.get_bind is not Session.get_bind:
        raise BadInput("That session chooses its own connections, in get_bind. Give the engine to write to instead.")
    if engine.dialect.name not in ("postgresql", "sqlite"):
        raise BadInput(
            f"A transactional effect needs PostgreSQL or SQLite, and this is {engine.dialect.name}. "
            "Use @becalm.effect, and store becalm.idempotency_key() under a unique constraint."
        )
    return Sessions(engine, maker)
