"""An application's database, reached in each way that transactional effects can, and agents that write to it."""

import asyncio
import os
import sqlite3
from contextlib import closing
from decimal import Decimal

import psycopg

import becalm
from becalm.integrations._transactions.links import done, finish
from support.world import block_at, die_once, lines

WAYS = ("psycopg", "psycopg async", "sqlalchemy", "sqlalchemy async", "sqlite", "sqlite async")


class Declined(Exception):
    pass


def query(url, sql):
    """Outside becalm and its connections."""
    connect = sqlite3.connect(url.removeprefix("sqlite:///")) if "sqlite" in url else psycopg.connect(url)
    with closing(connect) as connection:
        cursor = connection.execute(sql)
        rows = [row[0] for row in cursor.fetchall()] if cursor.description else None
        connection.commit()
        return rows


def database(way, url, **options):
    if "psycopg" in way:
        from becalm.integrations import psycopg as library

        return (library.AsyncDatabase if "async" in way else library.Database)("orders", url)
    from sqlalchemy import NullPool, create_engine
    from sqlalchemy.ext.asyncio import create_async_engine

    from becalm.integrations import sqlalchemy as library

    url, options = url.replace("postgresql:", "postgresql+psycopg:"), {"poolclass": NullPool} | options
    if "async" in way:
        return library.AsyncDatabase(
            "orders", create_async_engine(url.replace("sqlite:", "sqlite+aiosqlite:"), **options)
        )
    return library.Database("orders", create_engine(url, **options))


async def execute(db, sql):
    if not isinstance(db, psycopg.BaseConnection):
        from sqlalchemy import text

        sql = text(sql)
    return await done(db.execute(sql))


async def insert(db, item):
    await execute(db, f"INSERT INTO orders VALUES ('{item}')")


def agent_for(orders, body, **options):
    """An agent that makes `body(db)` a transactional effect, and returns its result or its error."""
    if orders._is_async:

        async def place(db, item: str):
            return await body(db)
    else:

        def place(db, item: str):
            return finish(body(db))

    effect = orders.effect(**options)(place)

    @becalm.agent(name="buyer")
    async def buyer():
        try:
            return await effect("lamp")
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    return buyer


def killed_at(points, way, url):
    """Its worker dies once at each of these points of the effect."""
    from becalm.integrations._transactions import results
    from becalm.integrations._transactions.attempts import Table

    def reach(point):
        if point in points:
            die_once(point)

    def dying(fn):
        async def around(*args):
            reach(f"before-{fn.__name__}")
            value = await fn(*args)
            reach(f"after-{fn.__name__}")
            return value

        return around

    results.find_table, results.write, Table._commit = map(dying, (results.find_table, results.write, Table._commit))

    async def body(db):
        await dying(insert)(db, "lamp")
        if not isinstance(db, psycopg.BaseConnection):
            await done(db.commit())
            reach("after-own-commit")
        return Decimal(os.getpid())

    return agent_for(database(way, url), body)


def stalling(url, later):
    """The first attempt waits inside its transaction. `later` is what the next one does."""

    async def body(db):
        first = not lines("at-first")
        await insert(db, "first" if first else "second")
        if first:
            await asyncio.to_thread(block_at, "first")
            return "first"
        if later == "fails":
            raise Declined("No.")
        return "second"

    return agent_for(database("psycopg async", url), body)
