"""Limits as the upstream sees them, with workers killed at random; a slowdown; and a newcomer behind a backlog."""

import multiprocessing
import random
import sys
import time
from urllib.error import HTTPError

from common import STORES, NewStore, _work, report, stores, worker_process
from support import throttled

import becalm

AGENTS, WORKERS, RATE, AT_ONCE, CALLS, KILL_EVERY_S = 200, 4, 50, 10, 10, 5.0
BACKLOG, SLOTS = 10_000, 10


@becalm.step(uses="api")
def ask(url: str) -> None:
    throttled.post(url)


@becalm.effect(uses="api")
def order(url: str) -> None:
    try:
        throttled.post(url)
    except HTTPError as error:
        raise becalm.errors.SlowDown(error.headers["Retry-After"]) from error


@becalm.agent
async def asker(url: str, calls: int) -> None:
    for number in range(calls):
        await ask(f"{url}-{number}")


@becalm.agent
async def buyer(url: str) -> None:
    await ask(f"{url}-ask")
    await order(f"{url}-order")


def unfinished(fleet: becalm.Fleet) -> int:
    return sum(fleet.status().runs[status] for status in ("queued", "running", "waiting", "paused"))


def start_worker(url: str, agent: str) -> multiprocessing.process.BaseProcess:
    process = multiprocessing.get_context("spawn").Process(target=_work, args=(url, "__main__", agent, {}))
    process.start()
    return process


def under_a_limit(kind: str, new_store: NewStore) -> None:
    with new_store() as url, throttled.serving(takes_s=0.1) as upstream:
        fleet, rng, kills = becalm.Fleet(url), random.Random(0), 0
        fleet.set_limit("api", uses="api", rate=f"{RATE}/s", at_once=AT_ONCE)
        hold = fleet.pause(all=True, reason="Until the workers are up.").hold
        for number in range(AGENTS):
            fleet.start(asker, f"{upstream.url}/{number}", CALLS)
        team = [start_worker(url, "asker") for _ in range(WORKERS)]
        try:
            while len(fleet.workers()) < WORKERS:
                time.sleep(0.1)
            fleet.resume(hold, ramp="1s", wait=False)
            while unfinished(fleet):
                time.sleep(rng.uniform(0.5, 1.5) * KILL_EVERY_S)
                if unfinished(fleet):
                    victim = team.pop(rng.randrange(WORKERS))
                    victim.kill()
                    victim.join()
                    team.append(start_worker(url, "asker"))
                    kills += 1
        finally:
            for process in team:
                process.terminate()
                process.join()
        done, most = fleet.status().runs["done"], upstream.most_in_a_second()
        used = (len(upstream.times) - 1) / (upstream.times[-1] - upstream.times[0]) / RATE
    report(f"{kind}: runs done, with {kills} workers killed", str(done), str(AGENTS), done == AGENTS)
    report(f"{kind}: most requests in any second", str(most), f"{RATE}, and jitter", most <= RATE * 1.1)
    report(f"{kind}: most at once", str(upstream.most_at_once), str(AT_ONCE), upstream.most_at_once <= AT_ONCE)
    report(f"{kind}: share of the rate used", f"{used:.1%}", "90% or more", used >= 0.9)


def told_to_slow_down(kind: str, new_store: NewStore, retry_after: str | None) -> None:
    with new_store() as url, throttled.serving(takes_s=0.05, most_per_s=20, retry_after=retry_after) as upstream:
        fleet = becalm.Fleet(url)
        for number in range(AGENTS):
            fleet.start(buyer, f"{upstream.url}/{number}")
        with worker_process(url, buyer), worker_process(url, buyer):
            while unfinished(fleet):
                time.sleep(0.5)
        done, what = fleet.status().runs["done"], f"{kind}: 429 above 20/s, Retry-After {retry_after}"
        rate = len(upstream.times) / (upstream.times[-1] - upstream.times[0])
    report(f"{what}: runs done", str(done), str(AGENTS), done == AGENTS and len(upstream.served) == 2 * AGENTS)
    report(f"{what}: served, refused", f"{rate:.1f}/s, {upstream.refused}")


def behind_a_backlog(kind: str, new_store: NewStore) -> None:
    with new_store() as url, throttled.serving(takes_s=0.1) as upstream:
        fleet = becalm.Fleet(url)
        fleet.take_turns("tenant")
        for number in range(BACKLOG):
            fleet.start(asker, f"{upstream.url}/big-{number}", 1, labels={"tenant": "big"})
        with worker_process(url, asker, concurrency=SLOTS):
            while len(upstream.served) < 10 * SLOTS:
                time.sleep(0.01)
            fleet.start(asker, f"{upstream.url}/small", 1, labels={"tenant": "small"})
            before, began = len(upstream.served), time.monotonic()
            while "small-0" not in upstream.served:
                time.sleep(0.01)
        place = upstream.served.index("small-0")
        ahead, waited_s = place - before, upstream.times[place] - began
    what = f"{kind}: newcomer behind {BACKLOG:,} runs, {SLOTS} slots"
    report(f"{what}: runs ahead", f"{ahead}, {waited_s * 1000:.0f} ms", f"{SLOTS} or fewer", ahead <= SLOTS)


if __name__ == "__main__":
    for kind in sys.argv[1:] or STORES:
        with stores(kind) as new_store:
            under_a_limit(kind, new_store)
            for retry_after in ("1", None):
                told_to_slow_down(kind, new_store, retry_after)
            behind_a_backlog(kind, new_store)
