"""How late a follower in another process hears a chunk, while many runs emit."""

import argparse
import asyncio
import statistics
import time

from common import STORES, NewStore, report, stores, worker_process

import becalm

CHUNKS_A_SECOND = 50


@becalm.step
async def talk(seconds: int) -> None:
    began = time.monotonic()
    for number in range(seconds * CHUNKS_A_SECOND):
        await asyncio.sleep(began + number / CHUNKS_A_SECOND - time.monotonic())
        becalm.emit(began + number / CHUNKS_A_SECOND)  # When it was due, so a worker that lags counts too.


@becalm.agent
async def talker(seconds: int) -> None:
    await talk(seconds)


def measure(new_store: NewStore, runs: int, seconds: int) -> tuple[list[float], float]:
    """The delays, and the synced commits for each second."""
    with new_store() as url:
        fleet, delays, commits = becalm.Fleet(url), [], []
        ids = [fleet.start(talker, seconds).id for _ in range(runs)]
        with worker_process(url, talker, concurrency=runs):
            for chunk in fleet.stream(ids[-1]):
                if chunk.kind == "value":
                    delays.append(time.monotonic() - chunk.value)
                    if len(delays) in (CHUNKS_A_SECOND, (seconds - 1) * CHUNKS_A_SECOND):
                        with fleet._store.read() as tx:
                            commits.append(tx.value("SELECT batch FROM workers"))
        return delays, (commits[1] - commits[0]) / (seconds - 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--seconds", type=int, default=15)
    options = parser.parse_args()
    for kind in options.store or STORES:
        with stores(kind) as new_store:
            for runs in (1, 200):
                delays, syncs = measure(new_store, runs, options.seconds)
                late, what = (
                    statistics.quantiles(delays, n=20)[-1],
                    f"{kind}: {runs} emitting {CHUNKS_A_SECOND} a second",
                )
                report(f"{what}, delay at the 95th percentile", f"{late * 1000:.0f} ms", "under 100 ms", late < 0.1)
                report(f"{what}, synced commits", f"{syncs:.1f}/s", "the lease's 2/s", syncs < 3)


if __name__ == "__main__":
    main()
