"""No-op steps a second, beside the bare database with one synced commit per step."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import NamedTuple
from unittest.mock import patch

import apsw
import psycopg
from common import STORES, NewStore, report, server_cpu_s, stores, work_until_idle
from publishing import spread

import becalm
from becalm.store.keyring import VARIABLE, new_key

BODY = b"x" * 200
BARE_COMMITS = 3000
RUNS = 200


class Speed(NamedTuple):
    """Steps a second."""

    wall: float
    cpu: float
    """Of the worker's and the server's CPU time."""


@becalm.step
async def nothing(number: int) -> int:
    return number


@becalm.step(reserve_usd="0.01")
async def one_cent(number: int) -> int:
    becalm.spend(usd="0.01")
    return number


@becalm.step(reserve_usd="0.02")
async def two_cents(number: int) -> int:
    becalm.spend(usd="0.02")
    return number


WORK = {"free": [nothing], "paying": [one_cent], "alternating": [one_cent, two_cents]}


@becalm.agent
async def counter(steps: int, work: str) -> None:
    for number, step in zip(range(steps), cycle(WORK[work]), strict=False):
        await step(number)


def bare(new_store: NewStore) -> float:
    with new_store() as url:
        if url.startswith("sqlite"):
            db = apsw.Connection(url.removeprefix("sqlite:///") + ".bare")
            db.execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON").fetchall()
            db.execute("CREATE TABLE steps (run INTEGER, seq INTEGER, body BLOB, PRIMARY KEY (run, seq))")
            insert = "INSERT INTO steps VALUES (?, ?, ?)"
        else:
            db = psycopg.connect(url, autocommit=True)
            db.execute("CREATE TABLE becalm.steps (run INTEGER, seq INTEGER, body BYTEA, PRIMARY KEY (run, seq))")
            insert = "INSERT INTO becalm.steps VALUES (%s, %s, %s)"
        began = time.perf_counter()
        for number in range(BARE_COMMITS):
            db.execute(insert, (number % 200, number, BODY))
        rate = BARE_COMMITS / (time.perf_counter() - began)
        db.close()
        return rate


def speed(new_store: NewStore, steps: int, work: str = "free", *, budget: bool = False) -> Speed:
    with new_store() as url:
        fleet = becalm.Fleet(url)
        if budget:
            fleet.set_budget("shared", all=True, usd=1_000_000)
        found = work_off(fleet, url, steps, work)
        if budget and fleet.budgets()[0].spent.usd != fleet.spend().total.usd:
            raise RuntimeError("The budget did not count what was spent.")
        return found


def work_off(fleet: becalm.Fleet, url: str, steps: int, work: str) -> Speed:
    for _ in range(RUNS):
        fleet.start(counter, steps, work)
    began = time.process_time() + server_cpu_s()
    seconds = work_until_idle(url, counter)
    cpu_s = time.process_time() + server_cpu_s() - began
    if fleet.status().runs["done"] != RUNS:
        raise RuntimeError("Not every run finished.")
    return Speed(RUNS * steps / seconds, RUNS * steps / cpu_s)


def encrypted(new_store: NewStore, steps: int) -> Speed:
    with patch.dict(os.environ, {VARIABLE: new_key()}):
        return speed(new_store, steps)


def compare(
    what: str, without: Callable[[], Speed], with_it: Callable[[], Speed], times: int, target: float | None
) -> None:
    """Report the share of throughput that is kept. The two take turns at going first, so that drift touches both."""
    pairs = [(without(), with_it()) if turn % 2 else (with_it(), without())[::-1] for turn in range(times)]
    base, other = (statistics.median(pair[side].wall for pair in pairs) for side in (0, 1))
    wall, cpu = (sorted(on[clock] / off[clock] for off, on in pairs) for clock in (0, 1))
    wanted, met = (f"{target:.0%} or more", statistics.median(wall) >= target) if target else ("", None)
    report(f"{what}: steps a second, without and with", f"{base:,.0f}, {other:,.0f}")
    report(f"{what}: share kept", spread(wall, "{:.0%}"), wanted, met)
    report(f"{what}: share kept, by CPU time", spread(cpu, "{:.0%}"))


def compare_with_bare(kind: str, new_store: NewStore, steps: int, times: int) -> None:
    rounds = [(bare(new_store), speed(new_store, steps).wall) for _ in range(times)]
    floor, free = map(statistics.median, zip(*rounds, strict=True))
    report(f"{kind}: bare, one commit per step", f"{floor:,.0f}/s")
    report(f"{kind}: {RUNS} runs", f"{free:,.0f}/s", f"2x bare; is {free / floor:.1f}", free >= 2 * floor)


def compare_budget(kind: str, new_store: NewStore, steps: int, times: int) -> None:
    """Both sides report their costs. Only a step that repeats keeps its reservation, so both cases are shown."""
    for work, what in (("paying", "one step repeated"), ("alternating", "two steps in turn")):
        without = partial(speed, new_store, steps, work)
        compare(f"{kind}: budget, {what}", without, partial(without, budget=True), times, 0.8)


def compare_encryption(kind: str, new_store: NewStore, steps: int, times: int) -> None:
    compare(f"{kind}: key", partial(speed, new_store, steps), partial(encrypted, new_store, steps), times, 0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--steps", type=int, default=200, help=f"for each of the {RUNS} runs")
    parser.add_argument("--times", type=int, default=3)
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--budget", action="store_true", help="only compare with a shared budget and without")
    only.add_argument("--encryption", action="store_true", help="only compare with a key and without")
    options = parser.parse_args()
    parts = [compare_budget] if options.budget else [compare_with_bare, compare_budget]
    for kind in options.store or STORES:
        with stores(kind) as new_store:
            for part in [compare_encryption] if options.encryption else parts:
                part(kind, new_store, options.steps, options.times)


if __name__ == "__main__":
    main()
