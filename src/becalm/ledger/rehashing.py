"""Hashing entries afresh, to see that they are the ones that a head was signed for."""

from collections.abc import Iterable, Sequence

from becalm.ledger.notes import Head
from becalm.ledger.tree import HEIGHT, WIDTH, Edge, ReadTile, Tile, first_difference, leaf_hash
from becalm.model.errors import NotVerified


class Rewritten(NotVerified):
    """Entries were changed along with their hashes, so only a range can be named."""

    def __init__(self, start: int, stop: int) -> None:
        which = f"Entry {start}" if stop == start + 1 else f"An entry from {start} to {stop - 1}"
        super().__init__(f"{which} was changed and hashed again: the ledger no longer leads to its signed head.", start)
        self.start, self.stop = start, stop


def check(bundles: Iterable[Sequence[bytes]], read: ReadTile, head: Head, first: int = 0) -> None:
    """Check the bundles from number `first` on, and every tile above them. Holds one tile of each level."""
    edge = Edge(first * WIDTH, read)
    suspect: tuple[int, int] | None = None
    for number, bundle in enumerate(bundles, first):
        leaves = b"".join(map(leaf_hash, bundle))
        if leaves != (listed := read(0, number, len(bundle))):
            index = number * WIDTH + first_difference(leaves, listed)
            raise NotVerified(f"Entry {index} does not match its hash: it was changed, moved or replaced.", index)
        for tile in edge.extend(leaves):
            suspect = suspect or _differing(tile, read)
    for tile in edge.unfinished():
        suspect = suspect or _differing(tile, read)
    if edge.root() != head.root:
        raise Rewritten(*suspect or (0, head.size))
    if suspect:
        raise NotVerified(f"The hash above entries {suspect[0]} to {suspect[1] - 1} is wrong.", suspect[0])


def _differing(tile: Tile, read: ReadTile) -> tuple[int, int] | None:
    if tile.level == 0 or tile.hashes == (listed := read(tile.level, tile.number, tile.width)):
        return None
    place = tile.number * WIDTH + first_difference(tile.hashes, listed)
    return place << HEIGHT * tile.level, place + 1 << HEIGHT * tile.level
