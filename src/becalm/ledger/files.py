"""Reading files that may be anything, and writing files that must never be seen half written."""

import fcntl
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from becalm.model.errors import BecalmError


def read(path: Path, limit: int) -> bytes | None:
    """At most one byte more than `limit`, so that the caller can tell. None if there is no such plain file."""
    with explained("read", path):
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A named pipe must not keep us waiting.
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode):
                return None
            with open(descriptor, "rb", closefd=False) as file:
                return file.read(min(limit, found.st_size) + 1)
        finally:
            os.close(descriptor)


def as_text(data: bytes) -> str:
    """Editors add a byte order mark, and PowerShell's `>` writes UTF-16."""
    return data.decode(json.detect_encoding(data), errors="replace")


def write(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Replace the file in one step. Call `sync` on its folder to make that last. Needs the folder's lock."""
    draft = path.with_name(".becalm-draft")
    with explained("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)


def sync(folder: Path) -> None:
    with _opened(folder) as descriptor, explained("write", folder):
        os.fsync(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with explained("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
    with _opened(folder) as descriptor:
        with explained("lock", folder):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BecalmError(f"Cannot {verb} {path}: {cause}. Check the path and its permissions.") from None


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    with explained("open", folder):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
