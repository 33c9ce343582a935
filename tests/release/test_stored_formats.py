"""What each release stored, on both stores, must work with this code. The releases themselves wrote it."""

import getpass
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress
from decimal import Decimal
from itertools import count, groupby
from pathlib import Path
from types import SimpleNamespace

import pytest
from release import stored_agents
from support.embedded import work
from support.processes import Cli

import becalm
from becalm.errors import StoreError
from becalm.model.status import STATUSES
from becalm.store.migrations import FORMAT
from becalm.store.runs.compression import expanded
from becalm.store.workers import process

HERE = Path(__file__).parent
KINDS_OF_ENTRY = {1: 26}
"""For each released format, how many kinds of journal entry it had."""
NO_LONGER_WRITTEN = {"unpatched"}
SHAPE = {
    "sqlite": [
        """SELECT m.name, c.name, c.type, c."notnull", c.dflt_value, c.pk
           FROM sqlite_master m, pragma_table_info(m.name) c""",
        "SELECT name, tbl_name, sql FROM sqlite_master WHERE type <> 'table'",
    ],
    "postgres": [
        """SELECT table_name, column_name, data_type, is_nullable, column_default, is_identity, collation_name
           FROM information_schema.columns WHERE table_schema = 'becalm'""",
        "SELECT indexdef FROM pg_indexes WHERE schemaname = 'becalm'",
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'becalm'::regnamespace",
        "SELECT relname, array_to_string(reloptions, ' ') FROM pg_class WHERE relnamespace = 'becalm'::regnamespace",
    ],
}


@pytest.fixture(params=[(n, store) for n in range(1, FORMAT) for store in SHAPE], ids="{0[1]}-{0[0]}".format)
def kept(request, tmp_path, monkeypatch):
    """A copy of what was kept, with its store upgraded."""
    format, store = request.param
    folder = shutil.copytree(HERE / f"format-{format}" / store, tmp_path / "kept")
    url, new_url = str(folder / "store.db"), str(tmp_path / "new.db")
    if store == "postgres":
        server = request.getfixturevalue("postgres_server")
        server.sql((folder / "store.sql").read_text(), database := server.new_database())
        url, new_url = server.url(database), server.url(server.new_database())
    world = json.loads((folder / "world.json").read_text())
    monkeypatch.setenv("BECALM_LEDGER_KEY", str(folder / "ledger-key"))
    monkeypatch.setattr(stored_agents, "done", [])
    fleet = becalm.Fleet(url, actor="tester")
    with closing(fleet._store):
        assert fleet.init().previous_format == format
        yield SimpleNamespace(format=format, store=store, folder=folder, url=url, new_url=new_url, fleet=fleet, **world)


def kinds_of_entry(fleet):
    with fleet._store.read() as tx:
        return {json.loads(expanded(body))["is"] for body in tx.column("SELECT body FROM journal")}


def test_the_parked_runs_of_a_kept_store_finish_with_no_call_repeated(kept):
    fleet = kept.fleet
    assert {run.id: run.status for run in fleet.ls(labels="team=checkout")} == {each: each for each in STATUSES}
    assert len(kinds_of_entry(fleet)) == KINDS_OF_ENTRY[kept.format]
    fleet.forget_worker("lost")
    finish(kept, fleet, kept.url)


KILLED_AT_A_COMMIT = """
import os, signal
from becalm.store.engines import postgres, sqlite

left = int(os.environ["COMMITS"])


def killing(commit):
    def counted(self):
        global left
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        commit(self)

    return counted


for engine in (postgres, sqlite):
    engine._Connection.commit = killing(engine._Connection.commit)
becalm.Fleet().move(os.environ["TO"])
os._exit(0)
"""


@pytest.mark.server
def test_a_kept_store_moves_to_the_other_engine_though_the_move_is_killed_at_every_commit(
    kept, postgres_server, tmp_path
):
    def opens(url):
        with closing(becalm.Fleet(url)._store) as store, suppress(StoreError), store.read() as tx:
            return bool(tx.run("SELECT 1 FROM runs"))
        return False

    to = postgres_server.url(postgres_server.new_database()) if kept.store == "sqlite" else str(tmp_path / "moved.db")
    kept.fleet.forget_worker("lost")
    kept.fleet.pause(all=True, reason="Moving.", id="moving")
    stages = []
    with Cli(kept.url, tmp_path) as cli:
        mover = cli.write(KILLED_AT_A_COMMIT)
        for commits in count():
            done = cli("check", mover, env=cli.env | {"COMMITS": str(commits), "TO": to}, status=None)
            stages.append((opens(kept.url), opens(to)))
            if done.returncode != -signal.SIGKILL:
                break
    assert (done.returncode, len(stages) > 15) == (0, True), done.stderr
    assert [stage for stage, _ in groupby(stages)] == [(True, False), (False, False), (False, True)]
    fleet = becalm.Fleet(to, actor="tester")
    with closing(fleet._store):
        fleet.resume("moving", wait=False)
        finish(kept, fleet, to)


