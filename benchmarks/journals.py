"""What a long journal costs: a growing transcript's room in the store, and the time to resume."""

import argparse
import asyncio
import os
import secrets
import time
from functools import partial

import apsw
from common import NewStore, median, report, stores, work_until_idle

import becalm

TURN_BYTES = 2048
reached_at: list[float] = []


@becalm.step
async def reply(transcript: list[dict[str, str]]) -> dict[str, str]:
    return {"role": "assistant", "content": secrets.token_hex(TURN_BYTES // 2)}


@becalm.agent
async def chat(turns: int) -> None:
    transcript: list[dict[str, str]] = []
    for _ in range(turns):
        transcript.append(await reply(transcript))


@becalm.step
async def nothing(number: int) -> int:
    return number


@becalm.step
async def arrive(message: int) -> None:
    reached_at.append(time.perf_counter())


@becalm.agent
async def long_lived(steps: int) -> None:
    for number in range(steps):
        await nothing(number)
    while True:
        await arrive(await becalm.receive("go"))


def transcript_ratio(new_store: NewStore, turns: int) -> float:
    with new_store() as url:
        empty = size_of(url)
        becalm.Fleet(url).start(chat, turns)
        work_until_idle(url, chat)
        return (size_of(url) - empty) / (turns * TURN_BYTES)


def size_of(url: str) -> int:
    path = url.removeprefix("sqlite:///")
    db = apsw.Connection(path)
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    db.close()
    return os.path.getsize(path)


def resume_s(new_store: NewStore, steps: int, times: int) -> float:
    with new_store() as url:
        fleet = becalm.Fleet(url)
        run = fleet.start(long_lived, steps)
        work_until_idle(url, long_lived)
        return median(partial(wake, fleet, url, run.id), times)


def wake(fleet: becalm.Fleet, url: str, run: str) -> float:
    """From starting a worker until the parked run has validated, replayed and begun a new step."""
    fleet.send(run, "go", 1)
    worker = becalm.Worker(long_lived, url=url)
    began = time.perf_counter()
    asyncio.run(worker.run(until_idle=True))
    return reached_at.pop() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--times", type=int, default=3)
    options = parser.parse_args()
    with stores("sqlite") as new_store:
        ratio = transcript_ratio(new_store, options.turns)
        report(
            f"sqlite: a transcript of {options.turns:,} turns of 2 KB", f"{ratio:.1f}x its size", "under 3x", ratio < 3
        )
        short = resume_s(new_store, options.steps, options.times)
        report(f"sqlite: resume after {options.steps:,} steps", f"{short:.2f} s", "under 0.5 s", short < 0.5)
        long = resume_s(new_store, options.steps * 10, options.times)
        target = f"12x the above; is {long / short:.1f}"
        report(f"sqlite: resume after {options.steps * 10:,} steps", f"{long:.2f} s", target, long <= 12 * short)


if __name__ == "__main__":
    main()
