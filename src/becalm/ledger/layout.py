"""The published files, as C2SP's tlog-tiles lays them out."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from becalm.ledger import files
from becalm.ledger.notes import MAX_NOTE, Head
from becalm.ledger.stored import Stored
from becalm.ledger.tree import HASH, HEIGHT, WIDTH, Tree, width_of
from becalm.ledger.trust import MAX_KEYS, Keyring
from becalm.model.errors import NotVerified

CHECKPOINT, KEYS = "checkpoint", "keys.json"
MAX_ENTRY = 0xFFFF
_TILE = re.compile(r"tile/(entries|[0-7])/((?:x[0-9]{3}/){0,5}[0-9]{3})(?:\.p/([1-9][0-9]{0,2}))?")


def tile_path(level: int | None, number: int, width: int) -> str:
    """`level` is None for a bundle of entries."""
    *groups, last = f"{number:03,}".split(",")
    name = "".join(f"x{group:0>3}/" for group in groups) + f"{last:0>3}"
    return f"tile/{'entries' if level is None else level}/{name}{'' if width == WIDTH else f'.p/{width}'}"


def pack(entries: Sequence[bytes]) -> bytes:
    return b"".join(len(entry).to_bytes(2) + entry for entry in entries)


def served(stored: Stored, path: str) -> bytes | None:
    """What `publish` would write at this path, or would have at an earlier size."""
    if path in (CHECKPOINT, KEYS):
        return stored.head.note if path == CHECKPOINT else stored.keyring.file()
    if (found := _TILE.fullmatch(path)) is None:
        return None
    level = None if found[1] == "entries" else int(found[1])
    number, width = int(re.sub("[x/]", "", found[2])), int(found[3] or WIDTH)
    if tile_path(level, number, width) != path or width > width_of(level or 0, number, stored.head.size):
        return None
    if level is not None:
        return stored.tile(level, number, width)
    return pack([row.body[:MAX_ENTRY] for row in stored.bundle(number, width)])


def read_head(path: Path) -> Head | None:
    note = files.read(path, MAX_NOTE)
    return None if note is None else Head.parse(note, str(path))


class Folder:
    """Published files, which may have come from anyone."""

    def __init__(self, path: Path) -> None:
        head = read_head(path / CHECKPOINT)
        if head is None:
            raise NotVerified(f"{path} is not a published ledger: it has no file named {CHECKPOINT}.")
        self.path, self.head, self.tree = path, head, Tree(head.size, self.tile)

    def keyring(self) -> Keyring:
        listed = files.read(self.path / KEYS, MAX_KEYS * 2000)
        # A mirror made by another tool has only the standard files.
        return Keyring([]) if listed is None else Keyring.parse(listed)

    def tile(self, level: int, number: int, width: int) -> bytes:
        data, has = self._read(level, number, width, HASH)
        if len(data) != has * HASH:
            raise self._damaged(level, number, has, "has the wrong length")
        return data[: width * HASH]

    def bundles(self) -> Iterator[list[bytes]]:
        for number in range(-(-self.head.size // WIDTH)):
            width = width_of(0, number, self.head.size)
            data, has = self._read(None, number, width, MAX_ENTRY + 2)
            entries, at = [], 0
            for _ in range(has):
                start, at = at + 2, at + 2 + int.from_bytes(data[at : at + 2])
                entries.append(data[start:at])
            yield entries[:width]  # A wrong entry among these says more than a wrong length does.
            if at != len(data):
                raise self._damaged(None, number, has, "has the wrong length")

    def _read(self, level: int | None, number: int, width: int, most: int) -> tuple[bytes, int]:
        for has in (width, WIDTH):  # A partial tile may be deleted once the full one exists.
            if (data := files.read(self.path / tile_path(level, number, has), has * most)) is not None:
                return data, has
        raise self._damaged(level, number, width, "is missing")

    def _damaged(self, level: int | None, number: int, width: int, how: str) -> NotVerified:
        first = number * WIDTH << HEIGHT * (level or 0)
        return NotVerified(f"Entry {first} cannot be checked: {tile_path(level, number, width)} {how}.", first)
