"""The files of a workspace at one moment, and the changes between two such moments. No I/O."""

import stat
from collections.abc import Iterable, Mapping
from typing import NamedTuple

LEFT_OUT = 0
"""The mode of a folder that is rebuilt and not stored."""


class File(NamedTuple):
    """Whatever a path can be: a file, a folder, a link, a pipe or a socket."""

    mode: int
    """As `stat` gives it, with the type."""
    size: int = 0
    mtime_ns: int = 0
    """Of a plain file. Build tools and caches go by it."""
    chunks: tuple[str, ...] = ()
    """The digests of a plain file's content, in order."""
    target: str = ""
    """Where a link points, or the name in `rebuild` whose step makes a folder that is left out."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def without_time(self) -> "File":
        return self._replace(mtime_ns=0)


Files = Mapping[str, File]
"""By path from the workspace's folder, with `/` between names."""
Changes = Mapping[str, File | None]
"""What each path became. None says that it was removed."""


def changes_between(before: Files, after: Files) -> Changes:
    changed = {path: file for path, file in after.items() if before.get(path) != file}
    return {**dict.fromkeys(sorted(before.keys() - after.keys())), **changed}


def with_changes(files: Files, series: Iterable[Changes]) -> Files:
    """Return the files after these changes, in which every path has a folder for its parent.

    A rewind can keep a change and drop the one that made its folder, and no path may ever lead through a link.
    """
    result, touched, lost_folder = dict(files), set[str](), False
    for changes in series:
        touched.update(changes)
        for path, file in changes.items():
            was = result.pop(path, None)
            lost_folder |= was is not None and was.is_folder and not (file and file.is_folder)
            if file is not None:
                result[path] = file
    for path in sorted(result if lost_folder else touched & result.keys()):
        if not _make_parents(result, path):
            del result[path]
    return result


def present(changes: Changes) -> Files:
    return {path: file for path, file in changes.items() if file is not None}


def without_git(files: Files) -> Files:
    """Return what a person means by the work: all but git's own folders, and those that are rebuilt."""
    return {path: file for path, file in files.items() if file.mode != LEFT_OUT and "/.git/" not in f"/{path}/"}


def is_inside(path: str) -> bool:
    """Whether this is a plain path below a folder, as a scan gives them."""
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def _make_parents(files: dict[str, File], path: str) -> bool:
    parent = path.rpartition("/")[0]
    if parent and parent not in files:
        if not _make_parents(files, parent):
            return False
        files[parent] = File(stat.S_IFDIR | 0o755)
    return not parent or files[parent].is_folder
