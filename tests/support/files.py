"""Looking at a folder without becalm's help, and steps that any test of workspaces can use."""

import os
import stat
from contextlib import closing
from pathlib import Path

import apsw

import becalm
from becalm.store.runs.compression import expanded


def listing(root, *, without=()):
    """Each path with its mode and its content or target."""
    found = {}
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in without]
        for name in (*folders, *files):
            path = Path(parent, name)
            mode = path.lstat().st_mode
            held = path.read_bytes() if stat.S_ISREG(mode) else os.readlink(path) if stat.S_ISLNK(mode) else None
            found[str(path.relative_to(root))] = (stat.filemode(mode), held)
    return found


def add_to(path, text):
    """Not idempotent, so that a change which is made twice shows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


@becalm.step
async def append(name, text):
    add_to(await becalm.workspace() / name, text)


@becalm.step
async def texts():
    return {path: held.decode() for path, (_, held) in listing(await becalm.workspace()).items() if held is not None}


def stored_bytes(folder):
    """All that the SQLite store there holds: its files, and its journal's entries expanded."""
    files = [path.read_bytes() for path in folder.glob("fleet.db*") if path.is_file()]
    with closing(apsw.Connection(str(folder / "fleet.db"))) as db:
        return b"".join([*files, *(expanded(body) for (body,) in db.execute("SELECT body FROM journal"))])
