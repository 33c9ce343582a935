"""How long each page and list takes with many runs in the store: python benchmarks/console.py [--runs N]"""

import argparse
import time

import httpx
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
ADDRESSES = """
    / /runs /runs?status=paused /runs?status=failed /runs?agent=absent /runs?labels=team%3Dt3 /runs?labels=team%3Dabsent
    /runs?since=1ms /runs?cursor=run-100 /runs/real /reviews /reviews?closed=true /reviews/{review} /doubts /holds
    /holds/team /pause /pause?labels=team%3Dt3 /budgets /budgets?span=30d /workers /history /history?everything=true
    /history?everything=true&actor=absent /history?run=real /metrics /api/v1/status /api/v1/runs
    /api/v1/runs?status=queued /api/v1/reviews /api/v1/holds /api/v1/history /api/v1/budgets /api/v1/spend
""".split()  # noqa: SIM905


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


def age(fleet: becalm.Fleet) -> None:
    """Write the rows that a week's work would leave, which is far quicker than doing it."""
    with fleet._store.write() as tx:
        tx.run(
            """UPDATE runs SET ready_at = NULL, status = CASE n % 100
                   WHEN 1 THEN 'failed' WHEN 2 THEN 'review' WHEN 3 THEN 'in_doubt' ELSE 'done' END
               WHERE n % 100 < 95 AND id <> 'real'"""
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
        for id in tx.column("SELECT id FROM runs WHERE status = 'queued' LIMIT 200"):
            holds.place(tx, SYSTEM, Scope(ids=(id,)), "Tripwire.", kind="tripwire", detail={"name": "think"})
        done = tx.column("SELECT id FROM runs WHERE status = 'done'")
        events.add_all(tx, SYSTEM, [NewEvent("done", id) for id in done])


def measure(what: str, fleet: becalm.Fleet, client: httpx.Client, times: int, every: bool) -> None:
    if fleet._store.dialect.name != "sqlite":
        with fleet._store.write() as tx:
            tx.run("ANALYZE")  # As autovacuum would have, had the rows come over time.
    review, took = fleet.reviews("real")[0].id, {}

    def get(address: str) -> float:
        began = time.perf_counter()
        client.get(address.format(review=review)).raise_for_status()
        return (time.perf_counter() - began) * 1000

    for address in ADDRESSES:
        took[address] = median(lambda address=address: get(address), times)
    for place, address in enumerate(sorted(took, key=lambda address: -took[address])):
        if every or place < 4 or took[address] >= TARGET_MS:
            report(f"{what}: {address}", f"{took[address]:.0f} ms", f"under {TARGET_MS} ms", took[address] < TARGET_MS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--times", type=int, default=5, help="Requests for each address. The median counts.")
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--every", action="store_true", help=f"Print all {len(ADDRESSES)}, not only the slowest.")
    options = parser.parse_args()
    for kind in options.store or STORES:
        with stores(kind) as new_store, new_store() as url:
            fleet = becalm.Fleet(url)
            fleet.set_budget("daily", all=True, usd=1000, per="day")
            fleet.start(writer, id="real")
            work_until_idle(url, writer)
            queue(fleet, max(options.runs, 200))
            fleet.pause(labels="team=t3", reason="Benchmark.", id="team")
            with serving(fleet) as site:
                measure(f"{kind}, all queued", fleet, site.client(), options.times, options.every)
                age(fleet)
                measure(f"{kind}, mostly done", fleet, site.client(), options.times, options.every)


if __name__ == "__main__":
    main()
