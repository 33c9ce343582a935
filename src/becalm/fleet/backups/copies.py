"""Taking a backup, and putting one in the store's place."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from becalm.fleet.operator import Operator
from becalm.fleet.workers import worker_infos
from becalm.model.actor import Actor
from becalm.model.errors import BadInput, BecalmError, Conflict, StoreError, StoreUnavailable
from becalm.model.names import shell
from becalm.store import backups, events
from becalm.store.database import Store
from becalm.store.engines.sqlite import SQLite
from becalm.store.restores import restores


@dataclass(frozen=True)
class Backup:
    file: str
    bytes: int


@dataclass(frozen=True)
class Restore:
    store: str
    kept: str | None
    """The file or schema that has what the store held until now."""


def backup(op: Operator, file: str | os.PathLike[str]) -> Backup:
    """Write a consistent copy of the store to a new file that only its owner can read. Workers may go on."""
    path = Path(file).absolute()
    if path.exists():
        raise Conflict(f"{path} exists, and a backup replaces nothing. Name a new file.")
    with op.store.read():
        pass
    with _scratch(path) as draft:  # So that a file under the name is always whole.
        draft.touch(0o600)
        backups.write(op.store, draft)
        draft.rename(path)
    return Backup(str(path), path.stat().st_size)


def restore(op: Operator, file: str | os.PathLike[str], *, reason: str | None = None) -> Restore:
    """Put a backup in the store's place, with the whole fleet held. What the store held is kept. See `recovery`."""
    path, store = Path(file).absolute(), op.store
    if not path.is_file():
        raise BadInput(f"There is no file {path}. Name one that `becalm backup` wrote.")
    _refuse_live_workers(store)
    store.close()
    suffix = f"before_restore_{time.strftime('%Y%m%d_%H%M%S', time.gmtime())}_{os.urandom(2).hex()}"
    if isinstance(store.dialect, SQLite):
        kept = _restore_sqlite(store.dialect.path, path, suffix, op.actor, reason)
    else:
        kept = f"becalm_{suffix}" if backups.replace_postgres(store, path, f"becalm_{suffix}") else None
        _hold(store, op.actor, reason)
    store.init()
    return Restore(store.dialect.shown, kept)


def _restore_sqlite(live: Path, backup: Path, suffix: str, actor: Actor, reason: str | None) -> str | None:
    """The copy is held before it takes the store's place, so that no crash leaves it there without the hold."""
    kept = Path(f"{live}.{suffix}")
    with suppress(OSError):  # Making the draft reports it.
        live.parent.mkdir(0o700, parents=True, exist_ok=True)
    with _scratch(live) as draft:
        for part in ("", "-wal") if Path(f"{backup}-wal").exists() else ("",):
            shutil.copyfile(f"{backup}{part}", f"{draft}{part}")
        backups.check_sqlite(draft)
        with closing(Store(draft)) as store:
            _hold(store, actor, reason)
        try:
            backups.check_sqlite(live)
            backups.copy_sqlite(live, kept)
        except BadInput:  # It is missing or damaged, so nothing is using it.
            backups.move_sqlite(live, kept)
        backups.copy_sqlite(draft, live)
    return str(kept) if kept.exists() else None


def _hold(store: Store, actor: Actor, reason: str | None) -> None:
    store.upgrade()
    with store.transaction("exclusive") as tx:
        restores.hold(tx, "a backup was put in its place", store.watermarks().read(restores.standing(tx).fleet))
        restores.forget_identity(tx)
        events.add(tx, actor, "restore", reason=reason)


def _refuse_live_workers(store: Store) -> None:
    try:
        with store.read() as tx:
            working = [each for each in worker_infos(tx) if each.state not in ("silent", "dead")]
    except StoreUnavailable:
        raise
    except StoreError:  # It is missing or damaged, which is when backups are needed.
        return
    if working:
        raise Conflict(
            f"Worker {working[0].id} (process {working[0].pid} on {working[0].host}) is using the store. "
            "Nothing was changed. Stop every worker first: becalm workers"
        )


@contextmanager
def _scratch(beside: Path) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(dir=beside.parent, prefix=".becalm-") as folder:
            yield Path(folder, "draft")
    except OSError as error:
        where = shell(str(error.filename or beside))
        raise BecalmError(f"Cannot use {where}: {error.strerror}. Check the path and its permissions.") from None
