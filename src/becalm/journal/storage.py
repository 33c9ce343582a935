"""Turns entries into the bytes that are stored, and back. Nothing else does. The store may encrypt them in its turn.

Hashes and seals cover these bytes, and bundles and receipts carry them as they are.
"""

from collections.abc import Sequence
from typing import cast

from becalm.journal.entries import Entry, Evidence, Start
from becalm.journal.trees import dumps, loads


def to_bytes(entry: Entry | Evidence) -> bytes:
    return dumps(entry)


def from_bytes(bodies: Sequence[bytes]) -> list[Entry]:
    """Read many at once, which is several times faster than one by one. Their fields are not checked."""
    entries: list[Entry] = loads(b"[" + b",".join(bodies) + b"]")
    return entries


def start_from_bytes(body: bytes) -> Start:
    """Read a run's first entry."""
    (entry,) = from_bytes([body])
    return cast(Start, entry)
