import shutil
import socket
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import apsw
import pytest
from release import stored_agents
from support.embedded import work

import becalm
from becalm.model.status import STATUSES
from becalm.store import process
from becalm.store.migrations import FORMAT


@pytest.mark.parametrize("format", range(1, FORMAT))
def test_a_store_with_a_run_in_every_status_opens_and_finishes(format, tmp_path, monkeypatch):
    url = shutil.copy(Path(__file__).with_name(f"format-{format}.db"), tmp_path)
    monkeypatch.setattr(stored_agents, "done", ["mended"])
    fleet = becalm.Fleet(url)
    fleet.init()
    assert {run.id: run.status for run in fleet.ls(labels="team=checkout")} == {each: each for each in STATUSES}

    fleet.forget_worker("lost")
    fleet.resume("deploy", wait=False)
    fleet.send("waiting", "go", None)
    fleet.approve(fleet.reviews()[0].id)
    fleet.resolve("in_doubt", happened=True, result="in_doubt 19.99")
    fleet.retry("failed", "refused")
    work(url, stored_agents.order)

    finished = [each for each in STATUSES if each != "cancelled"]
    assert [fleet.result(each, timeout=0) for each in finished] == [f"{each} 19.99" for each in finished]
    shipped = [f"ship {each}" for each in finished if each != "done"]
    assert sorted(stored_agents.done) == sorted(["mended", "charge review", *shipped])
    assert fleet.budgets()[0].spent.usd == Decimal("0.10")
    assert fleet.artifact("cancelled", "draft") == b"cancelled"


@pytest.mark.parametrize("format", range(1, FORMAT))
def test_a_kept_store_once_upgraded_has_the_tables_and_indexes_of_a_new_one(format, tmp_path):
    def shape(path):
        becalm.Fleet(path).init()
        with closing(apsw.Connection(str(path))) as store:
            columns = """SELECT m.type, m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c
                         UNION SELECT m.type, m.name, c.name FROM sqlite_master m, pragma_index_info(m.name) c"""
            return set(store.execute(columns))

    kept = shutil.copy(Path(__file__).with_name(f"format-{format}.db"), tmp_path)
    assert shape(kept) == shape(tmp_path / "new.db"), "A new shape needs a new format. See CONTRIBUTING.md."


def test_the_store_that_this_code_would_keep_has_every_status_and_nothing_of_this_machine(tmp_path):
    subprocess.run([sys.executable, Path(__file__).with_name("write_store.py"), tmp_path / "kept.db"], check=True)

    written = (tmp_path / "kept.db").read_bytes()
    assert b'File \\"stored_agents.py' in written and b'File \\"/' not in written
    assert str(Path(__file__).parent).encode() not in written
    assert f"@{socket.gethostname()}".encode() not in written and process.machine().encode() not in written
    assert {run.id: run.status for run in becalm.Fleet(tmp_path / "kept.db").ls()} == {each: each for each in STATUSES}
