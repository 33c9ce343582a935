"""The two stores, each on a disk of its own that can be filled."""

import os
import random
import shutil
import signal
import subprocess
from contextlib import closing, contextmanager, nullcontext, suppress
from types import SimpleNamespace

import apsw
import psycopg
from support import postgres
from support.processes import eventually
from support.proxy import Proxy

DISK_BYTES = 2 << 30
PATIENCE_S = 300


class Disk:
    """A tmpfs, which takes only the memory that its files need. Where the user may not mount, a plain folder."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(mode=0o700)
        self.mounted = self._mount(f"size={DISK_BYTES},mode=700", "-t", "tmpfs", "becalm-soak")

    def close(self):
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)

    @contextmanager
    def full(self):
        """Shrink the disk to what it holds. That fails if a file grows meanwhile, so it may take a few tries."""
        eventually(lambda: self._mount(f"remount,size={shutil.disk_usage(self.folder).used}"), "a full disk")
        try:
            yield
        finally:
            eventually(lambda: self._mount(f"remount,size={DISK_BYTES}"), "room on the disk")

    def _mount(self, options, *source):
        with suppress(FileNotFoundError):
            return subprocess.run(["mount", "-o", options, *source, self.folder], capture_output=True).returncode == 0
        return False


class SQLite:
    def __init__(self, disk, world):
        self.disk, self._world, self._path = disk, world, disk.folder / "fleet.db"
        self.url = f"sqlite:///{self._path}"

    def close(self):
        """There is no server to stop."""

    def keep_a_copy(self):
        with closing(self._connect()) as other:
            other.execute("VACUUM INTO ?", [str(self.disk.folder.parent / "fleet.db")])

    def link(self):
        return nullcontext(SimpleNamespace(url=self.url))

    @contextmanager
    def locked(self):
        with closing(self._connect()) as other:
            other.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def full(self):
        # Or the log's file would be written over from its start, and need no room for a long time.
        with closing(self._connect()) as other:
            other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        with self.disk.full():
            yield

    def writes_without_room(self):
        return sum("disk is full" in warning["text"] for warning in self._world.of("warning"))

    def _connect(self):
        connection = apsw.Connection(str(self._path))
        connection.set_busy_timeout(PATIENCE_S * 1000)
        return connection


class Postgres:
    def __init__(self, disk, world):
        self.disk = disk
        # With small segments the log often needs a new file, and a full disk then stops the whole server.
        self._server = postgres.Server(disk.folder.parent, "--wal-segsize=1")
        self._server.start()
        self.url = self._server.url()

    def close(self):
        with suppress(subprocess.CalledProcessError):
            self._server.stop("immediate")

    def keep_a_copy(self):
        dump = [self._server.bin / "pg_dump", "--file", self._server.folder / "fleet.sql", self.url]
        subprocess.run(dump, check=True)

    def link(self):
        return Proxy(self.url)

    def crash(self):
        self._recover()
        self._server.stop("immediate")
        self._server.start()

    def kill_a_process(self):
        """The server then ends all its other processes, and recovers from its log."""
        self._recover()
        with psycopg.connect(self.url, autocommit=True) as connection:
            others = "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()"
            (pid,) = random.choice(connection.execute(others).fetchall())
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                return False
            with suppress(psycopg.OperationalError):
                connection.execute("SELECT pg_sleep(2)")
                return False  # It was ending anyway.
        self._recover()
        return True

    @contextmanager
    def full(self):
        with self.disk.full():
            yield
        self._recover()

    def writes_without_room(self):
        return (self._server.folder / "log").read_bytes().count(b"No space left on device")

    def _recover(self):
        """Wait for the server to answer. The crash that an earlier fault caused can come late."""

        def answers():
            if not (self._server.data / "postmaster.pid").exists():  # It gives up if its recovery finds no room.
                self._server.start()
            with suppress(psycopg.OperationalError):
                self._server.sql("SELECT 1")
                return True
            return False

        eventually(answers, "the server to recover", PATIENCE_S)


STORES = {"sqlite": SQLite, "postgres": Postgres}
