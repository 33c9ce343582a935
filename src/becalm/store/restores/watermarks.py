"""Files outside the store that say how far it had come, so that one which went back in time can be told."""

import json
import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger("becalm")

EVENTS = "events"
temporary_stores: set[str] = set()
"""The paths of stores that end with this process, and so need no marks."""
_WIDTH = 1024
"""A mark is overwritten in place, so each fills the same bytes."""


class Watermark(NamedTuple):
    """Written once its commit is durable, so a store that lacks the position has lost that commit."""

    fleet: str
    store: str
    """Where the store was. A copy elsewhere has the same fleet id."""
    restored_at: float
    """Tells the store's histories apart: each restore begins another."""
    of: str
    """A worker's id, or EVENTS."""
    position: int
    """The number of the worker's commit, or of the event."""
    hash: str = ""

    @property
    def name(self) -> str:
        return f"{self.fleet}/{self.restored_at!r}-{self.of}"


def state_folder() -> Path:
    """The user's own folder of marks, which a restore of the store's folder leaves alone."""
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "becalm", "marks")


class Watermarks:
    """The marks in some folders. They are not synced: one that a power cut loses is only older than the store."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = list(folders)
        self._open: dict[Path, int] = {}
        self._warned = False

    def read(self, fleet: str) -> set[Watermark]:
        return {mark for folder in self.folders for mark in _marks_in(folder / fleet)}

    def write(self, mark: Watermark, *, keep_open: bool = False) -> None:
        text = json.dumps(mark).encode()
        content = (b"%08x %s" % (zlib.crc32(text), text)).ljust(_WIDTH)
        errors = []
        for path in (folder / mark.name for folder in self.folders):
            try:
                if path not in self._open:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    self._open[path] = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
                os.pwrite(self._open[path], content, 0)
            except OSError as error:
                errors.append(error)
        if not keep_open:
            self.close()
        if errors and len(errors) == len(self.folders) and not self._warned:
            self._warned = True
            log.warning("A restore of the store may go unnoticed (%s). Name a folder with XDG_STATE_HOME.", errors[-1])

    def delete(self, mark: Watermark) -> None:
        for folder in self.folders:
            with suppress(OSError):
                (folder / mark.name).unlink()

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])


def _marks_in(folder: Path) -> Iterator[Watermark]:
    for path in folder.glob("*"):
        with suppress(OSError):
            checksum, _, text = path.read_bytes().rstrip().partition(b" ")
            if checksum == b"%08x" % zlib.crc32(text):  # Otherwise it is being written.
                yield Watermark(*json.loads(text))
