"""A folder on disk that becalm owns: learning what it holds, and making it hold given files."""

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from becalm.workspaces.contents import CHUNK_BYTES, Contents
from becalm.workspaces.files import LEFT_OUT, File, Files
from becalm.workspaces.scanning import Rebuilt, Scan, Status

_WRITE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW


class Folder:
    """Remembers the status of each path, so that only changes cost more than a `stat`. For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rebuilt: Rebuilt = {}
        self.files: Files = {}
        """As of the last scan or restore."""
        self._statuses: dict[str, Status] = {}
        """Of those paths that cannot change without their status showing it."""

    def scan(self, add: Callable[[bytes], str]) -> Files:
        """Return what it holds now, and give the chunks of changed files to `add`. Raises Unstorable or OSError."""
        self._make()
        now = self._now()
        with Scan(self.path, self.rebuilt, own=True) as scan:
            found, known, files = scan.statuses(), self._statuses, dict(self.files)
            changed = [path for path, status in found.items() if known.get(path) != status]
            for path in sorted(changed):
                files[path] = scan.file(path, found[path], add)
        if len(files) > len(found):
            files = {path: files[path] for path in found}
        self._remember(files, found, changed, now)
        return files

    def restore(
        self,
        files: Files,
        contents: Contents,
        *,
        verify_all: bool = False,
        afresh: bool = False,
        in_place: bool = False,
    ) -> None:
        """Make it hold these files, apart from any folder that is left out and not there. Raises Damaged or OSError.

        With `verify_all`, what need not be written is fetched and checked too. `afresh` removes what is left out.
        `in_place` writes into the files that are there, for a call that is still running and may have them open.
        """
        self._make()
        with Scan(self.path, self.rebuilt, own=True) as scan:
            found = scan.statuses(limited=False)
        right = {path for path, status in found.items() if self._is_right(path, status, files.get(path), afresh)}
        wanted = {path: file for path, file in files.items() if path not in right and file.mode != LEFT_OUT}
        self.files, self._statuses = {}, {}  # In case this fails halfway.
        folders = sorted(path for path, file in files.items() if file.is_folder)
        for path, (mode, *_) in sorted(found.items()):
            if stat.S_ISDIR(mode) and mode & 0o700 != 0o700:
                os.chmod(self._at(path), 0o700)
        for path in sorted(found.keys() - right, reverse=True):
            if not (in_place and path in wanted and stat.S_ISREG(wanted[path].mode) and _empty(self._at(path))):
                remove(self._at(path))
        for path in folders:
            if path in wanted:
                os.mkdir(self._at(path), 0o700)
        written = self._write(wanted, contents, files if verify_all else None)
        for path in reversed(folders):
            mode = files[path].mode
            if path in wanted or found[path][0] != mode or mode & 0o700 != 0o700:
                os.chmod(self._at(path), stat.S_IMODE(mode))
        held = {path: file for path, file in files.items() if file.mode != LEFT_OUT or path in right}
        unchanged = {path: found[path] for path in right if not files[path].is_folder}
        self._remember(held, unchanged | written, list(written), self._now())

    def _is_right(self, path: str, status: Status, wanted: File | None, afresh: bool) -> bool:
        if wanted is None:
            return False
        if status[0] == LEFT_OUT:
            return wanted.mode == LEFT_OUT and not afresh
        if stat.S_ISDIR(status[0]):
            return wanted.is_folder
        return self._statuses.get(path) == status and self.files.get(path) == wanted

    def _write(self, files: Files, contents: Contents, also_verify: Files | None) -> dict[str, Status]:
        """Create all but the folders. A socket is nothing without its process, so it is not made again."""
        statuses, left = {}, {path: len(file.chunks) for path, file in files.items()}
        for path, file in files.items():
            if stat.S_ISLNK(file.mode):
                os.symlink(file.target, self._at(path))
            elif stat.S_ISFIFO(file.mode):
                os.mkfifo(self._at(path))
                os.chmod(self._at(path), stat.S_IMODE(file.mode))
            elif stat.S_ISREG(file.mode) and not file.chunks:
                statuses[path] = self._write_chunk(path, file, 0, b"", last=True)
        for path, number, content in contents.read(files, also_verify=also_verify):
            left[path] -= 1
            statuses[path] = self._write_chunk(path, files[path], number, content, last=not left[path])
        return statuses

    def _write_chunk(self, path: str, file: File, number: int, content: bytes, *, last: bool) -> Status:
        fd = os.open(self._at(path), _WRITE, 0o600)
        try:
            done = 0
            while done < len(content):
                done += os.pwrite(fd, content[done:], number * CHUNK_BYTES + done)
            if last:
                os.fchmod(fd, stat.S_IMODE(file.mode))
                os.utime(fd, ns=(file.mtime_ns, file.mtime_ns))
            each = os.fstat(fd)
            return each.st_mode, each.st_size, each.st_mtime_ns, each.st_ctime_ns, each.st_ino
        finally:
            os.close(fd)

    def _remember(self, files: Files, statuses: dict[str, Status], new: list[str], now: int) -> None:
        """A file that changed within this tick of the clock can change again unseen, so it will be read again."""
        for path in new:
            if statuses[path][3] >= now:
                del statuses[path]
        self.files, self._statuses = files, statuses

    def _now(self) -> int:
        """Return the time as the file system would stamp it, which may be far coarser than the system's clock."""
        os.utime(self.path)
        return os.lstat(self.path).st_ctime_ns

    def _make(self) -> None:
        """A call may have removed the folder itself, put a link in its place, or shut its owner out."""
        if self.path.is_symlink() or not self.path.is_dir():
            self.path.unlink(missing_ok=True)
            self.path.mkdir(parents=True)
        os.chmod(self.path, 0o700)

    def _at(self, path: str) -> str:
        return f"{self.path}/{path}"


def _empty(path: str) -> bool:
    """Empty a plain file, unless it is read-only, is a running program, or has another name, which may be outside."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.lstat(path)).st_mode) and status.st_nlink == 1:
            os.truncate(path, 0)
            return True
    return False


def remove(path: str | Path) -> None:
    """Remove whatever is there, read-only folders included. No link is followed."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            return os.unlink(path)
        os.chmod(path, 0o700)
        for parent, names, _ in os.walk(path):
            for name in names:
                if not os.path.islink(inner := f"{parent}/{name}"):
                    os.chmod(inner, 0o700)
        shutil.rmtree(path)
    return None
