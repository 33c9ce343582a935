"""Taking a backup, putting one in the store's place, and getting the fleet going again."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from becalm.fleet.actions import Operator
from becalm.fleet.selection import Changed, Run, select
from becalm.fleet.workers import worker_infos
from becalm.model.actor import Actor
from becalm.model.errors import BadInput, BecalmError, Conflict, StoreError, StoreUnavailable
from becalm.model.names import shell
from becalm.model.scope import Scope, Where, passing_scope
from becalm.store import backups, events
from becalm.store.database import Store
from becalm.store.engines.sqlite import SQLite
from becalm.store.events import NewEvent
from becalm.store.holds import holds
from becalm.store.ledger import ledger
from becalm.store.migrations import Closed
from becalm.store.restores import restores
from becalm.store.runs import restored_runs, runs
from becalm.store.runs.restored_runs import LISTED, LOST_COMMITS

POLL_S = 0.1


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
    _refuse_if_in_use(store)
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


def _refuse_if_in_use(store: Store) -> None:
    try:
        with store.read() as tx:
            working = [each for each in worker_infos(tx) if each.state not in ("silent", "dead")]
    except StoreUnavailable:
        raise
    except Closed as error:  # A backup in its place would be a second store of the same fleet.
        raise Conflict(
            f"{error}\nNothing was restored. Restore to the store that is in use, or to a new one."
        ) from None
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


@dataclass(frozen=True)
class Recovery:
    restored_to: float | None
    """The store may have forgotten whatever came after this time. None if it never went back."""
    hold: str | None = None
    """The hold that the restore placed, until it is lifted."""
    reason: str | None = None
    runs: list[Run] = field(default_factory=list)
    """Those that may have gone further than the store says. Their next effects count as possibly done."""
    silent_workers: list[str] = field(default_factory=list)
    """Workers that the store knows, and that are neither answering nor known to be dead."""
    has_ledger: bool = False


def recovery(op: Operator) -> Recovery:
    """Hold the fleet if the store went back in time, and say what must be looked at before it goes on."""
    store, began = op.store, time.monotonic()
    while True:
        with store.write() as tx:
            standing = restores.check(tx, store.dialect.shown, store.watermarks(), waited_s=time.monotonic() - began)
        if standing is not None:
            break
        time.sleep(POLL_S)
    if not standing.restored_at:
        return Recovery(None)
    with store.read() as tx:
        hold = holds.active_named(tx, LOST_COMMITS)
        listed = select(tx, Scope(), LISTED)
        return Recovery(
            standing.restored_to,
            hold.id if hold else None,
            hold.reason if hold else None,
            [Run.of(run) for run in reversed(listed)],
            [worker.id for worker in worker_infos(tx) if worker.state == "silent"],
            ledger.pepper(tx) is not None,
        )


def clear_recovery(
    op: Operator, *ids: str, reason: str | None = None, dry_run: bool = False, **where: Unpack[Where]
) -> Changed:
    """Say that runs made no effect which the store forgot, so that their next effects simply run."""
    scope = passing_scope(ids, where)
    with op.changing(dry_run) as tx:
        named = select(tx, scope, LISTED)[::-1]
        listed = restored_runs.among(tx, [run.n for run in named])
        cleared = [run for run in named if run.n in listed]
        if not dry_run:
            restored_runs.clear(tx, list(listed))
            runs.wake(tx, [run.n for run in cleared if run.status in ("in_doubt", "running")])
            events.add_all(tx, op.actor, [NewEvent("cleared", run.id, reason, {"agent": run.agent}) for run in cleared])
    skipped = {run.id: "It is not on the list." for run in named if run.n not in listed}
    return Changed([run.id for run in cleared], skipped, dry_run)
