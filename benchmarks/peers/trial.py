"""One measurement of one system, in a process of its own. Prints its figures as JSON."""

import asyncio
import importlib
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from system import Conversations, System

AGENTS, STEP_S, STEPS = 200, 0.05, 40
TURNS, REPLY_BYTES = 10, 2000


async def throughput(system: System, url: str, runs: str, steps: str) -> dict[str, float]:
    """Counted from the first step's start to the last one's, so that starting and polling cost nobody anything."""
    began: list[float] = []

    async def nothing(run: int, number: int) -> int:
        began.append(time.perf_counter())
        return number

    await system.open(url, nothing, charging=False)
    await system.start(int(runs), int(steps))
    while len(began) < int(runs) * int(steps):
        await asyncio.sleep(0.1)
    await system.finish()
    return {"rate": (len(began) - 1) / (began[-1] - began[0])}


async def pause(system: System, url: str, recorded: str = "0", held_s: str = "1") -> dict[str, float]:
    """Each agent first makes `recorded` steps that take no time."""
    done: Counter[tuple[int, int]] = Counter()
    first_began: dict[int, float] = {}
    last_ended = 0.0

    async def work(run: int, number: int) -> int:
        nonlocal last_ended
        if number < int(recorded):
            return number
        done[run, number] += 1
        first_began.setdefault(run, time.perf_counter())
        await asyncio.sleep(STEP_S)
        last_ended = time.perf_counter()
        return number

    await system.open(url, work, charging=False)
    await system.start(AGENTS, int(recorded) + STEPS)
    while len(first_began) < AGENTS or len(done) < 10 * AGENTS:
        await asyncio.sleep(0.01)
    await asyncio.sleep(random.uniform(0, STEP_S))
    asked = time.perf_counter()
    await system.pause()
    answered = time.perf_counter()
    while time.perf_counter() - last_ended < float(held_s):
        await asyncio.sleep(0.1)
    quiet_s = max(answered, last_ended) - asked
    first_began.clear()
    asked = time.perf_counter()
    await system.resume()
    while len(done) < AGENTS * STEPS:
        await asyncio.sleep(0.1)
    await system.finish()
    return {"quiet": quiet_s, "resumed": max(first_began.values()) - asked, "repeated": done.total() - len(done)}


async def charge(system: System, url: str, file: str) -> dict[str, float]:
    """The first process is killed just after the charge. The second recovers, and counts."""
    charges = Path(file)
    first = not charges.exists()

    async def pay(run: int, number: int) -> int:
        with charges.open("a") as world:
            world.write("charged\n")
        if first:
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    await system.open(url, pay, charging=True)
    if first:
        await system.start(1, 1)
        await asyncio.Event().wait()
    await system.recover()
    return {"charges": len(charges.read_text().splitlines())}


async def converse(system: Conversations, url: str) -> dict[str, float]:
    """Counted from the first turn's start to the last payment."""
    began: list[float] = []
    paid: dict[int, float] = {}
    all_asked, all_paid = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()

    async def ask(run: int, transcript: list[str]) -> str:
        began.append(time.perf_counter())
        if len(began) == AGENTS * TURNS:
            loop.call_soon_threadsafe(all_asked.set)
        return os.urandom(REPLY_BYTES // 2).hex()

    async def pay(run: int) -> None:
        paid[run] = time.perf_counter()
        if len(paid) == AGENTS:
            loop.call_soon_threadsafe(all_paid.set)

    await system.open(url, ask, pay)
    await system.start(AGENTS, TURNS)
    await all_asked.wait()
    await system.approve()
    await all_paid.wait()
    return {"agents": AGENTS / (max(paid.values()) - began[0])}


async def main(name: str, trial: str, *arguments: str) -> None:
    module = importlib.import_module(f"with_{name.lower()}")
    system = module.Conversations() if trial == "converse" else module.System()
    trials = {"throughput": throughput, "pause": pause, "charge": charge, "converse": converse}
    print(json.dumps(await trials[trial](system, *arguments)), flush=True)
    os._exit(0)  # How each system shuts down is not what is measured.


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
