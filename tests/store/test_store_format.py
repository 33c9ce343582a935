"""Creating and upgrading a store, and leaving alone whatever is not one."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support import shop
from support.embedded import work

import becalm
from becalm.errors import StoreError
from becalm.store import migrations


def every_way_in(url):
    fleet = becalm.Fleet(url)
    return [
        fleet.init,
        fleet.ls,
        lambda: fleet.start(shop.browser, "a"),
        lambda: fleet.pause(all=True, reason="test"),
        lambda: work(url, shop.browser),
    ]


def next_release(monkeypatch, *upgrades):
    monkeypatch.setattr(migrations, "UPGRADES", dict(enumerate(upgrades, migrations.FORMAT)))
    monkeypatch.setattr(migrations, "FORMAT", migrations.FORMAT + len(upgrades))


def add_table(tx):
    tx.script("CREATE TABLE notes (text TEXT)")


def test_there_is_an_upgrade_from_every_older_format():
    assert sorted(migrations.UPGRADES) == list(range(1, migrations.FORMAT))


def test_only_init_upgrades_a_store_and_its_runs_go_on(fleet, url, world, monkeypatch):
    fleet.start(shop.browser, "a", id="r")
    old = fleet.init().format
    next_release(monkeypatch, add_table, lambda tx: tx.run("INSERT INTO notes VALUES ('second')"))
    for use in every_way_in(url)[1:]:
        with pytest.raises(StoreError, match="becalm init"):
            use()
    assert [fleet.init().previous_format for _ in range(2)] == [old, old + 2]
    with fleet._store.read() as tx:
        assert tx.column("SELECT text FROM notes") == ["second"]
    work(url, shop.browser)
    assert [(run.id, run.status) for run in fleet.ls()] == [("r", "done")]


def test_an_upgrade_that_fails_halfway_changes_nothing(fleet, monkeypatch):
    old = fleet.init().format
    with monkeypatch.context() as patch:
        next_release(patch, add_table, lambda tx: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fleet.init()
    assert fleet.ls() == []
    next_release(monkeypatch, add_table)
    assert fleet.init().previous_format == old


def test_a_store_from_a_newer_release_is_refused_and_left_alone(fleet, url, monkeypatch):
    next_release(monkeypatch, add_table)
    fleet.init()
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "FORMAT", migrations.FORMAT - 1)
        for use in every_way_in(url):
            with pytest.raises(StoreError, match="newer release"):
                use()
    assert (fleet.ls(), fleet.holds(), fleet.workers()) == ([], [], [])


def another_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE fleet (ship TEXT)")


@pytest.mark.parametrize(
    "make",
    [another_database, lambda path: path.write_text("name,amount\n" * 500), lambda path: path.write_text("x")],
    ids=["database", "text", "one byte"],
)
def test_a_file_that_is_no_store_is_refused_and_untouched(tmp_path, make):
    path = tmp_path / "precious"
    make(path)
    before = path.read_bytes()
    for use in every_way_in(path):
        with pytest.raises(StoreError, match="not a becalm store"):
            use()
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_pause_in_the_wrong_folder_fails_and_creates_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fleet = becalm.Fleet()
    for use in (lambda: fleet.pause(all=True, reason="test"), fleet.status):
        with pytest.raises(StoreError, match="There is no store"):
            use()
    assert list(tmp_path.iterdir()) == []
    fleet.start(shop.browser, "a")
    assert (tmp_path / ".becalm/fleet.db").is_file()


def test_many_may_create_one_store_at_once(tmp_path):
    path = tmp_path / "fleet.db"
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: becalm.Fleet(path).start("browser"), range(6)))
    assert len(becalm.Fleet(path).ls()) == 6


def test_an_embedded_store_syncs_every_commit_in_full(tmp_path):
    fleet = becalm.Fleet(tmp_path / "fleet.db")
    fleet.init()
    with fleet._store.write() as tx:
        assert (tx.value("PRAGMA journal_mode"), tx.value("PRAGMA synchronous")) == ("wal", 2)
