"""One seed: set the fleet up, disrupt it, let it calm down, and hand the record to the checkers."""

import gc
import json
import os
import random
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from becalm.store import clock
from becalm.store.keyring import VARIABLE, new_key
from becalm.workspaces.folder import remove
from proof import checkers
from proof.record import Record, Stored, audit
from proof.sim import database, schedules, stand_ins
from proof.sim.agent import PATCHED, RELEASES, REWORDED, simulated
from proof.sim.disruptions import Disruptions
from proof.sim.operators import ACTORS, Operators
from proof.sim.plan import Plan, owed
from proof.sim.restores import Restore
from proof.sim.scheduler import EPOCH, Process, Scheduler
from proof.sim.stand_ins import present
from proof.sim.workers import Workers
from proof.sim.world import World

CALM_S = 60.0
"""How long the runs get to end once the faults have stopped, not counting skipped time."""
FLAKY_COMMITS = 200
"""How many of the workers' commits a flaky store spoils, at most."""
PAGE_WAIT_S = 700.0
"""Longer than a page is ever put off."""


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    observations: list[dict]
    stored: Stored
    faults: dict[str, list[str]]
    counts: Counter

    @property
    def digest(self):
        return sha256(json.dumps([self.observations, self.stored.journals]).encode()).hexdigest()


@contextmanager
def simulator():
    """Gives a function from a seed to its Outcome."""
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    database.shared()  # Made later, it would draw on the first seed's chance.
    with stand_ins.installed(), TemporaryDirectory(dir=in_memory) as folder, patch.dict(os.environ):
        os.environ["BECALM_WORKSPACES"] = folder

        def simulate(seed, *, flaky=False):
            try:
                return Simulation(seed, folder, flaky=flaky).run()
            finally:
                for left in Path(folder).iterdir():
                    remove(left)
                present.scheduler = present.world = present.database = None
                gc.collect(0)

        yield simulate


