"""A store: where it is, and transactions on it from any thread."""

import os
import re
import secrets
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from becalm.model.errors import BadInput, StoreError, StoreUnavailable
from becalm.store import migrations
from becalm.store.connection import Dialect, Identity, Mode, NeedsExclusive, Query, Tx
from becalm.store.engines.sqlite import SQLite, keep_private
from becalm.store.keyring import Keyring
from becalm.store.restores import restores, watermarks
from becalm.store.restores.watermarks import Watermarks

DEFAULT_PATH = ".becalm/fleet.db"
PATIENCE_S = 30.0
MAX_IDLE = 4
RETRY_S = 0.1
STAMP_KEPT_S = 3600.0

_inherited: list[Tx] = []
"""A forked child may neither use nor close its parent's connections."""

_HOST = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?(/[\w./-]*)?")

Stamp = tuple[float, str]


class Store:
    """A pool of connections to one database. Nothing is opened or created until it is used."""

    def __init__(self, url: str | os.PathLike[str] | None = None, *, patience_s: float = PATIENCE_S) -> None:
        given = given_url(url)
        self.dialect = dialect_for(given)
        self.url = f"sqlite:///{self.dialect.shown}" if isinstance(self.dialect, SQLite) else given
        self.keyring, self._patience_s = Keyring(), patience_s
        self._mark_folders = [*filter(None, [self.dialect.marks_folder]), watermarks.state_folder()]
        self._exists = self.has_written = False
        self._start_pool()

    def init(self) -> int:
        """Create or upgrade the store. Returns the format that it had, 0 for none."""
        found = self.upgrade()
        with self.write():  # It notes the database's identity, before any backup is taken.
            return found

    def upgrade(self) -> int:
        found = self._migrate(upgrade=True)
        if found == 1 and isinstance(self.dialect, SQLite):  # That format's files were readable by all.
            keep_private(self.dialect.path)
        return found

    @property
    def whole(self) -> "Store":
        """This store, with whatever a token's scope hides."""
        return self

    def watermarks(self) -> Watermarks:
        return Watermarks(() if self.dialect.shown in watermarks.temporary_stores else self._mark_folders)

    def create_if_embedded(self) -> None:
        if isinstance(self.dialect, SQLite) and not self._exists:
            try:
                with self.read():
                    pass
            except StoreError:
                self._migrate(upgrade=False)

    def read(self) -> AbstractContextManager[Tx]:
        """A consistent view."""
        return self.transaction("read")

    @contextmanager
    def write(self) -> Iterator[Tx]:
        """A transaction that no other writer overlaps. If the commit's reply is lost, it finds out what happened.

        It first holds the fleet if the store went back in time, since its own mark would cover up the evidence.
        """
        stamp = mark = None
        outside, self.has_written = self.watermarks(), True
        try:
            with self.transaction("exclusive") as tx:
                restores.check(tx, self.dialect.shown, outside)
                yield tx
                mark = restores.mark_of_events(tx, self.dialect.shown)
                stamp = _leave_stamp(tx) if self.dialect.remote else None
        except StoreUnavailable:
            if stamp is None or not self._landed(stamp):
                raise
        if mark is not None:
            outside.write(mark)

    @contextmanager
    def transaction(self, mode: Mode, queries: Sequence[Query] = ()) -> Iterator[Tx]:
        tx = self._begin(mode, queries)
        try:
            migrations.check_format(tx.format, self.dialect.shown)
            self._exists = True
            yield tx
            tx.finish()
        except NeedsExclusive:  # The connection is sound, and is needed again at once.
            tx.rollback()
            self._keep(tx)
            raise
        except BaseException:
            _discard(tx)
            raise
        self._keep(tx)

    def send_if(self, identity: Identity, condition: Query, statements: Sequence[Query]) -> "Sent | None":
        """As `Tx.send_if`. Returns None if no connection is idle, since opening one would be a wait."""
        try:
            tx = self._idle.pop()
        except IndexError:
            return None
        sent = Sent(tx, self._keep)
        with sent:
            tx.send_if(identity, condition, statements)
        return sent

    def _keep(self, tx: Tx) -> None:
        if len(self._idle) < MAX_IDLE:
            self._idle.append(tx)
        else:
            tx.close()

    def wipe_free_space(self) -> None:
        self.dialect.wipe_free_space(self._patience_s)

    def close(self) -> None:
        _close_all(self._idle, self._pid)

    def _start_pool(self) -> None:
        self._idle: list[Tx] = []
        self._pid = os.getpid()
        weakref.finalize(self, _close_all, self._idle, self._pid)

    def _landed(self, stamp: Stamp) -> bool:
        """Whether a transaction committed. Asked under the store's lock, so that the transaction is over."""
        deadline = time.monotonic() + self._patience_s
        while True:
            try:
                with self.transaction("shared") as tx:
                    return bool(tx.run("SELECT 1 FROM commits WHERE at = ? AND token = ?", *stamp))
            except StoreUnavailable as error:
                if time.monotonic() > deadline:
                    raise StoreUnavailable(
                        f"{error}\nIt went away during a commit, so the change may or may not have been made. "
                        "Look once it is back, or repeat the command with the same --id."
                    ) from None
                time.sleep(RETRY_S)

    def _begin(self, mode: Mode, queries: Sequence[Query]) -> Tx:
        if self._pid != os.getpid():
            _inherited.extend(self._idle)
            self._start_pool()
        try:
            tx, reused = self._idle.pop(), True
        except IndexError:
            tx, reused = self.dialect.connect(create=False, patience_s=self._patience_s), False
        try:
            tx.keyring = self.keyring
            tx.begin(mode, queries)
        except BaseException as error:
            tx.close()
            # An idle connection to a server dies unnoticed when the server restarts.
            if reused and isinstance(error, StoreUnavailable) and self.dialect.remote:
                self.close()
                return self._begin(mode, queries)
            raise
        return tx

    def _migrate(self, *, upgrade: bool) -> int:
        with closing(self.dialect.connect(create=True, patience_s=self._patience_s)) as tx:
            return migrations.migrate(tx, self.dialect.shown, upgrade=upgrade)


