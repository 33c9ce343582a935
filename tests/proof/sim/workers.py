"""The workers: each is a real Worker in a simulated process."""

from itertools import count

import becalm
from becalm.errors import Refused, StoreUnavailable, TimedOut
from proof.sim import blocking, schedules
from proof.sim.agent import FIRST, simulated
from proof.sim.scheduler import Loop, Process


class Workers:
    def __init__(self, world, url):
        self.world, self.scheduler, self.plan, self.url = world, world.scheduler, world.plan, url
        self.release = FIRST
        self.serving = {}
        """The workers that nobody has killed or told to stop, by process."""
        self._numbers = count(1)

    def fill(self):
        """What a supervisor does."""
        while len(self.serving) < self.plan.workers:
            self.start()

    def start(self):
        plan, name = self.plan, f"worker-{next(self._numbers)}"
        process = Process(name, machine=name if "machines" in plan.features else "here", release=self.release)
        agent = blocking.simulated if "blocking" in plan.features else simulated
        worker = self.serving[process] = becalm.Worker(
            [agent, schedules.ticking] if "schedule" in plan.features else agent,
            url=self.url,
            concurrency=plan.concurrency,
            lease=plan.lease_s,
            dead_after=plan.dead_after_s,
            drain=plan.drain_s,
            max_failures=1 if "tripwire" in plan.features else None,
        )
        self.world.observe("worker started", process=name, release=self.release)
        self.scheduler.start(lambda: self._serve(process, worker), process)

    def kill(self, process):
        self.world.observe("died", process=process.name)
        self.serving.pop(process, None)
        process.dead = True

    def stop(self, process):
        self.world.observe("stopping", process=process.name, drain_s=self.plan.drain_s)
        self.serving.pop(process).stop()

    def _serve(self, process, worker):
        loop = Loop(self.scheduler)
        self.scheduler.at_the_end.append(loop.unwind)
        try:
            loop.run_until_complete(worker.run())
            process.dead = True
        except (TimedOut, StoreUnavailable):  # Its drain was too short, or it started while the store was away.
            self.kill(process)
        except Refused:  # It read the ledger's key just before the recovery replaced it.
            if not self.world.restored:
                raise
            self.kill(process)
