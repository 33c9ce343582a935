"""A pause of many live agents over many worker processes on PostgreSQL, and what each part costs the server.

The server has its default settings, and pg_stat_statements to count. Each agent counts its own steps in a shared file.
"""

import argparse
import asyncio
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
import psycopg
from common import marks, postgres_server, report, server_cpu_s

import becalm

PATIENCE_S, SAMPLE_S = 600, 10
BEGUN, ENDED, WRONG, BEGAN_AT, ENDED_AT = range(5)
FIELDS = 5
"""For each agent: how many steps began and ended, how many came out of order, and when the last began and ended."""


@becalm.step
async def think(path: str, agent: int, number: int, seconds: float) -> int:
    seen, own = marks(path), agent * FIELDS
    seen[own + WRONG] += number != seen[own + BEGUN] or number != seen[own + ENDED]
    seen[own + BEGUN] += 1
    seen[own + BEGAN_AT] = time.monotonic()
    await asyncio.sleep(seconds)
    seen[own + ENDED] += 1
    seen[own + ENDED_AT] = time.monotonic()
    return number + 1


@becalm.agent
async def endless(path: str, agent: int, step_s: float) -> None:
    """Its first step is cut to any part of the usual length, so that the fleet's steps end evenly over time."""
    number = await think(path, agent, 0, step_s * (agent * 0.618 % 1))
    while True:
        number = await think(path, agent, number, step_s)


class Used(NamedTuple):
    """Running totals."""

    statements: float
    commits: float
    wal_bytes: float
    table_bytes: float
    server_s: float
    workers_s: float
    steps: float

    def less(self, other: "Used") -> "Used":
        return Used(*(own - theirs for own, theirs in zip(self, other, strict=True)))

    def each(self, count: float) -> "Used":
        return Used(*(own / count for own in self))


class Bench:
    """The fleet, and what watches it from outside."""

    def __init__(self, url: str, path: str, supervisor: psutil.Process) -> None:
        self.fleet, self.db, self._marks = becalm.Fleet(url), psycopg.connect(url, autocommit=True), marks(path)
        self._supervisor = supervisor

    def column(self, field: int) -> list[float]:
        return self._marks[field::FIELDS].tolist()

    def wait_until(self, done: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not done():
            if time.monotonic() > deadline or self._supervisor.status() == psutil.STATUS_ZOMBIE:
                raise RuntimeError("The workers did not get there.")
            time.sleep(0.25)

    def memory(self) -> int:
        return sum(each.memory_info().rss for each in self._supervisor.children())

    def used(self) -> Used:
        sql = """SELECT (SELECT sum(calls) FROM pg_stat_statements), pg_snapshot_xmax(pg_current_snapshot())::text,
                        pg_current_wal_lsn() - '0/0', pg_database_size(current_database())"""
        (counted,) = self.db.execute(sql)
        workers_s = sum(sum(each.cpu_times()[:2]) for each in self._supervisor.children())
        return Used(*map(float, counted), server_cpu_s(), workers_s, sum(self.column(ENDED)))

    def slowest(self) -> list[tuple[float, int, str]]:
        sql = "SELECT total_exec_time, calls, query FROM pg_stat_statements ORDER BY 1 DESC LIMIT 10"
        return self.db.execute(sql).fetchall()


@contextmanager
def workers(url: str, processes: int, agents: int) -> Iterator[psutil.Process]:
    options = ["--processes", str(processes), "--concurrency", str(math.ceil(agents / processes))]
    command = [sys.executable, "-m", "becalm", "--url", url, "worker", "capacity", *options]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stderr=log, cwd=Path(__file__).parent) as supervisor,
    ):
        try:
            yield psutil.Process(supervisor.pid)
        finally:
            supervisor.kill()  # A drain would only be a second pause.
            log.seek(0)
            if warnings := [line for line in log if " INFO " not in line]:
                print(f"\nThe workers logged {len(warnings):,} warnings. The first:\n", *warnings[:10], sep="")


def show(what: str, used: Used) -> None:
    figures = f"{used.statements:11.2f}{used.commits:9.3f}{used.wal_bytes:11,.0f}{used.table_bytes:13,.0f}"
    print(f"{what:<10}{figures}{used.server_s * 1e6:11,.0f}{used.workers_s * 1e6:12,.0f}{used.steps:7.2f}")


