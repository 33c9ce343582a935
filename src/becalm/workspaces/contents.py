"""How a run's files are stored: as objects, each named by the SHA-256 of its bytes.

A file is cut into chunks. Each chunk is compressed by itself, and new ones are joined into a *pack*. A *list of
changes* says what each path became, and in which pack its chunks are. The journal names those lists.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from becalm.model.errors import Refused
from becalm.model.names import visible
from becalm.workspaces.files import Changes, File, Files, is_inside, with_changes

CHUNK_BYTES, PACK_BYTES = 2**20, 4 * 2**20
MAX_LIST_BYTES = 512 * 2**20
FAST = 1

Fetch = Callable[[str], bytes | None]
"""Gives the object with a digest, or None if there is none."""
Keep = Callable[[Mapping[str, bytes], bool], None]
"""Makes objects durable. The flag says that they are packs of some size, which may live outside the store."""
LARGE_BYTES = 256 * 2**10


class Damaged(Refused):
    """What is stored is not what the journal names."""


class Place(NamedTuple):
    pack: str
    start: int
    length: int


def digest_of(data: bytes) -> str:
    return sha256(data).hexdigest()


def _read_only(objects: Mapping[str, bytes], large: bool) -> None:
    raise TypeError("These contents can only be read.")


class Contents:
    """One run's objects. Only one thread may use it at a time."""

    def __init__(self, fetch: Fetch, keep: Keep = _read_only) -> None:
        self._fetch, self._keep = fetch, keep
        self._places: dict[str, Place] = {}
        self._lists: dict[str, Changes] = {}
        self._needs: dict[str, set[str]] = {}
        self._unpacked: dict[str, bytes] = {}
        self._unpacked_bytes = 0
        self._unkept: dict[str, bytes] = {}
        self._latest: tuple[list[str], Files] = [], {}

    def add(self, chunk: bytes) -> str:
        """Return the chunk's digest. It is stored, unless the run has it already, by the next `save` or `flush`."""
        digest = digest_of(chunk)
        if digest not in self._places and digest not in self._unpacked:
            self._unpacked[digest] = compressed = zlib.compress(chunk, FAST)
            self._unpacked_bytes += len(compressed)
            if self._unpacked_bytes >= PACK_BYTES:
                self.flush()
        return digest

    def flush(self) -> None:
        self._pack()
        if self._unkept:
            self._keep(self._unkept, False)
            self._unkept = {}

    def save(self, changes: Changes) -> str:
        """Store a list of changes with all its chunks, and return its digest."""
        self._pack()
        data = self.encode(changes)
        digest = digest_of(data)
        self._unkept[digest], self._lists[digest] = data, changes
        self._needs[digest] = self.packs(changes.values())
        self.flush()
        return digest

    def encode(self, changes: Changes) -> bytes:
        packs: dict[str, dict[str, tuple[int, int]]] = {}
        for file in filter(None, changes.values()):
            for chunk in file.chunks:
                pack, start, length = self._places[chunk]
                packs.setdefault(pack, {})[chunk] = start, length
        return zlib.compress(json.dumps({"files": changes, "packs": packs}, separators=(",", ":")).encode(), FAST)

    def load(self, digest: str) -> Changes:
        """Return a list of changes. Raises Damaged."""
        if digest not in self._lists:
            if (data := self._fetch(digest)) is None or digest_of(data) != digest:
                raise Damaged(f"the stored list of its files, {digest[:12]}, {_fault(data)}")
            try:
                changes = self._decode(data)
                self._needs[digest], self._lists[digest] = self.packs(changes.values()), changes
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError, zlib.error):
                raise Damaged(f"the stored list of its files, {digest[:12]}, cannot be read") from None
        return self._lists[digest]

    def files(self, lists: list[str]) -> Files:
        """Return the files after these lists of changes. A series that goes on from the last costs only its end."""
        known, files = self._latest
        if lists[: len(known)] != known:
            known, files = [], {}
        if len(lists) > len(known):
            files = with_changes(files, map(self.load, lists[len(known) :]))
        self._latest = lists, files
        return files

    def needed_by(self, digest: str) -> set[str]:
        """Return the objects that it takes to read a list which has been loaded or saved, and its files."""
        return {digest, *self._needs[digest]}

    def packs(self, files: Iterable[File | None]) -> set[str]:
        return {self._places[chunk].pack for file in files if file for chunk in file.chunks}

    def read(self, files: Files, *, also_verify: Files | None = None) -> Iterator[tuple[str, int, bytes]]:
        """Yield each chunk of these files with its path and its number, fetching each pack once. Raises Damaged."""
        packs: dict[str, list[tuple[str, int, str]]] = {}
        for path, file in (also_verify or files).items():
            for number, chunk in enumerate(file.chunks):
                packs.setdefault(self._places[chunk].pack, []).append((path, number, chunk))
        for digest, chunks in packs.items():
            data = self._fetch(digest)
            is_whole = data is not None and digest_of(data) == digest
            for path, number, chunk in chunks:
                if path in files or not is_whole:
                    content = self._chunk(data or b"", chunk)
                    if content is None or not (is_whole or digest_of(content) == chunk):
                        raise Damaged(f"the stored content of {visible(path)} {_fault(data)}")
                    if path in files:
                        yield path, number, content

    def whole(self, files: Files) -> dict[str, bytes]:
        """Return the content of each of these files."""
        chunks = {path: [b""] * len(file.chunks) for path, file in files.items()}
        for path, number, content in self.read(files):
            chunks[path][number] = content
        return {path: b"".join(parts) for path, parts in chunks.items()}

    def verify(self, files: Files) -> None:
        for _ in self.read({}, also_verify=files):
            pass

    def _pack(self) -> None:
        if not self._unpacked:
            return
        data, start = b"".join(self._unpacked.values()), 0
        digest = digest_of(data)
        if len(data) >= LARGE_BYTES:
            self._keep({digest: data}, True)
        else:
            self._unkept[digest] = data
        for chunk, compressed in self._unpacked.items():
            self._places[chunk] = Place(digest, start, len(compressed))
            start += len(compressed)
        self._unpacked, self._unpacked_bytes = {}, 0

    def _chunk(self, pack: bytes, digest: str) -> bytes | None:
        _, start, length = self._places[digest]
        with suppress(zlib.error):
            return zlib.decompressobj().decompress(pack[start : start + length], CHUNK_BYTES)
        return None

    def _decode(self, data: bytes) -> Changes:
        """A bundle can come from anywhere, so the paths are checked too."""
        stored = json.loads(zlib.decompressobj().decompress(data, MAX_LIST_BYTES))
        for pack, chunks in stored["packs"].items():
            self._places |= {chunk: Place(pack, start, length) for chunk, (start, length) in chunks.items()}
        changes = {
            path: each and File(each[0], each[1], each[2], tuple(each[3]), each[4])
            for path, each in stored["files"].items()
        }
        if not all(map(is_inside, changes)):
            raise ValueError
        return changes


def _fault(data: bytes | None) -> str:
    return "is missing" if data is None else "was changed or damaged"