class Simulation:
    def __init__(self, seed, folder, *, flaky):
        self._flaky = flaky
        self.rng = random.Random(seed)
        self.plan = plan = Plan.draw(self.rng)
        self.scheduler = present.scheduler = Scheduler(self.rng)
        os.environ[VARIABLE] = new_key() if "encrypted" in plan.features else ""
        self.world = present.world = World(self.scheduler, plan)
        remote = "remote" in plan.features
        self.database = present.database = database.Database(folder, self.world, remote=remote, commit_s=plan.commit_s)
        self.direct, url = self.database.direct, f"sqlite:///{self.database.path}"
        self.workers, self.operators = Workers(self.world, url), Operators(self.world, self.database, url)
        self.disruptions = Disruptions(self.world, self.database, self.workers, self.operators)
        self._unstarted, self._disrupting, self._disruption_over = list(plan.programs), 0, stand_ins.Waiters()

    def run(self):
        errors = {}
        try:
            self.scheduler.run(self._direct, Process("operator"))
        except Exception:
            errors = {"nothing_raises": [traceback.format_exc()]}
        self.direct.rollback()
        observations, stored = self.world.observations, Stored.read(self.direct)
        if refusals := list(_needless_refusals(observations, stored)):
            errors["code_that_fits_is_not_refused"] = refusals
        faults = errors | checkers.check(Record(observations, stored))
        return Outcome(self.plan, observations, stored, faults, self.world.counts + _counts(observations, stored))

    def _direct(self):
        self._set_up()
        if self._flaky:
            self.database.flaky_commits = FLAKY_COMMITS
            self.world.observe("disruption", what="fail_commits")
        self.world.wait_for_activity(self.rng.randint(1, 5), 0.1)  # Registering and claiming come first.
        for disruption in self.plan.disruptions:
            self._let_work_happen()
            if self._all_ended():
                break
            self.world.counts[f"disruption: {disruption.replace('_', ' ')}"] += 1
            self.world.observe("disruption", what=disruption)
            if disruption == "restore":
                self._restore()
            else:
                self._disrupting += 1
                self.scheduler.start(partial(self._disrupt, disruption))
        self._wait_out_disruptions()
        for _ in range(FLAKY_COMMITS):
            if self.database.flaky_commits and not self._all_ended():
                self.workers.fill()
                self._look_after_things()
                if not self.database.mishaps[self.scheduler.process]:  # Moving the clock is not tried again.
                    self._skip_to_next_timer()
                self.world.wait_for_activity(5, 2)
        self._calm_down()
        if "ledger" in self.plan.features:
            self.world.observe("audited", **audit(self.operators.fleet, ACTORS[0]))

    def _wait_out_disruptions(self):
        while not self._disruption_over.until(lambda: not self._disrupting, 0.4):
            self._look_after_things()

    def _restore(self):
        self._wait_out_disruptions()
        restore, unstarted = Restore(self.world, self.database, self.workers, self.operators), list(self._unstarted)
        for _ in range(self.rng.randint(1, 4)):
            self._let_work_happen()
        restore.go_back()
        self._unstarted = unstarted

        def start_again():
            while self._unstarted:
                self._start_a_run()

        restore.recover(start_again)

    def _disrupt(self, name):
        getattr(self.disruptions, name)()
        self._disrupting -= 1
        self._disruption_over.wake()

    def _set_up(self):
        if "ledger" in self.plan.features:
            self.operators.fleet.init_ledger()
        if "pages" in self.plan.features:
            self.operators.do("notify_set", "set_notifier", "pager", "http://127.0.0.1/never-reached")
            self.world.observe("listening")
        if "breaker" in self.plan.features:
            self.operators.do("breaker_set", "set_breaker", self.rng.choice(("shop", "model")), runs=1, percent=20)
        if "budget" in self.plan.features:
            self.operators.set_budget()
        if "schedule" in self.plan.features:
            schedules.set_up(self.operators)
        if "limit" in self.plan.features:
            self.operators.set_limit()
        for node, _ in self.world.sites.values():
            for site in owed(node) if node.kind == "spawn" or node in self.plan.programs else ():
                self.world.observe("owed", run=node.site, site=site)
        self._start_a_run()
        self.workers.fill()

    def _start_a_run(self):
        program = self._unstarted[0]
        options = {"id": program.site, "labels": {"family": program.site[0]}, "actor": ACTORS[0]}
        if self.operators.do("start", "start", simulated, program.site, **options):
            self._unstarted.remove(program)
            for node in program.walk(skipping={"spawn"}):
                if (node.kind == "receive" or node.how == "message") and self.rng.random() < 0.5:
                    self.operators.send(program.site, node.site)

    def _let_work_happen(self):
        """Disruptions follow the work done and not the time, so that they land in the thick of it."""
        if "schedule" in self.plan.features and self.rng.random() < 0.5:
            schedules.let_ticks_pass(self.operators)
        for _ in range(4):
            if self.rng.random() < 0.5:
                self._look_after_things()
            if self.world.wait_for_activity(self.rng.randint(1, 8), 0.15) or self._all_ended():
                return
            if self.rng.random() < 0.3:
                return

    def _look_after_things(self):
        if self._unstarted:
            self._start_a_run()
        # Left alone, what needs a person is still there to be announced in the calm.
        if "pages" not in self.plan.features or self.rng.random() < 0.3:
            self.operators.attend()

    def _all_ended(self):
        unfinished = "SELECT 1 FROM runs WHERE status NOT IN ('done', 'cancelled') LIMIT 1"
        return not self._unstarted and not self.direct.run(unfinished)

    def _calm_down(self):
        self.world.calm = True
        self.world.observe("calm")
        self.database.mishaps.clear()
        self.database.flaky_commits = 0
        deadline = self.scheduler.now + CALM_S
        while "schedule" in self.plan.features and not schedules.remove(self.operators):
            self.scheduler.sleep(0.1)
        while not self._all_ended() and self.scheduler.now < deadline:
            self.workers.fill()
            self.scheduler.sleep(0.1)
            if self._unstarted:
                self._start_a_run()
            if "pages" not in self.plan.features or self._wait_for_pages():
                self._heal_refusals()
                self.operators.attend()
                self._skip_to_next_timer()
        self._wait_for_stragglers(deadline)

    def _wait_for_stragglers(self, deadline):
        """A worker that lost a run may still be in a call, and reviews that were decided at once still get a page."""
        while self._in_flight() and self.scheduler.now < deadline:
            self.scheduler.sleep(0.1)
        if "pages" in self.plan.features:
            opened = "SELECT data ->> 'review' FROM events WHERE kind = 'review'"  # Events outlive a prune.
            self._give_pages_time(lambda: {("review", id): 0 for id in self.direct.column(opened)})

    def _in_flight(self):
        ended = {seen["attempt"] for seen in self.world.observations if seen["is"] == "ended"}
        began = (seen for seen in self.world.observations if seen["is"] == "began" and seen["attempt"] not in ended)
        return any(not self.scheduler.processes[seen["process"]].dead for seen in began)

    def _wait_for_pages(self):
        """Whether people may act. While a run is on a worker, the clock cannot be put forward for the pages."""
        if self._running():
            self.operators.forget_the_dead()
            return self.rng.random() < 0.1  # An effect may stay on its worker until a breaker's hold is lifted.
        needs = {need: self.operators.since(*need) for need in self.operators.needs()}
        self._give_pages_time(lambda: {need: needs[need] for need in self.operators.needs() if need in needs})
        for topic, ref in sorted(needs.keys() & self.operators.needs()):
            self.world.observe("needed", topic=topic, ref=ref, since=needs[topic, ref])
        return True

    def _give_pages_time(self, needs):
        for _ in range(40 + 4 * len(needs())):
            if all(self.world.paged.get(need, -1) >= since for need, since in needs().items()):
                return
            self.workers.fill()
            self._skip(PAGE_WAIT_S)
            self.scheduler.sleep(0.25)

    def _heal_refusals(self):
        """Code that fits the run is brought back, or an operator overrules the difference."""
        for run, refused_by in self.direct.run("SELECT id, refused_by FROM runs WHERE status = 'refused' ORDER BY n"):
            if refused_by == "*":
                self.operators.do("retry", "retry", run)
            elif all(process.release in refused_by for process in self.workers.serving):
                self._heal(run, refused_by.split())

    def _heal(self, run, refusers):
        served = {seen["release"] for seen in self.world.observations if seen["is"] == "worker started"}
        untried = [release for release in RELEASES if release in served and release not in refusers]
        way = self.rng.choice(("roll back", "roll back", "accept", "rewind"))
        if REWORDED in served and way != "roll back":
            self.world.observe("repeating", run=run)
            self.operators.do(way, way, run, **{"name": "think"} if way == "accept" else {})
        elif untried:
            self.workers.release = untried[0]
            self.workers.start()

    def _skip_to_next_timer(self):
        due = self.direct.value("SELECT min(ready_at) FROM runs")
        if due is not None and (wait_s := due - EPOCH - self.world.now) > 1:
            self._skip(wait_s)

    def _running(self):
        return bool(self.direct.run("SELECT 1 FROM runs WHERE worker IS NOT NULL LIMIT 1"))

    def _skip(self, seconds):
        """Never under a live run, whose worker would go by the old time until its next commit."""
        if not self._running():
            with self.operators.fleet._store.write() as tx:
                clock.advance(tx, seconds)
                self.world.skipped_s += seconds


