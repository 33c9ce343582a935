"""No-op steps a second, beside the bare database with one synced commit per step."""

import argparse
import os
import statistics
import time
from functools import partial
from unittest.mock import patch

import apsw
import psycopg
from common import STORES, NewStore, report, stores, work_until_idle

import becalm
from becalm.store.keyring import VARIABLE, new_key

BODY = b"x" * 200
BARE_COMMITS = 3000


@becalm.step
async def nothing(number: int) -> int:
    return number


@becalm.step(reserve_usd="0.01")
async def one_cent(number: int) -> int:
    becalm.spend(usd="0.01")
    return number


@becalm.agent
async def counter(steps: int, paying: bool) -> None:
    step = one_cent if paying else nothing
    for number in range(steps):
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


def steps_a_second(new_store: NewStore, runs: int, steps: int, *, paying: bool = False, budget: bool = False) -> float:
    with new_store() as url:
        fleet = becalm.Fleet(url)
        if budget:
            fleet.set_budget("shared", all=True, usd=1_000_000)
        for _ in range(runs):
            fleet.start(counter, steps, paying or budget)
        seconds = work_until_idle(url, counter)
        if fleet.status().runs["done"] != runs:
            raise RuntimeError("Not every run finished.")
        return runs * steps / seconds


def encrypted(new_store: NewStore, steps: int) -> float:
    with patch.dict(os.environ, {VARIABLE: new_key()}):
        return steps_a_second(new_store, 200, steps)


def compare_encryption(kind: str, steps: int, times: int) -> None:
    with stores(kind) as new_store:
        pairs = [(steps_a_second(new_store, 200, steps), encrypted(new_store, steps)) for _ in range(times)]
    shares = sorted(with_key / without for without, with_key in pairs)
    share = statistics.median(shares)
    spread = f"{share:.0%} ({shares[0]:.0%} to {shares[-1]:.0%})"
    report(f"{kind}: 200 runs with a key, as a share of those without", spread, "over 90%", share > 0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--steps", type=int, default=200, help="for each of the 200 runs")
    parser.add_argument("--times", type=int, default=3)
    parser.add_argument("--encryption", action="store_true", help="only compare with a key and without")
    options = parser.parse_args()
    for kind in options.store or STORES:
        if options.encryption:
            compare_encryption(kind, options.steps, options.times)
            continue
        with stores(kind) as new_store:
            many = partial(steps_a_second, new_store, 200, options.steps)
            measures = [partial(bare, new_store), many, partial(many, paying=True), partial(many, budget=True)]
            # In turn, so that a change in the machine's speed touches all of them alike.
            rounds = [[measure() for measure in measures] for _ in range(options.times)]
        floor, free, paying, capped = map(statistics.median, zip(*rounds, strict=True))
        report(f"{kind}: bare, one commit per step", f"{floor:,.0f}/s")
        report(f"{kind}: 200 runs", f"{free:,.0f}/s", f"2x bare; is {free / floor:.1f}", free >= 2 * floor)
        report(f"{kind}: 200 runs that report a cost", f"{paying:,.0f}/s")
        share = f"50% of that; is {capped / paying:.0%}"
        report(f"{kind}: the same under one budget", f"{capped:,.0f}/s", share, capped >= paying / 2)


if __name__ == "__main__":
    main()
