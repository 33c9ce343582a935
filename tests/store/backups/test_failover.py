"""PostgreSQL comes back from a base backup, at a point in time, or as a standby that is promoted."""

import shutil

import psycopg
import pytest
from support import postgres
from support.embedded import work, working
from support.processes import PATIENCE_S, Cli, eventually, reaches
from support.till import patient, served_once

import becalm

pytestmark = pytest.mark.server

HELD = ["lost-commits"]


@pytest.fixture(scope="module")
def primary():
    with postgres.running() as server:
        server.sql("ALTER SYSTEM SET wal_keep_size = '256MB'")
        server.sql("SELECT pg_reload_conf()")
        yield server


@pytest.fixture
def store(primary):
    with primary.new_store() as url:
        becalm.Fleet(url).start(patient, "a", id="a")
        yield url


def base_backup(server):
    shutil.rmtree(server.folder / "copy", ignore_errors=True)
    server._run("pg_basebackup", "-D", server.folder / "copy", "-d", server.url(), "--checkpoint=fast", "--no-sync")


def come_back(server, *, with_wal=False, signal=None, options=""):
    """Replace the stopped server by its base backup, at the same address."""
    copy = server.folder / "copy"
    if with_wal:
        shutil.rmtree(copy / "pg_wal")
        (server.data / "pg_wal").rename(copy / "pg_wal")
    shutil.rmtree(server.data)
    copy.rename(server.data)
    if signal:
        (server.data / signal).touch()
    settings = (server.data / "postgresql.conf").read_text()
    (server.data / "postgresql.conf").write_text(f"{settings}\n{options}")
    server.start()
    (server.data / "postgresql.conf").write_text(settings)
    if signal == "standby.signal":
        server._run("pg_ctl", "-D", server.data, "-w", "promote")
    eventually(lambda: not in_recovery(server), "the server to take writes")


def in_recovery(server):
    with psycopg.connect(server.url()) as connection:
        return connection.execute("SELECT pg_is_in_recovery()").fetchone()[0]


def charge_is_next(store):
    work(store, patient)
    becalm.Fleet(store).send("a", "go", None)


def holds_after_work(store):
    work(store, patient)
    return becalm.Fleet(store).show("a").holds


def test_a_promoted_standby_that_lagged_holds_the_fleet(primary, store, world, monkeypatch, tmp_path):
    charge_is_next(store)
    base_backup(primary)
    work(store, patient)
    primary.stop("immediate")
    come_back(primary, signal="standby.signal")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    assert holds_after_work(store) == HELD and served_once(world, "a")


def test_recovery_to_a_point_in_time_holds_the_fleet(primary, store, world, monkeypatch, tmp_path):
    base_backup(primary)
    charge_is_next(store)
    primary.sql("SELECT pg_create_restore_point('before')")
    work(store, patient)
    primary.stop()
    target = "restore_command = 'false'\nrecovery_target_name = 'before'\nrecovery_target_action = 'promote'"
    come_back(primary, with_wal=True, signal="recovery.signal", options=target)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    assert holds_after_work(store) == HELD and served_once(world, "a")


def test_a_base_backup_that_is_started_plainly_is_told_by_the_mark(primary, store, world):
    charge_is_next(store)
    base_backup(primary)
    work(store, patient)
    primary.stop("immediate")
    come_back(primary)
    assert holds_after_work(store) == HELD and served_once(world, "a")


def test_a_failover_that_every_worker_vouches_for_places_no_hold(primary, store, world):
    fleet = becalm.Fleet(store)
    base_backup(primary)
    with working(store, patient, lease=PATIENCE_S), working(store, patient, lease=PATIENCE_S):
        reaches(fleet, "a", "waiting")
        primary.stop()
        come_back(primary, with_wal=True, signal="standby.signal")
        fleet.send("a", "go", None)
        assert fleet.result("a", timeout=PATIENCE_S) == "a:7"
    assert fleet.recovery().restored_to is None and holds_after_work(store) == [] and served_once(world, "a")


def test_a_failover_that_one_worker_does_not_live_to_vouch_for_holds_the_fleet(primary, store, world, tmp_path):
    fleet = becalm.Fleet(store)
    base_backup(primary)
    with Cli(store, tmp_path) as cli, working(store, patient):
        other = cli.worker(file="support.till")
        eventually(lambda: len(fleet.workers()) == 2 and fleet.show("a").status == "waiting")
        primary.stop()
        other.kill()
        come_back(primary, with_wal=True, signal="standby.signal")
        assert [hold.id for hold in eventually(fleet.holds)] == HELD
