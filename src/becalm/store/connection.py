"""What the rest of the store needs from a database. Each dialect supplies it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from becalm.store.keyring import Keyring

Mode = Literal["read", "shared", "exclusive", "unsynced"]
"""Writers that are "shared" overlap, and lock rows in the order in docs/architecture.md. An "exclusive" one is alone.

An "unsynced" writer is a shared one that adds only live output. The next other commit makes that durable.
"""

BULK_ROWS = 256
"""A statement with more given rows than this may be run in parts."""

Row = dict[str, Any]
Rows = list[tuple[Any, ...]]
FleetRow = tuple[int, int, int, float]
"""The store's format, version, rules and time."""
Columns = tuple[tuple[str, str], ...]


def columns(text: str) -> Columns:
    """Parse "run int, body bytes". The types are int, float, text, bytes and money."""
    return tuple((name, type) for name, type in (part.split() for part in text.split(",")))


class Query(NamedTuple):
    """A statement as a value, so that it can be sent with others and needs no round trip of its own."""

    sql: str
    params: Sequence[object] = ()
    shape: Columns = ()
    """If it has one, `given` in the statement is a table of these rows."""
    given: Sequence[Sequence[object]] = ()
    locking: bool = False
    """Whether it locks the rows that it finds."""


class Identity(NamedTuple):
    """What tells a database from a copy of it. No part has a space."""

    data: str
    """SQLite's file, or the OIDs of PostgreSQL's tables."""
    cluster: str = ""
    version: str = ""
    timeline: str = ""

    def __str__(self) -> str:
        return " ".join(self)

    @classmethod
    def parse(cls, text: str) -> "Identity":
        return cls(*text.split(" "))


class NeedsExclusive(Exception):
    """A shared transaction has met work that it cannot do beside others. Roll it back, and repeat it as exclusive."""


