"""The real SQLite store, in memory, behind links that are slow, fail, and lose replies.

No thread gives way inside a transaction, so one connection serves them all, and keeps its prepared statements.
"""

from collections import defaultdict
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import apsw
from cryptography.exceptions import InvalidTag
from greenlet import GreenletExit

from becalm.errors import StoreUnavailable
from becalm.store import migrations
from becalm.store.connection import Identity
from becalm.store.engines import sqlite
from proof.record import plain
from proof.sim.stand_ins import Waiters


class Database(sqlite.SQLite):
    """With `remote` it behaves as a server does: it sends wake-ups, and operators leave marks in their commits.

    A shared transaction then puts changes off, and is repeated as exclusive, as if others overlapped it.
    """

    def __init__(self, folder, world, *, remote, commit_s):
        super().__init__(Path(folder, "fleet.db"))
        self.world, self.scheduler, self.remote, self.commit_s = world, world.scheduler, remote, commit_s
        self.poll_s = 0.5 if remote else 0.1
        self.away_until = defaultdict(float)
        """By process, or for all of them under None."""
        self.mishaps = defaultdict(list)
        """By process: what is to befall its next commits that change something."""
        self.flaky_commits = 0
        """While this is above zero, most of the workers' commits fail or lose their reply."""
        self.listeners = {}
        self.identity = Identity("original")
        self.marks = defaultdict(dict)
        """By machine and name."""
        self._commits, self._waiters = 0, Waiters()
        self.direct, empty = shared()
        """For looking and meddling from outside. It is never slow and never fails."""
        self.direct.script(empty)

    def connect(self, *, create, patience_s):
        return Link(self)

    def listen(self, wake):
        if self.remote:
            self.listeners[wake] = self.scheduler.process
        return lambda: self.listeners.pop(wake, None)

    def wait_for_a_commit(self, timeout_s):
        commits = self._commits
        self._waiters.until(lambda: self._commits > commits, timeout_s)

    def note_commit(self):
        self._commits += 1
        self._waiters.wake()
        self.world.note_activity()

    def maybe_spoil(self, process):
        (mishap,) = self.scheduler.rng.choices(("failed commit", "lost reply", None), (65, 20, 15))
        if mishap is not None:
            self.flaky_commits -= 1
            self.world.observe("cut_off", process=process.name)  # The waits between its tries can add up to a lease.
            self.mishaps[process].append((mishap, 0.0))

    def is_away(self, process):
        return self.scheduler.now < max(self.away_until[process], self.away_until[None])

    def journals_hold(self, text):
        if self.direct.run("SELECT 1 FROM journal WHERE instr(body, ?) LIMIT 1", text.encode()):
            return True
        whole = "SELECT r.id, j.body FROM journal j JOIN runs r ON r.n = j.run ORDER BY j.rowid DESC"
        for run, body in self.direct.run(whole):
            with suppress(InvalidTag):  # It is damaged on purpose.
                if text.encode() in plain(self.direct, run, body):
                    return True
        return False


class Link(sqlite._Connection):
    def __init__(self, database):
        vars(self).update(vars(database.direct))
        self._database, self._scheduler = database, database.scheduler
        self.writers_overlap = database.remote

    def begin(self, mode, queries=()):
        scheduler, self._writes = self._scheduler, mode != "read"
        if scheduler.over:
            raise GreenletExit
        # A person's look at the world and their word on it are one moment, or they could not be truthful.
        if scheduler.process.release and scheduler.rng.random() < 0.3:
            scheduler.sleep(scheduler.rng.random() * self._database.commit_s)
        if self._database.is_away(scheduler.process):
            raise StoreUnavailable("The store is away.")
        self._changes = self._db.total_changes()
        super().begin(mode, queries)
        self.identity = self._database.identity

    def begin_migration(self):
        """becalm tries to create a store that it cannot read, and this one exists."""
        raise StoreUnavailable("The store is away.")

    def send_if(self, *transaction):
        self._sent = transaction

    def committed(self, within_s):
        """A server may be slow to answer, and the event loop then leaves the wait to the writer."""
        database, scheduler = self._database, self._scheduler
        is_slow = database.mishaps[scheduler.process] or scheduler.rng.random() < 0.3
        if within_s is not None and database.remote and is_slow:
            database.world.counts["quick commits: left by the loop"] += 1
            return None
        super().send_if(*self._sent)
        met = super().committed(within_s)
        how = "turned down" if not met else "on the loop" if within_s else "in the writer's thread"
        database.world.counts[f"quick commits: {how}"] += 1
        return met

    def commit(self):
        database, scheduler = self._database, self._scheduler
        # A commit that only renews a lease is seldom worth a mishap.
        matters = self._writes and (self._db.total_changes() - self._changes > 1 or scheduler.rng.random() < 0.1)
        mishaps = database.mishaps[scheduler.process]
        if matters and database.flaky_commits and scheduler.process.release and not mishaps:
            database.maybe_spoil(scheduler.process)
        mishap, seconds = mishaps.pop() if matters and mishaps else (None, 0.0)
        if mishap is not None:
            database.world.counts[f"fault: {mishap}"] += 1
        if mishap == "failed commit":
            raise StoreUnavailable("The commit failed.")
        super().commit()
        if self.woke:
            for wake, process in database.listeners.items():
                if not database.is_away(process) and scheduler.rng.random() < 0.9:
                    wake()
        if matters:
            database.note_commit()
            scheduler.sleep(seconds + scheduler.rng.random() * database.commit_s)
        if mishap == "lost reply":
            raise StoreUnavailable("The reply to the commit was lost.")

    def close(self):
        """The connection is shared."""


@cache
def shared():
    """A connection to a store in memory, and a script that makes the store as new."""
    with TemporaryDirectory() as folder:
        tx = sqlite.SQLite(Path(folder, "fleet.db")).connect(create=True, patience_s=0)
        with closing(tx._db):
            tx._db = apsw.Connection(":memory:", statementcachesize=512)
    tx._db.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)  # Or some statements are planned anew for each value.
    migrations.migrate(tx, "memory", upgrade=True)
    tables = tx.column("SELECT name FROM sqlite_schema WHERE type = 'table'")
    new = f"INSERT INTO fleet (id, format) VALUES ('simulated', {migrations.FORMAT})"
    return tx, "".join(f"DELETE FROM {table};" for table in tables) + new
