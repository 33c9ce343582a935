"""The SQLite dialect."""

import ctypes
import json
import os
import struct
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import apsw

from becalm.model.errors import StoreError, StoreUnavailable
from becalm.store.connection import BULK_ROWS, Columns, Dialect, FleetRow, Identity, Mode, Query, Row, Rows, Tx

APPLICATION_ID = 0x42434C4D  # "BCLM"
LOCK_POLL_S = 0.0005

_PASSING = (
    apsw.BusyError,
    apsw.LockedError,
    apsw.FullError,
    apsw.IOError,
    apsw.CantOpenError,
    apsw.ProtocolError,
    apsw.NoMemError,
)
_LASTING = (apsw.NotADBError, apsw.CorruptError, apsw.ReadOnlyError, apsw.PermissionsError)
_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _BTIME_AT = -100, 0x800, 256, 80


class SQLite(Dialect):
    name = "sqlite"
    poll_s = 0.01
    remote = False

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.shown = str(self.path)
        self.marks_folder = Path(f"{self.path}-marks")

    def connect(self, *, create: bool, patience_s: float) -> Tx:
        try:
            if self.path.is_dir():
                raise StoreError(f"{self.path} is a folder. Name the store's file, such as {self.path}/fleet.db.")
            if create:
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            elif not self.path.exists():
                raise no_store(self.shown)
            return _Connection(self.path, create, patience_s)
        except (OSError, apsw.CantOpenError) as error:
            if os.access(self.path, os.R_OK | os.W_OK):  # The process is out of file descriptors, for instance.
                raise StoreUnavailable(f"The store at {self.path} cannot be opened just now: {error}.") from None
            raise StoreError(
                f"Cannot open the store at {self.path}: {error}. Check the path and its permissions."
            ) from None

    def wipe_free_space(self, patience_s: float) -> None:
        """Write the file anew, and empty its log. Writers wait meanwhile."""
        with closing(self.connect(create=False, patience_s=patience_s)) as db:
            try:
                db.script("VACUUM")
                is_wiped = not db.value("PRAGMA wal_checkpoint(TRUNCATE)")
            except StoreUnavailable:
                is_wiped = False
        if not is_wiped:
            raise StoreUnavailable(
                f"The change is made, but the old values are still in the free space of {self.path}. Wiping that "
                "needs room for a copy of the file, and a moment when nothing reads it. Run the command again."
            )


def keep_private(path: Path) -> None:
    """Let only those who may write the store read it: it holds users' data, and notifiers' credentials."""
    for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        with suppress(FileNotFoundError, PermissionError):  # The file may be another user's. `doctor` says so.
            mode = file.stat().st_mode
            file.chmod(mode & (0o700 | (0o070 if mode & 0o020 else 0) | (0o007 if mode & 0o002 else 0)))


def no_store(where: str) -> StoreError:
    return StoreError(
        f"There is no store at {where}. Point to yours with --url or BECALM_URL, or create one: becalm init"
    )


