"""What goes wrong, and what operators do meanwhile. Each disruption is a thread, which returns once it is over."""

from proof.record import before_pruning
from proof.sim.agent import FIRST, PATCHED, REWORDED, TIDIED
from proof.sim.operators import where


class Disruptions:
    def __init__(self, world, database, workers, operators):
        self.world, self.database, self.workers, self.operators = world, database, workers, operators
        self.scheduler, self.rng, self.plan = world.scheduler, world.scheduler.rng, world.plan

    def pause(self):
        family = self.rng.choice(self.plan.programs).site
        ids, scope = self.rng.choice((((), {}), ((), {"family": family[0]}), ((family,), {"family": family[0]})))
        self._hold(scope, *ids, **{} if ids else where(scope))

    def long_pause(self):
        """Once the workers have validated the paused runs, something happens that they must not miss."""

        def meanwhile(lift):
            self.scheduler.sleep(self.rng.choice((0.03, 0.1, 0.1)))
            changes = (self._rewind, self.cancel, self.stop_turn, self.deploy, self.drain, self.kill)
            if self.rng.random() < 0.3:
                self.damage(once_damaged=lift)
            elif self.rng.random() < 0.6:
                self.rng.choice(changes)()

        self._hold({}, all=True, once_quiet=meanwhile)

    def pause_upstream(self):
        scope = {"uses": self.rng.choice(("shop", "model"))}
        self._hold(scope, **scope)

    def interrupt_steps(self):
        self.world.observe("interrupting")
        self._hold({}, all=True, interrupt_steps=self.rng.choice((0, 0.005)))
        self.world.observe("interrupted")

    def drain(self):
        self.workers.stop(self._victim())
        self._replace()

    def kill(self):
        self.workers.kill(self._victim())
        self._replace()

    def freeze(self):
        process, seconds = self._silenced(self._victim())
        process.frozen_until = max(process.frozen_until, self.scheduler.now + seconds)
        self.scheduler.sleep(seconds)

    def isolate(self):
        self._keep_away(*self._silenced(self._victim()))

    def outage(self):
        for process in self.scheduler.processes.values():
            self.world.observe("cut_off", process=process.name)
        self._keep_away(None, self.plan.lease_s * self.rng.choice((0.2, 1.5)))

    def fail_commits(self):
        process = self._victim() if self.rng.random() < 0.8 else self.scheduler.process
        self._befall(process, "failed commit")

    def lose_replies(self):
        process = self._victim() if self.rng.random() < 0.8 or not self.database.remote else self.scheduler.process
        self._befall(process, "lost reply")

    def delay_reply(self):
        process, seconds = self._silenced(self._victim())
        self.database.mishaps[process].append(("late reply", seconds))

    def deploy(self):
        """The workers are replaced one by one, so old and new code work side by side, and it may be rolled back."""
        old, patches = self.workers.release, any(node.kind == "patch" for node, _ in self.world.sites.values())
        self._roll(self.rng.choice((PATCHED, PATCHED, FIRST) if patches else (TIDIED, REWORDED, REWORDED)))
        if self.rng.random() < 0.4:
            self.scheduler.sleep(self.rng.choice((0.005, 0.02, 0.1)))
            self.world.counts["disruption: roll back"] += 1
            self._roll(old)

    def damage(self, once_damaged=lambda: None):
        """Add a space to an entry of a parked run, which changes nothing but its hash, and later take it away."""
        direct, parked = self.database.direct, "worker IS NULL AND status NOT IN ('done', 'failed', 'cancelled')"
        intact = f"""SELECT r.id, j.rowid, j.body FROM runs r JOIN journal j ON j.run = r.n AND j.seq >= r.base_seq
                     WHERE {parked} AND r.n NOT IN (SELECT run FROM ghosts)
                     AND r.n NOT IN (SELECT run FROM journal WHERE substr(body, -8) = x'{"20" * 8}') ORDER BY j.rowid"""
        for _ in range(10):
            if entries := direct.run(intact):
                run, row, body = self.rng.choice(entries)
                self.world.observe("damaged", run=run)
                direct.run("UPDATE journal SET body = ? WHERE rowid = ?", body + b" " * 8, row)
                once_damaged()
                self.scheduler.sleep(0.3)
                direct.run("UPDATE journal SET body = ? WHERE rowid = ?", body, row)
                return self.world.observe("repaired", run=run)
            self.scheduler.sleep(0.02)
        return None

    def cancel(self):
        program = self.rng.choice(self.plan.programs)
        for node in program.walk():
            if node is program or node.kind == "spawn":
                self.world.observe("cancelling", run=node.site)
        self.operators.do("cancel", "cancel", program.site, clean_up=self.rng.random() < 0.5)

    def stop_turn(self):
        self.operators.do("stop_turn", "stop_turn", self.rng.choice(self.plan.programs).site)

    def rewind(self):
        """Under a hold, send a run back to any of its calls, with its code unchanged."""
        self._hold({}, all=True, once_quiet=lambda lift: self._rewind())

    def prune(self):
        """A keen cron job, which would take every run the moment that it has ended."""
        for _ in range(10):
            if ended := before_pruning(self.database.direct, 100):
                for each in ended:
                    self.world.observe("pruning", **each)
                self.operators.do("prune", "prune", *(each["run"] for each in ended), older_than=0)
            self.scheduler.sleep(0.1)

    def _rewind(self):
        parked = "SELECT id, calls FROM runs WHERE worker IS NULL AND status NOT IN ('done', 'cancelled') ORDER BY n"
        if found := self.database.direct.run(parked):
            run, calls = self.rng.choice(found)
            self.world.observe("repeating", run=run)
            self.operators.do("rewind", "rewind", run, to=self.rng.choice((0, self.rng.randint(0, calls))))

    def _victim(self):
        """Most often a worker that has a run."""
        self.workers.fill()
        busy = self.database.direct.column("SELECT process_start FROM workers w JOIN runs r ON r.worker = w.id")
        serving = list(self.workers.serving)
        return self.rng.choices(serving, [10 if process.name in busy else 1 for process in serving])[0]

    def _replace(self):
        self.scheduler.sleep(self.rng.choice((0, 0.01, 0.1)))
        self.workers.fill()

    def _roll(self, release):
        self.workers.release = release
        for process in list(self.workers.serving):
            if process in self.workers.serving and process.release != self.workers.release:
                self.workers.start()
                self.scheduler.sleep(self.rng.choice((0, 0, 0, 0.02)))
                if process in self.workers.serving:
                    self.workers.stop(process)

    def _silenced(self, process):
        self.world.observe("cut_off", process=process.name)
        return process, self.plan.lease_s * self.rng.choice((0.3, 1.2, 1.7, 2))

    def _keep_away(self, process, seconds):
        away = self.database.away_until
        away[process] = max(away[process], self.scheduler.now + seconds)
        self.scheduler.sleep(seconds)

    def _befall(self, process, mishap):
        if self.plan.lease_s < 10:  # The waits between its tries can add up to a lease.
            self.world.observe("cut_off", process=process.name)
        self.database.mishaps[process] += [(mishap, 0.0)] * self.rng.randint(1, 2)

    def _hold(self, scope, *ids, once_quiet=lambda lift: None, **options):
        hold = f"hold-{len(self.world.observations)}-{self.rng.randrange(10**6)}"
        pause = self.operators.do("hold", "pause", *ids, reason="Simulated", id=hold, timeout=1, **options)
        if pause and pause.quiet:
            self.world.observe("quiet", hold=hold, scope=scope)
            once_quiet(lambda: self._lift(hold))
            self.scheduler.sleep(self.rng.choice((0.01, 0.1, 0.3)))
        self._lift(hold)

    def _lift(self, hold):
        options = self.rng.choice(({}, {}, {"ramp": 0.1}, {"wait": True, "timeout": 0.2}))
        while self.database.direct.run("SELECT 1 FROM holds WHERE id = ? AND lifted_at IS NULL", hold):
            if not self.operators.resume(hold, **options):
                self.scheduler.sleep(0.1)
