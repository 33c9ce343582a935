"""An RFC 6962 Merkle tree, kept as tiles: rows of up to 256 hashes, at every eighth level."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import NamedTuple

HEIGHT = 8
WIDTH = 1 << HEIGHT
HASH = 32

ReadTile = Callable[[int, int, int], bytes]
"""Given a level, a tile's number and a width, returns exactly that many of the tile's first hashes."""


class Tile(NamedTuple):
    level: int
    number: int
    hashes: bytes

    @property
    def width(self) -> int:
        return len(self.hashes) // HASH


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\0" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def width_of(level: int, number: int, size: int) -> int:
    """How many hashes this tile has in a tree of `size` entries."""
    return max(0, min(WIDTH, (size >> HEIGHT * level) - number * WIDTH))


def first_difference(ours: bytes, theirs: bytes) -> int:
    places = range(0, max(len(ours), len(theirs)), HASH)
    return next(at for at in places if ours[at : at + HASH] != theirs[at : at + HASH]) // HASH


class Tree:
    """Roots and proofs, from tiles that need not be trusted: a wrong tile gives a proof that fails."""

    def __init__(self, size: int, read: ReadTile) -> None:
        self.size, self._read = size, read
        self._known: dict[tuple[int, int], bytes] = {}

    def root(self, size: int | None = None) -> bytes:
        return self._hash(0, self.size if size is None else size)

    def inclusion(self, index: int) -> list[bytes]:
        return [self._hash(*span) for span in _siblings(self.size, index, index + 1)]

    def consistency(self, old: int) -> list[bytes]:
        start = _last_subtree(self.size, old)
        proof = [self._hash(*span) for span in _siblings(self.size, start, old)]
        return [self._hash(start, old), *proof] if start else proof

    def _hash(self, low: int, high: int) -> bytes:
        if (low, high) not in self._known:
            if (count := high - low) & (count - 1):
                middle = _split(low, high)
                self._known[low, high] = node_hash(self._hash(low, middle), self._hash(middle, high))
            else:
                level, height = divmod(count.bit_length() - 1, HEIGHT)
                number, start = divmod(low >> HEIGHT * level, WIDTH)
                hashes = self._read(level, number, width_of(level, number, self.size))
                self._known[low, high] = _fold(hashes[start * HASH : (start + (1 << height)) * HASH])
        return self._known[low, high]


class Edge:
    """The unfinished tile of each level, which is all that it takes to grow a tree."""

    def __init__(self, size: int, read: ReadTile) -> None:
        self.size = size
        self._levels: dict[int, bytes] = {}
        for level in range(-(-size.bit_length() // HEIGHT)):
            number, width = divmod(size >> HEIGHT * level, WIDTH)
            self._levels[level] = read(level, number, width) if width else b""

    def extend(self, leaves: bytes) -> list[Tile]:
        """Add leaf hashes, and return the tiles that they fill."""
        full: list[Tile] = []
        level, rising = 0, leaves
        while rising:
            hashes, first = self._levels.get(level, b"") + rising, self.size >> HEIGHT * (level + 1)
            count, span = len(hashes) // (WIDTH * HASH), WIDTH * HASH
            filled = [Tile(level, first + n, hashes[n * span : (n + 1) * span]) for n in range(count)]
            self._levels[level] = hashes[count * span :]
            full += filled
            level, rising = level + 1, b"".join(_fold(tile.hashes) for tile in filled)
        self.size += len(leaves) // HASH
        return full

    def unfinished(self) -> list[Tile]:
        return [Tile(level, self.size >> HEIGHT * (level + 1), row) for level, row in self._levels.items() if row]

    def root(self) -> bytes:
        return Tree(self.size, lambda level, number, width: self._levels[level]).root()


def includes(root: bytes, size: int, index: int, leaf: bytes, proof: Sequence[bytes]) -> bool:
    siblings = _siblings(size, index, index + 1)
    if not 0 <= index < size or len(proof) != len(siblings):
        return False
    for (low, _), other in zip(siblings, proof, strict=True):
        leaf = node_hash(leaf, other) if low > index else node_hash(other, leaf)
    return leaf == root


def extends(root: bytes, size: int, old_root: bytes, old: int, proof: Sequence[bytes]) -> bool:
    start = _last_subtree(size, old)
    siblings, hashes = _siblings(size, start, old), proof if start else [old_root, *proof]
    if not 0 < old <= size or len(hashes) != len(siblings) + 1:
        return False
    before = after = hashes[0]
    for (low, _), other in zip(siblings, hashes[1:], strict=True):
        before = before if low >= old else node_hash(other, before)
        after = node_hash(after, other) if low >= old else node_hash(other, after)
    return (before, after) == (old_root, root)


def _siblings(size: int, start: int, stop: int) -> list[tuple[int, int]]:
    """The ranges of entries whose hashes lead from the subtree of this range up to the root."""
    found, low, high = [], 0, size
    while high - low > 1 and (low, high) != (start, stop):
        middle = _split(low, high)
        found.append((middle, high) if start < middle else (low, middle))
        low, high = (low, middle) if start < middle else (middle, high)
    return found[::-1]


def _last_subtree(size: int, old: int) -> int:
    """Where the largest subtree begins that ends with the first `old` entries."""
    return 0 if old == size else old & (old - 1)


def _split(low: int, high: int) -> int:
    return low + (1 << (high - low - 1).bit_length() - 1)


def _fold(hashes: bytes) -> bytes:
    """The root above a power of two of hashes."""
    while len(hashes) > HASH:
        hashes = b"".join([sha256(b"\1" + hashes[at : at + 64]).digest() for at in range(0, len(hashes), 64)])
    return hashes