class _Connection(Tx):
    types: ClassVar = {
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "bytes": "BLOB",
        "money": "BIGINT",
        "sqlite": "\n",
    }
    schema, as_json = "main", ""
    skip_locked = ""
    sum_of_usd = "sum((usd - usd % 1000000) / 1000000), sum(usd % 1000000)"
    rough_sum_of_usd = "total(usd)"

    def __init__(self, path: Path, create: bool, patience_s: float) -> None:
        self._path, self._patience_s, self._busy_since, self._syncs = path, patience_s, 0.0, True
        flags = apsw.SQLITE_OPEN_READWRITE | (apsw.SQLITE_OPEN_CREATE if create else 0)
        self._db = apsw.Connection(str(path), flags=flags, statementcachesize=256)
        self._db.set_busy_handler(self._wait_for_lock)
        try:
            self._check_file(create)
            self.identity = Identity(_file_identity(path))
            self.script("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")
        except BaseException:
            self.close()
            raise

    def _check_file(self, create: bool) -> None:
        """Nothing is written until the file is known to be a store, or empty."""
        ((owner, tables),) = self.run(
            "SELECT application_id, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id"
        )
        if owner == APPLICATION_ID:
            return
        if owner or tables or self._path.stat().st_size == 1:  # SQLite takes a single byte for an empty file.
            raise self._not_a_store()
        if not create:
            raise no_store(str(self._path))
        keep_private(self._path)  # Before the log exists, which is given the same mode.
        deadline = time.monotonic() + self._patience_s
        while True:  # Changing the journal mode does not use the busy handler.
            try:
                self.run("PRAGMA journal_mode = WAL")
                return
            except StoreUnavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _wait_for_lock(self, tries: int) -> bool:
        # SQLite's own handler backs off to 100 ms, which would let a busy worker keep `pause` waiting.
        if tries == 0:
            self._busy_since = time.monotonic()
        if not self._patience_s:
            return False
        time.sleep(LOCK_POLL_S if tries < 1000 else 0.01)
        return time.monotonic() - self._busy_since < self._patience_s

    def _not_a_store(self) -> StoreError:
        return StoreError(f"{self._path} is not a becalm store, and was left as it is. Check --url or BECALM_URL.")

    def _translate(self, error: apsw.Error) -> StoreError:
        if isinstance(error, _PASSING):
            return StoreUnavailable(f"The store at {self._path} cannot be used just now: {error}.")
        if isinstance(error, apsw.NotADBError):
            return self._not_a_store()
        return StoreError(f"The store at {self._path} cannot be used: {error}. Check the file: becalm doctor")

    def _fetch(self, sql: str, params: Sequence[Any]) -> Rows:
        try:
            return self._db.execute(sql, params).fetchall()
        except (*_PASSING, *_LASTING) as error:
            raise self._translate(error) from None

    def run(self, sql: str, *params: object) -> Rows:
        return self._fetch(*_lists(sql, params))

    def rows(self, sql: str, *params: object) -> list[Row]:
        try:
            cursor = self._db.execute(*_lists(sql, params))
            names = [column[0] for column in cursor.get_description()]
            return [dict(zip(names, row, strict=True)) for row in cursor]
        except apsw.ExecutionCompleteError:
            return []
        except (*_PASSING, *_LASTING) as error:
            raise self._translate(error) from None

    def bulk(self, sql: str, shape: Columns, given: Sequence[Sequence[object]], *params: object) -> Rows:
        found: Rows = []
        sql, others = _lists(sql, params)
        for start in range(0, len(given), BULK_ROWS):
            chunk = given[start : start + BULK_ROWS]
            found += self._fetch(_with_given(sql, shape, len(chunk)), [*chain.from_iterable(chunk), *others])
        return found

    def _begin(self, mode: Mode, queries: Sequence[Query]) -> tuple[FleetRow, list[Rows]]:
        if mode != "read" and self._syncs != (mode != "unsynced"):
            self.script(f"PRAGMA synchronous = {'NORMAL' if mode == 'unsynced' else 'FULL'}")
            self._syncs = mode != "unsynced"
        begin = "BEGIN" if mode == "read" else "BEGIN IMMEDIATE"
        ((format, version, rules, offset),) = self._fetch(
            f"{begin}; SELECT format, version, rules, clock_offset FROM fleet", ()
        )
        return (format, version, rules, time.time() + offset), list(map(self.ask, queries))

    def send_if(self, identity: Identity, condition: Query, statements: Sequence[Query]) -> None:
        self._is_met, patience_s, self._patience_s = False, self._patience_s, 0.0
        try:
            self.begin("shared")
        except StoreUnavailable:
            return
        finally:
            self._patience_s = patience_s
        if self.identity == identity:
            self._is_met = bool(self.ask(condition._replace(sql=f"{condition.sql} RETURNING 1")))
        for statement in statements if self._is_met else ():
            self.ask(statement)

    def committed(self, within_s: float | None) -> bool:
        if self._is_met:
            self.commit()
        else:
            self.rollback()
        return self._is_met

    def begin_migration(self) -> int:
        self.run("BEGIN IMMEDIATE")
        if self.value("PRAGMA application_id") == APPLICATION_ID:
            return int(self.value("SELECT format FROM fleet"))
        self.run(f"PRAGMA application_id = {APPLICATION_ID}")
        return 0

    def script(self, sql: str) -> None:
        self._fetch(sql, ())

    def commit(self) -> None:
        self._fetch("COMMIT", ())

    def rollback(self) -> None:
        if self._db.in_transaction:
            self._fetch("ROLLBACK", ())

    def close(self) -> None:
        self._db.close(force=True)


def _lists(sql: str, params: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if "(?...)" not in sql:
        return sql, params
    sql = sql.replace("(?...)", "(SELECT value FROM json_each(?))")
    return sql, [json.dumps(param) if isinstance(param, list) else param for param in params]


@lru_cache(maxsize=512)
def _with_given(sql: str, shape: Columns, count: int) -> str:
    row = f"({','.join('?' * len(shape))})"
    return f"WITH given({','.join(name for name, _ in shape)}) AS (VALUES {','.join([row] * count)}) {sql}"


def _file_identity(path: Path) -> str:
    """Stays the same while the file is written, renamed or mounted again, and differs for any copy.

    The time of birth comes first, because a new file often gets the inode of the one that was just removed.
    """
    buffer = ctypes.create_string_buffer(_STATX_SIZE)
    statx = getattr(ctypes.CDLL(None), "statx", None)  # On Linux, os.stat leaves that time out.
    found = statx is not None and statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer) == 0
    if found and struct.unpack_from("I", buffer)[0] & _STATX_BTIME:
        return "{}.{:09}".format(*struct.unpack_from("qI", buffer, _BTIME_AT))
    status = path.stat()
    return f"{status.st_ino}-{getattr(status, 'st_birthtime', '')}"
