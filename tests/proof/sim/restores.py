"""The store goes back to a backup, and an operator follows the steps of docs/guides/backups.md."""

from becalm.store.connection import Identity


class Restore:
    """Making one takes the backup. Nothing else may be disrupting the fleet until it is done."""

    def __init__(self, world, database, workers, operators):
        self.world, self.database, self.workers, self.operators = world, database, workers, operators
        self.rng, self.direct = world.scheduler.rng, database.direct
        world.observe("backup")
        tables = self.direct.column("SELECT name FROM sqlite_schema WHERE type = 'table'")
        self._rows = {table: self.direct.run(f"SELECT * FROM {table}") for table in tables}

    def go_back(self):
        for process in list(self.world.scheduler.processes.values()):
            if process.release is not None and not process.dead:
                self.workers.kill(process)
        for table, rows in self._rows.items():
            self.direct.run(f"DELETE FROM {table}")
            for row in rows:
                self.direct.run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
        self.direct.run("UPDATE fleet SET clock_offset = ?", self.world.skipped_s)
        self.world.observe("restored")
        self.world.restored = True
        self.operators.forget_what_was_sent()
        # Either sign is enough, but a worker on a new machine has no marks.
        if "machines" in self.world.plan.features or self.rng.random() < 0.5:
            self.database.identity = Identity(self.world.fresh("copy"))
            self.database.marks.clear()
        self.database.mishaps.clear()
        self.workers.fill()
        self.world.scheduler.sleep(self.rng.choice((0, 0.05, 0.3)))  # Workers come up before anyone looks.

    def recover(self, start_again):
        if self.operators.fleet.recovery().hold is None:  # Nothing that matters was lost.
            return start_again()
        for worker, name in self.direct.run("SELECT id, process_start FROM workers ORDER BY id"):
            if self.world.scheduler.processes[name].dead:
                self.operators.do("forget", "forget_worker", worker)
        if "ledger" in self.world.plan.features:
            self.operators.fleet.rotate_ledger_key(lost=True, reason="Restored")
        start_again()
        for run in self.operators.fleet.recovery().runs:
            if self.rng.random() < 0.3 and not self.world.acted_since_a_backup(run.id[0]):
                self.operators.do("cleared", "clear_recovery", run.id)
        return self.operators.resume("lost-commits")
