"""Many live agents on one worker, many finished runs in the store, and how long becalm takes to load."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import STORES, NewStore, marks, median, report, stores, work_until_idle, worker_process
from pausing import wait_for_all

import becalm
from becalm.journal import storage
from becalm.journal.entries import start_entry
from becalm.store.database import Store
from becalm.store.runs import runs

STEP_S, SETTLE_S = 10.0, 4.0
FEW = 1000


@becalm.step
async def think(path: str, agent: int, number: int) -> None:
    began_at = marks(path)
    began_at[agent] = time.monotonic()
    await asyncio.sleep(STEP_S)
    began_at[-1] = time.monotonic()


@becalm.agent
async def endless(path: str, agent: int) -> None:
    for number in range(10**9):
        await think(path, agent, number)


@becalm.agent
async def brief() -> None:
    await becalm.uuid()


def resident_bytes(pid: int) -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) * 1024


def live_agents(new_store: NewStore, kind: str, agents: int) -> None:
    with new_store() as url, tempfile.NamedTemporaryFile() as file, tempfile.TemporaryDirectory() as folder:
        os.truncate(file.name, 8 * (agents + 1))
        times, fleet, rows = marks(file.name), becalm.Fleet(url), Path(folder, "rows.json")
        with worker_process(url, endless, concurrency=agents) as pid:
            while not fleet.workers():
                time.sleep(0.05)
            empty, live, parked = resident_bytes(pid), [], []
            for wave in range(2):  # Memory that the first wave gave back is what the second one uses.
                for agent in range(agents):
                    times[agent] = 0.0
                given = [{"id": f"{wave}-{agent}", "path": file.name, "agent": agent} for agent in range(agents)]
                rows.write_text(json.dumps(given))
                fleet.start_from(endless, rows, labels={"wave": str(wave)})
                wait_for_all(times[:-1])
                live.append(resident_bytes(pid) - empty)
                if not fleet.pause(labels=f"wave={wave}", reason="benchmark").quiet:
                    raise RuntimeError("The fleet was not quiet.")
                quiet_s = time.monotonic() - times[-1]
                time.sleep(SETTLE_S)
                parked.append(resident_bytes(pid))
    what, each = f"{kind}: {agents:,} live agents", live[0] / agents / 1000
    report(f"{what}, quiet after the last step's end", f"{quiet_s:.2f} s", "under 2 s", quiet_s < 2)
    report(f"{what}, memory for each", f"{each:.1f} KB", "under 50 KB", each < 50)
    report(f"{what}, growth for each that is parked", f"{(parked[1] - parked[0]) / agents / 1000:.1f} KB")


def fill(url: str, count: int) -> None:
    store = Store(url)
    for at in range(0, count, 10_000):
        ids = [f"old-{number}" for number in range(at, min(at + 10_000, count))]
        starts = [storage.to_bytes(start_entry(id, "brief", {}, from_json=False)) for id in ids]
        with store.write() as tx:
            runs.create(
                tx, [runs.NewRun(id, "brief", {"team": "a"}, body) for id, body in zip(ids, starts, strict=True)]
            )
            tx.run("UPDATE runs SET status = 'done', ready_at = NULL WHERE status = 'queued'")
    if store.dialect.name == "postgresql":  # As autovacuum would have by now.
        with store.write() as tx:
            tx.run("ANALYZE runs, tags, journal")


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def operations(new_store: NewStore, finished: int) -> dict[str, float]:
    with new_store() as url:
        fill(url, finished)
        fleet = becalm.Fleet(url)

        def pause() -> float:
            seconds = timed(lambda: fleet.pause(labels="team=a", id="hold", reason="benchmark"))
            fleet.resume("hold", wait=False)
            return seconds

        def claim() -> float:
            for _ in range(50):
                fleet.start(brief, labels={"team": "a"})
            return work_until_idle(url, brief)

        found = {"claiming": median(claim, 7)}
        for _ in range(200):
            fleet.start(brief, labels={"team": "a"})
        found["pausing"] = median(pause, 21)
        found["listing"] = median(partial(timed, lambda: (fleet.ls(limit=100), fleet.ls(status="queued"))), 21)
        return found


def loading() -> None:
    commands = {
        "becalm --help": ["-m", "becalm", "--help"],
        "import becalm, and first use": ["-c", "import becalm; becalm.step"],
    }
    for what, arguments in commands.items():
        run = partial(subprocess.run, [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        seconds = median(partial(timed, run), 9)
        report(what, f"{seconds:.2f} s", "under 0.3 s", seconds < 0.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--agents", type=int, default=10_000)
    parser.add_argument("--finished", type=int, default=1_000_000)
    options = parser.parse_args()
    loading()
    for kind in options.store or STORES:
        with stores(kind) as new_store:
            live_agents(new_store, kind, options.agents)
            few, many = operations(new_store, FEW), operations(new_store, options.finished)
        for name, seconds in many.items():
            what, target = f"{kind}: {name} with {options.finished:,} finished runs", f"2x {few[name] * 1000:.1f} ms"
            report(what, f"{seconds * 1000:.1f} ms", target, seconds <= 2 * few[name])


if __name__ == "__main__":
    main()
