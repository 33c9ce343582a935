"""A change to an ignored argument, which a replay would lose."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property

import httpx
import pytest
from pydantic import BaseModel
from sqlalchemy import create_engine, insert, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from support.errands import go_on, send

import becalm


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


@dataclass
class Notes:
    lines: list = field(default_factory=list)


class Form(BaseModel, extra="allow"):
    title: str = ""


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


def orders(engine):
    with engine.connect() as connection:
        return connection.scalar(text("SELECT count(*) FROM orders"))


INSERT = "INSERT INTO orders VALUES (1)"
WRITES = {
    "pending": (Session, lambda db: db.add(Order(id=1))),
    "flushed": (Session, lambda db: (db.add(Order(id=1)), db.flush())),
    "statement": (Session, lambda db: db.execute(insert(Order).values(id=1))),
    "text": (Session, lambda db: db.execute(text(INSERT))),
    "connection": (lambda engine: engine.connect(), lambda db: db.execute(text(INSERT))),
    "sqlite3": (lambda engine: sqlite3.connect(engine.url.database), lambda db: db.execute(INSERT)),
}


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize(("connect", "write"), WRITES.values(), ids=WRITES)
def test_an_order_is_confirmed_only_if_its_effect_committed_it(harness, world, engine, connect, write, commits):
    @becalm.effect(ignore="db")
    async def place(db):
        write(db)
        if commits:
            db.commit()

    @becalm.agent
    async def buyer():
        with closing(connect(engine)) as db:
            await place(db)
            await becalm.receive("go")
            db.commit()
        await send("confirmed")

    run = harness.run(buyer)
    run = go_on(harness, run) if run.status == "waiting" else run
    assert (orders(engine), world.lines("sends")) == ((1, ["confirmed"]) if commits else (0, []))
    assert commits or "left uncommitted writes in its argument db" in run.because


def test_an_effect_may_not_commit_rows_that_a_replay_would_add_again(harness, engine):
    @becalm.effect(ignore="db")
    async def commit(db):
        db.commit()

    @becalm.agent
    async def buyer():
        with Session(engine) as db:
            db.add(Order())
            await commit(db)

    assert "a replay would add them again" in harness.run(buyer).error


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (list, lambda notes: notes.append("x")),
        (lambda: {"client": object(), "seen": [[]]}, lambda notes: notes["seen"][0].append("x")),
        (Notes, lambda notes: notes.lines.append("x")),
        (Form, lambda notes: setattr(notes, "title", "x")),
        (Form, lambda notes: setattr(notes, "extra", "x")),
        (lambda: list(range(20_000)), list.pop),
    ],
)
def test_a_step_that_changes_ignored_data_fails_at_once(harness, world, make, change):
    @becalm.step(ignore="notes")
    async def think(notes):
        change(notes)

    @becalm.agent
    async def thinker():
        await think(make())
        await send("done")

    error = harness.run(thinker).error
    assert world.lines("sends") == []
    assert "changed its argument notes" in error and "ignore" not in error


def test_a_model_may_cache_a_property(harness):
    class Settings(BaseModel):
        host: str

        @cached_property
        def url(self):
            return f"https://{self.host}"

    @becalm.step(ignore="settings")
    async def locate(settings):
        return settings.url

    @becalm.agent
    async def locator():
        return await locate(Settings(host="shop.test"))

    assert harness.run(locator).result == "https://shop.test"


def test_clients_self_and_data_that_another_branch_changes_are_left_alone(harness):
    class Shop:
        def __init__(self):
            self.client, self.requests = httpx.AsyncClient(transport=httpx.MockTransport(answer)), 0

        @becalm.step(ignore=["clients", "log"])
        async def fetch(self, clients, log):
            self.requests += 1
            started.set()
            await logged.wait()
            return (await clients[0].get("http://shop.test")).status_code

    def answer(request):
        return httpx.Response(200, headers={"set-cookie": "a=b"})

    started, logged = asyncio.Event(), asyncio.Event()

    @becalm.agent
    async def shopper():
        shop, log = Shop(), []
        fetching = asyncio.create_task(shop.fetch([shop.client], log))
        await started.wait()
        log.append("started")
        logged.set()
        return await fetching

    assert harness.run(shopper).result == 200
