"""Creating and upgrading a store, and refusing what is not one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import apsw
import pytest
from support.embedded import work
from support.till import buyer

import becalm
from becalm.errors import StoreError
from becalm.store import migrations


def init_together(url, count=8):
    ready = threading.Barrier(count)

    def init(_):
        fleet = becalm.Fleet(url)
        ready.wait()
        return fleet.init().previous_format

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(init, range(count)))


@pytest.fixture(params=["sqlite", "postgres"])
def empty_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/new/fleet.db"
    server = request.getfixturevalue("postgres_server")
    return server.url(server.new_database())


def test_of_many_inits_at_once_one_creates_the_store(empty_url):
    assert init_together(empty_url).count(None) == 1
    with becalm.Fleet(empty_url)._store.read() as tx:
        assert tx.value("SELECT count(*) FROM fleet") == 1


def test_of_many_inits_at_once_one_upgrades_the_store(fleet, url, monkeypatch):
    old = migrations.FORMAT
    monkeypatch.setattr(migrations, "FORMAT", old + 1)
    monkeypatch.setitem(migrations.UPGRADES, old, lambda tx: tx.script("ALTER TABLE runs ADD COLUMN colour TEXT"))
    with pytest.raises(StoreError, match="becalm init"):
        fleet.status()
    assert init_together(url).count(old) == 1
    assert fleet.ls() == []


def test_a_store_from_a_newer_release_is_refused_and_untouched(fleet, url, world, monkeypatch):
    fleet.start(buyer, "a", id="a")
    with fleet._store.write() as tx:
        tx.run("UPDATE fleet SET format = format + 1")
    for attempt in (fleet.init, fleet.status, lambda: fleet.pause(all=True, reason="x"), lambda: work(url, buyer)):
        with pytest.raises(StoreError, match="newer release"):
            attempt()
    assert not fleet.doctor().ok
    monkeypatch.setattr(migrations, "FORMAT", migrations.FORMAT + 1)
    assert (fleet.show("a").status, fleet.holds(), fleet.workers()) == ("queued", [], [])


@pytest.mark.parametrize("kind", ["text", "database"])
def test_a_file_that_is_no_store_is_refused_and_untouched(tmp_path, kind):
    path = tmp_path / "precious"
    if kind == "text":
        path.write_text("Not a database. " * 500)
    else:
        other = apsw.Connection(str(path))
        other.execute("CREATE TABLE boats (name)")
        other.close()
    content, fleet = path.read_bytes(), becalm.Fleet(path)
    for attempt in (fleet.init, fleet.status, lambda: fleet.start(buyer, "a"), lambda: work(path, buyer)):
        with pytest.raises(StoreError, match="not a becalm store"):
            attempt()
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])
