"""Keyed hashes of journal heads. Anyone can recompute a chain, but only a holder of the key can seal its head."""

from hashlib import blake2b
from hmac import compare_digest

SEAL_BYTES = 16


class SealKey:
    """The secret that seals journals' heads, so that a worker can tell when one was edited in the store."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self.id = self._mac(b"id").hex()

    def seal(self, run_id: str, head: bytes) -> bytes:
        return self._mac(b"head\0" + run_id.encode() + b"\0" + head)

    def open_seal(self, run_id: str) -> bytes:
        """For a run that a worker without this key was still writing when sealing began. It fits any head."""
        return self._mac(b"open\0" + run_id.encode())

    def ticket(self, sealed_by: str) -> bytes:
        """Leave to take over, once, from the key with that id, or from none."""
        return self._mac(b"ticket\0" + sealed_by.encode())

    def accepts(self, run_id: str, seq: int, head: bytes, seal: bytes | None) -> bool:
        if seal is None:
            return seq == 0  # Starting a run needs no key.
        return compare_digest(seal, self.seal(run_id, head)) or compare_digest(seal, self.open_seal(run_id))

    def _mac(self, message: bytes) -> bytes:
        return blake2b(message, key=self.secret, digest_size=SEAL_BYTES).digest()
