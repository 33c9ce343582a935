"""Plain `def` agents beside `async def` ones: no-op steps a second, and the memory of many live runs."""

import argparse
import statistics
import time

import psutil
from common import STORES, NewStore, report, stores, work_until_idle, worker_process
from scale import resident_bytes

import becalm


@becalm.step
async def nothing(number: int) -> int:
    return number


@becalm.agent
async def awaiting(steps: int) -> None:
    for number in range(steps):
        await nothing(number)


@becalm.sync.step
def plain_nothing(number: int) -> int:
    return number


@becalm.agent
def blocking(steps: int) -> None:
    for number in range(steps):
        plain_nothing(number)


@becalm.agent
def blocking_on_async_steps(steps: int) -> None:
    for number in range(steps):
        nothing(number)


@becalm.agent
async def awaiting_def_steps(steps: int) -> None:
    for number in range(steps):
        await plain_nothing(number)


@becalm.sync.step
def think() -> None:
    time.sleep(20)


@becalm.agent
def thinking() -> None:
    think()


def steps_a_second(new_store: NewStore, agent: object, steps: int) -> float:
    with new_store() as url:
        fleet = becalm.Fleet(url)
        for _ in range(200):
            fleet.start(agent, steps)
        seconds = work_until_idle(url, agent)
        if fleet.status().runs["done"] != 200:
            raise RuntimeError("Not every run finished.")
        return 200 * steps / seconds


def live_megabytes(new_store: NewStore, runs: int) -> float:
    """The whole worker's, while each run is inside a step."""
    with new_store() as url:
        fleet = becalm.Fleet(url)
        for _ in range(runs):
            fleet.start(thinking)
        with worker_process(url, thinking, concurrency=runs) as pid:
            while psutil.Process(pid).num_threads() < runs:
                time.sleep(0.1)
            time.sleep(2)
            if fleet.status().runs["running"] != runs:
                raise RuntimeError("Not every run was live.")
            return resident_bytes(pid) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--steps", type=int, default=200, help="for each of the 200 runs")
    parser.add_argument("--times", type=int, default=3)
    parser.add_argument("--live", type=int, default=2000)
    options = parser.parse_args()
    for kind in options.store or STORES:
        with stores(kind) as new_store:
            agents = (awaiting, blocking_on_async_steps, awaiting_def_steps, blocking)
            # In turn, so that a change in the machine's speed touches all of them alike.
            rounds = [[steps_a_second(new_store, each, options.steps) for each in agents] for _ in range(options.times)]
            rates = list(map(statistics.median, zip(*rounds, strict=True)))
            names = ("async agents, async", "def agents, async", "async agents, def", "def agents, def")
            report(f"{kind}: 200 {names[0]} steps", f"{rates[0]:,.0f}/s")
            for name, rate in zip(names[1:], rates[1:], strict=True):
                target = (f"60% of that; is {rate / rates[0]:.0%}", rate >= 0.6 * rates[0]) if name[:3] == "def" else ()
                report(f"{kind}: 200 {name} steps", f"{rate:,.0f}/s", *target)
            if options.live:
                used = live_megabytes(new_store, options.live)
                report(f"{kind}: {options.live:,} live def agents", f"{used:.0f} MB", "under 500 MB", used < 500)


if __name__ == "__main__":
    main()