def finish(kept, fleet, url):
    spent = fleet.budgets()[0].spent.usd
    fleet.resume("deploy", wait=False)
    fleet.resume("tripwire:proofread", wait=False)
    fleet.approve(fleet.reviews("review")[0].id)
    fleet.resolve("in_doubt", happened=True, result="in_doubt 19.99")
    fleet.retry("failed", "refused")
    for id in ("waiting", "child", *stored_agents.HISTORIES):
        fleet.send(id, "go", None)
    work(url, *stored_agents.AGENTS)

    ids = {*STATUSES, "child", *stored_agents.HISTORIES}
    results = {run.id: fleet.show(run.id).result or run.status for run in fleet.ls()}
    assert results == {id: f"{id} 19.99" for id in ids} | {"cancelled": "cancelled", "cleaning_up": "cancelled"}
    (under_the_same_key,) = (line for line in kept.done if line.startswith("transfer "))
    shipped = [f"ship {id}" for id in ids - {"done", "cancelled"}]
    assert Counter(stored_agents.done) == Counter(["charge review", "proofread tripped", under_the_same_key, *shipped])
    assert fleet.budgets()[0].spent.usd - spent == Decimal("0.02"), "Only `bargain` is entered again."
    assert fleet.artifact("cancelled", "draft") == b"cancelled"

    assert fleet.verify_ledger(key=kept.public_key, against=kept.folder / "published").journals == len(ids)
    fleet.publish_ledger(kept.folder / "published")


def test_a_kept_ledger_and_receipt_verify(kept):
    stored = kept.fleet.verify_ledger(key=kept.public_key)
    published = kept.fleet.verify_ledger(kept.folder / "published", key=kept.public_key)
    receipt = kept.fleet.verify_ledger(kept.folder / "receipt.json", key=kept.public_key)

    assert stored.sealed and stored.size >= published.size > 0
    assert [(call.name, call.args["price"], call.result) for call in receipt.calls] == [
        ("refund", "19.99", "edited 19.99")
    ]
    assert [entry.actor for entry in receipt.entries if entry.kind == "approve"] == ["tester"]


def test_a_kept_bundle_replays(kept, tmp_path):
    with Cli("no-store.db", tmp_path) as cli:
        replayed = cli.json("replay", kept.folder / "bundle.json", HERE / "stored_agents.py")

    assert (replayed["id"], replayed["stopped"], replayed["calls"]) == ("set_aside", "pending", 2)
    assert [call["name"] for call in replayed["pending"]] == ["receive go"]


def test_a_kept_store_once_upgraded_has_the_schema_of_a_new_one(kept):
    def shape(url):
        fleet = becalm.Fleet(url)
        fleet.init()
        with closing(fleet._store), fleet._store.read() as tx:
            return [set(tx.run(query)) for query in SHAPE[kept.store]]

    new = shape(kept.new_url)
    assert all(new) and shape(kept.url) == new, "A new shape needs a new format. See CONTRIBUTING.md."


def test_what_this_code_would_keep_has_every_status_and_the_released_kinds_of_entry(tmp_path, postgres_server):
    subprocess.run([sys.executable, HERE / "write_store.py", tmp_path / "kept"], check=True)

    assert_nothing_of_this_machine(tmp_path / "kept")
    fleet = becalm.Fleet(tmp_path / "kept/sqlite/store.db")
    assert {run.id: run.status for run in fleet.ls(labels="team=checkout")} == {each: each for each in STATUSES}
    assert len({*kinds_of_entry(fleet), *NO_LONGER_WRITTEN}) >= KINDS_OF_ENTRY[1]


@pytest.mark.parametrize("format", range(1, FORMAT))
def test_what_is_kept_names_no_path_or_host(format):
    assert_nothing_of_this_machine(HERE / f"format-{format}")


def assert_nothing_of_this_machine(folder):
    for store in ("sqlite", "postgres"):
        written = b"".join(file.read_bytes() for file in (folder / store).rglob("*") if file.is_file())
        written += b"".join(bytes.fromhex(each.decode()) for each in re.findall(rb"'\\x([0-9a-f]+)'", written))
        assert b'File \\"stored_agents.py' in written and b'File \\"/' not in written
        for name in (str(HERE), "/tmp/", f"{getpass.getuser()}@{socket.gethostname()}", process.machine()):
            assert name.encode() not in written
