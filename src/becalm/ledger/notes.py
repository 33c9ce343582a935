"""Ed25519 keys, signed notes and tree heads, in the C2SP signed-note and tlog-checkpoint formats."""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from types import ModuleType

from becalm.model.errors import BadInput, BecalmError, NotVerified

MAX_NOTE = 64 * 1024
NAME = r"[!-*,-~]{1,255}"
"""Printable ASCII without a space or a plus."""

_ED25519 = b"\1"
_KEY = rf"({NAME})\+([0-9a-f]{{8}})\+(A[Q-Za-f][A-Za-z0-9+/]{{42}})"
_DASH = "\N{EM DASH} ".encode()
_HEAD = re.compile(rf"({NAME})\n([1-9][0-9]{{0,17}})\n([A-Za-z0-9+/]{{43}}=)\n".encode())


def ed25519() -> ModuleType:
    try:
        from cryptography.hazmat.primitives.asymmetric import ed25519
    except ImportError:
        raise BecalmError("The ledger needs an extra. Install it: pip install 'becalm[ledger]'") from None
    return ed25519


@dataclass(frozen=True)
class PublicKey:
    name: str
    raw: bytes

    @classmethod
    def parse(cls, text: str) -> "PublicKey":
        found = re.fullmatch(_KEY, text)
        key = cls(found[1], b64decode(found[3])[1:]) if found else None
        if key is None or str(key) != text:  # The text is not echoed: it may be a private key.
            raise BadInput("That is not a public key. It looks like NAME+1a2b3c4d+AbC…, as `ledger init` prints it.")
        return key

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64encode(_ED25519 + self.raw).decode()}"

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.raw).digest()[:4]

    def signed(self, note: bytes) -> bool:
        """Only this key's first signature counts, so that a note of many forged ones costs one check."""
        verifier = ed25519().Ed25519PublicKey.from_public_bytes(self.raw)
        from cryptography.exceptions import InvalidSignature

        if (signature := self._signature_in(note)) is not None:
            with suppress(InvalidSignature):
                verifier.verify(signature, text_of(note))
                return True
        return False

    def _signature_in(self, note: bytes) -> bytes | None:
        """Signatures by others, such as witnesses, are passed over."""
        start, id = _DASH + self.name.encode() + b" ", self.id
        for line in note[len(text_of(note)) + 1 :].split(b"\n")[:-1]:
            with suppress(ValueError):
                if line.startswith(start) and (signature := b64decode(line[len(start) :], validate=True))[:4] == id:
                    return signature[4:]
        return None


@dataclass(frozen=True, repr=False)
class PrivateKey:
    name: str
    seed: bytes

    @classmethod
    def parse(cls, text: str) -> "PrivateKey | None":
        found = re.fullmatch(rf"PRIVATE\+KEY\+{_KEY}", text)
        key = cls(found[1], b64decode(found[3])[1:]) if found else None
        return key if key is not None and key.text() == text else None

    def text(self) -> str:
        return f"PRIVATE+KEY+{self.name}+{self.public.id.hex()}+{b64encode(_ED25519 + self.seed).decode()}"

    @cached_property
    def public(self) -> PublicKey:
        private = ed25519().Ed25519PrivateKey.from_private_bytes(self.seed)
        return PublicKey(self.name, private.public_key().public_bytes_raw())

    def sign(self, text: bytes) -> bytes:
        signature = ed25519().Ed25519PrivateKey.from_private_bytes(self.seed).sign(text)
        return text + b"\n" + _DASH + self.name.encode() + b" " + b64encode(self.public.id + signature) + b"\n"


@dataclass(frozen=True)
class Head:
    """What a checkpoint says. Whether to believe it is a matter for `trust`."""

    origin: str
    size: int
    root: bytes
    note: bytes

    @classmethod
    def parse(cls, note: bytes, what: str) -> "Head":
        found = _HEAD.fullmatch(text_of(note)) if len(note) <= MAX_NOTE and note.endswith(b"\n") else None
        if found is None:
            raise NotVerified(f"{what} is not a signed head of a ledger.")
        return cls(found[1].decode(), int(found[2]), b64decode(found[3]), note)

    @classmethod
    def sign(cls, key: PrivateKey, size: int, root: bytes) -> "Head":
        return cls(key.name, size, root, key.sign(f"{key.name}\n{size}\n{b64encode(root).decode()}\n".encode()))


def text_of(note: bytes) -> bytes:
    return note[: note.rfind(b"\n\n") + 1]
