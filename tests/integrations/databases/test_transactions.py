"""Transactional effects, on real databases. Rows are counted through connections of the test's own."""

import asyncio
import signal
from decimal import Decimal

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool
from sqlalchemy import create_engine, create_mock_engine, orm
from sqlalchemy.ext.horizontal_shard import ShardedSession
from support import faults
from support.embedded import advance_clock, work, working
from support.orders import WAYS, Declined, agent_for, database, execute, insert, query
from support.processes import eventually, reaches
from support.proxy import Proxy

import becalm
from becalm.errors import BadInput
from becalm.integrations import psycopg as with_psycopg
from becalm.integrations import sqlalchemy as with_sqlalchemy
from becalm.integrations._transactions.links import done, ended_too_soon

pytestmark = pytest.mark.server


def ways(*names):
    return pytest.mark.parametrize("way", names or WAYS)


@pytest.fixture
def url(request, tmp_path):
    """becalm's store is apart from the application's database, unless a test asks for the same."""
    if getattr(request, "param", None) == "same":
        with request.getfixturevalue("postgres_server").new_store() as url:
            yield url
    else:
        becalm.Fleet(tmp_path / "fleet.db").init()
        yield f"sqlite:///{tmp_path}/fleet.db"


@pytest.fixture(scope="module")
def application(postgres_server):
    return postgres_server.url(postgres_server.new_database())


@pytest.fixture
def shop(way, url, application, tmp_path):
    shop = f"sqlite:///{tmp_path}/shop.db" if "sqlite" in way else url if "postgres" in url else application
    query(shop, "CREATE TABLE orders (item TEXT)")
    yield shop
    for table in ("orders", "becalm_effects"):
        query(shop, f"DROP TABLE IF EXISTS {table}")


def items(shop):
    return query(shop, "SELECT item FROM orders ORDER BY item")


def outcome(fleet, agent, id="run"):
    fleet.start(agent, id=id)
    with working(fleet._store.url, agent):
        assert reaches(fleet, id, "done", "failed", "in_doubt").status == "done"
    return fleet.result(id)


def never_in_doubt(fleet):
    return "in_doubt" not in [event.kind for event in fleet.history(everything=True)]


async def lamp(db):
    await insert(db, "lamp")
    return Decimal("19.90")


EVERY_POINT = [
    f"{side}-{part}" for part in ("find_table", "insert", "write", "_commit") for side in ("before", "after")
]


@pytest.mark.parametrize(
    ("way", "url", "points"),
    [("psycopg", "same", EVERY_POINT), ("sqlite async", "apart", ["after-own-commit", "after-_commit"])],
    indirect=["url"],
)
def test_killed_at_every_point_it_leaves_one_row_and_no_doubt(way, shop, fleet, cli, world, points):
    cli.write(f"from support.orders import killed_at\nbuyer = killed_at({points}, {way!r}, {shop!r})")
    fleet.start("buyer", id="run")
    while cli.work(status=None).returncode == -signal.SIGKILL or fleet.show("run").status != "done":
        assert len(items(shop)) == len(world.lines("died-after-_commit"))
        assert never_in_doubt(fleet)
        for hold in fleet.holds(lifted=0):  # Five crashes in a row place one.
            fleet.resume(hold.id, wait=False)

    assert all(world.lines(f"died-{point}") for point in points)
    assert items(shop) == ["lamp"]
    assert fleet.result("run") == Decimal(*world.lines("died-after-_commit"))
    assert never_in_doubt(fleet)


@ways("psycopg async")
@pytest.mark.parametrize(
    ("later", "result", "rows"), [("returns", "second", ["second"]), ("fails", "Declined: No.", [])]
)
def test_a_frozen_worker_that_wakes_late_commits_nothing(way, shop, fleet, cli, world, later, result, rows):
    cli.write(f"from support.orders import stalling\nbuyer = stalling({shop!r}, {later!r})")
    fleet.start("buyer", id="run")
    old = cli.worker("--lease", "500ms")
    world.arrival("first")
    faults.freeze(fleet, old)
    cli.worker("--lease", "500ms")
    assert reaches(fleet, "run", "done", "in_doubt").result == result

    world.open("first")
    faults.thaw(old)
    old.terminate()
    old.wait()

    assert items(shop) == rows
    assert never_in_doubt(fleet)


