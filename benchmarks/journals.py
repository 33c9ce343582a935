"""What a long journal costs: a growing transcript's room in the store, and the time to resume."""

import argparse
import asyncio
import os
import time
from functools import cache, partial
from pydoc_data.topics import topics

import apsw
from common import STORES, NewStore, median, report, stores, work_until_idle

import becalm

TURN_BYTES = 2048
reached_at: list[float] = []


@cache
def turns_of_text() -> list[str]:
    """Python's language reference, in pieces. Some topics share paragraphs, and each is taken once."""
    paragraphs = dict.fromkeys(paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    text = " ".join(" ".join(paragraphs).split()).encode("ascii", "ignore").decode()
    return [text[at : at + TURN_BYTES] for at in range(0, len(text) - TURN_BYTES, TURN_BYTES)]


@becalm.step
async def reply(transcript: list[dict[str, str]]) -> dict[str, str]:
    return {"role": "assistant", "content": turns_of_text()[len(transcript)]}


@becalm.agent
async def chat(turns: int) -> None:
    transcript: list[dict[str, str]] = []
    for _ in range(turns):
        transcript.append(await reply(transcript))


@becalm.step
async def nothing(number: object) -> object:
    return number


@becalm.step
async def arrive(message: int) -> None:
    reached_at.append(time.perf_counter())


@becalm.agent
async def long_lived(steps: int, dicts: bool = False) -> None:
    for number in range(steps):
        await nothing({"number": number} if dicts else number)
    while True:
        await arrive(await becalm.receive("go"))


def transcript_ratio(new_store: NewStore, turns: int) -> float:
    """How much the whole store grows, over the size of the text."""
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


def resume_s(new_store: NewStore, steps: int, times: int, dicts: bool) -> float:
    with new_store() as url:
        fleet = becalm.Fleet(url)
        run = fleet.start(long_lived, steps, dicts)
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
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--turns", type=int, default=len(turns_of_text()), help="at most the default")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--times", type=int, default=3)
    parser.add_argument("--dicts", action="store_true", help="give each step a dict, which a replay has to encode")
    options = parser.parse_args()
    for kind in options.store or STORES:
        with stores(kind) as new_store:
            if kind == "sqlite":
                ratio = transcript_ratio(new_store, options.turns)
                what = f"{kind}: a transcript of {options.turns:,} turns of 2 KB of real text"
                report(what, f"{ratio:.2f}x its size", "at most 1.2x", ratio <= 1.2)
            rate = options.steps / resume_s(new_store, options.steps, options.times, options.dicts)
            what = f"{kind}: a cold resume after {options.steps:,} steps" + " with dicts" * options.dicts
            report(what, f"{rate:,.0f} steps/s", "100,000 or more", rate >= 100_000)


if __name__ == "__main__":
    main()
