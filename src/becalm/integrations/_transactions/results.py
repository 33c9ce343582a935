"""The table in the user's database that says which effects have committed, and with what result."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from becalm.integrations._transactions.links import Link, ended_too_soon
from becalm.journal.codec import Tree

TABLE = "becalm_effects"
CREATE = f"""CREATE TABLE IF NOT EXISTS {TABLE} (
    key TEXT PRIMARY KEY,
    fleet TEXT NOT NULL,
    run TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    result TEXT,
    at DOUBLE PRECISION NOT NULL
)"""
_WHERE_IT_IS = f"""SELECT quote_ident(nspname) || '.{TABLE}' FROM pg_class c
                   JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass('{TABLE}')"""
# A frozen worker must not keep its locks for ever, and a result that a crash could take back must not be recorded.
_SETTINGS = """SELECT set_config(name, wanted, true)
               FROM (VALUES ('idle_in_transaction_session_timeout', '0', '60s'), ('synchronous_commit', 'off', 'on'))
               AS settings (name, unsafe, wanted) WHERE current_setting(name) = unsafe"""
_GUARD_FAILS = "becalm has yet to add the result"
_GUARD = f"DECLARE becalm_guard CURSOR WITH HOLD FOR SELECT CAST('{_GUARD_FAILS}' || random() AS int)"
_NO_CURSOR = "34000"
_BROKEN_OFF = ("25P02", "3B001")
"""The transaction is aborted, or a savepoint is gone."""


class Mark(NamedTuple):
    """An attempt of an effect."""

    key: str
    fleet: str
    run: str
    attempt: int
    """It rises with each intent, so a worker that has lost the run has a lower one than its successor."""
    at: float


class Found(NamedTuple):
    result: Tree


async def find_table(link: Link) -> str:
    """Return its name, with its schema in case an effect changes the search path. It is made if it is missing."""
    if not link.is_postgres:
        await link.run(CREATE)
        return TABLE
    if not (found := await link.run(_WHERE_IT_IS)):  # Even IF NOT EXISTS needs the right to create tables.
        await link.run(f"SELECT pg_advisory_xact_lock(hashtext('{TABLE}'))")
        await link.run(CREATE)
        found = await link.run(_WHERE_IT_IS)
    return str(found[0][0])


async def configure(link: Link) -> None:
    if link.is_postgres:
        await link.run(_SETTINGS)


async def look_up(link: Link, table: str, key: str) -> Found | None:
    rows = await link.run(f"SELECT result FROM {table} WHERE key = :key AND result IS NOT NULL", key=key)
    return Found(json.loads(rows[0][0])) if rows else None


async def write(link: Link, table: str, mark: Mark, found: Found | None) -> bool:
    """Write the result or, with none, bar this attempt and the earlier ones from ever writing one.

    False if there is a result already, or the attempt is barred. It waits for another transaction that has the key.
    """
    sql = f"""INSERT INTO {table} AS kept (key, fleet, run, attempt, result, at)
              VALUES (:key, :fleet, :run, :attempt, :result, :at)
              ON CONFLICT (key) DO UPDATE SET attempt = excluded.attempt, result = excluded.result, at = excluded.at
              WHERE kept.result IS NULL AND kept.attempt < excluded.attempt RETURNING key"""
    return bool(await link.run(sql, **mark._asdict(), result=found and json.dumps(found.result)))


@asynccontextmanager
async def no_commit(link: Link) -> AsyncIterator[None]:
    """Make PostgreSQL fail any COMMIT inside the block, however it is sent, and notice a ROLLBACK.

    A commit must first read such a cursor to its end, and this one cannot be read.
    """
    if not link.is_postgres:
        yield
        return
    await link.run(_GUARD)
    try:
        yield
        await link.run("CLOSE becalm_guard")
    except Exception as error:
        cause = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's.
        state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
        if state in _BROKEN_OFF or _GUARD_FAILS in str(error) or (state == _NO_CURSOR and "becalm_guard" in str(error)):
            raise ended_too_soon() from error
        raise


async def older(link: Link, table: str, fleet: str, before: float, after_key: str, limit: int) -> dict[str, str]:
    """The run of each old row, by key."""
    sql = f"SELECT key, run FROM {table} WHERE fleet = :fleet AND at < :before AND key > :after ORDER BY key LIMIT :n"
    return dict(await link.run(sql, fleet=fleet, before=before, after=after_key, n=limit))


async def delete(link: Link, table: str, keys: Sequence[str], before: float) -> int:
    named = {f"k{place}": key for place, key in enumerate(keys)}
    sql = f"DELETE FROM {table} WHERE at < :before AND key IN ({', '.join(f':{name}' for name in named)}) RETURNING key"
    return len(await link.run(sql, before=before, **named)) if keys else 0