def _needless_refusals(observations, stored):
    """Only a reworded release, or old code after a patch, has reason to refuse a journal that is whole."""
    served = {seen["release"] for seen in observations if seen["is"] == "worker started"}
    for event in stored.events:
        if event["kind"] == "refused" and REWORDED not in served:
            data = json.loads(event["data"])
            if not data["damaged"] and (PATCHED not in served or data.get("code") == PATCHED):
                yield f"{event['run']} was refused by the {data.get('code')} release"


def _counts(observations, stored):
    counts = Counter()
    for seen in observations:
        if seen["is"] == "began":
            counts[f"attempts: {seen['kind']}"] += 1
        elif seen["is"] == "acted":
            counts[f"actions: {seen['action']}"] += 1
        elif seen["is"] in (
            "executing",
            "taken_up",
            "happened",
            "looked_up",
            "quiet",
            "paged",
            "needed",
            "damaged",
            "audited",
        ):
            counts[f"seen: {seen['is']}"] += 1
    for event in stored.events:
        data = json.loads(event["data"])
        if "status" in data:
            counts[f"runs left as: {data['status']}"] += 1
        elif event["kind"] == "hold":
            counts[f"holds: {'lost commits' if data['hold'] == 'lost-commits' else data['cause']}"] += 1
        elif event["kind"] == "skipped":
            counts[f"ticks skipped: {data['cause']}"] += data["ticks"]
        elif "schedule" in data and event["kind"] == "start":
            counts["ticks started"] += 1
        elif event["kind"] == "silent_worker":
            counts["workers: silent past dead-after"] += 1
    return counts
