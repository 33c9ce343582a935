"""Writes what is kept of a format, when that is released: `.venv/bin/python tests/release/write_store.py`.

For SQLite and for PostgreSQL it keeps a store, its ledger's key and published folder, a receipt and a bundle.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import apsw

import becalm
from becalm.model.status import STATUSES
from becalm.store.migrations import FORMAT
from becalm.store.runs import claims, runs
from becalm.store.workers import workers

HERE = Path(__file__).parent
YEAR_S = 365 * 86400.0


def load_agents():
    """Under a bare file name, because the journal keeps tracebacks and they must not name this machine's folders."""
    module = sys.modules["stored_agents"] = ModuleType("stored_agents")
    exec(compile((HERE / "stored_agents.py").read_text(), "stored_agents.py", "exec"), vars(module))
    return module


def work(fleet, *agents):
    asyncio.run(becalm.Worker(agents, url=fleet._store.url, max_failures=3).run(until_idle=True))


def set_clock(fleet, offset_s):
    with fleet._store.write() as tx:
        tx.run("UPDATE fleet SET clock_offset = ?", offset_s)


def leave_every_kind_of_entry(fleet, agents):
    agents.deploy = 1
    for id, agent in agents.HISTORIES.items():
        fleet.start(agent.name, id=id, input={"item": id} | ({"key": "19.99"} if id == "valued" else {}))
    work(fleet, *agents.AGENTS)

    agents.deploy = 2
    fleet.resolve("resolved", happened=True, result="resolved 19.99")
    fleet.rewind("set_aside", to=0)
    fleet.retry("retried")
    fleet.approve(fleet.reviews("edited")[0].id, {"price": "19.99"})
    fleet.answer(fleet.reviews("asking")[0].id, "19.99")
    fleet.cancel("cleaning_up", clean_up=True)
    fleet.accept("accepted", name="search")
    fleet.rewind("rewound")
    for id in ("accepted", "unpatched"):
        fleet.send(id, "wake", None)
    work(fleet, *agents.AGENTS)


def leave_every_status(fleet, agents):
    @becalm.agent(name="order")
    async def changed_order(item: str) -> None:
        await agents.search("something else")

    for status in STATUSES:
        fleet.start(agents.order, status, id=status, labels={"team": "checkout"})
    work(fleet, agents.order)
    fleet.cancel("cancelled")
    fleet.send("refused", "go", None)
    work(fleet, changed_order)
    fleet.pause("paused", id="deploy", reason="a deploy")
    for status in ("paused", "queued", "running"):
        fleet.send(status, "go", None)
    with fleet._store.write() as tx:  # As a worker on another machine leaves it when it is killed.
        lost = workers.WorkerRow(["order"], "", 1, id="lost", host="elsewhere", machine="elsewhere", pid=1)
        workers.register(tx, lost, 1)
        claims.claim(tx, lost.id, runs.numbered([runs.get(tx, "running").n]), 1)


def fill(url, kept, scratch):
    """Fill the store, and write beside it what users keep outside one."""
    kept.mkdir(parents=True)
    key = os.environ["BECALM_LEDGER_KEY"] = f"{scratch}/{kept.name}.key"
    agents, fleet = load_agents(), becalm.Fleet(url, actor="tester")
    fleet.init()
    set_clock(fleet, -5 * YEAR_S)  # So that its timers are due wherever it is opened.
    public_key = fleet.init_ledger(origin="example.com/kept").public_key
    fleet.set_budget("cap", all=True, usd=5)
    fleet.set_breaker("bank")
    leave_every_kind_of_entry(fleet, agents)
    leave_every_status(fleet, agents)
    fleet.resolve("just_resolved", happened=True, result="just_resolved 19.99")

    fleet.publish_ledger(kept / "published")
    (kept / "receipt.json").write_text(fleet.receipt("edited"))
    (kept / "bundle.json").write_bytes(fleet.export("set_aside"))
    (kept / "world.json").write_text(json.dumps({"public_key": public_key, "done": agents.done}, indent=1) + "\n")
    shutil.copyfile(key, kept / "ledger-key")
    set_clock(fleet, 0.0)
    fleet._store.close()


def write_sqlite(kept, scratch):
    fill(f"{scratch}/fleet.db", kept, scratch)
    # A vacuum leaves out deleted rows, such as those of this machine's workers.
    apsw.Connection(f"{scratch}/fleet.db").execute("VACUUM INTO ?", (str(kept / "store.db"),))
    apsw.Connection(str(kept / "store.db")).execute("PRAGMA journal_mode = WAL").fetchall()


def write_postgres(kept, scratch):
    from support import postgres

    with postgres.running() as server:
        fill(server.url(), kept, scratch)
        dump = [server.bin / "pg_dump", "--no-owner", "--no-privileges", "--rows-per-insert=1000", server.url()]
        lines = subprocess.run(dump, check=True, capture_output=True, text=True).stdout.splitlines(keepends=True)
    # Left out: comments, psql's own commands, and a setting that only newer servers know.
    not_plain = ("--", "\\", "SET transaction_timeout", "\n")
    (kept / "store.sql").write_text("".join(line for line in lines if not line.startswith(not_plain)))


def write(kept):
    if kept.exists():
        sys.exit(f"{kept} exists. Delete it first, but only if no release has written its format.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = scratch
        write_sqlite(kept / "sqlite", scratch)
        write_postgres(kept / "postgres", scratch)


if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))
    write(Path(sys.argv[1]) if sys.argv[1:] else HERE / f"format-{FORMAT}")