def measure(bench: Bench, folder: Path, options: argparse.Namespace) -> None:
    agents, fleet = options.agents, bench.fleet
    bench.wait_until(lambda: len(fleet.workers()) == options.processes)
    empty, idle, began = bench.memory(), bench.used(), time.monotonic()
    rows = [{"id": f"a{n}", "path": str(folder / "marks"), "agent": n, "step_s": options.step} for n in range(agents)]
    (folder / "rows.json").write_text(json.dumps(rows))
    fleet.start_from("endless", folder / "rows.json")
    bench.wait_until(lambda: all(bench.column(BEGUN)))
    report(f"{agents:,} agents in {options.processes} processes, all started", f"{time.monotonic() - began:.1f} s")

    started = bench.used()
    time.sleep(SAMPLE_S)
    working, memory = bench.used(), bench.memory()
    step = working.less(started).each(working.steps - started.steps)
    rate = f"{(working.steps - started.steps) / SAMPLE_S:,.0f}"
    report(f"Steps a second, with steps of {options.step:g} s", rate, f"{agents / options.step:,.0f} are due")
    report("Memory of the workers", f"{memory / 1e6:,.0f} MB", f"{(memory - empty) / agents / 1000:.1f} KB an agent")

    asked = time.monotonic()
    pause = fleet.pause(all=True, id="hold", reason="benchmark", timeout=PATIENCE_S)
    quiet_at, paused, counts = time.monotonic(), bench.used(), bench.column(BEGUN)
    report("Time to quiet", f"{quiet_at - asked:.1f} s", f"a step takes {options.step:g} s")
    report("Quiet after the last step's end", f"{quiet_at - max(bench.column(ENDED_AT)):.2f} s")
    recorded = [calls for (calls,) in bench.db.execute("SELECT calls FROM becalm.runs ORDER BY substr(id, 2)::int")]
    bench.db.execute("ANALYZE")  # As autovacuum would in a longer hold. The plans must still suit a moving fleet.
    time.sleep(1)
    if not pause.quiet or not counts == recorded == bench.column(BEGUN) == bench.column(ENDED):
        raise RuntimeError("The fleet was not quiet, or the store does not have every step that ended.")

    held, asked = bench.used(), time.monotonic()
    resume = fleet.resume("hold", timeout=PATIENCE_S)
    bench.wait_until(lambda: min(bench.column(BEGAN_AT)) > asked)
    resumed = bench.used()
    report("Time to resume, until each has begun a step", f"{time.monotonic() - asked:.1f} s")
    wrong = int(sum(bench.column(WRONG))) + agents - resume.resumed
    report(f"Of {resumed.steps:,.0f} steps, repeated or lost", str(wrong), "none", not wrong)

    print(f"\n{'For each':<10} statements  commits  WAL bytes  table bytes  server µs  workers µs  steps")
    show("step", step)
    for what, used in ("start", started.less(idle)), ("pause", paused.less(working)), ("resume", resumed.less(held)):
        show(what, used.each(agents))
    print("Those of a start, a pause and a resume are for one agent, and include its steps that ended meanwhile.")
    for ms, calls, query in bench.slowest() if options.statements else ():
        print(f"{ms / 1000:7.1f} s {calls:8,}  {' '.join(query.split())[:200]}")
    if wrong:
        sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=100_000)
    parser.add_argument("--processes", type=int, default=8)
    parser.add_argument("--step", type=float, default=45, help="the seconds that each step takes")
    parser.add_argument("--statements", action="store_true", help="also list those that took the server longest")
    options = parser.parse_args()
    with postgres_server() as server, tempfile.TemporaryDirectory() as folder:
        server.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
        server.stop()
        server.start()
        server.sql("CREATE EXTENSION pg_stat_statements")
        becalm.Fleet(server.url()).init()
        Path(folder, "marks").write_bytes(bytes(8 * FIELDS * options.agents))
        with workers(server.url(), options.processes, options.agents) as supervisor:
            measure(Bench(server.url(), f"{folder}/marks", supervisor), Path(folder), options)


if __name__ == "__main__":
    main()
