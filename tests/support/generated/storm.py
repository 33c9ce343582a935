"""Runs a batch of programs on one worker, pauses and crashes it at random, and then inspects the world."""

import asyncio
import random
import threading
import time
from collections import Counter
from contextlib import suppress

from becalm.errors import Conflict
from becalm.testing.crashing import CrashableWorker
from support.embedded import advance_clock
from support.generated import agent
from support.generated.programs import HOUR, MAY_SKIP, find, program, seed_of
from support.generated.world import World
from support.processes import PATIENCE_S

GROUPS = 3
UNFINISHED = ["queued", "running", "waiting", "paused", "in_doubt"]
DISRUPTIONS = ("pause", "pause_group", "pause_upstream", "interrupt_steps", "drain", "crash", "crash", "crash_in_pause")


class Storm:
    def __init__(self, fleet, url, seeds, disruptions=DISRUPTIONS):
        self.fleet, self.url, self.seeds, self.disruptions = fleet, url, seeds, disruptions
        self.rng = random.Random(seeds[0])
        self.world = agent.world = World()
        self.counts = Counter()
        self.unfinished, self.attended = [], {}

    async def blow(self):
        """Returns what went wrong, by seed."""
        for seed in self.seeds:
            self.start(seed)
        self.hire()
        try:
            progress, deadline = None, 0
            while await self.attend() and (progress != self.progress() or time.monotonic() < deadline):
                if progress != self.progress():
                    progress, deadline = self.progress(), time.monotonic() + PATIENCE_S
                if await self.busy_for(self.rng.randint(1, len(self.seeds) // 2 + 2)):
                    disruption = self.rng.choice(self.disruptions)
                    self.counts[disruption] += 1
                    await getattr(self, disruption)()
        finally:
            self.worker.crash()
            self.worker.stop()
            await self.working
        runs = self.fleet.ls()
        for seed in self.seeds:
            self.inspect(seed, [run for run in runs if seed_of(run.id) == seed])
        return dict(self.world.faults)

    def start(self, seed):
        id = program(seed).site
        self.fleet.start(agent.generated, id, id=id, labels={"group": str(seed % GROUPS)})
        for node in program(seed).walk(skipping={"spawn"}):
            if node.kind == "receive" and self.rng.random() < 0.5:
                self.send(id, node.site)

    def progress(self):
        """An agent that goes round in circles makes none."""
        return len(self.world.attempts), len(self.world.seen), len(self.unfinished)

    async def busy_for(self, bodies):
        """Disruptions follow the work done, not the time, so that a slow machine gets as many and no more."""
        start, deadline = self.world.bodies, time.monotonic() + 0.15
        while self.world.bodies < start + bodies and time.monotonic() < deadline:
            await asyncio.sleep(0.002)
        if self.working.done():
            await self.working
        return self.rng.random() * bodies < self.world.bodies - start

    def hire(self):
        self.worker = CrashableWorker(agent.generated, url=self.url, lease="5m", drain="2m", max_failures=None)
        self.working = asyncio.create_task(self.worker.run_until_crash(until_idle=False))

    async def drain(self):
        self.worker.stop()
        await self.working
        self.hire()

    async def crash(self):
        while self.worker.host is None and not self.working.done():
            await asyncio.sleep(0.002)
        self.worker.crash()
        await self.working
        # A real crash would have ended these.
        while any(each.name in ("becalm-thread", "becalm-think_in_thread") for each in threading.enumerate()):
            await asyncio.sleep(0.002)
        await self.worker.declare_dead()
        self.hire()

    async def pause(self, covers=lambda seed, upstream: True, **options):
        pause = await self.fleet.pause.aio(reason="Storm", timeout=PATIENCE_S, **options or {"all": True})
        assert pause.quiet, pause
        self.world.quiet[pause.hold] = covers
        await asyncio.sleep(0.02)
        del self.world.quiet[pause.hold]
        await self.fleet.resume.aio(pause.hold, wait=False)

    async def pause_group(self):
        group = self.rng.randrange(GROUPS)
        await self.pause(lambda seed, _: seed % GROUPS == group, labels=f"group={group}")

    async def pause_upstream(self):
        held = self.rng.choice(("shop", "model"))
        await self.pause(lambda _, upstream: upstream == held, uses=held)

    async def interrupt_steps(self):
        await self.pause(all=True, interrupt_steps=0)

    async def crash_in_pause(self):
        pause = await self.fleet.pause.aio(all=True, reason="Storm", id="storm", wait=False)
        await asyncio.sleep(self.rng.choice((0, 0.005, 0.02)))
        await self.crash()
        await self.pause(all=True, id=pause.hold)

    async def attend(self):
        """Do what the parked runs need of a person. False once there is none left that could go on."""
        return await asyncio.to_thread(self._attend)

    def _attend(self):
        for hold in self.fleet.holds(lifted=0):  # For a run that met many crashes in a row.
            self.fleet.resume(hold.id, wait=False)
        self.unfinished = self.fleet.ls(status=UNFINISHED)
        sleeping = False
        for run in self.unfinished:
            if run.status not in ("waiting", "in_doubt") or self.attended.get(run.id) == run:
                continue
            pending = self.fleet.show(run.id, last=0).pending
            if any(call.waits == "timer" for call in pending):
                sleeping = True
            elif run.status == "waiting":
                self.attended[run.id] = run
            with suppress(Conflict):  # It has moved on meanwhile.
                for call in pending:
                    if call.waits == "message":
                        self.send(run.id, call.ref)
                if doubts := [call for call in pending if call.waits == "doubt"]:
                    self.resolve(run.id, doubts[-1])  # One inside an effect comes after that effect.
        if sleeping:
            advance_clock(self.fleet, HOUR)
        return bool(self.unfinished)

    def send(self, run, topic):
        self.fleet.send(run, topic, f"{topic} sent", id=topic)

    def resolve(self, run, call):
        """Answer as a person would who can see the world."""
        detail = self.fleet.show(run, last=1000)
        if detail.status != "in_doubt" or call not in detail.pending:
            return
        earlier = next(each for each in detail.timeline if each.id == call.ref)
        same_effect = _site(earlier) == _site(call)
        receipt = self.world.by_key.get(earlier.key)
        if earlier.status != "unknown":
            answer = {"happened": same_effect}
        else:
            answer = {"happened": False} if receipt is None else {"happened": True, "result": receipt}
        self.counts["doubt"] += 1
        self.fleet.resolve(run, call=call.ref, if_version=call.version, **answer)

    def inspect(self, seed, family):
        world, root = self.world, program(seed)
        for run in family:
            if run.status != "done":
                world.fault(run.id, f"is {run.status}: {run.because}")
        for node in root.walk():
            if len(world.receipts[node.site]) > 1:
                world.fault(node.site, "was doubled")
        if any(run.status != "done" for run in family):
            return
        got = self.fleet.result(root.site)
        owed = {node.site for node in root.walk(skipping=MAY_SKIP)}
        for node in map(find, owed | got.keys()):
            outcome = got.get(node.site)
            if node.kind == "effect" and node.mishap != "declined" and world.receipts[node.site][:1] != [outcome]:
                world.fault(node.site, f"was lost: the agent has {outcome} and the world {world.receipts[node.site]}")
            if node.kind == "receive" and outcome != f"{node.site} sent":
                world.fault(node.site, f"received {outcome}")


def _site(call):
    return call.args.get("site") or call.args["args"][0]