class Tx(ABC):
    """A connection, in a transaction.

    SQL takes `?` for a parameter and `IN (?...)` for a list. Any failure that may pass, such as a busy,
    full or unreachable database, is raised as StoreUnavailable. The failure of a statement that returns
    nothing may be raised by a later one, or by the commit.
    """

    types: ClassVar[Mapping[str, str]]
    schema: ClassVar[str]
    as_json: ClassVar[str]
    """What follows a column of text, for `->` to read it."""
    skip_locked: ClassVar[str]
    sum_of_usd: ClassVar[str]
    """Two sums of a column `usd`, which no total overflows: of its millions, and of the rest."""
    rough_sum_of_usd: ClassVar[str]
    writers_overlap = False
    """Whether shared transactions really run side by side."""

    # The fleet's row, as it stood when the transaction began or as this transaction has changed it.
    format: int
    version: int
    rules: int
    now: float
    began: float
    """This process's monotonic time at `now`."""
    woke: bool
    is_alone = True
    """No other writer overlaps it."""
    _deferred: list[Callable[[], object]] | None = None
    """What waits for the fleet's row, or None if nothing has to."""
    keyring: Keyring
    identity: Identity
    """Known in every transaction that may write."""
    answers: list[Rows]
    """To the queries that it began with."""

    def begin(self, mode: Mode, queries: Sequence[Query] = ()) -> None:
        (self.format, self.version, self.rules, self.now), self.answers = self._begin(mode, queries)
        self.began, self.woke = time.monotonic(), False
        self.is_alone = mode == "exclusive" or not self.writers_overlap
        self._deferred = None if self.is_alone else []

    def require_exclusive(self) -> None:
        if not self.is_alone:
            raise NeedsExclusive

    def in_commit_order(self, change: Callable[[], object]) -> None:
        """Make a change that sees those of all earlier commits. Beside other writers, it waits for `lock_fleet_row`."""
        if self._deferred is None:
            change()
        else:
            self._deferred.append(change)

    def lock_fleet_row(self) -> None:
        """Get in line to commit. Others wait from here, so do it last, and wait for no other row afterwards."""
        if self._deferred is not None:
            deferred, self._deferred = self._deferred, None
            self.run("UPDATE fleet SET version = version")
            for change in deferred:
                change()

    def finish(self) -> None:
        """Make the changes that were put off, and commit."""
        if self._deferred:
            self.lock_fleet_row()
        self.commit()

    def wake_workers(self) -> None:
        """Let workers know, once this commits, that there may be something for them."""
        if not self.woke:
            self.woke = True
            self.version += self.is_alone  # Beside others the number is not known, and is news to this worker too.
            self.in_commit_order(lambda: self.run("UPDATE fleet SET version = version + 1"))
            self._notify()

    def change_rules(self) -> int:
        self.require_exclusive()
        self.wake_workers()
        self.rules = self.value("UPDATE fleet SET rules = rules + 1 RETURNING rules")
        return int(self.rules)

    def insert(self, table: str, clause: str = "", /, **values: object) -> Rows:
        names, marks = ", ".join(values), ", ".join("?" * len(values))
        return self.run(f"INSERT INTO {table} ({names}) VALUES ({marks}) {clause}", *values.values())

    def upsert(self, table: str, key: str, /, **values: object) -> None:
        """Insert a row or, if one has the same `key` columns, set these values in it."""
        changes = ", ".join(f"{name} = excluded.{name}" for name in values)
        self.insert(table, f"ON CONFLICT ({key}) DO UPDATE SET {changes}", **values)

    def update(self, table: str, key: str, value: object, /, **values: object) -> None:
        """Set these values in the rows whose column `key` has this value."""
        changes = ", ".join(f"{name} = ?" for name in values)
        self.run(f"UPDATE {table} SET {changes} WHERE {key} = ?", *values.values(), value)

    def by_index(self) -> AbstractContextManager[None]:
        """For queries that must step through an index, where a planner might sort a backlog or read a whole table."""
        return nullcontext()

    def number_on(self, table: str, column: str) -> None:  # noqa: B027
        """Have a serial column go on after the numbers that were inserted into it, where it would not by itself."""

    def ask(self, query: Query) -> Rows:
        sql, params, shape, given, _ = query
        return self.bulk(sql, shape, given, *params) if shape else self.run(sql, *params)

    def value(self, sql: str, *params: object) -> Any:
        found = self.run(sql, *params)
        return found[0][0] if found else None

    def column(self, sql: str, *params: object) -> list[Any]:
        return [row[0] for row in self.run(sql, *params)]

    @abstractmethod
    def run(self, sql: str, *params: object) -> Rows: ...

    @abstractmethod
    def rows(self, sql: str, *params: object) -> list[Row]: ...

    @abstractmethod
    def bulk(self, sql: str, shape: Columns, given: Sequence[Sequence[object]], *params: object) -> Rows:
        """Run a statement in which `given` is a table of these rows."""

    @abstractmethod
    def send_if(self, identity: Identity, condition: Query, statements: Sequence[Query]) -> None:
        """Send a whole shared transaction, with no wait for the server or for a lock. `committed` ends it.

        `condition` is an UPDATE that ends in its WHERE. The statements count only if it finds a row, in the database
        that has this identity. Each has a `given`, and writes nothing if that is empty. The condition's has at
        most BULK_ROWS.
        """

    @abstractmethod
    def committed(self, within_s: float | None) -> bool | None:
        """Return whether the condition held and all is durable, or None if the server has not answered in time."""

    @abstractmethod
    def begin_migration(self) -> int:
        """Begin an exclusive transaction and return the store's format, or 0 where there is no store yet."""

    @abstractmethod
    def script(self, sql: str) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _begin(self, mode: Mode, queries: Sequence[Query]) -> tuple[FleetRow, list[Rows]]: ...

    def _notify(self) -> None:  # noqa: B027
        """Wake the workers, where they do more than poll."""


class Dialect(ABC):
    """A database of one kind, and how to connect to it."""

    name: ClassVar[str]
    poll_s: ClassVar[float]
    """How often a worker looks for changes when no wake-up comes."""
    remote: ClassVar[bool]
    """Whether a connection can be cut, and a commit's reply lost with it."""

    shown: str
    """Where the store is, with no password."""
    marks_folder: Path | None = None
    """Where marks are kept beside the store, for processes that share nothing else."""

    @abstractmethod
    def connect(self, *, create: bool, patience_s: float) -> Tx:
        """Open a connection that waits up to `patience_s` for a lock."""

    def wipe_free_space(self, patience_s: float) -> None:  # noqa: B027
        """Leave no trace in the database's files of what was deleted or overwritten, where that can be done."""

    def listen(self, wake: Callable[[], None]) -> Callable[[], None]:
        """Call `wake`, from any thread, when the store may have changed. Returns a function that stops it."""
        return lambda: None  # Where a poll costs microseconds, polling is all there is.
