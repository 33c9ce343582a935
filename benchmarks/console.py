"""How long each page takes with many runs and active holds: python benchmarks/console.py [--runs N] [--holds N]"""

import argparse
import os
import tempfile
import time

import httpx
import psycopg
from common import STORES, median, report, stores, work_until_idle
from support.web import serving

import becalm
from becalm.journal import storage
from becalm.journal.entries import start_entry
from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope
from becalm.store import events
from becalm.store.events import NewEvent
from becalm.store.holds import holds
from becalm.store.runs import runs
from becalm.store.runs.runs import NewRun

TARGET_MS = 200
AT_ONCE = 5000
PAGES = """
    / /runs /runs?status=paused /runs?status=failed /runs?agent=absent /runs?labels=team%3Dt3 /runs?labels=team%3Dabsent
    /runs?since=1ms /runs?id=n-777 /runs?cursor=run-100 /runs/real /runs/run-98 /reviews /reviews?closed=true
    /reviews/{review} /doubts /holds /holds/team /holds/{hold} /holds/budget:each /pause?agent= /pause?labels=team%3Dt3
    /budgets /budgets?span=30d /schedules /limits /workers /history /history?everything=true /history?kind=approve
    /history?everything=true&actor=absent /history?run=real /history?until=2020-01-01
""".split()  # noqa: SIM905
OTHERS = "/metrics /api/v1/status /api/v1/runs?status=queued /api/v1/holds /api/v1/history /api/v1/spend".split()  # noqa: SIM905
"""Not pages, so they have no target. `status` lists every active hold."""


@becalm.step
async def think(turn: int) -> str:
    becalm.spend(usd="0.001", tokens=100)
    return "words " * 50


@becalm.effect(review=True)
async def send(text: str) -> None: ...


@becalm.agent
async def writer() -> None:
    await send([await think(turn) for turn in range(60)][-1])


def queue(fleet: becalm.Fleet, count: int) -> None:
    for first in range(0, count, AT_ONCE):
        new = [
            NewRun(
                id, "writer", {"team": f"t{n % 10}"}, storage.to_bytes(start_entry(id, "writer", [], from_json=True))
            )
            for n in range(first, min(first + AT_ONCE, count))
            if (id := f"run-{n}")
        ]
        with fleet._store.write() as tx:
            runs.create(tx, new)
            events.add_all(tx, fleet._actor, [NewEvent("start", run.id, data={"agent": "writer"}) for run in new])


def trip(fleet: becalm.Fleet, count: int, among: int) -> None:
    """Place the holds of a budget for each run, on runs from all over the store."""
    with fleet._store.write() as tx:
        for id in (f"run-{among - 2 - n * (among // count)}" for n in range(count)):
            detail = {"budget": "each", "run": id, "need": [None, None, 1], "unit": "usd", "by": id}
            holds.place(tx, SYSTEM, Scope(ids=(id,)), "Budget each has no room.", kind="budget", detail=detail)


def age(fleet: becalm.Fleet) -> None:
    """Write the rows that a week's work would leave, which is far quicker than doing it."""
    with fleet._store.write() as tx:
        tx.run(
            """UPDATE runs SET ready_at = NULL, status = CASE n % 100
                   WHEN 1 THEN 'failed' WHEN 2 THEN 'review' WHEN 3 THEN 'in_doubt' ELSE 'done' END
               WHERE id <> 'real' AND id NOT IN (SELECT run FROM holds WHERE run IS NOT NULL)
                     AND n % 100 < 95"""
        )
        tx.run(
            """INSERT INTO spend (run, name, hour, agent, usd, tokens, calls, estimated)
               SELECT n, 'think', ? - n % 168, agent, 1000000 * (n * 7919 % 10007), 100, 1, 0
               FROM runs WHERE id <> 'real'""",
            int(tx.now // 3600),
        )
        tx.run(
            """INSERT INTO reviews (id, run, status, request, response, opened_at)
               SELECT 'review-' || r.n, r.n, CASE r.status WHEN 'review' THEN 'open' ELSE 'approved' END,
                      v.request, v.response, v.opened_at
               FROM runs r CROSS JOIN reviews v WHERE r.n % 10 = 2"""
        )
        done = tx.column("SELECT id FROM runs WHERE status = 'done'")
        events.add_all(tx, SYSTEM, [NewEvent("done", id) for id in done])


def analyse(fleet: becalm.Fleet) -> None:
    """As autovacuum would have, had the rows come over time."""
    if fleet._store.dialect.name != "sqlite":
        with psycopg.connect(fleet._store.url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")


def measure(what: str, fleet: becalm.Fleet, client: httpx.Client, times: int, every: bool) -> None:
    analyse(fleet)
    fleet.ledger(limit=1)  # Signs what was added.
    names = {"review": fleet.reviews("real")[0].id, "hold": fleet.hold("budget:each").holds[0].id}

    def get(address: str) -> float:
        began = time.perf_counter()
        client.get(address.format(**names)).raise_for_status()
        return (time.perf_counter() - began) * 1000

    took = {address: median(lambda address=address: get(address), times) for address in (*PAGES, *OTHERS)}
    for place, address in enumerate(sorted(PAGES, key=lambda address: -took[address])):
        if every or place < 4 or took[address] >= TARGET_MS:
            report(f"{what}: {address}", f"{took[address]:.0f} ms", f"under {TARGET_MS} ms", took[address] < TARGET_MS)
    for address in sorted(OTHERS, key=lambda address: -took[address])[: None if every else 2]:
        report(f"{what}: {address}", f"{took[address]:.0f} ms")


def fill(fleet: becalm.Fleet, runs: int, held: int) -> None:
    fleet.set_budget("daily", all=True, usd=1000, per="day")
    fleet.set_budget("each", all=True, usd=1, each_run=True)
    fleet.start(writer, id="real")
    work_until_idle(fleet._store.url, writer)
    fleet.set_limit("pace", uses="upstream", rate="50/s")
    fleet.set_schedule("nightly", writer, cron="30 2 * * *")
    queue(fleet, runs)
    analyse(fleet)
    trip(fleet, held, runs)
    fleet.pause(labels="team=t3", reason="Benchmark.", id="team")
    fleet.init_ledger()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--holds", type=int, default=10_000, help="Each is active, and on a run of its own.")
    parser.add_argument("--times", type=int, default=3, help="Requests for each address. The median counts.")
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--every", action="store_true", help=f"Print all {len(PAGES)} pages, not only the slowest.")
    options = parser.parse_args()
    for kind in options.store or STORES:
        with stores(kind) as new_store, new_store() as url, tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CONFIG_HOME"] = folder  # Where a ledger on PostgreSQL keeps its key.
            fleet = becalm.Fleet(url)
            fill(fleet, max(options.runs, 200), max(1, min(options.holds, options.runs // 2)))
            with serving(fleet) as site:
                measure(f"{kind}, all queued", fleet, site.client(), options.times, options.every)
                age(fleet)
                measure(f"{kind}, mostly done", fleet, site.client(), options.times, options.every)
        report(f"{kind}: the machine's load over the last minute", f"{os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
