"""Reading a folder on disk. Links are never followed, and only a file whose status has changed is opened."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from becalm.model.errors import Unstorable
from becalm.model.names import visible
from becalm.workspaces.contents import CHUNK_BYTES
from becalm.workspaces.files import LEFT_OUT, File

MAX_PATHS, MAX_BYTES = 500_000, 10 * 2**30
ANY_DEPTH = "**/"

Status = tuple[int, int, int, int, int]
"""A path's mode, size, mtime, ctime and inode. No program can set a ctime back."""
Rebuilt = Mapping[str, bool]
"""The names of the folders that are left out, and whether a step rebuilds each."""
_LEFT_OUT: Status = (LEFT_OUT, 0, 0, 0, 0)
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Scan:
    """One look at a folder, for the length of a `with`. With `own`, a mode that keeps it out is lifted meanwhile."""

    def __init__(self, root: Path, rebuilt: Rebuilt, *, own: bool) -> None:
        self._path, self._rebuilt, self._own = root, rebuilt, own
        self._undo = ExitStack()

    def __enter__(self) -> "Scan":
        self._root = os.open(self._path, _FOLDER)
        self._undo.callback(os.close, self._root)
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def statuses(self, *, limited: bool = True) -> dict[str, Status]:
        """Return the status of every path. Raises Unstorable past a limit, before any file is read."""
        found: dict[str, Status] = {}
        folders, size = [""], 0
        while folders:
            prefix = folders.pop()
            for name, each in self._list(prefix):
                path, mode = prefix + name, each.st_mode
                found[path] = (mode, each.st_size, each.st_mtime_ns, each.st_ctime_ns, each.st_ino)
                if not stat.S_ISDIR(mode):
                    size += each.st_size
                elif self._rebuilt and self._name_for(path) is not None:
                    found[path] = _LEFT_OUT
                else:
                    folders.append(f"{path}/")
                    if mode & 0o500 != 0o500:
                        self._undo.enter_context(self._opened_up(path, mode))
            if limited and (len(found) > MAX_PATHS or size > MAX_BYTES):
                raise _too_large(found)
        return found

    def file(self, path: str, status: Status, add: Callable[[bytes], str]) -> File:
        """Return what the path is, and give each chunk of its content to `add`."""
        mode, _, mtime_ns, _, _ = status
        if mode == LEFT_OUT:
            name = self._name_for(path) or ""
            return File(LEFT_OUT, target=name if self._rebuilt[name] else "")
        if stat.S_ISLNK(mode):
            return File(stat.S_IFLNK, target=self._target(path))
        if stat.S_ISBLK(mode) or stat.S_ISCHR(mode):
            raise Unstorable(f"{visible(path)} is a device, which a workspace cannot keep. Remove it.")
        if not stat.S_ISREG(mode):
            return File(mode)
        with ExitStack() as stack:
            if not mode & 0o400:
                stack.enter_context(self._opened_up(path, mode))
            fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._root)
            file = stack.enter_context(open(fd, "rb"))
            chunks = tuple(map(add, iter(partial(file.read, CHUNK_BYTES), b"")))
            return File(mode, file.tell(), mtime_ns, chunks)

    def _target(self, link: str) -> str:
        """A link that names a place in the folder by its full path becomes relative, since the folder will move."""
        target, root = os.readlink(link, dir_fd=self._root), str(self._path)
        if not f"{target}/".startswith(f"{root}/"):
            return target
        return "../" * link.count("/") + target.removeprefix(root).lstrip("/") or "."

    def _list(self, prefix: str) -> list[tuple[str, os.stat_result]]:
        fd = os.open(prefix[:-1] or ".", _FOLDER, dir_fd=self._root)
        try:
            return [(name, os.lstat(name, dir_fd=fd)) for name in os.listdir(fd)]
        finally:
            os.close(fd)

    def _name_for(self, path: str) -> str | None:
        return next((name for name in (path, ANY_DEPTH + path.rpartition("/")[2]) if name in self._rebuilt), None)

    @contextmanager
    def _opened_up(self, path: str, mode: int) -> Iterator[None]:
        if self._own:
            os.chmod(path, stat.S_IMODE(mode) | 0o500, dir_fd=self._root)
        try:
            yield
        finally:
            if self._own:
                os.chmod(path, stat.S_IMODE(mode), dir_fd=self._root)


def _too_large(found: Mapping[str, Status]) -> Unstorable:
    by_count = len(found) > MAX_PATHS
    shares: Counter[str] = Counter()
    for path, status in found.items():
        shares[path.partition("/")[0]] += 1 if by_count else status[1]
    limit = f"{MAX_PATHS:,} paths" if by_count else f"{MAX_BYTES / 2**30:g} GiB"
    return Unstorable(
        f"A workspace holds at most {limit}, and this has more, most of it in {visible(shares.most_common(1)[0][0])}. "
        "Name what can be made again in becalm.workspace(rebuild=...), or keep it elsewhere."
    )
