"""Where a worker keeps its runs' folders. They are only a cache: the store has all that matters."""

import fcntl
import os
import secrets
import tempfile
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from becalm.workspaces.folder import Folder, remove

PREFIX = "becalm-workspaces-"
MAX_PARKED = 16


class Folders:
    """One worker's. It holds a lock on them, so that another can remove them once it is gone."""

    def __init__(self) -> None:
        self._parked: dict[int, tuple[Folder, list[str]]] = {}
        """By run, each with the lists of changes that it had come to."""
        self._lock: BinaryIO | None = None
        self._busy = threading.Lock()
        self._has_begun = self._closed = False

    @cached_property
    def root(self) -> Path:
        parent = Path(os.environ.get("BECALM_WORKSPACES") or tempfile.gettempdir()).expanduser()
        return parent.resolve() / f"{PREFIX}{secrets.token_hex(4)}"

    def take(self, run: int) -> tuple[Folder, list[str]]:
        """Return the folder that the run left here, or a new one. No two executions ever share one."""
        return self._parked.pop(run, None) or (Folder(self.root / secrets.token_hex(4) / "workspace"), [])

    def make(self) -> None:
        """Create the root, and remove what dead workers left beside it. Raises OSError."""
        with self._busy:
            if self._lock is not None and self.is_intact:
                return
            self.root.parent.mkdir(parents=True, exist_ok=True)
            self.root.mkdir(0o700, exist_ok=self._has_begun)
            self._has_begun = True
            lock = (self.root / "locking").open("wb")
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, self.root / "lock")  # So that nobody finds it unlocked.
            self._lock = lock
        for other in self.root.parent.glob(f"{PREFIX}*"):
            with suppress(OSError):
                _remove_if_left(other)

    def keep(self, run: int, folder: Folder, lists: list[str]) -> None:
        """Keep a parked run's folder, so that a resume here need not write or rebuild it."""
        with self._busy:
            dropped = [self._parked.pop(run, None)]
            self._parked[run] = folder, lists
            dropped += [
                self._parked.pop(each, None) for each in list(self._parked)[: None if self._closed else -MAX_PARKED]
            ]
        for each, _ in filter(None, dropped):
            self.discard(each)

    def discard(self, folder: Folder) -> None:
        with suppress(OSError):
            remove(folder.path.parent)

    @property
    def is_intact(self) -> bool:
        """False once something else has cleared them away, as a clean-up of temporary files may."""
        return (self.root / "lock").exists()

    @property
    def in_use(self) -> bool:
        return self._lock is not None

    def close(self) -> None:
        with self._busy:
            self._closed = True
            if self._lock is not None:
                for _ in range(2):  # A folder that is being discarded meanwhile gets in the way.
                    with suppress(OSError):
                        remove(self.root)
                self._lock.close()
                self._lock = None


def _remove_if_left(root: Path) -> None:
    if os.lstat(root).st_uid == os.geteuid():
        with (root / "lock").open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove(root)
