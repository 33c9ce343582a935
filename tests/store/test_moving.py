"""Moving a fleet between stores. tests/release has the move of a fleet with runs in every status."""

import threading

import pytest
from support.embedded import work, working
from support.files import append, texts
from support.in_process import command
from support.processes import eventually
from support.world import wait_at

import becalm
from becalm.errors import Conflict, Refused, StoreError
from becalm.store import moving, tables
from becalm.store.keyring import VARIABLE, new_key

pytestmark = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@becalm.agent
async def writer():
    await append("notes", "kept")
    await becalm.receive("go")
    return await texts()


@pytest.fixture
def paused(fleet, url):
    fleet.start(writer, id="r")
    work(url, writer)
    fleet.pause(all=True, reason="Moving.", id="h")
    return fleet


def test_a_fleet_goes_to_postgresql_and_back_with_its_keys_ledger_and_files(url, postgres_server, monkeypatch):
    monkeypatch.setenv(VARIABLE, new_key())
    monkeypatch.setattr(tables, "ROWS_AT_ONCE", 2)
    there = postgres_server.url(postgres_server.new_database())
    becalm.Fleet(url).init_ledger()
    for here, to, run in ((url, there, "first"), (there, url, "second")):
        fleet = becalm.Fleet(here)
        fleet.start(writer, id=run)
        work(here, writer)
        fleet.pause(all=True, reason="Moving.", id="h")
        assert "becalm resume h" in command(here, "move", to).output
        assert "is retired" in command(here, "status").stderr
        assert "is retired" in command(here, "init").stderr
        becalm.Fleet(to).resume("h", wait=False)
    fleet = becalm.Fleet(url)
    for run in ("first", "second"):
        fleet.send(run, "go", None)
    work(url, writer)
    assert [fleet.result(run, timeout=0) for run in ("first", "second")] == [{"notes": "kept"}] * 2
    assert (fleet.verify_ledger().sealed, fleet.recovery().restored_to) == (True, None)


def test_only_a_fleet_that_is_quiet_moves_and_its_workers_stop(fleet, url, world, tmp_path):
    @becalm.agent
    async def slow():
        await becalm.step(wait_at)("door")

    fleet.start(slow, id="r")
    with pytest.raises(StoreError, match=r"being moved|is retired"), working(url, slow):
        world.arrival("door")
        with pytest.raises(Conflict, match="Only a paused fleet"):
            fleet.move(tmp_path / "new.db")
        fleet.pause(all=True, reason="Moving.", id="h", wait=False)
        with pytest.raises(Conflict, match="not quiet"):
            fleet.move(tmp_path / "new.db")
        assert not (tmp_path / "new.db").exists()
        world.open("door")
        fleet.pause(all=True, reason="Moving.", id="h")
        fleet.move(tmp_path / "new.db")
        eventually(lambda: not [each for each in threading.enumerate() if each.name == "becalm-write"])
    assert becalm.Fleet(tmp_path / "new.db").workers() == []


def test_a_copy_that_differs_is_never_opened_and_the_source_goes_on(paused, tmp_path, monkeypatch):
    insert = tables.insert
    monkeypatch.setattr(tables, "insert", lambda tx, table, rows: insert(tx, table, rows[table.name == "journal" :]))
    with pytest.raises(Refused, match="table journal differs"):
        paused.move(tmp_path / "new.db")
    assert paused.show("r").status == "waiting"
    with pytest.raises(StoreError, match="is being filled"):
        becalm.Fleet(tmp_path / "new.db").status()


def test_a_fleet_moves_only_once_and_never_over_another(paused, url, tmp_path):
    becalm.Fleet(tmp_path / "other.db").start(writer)
    assert "holds another fleet" in command(url, "move", tmp_path / "other.db").stderr
    assert "already" in command(url, "move", url).stderr
    assert paused.move(tmp_path / "new.db").rows["runs"] == 1
    assert paused.move(tmp_path / "new.db").rows == {}
    assert "has moved to" in command(url, "move", tmp_path / "fork.db").stderr
    assert "too late" in command(url, "move", "--call-off").stderr


def test_no_backup_brings_a_retired_store_back(paused, url, tmp_path):
    paused.backup(tmp_path / "backup")
    paused.move(tmp_path / "new.db")
    with pytest.raises(Conflict, match="is retired"):
        paused.restore(tmp_path / "backup")
    assert "is retired" in command(url, "status").stderr


def test_a_move_that_was_cut_off_can_be_called_off(paused, url, tmp_path, monkeypatch):
    with monkeypatch.context() as killed, pytest.raises(ZeroDivisionError):
        killed.setattr(tables, "sum_of", lambda *args: 1 / 0)
        killed.setattr(moving, "call_off", lambda *args: None)
        paused.move(tmp_path / "new.db")
    assert "becalm move --call-off" in command(url, "status").stderr
    assert "open again" in command(url, "move", "--call-off").output
    assert paused.show("r").status == "waiting"
