"""A PostgreSQL server that restarts, crashes, or comes back from an older copy."""

import shutil
import subprocess
import sys
import time

import pytest
from support.embedded import work, working
from support.processes import PATIENCE_S, Cli, eventually, reaches
from support.till import buyer, patient, served_once

import becalm
from becalm.errors import StoreError

pytestmark = pytest.mark.server


@pytest.mark.parametrize("mode", ["fast", "immediate"], ids=["restart", "crash"])
def test_outcomes_wait_for_a_server_that_is_down(server, world, mode):
    fleet, orders = becalm.Fleet(server.store), [f"order-{n}" for n in range(10)]
    for order in orders:
        fleet.start(buyer, order, "shop", id=order)
    with working(server.store, buyer):
        world.arrival("shop", 10)
        server.stop(mode)
        world.open("shop")
        eventually(lambda: len(world.lines("priced-in-full")) == 10)
        assert world.lines("charged") == []
        server.start()
        assert [fleet.result(order, timeout=PATIENCE_S) for order in orders] == [f"{order}:7" for order in orders]
    assert served_once(world, *orders)


def test_workers_keep_their_runs_through_an_outage_longer_than_a_lease(server, world):
    fleet, lease_s = becalm.Fleet(server.store), 4
    for order in "ab":
        fleet.start(buyer, order, "shop", id=order)
    options = {"concurrency": 1, "lease": lease_s}
    with working(server.store, buyer, **options), working(server.store, buyer, **options):
        world.arrival("shop", 2)
        holders = [fleet.show(order).worker for order in "ab"]
        server.stop("immediate")
        time.sleep(lease_s + 0.5)  # The length of the outage is the point.
        server.start()
        back_at = time.time()
        eventually(lambda: all(worker.seen_at > back_at + 1 for worker in fleet.workers()))
        assert [fleet.show(order).worker for order in "ab"] == holders
        world.open("shop")
        assert [fleet.result(order, timeout=PATIENCE_S) for order in "ab"] == ["a:7", "b:7"]
    assert served_once(world, "a", "b")


def test_a_windows_command_may_restart_the_stores_own_server(server, world, tmp_path):
    fleet = becalm.Fleet(server.store)
    fleet.start(buyer, "a", "shop", id="a")
    with Cli(server.store, tmp_path) as cli, working(server.store, buyer):
        world.arrival("shop")
        migration = "from support.world import block_at; block_at('migration')"
        window = cli.spawn("window", "--all", "--reason", "upgrade", "--", sys.executable, "-c", migration)
        eventually(lambda: fleet.holds())
        world.open("shop")
        world.arrival("migration")
        server.stop()
        world.open("migration")  # It ends while the server is still down, as `systemctl restart` may.
        eventually(lambda: "Waiting for the store" in window.log.read_text())
        assert world.lines("charged") == []
        server.start()
        assert window.wait(PATIENCE_S) == 0
        assert fleet.result("a", timeout=PATIENCE_S) == "a:7"
    assert served_once(world, "a")


def test_a_store_that_goes_back_in_time_holds_the_fleet(server, world):
    fleet, copy = becalm.Fleet(server.store), server.folder / "copy"
    fleet.start(patient, "a", id="a")
    with pytest.raises(StoreError, match="has lost commits"), working(server.store, patient) as worker:
        reaches(fleet, "a", "waiting")
        server.stop()
        server.data.rename(copy)
        subprocess.run(["cp", "-Rp", copy, server.data], check=True)
        server.start()
        fleet.send("a", "go", None)
        fleet.result("a", timeout=PATIENCE_S)
        server.stop("immediate")
        shutil.rmtree(server.data)
        copy.rename(server.data)
        server.start()
        eventually(lambda: worker._host is None, "the worker to stop")
    fleet.send("a", "go", None)
    work(server.store, patient)
    assert (fleet.show("a").status, fleet.show("a").holds) == ("paused", ["lost-commits"])
    assert served_once(world, "a")


def test_a_worker_that_is_younger_than_the_restored_copy_notices_too(server, world):
    fleet, copy = becalm.Fleet(server.store), server.folder / "copy"
    fleet.start(patient, "a", id="a")
    fleet.send("a", "go", None)
    server.stop()
    subprocess.run(["cp", "-Rp", server.data, copy], check=True)
    server.start()
    with pytest.raises(StoreError, match="has lost commits"), working(server.store, patient) as worker:
        fleet.result("a", timeout=PATIENCE_S)
        eventually(lambda: not worker._host.tasks, "the worker to hear of its last commit")
        server.stop("immediate")
        shutil.rmtree(server.data)
        copy.rename(server.data)
        server.start()
        eventually(lambda: worker._host is None, "the worker to stop")
    assert fleet.show("a").holds == ["lost-commits"] and served_once(world, "a")


def test_doctor_finds_a_server_that_does_not_sync(server):
    fleet = becalm.Fleet(server.store)
    assert fleet.doctor().ok
    server.sql("ALTER SYSTEM SET fsync = off")
    try:
        server.sql("SELECT pg_reload_conf()")
        eventually(lambda: not fleet.doctor().ok)
        assert [each.check for each in fleet.doctor().findings if each.status == "problem"] == ["durability"]
    finally:
        server.sql("ALTER SYSTEM RESET fsync")
        server.sql("SELECT pg_reload_conf()")
