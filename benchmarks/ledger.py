"""What the ledger costs in step throughput, and the time and memory that it takes to verify a long one."""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from common import STORES, NewStore, report, stores
from throughput import RUNS, Speed, compare, work_off

import becalm
from becalm.journal import chain, storage
from becalm.journal.entries import start_entry
from becalm.store import events
from becalm.store.connection import columns
from becalm.store.events import NewEvent
from becalm.store.runs import claims, journals, runs
from becalm.store.runs.claims import Release

AT_ONCE = 1000
PARKS = 8
"""With its start and its ending, each run makes ten entries."""
IDENTITY = {"version": "1", "owner": "benchmarks", "code": "0" * 16, "worker": "worker-000000000000"}
MOVE_HEADS = "UPDATE runs SET head_seq = given.seq, head_hash = given.hash FROM given WHERE runs.n = given.n"


def speed(new_store: NewStore, steps: int, *, ledger: bool) -> Speed:
    with new_store() as url, tempfile.TemporaryDirectory() as keys:
        os.environ["XDG_CONFIG_HOME"] = keys  # A database's name is used again, and its old key must not be found.
        fleet = becalm.Fleet(url)
        if ledger:
            fleet.init_ledger()
        found = work_off(fleet, url, steps, "free")
        if ledger and not fleet.verify_ledger().sealed:
            raise RuntimeError("Not every run was sealed.")
        return found


def measure_cost(kind: str, new_store: NewStore, steps: int, times: int) -> None:
    without, with_it = (partial(speed, new_store, steps, ledger=ledger) for ledger in (False, True))
    compare(f"{kind}: ledger", without, with_it, times, 0.9)


def fill(url: str, entries: int) -> None:
    """Write runs that start, park and end as a worker's would, without the wait for a worker."""
    fleet, total = becalm.Fleet(url), -(-entries // (PARKS + 2))
    for first in range(0, total, AT_ONCE):
        ids = [f"run-{number}" for number in range(first, min(total, first + AT_ONCE))]
        starts = [storage.to_bytes(start_entry(id, "filler", [], from_json=False)) for id in ids]
        with fleet._store.write() as tx:
            runs.create(tx, [runs.NewRun(id, "filler", {}, start) for id, start in zip(ids, starts, strict=True)])
            heads = [(run, run.head_hash) for run in runs.with_ids(tx, ids)]
            told = [NewEvent("start", run.id, data={"agent": "filler", "seq": 0, "head": h.hex()}) for run, h in heads]
            events.add_all(tx, fleet._actor, told)
            for seq in range(1, PARKS + 2):
                parks = seq <= PARKS
                how = Release("waiting" if parks else "done", event="parked" if parks else "done", data=IDENTITY)
                body = storage.to_bytes({"is": "park" if parks else "end", "at": tx.now, "pending": [], "state": {}})
                heads = [(run, chain.link(hash, body)) for run, hash in heads]
                journals.append(tx, [(run.n, seq, body, hash) for run, hash in heads], {})
                claims.release(tx, [(run, seq, hash, how) for run, hash in heads])
            tx.bulk(MOVE_HEADS, columns("n int, seq int, hash bytes"), [(run.n, PARKS + 1, h) for run, h in heads])


def verify(url: str, folder: str | None) -> tuple[int, float, float]:
    """Entries, CPU seconds, and peak memory in MB."""
    size = becalm.Fleet(url).verify_ledger(folder).size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return size, time.process_time(), peak / (1e6 if sys.platform == "darwin" else 1e3)


def init(url: str) -> None:
    becalm.Fleet(url).init_ledger()


def publish(url: str, folder: str) -> None:
    becalm.Fleet(url).publish_ledger(folder)


def timed(task: Callable[..., Any], *args: object) -> tuple[float, Any]:
    """Run it in a new process, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        began = time.perf_counter()
        result = pool.submit(task, *args).result()
        return time.perf_counter() - began, result


def measure_verifying(kind: str, new_store: NewStore, entries: int) -> None:
    with new_store() as url, tempfile.TemporaryDirectory() as folder:
        fill(url, entries)
        report(f"{kind}: take in {entries:,} events", f"{timed(init, url)[0]:.1f} s")
        report(f"{kind}: publish them", f"{timed(publish, url, folder)[0]:.1f} s")
        for what, path in (("the store, with its journals", None), ("the published folder", folder)):
            seconds, (size, cpu_s, peak_mb) = timed(verify, url, path)
            met = seconds < 60 if size >= 1_000_000 else None
            report(f"{kind}: verify {size:,} entries in {what}", f"{seconds:.1f} s", "1,000,000 in 60 s", met)
            report(f"{kind}:   CPU time and peak memory", f"{cpu_s:.1f} s, {peak_mb:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--entries", type=int, default=1_000_000, help="to verify; 0 leaves this out")
    parser.add_argument("--steps", type=int, default=200, help=f"for each of the {RUNS} runs; 0 leaves this out")
    parser.add_argument("--times", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as keys:
        os.environ["XDG_CONFIG_HOME"] = keys
        os.environ.pop("BECALM_LEDGER_KEY", None)
        for kind in options.store or STORES:
            with stores(kind) as new_store:
                if options.steps:
                    measure_cost(kind, new_store, options.steps, options.times)
                if options.entries:
                    measure_verifying(kind, new_store, options.entries)


if __name__ == "__main__":
    main()
