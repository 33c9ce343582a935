from pathlib import Path

import apsw
import pytest
from support.embedded import working
from support.processes import eventually
from support.till import buyer

import becalm
from becalm.store.engines import checkup
from becalm.store.workers import workers


def with_status(fleet, status):
    return {each.check: each.detail for each in fleet.doctor().findings if each.status == status}


def test_agents_without_a_worker_are_a_warning(cli, fleet, url, world):
    fleet.start(buyer, "a", "shop")
    found = cli.json("doctor")
    assert found["ok"]
    assert {"store", "format", "durability", "writing"} <= {
        f["check"] for f in found["findings"] if f["status"] == "ok"
    }
    assert "buyer" in with_status(fleet, "warning")["agents"]
    with working(url, buyer):
        eventually(lambda: "agents" in with_status(fleet, "ok"))
        world.open("shop")


def test_a_silent_worker_is_named(fleet):
    with fleet._store.write() as tx:
        workers.register(tx, workers.WorkerRow(["buyer"], "code", 1, id="far", machine="elsewhere"), 1)
        workers.expire(tx, "far")
    assert "becalm workers forget far" in with_status(fleet, "warning")["workers"]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_missing_store_is_a_problem_and_is_not_created(cli, tmp_path):
    assert "There is no store" in cli("doctor", "--url", tmp_path / "missing.db", status=1).stdout
    assert not (tmp_path / "missing.db").exists()


def test_a_store_that_takes_no_writes_is_a_problem(pg_url):
    standby = becalm.Fleet(f"{pg_url}?options=-c%20default_transaction_read_only%3Don")
    assert "read-only" in with_status(standby, "problem")["writing"]


def test_a_damaged_file_is_a_problem(tmp_path):
    path = tmp_path / "fleet.db"
    becalm.Fleet(path).init()
    db = apsw.Connection(str(path))
    page, size = db.execute(
        "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = 'journal'"
    ).get
    db.close()
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert "backup" in with_status(becalm.Fleet(path), "problem")["integrity"]


@pytest.mark.parametrize(
    ("kind", "status"),
    [("nfs4", "problem"), ("cifs", "problem"), ("fuse.sshfs", "problem"), ("overlay", "warning"), ("xfs", "ok")],
)
def test_the_nearest_mount_decides_whether_sqlite_is_safe(kind, status):
    mounts = {"/": "ext4", "/srv/data": kind, "/srv/data/fleet": "nfs"}
    assert checkup.file_system(Path("/srv/data/fleets/fleet.db"), mounts).status == status
