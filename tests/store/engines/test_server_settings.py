"""Settings of a PostgreSQL server that would lose a write or stop a worker."""

from contextlib import closing, contextmanager

import psycopg
import pytest
from support.embedded import working
from support.processes import PATIENCE_S, eventually
from support.world import did, lines, wait_at

import becalm

pytestmark = pytest.mark.server


@becalm.step
async def browse() -> None:
    await wait_at("shop")


@becalm.effect
async def charge() -> None:
    did("charged", "once")


@becalm.agent
async def buyer() -> None:
    await browse()
    await charge()


@contextmanager
def set_for_the_server(server, name, value):
    def is_in_force(value):
        with psycopg.connect(server.url()) as session:
            return session.execute("SELECT current_setting(%s)", [name]).fetchone() == (value,)

    with psycopg.connect(server.url(), autocommit=True) as admin:
        if (usual := admin.execute("SELECT current_setting(%s, true)", [name]).fetchone()[0]) is None:
            pytest.skip(f"This PostgreSQL has no {name}.")
        admin.execute("SELECT set_config(%s, '0', false)", [name if name.endswith("timeout") else "statement_timeout"])
        try:
            admin.execute(f"ALTER SYSTEM SET {name} = '{value}'")
            admin.execute("SELECT pg_reload_conf()")
            eventually(lambda: is_in_force(value))
            yield admin
        finally:
            admin.execute(f"ALTER SYSTEM RESET {name}")
            admin.execute("SELECT pg_reload_conf()")
            eventually(lambda: is_in_force(usual))


@pytest.mark.parametrize("level", ["off", "local"])
def test_no_effect_starts_before_the_synchronous_standby_has_its_intent(server, world, level):
    def waits_for_the_standby():
        return admin.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'").fetchall()

    with set_for_the_server(server, "synchronous_commit", level), closing((fleet := becalm.Fleet(server.store))._store):
        fleet.start(buyer, id="r")
        with working(server.store, buyer):
            world.arrival("shop")
            with set_for_the_server(server, "synchronous_standby_names", "away") as admin:
                eventually(waits_for_the_standby, "a commit to wait for the standby")
                world.open("shop")
                assert lines("charged") == []
            fleet.result("r", timeout=PATIENCE_S)
    assert lines("charged") == ["once"]


@pytest.mark.parametrize("setting", ["statement_timeout", "transaction_timeout"])
def test_a_write_that_is_slower_than_the_servers_timeout_is_made(server, world, setting):
    fleet = becalm.Fleet(server.store)
    fleet.start(buyer, id="r")
    world.open("shop")
    server.sql(
        """CREATE FUNCTION becalm.slowly() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN PERFORM pg_sleep(0.7); RETURN NEW; END';
           CREATE TRIGGER slowly BEFORE INSERT ON becalm.journal FOR EACH ROW WHEN (NEW.seq = 1)
               EXECUTE FUNCTION becalm.slowly()""",
        server.store.rpartition("/")[2],
    )
    with closing(fleet._store), set_for_the_server(server, setting, "500ms"), working(server.store, buyer, drain=1):
        fleet.result("r", timeout=PATIENCE_S)
    assert lines("charged") == ["once"]
