"""The hash chain that ties each journal entry to its run and to all entries before it."""

from collections.abc import Sequence
from hashlib import sha256

from becalm.model.errors import Refused
from becalm.model.names import brief


class BrokenChain(Refused):
    """The stored journal is not the one that was written."""


class NewerRelease(Refused):
    """The journal is whole, and has an entry that this release does not know."""

    def __init__(self, kind: str) -> None:
        super().__init__(
            f"The run's journal was written by a newer release of becalm: it has an entry of the kind {brief(kind)}. "
            "Only such a release can read it or go on with it. Upgrade: pip install --upgrade becalm"
        )
        self.kind = kind


def origin(run_id: str) -> bytes:
    """What a run's first entry is chained to, so that no entry fits in another run."""
    return sha256(b"becalm journal\0" + run_id.encode()).digest()


def link(previous: bytes, body: bytes) -> bytes:
    return sha256(previous + body).digest()


def verify(
    run_id: str, links: Sequence[tuple[int, bytes, bytes]], base: int, head: int, head_hash: bytes
) -> list[bytes]:
    """Return the bodies of entries `base` to `head`, or raise BrokenChain.

    When `base` is not the run's first entry, `links` begins one entry earlier, for that entry's hash.
    """
    previous = origin(run_id)
    if base > 0:
        if not links or links[0][0] != base - 1:
            raise BrokenChain(f"entry {base - 1} of its journal is missing")
        previous, links = links[0][2], links[1:]
    for expected, (seq, body, stored) in enumerate(links, base):
        if seq != expected:
            raise BrokenChain(f"entry {expected} of its journal is missing")
        previous = sha256(previous + body).digest()  # As `link`, without a call for each of a long journal's entries.
        if previous != stored:
            raise BrokenChain(f"entry {seq} of its journal does not match its hash")
    last = base + len(links) - 1
    if last != head or not links:
        raise BrokenChain(f"its journal ends at entry {last}, and the run's head is entry {head}")
    if previous != head_hash:
        raise BrokenChain("its journal does not end in the hash that the run names")
    return [body for _, body, _ in links]
