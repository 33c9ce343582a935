"""One soak on one store: faults among live work, then a calm, then the checkers."""

import random
import threading
import time
import traceback
from collections import Counter
from contextlib import closing, contextmanager
from functools import partial

import becalm
from proof import checkers, record
from proof.soak import faults, operators, world
from proof.soak.pager import Pager
from proof.soak.stores import STORES, Disk
from proof.soak.supervisor import Slot
from proof.soak.timing import stretched, within

WORKERS = 4
LEASE_S, CALM_LEASE_S = 0.4, 30
RELEASES = ("first", "second")
MAX_TRIES = 100
RESTORE, FAULTS_PER_RESTORE = "backup restored", 250
PATIENCE_S = 120
"""The soak gives up when no call has begun for this long."""


class Soak:
    """`stack` ends whatever it starts."""

    def __init__(self, stack, store, *, seed, agents):
        self._seed, self._agents, self._release, self._gave_up = seed, agents, RELEASES[0], False
        self._pace_s = max(0.1, agents / 400)  # The longest that a call takes, so that more agents make no more calls.
        self.world, self.problems = world.World(), []
        disk = stack.enter_context(closing(Disk(world.folder() / "data")))
        self.store = stack.enter_context(closing(STORES[store](disk, self.world)))
        self._of_workers = faults.OF_WORKERS[store]
        self._of_the_store = [each for each in faults.OF_THE_STORE[store] if disk.mounted or each != faults.FULL_DISK]
        self.injected = {fault.name: [] for fault in self._of_workers + self._of_the_store}
        self.injected[RESTORE] = []
        """For each fault that came about, the kinds of the calls that it struck."""
        self._tries = Counter()

        self._direct = becalm.Fleet(self.store.url, actor="restorer")
        self.operators_link = stack.enter_context(self.store.link())
        url, budgets = self.operators_link.url, {}
        self._dispatcher = operators.Dispatcher(url, budgets, seed=seed, agents=agents, pace_s=self._pace_s)
        self._pauser = operators.Pauser(url, seed=seed, pace_s=self._pace_s)
        self.janitor = operators.Janitor(url, seed=seed)
        self._desk = operators.Desk(url, budgets, self.world)
        self._pager = stack.enter_context(closing(Pager(self._desk)))
        self._slots = [Slot(self, stack.enter_context(self.store.link())) for _ in range(WORKERS)]
        for slot in self._slots:
            stack.callback(slot.kill)

    def run(self, count):
        """Inject at least this many faults, and each kind of them. Returns what is wrong, by checker."""
        fleet = self._desk.fleet
        fleet.init()
        fleet.init_ledger()
        fleet.set_notifier("pager", self._pager.url)
        world.note("listening")
        desk, restores = (0.3, self._desk.answer_pages), 1 + count // FAULTS_PER_RESTORE
        for number in range(1, restores + 1):
            backup = self.store.disk.folder.parent / f"backup-{number}"
            with self._repeating(desk):
                self._storm(count * number // restores)
                self._work_past_a_backup(backup)
            self._restore(backup)
        with self._repeating(desk):
            self._calm()
        return self._judge()

    def faults_so_far(self):
        return sum(map(len, self.injected.values()))

    def _storm(self, count):
        dice = [random.Random(f"{self._seed} {n}") for n in range(WORKERS + 1)]
        strikers = [(0.02, partial(self._strike_worker, slot, dice.pop())) for slot in self._slots]
        actions = [(0.2, self._dispatcher.top_up), (10 * self._pace_s, self._pauser.pause_for_a_while)]
        # Workers are kept going until the operators have finished, since a pause may be waiting for them.
        with self._repeating(*strikers, (3, partial(self._strike_store, dice.pop()))), self._repeating(*actions):
            kinds = [struck for name, struck in self.injected.items() if name != RESTORE]
            self._wait_until(lambda: self.faults_so_far() >= count and all(kinds))

    def _work_past_a_backup(self, backup):
        """Runs make effects that the backup knows nothing of."""
        for slot in self._slots:
            slot.kill()
        self._dispatcher.top_up()
        world.note("backup")
        self._desk.insist(self._direct.backup, backup)
        effects = len(self.world.of("happened"))
        for slot, release in zip(self._slots, RELEASES, strict=False):
            slot.fill(release, CALM_LEASE_S, self._agents)
        within(30, lambda: len(self.world.of("happened")) >= effects + self._agents)

    def _restore(self, backup):
        self.injected[RESTORE].append([kind for slot in self._slots for kind in slot.kill() or ()])
        self._direct.restore(backup)
        world.note("restored")
        backup.unlink()
        self._direct.rotate_ledger_key(lost=True, reason="restored")
        self._desk.lift(self._direct.recovery().hold)

    def _strike_worker(self, slot, dice):
        slot.fill(self._release, stretched(LEASE_S), self._agents // (WORKERS - 1) + 1)
        if slot.in_flight():
            time.sleep(dice.uniform(0, 10 * self._pace_s))
            within(1, slot.in_flight)
            self._inject(self._of_workers, slot, dice)

    def _strike_store(self, dice):
        if within(1, self.world.in_flight):
            self._inject(self._of_the_store, self, dice)

    def _inject(self, among, target, dice):
        among = [fault for fault in among if not self.injected[fault.name]] or among
        (fault,) = dice.choices(among, [fault.weight for fault in among])
        self._tries[fault.name] += 1
        if (struck := fault.inject(target)) is not None:
            self.injected[fault.name].append(struck)
            world.note("fault", name=fault.name, process=getattr(target, "name", None))
            # A deploy: each worker that starts from here on has the other release.
            self._release = RELEASES[self.faults_so_far() // 15 % 2]
        elif self._tries[fault.name] > MAX_TRIES and not self.injected[fault.name]:
            self.problems.append(f"{fault.name} never came about")

    def _calm(self):
        """A worker of each release takes over, with a long lease, and the desk goes on answering pages."""
        for slot in self._slots:
            slot.kill()
        for slot, release in zip(self._slots, RELEASES, strict=False):
            slot.fill(release, CALM_LEASE_S, self._agents)
        unfinished = ["queued", "running", "waiting", "paused", "review", "in_doubt", "refused"]
        self._wait_until(lambda: not self._desk.insist(self._desk.fleet.ls, status=unfinished, limit=1))
        for slot in self._slots:
            slot.kill()

    def _judge(self):
        fleet = self._desk.fleet
        if self._gave_up:
            for topic, ref in self._desk.waiting():
                world.note("needed", topic=topic, ref=ref)
        world.note("audited", **record.audit(fleet, self._dispatcher.actor))
        with fleet._store.read() as tx:
            stored = record.Stored.read(tx)
        if (stderr := (world.folder() / "stderr").read_text()) != "":
            self.problems.append(f"a worker wrote to stderr:\n{stderr[:4000]}")
        wrong = checkers.check(record.Record(self.world.observations(), stored))
        return wrong | ({"processes": self.problems} if self.problems else {})

    def _wait_until(self, look):
        calls, moved_at, known = 0, time.monotonic(), len(self.problems)
        while len(self.problems) == known and not look():
            if len(self.world.of("began")) > calls:
                calls, moved_at = len(self.world.of("began")), time.monotonic()
            elif time.monotonic() > moved_at + PATIENCE_S:
                self._gave_up = True
                self.problems.append(f"no call began for {PATIENCE_S} s")
            time.sleep(0.2)

    @contextmanager
    def _repeating(self, *chores):
        """Do each (seconds of rest, chore) again and again, in a thread of its own."""
        stopped = threading.Event()

        def repeat(rest_s, chore):
            try:
                while not stopped.wait(stretched(rest_s)):
                    chore()
            except Exception:
                self.problems.append(traceback.format_exc())

        threads = [threading.Thread(target=repeat, args=each, daemon=True) for each in chores]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopped.set()
            for thread in threads:
                thread.join()