@pytest.mark.parametrize(
    ("way", "fault"),
    [
        ("psycopg", "lose reply"),
        ("psycopg async", "lose commit"),
        ("sqlalchemy", "delay commit"),
        ("sqlalchemy async", "lose reply"),
        ("sqlalchemy", "lose commit"),
    ],
)
def test_a_commit_that_goes_astray_leaves_one_row(way, shop, fleet, fault):
    with Proxy(shop) as proxy:
        trap, agent = proxy.trap("INSERT INTO orders", fault), agent_for(database(way, proxy.url), lamp)
        fleet.start(agent, id="run")
        with working(fleet._store.url, agent):
            if fault == "delay commit":
                eventually(lambda: query(shop, "SELECT 1 FROM pg_locks WHERE NOT granted"), "the next look to wait")
                trap.release.set()
            reaches(fleet, "run", "done", "in_doubt")

    assert trap.sprung.is_set()
    assert (fleet.result("run", timeout=0), items(shop)) == (Decimal("19.90"), ["lamp"])


@ways("psycopg", "sqlalchemy async")
def test_it_outlasts_a_database_that_is_away_whatever_its_retry_policy(way, shop, fleet):
    with Proxy(shop) as proxy:
        agent = agent_for(database(way, proxy.url), lamp, retry=becalm.Retry(attempts=1))
        proxy.go_down()
        fleet.start(agent, id="run")
        with working(fleet._store.url, agent, max_failures=2):
            assert "tried again on the database orders" in reaches(fleet, "run", "paused").timeline[0].error
            proxy.come_back()
            fleet.resume("tripwire:place")
            reaches(fleet, "run", "done")

    assert items(shop) == ["lamp"]


@ways("psycopg", "sqlite async")
def test_an_error_rolls_it_back_and_reaches_the_agent_after_its_retries(way, shop, fleet):
    tries = []

    async def body(db):
        tries.append(await lamp(db))
        raise Declined("No.")

    agent = agent_for(database(way, shop), body, retry=becalm.Retry(attempts=2, backoff=0))

    assert (outcome(fleet, agent), items(shop), len(tries)) == ("Declined: No.", [], 2)


@ways("sqlalchemy async", "sqlite")
@pytest.mark.parametrize(("fails", "rows"), [(False, ["kept", "last"]), (True, [])])
def test_a_sessions_own_commits_and_rollbacks_are_savepoints(way, shop, fleet, fails, rows):
    async def body(session):
        await insert(session, "kept")
        await done(session.commit())
        await insert(session, "undone")
        await done(session.rollback())
        await insert(session, "last")
        if fails:
            raise Declined

    outcome(fleet, agent_for(database(way, shop, isolation_level="AUTOCOMMIT"), body))

    assert items(shop) == rows


@ways()
def test_code_that_ends_the_transaction_itself_commits_nothing_and_is_told(way, shop, fleet):
    async def method(db, name):
        await done(getattr(db if "psycopg" in way else await done(db.connection()), name)())

    async def swallowed(db):
        with pytest.raises(Exception, match=r"becalm|authorized"):
            await execute(db, "COMMIT")

    async def starts_over(db):
        for sql in ("ROLLBACK", "INSERT INTO orders VALUES ('after')", "COMMIT"):
            await execute(db, sql)

    endings = [swallowed, starts_over]
    endings += [lambda db, name=name: method(db, name) for name in ("commit", "rollback")]
    endings += [lambda db, sql=sql: execute(db, sql) for sql in ("COMMIT", "/* all */ END", "ROLLBACK")]

    async def body(db):
        await insert(db, "before")
        await endings.pop()(db)

    agent = agent_for(database(way, shop), body)
    runs = [fleet.start(agent).id for _ in endings]
    work(fleet._store.url, agent, concurrency=1)

    assert {fleet.result(run, timeout=0) for run in runs} == {f"UsageError: {ended_too_soon()}"}
    assert items(shop) == []


@ways("psycopg async", "sqlite async")
def test_a_timeout_and_a_result_that_cannot_be_stored_are_plain_failures(way, shop, fleet):
    async def hangs(db):
        await lamp(db)
        await asyncio.Event().wait()

    async def unstorable(db):
        await lamp(db)
        return db

    orders = database(way, shop)

    assert outcome(fleet, agent_for(orders, hangs, timeout="200ms")).startswith("TimeoutError: place did not finish")
    assert outcome(fleet, agent_for(orders, unstorable), "other").startswith("Unstorable")
    assert items(shop) == []


@ways("psycopg")
def test_conflicts_between_runs_on_a_pool_are_tried_again(way, shop, fleet):
    def configure(connection):
        connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE

    options = {"autocommit": True, "row_factory": dict_row}
    with ConnectionPool(shop, kwargs=options, configure=configure) as pool:
        orders = with_psycopg.Database("orders", pool.connection)

        @orders.effect
        def number(db) -> int:
            n = db.execute("SELECT count(*) FROM orders").fetchone()["count"]
            db.execute("INSERT INTO orders VALUES (%s)", [n])
            db.execute("SET LOCAL search_path = pg_catalog")
            return n

        @becalm.agent
        def numbered() -> int:
            return number()

        runs = [fleet.start(numbered).id for _ in range(8)]
        with working(fleet._store.url, numbered):
            assert sorted(fleet.result(run, timeout="60s") for run in runs) == list(range(8))
        with pool.connection() as connection:
            assert connection.autocommit

    assert items(shop) == list("01234567")


