"""Compressing large journal entries as they are stored. Hashes and seals cover the plain bytes."""

import zlib

MARK = b"\0bcz"
"""No entry begins so, since each is JSON."""
MIN_BYTES, MAX_BYTES = 1024, 64 * 2**20
"""Other entries are stored as they are. So a row that expands to more is damaged, and is not read to its end."""
LEVEL = 1
"""The quickest, since a commit waits for it."""


def compressed(body: bytes) -> bytes:
    if not MIN_BYTES <= len(body) <= MAX_BYTES:
        return body
    return min(body, MARK + zlib.compress(body, LEVEL), key=len)


def expanded(stored: bytes) -> bytes:
    """What cannot be expanded is left as it is, and then fails the check of the chain."""
    if not stored.startswith(MARK):
        return stored
    stream = zlib.decompressobj()
    try:
        body = stream.decompress(memoryview(stored)[len(MARK) :], MAX_BYTES + 1)
    except zlib.error:
        return stored
    return body if stream.eof and not stream.unused_data else stored
