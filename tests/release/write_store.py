"""Writes the store that is kept for the current format: `.venv/bin/python tests/release/write_store.py`."""

import asyncio
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import apsw

import becalm
from becalm.model.status import STATUSES
from becalm.store import claims, runs, workers
from becalm.store.migrations import FORMAT

HERE = Path(__file__).parent


def load_agents():
    """Under a bare file name, because the journal keeps tracebacks and they must not name this machine's folders."""
    module = sys.modules["stored_agents"] = ModuleType("stored_agents")
    exec(compile((HERE / "stored_agents.py").read_text(), "stored_agents.py", "exec"), vars(module))
    return module


def fill(url):
    """Leave one run in each status, with the status as its id."""

    def work(agent):
        asyncio.run(becalm.Worker(agent, url=url).run(until_idle=True))

    @becalm.agent(name="order")
    async def changed_order(item: str) -> None:
        await agents.search("something else")

    agents, fleet = load_agents(), becalm.Fleet(url, actor="tester")
    fleet.init()
    fleet.set_budget("cap", all=True, usd=5)
    for status in STATUSES:
        fleet.start(agents.order, status, id=status, labels={"team": "checkout"})
    work(agents.order)
    fleet.cancel("cancelled")
    fleet.send("refused", "go", None)
    work(changed_order)
    fleet.pause("paused", id="deploy", reason="a deploy")
    for status in ("paused", "queued", "running"):
        fleet.send(status, "go", None)
    with fleet._store.write() as tx:  # As a worker on another machine leaves it when it is killed.
        lost = workers.WorkerRow(["order"], "", 1, id="lost", host="elsewhere", machine="elsewhere", pid=1)
        workers.register(tx, lost, 1)
        claims.claim(tx, lost.id, runs.numbered([runs.get(tx, "running").n]), 1)


def write(kept):
    if kept.exists():
        sys.exit(f"{kept} exists. Delete it first, but only if no release has written its format.")
    with tempfile.TemporaryDirectory() as folder:
        fill(f"{folder}/fleet.db")
        # A vacuum leaves out deleted rows, such as those of this machine's workers.
        apsw.Connection(f"{folder}/fleet.db").execute("VACUUM INTO ?", (str(kept),))
    apsw.Connection(str(kept)).execute("PRAGMA journal_mode = WAL").fetchall()


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else HERE / f"format-{FORMAT}.db")
