"""A PostgreSQL server of the tests' own, on loopback."""

import glob
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

import becalm
from becalm.store.migrations import FORMAT

END_OTHERS = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE datname = current_database() AND pid <> pg_backend_pid()"""
DEFINITIONS = """SELECT count(*), max(xmin::text::int8) FROM (
    SELECT xmin FROM pg_class UNION ALL SELECT xmin FROM pg_attribute UNION ALL SELECT xmin FROM pg_constraint
    UNION ALL SELECT xmin FROM pg_trigger UNION ALL SELECT xmin FROM pg_namespace) AS definitions"""
"""Its answer changes when a table does."""
EMPTY = f"""DO $$ DECLARE name regclass; BEGIN
    FOR name IN SELECT oid FROM pg_class WHERE relnamespace = 'becalm'::regnamespace AND relkind = 'r' LOOP
        EXECUTE format('LOCK %1$s; DELETE FROM %1$s', name);
    END LOOP;
    PERFORM setval(seqrelid, 1, false) FROM pg_sequence;
    INSERT INTO becalm.fleet (id, format) VALUES (left(md5(random()::text), 16), {FORMAT});
END $$"""


def missing(what, how):
    """Skip for want of a program, unless the run must leave nothing out."""
    message = f"{what} is not installed. Install it: {how}"
    if os.environ.get("LEAVE_NOTHING_OUT"):
        pytest.fail(message)
    pytest.skip(message)


def programs():
    folders = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    with suppress(OSError):
        folders.append(subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True).stdout.strip())
    found = next((Path(folder) for folder in folders if Path(folder, "initdb").exists()), None)
    return found or missing("PostgreSQL's server", "apt-get install postgresql, or brew install postgresql")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder, *initdb_options):
        self.bin, self.folder, self.port = programs(), Path(folder), free_port()
        # initdb refuses to run as root.
        self.user = pwd.getpwnam("nobody") if os.getuid() == 0 else None
        self.data = self.folder / "data"
        self.data.mkdir(exist_ok=True)
        for each in (self.folder, self.data) if self.user else ():
            os.chown(each, self.user.pw_uid, self.user.pw_gid)
        usual = ("-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self._run("initdb", "-D", self.data, *usual, *initdb_options)
        self._databases = 0
        self._idle = []

    def url(self, database="postgres"):
        return f"postgresql://tester@127.0.0.1:{self.port}/{database}"

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "-D", self.data, "-l", self.folder / "log", "-o", options, "-w", "start")

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash."""
        self._run("pg_ctl", "-D", self.data, "-m", mode, "-w", "stop")

    def sql(self, statement, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        self._databases += 1
        self.sql(f"CREATE DATABASE test_{self._databases}")
        return f"test_{self._databases}"

    @contextmanager
    def new_store(self):
        # Dropping the tables is much quicker than making a database.
        database = self._idle.pop() if self._idle else self.new_database()
        becalm.Fleet(self.url(database)).init()
        yield self.url(database)
        self.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{database}'")
        self.sql("DROP SCHEMA IF EXISTS becalm CASCADE", database)
        self._idle.append(database)

    def _run(self, program, *args):
        user = {"user": self.user.pw_uid, "group": self.user.pw_gid} if self.user else {}
        subprocess.run([self.bin / program, *args], check=True, stdout=subprocess.DEVNULL, cwd=self.folder, **user)


class ReusedStore:
    """One store for test after test. Emptying its tables is several times quicker than making them."""

    def __init__(self, server):
        self._url = server.url(server.new_database())
        self._make_tables()

    @contextmanager
    def lend(self):
        becalm.Fleet(self._url).init()
        yield self._url
        with psycopg.connect(self._url, autocommit=True) as admin:
            admin.execute(END_OTHERS)
            if admin.execute(DEFINITIONS).fetchone() == self._as_made:
                admin.execute(EMPTY)
            else:
                admin.execute("DROP SCHEMA IF EXISTS becalm CASCADE")
                self._make_tables()

    def _make_tables(self):
        becalm.Fleet(self._url).init()
        with psycopg.connect(self._url, autocommit=True) as admin:
            self._as_made = admin.execute(DEFINITIONS).fetchone()
            admin.execute(EMPTY)


@contextmanager
def running():
    programs()
    folder = tempfile.mkdtemp(prefix="becalm-pg-", dir="/tmp")
    try:
        server = Server(folder)
        server.start()
        try:
            yield server
        finally:
            if (server.data / "postmaster.pid").exists():
                server.stop("immediate")
    finally:
        shutil.rmtree(folder, ignore_errors=True)
