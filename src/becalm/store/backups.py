"""Copying a store to a file, and back."""

import os
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import apsw

from becalm.model.errors import BadInput, StoreError
from becalm.store.database import PATIENCE_S, Store
from becalm.store.engines.sqlite import APPLICATION_ID, SQLite, keep_private


def write(store: Store, to: Path) -> None:
    """Fill an empty file with a consistent copy, while workers go on."""
    if isinstance(store.dialect, SQLite):
        copy_sqlite(store.dialect.path, to)
    else:
        _postgres_program(store, "pg_dump", "--schema=becalm", "--format=custom", f"--file={to}")
    with to.open("rb") as file:
        os.fsync(file.fileno())


def check_sqlite(backup: Path) -> None:
    try:
        with closing(apsw.Connection(str(backup), flags=apsw.SQLITE_OPEN_READWRITE)) as db:
            sound = db.pragma("application_id") == APPLICATION_ID and db.pragma("quick_check", 1) == "ok"
    except apsw.Error:
        sound = False
    if not sound:
        raise BadInput("That file is not a whole backup of a SQLite store. Nothing was changed. Try another backup.")


def copy_sqlite(source: Path, target: Path) -> None:
    """In one transaction on each side, so that other connections to either see all of it or none."""
    try:
        with (
            closing(apsw.Connection(str(source), flags=apsw.SQLITE_OPEN_READWRITE)) as origin,
            closing(apsw.Connection(str(target))) as copy,
        ):
            keep_private(target)
            for each in (origin, copy):
                each.set_busy_timeout(int(PATIENCE_S * 1000))
            with copy.backup("main", origin, "main") as copying:
                copying.step()
            copy.pragma("journal_mode", "wal")  # A copy made by VACUUM INTO has lost that.
    except apsw.Error as error:
        raise StoreError(f"Cannot copy {source} to {target}: {error}. Check both paths, and the free space.") from None


def move_sqlite(path: Path, to: Path) -> None:
    """With its log, which would otherwise be applied to whatever takes its place."""
    for suffix in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{to}{suffix}")


def replace_postgres(store: Store, backup: Path, kept_as: str) -> bool:
    """Load a dump, and keep the schema that is there under another name. Returns whether there was one."""
    if " SCHEMA - becalm " not in _run(["pg_restore", "--list", "--", str(backup)], {}):
        raise BadInput("That dump has no becalm store. Nothing was changed. Take one with: becalm backup FILE")
    had_one = _rename_schema(store, "becalm", kept_as)
    try:
        _postgres_program(store, "pg_restore", "--single-transaction", "--no-owner", "--", str(backup))
    except BaseException:
        _rename_schema(store, kept_as, "becalm")
        raise
    return had_one


def _rename_schema(store: Store, old: str, new: str) -> bool:
    with closing(store.dialect.connect(create=True, patience_s=PATIENCE_S)) as tx:
        found = bool(tx.run("SELECT 1 FROM pg_namespace WHERE nspname = ?", old))
        if found:
            tx.script(f"ALTER SCHEMA {old} RENAME TO {new}")
        return found


def _postgres_program(store: Store, name: str, *options: str) -> None:
    from psycopg.conninfo import conninfo_to_dict, make_conninfo

    settings = {key: str(value) for key, value in conninfo_to_dict(store.url).items()}
    # Any user of the machine can read a command line.
    secret = {"PGPASSWORD": settings.pop("password")} if "password" in settings else {}
    _run([name, "--no-password", f"--dbname={make_conninfo('', **settings)}", *options], secret)


def _run(command: list[str], env: dict[str, str]) -> str:
    try:
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise StoreError(f"{command[0]} is not on PATH. Install it: apt-get install postgresql-client") from None
    if done.returncode:
        raise StoreError(f"{command[0]} failed, and nothing was changed:\n{done.stderr.strip()}")
    return done.stdout