@ways("sqlite")
def test_a_hold_on_the_database_stops_only_the_calls_that_need_it(way, shop, fleet, url):
    @becalm.agent
    async def reader() -> None:
        await becalm.step(lambda: None, name="read")()

    agent = agent_for(database(way, shop), lamp)
    fleet.pause(uses="orders", reason="Migration", id="migration")
    fleet.start(agent, id="writer")
    fleet.start(reader, id="reader")
    work(url, agent, reader)
    assert ({run.id: run.status for run in fleet.ls()}, items(shop)) == ({"writer": "paused", "reader": "done"}, [])

    fleet.resume("migration", wait=False)
    work(url, agent)
    assert items(shop) == ["lamp"]


@ways("sqlite")
def test_after_a_restore_of_the_store_its_row_gives_the_result(way, shop, fleet, url, tmp_path):
    orders = database(way, shop)
    agent = agent_for(orders, lamp)
    fleet.start(agent, id="run")
    fleet.backup(tmp_path / "backup")
    work(url, agent)
    fleet.restore(tmp_path / "backup")
    assert orders.prune(older_than=0, url=url) == 0

    fleet.resume("lost-commits", wait=False)
    work(url, agent)

    assert (fleet.result("run", timeout=0), items(shop)) == (Decimal("19.90"), ["lamp"])


@ways("sqlite", "psycopg async")
def test_pruning_keeps_young_rows_other_fleets_rows_and_those_that_a_run_may_yet_need(way, shop, fleet, url, tmp_path):
    def prune(older_than):
        return asyncio.run(done(orders.prune(older_than=older_than, url=url)))

    orders = database(way, shop)
    agent = agent_for(orders, lamp)
    becalm.run(agent, id="done", url=tmp_path / "other.db")
    for id in ("done", "pruned", "crashed"):
        fleet.start(agent, id=id)
    work(url, agent)
    fleet.prune("pruned", older_than=0)
    with fleet._store.write() as tx:
        tx.run("UPDATE runs SET status = 'queued', unsure = 1 WHERE id = 'crashed'")
    advance_clock(fleet, 2 * 86400)

    assert (prune("3d"), prune("1d"), prune("1d")) == (0, 2, 0)
    assert query(shop, "SELECT run FROM becalm_effects ORDER BY run") == ["crashed", "done"]


@ways("sqlite")
def test_with_the_orm_under_stress_and_inside_another(way, shop, harness):
    class Base(orm.DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        item: orm.Mapped[str] = orm.mapped_column(primary_key=True)

    orders = with_sqlalchemy.Database("orders", orm.sessionmaker(create_engine(shop)))

    @orders.effect
    def add(session, item: str) -> str:
        session.add(Order(item=item))
        return item

    @orders.effect
    def add_both(session, shared: bool) -> str:
        session.add(Order(item="desk"))
        return add.fn(session, "lamp") if shared else add("lamp")

    @becalm.agent
    async def buyer(shared: bool) -> str:
        return await add_both(shared=shared)

    assert "add.fn(session, ...)" in harness.run(buyer, False).error
    assert items(shop) == []
    harness.stress(buyer, True, observe=lambda: items(shop), reset=lambda: query(shop, "DELETE FROM orders"))
    assert items(shop) == ["desk", "lamp"]


def test_mistakes_in_declaring_one_are_named():
    orders = with_psycopg.Database("orders", "postgresql://127.0.0.1/unused")
    sharded = orm.sessionmaker(create_engine("sqlite://"), class_=ShardedSession)
    mistakes = {
        "needs an AsyncDatabase": lambda: orders.effect(lamp),
        "first parameter": lambda: orders.effect(lambda: None),
        "not a PostgreSQL URL": lambda: with_psycopg.Database("orders", "postgresql+psycopg://ada:secret@host/db"),
        "connection of its own": lambda: with_psycopg.Database("orders", object()),
        "bound to just one": lambda: with_sqlalchemy.Database("orders", orm.sessionmaker()),
        "get_bind": lambda: with_sqlalchemy.Database("orders", sharded),
        "Give an AsyncEngine": lambda: with_sqlalchemy.AsyncDatabase("orders", create_engine("sqlite://")),
        "Give an Engine": lambda: with_sqlalchemy.Database("orders", create_mock_engine("mysql://", print)),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(BadInput, match=words):
            mistake()
    with pytest.raises(TypeError, match="no option 'reconcile'"):
        orders.effect(reconcile=print)(print)
