"""The time from `Fleet.pause` to quiet, and from `resume` until every agent has started a call."""

import argparse
import asyncio
import mmap
import os
import random
import statistics
import tempfile
import time
from functools import cache

from common import STORES, NewStore, report, stores, worker_process

import becalm

STEP_S = 0.05
TARGET_QUIET_S = {"sqlite": 0.25, "postgres": 0.3}
TARGET_RESUME_S = 0.5


@cache
def marks(path: str) -> "memoryview[float]":
    """For each agent, when it first began a step since the marks were cleared. Shared between processes."""
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


@becalm.step
async def work(path: str, agent: int, number: int) -> None:
    marks(path)[agent] = marks(path)[agent] or time.monotonic()
    await asyncio.sleep(STEP_S)


@becalm.agent
async def endless(path: str, agent: int) -> None:
    for number in range(10**9):
        await work(path, agent, number)


def measure(new_store: NewStore, agents: int) -> tuple[float, float]:
    with new_store() as url, tempfile.NamedTemporaryFile() as file:
        os.truncate(file.name, 8 * agents)
        began_at, fleet = marks(file.name), becalm.Fleet(url)
        for agent in range(agents):
            fleet.start(endless, file.name, agent)
        with worker_process(url, endless, concurrency=agents):
            wait_for_all(began_at)
            time.sleep(10 * STEP_S + random.uniform(0, STEP_S))  # About ten steps each, and any point in the next.
            asked = time.monotonic()
            pause = fleet.pause(all=True, reason="benchmark")
            quiet_s = time.monotonic() - asked
            for agent in range(agents):
                began_at[agent] = 0.0
            time.sleep(4 * STEP_S)
            if not pause.quiet or pause.hold is None or any(began_at):
                raise RuntimeError("The fleet was not quiet.")
            asked = time.monotonic()
            fleet.resume(pause.hold, wait=False)
            wait_for_all(began_at)
            return quiet_s, max(began_at) - asked


def wait_for_all(began_at: "memoryview[float]") -> None:
    while not all(began_at):
        time.sleep(0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--agents", type=int, default=200)
    parser.add_argument("--times", type=int, default=5)
    options = parser.parse_args()
    for kind in options.store or STORES:
        with stores(kind) as new_store:
            found = [measure(new_store, options.agents) for _ in range(options.times)]
        what = f"{kind}: {options.agents} agents with 50 ms steps"
        for name, figures, target in zip(
            ("quiet", "resumed"), zip(*found, strict=True), (TARGET_QUIET_S[kind], TARGET_RESUME_S), strict=True
        ):
            figure = statistics.median(figures)
            report(f"{what}, {name}", f"{figure * 1000:.0f} ms", f"under {target * 1000:.0f} ms", figure < target)


if __name__ == "__main__":
    main()
