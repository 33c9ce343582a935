"""The time from `Fleet.pause` to quiet, and from `resume` until every agent has started a call.

It resumes once right after the pause, and once after a hold of some seconds on agents with long histories.
"""

import argparse
import asyncio
import os
import random
import statistics
import tempfile
import time

from common import STORES, NewStore, marks, report, stores, worker_process
from publishing import spread

import becalm

STEP_S = 0.05
TARGET_QUIET_S, TARGET_RESUME_S = 0.08, 0.15


@becalm.step
async def work(path: str, agent: int, number: int) -> None:
    marks(path)[agent] = marks(path)[agent] or time.monotonic()
    await asyncio.sleep(STEP_S)


@becalm.step
async def nothing(number: int) -> int:
    return number


@becalm.agent
async def endless(path: str, agent: int, recorded: int = 0) -> None:
    for number in range(recorded):
        await nothing(number)
    for number in range(10**9):
        await work(path, agent, number)


def measure(new_store: NewStore, agents: int, recorded: int = 0, held_s: float = 4 * STEP_S) -> tuple[float, float]:
    """Each agent has `recorded` steps behind it when it begins its slow ones."""
    with new_store() as url, tempfile.NamedTemporaryFile() as file:
        os.truncate(file.name, 8 * agents)
        began_at, fleet = marks(file.name), becalm.Fleet(url)
        for agent in range(agents):
            fleet.start(endless, file.name, agent, recorded)
        with worker_process(url, endless, concurrency=agents):
            wait_for_all(began_at)
            time.sleep(10 * STEP_S + random.uniform(0, STEP_S))  # About ten steps each, and any point in the next.
            asked = time.monotonic()
            pause = fleet.pause(all=True, reason="benchmark")
            quiet_s = time.monotonic() - asked
            for agent in range(agents):
                began_at[agent] = 0.0
            time.sleep(held_s)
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
    parser.add_argument("--recorded", type=int, default=1000, help="steps in each long history, or 0 for none")
    parser.add_argument("--held", type=float, default=5, help="seconds for which those agents are held")
    parser.add_argument("--long-times", type=int, default=3)
    options = parser.parse_args()
    for kind in options.store or STORES:
        what = f"{kind}: {options.agents} agents with 50 ms steps"
        with stores(kind) as new_store:
            if options.times:
                tell(what, [measure(new_store, options.agents) for _ in range(options.times)])
            if options.recorded:
                found = [
                    measure(new_store, options.agents, options.recorded, options.held)
                    for _ in range(options.long_times)
                ]
                tell(f"{kind}: those with {options.recorded:,} recorded steps, held {options.held:g} s", found)


def tell(what: str, found: list[tuple[float, float]]) -> None:
    targets = {"quiet": TARGET_QUIET_S, "resumed": TARGET_RESUME_S}
    for (name, target), figures in zip(targets.items(), zip(*found, strict=True), strict=True):
        ms, met = spread([figure * 1000 for figure in figures], "{:.0f}"), statistics.median(figures) < target
        report(f"{what}, {name}, ms", ms, f"under {target * 1000:.0f}", met)


if __name__ == "__main__":
    main()