class Sent:
    """A transaction that was sent whole. One thread may wait a moment for it, and leave the rest to another."""

    def __init__(self, tx: Tx, keep: Callable[[Tx], None]) -> None:
        self.error: BaseException | None = None
        self._tx, self._keep = tx, keep
        self._committed: bool | None = None

    def has_landed(self, within_s: float | None = None) -> bool:
        """Return whether it is known to have committed. After an error, it may have all the same."""
        if self._committed is None:
            with self:
                self._committed = self._tx.committed(within_s)
                if self._committed is not None:
                    self._keep(self._tx)
        return bool(self._committed)

    def __enter__(self) -> None:
        """Keep any error for the caller to look at. An ordinary transaction would meet it again if it lasts."""

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if error is not None:
            self.error, self._committed = error, False
            _discard(self._tx)
        return isinstance(error, Exception)


class Wrapped(Store):
    """A store that stands in front of another, and changes how its transactions go."""

    def __init__(self, inner: Store) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


def given_url(url: str | os.PathLike[str] | None) -> str:
    return os.environ.get("BECALM_URL") or DEFAULT_PATH if url is None else os.fspath(url)


def is_server(url: str) -> bool:
    return url.lstrip().lower().startswith(("http://", "https://"))


def check_is_no_host(url: str) -> None:
    """For someone who has a token. A host with no https:// is a path too, where `start` would make a store."""
    if _HOST.fullmatch(url) and not url.endswith((".db", ".sqlite", ".sqlite3")) and not os.path.exists(url):
        raise BadInput(
            f"There is a token, and {url} has no https://, so it would be taken for a new SQLite file. "
            f"For a server, use https://{url}. For a file, use sqlite:///{url}."
        )


def needs_the_store() -> BadInput:
    return BadInput(
        "Workers and servers need the store itself, and were given a server's address. "
        "Name the SQLite file or the PostgreSQL database with --url or BECALM_URL."
    )


def dialect_for(url: str) -> Dialect:
    if is_server(url):
        raise needs_the_store()
    scheme = re.match(r"([A-Za-z][A-Za-z0-9+.-]*):/", url)
    if scheme and scheme[1] in ("postgresql", "postgres"):
        from becalm.store.engines.postgres import Postgres

        return Postgres(url)
    path = url.removeprefix("sqlite:///")
    looks_like_url = re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", path) or "://" in path or "password=" in path
    if looks_like_url or not path.strip() or "\0" in path or "?" in path or path == ":memory:":
        # The text is not echoed: it may hold a password.
        raise BadInput(
            "That is not a store URL. Use sqlite:///relative/path, sqlite:////absolute/path "
            "or postgresql://user@host/database, or a server's https://host, with --url or BECALM_URL."
        )
    return SQLite(Path(path).expanduser())


def _discard(tx: Tx) -> None:
    with suppress(StoreError):
        tx.rollback()
    tx.close()


def _close_all(idle: list[Tx], pid: int) -> None:
    while idle and os.getpid() == pid:
        idle.pop().close()


def _leave_stamp(tx: Tx) -> Stamp:
    # Not the server's transaction id: after a crash, another transaction may be given the same one.
    stamp = (tx.now, secrets.token_hex(8))
    tx.run("DELETE FROM commits WHERE at < ?", tx.now - STAMP_KEPT_S)
    tx.run("INSERT INTO commits (at, token) VALUES (?, ?)", *stamp)
    return stamp
