"""A SQLite file that cannot be written for a while."""

import signal
import time

import apsw
import pytest
from support.embedded import working
from support.processes import PATIENCE_S, eventually
from support.till import buyer, served_once

import becalm
from becalm.store.group_commit import session


@pytest.fixture
def url(tmp_path):
    becalm.Fleet(tmp_path / "fleet.db").init()
    return f"sqlite:///{tmp_path}/fleet.db"


def test_runs_wait_while_another_connection_holds_the_write_lock(fleet, url, world, tmp_path, monkeypatch):
    # Scaled down: the lock is held for many times the writer's patience, and for longer than its lease.
    monkeypatch.setattr(session, "LOCK_PATIENCE_S", 0.05)
    fleet.start(buyer, "a", "shop", id="a")
    with working(url, buyer, lease="500ms") as worker:
        world.arrival("shop")
        other = apsw.Connection(str(tmp_path / "fleet.db"))
        other.set_busy_timeout(PATIENCE_S * 1000)
        other.execute("BEGIN IMMEDIATE")
        world.open("shop")
        eventually(lambda: world.lines("priced-in-full") and not worker._host.session.leased)
        time.sleep(1)
        assert (fleet.show("a").status, world.lines("charged")) == ("running", [])
        other.close()
        assert fleet.result("a", timeout=PATIENCE_S) == "a:7"
    assert served_once(world, "a")


@pytest.mark.parametrize(
    ("limit", "value"), [("RLIMIT_FSIZE", 4096), ("RLIMIT_NOFILE", 0)], ids=["disk full", "out of descriptors"]
)
def test_runs_wait_while_the_file_cannot_be_written(fleet, cli, world, limit, value):
    cli.write(f"""
        import resource, signal
        from support.till import charge, price

        usual = resource.getrlimit(resource.{limit}), resource.getrlimit(resource.RLIMIT_FSIZE)

        def make_room(*_):
            resource.setrlimit(resource.{limit}, usual[0])
            resource.setrlimit(resource.RLIMIT_FSIZE, usual[1])

        signal.signal(signal.SIGUSR1, make_room)

        @becalm.step
        async def fill_up():
            did("filled", 1)
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, usual[1][1]))
            resource.setrlimit(resource.{limit}, ({value}, usual[0][1]))

        @becalm.agent
        async def hoarder():
            cents = await price("a", None)
            await fill_up()
            return await charge("a", cents)
    """)
    fleet.start("hoarder", id="a")
    worker = cli.worker("--until-idle")
    eventually(lambda: "Outcomes wait in memory" in worker.log.read_text())
    time.sleep(0.5)  # Long enough for several more tries, each of which opens the file again.
    assert (fleet.show("a").status, world.lines("charged"), worker.poll()) == ("running", [], None)
    worker.send_signal(signal.SIGUSR1)
    assert worker.wait(PATIENCE_S) == 0
    assert fleet.result("a", timeout=0) == "a:7"
    assert served_once(world, "a") and world.lines("filled") == ["1"]
