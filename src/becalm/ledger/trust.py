"""Whether a head is to be believed, given one public key: each key names its successor in a signed note."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from becalm.ledger import tree
from becalm.ledger.notes import Head, PrivateKey, PublicKey, text_of
from becalm.ledger.tree import Tree
from becalm.model.errors import NotVerified

MAX_KEYS = 1000
# Its first line has spaces, so it can never be taken for a head.
_HANDOVER = re.compile(rb"becalm key handover\n([^\n]+)\n([0-9]{1,18})\n")


def handover(old: PrivateKey, new: PublicKey, size: int) -> str:
    return old.sign(f"becalm key handover\n{new}\n{size}\n".encode()).decode()


@dataclass(frozen=True)
class Keyring:
    """The keys that a ledger claims to have had, oldest first, each with the note that introduces it."""

    keys: Sequence[tuple[PublicKey, bytes | None]]

    @classmethod
    def of(cls, listed: object) -> "Keyring":
        try:
            if isinstance(listed, list) and 0 < len(listed) <= MAX_KEYS:
                notes = [None if each["handover"] is None else each["handover"].encode() for each in listed]
                return cls(list(zip([PublicKey.parse(each["key"]) for each in listed], notes, strict=True)))
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise NotVerified("The ledger's list of keys is damaged.")

    @classmethod
    def parse(cls, file: bytes) -> "Keyring":
        try:
            listed = json.loads(file)
        except (ValueError, RecursionError):
            listed = None
        return cls.of(listed)

    def listed(self) -> list[dict[str, str | None]]:
        return [{"key": str(key), "handover": None if note is None else note.decode()} for key, note in self.keys]

    def file(self) -> bytes:
        return json.dumps(self.listed(), indent=2).encode() + b"\n"

    @property
    def current(self) -> PublicKey:
        return self.keys[-1][0]

    @property
    def first_unbroken(self) -> PublicKey:
        """The oldest key from which notes lead to the current one."""
        return next((key for key, note in reversed(self.keys) if note is None), self.keys[0][0])

    def signer(self, head: Head) -> PublicKey | None:
        return next((key for key, _ in reversed(self.keys) if key.name == head.origin and key.signed(head.note)), None)

    def check(self, head: Head, trusted: PublicKey) -> None:
        """Raise unless the trusted key, or a successor, signed the head while it was in use."""
        key = trusted
        place = next((place for place, (known, _) in enumerate(self.keys) if known == key), len(self.keys))
        for successor, note in self.keys[place + 1 :]:
            found = _HANDOVER.fullmatch(text_of(note or b""))
            if not (note and found and found[1] == str(successor).encode() and key.signed(note)):
                break
            if head.size <= int(found[2]):
                break
            key = successor
        if key.name == head.origin and key.signed(head.note):
            return
        other = self.signer(head)
        raise NotVerified(
            f"The head of {head.size:,} entries is not signed by {key}, so it was forged, the key was swapped, "
            "or it is another ledger's."
            if other is None or other.name != trusted.name
            else f"The head is signed by {other}, and no handover leads there from {trusted}. The key was swapped, "
            "or was lost and replaced. If its keepers confirm the other key to you, verify with that one."
        )


def check_grown_from(old: Head, what: str, head: Head, hashes: Tree) -> None:
    """Raise unless the ledger at `head` is the one at `old` with entries added, and nothing else changed."""
    if old.origin != head.origin:
        raise NotVerified(f"{what} is a head of the ledger {old.origin}, and this ledger is {head.origin}.")
    if old.size > head.size:
        raise NotVerified(
            f"Entry {head.size} is missing: {what} has {old.size:,} entries, and this ledger only {head.size:,}. "
            "It was rolled back or cut short.",
            head.size,
        )
    if not tree.extends(head.root, head.size, old.root, old.size, hashes.consistency(old.size)):
        raise Diverged(
            f"The first {old.size:,} entries are not those that {what} stands for. "
            "The ledger was rewritten, or was rolled back and has grown since."
        )


class Diverged(NotVerified):
    """Two heads cannot both be true. They alone do not tell at which entry."""
