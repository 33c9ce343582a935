"""Whether the database under a store can keep the promises."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from becalm.store.connection import Dialect, Tx
from becalm.store.engines.sqlite import SQLite

LOW_SPACE_BYTES = 256 * 2**20
_SHARED = re.compile(
    r"nfs\d?|cifs|smb\w*|afpfs|afs|webdav|9p|virtiofs|vboxsf|ceph|glusterfs|lustre|gpfs|(mac|osx)fuse|fuse\..+"
)


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "problem"]
    detail: str


def examine(dialect: Dialect, tx: Tx) -> Iterator[Finding]:
    return _sqlite(dialect.path, tx) if isinstance(dialect, SQLite) else _postgres(tx)


def try_writing(tx: Tx) -> None:
    """Fails on a standby, or without the right to write."""
    tx.run("UPDATE fleet SET version = version")


def _sqlite(path: Path, tx: Tx) -> Iterator[Finding]:
    version, mode = tx.value("SELECT sqlite_version()"), tx.value("PRAGMA journal_mode")
    if mode == "wal":
        yield Finding("durability", "ok", f"SQLite {version} in WAL mode, with a full sync at every commit.")
    else:
        remedy = "Stop the workers, and run this on the file: PRAGMA journal_mode = WAL"
        yield Finding("durability", "warning", f"The journal mode is {mode}, so readers delay every commit. {remedy}")
    yield file_system(path.resolve(), _mounts())
    if (free := shutil.disk_usage(path).free) < LOW_SPACE_BYTES:
        yield Finding("disk space", "warning", f"Only {free >> 20} MiB is free. Runs wait while the disk is full.")
    if (verdict := tx.value("PRAGMA quick_check(1)")) == "ok":
        yield Finding("integrity", "ok", "The file is sound.")
    else:
        yield Finding("integrity", "problem", f"The file is damaged: {verdict}. Restore it from a backup.")


def file_system(path: Path, mounts: dict[str, str]) -> Finding:
    kind = next((mounts[str(folder)] for folder in (path, *path.parents) if str(folder) in mounts), None)
    if kind is None:
        return Finding("file system", "warning", "Its type is unknown. Make sure that it is a local disk.")
    if _SHARED.fullmatch(kind) and kind != "fuse.fuse-overlayfs":
        detail = f"{kind} is a network or shared file system, on which SQLite can corrupt the store."
        return Finding("file system", "problem", f"{detail} Use a local disk, or PostgreSQL.")
    if kind in ("tmpfs", "ramfs", "overlay", "fuse.fuse-overlayfs"):
        detail = f"{kind} does not outlive its machine or container. Keep the store on a disk or a volume."
        return Finding("file system", "warning", detail)
    return Finding("file system", "ok", f"{kind}, a local file system.")


def _mounts() -> dict[str, str]:
    """The type of each mount point."""
    import psutil

    with suppress(OSError):
        return {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    return {}


def _postgres(tx: Tx) -> Iterator[Finding]:
    names = ["server_version", "fsync", "full_page_writes", "autovacuum", "synchronous_standby_names"]
    settings: dict[str, str] = dict(tx.run("SELECT name, setting FROM pg_settings WHERE name IN (?...)", names))
    if settings["fsync"] != "on":
        detail = "fsync is off, so a power cut can lose intents and repeat effects. Run: ALTER SYSTEM SET fsync = on"
        yield Finding("durability", "problem", detail)
    elif settings["full_page_writes"] != "on":
        yield Finding("durability", "warning", "full_page_writes is off, which is safe only if no write can be torn.")
    else:
        version = settings["server_version"].split()[0]
        yield Finding("durability", "ok", f"PostgreSQL {version}, with a sync at every commit.")
    if tx.value("SELECT count(*) FROM pg_stat_replication") and not settings["synchronous_standby_names"]:
        detail = "No standby is synchronous, so a failover can forget effects. Set synchronous_standby_names."
        yield Finding("replication", "warning", detail)
    if settings["autovacuum"] != "on":
        detail = "autovacuum is off, so commits will slow down. Run: ALTER SYSTEM SET autovacuum = on"
        yield Finding("vacuum", "warning", detail)
