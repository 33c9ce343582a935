"""Whether one hold, trip or child costs more when there are ten times as many, and what a large cancel takes.

Costs are CPU time, so that a busy machine and a slow disk do not count. On PostgreSQL they include the server's.
"""

import argparse
import asyncio
import gc
import json
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from common import STORES, NewStore, report, server_cpu_s, stores

import becalm
from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope
from becalm.store.database import Store
from becalm.store.holds.holds import place

MOST_GROWTH = 1.5
PLACED, LIFTS, IN_TURN = 200, 40, 100
Costs = dict[str, float]


@becalm.step
async def work(number: int) -> int:
    return number


@becalm.agent
async def two_steps() -> None:
    await work(1)
    await work(2)


@becalm.agent
async def child(number: int) -> int:
    return number


@becalm.step
async def cpu_so_far() -> float:
    return cpu_s()


@becalm.agent
async def parent(count: int) -> tuple[int, float, float]:
    """Gives the sum of its children's results, and the cost of one that goes with the rest and of one by itself."""
    began = await cpu_so_far()
    children = await asyncio.gather(*(becalm.spawn(child, number) for number in range(count - IN_TURN)))
    total = sum(await asyncio.gather(*(each.result() for each in children)))
    between = await cpu_so_far()
    for number in range(count - IN_TURN, count):
        total += await (await becalm.spawn(child, number)).result()
    return total, (between - began) / (count - IN_TURN), (await cpu_so_far() - between) / IN_TURN


def cpu_s() -> float:
    return time.process_time() + server_cpu_s()


@contextmanager
def costing(costs: Costs, what: str, count: int) -> Iterator[None]:
    gc.collect()
    began = cpu_s()
    yield
    costs[what] = (cpu_s() - began) / count


@contextmanager
def worker_here(url: str) -> Iterator[None]:
    worker = becalm.Worker(two_steps, url=url)
    thread = threading.Thread(target=lambda: asyncio.run(worker.run()))
    thread.start()
    try:
        while not becalm.Fleet(url).workers():
            time.sleep(0.01)
        yield
    finally:
        worker.stop()
        thread.join()


def start_many(fleet: becalm.Fleet, count: int) -> list[str]:
    ids = [f"run-{number}" for number in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.json").write_text(json.dumps([{"id": id} for id in ids]))
        fleet.start_from(two_steps, Path(folder, "rows.json"))
    return ids


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise RuntimeError(f"Expected {wanted} for {what}, and found {found}.")


def holds(url: str, count: int, costs: Costs) -> None:
    """It times the last holds to be placed, each of which a worker hears of, and the first to be lifted."""
    fleet = becalm.Fleet(url)
    fleet.pause(all=True, id="all", reason="benchmark")
    ids = start_many(fleet, count)
    with Store(url).write() as tx:
        for id in ids[:-PLACED]:
            place(tx, SYSTEM, Scope(ids=(id,)), "benchmark", id=f"hold-{id}")
    with worker_here(url):
        with costing(costs, "placing a run's own hold", PLACED):
            for id in ids[-PLACED:]:
                fleet.pause(id, id=f"hold-{id}", reason="benchmark")
        fleet.resume("all")
        with costing(costs, "lifting one, and resuming its run", LIFTS):
            resumed = [fleet.resume(f"hold-{id}").resumed for id in ids[:: count // LIFTS][:LIFTS]]
    expect("paused runs", fleet.status().runs["paused"], count - len(resumed))


def trips(url: str, count: int, costs: Costs) -> None:
    fleet = becalm.Fleet(url)
    fleet.set_budget("each", all=True, each_run=True, calls=1)
    start_many(fleet, count)
    with costing(costs, "a run that trips its own budget", count):
        asyncio.run(becalm.Worker(two_steps, url=url).run(until_idle=True))
    expect("paused runs", fleet.status().runs["paused"], count)


def children(url: str, count: int, costs: Costs) -> None:
    fleet = becalm.Fleet(url)
    run = fleet.start(parent, count)
    asyncio.run(becalm.Worker([parent, child], url=url).run(until_idle=True))
    total, costs["a child, all started at once"], costs["one more, awaited by itself"] = fleet.result(run.id, timeout=1)
    expect("the parent's result", total, sum(range(count)))


CASES = {"holds": holds, "trips": trips, "children": children}


def growth(new_store: NewStore, kind: str, case: str, few: int, many: int) -> None:
    costs: dict[int, Costs] = {few: {}, many: {}}
    for count, found in costs.items():
        with new_store() as url:
            CASES[case](url, count, found)
    for what, large in costs[many].items():
        ratio, each = large / costs[few][what], f"{costs[few][what] * 1000:.2f}, {large * 1000:.2f} ms"
        report(f"{kind}: {what}", each, f"{ratio:.2f} times; at most {MOST_GROWTH}", ratio <= MOST_GROWTH)


def _cancel_all(url: str, results: Any) -> None:
    fleet, here = becalm.Fleet(url), psutil.Process()
    fleet.workers()
    before, began = here.memory_info().rss, time.process_time()
    results.send(before)
    results.send((len(fleet.cancel(all=True).runs), time.process_time() - began))
    results.recv()


def cancelling(new_store: NewStore, kind: str, count: int) -> None:
    """The command has a process of its own, and this one keeps asking for the lock that a worker's commit needs."""
    with new_store() as url:
        start_many(becalm.Fleet(url), count)
        store, context = Store(url), multiprocessing.get_context("spawn")
        results, theirs = context.Pipe()
        process = context.Process(target=_cancel_all, args=(url, theirs), daemon=True)
        process.start()
        theirs.close()
        before, server_s, most, longest_s = results.recv(), server_cpu_s(), 0, 0.0
        while not results.poll() and process.is_alive():
            asked = time.monotonic()
            with store.transaction("shared"):
                longest_s = max(longest_s, time.monotonic() - asked)
            most = max(most, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.02)
        cancelled, used_s = results.recv()
        used_s += server_cpu_s() - server_s
        results.send(None)
        process.join()
        expect("cancelled runs", (cancelled, becalm.Fleet(url).status().runs["cancelled"]), (count, count))
    what = f"{kind}: cancelling {count:,} runs"
    report(f"{what}, CPU time", f"{used_s:.1f} s")
    report(f"{what}, memory that it adds", f"{(most - before) / 1e6:.0f} MB")
    report(f"{what}, longest wait for the lock", f"{longest_s:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--case", choices=[*CASES, "cancel"], action="append")
    parser.add_argument("--few", type=int, default=1_000)
    parser.add_argument("--many", type=int, default=10_000)
    parser.add_argument("--cancel", type=int, default=100_000, help="how many runs to cancel")
    options = parser.parse_args()
    print(f"CPU time for each, among {options.few:,} and among {options.many:,}")
    for kind in options.store or STORES:
        with stores(kind) as new_store:
            for case in options.case or [*CASES, "cancel"]:
                if case == "cancel":
                    cancelling(new_store, kind, options.cancel)
                else:
                    growth(new_store, kind, case, options.few, options.many)


if __name__ == "__main__":
    main()
